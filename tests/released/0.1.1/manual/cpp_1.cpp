#include <gpu_runtime.hpp>

int main() {
    const gpurt::Stream stream = gpurt::default_stream();
    const gpurt::Kernel scale = gpurt::default_device()
        .compile("KERNEL void scale(GLOBAL float* x, float a, u64 n) { GRID_LOOP(i, n) x[i] *= a; }")
        .kernel("scale");

    gpurt::Buffer<float> x = stream.upload(std::vector<float>{1, 2, 3});
    stream.launch(scale, x.size(), x, 2.0f, x.size());
    return stream.download(x) == std::vector<float>{2, 4, 6} ? 0 : 1;
}
