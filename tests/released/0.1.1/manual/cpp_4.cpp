#define GPURT_NO_EXCEPTIONS
#include <gpu_runtime.hpp>

int main() {
    gpurt::ErrorScope scope;
    gpurt::Buffer<float> x(std::size_t{1} << 48); // This fails, and leaves `x` empty.
    gpurt::default_stream().fill(x, 1.0f);        // This is skipped.
    const std::optional<gpurt::Error> error = scope.take();
    return error && error->code() == GPURT_ERROR_OUT_OF_MEMORY ? 0 : 1;
}
