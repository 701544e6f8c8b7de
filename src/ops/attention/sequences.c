/* The lengths, starts and pages of a call, in the host's memory. */
#include "ops/attention/attention.h"

/* Bytes from a list's first entry to entry (i, j). */
static int64_t entry_offset(const tw_tensor *list, int64_t i, int64_t j) {
    const int64_t width = list->rank == 2 ? list->shape[1] : 1;
    const int64_t down = list->strides ? list->strides[0] : width;
    return (int64_t)sizeof(i32) * (i * down + (list->strides && j ? j * list->strides[1] : j));
}

static i32 entry(const tw_value *list, int64_t i, int64_t j) {
    return *(const i32 *)((const char *)list->tensor.data + list->tensor.offset +
                          entry_offset(&list->tensor, i, j));
}

static i32 positions(const tw_value *of) { return (i32)of->tensor.shape[of->tensor.rank - 2]; }

static i32 capacity_of(const tw_call *call, int slot) {
    const tw_value *pages = &call->values[SLOT_PAGES];
    return (i32)(positions(&call->values[slot]) *
                 (slot == SLOT_K && pages->name ? pages->tensor.shape[1] : 1));
}

static int64_t count_sequences(const tw_call *call) {
    const tw_value *starts = &call->values[SLOT_Q_STARTS];
    return starts->name ? starts->tensor.shape[0] - 1 : call->values[SLOT_Q].tensor.shape[0];
}

/* `slot` is that of q or k. */
static tw_status check_sequence(const tw_call *call, int slot, int64_t i, sequence *found) {
    const tw_value *starts = &call->values[slot == SLOT_Q ? SLOT_Q_STARTS : SLOT_K_STARTS];
    const tw_value *lengths = &call->values[slot == SLOT_Q ? SLOT_Q_LENGTHS : SLOT_K_LENGTHS];
    const i32 capacity = capacity_of(call, slot);
    *found = whole_sequence(capacity);
    if (starts->name)
        *found = packed_sequence(capacity, entry(starts, i, 0), entry(starts, i + 1, 0), i == 0, false);
    if (found->is_bad)
        return tw_fail(TW_ERR_ARGUMENT,
                       "%s[%" PRId64 "] is %d and the next is %d; they must rise from 0 to at most %d",
                       starts->name, i, entry(starts, i, 0), entry(starts, i + 1, 0), capacity);
    if (lengths->name) *found = with_length(*found, entry(lengths, i, 0));
    return !found->is_bad ? TW_OK
                          : tw_fail(TW_ERR_ARGUMENT, "%s[%" PRId64 "] is %d; it must be 0 to %d",
                                    lengths->name, i, entry(lengths, i, 0), found->room);
}

static tw_status check_pages(const tw_call *call, int64_t i, i32 length) {
    const tw_value *pages = &call->values[SLOT_PAGES], *pool = &call->values[SLOT_K];
    for (int64_t j = 0; pages->name && j * positions(pool) < length; j++)
        if (entry(pages, i, j) < -1 || entry(pages, i, j) >= pool->tensor.shape[0])
            return tw_fail(TW_ERR_ARGUMENT,
                           "pages[%" PRId64 ", %" PRId64
                           "] is %d; it must be -1 or one of the pool's %" PRId64 " pages, from 0",
                           i, j, entry(pages, i, j), pool->tensor.shape[0]);
    return TW_OK;
}

/* A GPU's lists cannot be looked at without waiting for it. */
tw_status tw_check_sequences(const tw_call *call) {
    bool has_lists = false;
    for (int slot = SLOT_K_LENGTHS; slot <= SLOT_K_STARTS; slot++)
        has_lists |= call->values[slot].name != NULL;
    for (int64_t i = 0; has_lists && call->device == tw_cpu() && i < count_sequences(call); i++) {
        sequence found;
        TW_TRY(check_sequence(call, SLOT_Q, i, &found));
        TW_TRY(check_sequence(call, SLOT_K, i, &found));
        TW_TRY(check_pages(call, i, found.length));
    }
    return TW_OK;
}

/* Sequences fill their tensors evenly, and take the pool's pages in turn. */
void tw_sample_sequences(const tw_call *call, int index, void *first) {
    const tw_tensor *list = &call->values[index].tensor;
    const bool is_of_q = index == SLOT_Q_LENGTHS || index == SLOT_Q_STARTS;
    const bool is_packed = call->values[is_of_q ? SLOT_Q_STARTS : SLOT_K_STARTS].name;
    const int64_t length =
        capacity_of(call, is_of_q ? SLOT_Q : SLOT_K) / (is_packed ? count_sequences(call) : 1);
    const int64_t width = index == SLOT_PAGES ? list->shape[1] : 1,
                  pool = call->values[SLOT_K].tensor.shape[0];
    for (int64_t i = 0; i < list->shape[0]; i++)
        for (int64_t j = 0; j < width; j++)
            *(i32 *)((char *)first + entry_offset(list, i, j)) =
                (i32)(index == SLOT_PAGES      ? (pool ? (i * width + j) % pool : -1)
                      : index >= SLOT_Q_STARTS ? i * length
                                               : length);
}
