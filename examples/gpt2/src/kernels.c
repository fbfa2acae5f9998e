// The steps of GPT-2 between its matrix products. Each adds the bias of the product before it.
//
// WIDTH is the number of features of a token, and HEAD_WIDTH that of one attention head.
#include <gpu/group.h>

// `position` is that of the first token.
KERNEL void embed(u32 position, GLOBAL float* x, GLOBAL const u64* tokens, GLOBAL const float* of_token,
                  GLOBAL const float* of_position, u64 len) {
    GRID_LOOP(i, len) x[i] = of_token[tokens[i / WIDTH] * WIDTH + i % WIDTH] + of_position[(u64)position * WIDTH + i];
}

// Adds `update` and its bias to `x`, unless they are null, and then normalises `x`. Each group takes one token.
KERNEL void add_and_normalise(GLOBAL float* out, GLOBAL float* x, GLOBAL const float* update, GLOBAL const float* bias,
                              GLOBAL const float* gain, GLOBAL const float* shift, float epsilon) {
    DECLARE_GROUP(group);
    const u64 row = (u64)group_id(0) * WIDTH;
    float sum = 0, squares = 0;
    for (u32 i = local_id(0); i < WIDTH; i += local_size(0)) {
        if (update) x[row + i] += update[row + i] + bias[i];
        sum += x[row + i];
    }
    const float mean = group_sum(group, sum) / WIDTH;
    for (u32 i = local_id(0); i < WIDTH; i += local_size(0)) squares += (x[row + i] - mean) * (x[row + i] - mean);
    const float scale = 1.0f / sqrt(group_sum(group, squares) / WIDTH + epsilon);
    for (u32 i = local_id(0); i < WIDTH; i += local_size(0)) out[row + i] = (x[row + i] - mean) * scale * gain[i] + shift[i];
}

// `projected` has each token's query, key and value. The cache gets the key and the value.
KERNEL void append(u32 position, GLOBAL float* cache, GLOBAL const float* projected, GLOBAL const float* bias, u64 len) {
    GRID_LOOP(i, len) {
        const u32 feature = WIDTH + i % (2 * WIDTH);
        cache[(u64)position * 2 * WIDTH + i] = projected[i / (2 * WIDTH) * 3 * WIDTH + feature] + bias[feature];
    }
}

// Each group attends with one head of one token, to that token and the earlier ones. `weights` has room for them all,
// and `sums` has an element for each item, or for each feature of a head if those are more.
KERNEL void attend(u32 position, GLOBAL float* out, GLOBAL const float* projected, GLOBAL const float* bias,
                   GLOBAL const float* cache, SHARED_ARRAY(float) weights, SHARED_ARRAY(float) sums) {
    DECLARE_GROUP(group);
    SHARED float query[HEAD_WIDTH];
    const u32 head = group_id(1) * HEAD_WIDTH, visible = position + group_id(0) + 1;
    const u32 item = local_id(0), items = local_size(0);
    for (u32 i = item; i < HEAD_WIDTH; i += items)
        query[i] = (projected[(u64)group_id(0) * 3 * WIDTH + head + i] + bias[head + i]) / sqrt((float)HEAD_WIDTH);
    group_barrier();

    float highest = -INFINITY, total = 0;
    for (u32 token = item; token < visible; token += items) {
        GLOBAL const float* key = cache + (u64)token * 2 * WIDTH + head;
        float score = 0;
        for (u32 i = 0; i < HEAD_WIDTH; i++) score += query[i] * key[i];
        weights[token] = score;
        highest = max(highest, score);
    }
    highest = group_max(group, highest);
    for (u32 token = item; token < visible; token += items) total += weights[token] = exp(weights[token] - highest);
    total = group_sum(group, total);
    group_barrier();

    // Where there are enough items, several share the tokens of each feature.
    const u32 shares = max(items / HEAD_WIDTH, 1u);
    for (u32 i = item; i < shares * HEAD_WIDTH; i += items) {
        GLOBAL const float* value = cache + WIDTH + head + i % HEAD_WIDTH;
        float sum = 0;
        for (u32 token = i / HEAD_WIDTH; token < visible; token += shares) sum += weights[token] * value[(u64)token * 2 * WIDTH];
        sums[i] = sum;
    }
    group_barrier();
    for (u32 i = item; i < HEAD_WIDTH; i += items) {
        float sum = 0;
        for (u32 share = 0; share < shares; share++) sum += sums[share * HEAD_WIDTH + i];
        out[(u64)group_id(0) * WIDTH + head + i] = sum / total;
    }
}

// This is the approximation of GELU that GPT-2 was trained with.
KERNEL void gelu(GLOBAL float* x, GLOBAL const float* bias, u32 width, u64 len) {
    GRID_LOOP(i, len) {
        const float y = x[i] + bias[i % width];
        x[i] = 0.5f * y * (1.0f + tanh(0.7978845608f * (y + 0.044715f * y * y * y)));
    }
}
