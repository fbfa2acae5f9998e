// Computes y = a * x + y, modulo 2^(32 * limbs). A limb is 32 bits of a number. Row k holds limb k of every number, so
// neighbouring threads read neighbouring words.
KERNEL void axpy(GLOBAL const u32* a, GLOBAL const u32* x, GLOBAL u32* y, u64 pitch, u32 limbs, u64 count) {
    GRID_LOOP(number, count) {
        for (u32 i = 0; i < limbs; i++) {
            u64 carry = 0;
            for (u32 j = 0; i + j < limbs; j++) {
                const u64 at = (i + j) * pitch + number;
                const u64 sum = (u64)a[i] * x[j * pitch + number] + y[at] + carry;
                y[at] = (u32)sum;
                carry = sum >> 32;
            }
        }
    }
}
