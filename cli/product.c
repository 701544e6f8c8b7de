#include "product.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "npy.h"

/* ---- Arrays ---- */

/* "8x3x224x224", after which `*text` is moved. */
static bool read_extents(const char **text, array *x) {
    for (x->tensor.rank = 0; x->tensor.rank < TW_MAX_RANK; ++*text) {
        if (!read_count(text, &x->shape[x->tensor.rank++])) return false;
        if (**text != 'x' && **text != ',') return true;
    }
    return false;
}

static bool read_file(const char *path, tw_type type, array *x) {
    FILE *file = fopen(path, "rb");
    if (!file) return FAIL("%s: %s", path, strerror(errno));
    const bool ok = npy_read(file, path, type, x);
    fclose(file);
    return ok;
}

/* FILE, TYPE:FILE, or TYPE:SHAPE[:ORDER]. */
static bool read_array(const char *word, int asked, array *x, int *order) {
    static const char *const orders[] = {"c", "fortran", "t", "channels-last", NULL};
    const size_t length = strcspn(word, ":");
    const tw_type type = word[length] && access(word, F_OK) != 0 ? type_named(word, length) : TW_NONE;
    if (!type) return read_file(word, TW_NONE, x);
    const char *rest = word + length + 1;
    if (!read_extents(&rest, x) || (*rest && *rest != ':')) return read_file(word + length + 1, type, x);
    if (asked & RUN) return FAIL("%s has no values to compute with; it serves explain and tune", word);
    x->tensor.type = type;
    return read_choice("an array's order", *rest ? rest + 1 : NULL, orders, order) &&
           lay_out(x, *order, word);
}

static bool read_number(const char *text, tw_scalar *scalar) {
    char *end;
    errno = 0;
    *scalar = tw_i64(strtoll(text, &end, 10));
    if (errno || *end) *scalar = tw_f64(strtod(text, &end));
    return *text && !*end;
}

static bool read_input(const char *text, int asked, tw_input *input, array *x) {
    const char *value = strchr(text, '=');
    if (!value) return FAIL("--input is '%s'; it must be NAME=FILE or NAME=NUMBER", text);
    if (!(input->name = strndup(text, (size_t)(value++ - text)))) return FAIL("out of memory");
    if (read_number(value, &input->scalar)) return true;
    *input = (tw_input){.name = input->name, .tensor = &x->tensor};
    return read_array(value, asked, x, &(int){ROW_MAJOR});
}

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

static bool read_padding(const char *text, int axes, product *p) {
    p->conv.same_padding = text && strcmp(text, "same") == 0;
    if (!text || p->conv.same_padding || strcmp(text, "valid") == 0) return true;
    p->conv.padding_after = p->padding[1];
    return read_axes("--padding", text, axes, p->padding[0], p->padding[1], &p->conv.padding);
}

static bool read_convolution(const options *given, product *p) {
    static const char *const passes[] = {"forward", "transposed", "backward-data", "backward-weight", NULL};
    tw_convolution *conv = &p->conv;
    const int axes = p->args.a->rank - 2;
    const char *groups = given->groups;
    int pass = TW_CONV_FORWARD;
    if (!read_choice("--pass", given->pass, passes, &pass)) return false;
    conv->pass = (tw_conv_pass)pass;
    p->args.conv = conv;
    if (groups && (!read_count(&groups, &conv->groups) || *groups || conv->groups == 0))
        return FAIL("--groups is '%s'; it must be a whole number, at least 1", given->groups);
    if ((pass >= TW_CONV_BACKWARD_DATA) != (given->shape != NULL))
        return FAIL("--shape must be given for a backward pass, and for no other");
    return read_axes("--stride", given->stride, axes, p->stride, NULL, &conv->stride) &&
           read_axes("--dilation", given->dilation, axes, p->dilation, NULL, &conv->dilation) &&
           read_axes("--output-padding", given->output_padding, axes, p->output_padding, NULL,
                     &conv->output_padding) &&
           read_padding(given->padding, axes, p);
}

/* ---- The whole product ---- */

static bool read_result(const options *given, axis_order order, product *p) {
    array *out = &p->arrays[OUT];
    const char *shape = given->shape, *type = given->type;
    out->tensor.type =
        type ? type_named(type, strlen(type)) : tw_result_type(p->args.a->type, p->args.b->type);
    if (!out->tensor.type) return FAIL("--type is '%s'; it must name a type, such as f32, bf16 or i8", type);
    if (shape && (!read_extents(&shape, out) || *shape))
        return FAIL("--shape is '%s'; it must be extents, such as 8x3x224x224", given->shape);
    if (!shape && tw_result_shape(&p->args, &out->tensor.rank, out->shape) != TW_OK)
        return FAIL("%s and %s: %s", given->operands[A], given->operands[B], tw_last_error());
    return lay_out(out, order, "the result");
}

bool read_product(const options *given, int asked, product *p) {
    static const char *const precisions[] = {"exact", "tf32", "fast", "split", NULL};
    *p = (product){.args = {.a = &p->arrays[A].tensor,
                            .b = &p->arrays[B].tensor,
                            .out = &p->arrays[OUT].tensor,
                            .epilogue = given->epilogue,
                            .prologue_a = given->prologue_a,
                            .prologue_b = given->prologue_b,
                            .inputs = p->inputs,
                            .input_count = given->input_count,
                            .batch_invariant = given->batch_invariant != NULL,
                            .blueprint = given->blueprint}};
    int precision = TW_PRECISION_EXACT, orders[2] = {ROW_MAJOR, ROW_MAJOR};
    if (!read_choice("--precision", given->precision, precisions, &precision)) return false;
    p->args.precision = (tw_precision)precision;
    for (int i = A; i <= B; i++)
        if (!read_array(given->operands[i], asked, &p->arrays[i], &orders[i])) return false;
    for (int i = 0; i < given->input_count; i++)
        if (!read_input(given->inputs[i], asked, &p->inputs[i], &p->arrays[FIRST_INPUT + i])) return false;
    return (!(asked & CONV) || read_convolution(given, p)) &&
           read_result(given, orders[A] == CHANNELS_LAST ? CHANNELS_LAST : ROW_MAJOR, p) &&
           SUCCEEDS(tw_device_find(given->device ? given->device : "cpu", &p->args.device));
}

void free_product(product *p) {
    for (array *x = p->arrays; x < p->arrays + COUNT(p->arrays); x++) {
        if (x->tensor.data && x->tensor.data != x->host) tw_release(p->args.device, NULL, x->tensor.data);
        free(x->host);
    }
    for (size_t i = 0; i < COUNT(p->inputs); i++) free((char *)p->inputs[i].name);
}
