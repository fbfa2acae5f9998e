#include <gpu_runtime.hpp>

int main() {
    const gpurt::Device device;
    const gpurt::Stream stream = device.stream();
    gpurt::Buffer<double> x(stream, 8);
    stream.fill(x, 0.5);

    double values[] = {1, 2, 3};
    stream.copy(x.subspan(0, 3), values);
    stream.copy(x.subspan(5), x.subspan(0, 3));
    stream.copy(gpurt::HostSpan(values, 2), x.subspan(4, 2));
    return values[0] == 0.5 && stream.get(x, 7) == 3 ? 0 : 1;
}
