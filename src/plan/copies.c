/* Running a plan on a device with tensors that are on the host. */
#include "core/copy.h"
#include "plan/plan.h"

/* `bindings` start empty. An input that is an output shares its copy. */
static tw_status copy_in(const tw_call *call, int index, tw_span span, tw_binding *bindings, void **buffer) {
    const tw_args *args = &call->args;
    if (call->values[index].is_scalar) bindings[index] = call->bindings[index];
    if (span.begin == span.end) return TW_OK;
    const int output = index >= TW_FIRST_INPUT ? tw_output_behind(call, index) : 0;
    if (output) {
        bindings[index] = bindings[output];
        return TW_OK;
    }
    return tw_copy_in(args->device, args->stream, &call->values[index].tensor, span, buffer,
                      &bindings[index].address);
}

static tw_status copy_and_run(const tw_plan *plan, const tw_call *call, void **buffers) {
    tw_binding bindings[TW_MAX_SLOTS] = {0};
    for (int i = 0; i < call->count; i++)
        if (call->values[i].name) TW_TRY(copy_in(call, i, plan->footprint.spans[i], bindings, &buffers[i]));
    TW_TRY(tw_run_parts(plan, &call->args, bindings));
    TW_TRY(tw_synchronize(call->args.device, call->args.stream));
    for (int i = TW_OUT; i <= TW_OUT2; i++)
        if (call->values[i].name)
            TW_TRY(tw_copy_out(call->args.device, call->args.stream, &call->values[i].tensor,
                               bindings[i].address));
    return TW_OK;
}

tw_status tw_run_on_copies(const tw_plan *plan, const tw_call *call) {
    const tw_args *args = &call->args;
    if (plan->part_count == 0) return TW_OK;
    TW_TRY(tw_check_may_copy(args->device, args->stream));
    void *buffers[TW_MAX_SLOTS] = {0};
    const tw_status status = copy_and_run(plan, call, buffers);
    for (int i = 0; i < call->count; i++) tw_release(args->device, args->stream, buffers[i]);
    return status;
}
