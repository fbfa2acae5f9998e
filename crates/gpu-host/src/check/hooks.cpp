// The functions that instrumented code calls. This file is compiled apart from the kernels, with no instrumentation.
typedef __SIZE_TYPE__ size_t;
typedef __UINTPTR_TYPE__ Word;

// These are the same as in checker.rs. Each function returns false if the kernel must stop.
enum Access : unsigned { READ, WRITE, ATOMIC_READ, ATOMIC_WRITE, ATOMIC_UPDATE };
enum Event : unsigned { START, FINISH, BARRIER, WARP_WAIT, RESUME, DIVISION, SHIFT, INDEX, MISALIGNED };
struct Checker {
    bool (*access)(Checker*, Access, const volatile void* at, size_t bytes, const void* frame);
    bool (*event)(Checker*, Event, const void* frame, Word a, Word b, Word c);
};

extern "C" {
// It is null unless an item is under way on a checked device. library.rs looks for this symbol.
thread_local Checker* gpu_host_checker;

[[noreturn]] void gpu_host_leave_kernel();
void* __real_memcpy(void*, const void*, size_t);
void* __real_memmove(void*, const void*, size_t);
void* __real_memset(void*, int, size_t);
}

// These two are inlined, so the frame is that of the hook, and its return address is in the kernel.
__attribute__((always_inline)) static inline void check(Access access, const volatile void* at, size_t bytes) {
    Checker* checker = gpu_host_checker;
    if (checker && !checker->access(checker, access, at, bytes, __builtin_frame_address(0))) gpu_host_leave_kernel();
}
__attribute__((always_inline)) static inline void tell(Event event, Word a = 0, Word b = 0, Word c = 0) {
    Checker* checker = gpu_host_checker;
    if (checker && !checker->event(checker, event, __builtin_frame_address(0), a, b, c)) gpu_host_leave_kernel();
}

// The checker of the item that is waiting. The scheduler's own accesses are not checked.
static thread_local Checker* gpu_host_suspended;

extern "C" {
void gpu_host_check_start(Checker* checker, unsigned item, Word stack_top) {
    gpu_host_checker = gpu_host_suspended = checker;
    tell(START, item, stack_top, (Word)&gpu_host_checker);
}
void gpu_host_check_finish() {
    tell(FINISH);
    gpu_host_checker = nullptr;
}
void gpu_host_check_stop() { gpu_host_checker = nullptr; }
void gpu_host_check_wait(bool at_barrier) {
    tell(at_barrier ? BARRIER : WARP_WAIT);
    gpu_host_checker = nullptr;
}
void gpu_host_check_resume(unsigned item) {
    gpu_host_checker = gpu_host_suspended;
    tell(RESUME, item);
}

void __ubsan_handle_divrem_overflow(Word data, Word left, Word right) { tell(DIVISION, data, left, right); }
void __ubsan_handle_shift_out_of_bounds(Word data, Word left, Word right) { tell(SHIFT, data, left, right); }
void __ubsan_handle_out_of_bounds(Word data, Word index) { tell(INDEX, data, index); }
void __ubsan_handle_type_mismatch_v1(Word data, Word address) { tell(MISALIGNED, data, address); }

void __tsan_init() {}
void __tsan_vptr_read(void* at) { check(READ, at, sizeof(void*)); }
void __tsan_vptr_update(void* at, void*) { check(WRITE, at, sizeof(void*)); }
void __tsan_read_range(void* at, size_t bytes) { check(READ, at, bytes); }
void __tsan_write_range(void* at, size_t bytes) { check(WRITE, at, bytes); }

#define PLAIN(bytes)                                                          \
    void __tsan_read##bytes(void* at) { check(READ, at, bytes); }             \
    void __tsan_write##bytes(void* at) { check(WRITE, at, bytes); }           \
    void __tsan_unaligned_read##bytes(void* at) { check(READ, at, bytes); }   \
    void __tsan_unaligned_write##bytes(void* at) { check(WRITE, at, bytes); }
PLAIN(1) PLAIN(2) PLAIN(4) PLAIN(8) PLAIN(16)

// The linker sends the C library's names to those with `__wrap_`. Clang 16 and later call those with `__tsan_`.
#define COPY(name, real)                                    \
    void* name(void* to, const void* from, size_t bytes) { \
        check(READ, from, bytes);                           \
        check(WRITE, to, bytes);                            \
        return real(to, from, bytes);                       \
    }
#define SET(name)                                   \
    void* name(void* to, int value, size_t bytes) { \
        check(WRITE, to, bytes);                    \
        return __real_memset(to, value, bytes);     \
    }
COPY(__wrap_memcpy, __real_memcpy) COPY(__wrap_memmove, __real_memmove) SET(__wrap_memset)
COPY(__tsan_memcpy, __real_memcpy) COPY(__tsan_memmove, __real_memmove) SET(__tsan_memset)
}

// The instrumentation replaces each atomic operation with a call, so these also do the operation.
#define ORDER __ATOMIC_SEQ_CST

// A comparison that fails only reads.
template <class T> __attribute__((always_inline)) static inline bool compare_exchange(volatile T* at, T* expected, T value) {
    check(ATOMIC_READ, at, sizeof(T));
    if (__atomic_load_n(at, ORDER) == *expected) check(ATOMIC_UPDATE, at, sizeof(T));
    return __atomic_compare_exchange_n(at, expected, value, false, ORDER, ORDER);
}

extern "C" {
#define UPDATE(bits, T, name, access, builtin)                     \
    T __tsan_atomic##bits##_##name(volatile T* at, T value, int) { \
        check(access, at, sizeof(T));                              \
        return builtin(at, value, ORDER);                          \
    }
#define FETCH(bits, T, name) UPDATE(bits, T, fetch_##name, ATOMIC_UPDATE, __atomic_fetch_##name)
#define ATOMICS(bits, T)                                                                                \
    T __tsan_atomic##bits##_load(const volatile T* at, int) {                                           \
        check(ATOMIC_READ, at, sizeof(T));                                                              \
        return __atomic_load_n(at, ORDER);                                                              \
    }                                                                                                   \
    void __tsan_atomic##bits##_store(volatile T* at, T value, int) {                                    \
        check(ATOMIC_WRITE, at, sizeof(T));                                                             \
        __atomic_store_n(at, value, ORDER);                                                             \
    }                                                                                                   \
    int __tsan_atomic##bits##_compare_exchange_strong(volatile T* at, T* expected, T value, int, int) { \
        return compare_exchange(at, expected, value);                                                   \
    }                                                                                                   \
    int __tsan_atomic##bits##_compare_exchange_weak(volatile T* at, T* expected, T value, int, int) {   \
        return compare_exchange(at, expected, value);                                                   \
    }                                                                                                   \
    T __tsan_atomic##bits##_compare_exchange_val(volatile T* at, T expected, T value, int, int) {       \
        compare_exchange(at, &expected, value);                                                         \
        return expected;                                                                                \
    }                                                                                                   \
    UPDATE(bits, T, exchange, ATOMIC_WRITE, __atomic_exchange_n)                                        \
    FETCH(bits, T, add) FETCH(bits, T, sub) FETCH(bits, T, and) FETCH(bits, T, or) FETCH(bits, T, xor) FETCH(bits, T, nand)
ATOMICS(8, unsigned char) ATOMICS(16, unsigned short) ATOMICS(32, unsigned) ATOMICS(64, unsigned long long)
void __tsan_atomic_thread_fence(int) { __atomic_thread_fence(ORDER); }
void __tsan_atomic_signal_fence(int) {}
}
