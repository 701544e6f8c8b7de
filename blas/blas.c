/* sgemm, dgemm, sgemv and dgemv, in their Fortran and CBLAS forms, with 32-bit integers. */
#include <stdio.h>
#include <string.h>

#include "product.h"

enum { ROW_MAJOR = 101, COLUMN_MAJOR, AS_IS = 111, TRANSPOSED, CONJUGATED };

/* ---- Bad arguments go to the program's own handler, or to the system's BLAS ---- */

__attribute__((weak)) void xerbla_(const char *routine, const int *position, size_t length);
__attribute__((weak)) void cblas_xerbla(int position, const char *routine, const char *format, ...);
/* While netlib's CBLAS has this set, its handler takes positions to be those of a transposed call. */
__attribute__((weak)) extern int RowMajorStrg;

/* `position` counts CBLAS's arguments, which are Fortran's with the order in front. */
static void complain(const char *routine, int position) {
    const bool is_cblas = routine[0] == 'c';
    if (!is_cblas) position--;
    if (is_cblas && cblas_xerbla) {
        if (&RowMajorStrg) RowMajorStrg = 0;
        cblas_xerbla(position, routine, "");
    } else if (xerbla_) {
        xerbla_(routine, &position, strlen(routine));
    } else {
        (void)fprintf(stderr, "argument %d of %s has an illegal value\n", position, routine);
    }
}

/* ---- The two operations ---- */

static bool is_order(int order) { return order == ROW_MAJOR || order == COLUMN_MAJOR; }
static bool is_operation(int operation) { return operation >= AS_IS && operation <= CONJUGATED; }

static int operation_of(const char *letter) {
    switch (*letter | ('a' - 'A')) {
    case 'n': return AS_IS;
    case 't':
    case 'c': return TRANSPOSED;
    default: return 0;
    }
}

static bool lies_in_rows(int order, int operation) { return (order == ROW_MAJOR) == (operation == AS_IS); }

/* Whether a leading dimension has room for a matrix that is rows x cols after the operation. */
static bool has_room(int order, int operation, int rows, int cols, int leading) {
    return leading >= 1 && leading >= (lies_in_rows(order, operation) ? cols : rows);
}

static matrix matrix_of(int order, int operation, const void *data, int leading) {
    return lies_in_rows(order, operation) ? (matrix){data, {leading, 1}} : (matrix){data, {1, leading}};
}

/* A vector whose increment is negative starts at its far end. */
static matrix column_of(tw_type type, const void *data, int count, int64_t increment) {
    const int64_t start = increment < 0 ? (1 - count) * increment : 0;
    return (matrix){data ? (const char *)data + start * (int64_t)tw_type_size(type) : NULL, {increment, 0}};
}

static void gemm(const char *routine, tw_type type, int order, int on_a, int on_b, int m, int n, int k,
                 double alpha, const void *a, int lda, const void *b, int ldb, double beta, void *c,
                 int ldc) {
    const int fault = !is_order(order)                     ? 1
                      : !is_operation(on_a)                ? 2
                      : !is_operation(on_b)                ? 3
                      : m < 0                              ? 4
                      : n < 0                              ? 5
                      : k < 0                              ? 6
                      : !has_room(order, on_a, m, k, lda)  ? 9
                      : !has_room(order, on_b, k, n, ldb)  ? 11
                      : !has_room(order, AS_IS, m, n, ldc) ? 14
                                                           : 0;
    if (fault)
        complain(routine, fault);
    else
        tw_blas_multiply((product){type, m, n, k, alpha, beta, matrix_of(order, on_a, a, lda),
                                   matrix_of(order, on_b, b, ldb), matrix_of(order, AS_IS, c, ldc)});
}

static void gemv(const char *routine, tw_type type, int order, int on_a, int m, int n, double alpha,
                 const void *a, int lda, const void *x, int incx, double beta, void *y, int incy) {
    const int fault = !is_order(order)                     ? 1
                      : !is_operation(on_a)                ? 2
                      : m < 0                              ? 3
                      : n < 0                              ? 4
                      : !has_room(order, AS_IS, m, n, lda) ? 7
                      : incx == 0                          ? 9
                      : incy == 0                          ? 12
                                                           : 0;
    const int rows = on_a == AS_IS ? m : n, cols = on_a == AS_IS ? n : m;
    if (fault)
        complain(routine, fault);
    else if (rows > 0 && cols > 0)
        tw_blas_multiply((product){type, rows, 1, cols, alpha, beta, matrix_of(order, on_a, a, lda),
                                   column_of(type, x, cols, incx), column_of(type, y, rows, incy)});
}

/* ---- Their names ---- */

TW_API void sgemm_(const char *on_a, const char *on_b, const int *m, const int *n, const int *k,
                   const float *alpha, const float *a, const int *lda, const float *b, const int *ldb,
                   const float *beta, float *c, const int *ldc) {
    gemm("SGEMM ", TW_F32, COLUMN_MAJOR, operation_of(on_a), operation_of(on_b), *m, *n, *k, *alpha, a, *lda,
         b, *ldb, *beta, c, *ldc);
}

TW_API void sgemv_(const char *on_a, const int *m, const int *n, const float *alpha, const float *a,
                   const int *lda, const float *x, const int *incx, const float *beta, float *y,
                   const int *incy) {
    gemv("SGEMV ", TW_F32, COLUMN_MAJOR, operation_of(on_a), *m, *n, *alpha, a, *lda, x, *incx, *beta, y,
         *incy);
}

TW_API void cblas_sgemm(int order, int on_a, int on_b, int m, int n, int k, float alpha, const float *a,
                        int lda, const float *b, int ldb, float beta, float *c, int ldc) {
    gemm("cblas_sgemm", TW_F32, order, on_a, on_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc);
}

TW_API void cblas_sgemv(int order, int on_a, int m, int n, float alpha, const float *a, int lda,
                        const float *x, int incx, float beta, float *y, int incy) {
    gemv("cblas_sgemv", TW_F32, order, on_a, m, n, alpha, a, lda, x, incx, beta, y, incy);
}

TW_API void dgemm_(const char *on_a, const char *on_b, const int *m, const int *n, const int *k,
                   const double *alpha, const double *a, const int *lda, const double *b, const int *ldb,
                   const double *beta, double *c, const int *ldc) {
    gemm("DGEMM ", TW_F64, COLUMN_MAJOR, operation_of(on_a), operation_of(on_b), *m, *n, *k, *alpha, a, *lda,
         b, *ldb, *beta, c, *ldc);
}

TW_API void dgemv_(const char *on_a, const int *m, const int *n, const double *alpha, const double *a,
                   const int *lda, const double *x, const int *incx, const double *beta, double *y,
                   const int *incy) {
    gemv("DGEMV ", TW_F64, COLUMN_MAJOR, operation_of(on_a), *m, *n, *alpha, a, *lda, x, *incx, *beta, y,
         *incy);
}

TW_API void cblas_dgemm(int order, int on_a, int on_b, int m, int n, int k, double alpha, const double *a,
                        int lda, const double *b, int ldb, double beta, double *c, int ldc) {
    gemm("cblas_dgemm", TW_F64, order, on_a, on_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc);
}

TW_API void cblas_dgemv(int order, int on_a, int m, int n, double alpha, const double *a, int lda,
                        const double *x, int incx, double beta, double *y, int incy) {
    gemv("cblas_dgemv", TW_F64, order, on_a, m, n, alpha, a, lda, x, incx, beta, y, incy);
}
