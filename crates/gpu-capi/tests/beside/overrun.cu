// Writes just past an allocation. With GPU_RUNTIME_POOL=off, compute-sanitizer must report that.
#include <gpu_runtime.h>

__global__ void overrun(int* x) { x[10] = 1; }

int main() {
    void* x;
    if (gpurt_malloc(GPURT_DEFAULT_STREAM, GPURT_MEMORY_DEVICE, 10 * sizeof(int), &x)) return 1;
    overrun<<<1, 1>>>(static_cast<int*>(x));
    return gpurt_device_synchronize(GPURT_DEFAULT_DEVICE);
}
