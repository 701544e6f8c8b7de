/* Running a call: its plan's steps, on its addresses. */
#include "core/copy.h"
#include "plan/plan.h"

/* Steps through the loops' indices as an odometer does; false after the last. */
static bool advance(const tw_placed_step *placed, int64_t *indices, tw_binding *bindings) {
    const tw_problem *problem = &placed->step->problem;
    for (int i = 0; i < placed->placement.loop_count; i++) {
        const tw_loop *loop = &placed->placement.loops[i];
        const int64_t move = indices[i] + 1 < loop->extent ? 1 : -indices[i];
        indices[i] += move;
        for (int slot = 0; slot < problem->view_count; slot++)
            bindings[slot].address.offset += move * loop->strides[slot];
        if (move == 1) return true;
    }
    return false;
}

tw_status tw_run_step(const tw_placed_step *placed, const tw_call *call, void *scratch, void *stream,
                      bool is_later) {
    const tw_step *step = placed->step;
    tw_binding bindings[TW_MAX_SLOTS];
    for (int slot = 0; slot < step->problem.view_count; slot++) {
        bindings[slot] = call->values[placed->placement.sources[slot]].binding;
        bindings[slot].address.offset += placed->placement.offsets[slot];
    }
    int64_t indices[TW_MAX_RANK];
    for (int i = 0; i < placed->placement.loop_count; i++) indices[i] = 0;
    do {
        TW_TRY(step->device->ops->run(step, bindings, scratch, stream, is_later));
        is_later = true;
    } while (advance(placed, indices, bindings));
    return TW_OK;
}

/* For a device whose buffers are handles, such as OpenCL's. */
static tw_status check_scratch_buffer(tw_device *device, void *scratch, size_t needed) {
    tw_value value = {.name = "scratch", .tensor.data = scratch, .binding.address.buffer = scratch};
    TW_TRY(tw_resolve(device, &value));
    TW_TRY(tw_check_memory(&value, (tw_span){0, (int64_t)needed}));
    return tw_check_access(&value, TW_READING_AND_WRITING);
}

static tw_status check_scratch(tw_device *device, void *scratch, size_t size, size_t needed) {
    if (!scratch) return tw_fail(TW_ERR_NO_MEMORY, "get_scratch gave NULL for %zu bytes", needed);
    if (size < needed)
        return tw_fail(TW_ERR_ARGUMENT, "scratch_size is %zu; this call needs %zu bytes", size, needed);
    if (device->ops->resolve) return check_scratch_buffer(device, scratch, needed);
    if ((uintptr_t)scratch % TW_BUFFER_ALIGNMENT != 0)
        return tw_fail(TW_ERR_ARGUMENT, "scratch is %p; it must be aligned to %d bytes", scratch,
                       TW_BUFFER_ALIGNMENT);
    return TW_OK;
}

static tw_status run_on_stream(const tw_plan *plan, const tw_call *call, void *scratch, void *stream) {
    for (int i = 0; i < plan->step_count; i++)
        TW_TRY(tw_run_step(&plan->steps[i], call, scratch, stream, i > 0));
    return TW_OK;
}

static tw_status run_steps(const tw_plan *plan, const tw_call *call) {
    const tw_scratch_offer *offer = &call->scratch;
    const size_t needed = plan->scratch_size;
    const bool allocates = needed > 0 && !offer->memory && !offer->get;
    void *scratch = NULL;
    if (allocates) {
        TW_TRY(tw_allocate(call->device, call->stream, needed, &scratch));
    } else if (needed > 0) {
        scratch = offer->memory ? offer->memory : offer->get(offer->context, needed);
        TW_TRY(check_scratch(call->device, scratch, offer->memory ? offer->size : needed, needed));
    }
    void *rehearsal = call->device->ops->rehearsal;
    tw_status status = rehearsal ? run_on_stream(plan, call, scratch, rehearsal) : TW_OK;
    if (status == TW_OK) status = run_on_stream(plan, call, scratch, call->stream);
    if (allocates) tw_release(call->device, call->stream, scratch);
    return status;
}

static tw_status run_on_copies(const tw_plan *plan, tw_call *call) {
    tw_copies copies = {.device = call->device, .stream = call->stream};
    for (int i = 0; i < call->count; i++) tw_copy_in(&copies, &call->values[i]);
    return tw_end_copies(&copies, copies.status == TW_OK ? run_steps(plan, call) : copies.status);
}

static tw_status run(const tw_plan *plan, tw_call *call) {
    TW_TRY(tw_check_addresses(call, &plan->footprint));
    if (call->operation->check_elements) TW_TRY(call->operation->check_elements(call));
    const bool copies = call->host_memory && call->device != tw_cpu() && plan->step_count > 0;
    return copies ? run_on_copies(plan, call) : run_steps(plan, call);
}

tw_status tw_run_call(tw_call *call) {
    tw_plan *plan;
    TW_TRY(tw_plan_borrow(call, &plan));
    const tw_status status = run(plan, call);
    tw_plan_give_back(plan);
    return status;
}

/* A plan also serves a call that is better aligned, or not in place. This gives it the planned key. */
static tw_status restate(tw_call *call, const tw_plan *plan) {
    if (call->reads_output && !plan->reads_output)
        return tw_fail(TW_ERR_OVERLAP,
                       "an input is one of the outputs, which was not so when the plan was made");
    call->reads_output = plan->reads_output;
    for (int i = 0; i < call->count && i < plan->value_count; i++) {
        tw_value *value = &call->values[i];
        const tw_span span = plan->footprint.spans[i];
        if (value->name && span.begin != span.end && value->alignment < plan->alignments[i])
            return tw_fail(TW_ERR_ARGUMENT, "%s is aligned to %d bytes; the plan was made for %d",
                           value->name, value->alignment, plan->alignments[i]);
        value->alignment = plan->alignments[i];
    }
    return TW_OK;
}

tw_status tw_run_call_as_planned(tw_call *call, const tw_plan *plan) {
    const tw_key *key;
    TW_TRY(restate(call, plan));
    TW_TRY(tw_key_of(call, &key));
    if (tw_plan_has_key(plan, key)) return run(plan, call);
    return tw_fail(TW_ERR_ARGUMENT,
                   "args differ from those planned; only addresses, scalar values, stream and scratch may");
}
