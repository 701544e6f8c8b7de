#include "plan/call.h"

/* The shapes are not yet checked, so the arithmetic wraps. */
static bool same_layout(const tw_tensor *x, const tw_tensor *y) {
    uint64_t inside = 1;
    for (int i = x->rank - 1, j = y->rank - 1; i >= 0 || j >= 0; i--, j--) {
        const int64_t extent = i >= 0 ? x->shape[i] : 1;
        if (extent != (j >= 0 ? y->shape[j] : 1)) return false;
        if (extent == 1) continue;
        if ((x->strides ? (uint64_t)x->strides[i] : inside) !=
            (y->strides ? (uint64_t)y->strides[j] : inside))
            return false;
        inside *= (uint64_t)extent;
    }
    return tw_type_size(x->type) == tw_type_size(y->type);
}

int tw_owner_of(const tw_call *call, int index) {
    const tw_value *value = &call->values[index];
    if (index < call->first_input || value->is_scalar) return index;
    for (int i = 0; i < call->first_input; i++) {
        const tw_value *output = &call->values[i];
        /* With no address, as when planning, only the caller's pointers can tell. */
        if (!output->is_written || (!value->tensor.data && value->theirs != output->theirs)) continue;
        if (output->place.position == value->place.position && output->place.memory == value->place.memory &&
            same_layout(&output->tensor, &value->tensor))
            return i;
    }
    return index;
}

static tw_status check_output(const tw_call *call, const tw_footprint *footprint, int output) {
    const tw_value *x = &call->values[output];
    const tw_span span = footprint->spans[output];
    for (int i = 0; i < call->count; i++) {
        const tw_value *y = &call->values[i];
        if (i == output || !tw_is_tensor(y) || !tw_spans_meet(x, span, y, footprint->spans[i])) continue;
        if (!(footprint->kept_apart >> i & 1) && tw_owner_of(call, i) == output) continue;
        TW_TRY(tw_check_apart(
            x, y, "an output may overlap only a named input that is the same tensor, and is not broadcast"));
    }
    return TW_OK;
}

tw_status tw_check_addresses(const tw_call *call, const tw_footprint *footprint) {
    for (int i = 0; i < call->count; i++) {
        const tw_value *value = &call->values[i];
        if (!tw_is_tensor(value)) continue;
        TW_TRY(tw_check_memory(value, footprint->spans[i]));
        if (value->place.memory) TW_TRY(tw_check_access(value, value->is_written ? TW_WRITING : TW_READING));
        if (value->is_written) TW_TRY(check_output(call, footprint, i));
    }
    return TW_OK;
}
