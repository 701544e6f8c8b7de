/* What the threads of a plane or a block work out together. `room` is shared memory of the language's own: a
 * slot of 8 bytes for each plane, or without shuffles for each thread. Every function leaves it free. */
#pragma once
#include "user/functions.h"

#define TW_PLANES ((THREADS + PLANE_SIZE - 1) / PLANE_SIZE)

enum { TW_SUM, TW_MIN, TW_MAX };

FN int tw_lane_id(void) { return (int)((u32)thread_id() % PLANE_SIZE); }
FN int tw_plane_id(void) { return (int)((u32)thread_id() / PLANE_SIZE); }
/* A block's last plane may be short. */
FN int tw_last_lane(void) {
    return tw_plane_id() == TW_PLANES - 1 ? (THREADS - 1) % PLANE_SIZE : PLANE_SIZE - 1;
}

/* Integers wrap. */
#define TW_DEFINE_JOINED(T)                                                                                  \
    FN T tw_joined_##T(int how, T a, T b) {                                                                  \
        if (how != TW_SUM) return how == TW_MIN ? op_min_##T(a, b) : op_max_##T(a, b);                       \
        return (T)0.5f != 0 ? a + b : (T)((u64)a + (u64)b);                                                  \
    }
TW_FOR_NUMBERS(TW_DEFINE_JOINED)

/* tw_in_plane_T() joins the values of all the lanes, or for a scan of those up to this one. */
#if HAS_SHUFFLE
#define TW_PLANE_ROOM
#define TW_ITS_ROOM
FN void tw_sync_plane(void) { sync_warp(); }

FN u32 tw_shuffle_u32(u32 x, int lane) { return shuffle(x, lane); }
FN u64 tw_shuffle_u64(u64 x, int lane) {
    const u32 low = shuffle((u32)x, lane), high = shuffle((u32)(x >> 32), lane);
    return (u64)high << 32 | low;
}
FN i32 tw_shuffle_i32(i32 x, int lane) { return (i32)tw_shuffle_u32((u32)x, lane); }
FN i64 tw_shuffle_i64(i64 x, int lane) { return (i64)tw_shuffle_u64((u64)x, lane); }
FN f32 tw_shuffle_f32(f32 x, int lane) { return bits_f32(tw_shuffle_u32(f32_bits(x), lane)); }
#if HAS_F64
FN f64 tw_shuffle_f64(f64 x, int lane) { return bits_f64(tw_shuffle_u64(f64_bits(x), lane)); }
#endif

#ifndef TW_DEFINE_IN_PLANE /* the CPU has its own */
#define TW_DEFINE_IN_PLANE(T)                                                                                \
    FN T tw_in_plane_##T(T x, int how, bool is_scan) {                                                       \
        UNROLLED(level, 6) {                                                                                 \
            if (1 << level >= PLANE_SIZE) continue;                                                          \
            const bool has_earlier = tw_lane_id() >= 1 << level;                                             \
            const T earlier = tw_shuffle_##T(x, has_earlier ? tw_lane_id() - (1 << level) : 0);              \
            x = has_earlier ? tw_joined_##T(how, earlier, x) : x;                                            \
        }                                                                                                    \
        return is_scan ? x : tw_shuffle_##T(x, tw_last_lane());                                              \
    }
#endif
#else
#define TW_PLANE_ROOM SHARED u8 *room,
#define TW_ITS_ROOM room,
FN void tw_sync_plane(void) { sync_block(); }

#define TW_DEFINE_IN_PLANE(T)                                                                                \
    FN T tw_shuffle_##T(SHARED u8 *room, T x, int lane) {                                                    \
        SHARED T *slots = (SHARED T *)room + tw_plane_id() * PLANE_SIZE;                                     \
        slots[tw_lane_id()] = x;                                                                             \
        sync_block();                                                                                        \
        x = slots[op_min_i32(lane & (PLANE_SIZE - 1), tw_last_lane())];                                      \
        sync_block();                                                                                        \
        return x;                                                                                            \
    }                                                                                                        \
    FN T tw_in_plane_##T(SHARED u8 *room, T x, int how, bool is_scan) {                                      \
        SHARED T *slots = (SHARED T *)room + tw_plane_id() * PLANE_SIZE;                                     \
        slots[tw_lane_id()] = x;                                                                             \
        sync_block();                                                                                        \
        x = slots[0];                                                                                        \
        ROLLED(i, PLANE_SIZE - 1) {                                                                          \
            if (i < (is_scan ? tw_lane_id() : tw_last_lane())) x = tw_joined_##T(how, x, slots[i + 1]);      \
        }                                                                                                    \
        sync_block();                                                                                        \
        return x;                                                                                            \
    }
#endif
TW_FOR_NUMBERS(TW_DEFINE_IN_PLANE)

#define TW_DEFINE_VERB(T, verb, how, is_scan)                                                                \
    FN T tw_plane_##verb##_##T(TW_PLANE_ROOM T x) { return tw_in_plane_##T(TW_ITS_ROOM x, how, is_scan); }   \
    FN T tw_block_##verb##_##T(SHARED u8 *room, T x) { return tw_in_block_##T(room, x, how, is_scan); }

#define TW_DEFINE_TEAMS(T)                                                                                   \
    FN T tw_in_block_##T(SHARED u8 *room, T x, int how, bool is_scan) {                                      \
        SHARED T *slots = (SHARED T *)room;                                                                  \
        x = tw_in_plane_##T(TW_ITS_ROOM x, how, true);                                                       \
        if (tw_lane_id() == tw_last_lane()) slots[tw_plane_id()] = x;                                        \
        sync_block();                                                                                        \
        T planes = slots[0];                                                                                 \
        for (int i = 1; i < TW_PLANES; i++)                                                                  \
            if (!is_scan || i < tw_plane_id()) planes = tw_joined_##T(how, planes, slots[i]);                \
        sync_block();                                                                                        \
        return !is_scan ? planes : tw_plane_id() ? tw_joined_##T(how, planes, x) : x;                        \
    }                                                                                                        \
    TW_DEFINE_VERB(T, sum, TW_SUM, false)                                                                    \
    TW_DEFINE_VERB(T, scan, TW_SUM, true)                                                                    \
    TW_DEFINE_VERB(T, min, TW_MIN, false)                                                                    \
    TW_DEFINE_VERB(T, max, TW_MAX, false)
TW_FOR_NUMBERS(TW_DEFINE_TEAMS)

FN bool tw_plane_any(TW_PLANE_ROOM bool holds) { return tw_plane_max_u32(TW_ITS_ROOM holds); }
FN bool tw_plane_all(TW_PLANE_ROOM bool holds) { return tw_plane_min_u32(TW_ITS_ROOM holds); }
FN bool tw_block_any(SHARED u8 *room, bool holds) { return tw_block_max_u32(room, holds); }
FN bool tw_block_all(SHARED u8 *room, bool holds) { return tw_block_min_u32(room, holds); }
FN u64 tw_plane_ballot(TW_PLANE_ROOM bool holds) {
    const u64 bit = (u64)holds << tw_lane_id();
    return PLANE_SIZE > 32 ? tw_plane_sum_u64(TW_ITS_ROOM bit) : tw_plane_sum_u32(TW_ITS_ROOM(u32) bit);
}
