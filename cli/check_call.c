/* Makes a case's operands, and its right result by plain loops. The values are small whole numbers, so every
 * sum is exact in any order, and no wrong index can hide in a tolerance. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "check.h"

enum { IMAGES = 2, TOP = 2 };

int64_t element_count(const array *x) {
    int64_t count = 1;
    for (int axis = 0; axis < x->tensor.rank; axis++) count *= x->shape[axis];
    return count;
}

size_t offset_of_element(const array *x, int64_t index) {
    int64_t offset = 0;
    for (int axis = x->tensor.rank - 1; axis >= 0; index /= x->shape[axis--])
        offset += index % x->shape[axis] * x->strides[axis];
    return (size_t)offset * tw_type_size(x->tensor.type);
}

/* ---- Shapes ---- */

/* An array that is to be quantized starts as f32. */
static bool add_array(exact_call *p, int slot, tw_type type, axis_order order, int rank,
                      const int64_t *shape) {
    array *x = &p->arrays[slot];
    x->tensor = (tw_tensor){.type = type ? type : TW_F32, .rank = rank};
    memcpy(x->shape, shape, (size_t)rank * sizeof *shape);
    if (!lay_out(x, order, "an operand") || !allocate_host(x, "an operand")) return false;
    p->values[slot] = calloc((size_t)element_count(x), sizeof(double));
    return p->values[slot] || FAIL("there is no memory for an operand");
}

static bool add_matrices(const check_case *c, exact_call *p) {
    const int64_t shapes[3][3] = {{c->batch, c->m, c->k}, {c->batch, c->k, c->n}, {c->batch, c->m, c->n}};
    const int rank = c->batch ? 3 : 2;
    for (int slot = FIRST; slot <= RESULT; slot++)
        if (!add_array(p, slot, c->types[slot], slot == RESULT ? ROW_MAJOR : c->orders[slot], rank,
                       shapes[slot] + 3 - rank))
            return false;
    return true;
}

/* The slots of a forward pass's x, w and y. A transposed pass computes what the data gradient does. */
enum { X, W, Y };
static const int SLOTS[][3] = {[TW_CONV_FORWARD] = {FIRST, SECOND, RESULT},
                               [TW_CONV_TRANSPOSED] = {RESULT, SECOND, FIRST},
                               [TW_CONV_BACKWARD_DATA] = {RESULT, SECOND, FIRST},
                               [TW_CONV_BACKWARD_WEIGHT] = {FIRST, RESULT, SECOND}};

static bool add_images(const check_case *c, exact_call *p) {
    const conv_layer *l = c->layer;
    const int64_t shapes[3][4] = {
        [X] = {IMAGES, l->channels, l->height, l->width},
        [W] = {l->filters, l->channels / l->groups, l->kernel, l->kernel},
        [Y] = {IMAGES, l->filters, (l->height - 1) / l->stride + 1, (l->width - 1) / l->stride + 1}};
    p->stride[0] = p->stride[1] = l->stride;
    p->padding[0] = p->padding[1] = l->kernel / 2;
    p->conv =
        (tw_convolution){.pass = c->pass, .stride = p->stride, .padding = p->padding, .groups = l->groups};
    p->args.conv = &p->conv;
    for (int role = X; role <= Y; role++) {
        const int slot = SLOTS[c->pass][role];
        if (!add_array(p, slot, c->types[slot], c->orders[slot == SECOND], 4, shapes[role])) return false;
    }
    return true;
}

static bool add_epilogue(const check_case *c, exact_call *p) {
    const array *out = &p->arrays[RESULT];
    p->inputs[0] = (tw_input){.name = "s", .scalar = tw_f32(0.5f)};
    p->args.epilogue = "relu(acc + bias) * s + c";
    p->args.bias = &p->arrays[BIAS].tensor, p->args.c = &p->arrays[RESIDUAL].tensor;
    p->args.inputs = p->inputs, p->args.input_count = 1;
    return add_array(p, BIAS, out->tensor.type, ROW_MAJOR, 1, c->layer ? &out->shape[1] : &c->n) &&
           add_array(p, RESIDUAL, out->tensor.type, c->layer ? c->orders[0] : ROW_MAJOR, out->tensor.rank,
                     out->shape);
}

static bool add_experts(const check_case *c, exact_call *p) {
    p->args.choices = &p->arrays[CHOICES].tensor;
    return add_array(p, FIRST, c->types[FIRST], ROW_MAJOR, 3, (int64_t[]){c->m, 1, c->k}) &&
           add_array(p, SECOND, c->types[SECOND], c->orders[SECOND], 3, (int64_t[]){c->batch, c->k, c->n}) &&
           add_array(p, RESULT, c->types[RESULT], ROW_MAJOR, 3, (int64_t[]){c->m, TOP, c->n}) &&
           add_array(p, CHOICES, TW_I32, ROW_MAJOR, 2, (int64_t[]){c->m, TOP});
}

static bool add_rows(const check_case *c, exact_call *p) {
    p->inputs[0] = (tw_input){"a", p->args.a}, p->inputs[1] = (tw_input){"b", p->args.b};
    p->rows = (tw_rows_args){"s = sum(a * b); a * s - amax(b * s + col)", .inputs = p->inputs,
                             .input_count = 2, .out = p->args.out, .device = p->args.device};
    for (int slot = FIRST; slot <= RESULT; slot++)
        if (!add_array(p, slot, c->types[slot], ROW_MAJOR, 2, (int64_t[]){c->m, c->n})) return false;
    return true;
}

static bool add_attention(const check_case *c, exact_call *p) {
    const int64_t queries[] = {1, c->batch, c->m, c->k}, keys[] = {1, 1, c->n, c->k};
    p->attention =
        (tw_attention_args){p->args.a,          p->args.b,      &p->arrays[VALUES].tensor, p->args.out,
                            .scale = tw_f32(1), .causal = true, .device = p->args.device};
    return add_array(p, FIRST, c->types[FIRST], ROW_MAJOR, 4, queries) &&
           add_array(p, SECOND, c->types[SECOND], ROW_MAJOR, 4, keys) &&
           add_array(p, VALUES, c->types[SECOND], ROW_MAJOR, 4, keys) &&
           add_array(p, RESULT, c->types[RESULT], ROW_MAJOR, 4, queries);
}

/* ---- Values ---- */

static int draw(uint64_t *state, int least, int most) {
    *state = *state * 6364136223846793005u + 1442695040888963407u; /* Knuth's generator */
    return least + (int)((*state >> 33) % (uint64_t)(most - least + 1));
}

/* Each block has both ends of the format's range, so that its scale is a power of two. */
static double draw_weight(uint64_t *state, const exact_format *format, int64_t row, int64_t k) {
    const int level = k % 32 == 0   ? format->least
                      : k % 32 == 1 ? format->most
                                    : draw(state, format->least, format->most);
    return level * (1 << (row / format->rows + k / format->group) % 3);
}

static void draw_values(const check_case *c, exact_call *p, int slot) {
    const array *x = &p->arrays[slot];
    const exact_format *format = slot <= SECOND ? c->formats[slot] : NULL;
    uint64_t state = (uint64_t)slot + 1;
    for (int64_t i = 0, count = element_count(x); i < count; i++)
        p->values[slot][i] = !format         ? draw(&state, x->tensor.type == TW_U8 ? 0 : -3, 3)
                             : slot == FIRST ? draw_weight(&state, format, i / c->k, i % c->k)
                                             : draw_weight(&state, format, i % c->n, i / c->n);
}

static void multiply(const check_case *c, exact_call *p) {
    for (int64_t row = 0; row < element_count(&p->arrays[RESULT]) / c->n; row++) {
        const double *a = p->values[FIRST] + row * c->k, *b = p->values[SECOND] + row / c->m * c->k * c->n;
        double *sums = p->values[RESULT] + row * c->n;
        for (int64_t k = 0; k < c->k; k++)
            for (int64_t col = 0; col < c->n; col++) sums[col] += a[k] * b[k * c->n + col];
    }
}

/* Some choices are -1, which gives zeros. */
static void multiply_by_experts(const check_case *c, exact_call *p) {
    uint64_t state = 1;
    for (int64_t row = 0; row < c->m * TOP; row++) {
        const int64_t expert = draw(&state, -1, (int)c->batch - 1);
        p->values[CHOICES][row] = (double)expert;
        for (int64_t i = 0; expert >= 0 && i < c->k * c->n; i++)
            p->values[RESULT][row * c->n + i % c->n] +=
                p->values[FIRST][row / TOP * c->k + i / c->n] * p->values[SECOND][expert * c->k * c->n + i];
    }
}

static void evaluate(const check_case *c, exact_call *p) {
    for (int64_t row = 0; row < c->m; row++) {
        const double *a = p->values[FIRST] + row * c->n, *b = p->values[SECOND] + row * c->n;
        double sum = 0, most = -INFINITY;
        for (int64_t col = 0; col < c->n; col++) sum += a[col] * b[col];
        for (int64_t col = 0; col < c->n; col++) most = fmax(most, b[col] * sum + (double)col);
        for (int64_t col = 0; col < c->n; col++) p->values[RESULT][row * c->n + col] = a[col] * sum - most;
    }
}

/* The keys are random signs, and their second half repeats the first. A query is a copy of one, so it takes
 * the mean of two values, or one if the mask hides the other. The rest weigh too little to change a bf16. */
static void attend(const check_case *c, exact_call *p) {
    const int64_t half = c->n / 2, d = c->k;
    double *keys = p->values[SECOND], *values = p->values[VALUES];
    uint64_t state = 1;
    for (int64_t i = 0; i < c->n * d; i++) {
        keys[i] = i < half * d ? 2 * draw(&state, 0, 1) - 1 : keys[i - half * d];
        values[i] = draw(&state, 1, 7);
    }
    for (int64_t row = 0; row < c->batch * c->m; row++) {
        const int64_t first = draw(&state, 0, (int)half - 1), last_seen = c->n - c->m + row % c->m;
        const int64_t second = first + half <= last_seen ? first + half : first;
        for (int64_t i = 0; i < d; i++) {
            p->values[FIRST][row * d + i] = keys[first * d + i];
            p->values[RESULT][row * d + i] = (values[first * d + i] + values[second * d + i]) / 2;
        }
    }
}

/* Every pass walks the same triples of x, w and y, and adds to one of them the product of the others. */
static void convolve(const check_case *c, exact_call *p) {
    const conv_layer *l = c->layer;
    const int *slots = SLOTS[c->pass];
    const int64_t *y_shape = p->arrays[slots[Y]].shape, pixels = y_shape[2] * y_shape[3];
    const int64_t taps = l->kernel * l->kernel, inputs = l->channels / l->groups;
    for (int64_t y = 0; y < IMAGES * l->filters * pixels; y++) {
        const int64_t image = y / pixels / l->filters, filter = y / pixels % l->filters;
        const int64_t first_channel = image * l->channels + filter / (l->filters / l->groups) * inputs;
        for (int64_t tap = 0; tap < taps; tap++) {
            const int64_t row = y % pixels / y_shape[3] * l->stride + tap / l->kernel - l->kernel / 2;
            const int64_t col = y % y_shape[3] * l->stride + tap % l->kernel - l->kernel / 2;
            if (row < 0 || row >= l->height || col < 0 || col >= l->width) continue;
            for (int64_t input = 0; input < inputs; input++) {
                int64_t at[3] = {0};
                at[slots[X]] = ((first_channel + input) * l->height + row) * l->width + col;
                at[slots[W]] = (filter * inputs + input) * taps + tap;
                at[slots[Y]] = y;
                p->values[RESULT][at[RESULT]] += p->values[FIRST][at[FIRST]] * p->values[SECOND][at[SECOND]];
            }
        }
    }
}

static void apply_epilogue(const check_case *c, exact_call *p) {
    const array *out = &p->arrays[RESULT];
    const int64_t pixels = c->layer ? out->shape[2] * out->shape[3] : 1;
    for (int64_t i = 0, count = element_count(out); i < count; i++) {
        const double bias = p->values[BIAS][i / pixels % p->arrays[BIAS].shape[0]];
        p->values[RESULT][i] = fmax(p->values[RESULT][i] + bias, 0) * 0.5 + p->values[RESIDUAL][i];
    }
}

/* ---- Bytes ---- */

/* Devices are little-endian, so a code's low bytes come first. */
static bool encode(array *x, const double *values) {
    for (int64_t i = 0, count = element_count(x); i < count; i++) {
        tw_scalar code;
        if (!SUCCEEDS(tw_scalar_from_double(x->tensor.type, values[i], &code))) return false;
        memcpy((char *)x->host + offset_of_element(x, i), &code.bits, tw_type_size(x->tensor.type));
    }
    return true;
}

/* Replaces a row-major matrix with its codes, along k and in the device's own order. */
static bool quantize(exact_call *p, int slot, const char *format) {
    array *x = &p->arrays[slot];
    const int64_t shape[] = {x->shape[slot], x->shape[!slot]},
                  strides[] = {x->strides[slot], x->strides[!slot]};
    const tw_tensor from = {.data = x->host, .type = TW_F32, .rank = 2, .shape = shape, .strides = strides};
    tw_tensor to = {.format = p->formats[slot], .rank = 2, .shape = shape};
    if (!SUCCEEDS(tw_fastest_format(p->args.device, format, p->formats[slot])) ||
        !SUCCEEDS(tw_quantized_size(&to, &to.size)))
        return false;
    x->size = to.size;
    const bool ok = allocate_host(x, "an operand") && (to.data = x->host) &&
                    SUCCEEDS(tw_quantize(&(tw_quantize_args){.from = &from, .to = &to}));
    free(from.data);
    x->tensor = (tw_tensor){
        .format = to.format, .size = to.size, .rank = 2, .shape = x->shape, .transposed = slot == SECOND};
    return ok;
}

static bool put_on_device(const check_case *c, exact_call *p, int slot) {
    array *x = &p->arrays[slot];
    if (!encode(x, p->values[slot])) return false;
    if (slot <= SECOND && c->formats[slot] && !quantize(p, slot, c->formats[slot]->name)) return false;
    return SUCCEEDS(tw_allocate(p->args.device, NULL, x->size, &x->tensor.data)) &&
           SUCCEEDS(tw_upload(p->args.device, NULL, x->tensor.data, 0, x->host, x->size));
}

static const struct {
    bool (*add_arrays)(const check_case *c, exact_call *p);
    void (*compute)(const check_case *c, exact_call *p); /* which may draw the operands anew */
} KINDS[] = {[PRODUCT_CASE] = {add_matrices, multiply},
             [EXPERTS_CASE] = {add_experts, multiply_by_experts},
             [ROWS_CASE] = {add_rows, evaluate},
             [ATTENTION_CASE] = {add_attention, attend}};

bool make_exact_call(const check_case *c, tw_device *device, exact_call *p) {
    *p = (exact_call){.args = {.a = &p->arrays[FIRST].tensor,
                               .b = &p->arrays[SECOND].tensor,
                               .out = &p->arrays[RESULT].tensor,
                               .device = device}};
    if (!(c->layer ? add_images : KINDS[c->kind].add_arrays)(c, p) || (c->is_fused && !add_epilogue(c, p)))
        return false;
    for (int slot = 0; slot < CHECK_ARRAYS; slot++)
        if (p->values[slot] && slot != RESULT) draw_values(c, p, slot);
    (c->layer ? convolve : KINDS[c->kind].compute)(c, p);
    if (c->is_fused) apply_epilogue(c, p);
    for (int slot = 0; slot < CHECK_ARRAYS; slot++)
        if (p->values[slot] && !put_on_device(c, p, slot)) return false;
    return true;
}

tw_status plan_exact_call(exact_call *p, const char *blueprint, tw_plan **plan) {
    p->args.blueprint = p->rows.blueprint = p->attention.blueprint = blueprint;
    if (p->rows.out) return tw_rows_plan_create(TW_EVALUATE, &p->rows, plan);
    return p->attention.out ? tw_attention_plan_create(&p->attention, plan) : tw_plan_create(&p->args, plan);
}

tw_status run_exact_call(const exact_call *p, const tw_plan *plan) {
    if (p->rows.out) return tw_rows_plan_run(TW_EVALUATE, plan, &p->rows);
    return p->attention.out ? tw_attention_plan_run(plan, &p->attention) : tw_plan_run(plan, &p->args);
}

void free_exact_call(exact_call *p) {
    for (int slot = 0; slot < CHECK_ARRAYS; slot++) {
        if (p->arrays[slot].tensor.data) tw_release(p->args.device, NULL, p->arrays[slot].tensor.data);
        free(p->arrays[slot].host);
        free(p->values[slot]);
    }
}
