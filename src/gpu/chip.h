/* What a GPU can do: all that choosing a blueprint may depend on. Nothing here names a maker or a model. */
#pragma once
#include "gpu/blueprint.h"
#include "gpu/costs.h"

/* A unit that multiplies and adds, for one type of operand. */
typedef struct tw_unit {
    int kind; /* a value of a blueprint's `tile` */
    tw_type type;
    int rate;    /* multiply-adds that one processor does in a clock */
    int m, n, k; /* of TW_MATRIX alone: a plane multiplies m x k by k x n, into sums of f32 or i32 */
} tw_unit;

enum { TW_MOST_UNITS = 16 };

typedef struct tw_chip {
    int processors;  /* SMs or compute units */
    int plane_size;  /* threads that run in lockstep: a warp, wave or subgroup */
    int max_threads; /* in a block */
    int max_cluster; /* blocks; 1 or less where there are no clusters */

    /* Registers have 32 bits, and shared memory is in bytes. */
    int registers_per_thread, registers_per_processor, shared_per_block, shared_per_processor;
    int argument_bytes; /* the most that one kernel's arguments may take */
    int most_trips;     /* unless 0, a thread leaves its loops after so many trips through all of them */
    int64_t l2_bytes;
    double clock_hz, bytes_per_second;
    const tw_costs *costs;

    tw_unit units[TW_MOST_UNITS]; /* a rate of 0 ends the list */
    bool has_f64;
    bool has_shuffles;            /* as the dialect's HAS_SHUFFLE */
    bool has_async_copies;        /* from global to shared memory, past the registers */
    bool has_tensor_maps;         /* whole boxes of a tensor are copied by one instruction */
    bool has_overlapped_launches; /* a kernel may start before the one before it ends */
    bool is_cpu;                  /* a block's threads take turns on one core */
} tw_chip;

/* Part of the initializer of a chip whose driver tells none of this. These are common figures. */
#define TW_ASSUMED_CHIP                                                                                      \
    .costs = &tw_h100_costs, .plane_size = 32, .registers_per_thread = 255,                                  \
    .registers_per_processor = 64 << 10,                                                                     \
    .units = {{TW_FMA, TW_F32, 64}, {TW_FMA, TW_F64, 16}, {TW_FMA, TW_I32, 64}, {TW_FMA, TW_I64, 16}}

/* What neither Vulkan nor WebGPU tells. Memory typically brings a processor some bytes a clock. */
static inline void tw_guess_speeds(tw_chip *chip) {
    chip->shared_per_processor = (chip->is_cpu ? 1 : 2) * chip->shared_per_block;
    chip->l2_bytes = 4 << 20;
    chip->clock_hz = 1.5e9;
    chip->bytes_per_second = (chip->is_cpu ? 2 : 8) * chip->clock_hz * chip->processors;
    /* A CPU's few lanes share the sums of a whole plane, and keep them on the stack. */
    if (chip->is_cpu) chip->registers_per_thread = 512;
    /* A CPU's compiler makes little use of its vectors. */
    for (tw_unit *unit = chip->units; chip->is_cpu && unit->rate; unit++) unit->rate = 2;
}

/* The chip's unit of that kind for that type, or all zeros if it has none. */
static inline tw_unit tw_find_unit(const tw_chip *chip, int kind, tw_type type) {
    for (const tw_unit *unit = chip->units; unit < chip->units + TW_MOST_UNITS && unit->rate; unit++)
        if (unit->kind == kind && unit->type == type) return *unit;
    return (tw_unit){0};
}

static inline int tw_unit_rate(const tw_chip *chip, int kind, tw_type type) {
    return tw_find_unit(chip, kind, type).rate;
}
