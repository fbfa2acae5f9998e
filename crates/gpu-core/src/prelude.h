// A backend supplies the ids, LANE_COUNT, Lanes, the as_ casts, and gpu_exchange, which reads 32 bits of a lane.
#define gpu_flat_id() ((local_id(2) * local_size(1) + local_id(1)) * local_size(0) + local_id(0))
#define lane_id() (gpu_flat_id() % LANE_COUNT)

OVERLOADED u32 shuffle_from(Lanes lanes, u32 value, u32 lane) {
    const u32 present = local_size(0) * local_size(1) * local_size(2) - (gpu_flat_id() - lane_id());
    return gpu_exchange(lanes, value, lane < LANE_COUNT && lane < present ? lane : lane_id());
}
OVERLOADED u64 shuffle_from(Lanes lanes, u64 value, u32 lane) {
    const u64 high = shuffle_from(lanes, (u32)(value >> 32), lane);
    return high << 32 | shuffle_from(lanes, (u32)value, lane);
}
OVERLOADED i32 shuffle_from(Lanes lanes, i32 value, u32 lane) { return (i32)shuffle_from(lanes, (u32)value, lane); }
OVERLOADED i64 shuffle_from(Lanes lanes, i64 value, u32 lane) { return (i64)shuffle_from(lanes, (u64)value, lane); }
OVERLOADED float shuffle_from(Lanes lanes, float value, u32 lane) { return as_float(shuffle_from(lanes, as_uint(value), lane)); }
#if HAS_DOUBLE
OVERLOADED double shuffle_from(Lanes lanes, double value, u32 lane) { return as_double(shuffle_from(lanes, as_ulong(value), lane)); }
#endif
DEVICE u32 gpu_lane_below(u32 distance) { return distance <= lane_id() ? lane_id() - distance : LANE_COUNT; }
DEVICE u32 gpu_lane_above(u32 distance) { return distance < LANE_COUNT ? lane_id() + distance : LANE_COUNT; }
#define shuffle_up(lanes, value, distance) shuffle_from(lanes, value, gpu_lane_below(distance))
#define shuffle_down(lanes, value, distance) shuffle_from(lanes, value, gpu_lane_above(distance))
#define shuffle_xor(lanes, value, mask) shuffle_from(lanes, value, lane_id() ^ (u32)(mask))

#ifndef M_PI
#define M_PI 3.14159265358979323846
#endif
#ifndef INFINITY
#define INFINITY as_float(0x7f800000u)
#endif
#ifndef NAN
#define NAN as_float(0x7fc00000u)
#endif
