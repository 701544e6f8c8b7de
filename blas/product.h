/* c = alpha * a * b + beta * c, by BLAS's rules. */
#pragma once
#include "tilewright.h"

typedef struct matrix {
    const void *data;
    int64_t strides[2];
} matrix;

typedef struct product {
    tw_type type; /* TW_F32 or TW_F64 */
    int64_t m, n, k;
    double alpha, beta;
    matrix a, b, c;
} product;

/* Never reads a or b if alpha is 0, nor c if beta is 0. It cannot fail. */
void tw_blas_multiply(product call);
