// Each thread counts into a private table, so that a file of one repeated byte causes no contention between atomics.
// `rest` holds the bytes after the last whole 8-byte word.
KERNEL void count_bytes(GLOBAL const u64* words, u64 word_count, GLOBAL const u8* rest, u32 rest_count,
                        GLOBAL u32* counts) {
    u32 own[256];
    for (u32 value = 0; value < 256; value++) own[value] = 0;

    GRID_LOOP(i, word_count) {
        const u64 word = words[i];
        for (u32 shift = 0; shift < 64; shift += 8) own[(word >> shift) & 255]++;
    }
    GRID_LOOP(i, rest_count) own[rest[i]]++;

    for (u32 value = 0; value < 256; value++) {
        if (own[value] != 0) atomic_add(&counts[value], own[value]);
    }
}
