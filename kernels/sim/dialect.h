/* The dialect on the simulator: the names of cuda/dialect.h with the same meanings, for the host's C
 * compiler, which is given ARCH. */
#pragma once
#include "machine.h"

/* ARCH is 0 on sim:generic, which has only what every OpenCL device has. */
#define HAS_F64 (ARCH > 0)
#define HAS_SHUFFLE (ARCH > 0)
#define HAS_MMA (ARCH > 0)
#define HAS_ASYNC_COPIES (ARCH >= 80)
#if !HAS_F64
#endif

#define FN static inline
#include "shared/dialect.h"

#define CALLED_FN static __attribute__((noinline, unused))
/* The driver defines this otherwise while it looks for a kernel's parameters. */
#ifndef KERNEL
#define KERNEL(threads, resident) __attribute__((noinline)) static void
#endif
#define UNIFORM const
#define SHARED_ARENA(name) u8 *const name = sim_arena()
#define ROLLED(i, count) for (int i = 0; i < (count); i++)

/* The simulator's own code, whose accesses are not checked. */
#define SIM_UNCHECKED __attribute__((no_sanitize("thread", "undefined")))
#define SIM_FN SIM_UNCHECKED static inline

static sim_machine sim_host;

SIM_FN u8 *sim_arena(void) { return sim_host.threads->place->arena; }
SIM_FN int thread_id(void) { return sim_host.threads->place->thread; }
SIM_FN int block_id(int axis) { return sim_host.threads->place->block[axis]; }
SIM_FN int block_count(int axis) { return sim_host.threads->place->blocks[axis]; }

SIM_FN void sync_block(void) { sim_host.threads->sync_block(); }
#if HAS_SHUFFLE
SIM_FN void sync_warp(void) { sim_host.threads->sync_warp(); }
SIM_FN u32 shuffle(u32 value, int lane) { return sim_host.threads->shuffle(value, lane); }
SIM_FN int lane_id(void) { return thread_id() % 32; }
SIM_FN int warp_id(void) { return (int)shuffle((u32)thread_id() / 32, 0); }
#endif

/* Threads take turns, and none loses its turn in here. */
FN u32 atomic_add_u32(u32 *counter, u32 amount) { return (*counter += amount) - amount; }
FN u32 tw_compare_and_swap(u32 *word, u32 expected, u32 value) {
    const u32 before = *word;
    if (before == expected) *word = value;
    return before;
}

FN void await_earlier_kernels(void) {}
FN void admit_later_kernels(void) {}

typedef struct __attribute__((aligned(8))) u32x2 {
    u32 x, y;
} u32x2;
typedef struct __attribute__((aligned(16))) u32x4 {
    u32 x, y, z, w;
} u32x4;

/* See src/gpu/host/compiler.h. Arguments need not be aligned, so they are copied. */
#define TW_ENTRY(takes, call, threads, count, ...)                                                           \
    SIM_UNCHECKED static void sim_call(void *const *sim_arguments) { takes call; }                           \
    static const unsigned long sim_sizes[] = {__VA_ARGS__};                                                  \
    __attribute__((visibility("default")))                                                                   \
    sim_kernel tw_entry = {&sim_host, sim_call, threads, count, sim_sizes};
#define TW_TAKE(i)                                                                                           \
    tw_type##i tw_argument##i =                                                                              \
        ((struct __attribute__((packed)) { tw_type##i tw_value; } *)sim_arguments[i])->tw_value;

#include "checks.h"
