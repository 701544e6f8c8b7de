/* Two elements coincide if a sum of strides times indices hits a target. The search takes the largest stride
 * first, and so has only a step or two for each axis of tensors sliced from one array. */
#include <stdlib.h>
#include <string.h>

#include "core/tensor.h"

enum { MAX_TERMS = 2 * TW_MAX_RANK + 1, MAX_STEPS = 1 << 22 };

/* Contributes stride * i, for any i from 0 to `last`. */
typedef struct term {
    int64_t stride, last;
    int64_t reach, divisor; /* the largest sum of this term and those after it, and what divides every sum */
} term;

typedef struct equation {
    int count, steps;
    term terms[MAX_TERMS + 1];
} equation;

/* Keeps the strides distinct and descending. */
static void add_term(equation *sum, int64_t stride, int64_t last) {
    if (stride == 0 || last == 0) return;
    term *at = sum->terms, *end = at + sum->count;
    while (at < end && at->stride > stride) at++;
    if (at == end || at->stride != stride) {
        memmove(at + 1, at, (size_t)(end - at) * sizeof *at);
        *at = (term){.stride = stride};
        sum->count++;
    }
    at->last += last;
}

static tw_answer search(equation *sum, const term *first, int64_t target) {
    if (target == 0) return TW_YES;
    if (target < 0 || target > first->reach || target % first->divisor != 0) return TW_NO;
    const int64_t least = tw_ceil_div(tw_max(target - first[1].reach, 0), first->stride);
    for (int64_t i = tw_min(first->last, target / first->stride); i >= least; i--) {
        if (++sum->steps > MAX_STEPS) return TW_MAYBE;
        const tw_answer answer = search(sum, first + 1, target - i * first->stride);
        if (answer != TW_NO) return answer;
    }
    return TW_NO;
}

static tw_answer solve(equation *sum, int64_t target) {
    sum->terms[sum->count] = (term){0};
    for (int i = sum->count - 1; i >= 0; i--) {
        term *at = &sum->terms[i];
        at->reach = at[1].reach + at->stride * at->last;
        at->divisor = tw_gcd(at->stride, at[1].divisor);
    }
    return search(sum, sum->terms, target);
}

/* Two indices of one element first differ on some axis: by 1 or more there, and by anything on later ones. */
tw_answer tw_overlaps_itself(const tw_array *array) {
    equation sum;
    sum.steps = 0;
    for (int axis = 0; axis < array->rank; axis++) {
        if (array->count == 0 || array->shape[axis] == 1) continue;
        int64_t target = -llabs(array->strides[axis]);
        sum.count = 0;
        add_term(&sum, -target, array->shape[axis] - 2);
        for (int i = axis + 1; i < array->rank; i++) {
            add_term(&sum, llabs(array->strides[i]), 2 * (array->shape[i] - 1));
            target += llabs(array->strides[i]) * (array->shape[i] - 1);
        }
        const tw_answer answer = solve(&sum, target);
        if (answer != TW_NO) return answer;
    }
    return TW_NO;
}

tw_status tw_check_distinct(const char *name, const tw_array *output) {
    const tw_answer answer = tw_overlaps_itself(output);
    if (answer == TW_NO) return TW_OK;
    return tw_fail(TW_ERR_OVERLAP,
                   "%s is %s with strides %s, so it %s itself; an output's elements must be distinct", name,
                   TW_SHAPE(output), TW_STRIDES(output), answer == TW_YES ? "overlaps" : "may overlap");
}

static void add_array(equation *sum, const tw_array *array, int64_t unit) {
    const int64_t size = (int64_t)tw_type_size(array->type);
    add_term(sum, unit, size / unit - 1);
    for (int i = 0; i < array->rank; i++) add_term(sum, llabs(array->strides[i]) * size, array->shape[i] - 1);
}

/* Counts up from the first unit of x and down from the last of y, a unit being the smaller element. */
tw_answer tw_overlaps(const tw_array *x, const tw_array *y, int64_t distance) {
    if (x->count == 0 || y->count == 0) return TW_NO;
    const int64_t unit = tw_min((int64_t)tw_type_size(x->type), (int64_t)tw_type_size(y->type));
    equation sum;
    sum.count = sum.steps = 0;
    add_array(&sum, x, unit);
    add_array(&sum, y, unit);
    return solve(&sum, distance + y->span.end - unit - x->span.begin);
}
