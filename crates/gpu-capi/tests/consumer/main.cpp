// Runs a kernel on the default device, and fails unless the result is right.
#include <gpu_runtime.hpp>

static const char* SOURCE = "KERNEL void square(GLOBAL int* x) { GRID_LOOP(i, 4) x[i] *= x[i]; }";

int main() {
    const gpurt::Device device;
    const gpurt::Stream stream = device.stream();
    gpurt::Buffer<int> x = stream.upload(std::vector<int>{1, 2, 3, 4});
    stream.launch(device.compile(SOURCE).kernel("square"), x.size(), x);
    return stream.download(x) == std::vector<int>{1, 4, 9, 16} ? 0 : 1;
}
