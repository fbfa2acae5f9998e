// Is linked with behaviour.cpp, but built in the opposite error mode. If the two modes shared an inline function that
// can fail, the linker would keep one version, and one of the two files would miss its errors.
#include "expect.hpp"

gpurt_error_t overflow_in_other_mode() {
    const auto error = failure_of([] { gpurt::Buffer<int> large(SIZE_MAX); });
    return error ? error->code() : GPURT_SUCCESS;
}
