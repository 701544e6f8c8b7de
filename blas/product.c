#include "product.h"

static double get(tw_type type, matrix x, int64_t row, int64_t col) {
    const int64_t at = row * x.strides[0] + col * x.strides[1];
    return type == TW_F32 ? ((const float *)x.data)[at] : ((const double *)x.data)[at];
}

/* BLAS has no way to report a failure, such as running out of memory. */
static void multiply_slowly(const product *call) {
    for (int64_t j = 0; j < call->n; j++)
        for (int64_t i = 0; i < call->m; i++) {
            double sum = 0;
            for (int64_t p = 0; p < call->k; p++)
                sum += get(call->type, call->a, i, p) * get(call->type, call->b, p, j);
            sum = call->alpha * sum + (call->beta == 0 ? 0 : call->beta * get(call->type, call->c, i, j));
            const int64_t at = i * call->c.strides[0] + j * call->c.strides[1];
            if (call->type == TW_F32)
                ((float *)call->c.data)[at] = (float)sum;
            else
                ((double *)call->c.data)[at] = sum;
        }
}

static tw_tensor tensor_of(tw_type type, const matrix *x, const int64_t shape[2]) {
    return (tw_tensor){
        .data = (void *)x->data, .type = type, .rank = 2, .shape = shape, .strides = x->strides};
}

static tw_input scalar_of(const char *name, tw_type type, double value) {
    return (tw_input){.name = name, .scalar = type == TW_F32 ? tw_f32((float)value) : tw_f64(value)};
}

void tw_blas_multiply(product call) {
    if (call.alpha == 0 || call.k == 0) call.alpha = 0, call.k = 0;
    if (call.m == 0 || call.n == 0 || (call.k == 0 && call.beta == 1)) return;
    const int64_t shapes[][2] = {{call.m, call.k}, {call.k, call.n}, {call.m, call.n}};
    const tw_tensor a = tensor_of(call.type, &call.a, shapes[0]),
                    b = tensor_of(call.type, &call.b, shapes[1]);
    const tw_tensor c = tensor_of(call.type, &call.c, shapes[2]);
    const tw_input scalars[] = {scalar_of("alpha", call.type, call.alpha),
                                scalar_of("beta", call.type, call.beta)};
    tw_args args = {.a = &a, .b = &b, .out = &c, .inputs = scalars};
    if (call.beta != 0)
        args.epilogue = "alpha * acc + beta * c", args.input_count = 2, args.c = &c;
    else if (call.alpha != 1)
        args.epilogue = "alpha * acc", args.input_count = 1;
    if (tw_matmul(&args) != TW_OK) multiply_slowly(&call);
}
