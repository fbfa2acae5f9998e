// Tests gpu_runtime.h from C++, with threads that share a device, and memory that is freed as the process exits.
#include <gpu_runtime.h>

#include <memory>
#include <thread>
#include <vector>

#include "expect.h"

using Memory = std::unique_ptr<void, decltype(&gpurt_free)>;

static Memory left_for_exit(nullptr, gpurt_free);

static Memory allocate(gpurt_stream_t* stream, size_t bytes) {
    void* pointer;
    OK(gpurt_malloc(stream, GPURT_MEMORY_DEVICE, bytes, &pointer));
    return Memory(pointer, gpurt_free);
}

int main() {
    gpurt_device_t* device;
    gpurt_stream_t* shared;
    OK(gpurt_device_open(nullptr, nullptr, &device));
    OK(gpurt_device_stream(device, &shared));
    std::vector<std::thread> threads;
    for (int number = 1; number <= 4; number++) {
        threads.emplace_back([=] {
            gpurt_stream_t* stream;
            OK(gpurt_stream_create(device, false, &stream));
            for (size_t len = 1; len < 3000000; len *= 7) {
                std::vector<int> sent(len, number), back(len);
                const Memory memory = allocate(stream, len * sizeof(int));
                OK(gpurt_memcpy(stream, memory.get(), sent.data(), len * sizeof(int), GPURT_INFERRED));
                OK(gpurt_memcpy(shared, back.data(), memory.get(), len * sizeof(int), GPURT_INFERRED));
                HOLDS(sent == back);
            }
            OK(gpurt_stream_destroy(stream));
        });
    }
    for (auto& thread : threads) thread.join();
    left_for_exit = allocate(shared, 100);
    puts("threads: ok");
}
