/* The dialect of users' kernels on the CPU: the names of cuda/dialect.h with the same meanings. A block runs
 * on one system thread, and blocks run side by side. */
#pragma once
#include "machine.h"
#include "shared/dialect.h"

/* A thread's stack has no guard. GCC wants the driver's limit to be repeated. */
#ifdef __clang__
#pragma clang diagnostic error "-Wframe-larger-than"
#else
#pragma GCC diagnostic error "-Wframe-larger-than=131072"
#endif

#define HAS_SHUFFLE 1
#define HAS_MMA 0
#define HAS_ASYNC_COPIES 0

#define CALLED_FN static __attribute__((noinline, unused))
/* The driver defines this otherwise while it looks for a kernel's parameters. */
#ifndef KERNEL
#define KERNEL(threads, resident) FN void
#endif
#define UNIFORM const
#define SHARED_ARENA(name) u8 *const name = tw_arena
#undef UNROLLED
#define UNROLLED(i, count) _Pragma("GCC unroll 64") for (int i = 0; i < (count); i++)
#define ROLLED(i, count) for (int i = 0; i < (count); i++)

/* No pointer can reach these, so the compiler keeps them in registers across a kernel's stores. */
static __thread tw_cpu_block *tw_block;
static __thread u8 *tw_arena;
static __thread int tw_thread, tw_id0, tw_id1, tw_id2, tw_count0, tw_count1, tw_count2;
static __thread bool tw_has_met;

FN int thread_id(void) { return tw_thread; }
FN int block_id(int axis) { return axis == 0 ? tw_id0 : axis == 1 ? tw_id1 : tw_id2; }
FN int block_count(int axis) { return axis == 0 ? tw_count0 : axis == 1 ? tw_count1 : tw_count2; }
FN int lane_id(void) { return (u32)tw_thread % TW_LANES; }
FN int warp_id(void) { return (u32)tw_thread / TW_LANES; }

FN void tw_meet(int place) {
    const int self = tw_thread;
    tw_block->meet(tw_block, self, place);
    tw_thread = self, tw_has_met = true;
}

FN void *tw_offered(void) { return tw_block->offered[tw_block->half]; }

FN void sync_block(void) { tw_meet(TW_AT_BLOCK); }
FN void sync_warp(void) { tw_meet(TW_AT_PLANE); }
FN u32 shuffle(u32 value, int lane) {
    u32 *values = tw_offered();
    values[lane_id()] = value;
    tw_meet(TW_AT_PLANE);
    return values[(u32)lane % TW_LANES];
}

/* For user/teams.h, with the same order of sums. The last lane to come does the work, so the plane meets
 * once. */
#define TW_DEFINE_IN_PLANE(T)                                                                                \
    FN T tw_in_plane_##T(T x, int how, bool is_scan) {                                                       \
        T *values = tw_offered();                                                                            \
        const int lane = lane_id(), last = tw_last_lane();                                                   \
        values[lane] = x;                                                                                    \
        for (int step = 1; lane == last && step <= last; step *= 2)                                          \
            for (int i = last; i >= step; i--) values[i] = tw_joined_##T(how, values[i - step], values[i]);  \
        sync_warp();                                                                                         \
        return values[is_scan ? lane : last];                                                                \
    }

FN u32 atomic_add_u32(u32 *counter, u32 amount) {
    return __atomic_fetch_add(counter, amount, __ATOMIC_ACQ_REL);
}
FN u32 tw_compare_and_swap(u32 *word, u32 expected, u32 value) {
    __atomic_compare_exchange_n(word, &expected, value, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
    return expected;
}

#include "math.h"

FN void await_earlier_kernels(void) {}
FN void admit_later_kernels(void) {}

typedef struct __attribute__((aligned(8))) u32x2 {
    u32 x, y;
} u32x2;
typedef struct __attribute__((aligned(16))) u32x4 {
    u32 x, y, z, w;
} u32x4;

/* Returns the kernel's arguments. */
FN void *const *tw_enter(tw_cpu_block *block) {
    const tw_cpu_setting *at = &block->setting;
    tw_block = block, tw_arena = at->arena, tw_has_met = false;
    tw_id0 = at->ids[0], tw_id1 = at->ids[1], tw_id2 = at->ids[2];
    tw_count0 = at->counts[0], tw_count1 = at->counts[1], tw_count2 = at->counts[2];
    return at->arguments;
}

/* See src/gpu/host/compiler.h. Where threads never meet, this is a plain loop over them. */
#define TW_ENTRY(tw_takes, tw_call, ...)                                                                     \
    static int tw_run(tw_cpu_block *tw_given_block, int tw_first, int tw_last) {                             \
        void *const *tw_arguments = tw_enter(tw_given_block);                                                \
        tw_takes for (int tw_next = tw_first; tw_next < tw_last + 1; tw_next++) {                            \
            tw_thread = tw_next;                                                                             \
            tw_call;                                                                                         \
            if (tw_has_met) return tw_next;                                                                  \
        }                                                                                                    \
        return tw_last;                                                                                      \
    }                                                                                                        \
    __attribute__((__visibility__("default"))) tw_cpu_kernel tw_entry = {tw_run};
#define TW_TAKE(i) const tw_type##i tw_argument##i = *(const tw_type##i *)tw_arguments[i];
