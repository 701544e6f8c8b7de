/* Reads matmul and conv. */
#include <string.h>

#include "call.h"

/* ---- Convolutions ---- */

/* One entry stands for every axis. Where there is an `after`, an entry may be "before:after". */
static bool read_axes(const char *option, const char *text, int axes, int64_t *values, int64_t *after,
                      const int64_t **field) {
    if (!text) return true;
    const char *at = text;
    int count = 0;
    bool ok;
    do {
        ok = count < MAX_SPATIAL_AXES && read_count(&at, &values[count]);
        if (ok && after) after[count] = values[count];
        if (ok && after && *at == ':') ok = (at++, read_count(&at, &after[count]));
        count++;
    } while (ok && *at++ == ',');
    if (!ok || at[-1] || (count != 1 && count != axes))
        return FAIL("%s is '%s'; it must be a whole number, or one for each of the %d spatial axes", option,
                    text, axes);
    for (int i = count; i < MAX_SPATIAL_AXES; i++) {
        values[i] = values[0];
        if (after) after[i] = after[0];
    }
    *field = values;
    return true;
}

static bool read_padding(const char *text, int axes, call *c) {
    c->conv.same_padding = text && strcmp(text, "same") == 0;
    if (!text || c->conv.same_padding || strcmp(text, "valid") == 0) return true;
    c->conv.padding_after = c->padding[1];
    return read_axes("--padding", text, axes, c->padding[0], c->padding[1], &c->conv.padding);
}

static bool read_convolution(const options *given, call *c) {
    static const char *const passes[] = {"forward", "transposed", "backward-data", "backward-weight", NULL};
    tw_convolution *conv = &c->conv;
    const int axes = c->args.a->rank - 2;
    const char *groups = given->groups;
    int pass = TW_CONV_FORWARD;
    if (!read_choice("--pass", given->pass, passes, &pass)) return false;
    conv->pass = (tw_conv_pass)pass;
    c->args.conv = conv;
    if (groups && (!read_count(&groups, &conv->groups) || *groups || conv->groups == 0))
        return FAIL("--groups is '%s'; it must be a whole number, at least 1", given->groups);
    if ((pass >= TW_CONV_BACKWARD_DATA) != (given->shape != NULL))
        return FAIL("--shape must be given for a backward pass, and for no other");
    return read_axes("--stride", given->stride, axes, c->stride, NULL, &conv->stride) &&
           read_axes("--dilation", given->dilation, axes, c->dilation, NULL, &conv->dilation) &&
           read_axes("--output-padding", given->output_padding, axes, c->output_padding, NULL,
                     &conv->output_padding) &&
           read_padding(given->padding, axes, c);
}

/* ---- The whole product ---- */

/* A quantized operand leaves it to the other. */
static tw_type usual_type(const tw_tensor *a, const tw_tensor *b) {
    if (!a->format && !b->format) return tw_result_type(a->type, b->type);
    const tw_type plain = a->format ? b->type : a->type;
    if (plain >= TW_F16 && plain <= TW_F64) return plain;
    return tw_type_size(plain) > 1 ? TW_F32 : TW_BF16;
}

static bool read_result(const options *given, axis_order order, call *c) {
    array *out = &c->arrays[OUT];
    out->tensor.type = usual_type(c->args.a, c->args.b);
    if (!read_type("--type", given->type, out) || !read_shape(given->shape, out)) return false;
    if (!given->shape && tw_result_shape(&c->args, &out->tensor.rank, out->shape) != TW_OK)
        return FAIL("%s and %s: %s", given->operands[A], given->operands[B], tw_last_error());
    return lay_out(out, order, "the result");
}

bool read_product(const options *given, int asked, call *c) {
    static const char *const precisions[] = {"exact", "tf32", "fast", "split", NULL};
    c->args = (tw_args){.a = &c->arrays[A].tensor,
                        .b = &c->arrays[B].tensor,
                        .out = &c->arrays[OUT].tensor,
                        .epilogue = given->epilogue,
                        .prologue_a = given->prologue_a,
                        .prologue_b = given->prologue_b,
                        .inputs = c->inputs,
                        .input_count = given->input_count,
                        .batch_invariant = given->batch_invariant != NULL,
                        .device = c->device,
                        .blueprint = given->blueprint};
    int precision = TW_PRECISION_EXACT, orders[2] = {ROW_MAJOR, ROW_MAJOR};
    if (!read_choice("--precision", given->precision, precisions, &precision)) return false;
    c->args.precision = (tw_precision)precision;
    for (int i = A; i <= B; i++)
        if (!read_array(given->operands[i], asked, &c->arrays[i], &orders[i])) return false;
    return (!(asked & CONV) || read_convolution(given, c)) &&
           read_result(given, orders[A] == CHANNELS_LAST ? CHANNELS_LAST : ROW_MAJOR, c);
}
