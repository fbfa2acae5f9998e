#define EDGE 8
#define CELLS (EDGE * EDGE * EDGE)

// Returns the value of the cell across `face` from `cell`, which may be in the next brick. Outside the grid it is zero.
DEVICE float across(GLOBAL const Field* field, i64 brick, i32 cell, i32 face) {
    const i32 stride = face < 2 ? 1 : face < 4 ? EDGE : EDGE * EDGE;
    const i32 from = cell / stride % EDGE, to = from + (face % 2 ? 1 : -1);
    if (to < 0 || to == EDGE) brick = elements(field->adjacency)[brick][face];
    return brick < 0 ? 0.0f : elements(field->bricks)[brick][cell + ((to + EDGE) % EDGE - from) * stride];
}

KERNEL void sweep(GLOBAL Problem* problem, u32 source) {
    GLOBAL const Field* from = &problem->fields[source];
    GRID_LOOP(i, from->bricks.len * CELLS) {
        const i64 brick = i / CELLS;
        const i32 cell = i % CELLS;
        float around = 0.0f;
        for (i32 face = 0; face < 6; face++) around += across(from, brick, cell, face);
        elements(problem->fields[1 - source].bricks)[brick][cell] =
            problem->weights[0] * elements(from->bricks)[brick][cell] + problem->weights[1] * around;
    }
}
