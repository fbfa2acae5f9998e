// Sums each byte times an odd number that depends on its index, so that a misplaced byte also changes the checksum.
KERNEL void checksum(GLOBAL const u8* bytes, u64 len, GLOBAL u32* total) {
    u32 sum = 0;
    GRID_LOOP(i, len) sum += bytes[i] * (2 * (u32)i + 1);
    if (sum != 0) atomic_add(total, sum);
}
