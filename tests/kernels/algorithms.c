#define TILE 16

KERNEL void transpose(GLOBAL const float* in, GLOBAL float* out, u32 width, u32 height) {
    SHARED float tile[TILE][TILE + 1];
    const u32 x = local_id(0), y = local_id(1), left = group_id(0) * TILE, top = group_id(1) * TILE;
    if (left + x < width && top + y < height) tile[y][x] = in[(top + y) * width + left + x];
    group_barrier();
    if (top + x < height && left + y < width) out[(left + y) * height + top + x] = tile[x][y];
}

DEVICE i64 sum_of_lanes(Lanes lanes, i64 value) {
    for (u32 distance = LANE_COUNT / 2; distance > 0; distance /= 2) value += shuffle_down(lanes, value, distance);
    return value;
}

// A group is a whole number of warps, and `partial` has an element for each.
KERNEL void reduce(GLOBAL const i32* values, u64 count, SHARED_ARRAY(i64) partial, GLOBAL i64* total) {
    DECLARE_LANES(lanes);
    i64 sum = 0;
    GRID_LOOP(i, count) sum += values[i];
    sum = sum_of_lanes(lanes, sum);
    if (lane_id() == 0) partial[local_id(0) / LANE_COUNT] = sum;
    group_barrier();
    sum = sum_of_lanes(lanes, local_id(0) < local_size(0) / LANE_COUNT ? partial[local_id(0)] : 0);
    if (local_id(0) == 0) atomic_add(total, sum);
}

// An inclusive scan of each group's values, which leaves each group's total in `totals`.
KERNEL void scan_groups(GLOBAL u32* values, u64 count, SHARED_ARRAY(u32) of_warp, GLOBAL u32* totals) {
    DECLARE_LANES(lanes);
    const u32 warp = local_id(0) / LANE_COUNT;
    u32 sum = global_id(0) < count ? values[global_id(0)] : 0;
    for (u32 distance = 1; distance < LANE_COUNT; distance *= 2) {
        const u32 below = shuffle_up(lanes, sum, distance);
        sum += lane_id() >= distance ? below : 0;
    }
    if (lane_id() == LANE_COUNT - 1) of_warp[warp] = sum;
    group_barrier();
    for (u32 earlier = 0; earlier < warp; earlier++) sum += of_warp[earlier];
    if (global_id(0) < count) values[global_id(0)] = sum;
    if (local_id(0) == local_size(0) - 1) totals[group_id(0)] = sum;
}

KERNEL void add_earlier_groups(GLOBAL u32* values, u64 count, GLOBAL const u32* scanned_totals) {
    if (group_id(0) > 0 && global_id(0) < count) values[global_id(0)] += scanned_totals[group_id(0) - 1];
}

DEVICE void clear(SHARED_PTR u32* bins) {
    for (u32 bin = local_id(0); bin < 256; bin += local_size(0)) bins[bin] = 0;
}

KERNEL void histogram(GLOBAL const u8* bytes, u64 count, GLOBAL u32* counts) {
    SHARED u32 bins[256];
    clear(bins);
    group_barrier();
    GRID_LOOP(i, count) atomic_add(&bins[bytes[i]], 1);
    group_barrier();
    for (u32 bin = local_id(0); bin < 256; bin += local_size(0)) atomic_add(&counts[bin], bins[bin]);
}
