// The built-in kernels. `kernels.rs` launches them.

typedef struct __attribute__((aligned(16))) { u64 low, high; } Wide;

// A 2D or 3D copy. Offsets, pitches and sizes count words. A 64-bit division is slow, so a copy of fewer than 2^32
// words divides in 32 bits.
#define ROWS(name, Word)                                                                                   \
    KERNEL void name(GLOBAL Word* dst, u64 dst_start, u64 dst_row, u64 dst_layer, GLOBAL const Word* src,  \
                     u64 src_start, u64 src_row, u64 src_layer, u64 width, u64 rows, u64 total) {          \
        GRID_LOOP(i, total) {                                                                              \
            const u64 row = total >> 32 ? i / width : (u32)i / (u32)width;                                 \
            const u64 z = total >> 32 ? row / rows : (u32)row / (u32)rows;                                 \
            const u64 x = i - row * width, y = row - z * rows;                                             \
            dst[dst_start + z * dst_layer + y * dst_row + x] = src[src_start + z * src_layer + y * src_row + x]; \
        }                                                                                                  \
    }
ROWS(rows_1, u8)
ROWS(rows_2, u16)
ROWS(rows_4, u32)
ROWS(rows_8, u64)
ROWS(rows_16, Wide)

// A batch of copies between `memory` and `packed`. `packed` starts with a table that gives, for each copy, its offset in
// `memory`, its offset in `packed`, and its size. Each group does one copy at a time.
KERNEL void batch(GLOBAL u8* memory, GLOBAL u8* packed, u64 first, u64 count, u64 unpacking) {
    for (u64 copy = group_id(0); copy < count; copy += group_count(0)) {
        GLOBAL const u64* entry = (GLOBAL const u64*)packed + 3 * (first + copy);
        GLOBAL u8* dst = unpacking ? memory + entry[0] : packed + entry[1];
        GLOBAL const u8* src = unpacking ? packed + entry[1] : memory + entry[0];
        const u64 bytes = entry[2], words = entry[0] % 4 ? 0 : bytes / 4;
        for (u64 i = local_id(0); i < words; i += local_size(0)) ((GLOBAL u32*)dst)[i] = ((GLOBAL const u32*)src)[i];
        for (u64 i = words * 4 + local_id(0); i < bytes; i += local_size(0)) dst[i] = src[i];
    }
}
