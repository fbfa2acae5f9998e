// Uses what nvcc and hipcc give a file that includes nothing. The kernel writes 7.
__global__ __launch_bounds__(32) void k(uint32_t* out, const int* in) {
    static_assert(sizeof(pow(1.0f, 1.0f)) == 4 && sizeof(sqrt(1.0f)) == 4 && sizeof(pow(1.0f, 1.0)) == 8, "");
    *out = (uint)std::fmin(INFINITY, sqrt(in[17]) + M_PI) + (INT_MAX > pow(in[2], in[3]) ? 0 : 1);
}
