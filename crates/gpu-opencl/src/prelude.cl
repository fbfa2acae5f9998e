typedef char i8;
typedef uchar u8;
typedef short i16;
typedef ushort u16;
typedef int i32;
typedef uint u32;
typedef long i64;
typedef ulong u64;

#define KERNEL __kernel
#define DEVICE static inline
#define GLOBAL __global
#define SHARED __local
#define CONSTANT __constant
#define OVERLOADED DEVICE __attribute__((overloadable))

#define local_id(axis) ((u32)get_local_id(axis))
#define local_size(axis) ((u32)get_local_size(axis))
#define group_id(axis) ((u32)get_group_id(axis))
#define group_count(axis) ((u32)get_num_groups(axis))
// From their parts, since some compilers work these out in 32 bits.
#define global_id(axis) ((u64)group_id(axis) * local_size(axis) + local_id(axis))
#define global_size(axis) ((u64)group_count(axis) * local_size(axis))

#define GRID_LOOP(i, n) for (u64 i = global_id(0), i##_end_ = (n); i < i##_end_; i += global_size(0))

#define group_barrier() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
// atomic_add is built in.
