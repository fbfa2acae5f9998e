#include <gpu_runtime.hpp>

int main() {
    const gpurt::Device device;
    const gpurt::Stream stream(device);
    const gpurt::Module kernels = device.compile("KERNEL void next(GLOBAL i32* x) { x[global_id(0)] += 1; }");

    gpurt::ManagedVector<int> x({1, 2, 3, 4}, device);
    stream.launch(kernels.kernel("next"), gpurt::Grid(1, 4), x);
    stream.synchronize();
    return x[3] == 5 ? 0 : 1;
}
