#include "plan/sample.h"

#include <float.h>
#include <stdlib.h>
#include <string.h>

#include "core/types.h"
#include "shared/numbers.h"

enum {
    BLOCK_ELEMENTS = 131071, /* a prime, so that no layout lines up with the repeats */
    POISON = 0x7b,           /* bytes that no right result is likely to be */
    SURVEYED = 4096,         /* elements that typical_size() looks at */
    MAX_COPIES = 8,
    COLD_BYTES = 128 << 20 /* more than a cache holds */
};

/* Bytes from the start of a copy to its element 0. */
static int64_t lead_in(const tw_sample *sample, int index) {
    return tw_round_up(-sample->spans[index].begin, TW_BUFFER_ALIGNMENT) +
           sample->call->values[index].alignment % TW_MAX_ALIGNMENT;
}

static size_t copy_size(const tw_sample *sample, int index) {
    const tw_span span = sample->spans[index];
    if (span.begin == span.end || tw_owner_of(sample->call, index) != index) return 0;
    return (size_t)tw_round_up(lead_in(sample, index) + span.end, TW_BUFFER_ALIGNMENT);
}

void tw_bind_sample(const tw_sample *sample, int copy) {
    for (int i = 0; i < sample->call->count; i++) {
        tw_value *value = &sample->call->values[i];
        if (!tw_is_tensor(value)) continue;
        const int owner = tw_owner_of(sample->call, i);
        const int64_t size = (int64_t)copy_size(sample, owner);
        value->binding.address =
            (tw_address){sample->buffers[owner], size ? copy * size + lead_in(sample, owner) : 0};
    }
}

/* Small integers give the same sums in any order. But batch_invariant is a promise about the order, which
 * only fractions bring to light. */
static void fill_block(const tw_sample *sample, int index) {
    const tw_type type = sample->call->values[index].tensor.type;
    const int64_t count = tw_min(BLOCK_ELEMENTS, (int64_t)copy_size(sample, index)); /* enough for a copy */
    uint64_t state = (uint64_t)index;
    for (int64_t i = 0; i < count; i++) {
        state = state * 6364136223846793005U + 1442695040888963407U; /* Knuth's generator */
        const double drawn = (double)(state >> 11) * 0x1p-51 - 2;    /* from -2 to 2 */
        const double taken = sample->call->batch_invariant ? drawn : rint(drawn);
        /* A quantized tensor gets bytes of 0 and 64, which are finite both as codes and as scales. */
        if (type == TW_NONE)
            store_code(TW_U8, sample->block, i, 64 * (state >> 63));
        else
            store_code(type, sample->block, i, encode_f64(type, type == TW_UE8M0 ? exp2(taken) : taken));
    }
}

static size_t block_size(const tw_sample *sample, int index) {
    return BLOCK_ELEMENTS * (size_t)tw_max(1, (int64_t)tw_type_size(sample->call->values[index].tensor.type));
}

/* What a copy holds before a run, in the host's memory. Free `*image` even after a failure. */
static tw_status make_image(const tw_sample *sample, int index, size_t size, char **image) {
    const tw_call *call = sample->call;
    const size_t step = block_size(sample, index);
    TW_TRY(tw_check_allocation(*image = malloc(size), "tuning"));
    if (call->values[index].is_written && !call->reads_output) {
        memset(*image, POISON, size);
    } else {
        fill_block(sample, index);
        for (size_t at = 0; at < size; at += step)
            memcpy(*image + at, sample->block, size - at < step ? size - at : step);
    }
    if (!call->operation->sample) return TW_OK;
    return call->operation->sample(call, index, sample->spans[index], *image + lead_in(sample, index));
}

static tw_status fill_copies(const tw_sample *sample, int index, int copies) {
    const tw_call *call = sample->call;
    const size_t size = copy_size(sample, index);
    if (size == 0) return TW_OK;
    char *image;
    tw_status status = make_image(sample, index, size, &image);
    for (int i = 0; i < copies && status == TW_OK; i++)
        status = tw_upload(call->device, call->stream, sample->buffers[index], (size_t)i * size, image, size);
    free(image);
    return status;
}

tw_status tw_make_sample(tw_call *call, const tw_plan *plan, size_t memory, tw_sample *sample) {
    sample->call = call;
    sample->spans = plan->footprint.spans;
    const size_t spare = plan->scratch_size;
    size_t size = 0;
    for (int i = 0; i < call->count; i++) size += copy_size(sample, i);
    if (size == 0 || size + spare > memory)
        return tw_fail(TW_ERR_NO_MEMORY,
                       "tuning this call takes %zu bytes of the device's memory; its budget is %zu",
                       size + spare, memory);
    const size_t affordable = (memory - spare) / 2 / size; /* the other half is for candidates' scratch */
    sample->copies =
        (int)tw_max(1, tw_min((int64_t)affordable, tw_min(MAX_COPIES, 1 + (int64_t)(COLD_BYTES / size))));
    sample->size = size * (size_t)sample->copies;
    sample->block = malloc(BLOCK_ELEMENTS * sizeof(uint64_t));
    TW_TRY(tw_check_allocation(sample->block, "tuning"));
    for (int i = 0; i < call->count; i++) {
        const size_t bytes = copy_size(sample, i) * (size_t)sample->copies;
        if (bytes == 0) continue;
        TW_TRY(tw_allocate(call->device, call->stream, bytes, &sample->buffers[i]));
        TW_TRY(fill_copies(sample, i, sample->copies));
    }
    return TW_OK;
}

void tw_free_sample(tw_sample *sample) {
    for (int i = 0; sample->call && i < sample->call->count; i++) {
        tw_release(sample->call->device, sample->call->stream, sample->buffers[i]);
        free(sample->expected[i]), free(sample->before[i]);
    }
    free(sample->block);
}

tw_status tw_reset_outputs(const tw_sample *sample) {
    for (int i = 0; i < sample->call->count; i++)
        if (sample->call->values[i].is_written) TW_TRY(fill_copies(sample, i, 1));
    return TW_OK;
}

/* The power of two that a third of an output's elements reach. Neither outliers nor the epilogue's scale
 * upset it, nor the half of the rows whose weights may draw tiny scales. With `before`, it is that of their
 * changes. */
static double typical_size(tw_type type, const uint8_t *elements, const char *before, int64_t count) {
    const uint64_t poison = UINT64_MAX / 0xff * POISON;
    uint16_t with_exponent[DBL_MAX_EXP - DBL_MIN_EXP + 1] = {0};
    int taken = 0;
    for (int64_t i = 0; i < count; i += count / SURVEYED | 1) {
        const uint64_t code = load_code(type, elements, i);
        const double size =
            fabs(decode_f64(type, code) -
                 (before ? decode_f64(type, load_code(type, (const uint8_t *)before, i)) : 0));
        if (!isnormal(size) || code == load_code(type, (const uint8_t *)&poison, 0)) continue;
        with_exponent[ilogb(size) - ilogb(DBL_MIN)]++;
        taken++;
    }
    if (taken == 0) return 0;
    int exponent = 0;
    for (int below = 0; (below += with_exponent[exponent]) <= taken * 2 / 3;) exponent++;
    return ldexp(DBL_MIN, exponent);
}

/* The tolerance allows for rounded operands, and still shows one term lost in thousands. */
static bool agrees(const tw_call *call, double got, double wanted, double typical) {
    if (got == wanted || (isnan(got) && isnan(wanted))) return true;
    const double tolerance = call->precision == TW_PRECISION_FAST ? 0x1p-4 : 0x1p-6;
    return !call->batch_invariant && isfinite(wanted) &&
           fabs(got - wanted) <= tolerance * (fabs(wanted) + typical);
}

/* Lost work in a small update, such as w -= rate * gradient, shows only in the change. Rounding may still
 * move the result to the next float. Integers may be indices, and so must be equal. */
static bool changes_alike(const tw_sample *sample, int index, uint64_t code, uint64_t wanted_code,
                          uint64_t old_code) {
    const tw_type type = sample->call->values[index].tensor.type;
    if (tw_is_integer(type)) return code == wanted_code;
    const double old = decode_f64(type, old_code);
    return code - wanted_code + 1 <= 2 || !isfinite(old) ||
           agrees(sample->call, decode_f64(type, code) - old, decode_f64(type, wanted_code) - old,
                  sample->typical_change[index]);
}

/* `block` holds `size` bytes of the output, from byte `at` on. */
static tw_status compare(const tw_sample *sample, int index, size_t at, size_t size) {
    const tw_value *output = &sample->call->values[index];
    const tw_type type = output->tensor.type;
    const uint8_t *expected = (uint8_t *)sample->expected[index] + at,
                  *before = (uint8_t *)sample->before[index];
    if (memcmp(sample->block, expected, size) == 0) return TW_OK;
    for (int64_t i = 0; i < (int64_t)(size / tw_type_size(type)); i++) {
        const uint64_t code = load_code(type, sample->block, i), wanted_code = load_code(type, expected, i);
        const double got = decode_f64(type, code), wanted = decode_f64(type, wanted_code);
        if (!agrees(sample->call, got, wanted, sample->typical[index]) ||
            (before && !changes_alike(sample, index, code, wanted_code, load_code(type, before + at, i))))
            return tw_fail(TW_ERR_DEVICE, "wrong result: %s holds %.9g where the default gives %.9g",
                           output->name, got, wanted);
    }
    return TW_OK;
}

static tw_status record_output(tw_sample *sample, int index, size_t size) {
    const tw_call *call = sample->call;
    const tw_type type = call->values[index].tensor.type;
    void **expected = &sample->expected[index];
    TW_TRY(tw_check_allocation(*expected = malloc(size), "a copy of an output"));
    TW_TRY(tw_download(call->device, call->stream, *expected, sample->buffers[index], 0, size));
    const int64_t count = (int64_t)(size / tw_type_size(type));
    sample->typical[index] = typical_size(type, *expected, NULL, count);
    if (!tw_runs_callers_code(call)) return TW_OK;
    TW_TRY(make_image(sample, index, size, &sample->before[index]));
    sample->typical_change[index] = typical_size(type, *expected, sample->before[index], count);
    sample->has_changed |= memcmp(sample->before[index], *expected, size) != 0;
    return TW_OK;
}

static tw_status check_output(tw_sample *sample, int index) {
    const tw_call *call = sample->call;
    const size_t size = copy_size(sample, index), step = block_size(sample, index);
    if (size == 0) return TW_OK;
    if (!sample->expected[index]) return record_output(sample, index, size);
    for (size_t at = 0; at < size; at += step) {
        const size_t piece = size - at < step ? size - at : step;
        TW_TRY(tw_download(call->device, call->stream, sample->block, sample->buffers[index], at, piece));
        TW_TRY(compare(sample, index, at, piece));
    }
    return TW_OK;
}

tw_status tw_check_outputs(tw_sample *sample) {
    for (int i = 0; i < sample->call->count; i++)
        if (sample->call->values[i].is_written) TW_TRY(check_output(sample, i));
    if (sample->has_changed || !tw_runs_callers_code(sample->call)) return TW_OK;
    return tw_fail(TW_ERR_ARGUMENT,
                   "the first candidate changes no output, so the others cannot be checked; tune "
                   "with outputs that do not hold the result yet");
}
