// Code that must not compile. check.sh compiles the file once for each CASE, and looks for the text after `//` in the
// compiler's errors. With CASE=0 the file must compile.
#include <gpu_runtime.hpp>

using gpurt::Buffer;
using gpurt::DeviceSpan;

void misuse(const gpurt::Stream& stream, const gpurt::Kernel& kernel, Buffer<int>& buffer, DeviceSpan<int> span,
            std::vector<int>& host, gpurt::PinnedVector<int>& pinned) {
#if CASE == 1 // The host cannot index device memory
    span[0] = 1;
#elif CASE == 2 // The host cannot index device memory
    buffer[0] = 1;
#elif CASE == 3 // The host cannot iterate over device memory
    for (int x : span) host.push_back(x);
#elif CASE == 4 // The host cannot iterate over device memory
    for (int x : buffer) host.push_back(x);
#elif CASE == 5 // conversion from
    DeviceSpan<int> view = host;
#elif CASE == 6 // conversion from
    DeviceSpan<int> view = pinned;
#elif CASE == 7 // conversion from
    gpurt::HostSpan<int> view = buffer;
#elif CASE == 8 // conversion from
    DeviceSpan<int> view = DeviceSpan<const int>(span);
#elif CASE == 9 // conversion from
    DeviceSpan<int> view = std::as_const(buffer);
#elif CASE == 10 // conversion from
    DeviceSpan<int> dangling = Buffer<int>(1);
#elif CASE == 11 // expected host memory
    stream.upload(span, buffer);
#elif CASE == 12 // expected device memory
    stream.download(host, host);
#elif CASE == 13 // expected device memory
    stream.fill(host, 1);
#elif CASE == 14 // expected host memory
    stream.copy(buffer, host.data());
#elif CASE == 15 // the destination is const
    stream.copy(std::as_const(buffer), host);
#elif CASE == 16 // the destination is const
    stream.fill(DeviceSpan<const int>(span), 1);
#elif CASE == 17 // must have the same element type
    stream.copy(buffer, std::vector<float>(1));
#elif CASE == 18 // must be trivially copyable
    Buffer<std::string> strings;
#elif CASE == 19 // a kernel cannot access ordinary or pinned host memory
    stream.launch(kernel, 1, host);
#elif CASE == 20 // a kernel cannot access ordinary or pinned host memory
    stream.launch(kernel, 1, pinned);
#elif CASE == 21 // a raw pointer may be a host address
    stream.launch(kernel, 1, host.data());
#elif CASE == 22 // passed by value must be trivially copyable
    stream.launch(kernel, 1, std::make_shared<int>(1));
#elif CASE == 23 // deleted
    Buffer<int> second = buffer;
#elif CASE == 24 // the function must take a gpurt_error_t
    stream.on_complete([] {});
#elif CASE == 25 // GPURT_CHECK needs a call that returns
    GPURT_CHECK(host.empty());
#else
    stream.copy(buffer, host);
    stream.copy(pinned, span);
    stream.launch(kernel, 1, buffer, span);
#endif
}
