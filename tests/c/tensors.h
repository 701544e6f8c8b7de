/* Seeded f32 tensors of small integers, in any layout, and checks on what a call says. */
#pragma once
#include <math.h>

#include "plain_device.h"

#define SHAPE(...)                                                                                           \
    .rank = TW_COUNT(((int64_t[]){__VA_ARGS__})), .shape = (int64_t[]) { __VA_ARGS__ }
#define LIST(...) ((int64_t[]){__VA_ARGS__})
#define F32(memory, ...) (&(tw_tensor){.data = (memory), .type = TW_F32, __VA_ARGS__})

#define assert_ok(call)                                                                                      \
    do {                                                                                                     \
        if ((call) != TW_OK) fail_msg("%s", tw_last_error());                                                \
    } while (0)

#define assert_fails(call, status, words)                                                                    \
    do {                                                                                                     \
        const tw_status got = (call);                                                                        \
        if (got != (status) || !strstr(tw_last_error(), words))                                              \
            fail_msg("wanted %d, \"%s\"; got %d, \"%s\"", status, words, got, got ? tw_last_error() : "");   \
    } while (0)

/* From `least` to `most`, both included. */
static inline int64_t pick(int64_t least, int64_t most) {
    static _Thread_local uint64_t state = 1;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return least + (int64_t)(state >> 33) % (most - least + 1);
}

enum { MOST_AXES = 8 };
typedef enum layout { CONTIGUOUS, CHANNELS_LAST, SCATTERED } layout;

/* Memory between the elements holds NaN. */
typedef struct owned {
    tw_tensor tensor;
    int64_t shape[MOST_AXES], strides[MOST_AXES], count, capacity;
} owned;

static inline float *element_at(const owned *x, const int64_t *index) {
    float *at = (float *)x->tensor.data + x->tensor.offset / 4;
    for (int i = 0; i < x->tensor.rank; i++) at += x->shape[i] == 1 ? 0 : index[i] * x->strides[i];
    return at;
}

static inline void unravel(const owned *x, int64_t number, int64_t *index) {
    for (int i = x->tensor.rank - 1; i >= 0; number /= x->shape[i--]) index[i] = number % x->shape[i];
}

static inline float *element(const owned *x, int64_t number) {
    int64_t index[MOST_AXES];
    unravel(x, number, index);
    return element_at(x, index);
}

static inline void make_tensor(owned *x, int rank, const int64_t *shape, layout kind) {
    int order[MOST_AXES]; /* fastest axis first */
    for (int i = 0; i < rank; i++) order[i] = rank - 1 - i;
    for (int i = rank - 1 - (kind == CHANNELS_LAST); kind != CONTIGUOUS && i > 0; i--) {
        const int other = kind == SCATTERED ? (int)pick(0, i) : i - 1, axis = order[i];
        order[i] = order[other];
        order[other] = axis;
    }
    *x = (owned){.count = 1, .capacity = 1};
    int64_t first = kind == SCATTERED ? pick(0, 3) : 0, shift = first;
    for (int i = 0; i < rank; i++) {
        const int axis = order[i];
        const bool is_reversed = kind == SCATTERED && shape[axis] > 0 && pick(0, 5) == 0;
        x->capacity += kind == SCATTERED && pick(0, 3) == 0;
        x->shape[axis] = shape[axis];
        x->strides[axis] = is_reversed ? -x->capacity : x->capacity;
        first += is_reversed ? x->capacity * (shape[axis] - 1) : 0;
        x->capacity *= tw_max(shape[axis], 1);
        x->count *= shape[axis];
    }
    x->capacity += shift;
    float *memory = malloc((size_t)x->capacity * sizeof *memory);
    for (int64_t i = 0; i < x->capacity; i++) memory[i] = NAN;
    x->tensor = (tw_tensor){memory, TW_F32, rank, x->shape, x->strides, .offset = first * 4};
    for (int64_t i = 0; i < x->count; i++) *element(x, i) = (float)pick(-4, 4);
}

/* `wanted` is contiguous. Also checks that nothing was written between the elements. */
static inline void assert_holds(const owned *x, const float *wanted, int seed) {
    for (int64_t i = 0; i < x->count; i++)
        if (*element(x, i) != wanted[i])
            fail_msg("case %d: element %d is %g, not %g", seed, (int)i, *element(x, i), wanted[i]);
    int64_t written = 0;
    for (int64_t i = 0; i < x->capacity; i++) written += !isnan(((float *)x->tensor.data)[i]);
    assert_int_equal(written, x->count);
}
