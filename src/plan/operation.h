/* The one table of functions through which plans reach an operation. Each folder of src/ops fills one in. */
#pragma once
#include "plan/call.h"

/* An axis along which a problem repeats. Strides are by slot. */
typedef struct tw_loop {
    int64_t extent, strides[TW_MAX_SLOTS];
} tw_loop;

/* Where a problem's views lie in the call's values. It runs once for each index of the loops.
 * Offsets and strides count bytes. */
typedef struct tw_placement {
    int sources[TW_MAX_SLOTS];     /* by slot: the value */
    int64_t offsets[TW_MAX_SLOTS]; /* by slot: from that value's element 0 */
    int loop_count;
    tw_loop *loops;
} tw_placement;

/* Takes one problem. Neither it nor the placement lasts once this returns. */
typedef tw_status tw_problem_sink(void *context, const tw_problem *problem, const tw_placement *placement);

/* An argument other than a tensor or a scalar: a flag, a string or a few numbers. */
typedef struct tw_option {
    /* A constant, since keys hold its address. They hold no count: for given tensors, a label must always
     * come with as many numbers, and always with a string or never. */
    const char *label;
    enum { TW_BEFORE_VALUES, TW_AFTER_VALUES, TW_NOT_SHOWN } shown; /* in the call's text */
    int count;                                                      /* at most TW_MAX_OPTION_NUMBERS */
    const int64_t *numbers;
    int64_t usual; /* the text leaves out numbers that all equal this */
    const char *string;
} tw_option;

struct tw_operation {
    /* For tw_read_call(): fills in a call from the public struct, but for `operation` and `reads_output`. */
    tw_status (*read)(const void *args, tw_sizes sizes, tw_call *call);
    /* Lists the call's own options from `at` on, and returns their end. The first is a flag that names the
     * operation. The plan's key and the tuning file's name both come from this list. */
    tw_option *(*list_options)(const tw_call *call, tw_option *at);
    /* Checks a call in full, and then hands over its problems. They write distinct elements, unless they
     * put; an empty output has none. */
    tw_status (*lower)(const tw_call *call, tw_footprint *footprint, tw_problem_sink *sink, void *context);
    /* Checks the elements of a call that has passed all other checks, before each run. It may be NULL. */
    tw_status (*check_elements)(const tw_call *call);
    /* For the tuner, where small random numbers would not do: changes those that stand for value `index`.
     * They are in the host's memory, and fill `span` round element 0 at `first`. It may be NULL. */
    tw_status (*sample)(const tw_call *call, int index, tw_span span, void *first);
    /* As a device's, for an operation that runs the caller's own code. Otherwise it is NULL. */
    tw_status (*prepare)(const tw_call *call, const char *blueprint, tw_step **step);
};

static inline bool tw_runs_callers_code(const tw_call *call) { return call->operation->prepare != NULL; }

static inline tw_status tw_prepare_step(const tw_call *call, const tw_problem *problem, const char *blueprint,
                                        tw_step **step) {
    return tw_runs_callers_code(call) ? call->operation->prepare(call, blueprint, step)
                                      : call->device->ops->prepare(call->device, problem, blueprint, step);
}

/* Refuses an input that no view of the problem reads. `where` it could be named is for the message. */
tw_status tw_check_inputs_used(const tw_call *call, const tw_problem *problem, const tw_placement *placement,
                               const char *where);

static inline tw_status tw_read_call(const tw_operation *operation, const void *args, tw_sizes sizes,
                                     tw_call *call) {
    TW_TRY(operation->read(args, sizes, call));
    if ((unsigned)call->precision > TW_PRECISION_SPLIT)
        return tw_fail(TW_ERR_ARGUMENT, "precision is %d; it must be a tw_precision", (int)call->precision);
    call->operation = operation;
    call->reads_output = false;
    for (int i = call->first_input; i < call->count; i++) call->reads_output |= tw_owner_of(call, i) != i;
    return TW_OK;
}
