/* Users' kernels as an operation, whose calls are planned, run and tuned as the library's own are. */
#include <stdlib.h>

#include "core/stack.h"
#include "core/types.h"
#include "plan/plan.h"
#include "shared/numbers.h"
#include "user/step.h"

static tw_option *list_options(const tw_call *call, tw_option *at) {
    const tw_kernel_call *kernel = (const tw_kernel_call *)call;
    *at++ = (tw_option){"kernel", .string = kernel->args.name};
    *at++ = (tw_option){"source and candidates", TW_AFTER_VALUES, .string = kernel->digest};
    return at;
}

static tw_status lower(const tw_call *call, tw_footprint *footprint, tw_problem_sink *sink, void *context) {
    const tw_problem none = {0};
    tw_placement placement = {0};
    for (int i = 0; i < call->count; i++) {
        placement.sources[i] = i;
        if (!call->values[i].is_scalar) footprint->spans[i] = ((const tw_kernel_call *)call)->arrays[i].span;
    }
    return sink(context, &none, &placement);
}

/* A kernel may take any element for an index, so it is tuned on copies of the caller's own. An output may
 * already hold the result, which would hide a candidate that leaves some of it out, so floats there are
 * halved. */
static tw_status sample(const tw_call *call, int index, tw_span span, void *first) {
    const tw_value *value = &call->values[index];
    const tw_type type = value->tensor.type;
    tw_device *holder = call->host_memory ? tw_cpu() : call->device;
    void *begin = (char *)first + span.begin;
    const int64_t size = span.end - span.begin;
    TW_TRY(holder->ops->download(holder, call->stream, begin,
                                 (tw_address){value->tensor.data, value->tensor.offset + span.begin},
                                 (size_t)size));
    for (int64_t i = 0; value->is_written && tw_is_float(type) && i < size / TYPE_BYTES(type); i++)
        store_code(type, begin, i, encode_f64(type, decode_f64(type, load_code(type, begin, i)) / 2));
    return TW_OK;
}

static const tw_operation operation = {
    .list_options = list_options, .lower = lower, .sample = sample, .prepare = tw_prepare_kernel};

typedef struct request {
    const tw_kernel_args *args;
    tw_sizes sizes;
} request;

static tw_status compile(const tw_kernel_call *call) {
    tw_step *step;
    TW_TRY(tw_prepare_kernel(&call->base, "", &step));
    step->device->ops->discard(step);
    return TW_OK;
}

static tw_status launch(void *context) {
    const request *given = context;
    tw_kernel_call call;
    TW_TRY(tw_read_kernel_call(&operation, given->args, given->sizes, &call));
    return call.has_blocks ? tw_run_call(&call.base) : compile(&call);
}

tw_status(tw_kernel)(const tw_kernel_args *args, tw_sizes sizes) {
    return tw_on_own_stack(launch, &(request){args, sizes});
}

/* The tuner calls the program back, so it runs on the caller's stack, for which a call is too large. */
tw_status(tw_kernel_tune)(const tw_kernel_args *args, const tw_tuning *tuning, tw_sizes sizes) {
    tw_kernel_call *call = malloc(sizeof *call);
    TW_TRY(tw_check_allocation(call, "tuning"));
    tw_status status = tw_read_kernel_call(&operation, args, sizes, call);
    if (status == TW_OK && !call->has_blocks)
        status = tw_fail(TW_ERR_ARGUMENT, "there are no blocks; a kernel is tuned by launching it");
    if (status == TW_OK) status = tw_tune_call(&call->base, tuning, sizes);
    free(call);
    return status;
}
