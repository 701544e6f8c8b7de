/* The rules of BLAS that netlib's testers do not look at. */
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

enum { ROW_MAJOR = 101, AS_IS = 111 };

void cblas_sgemm(int order, int on_a, int on_b, int m, int n, int k, float alpha, const float *a, int lda,
                 const float *b, int ldb, float beta, float *c, int ldc);
void cblas_dgemv(int order, int on_a, int m, int n, double alpha, const double *a, int lda, const double *x,
                 int incx, double beta, double *y, int incy);

static float gemm(float alpha, float a, float beta, float c) {
    cblas_sgemm(ROW_MAJOR, AS_IS, AS_IS, 1, 1, 1, alpha, &a, 1, &a, 1, beta, &c, 1);
    return c;
}

static void a_zero_factor_hides_what_it_multiplies(void **state) {
    (void)state;
    assert_true(gemm(1, 3, 0, NAN) == 9);
    assert_true(gemm(2, 3, 0, NAN) == 18);
    assert_true(gemm(0, NAN, 2, 5) == 10);
    assert_true(gemm(0, NAN, 0, NAN) == 0);
    assert_true(isnan(gemm(1, 3, 1, NAN)));
}

/* BLAS forbids it and tilewright refuses it, so this reaches the plain loops. */
static void a_refused_product_is_still_computed(void **state) {
    (void)state;
    double a[] = {1, 2, 3};
    cblas_dgemv(ROW_MAJOR, AS_IS, 1, 3, 2, a, 3, (double[]){10, 20, 30}, -1, 5, a, 1);
    assert_true(a[0] == 2 * (30 + 40 + 30) + 5);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_zero_factor_hides_what_it_multiplies),
                                       cmocka_unit_test(a_refused_product_is_still_computed)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
