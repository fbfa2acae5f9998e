// What every kernel of this crate starts with.
//
// The Rust side defines SERIAL, SINGLE_PASS and GROUP_SIZE, which say which `Form` the kernel has. Numbers are stored as
// unsigned integers, of the type `Bits`. An element that is only moved is WORDS unsigned integers, of the type `Word`.
#ifndef BASE_H
#define BASE_H

#define PASTE_TOKENS(a, b) a##b
#define PASTE(a, b) PASTE_TOKENS(a, b)

// Starts a kernel whose groups have GROUP_SIZE items. On CUDA, the compiler leaves enough registers for a compute unit
// to run `resident` groups at once.
#if SERIAL
#define GROUP_KERNEL(resident) KERNEL void
#elif defined(__CUDACC_RTC__)
#define GROUP_KERNEL(resident) KERNEL void __launch_bounds__(GROUP_SIZE, resident)
#elif defined(__HIPCC_RTC__)
#define GROUP_KERNEL(resident) KERNEL void __attribute__((amdgpu_flat_work_group_size(GROUP_SIZE, GROUP_SIZE)))
#elif defined(__OPENCL_VERSION__)
#define GROUP_KERNEL(resident) KERNEL __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1))) void
#else
#define GROUP_KERNEL(resident) KERNEL void
#endif

// Comes first in every kernel's body. PoCL 7 adds barriers to loops that all items reach, and in a group of one item it
// may then run the rest of the kernel twice. After this test, it no longer knows that all items reach them.
// Only PoCL gets the test, because it can crash Intel's compiler.
#if SERIAL && defined(POCL_DEVICE_ADDRESS_BITS)
#define BEGIN_KERNEL if (local_id(0) != 0) return;
#else
#define BEGIN_KERNEL
#endif

// A few functions have a second body in NVIDIA's assembly language.
#define USES_PTX (SINGLE_PASS && GPU_TAKES_PTX)

#define ALWAYS_INLINE __attribute__((always_inline)) DEVICE

// An array stays in a GPU's registers only if the loops over it are unrolled.
#if SERIAL
#define UNROLL
#else
#define UNROLL _Pragma("unroll")
#endif

// Four consecutive elements are moved with one wide access, if their address allows it. These need <gpu/vector.h>.
#define FITS_VECTORS(T, pointer) ((u64)(pointer) % (sizeof(T) < 4 ? 4 * sizeof(T) : 16) == 0)
#define LOAD_VECTOR(T, into, pointer)                                                   \
    {                                                                                   \
        const PASTE(T, x4) four = *(GLOBAL const PASTE(T, x4)*)(pointer);               \
        (into)[0] = four.x, (into)[1] = four.y, (into)[2] = four.z, (into)[3] = four.w; \
    }
#define STORE_VECTOR(T, pointer, from) \
    (*(GLOBAL PASTE(T, x4)*)(pointer) = PASTE(make_, PASTE(T, x4))((from)[0], (from)[1], (from)[2], (from)[3]))

// Runs `statement` with each of the `count` elements at `pointer` as `name`, in no set order. The group's items share
// the elements, and on a GPU each keeps several loads in flight.
#if SERIAL
#define FOR_EACH(T, name, pointer, count, statement) \
    for (u32 each = 0; each < (count); each++) {     \
        const T name = (pointer)[each];              \
        statement;                                   \
    }
#else
#define FOR_EACH(T, name, pointer, count, statement)                                          \
    {                                                                                         \
        u32 each = local_id(0);                                                               \
        for (; each + 7 * GROUP_SIZE < (count); each += 8 * GROUP_SIZE) {                     \
            T batch[8];                                                                       \
            UNROLL for (u32 b = 0; b < 8; b++) batch[b] = ((pointer) + each)[b * GROUP_SIZE]; \
            UNROLL for (u32 b = 0; b < 8; b++) {                                              \
                const T name = batch[b];                                                      \
                statement;                                                                    \
            }                                                                                 \
        }                                                                                     \
        for (; each < (count); each += GROUP_SIZE) {                                          \
            const T name = (pointer)[each];                                                   \
            statement;                                                                        \
        }                                                                                     \
    }
#endif

// Returns how many elements the range of `size` that begins at `start` has, if all end at `len`.
DEVICE u32 clipped(u64 start, u64 size, u64 len) { return (u32)(len - start < size ? len - start : size); }

// Adds to a 64-bit counter with 32-bit atomics, which every device has.
DEVICE void add_to_counter(GLOBAL u64* counter, u32 amount) {
    GLOBAL u32* halves = (GLOBAL u32*)counter;
    if (atomic_add(halves, amount) > ~amount) atomic_add(halves + 1, 1u);
}

// Returns the integer part of `factor` times the binary fraction whose 128 digits are `high` and `low`.
DEVICE u64 times_fraction(u64 factor, u64 high, u64 low) {
    const u64 middle = factor * high;
    return mul_hi(factor, high) + (middle + mul_hi(factor, low) < middle);
}

#endif
