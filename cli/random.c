#include "random.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { SAMPLES = 251, MOST_BLOCK_COLS = 256, MOST_BLOCK_BYTES = 2 * MOST_BLOCK_COLS };

static uint32_t draw(uint64_t *state) {
    *state = *state * 6364136223846793005u + 1442695040888963407u; /* Knuth's generator */
    return (uint32_t)(*state >> 32);
}

/* From -1 to 1. */
static double draw_real(uint64_t *state) { return draw(state) * 0x1p-31 - 1; }

/* Fills `x` with picks from SAMPLES pieces of `size` bytes. */
static void scatter(uint64_t *state, const char *samples, size_t size, array *x) {
    for (size_t at = 0; at < x->size; at += size)
        memcpy((char *)x->host + at, samples + draw(state) % SAMPLES * size, size);
}

static bool fill_plain(uint64_t *state, array *x) {
    const tw_type type = x->tensor.type;
    const size_t size = tw_type_size(type);
    char samples[SAMPLES * sizeof(uint64_t)];
    for (size_t i = 0; i < SAMPLES; i++) {
        const double real = draw_real(state);
        const double value = type == TW_UE8M0 ? exp2(real)
                             : type < TW_I8   ? real
                                              : rint(100 * (type < TW_U8 ? real : fabs(real)));
        tw_scalar code;
        if (!SUCCEEDS(tw_scalar_from_double(type, value, &code))) return false;
        memcpy(samples + i * size, &code.bits, size);
    }
    scatter(state, samples, size, x);
    return true;
}

static tw_status quantize_to(const tw_tensor *from, const array *x) {
    tw_tensor to = x->tensor;
    to.data = x->host;
    return tw_quantize(&(tw_quantize_args){.from = from, .to = &to});
}

/* Every stride of the source is 1, so that it takes next to no memory. */
static tw_status quantize_reals(uint64_t *state, float *reals, size_t count, const array *x) {
    int64_t ones[TW_MAX_RANK];
    for (int axis = 0; axis < x->tensor.rank; axis++) ones[axis] = 1;
    for (size_t i = 0; i < count; i++) reals[i] = (float)draw_real(state);
    return quantize_to(&(tw_tensor){reals, TW_F32, x->tensor.rank, x->shape, ones}, x);
}

/* Draws a block's bytes until its values are of a usual size, which takes no knowledge of its layout. */
static bool draw_block(uint64_t *state, const tw_tensor *block) {
    float values[MOST_BLOCK_COLS];
    const tw_tensor to = {values, TW_F32, 2, block->shape};
    for (bool is_usual = false; !is_usual;) {
        for (size_t i = 0; i < block->size; i++) ((uint8_t *)block->data)[i] = (uint8_t)draw(state);
        if (!SUCCEEDS(tw_dequantize(&(tw_quantize_args){.from = block, .to = &to}))) return false;
        double squares = 0;
        for (int64_t i = 0; i < block->shape[1]; i++) squares += (double)values[i] * values[i];
        is_usual = squares > 0x1p-8 && squares < (double)block->shape[1];
    }
    return true;
}

/* GGUF's types cannot be quantized to. `rows` is the array in GGUF's own order. */
static bool fill_blocks(uint64_t *state, array *rows, const char *name) {
    static _Alignas(16) char samples[SAMPLES * MOST_BLOCK_BYTES];
    int64_t shape[] = {1, 1};
    tw_tensor block = {.format = rows->format, .rank = 2, .shape = shape};
    while (shape[1] <= MOST_BLOCK_COLS && tw_quantized_size(&block, &block.size) != TW_OK) shape[1] *= 2;
    if (shape[1] == 1 || shape[1] > MOST_BLOCK_COLS)
        return FAIL("%s: values cannot be made up in this format; give a .twq file", name);
    for (size_t i = 0; i < SAMPLES; i++) {
        block.data = samples + i * block.size;
        if (!draw_block(state, &block)) return false;
    }
    if (!SUCCEEDS(tw_quantized_size(&rows->tensor, &rows->size)) || !allocate_host(rows, name)) return false;
    rows->tensor.data = rows->host, rows->tensor.size = rows->size;
    scatter(state, samples, block.size, rows);
    return true;
}

static bool fill_quantized(uint64_t *state, array *x, const char *name) {
    size_t count = 0;
    for (int axis = 0; axis < x->tensor.rank; axis++) count += (size_t)x->shape[axis];
    float *reals = malloc(count * sizeof *reals + 1);
    if (!reals) return FAIL("%s: there is no memory for its values", name);
    const tw_status status = quantize_reals(state, reals, count, x);
    free(reals);
    if (status != TW_ERR_UNSUPPORTED) return SUCCEEDS(status);
    array rows = {.tensor = x->tensor};
    rows.tensor.format = rows.format;
    const bool ok = SUCCEEDS(tw_fastest_format(NULL, x->format, rows.format)) &&
                    fill_blocks(state, &rows, name) && SUCCEEDS(quantize_to(&rows.tensor, x));
    free(rows.host);
    return ok;
}

bool fill_randomly(array *x, const char *name) {
    static uint64_t state = 1;
    return allocate_host(x, name) &&
           (x->size == 0 || (x->tensor.format ? fill_quantized(&state, x, name) : fill_plain(&state, x)));
}
