/* The CPU's vector loops over quantized weights against the plain decoder, in buffers with no slack.
 * It does without cmocka, so that it can be cross-compiled. */
#include <fenv.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/base.h"

enum { M = 11, N = 35, MOST_K = 4608 };

static float x[M * MOST_K], w[N * MOST_K], y[M * N];

static void require(bool holds, const char *format) {
    if (holds) return;
    printf("%s failed; the last error was: %s\n", format, tw_last_error());
    exit(1);
}

static uint32_t random_bits(void) {
    static uint64_t state = 1;
    return (uint32_t)((state = state * 6364136223846793005U + 1442695040888963407U) >> 33);
}

/* Random bytes, with scales of a moderate size. */
static void fill_blocks(const tw_tensor *q, int block_bytes, int scales_at, int scale_bytes) {
    uint8_t *bytes = q->data;
    for (size_t i = 0; i < q->size; i++) {
        const int place = (int)(i % (size_t)block_bytes) - scales_at;
        bytes[i] =
            (uint8_t)(place >= 0 && place < scale_bytes ? (scale_bytes == 1 ? 120 : 0x30) + random_bits() % 8
                                                        : random_bits());
    }
}

static bool has_int8(const char *format) {
    return !strstr(format, "nf4") && !strstr(format, "fp8") && !strstr(format, "group=8") &&
           !strstr(format, "tiles") && !strstr(format, "IQ2") && !strstr(format, "IQ3");
}

/* Each 32 activations are integers of which one is 127, so rounding them to bytes changes nothing. */
static void check_product(const tw_tensor *q, int64_t k, const char *blueprint) {
    for (int64_t i = 0; i < M * k; i++) x[i] = i % k % 32 == 0 ? 127 : (float)(random_bits() % 255) - 127;
    tw_tensor b = *q;
    b.shape = (int64_t[]){k, N}, b.transposed = true;
    const tw_status status =
        tw_matmul(&(tw_args){.a = &(tw_tensor){x, TW_F32, 2, .shape = (int64_t[]){M, k}},
                             .b = &b,
                             .out = &(tw_tensor){y, TW_F32, 2, .shape = (int64_t[]){M, N}},
                             .precision = blueprint ? TW_PRECISION_FAST : TW_PRECISION_EXACT,
                             .blueprint = blueprint});
    if (blueprint && status == TW_ERR_BLUEPRINT) {
        require(strstr(tw_last_error(), has_int8(q->format) ? "needs AVX2" : "needs integer"), q->format);
        return;
    }
    require(status == TW_OK, q->format);
    for (int i = 0; i < M * N; i++) {
        double want = 0, bound = 0;
        for (int64_t p = 0; p < k; p++) {
            want += (double)x[i / N * k + p] * w[i % N * k + p];
            bound += 127 * fabsf(w[i % N * k + p]);
        }
        if (fabs(y[i] - want) <= 1e-6 * bound) continue;
        printf("%s, k = %d, %s: element %d is %g, not %g\n", q->format, (int)k,
               blueprint ? blueprint : "exact", i, y[i], want);
        exit(1);
    }
}

/* y = the first row of x times the transpose of q, in bytes where the processor can. */
static tw_status multiply_one_row(const tw_tensor *q, int64_t k) {
    tw_tensor b = *q;
    b.shape = (int64_t[]){k, N}, b.transposed = true;
    const tw_args args = {.a = &(tw_tensor){x, TW_F32, 2, .shape = (int64_t[]){1, k}},
                          .b = &b,
                          .out = &(tw_tensor){y, TW_F32, 2, .shape = (int64_t[]){1, N}},
                          .precision = TW_PRECISION_FAST};
    return tw_matmul(&args);
}

/* 127 / 0.1 * 0.1 is above 127 when each step is rounded upward, and a byte holds no more. */
static void check_other_rounding_modes(const tw_tensor *q, int64_t k) {
    for (int upward = 0; upward <= 1; upward++) {
        memset(x, 0, sizeof x);
        x[0] = upward ? 0.1F : -0.1F;
        fesetround(upward ? FE_UPWARD : FE_DOWNWARD);
        const tw_status status = multiply_one_row(q, k);
        fesetround(FE_TONEAREST);
        require(status == TW_OK, "directed rounding");
        for (int i = 0; i < N; i++) require(fabsf(y[i] - x[0] * w[i * k]) < 1e-4F, "directed rounding");
    }
}

/* Signed codes of zero give zero, whatever their scale: no offset of theirs has to cancel in f32. */
static void check_zero_bytes(void) {
    enum { K = 608, BLOCK_BYTES = 34 };
    static uint8_t blocks[N * K / 32][BLOCK_BYTES];
    for (size_t i = 0; i < TW_COUNT(blocks); i++) blocks[i][0] = (uint8_t)random_bits(), blocks[i][1] = 0x31;
    for (int i = 0; i < K; i++) x[i] = 0.37F * (float)(random_bits() % 1000);
    const tw_tensor q = {blocks, .format = "Q8_0", .size = sizeof blocks, .rank = 2};
    require(multiply_one_row(&q, K) == TW_OK, "zero bytes");
    for (int i = 0; i < N; i++) require(y[i] == 0, "zero bytes");
}

/* Weights of 1, and activations that differ in each row and chunk, through several tasks, pieces and
 * stretches. */
static void check_cuts(int64_t m, int64_t k, const char *blueprint) {
    enum { BATCHES = 2, COLS = 1030 };
    tw_tensor b = {.format = "Q4_0", .rank = 2, .shape = (int64_t[]){k, COLS}, .transposed = true};
    require(tw_quantized_size(&b, &b.size) == TW_OK && b.size > 0, "cuts");
    uint8_t *blocks = b.data = malloc(b.size);
    float *a = malloc(sizeof(float) * (size_t)(BATCHES * m * k)),
          *out = malloc(sizeof(float) * (size_t)(BATCHES * m * COLS));
    require(blocks && a && out, "cuts");
    for (size_t i = 0; i < b.size; i++) blocks[i] = i % 18 == 0 ? 0 : i % 18 == 1 ? 0x3c : 0x99;
    for (int64_t i = 0; i < BATCHES * m * k; i++)
        a[i] = i % 32 == 0 ? 127 : (float)(random_bits() % 101) - 50;
    const tw_status status =
        tw_matmul(&(tw_args){.a = &(tw_tensor){a, TW_F32, 3, .shape = (int64_t[]){BATCHES, m, k}},
                             .b = &b,
                             .out = &(tw_tensor){out, TW_F32, 3, .shape = (int64_t[]){BATCHES, m, COLS}},
                             .precision = TW_PRECISION_FAST,
                             .blueprint = blueprint});
    require(status == TW_OK || strstr(tw_last_error(), "needs AVX2"), "cuts");
    for (int64_t row = 0; status == TW_OK && row < BATCHES * m; row++) {
        float want = 0;
        for (int64_t p = 0; p < k; p++) want += a[row * k + p];
        for (int64_t j = 0; j < COLS; j++) require(out[row * COLS + j] == want, "cuts");
    }
    free(blocks), free(a), free(out);
}

int main(void) {
    static const struct {
        const char *format;
        int64_t k;
        int block_bytes, scales_at, scale_bytes;
    } cases[] = {
        {"Q4_0", 4256, 18, 0, 2},
        {"Q4_1", 96, 20, 0, 4},
        {"Q5_0", 544, 22, 0, 2},
        {"Q5_1", 288, 24, 0, 4},
        {"Q8_0", 608, 34, 0, 2},
        {"Q4_K", MOST_K, 144, 0, 4},
        {"Q5_K", 768, 176, 0, 4},
        {"Q6_K", 768, 210, 208, 2},
        {"MXFP4", 160, 17, 0, 1},
        {"Q2_K", 768, 84, 80, 4},
        {"Q3_K", 768, 110, 108, 2},
        {"TQ2_0", 512, 66, 64, 2},
        {"IQ4_NL", 608, 18, 0, 2},
        {"IQ4_XS", 768, 136, 0, 2},
        {"IQ2_S", 512, 82, 0, 2},
        {"IQ3_S", 512, 110, 0, 2},
        {"q4g128", .k = 4201},
        {"q8", .k = 1001},
        {"nf4", .k = 70},
        {"mxfp4", .k = 530},
        {"mxfp8", .k = 33},
        {"nvfp4", .k = 1040},
        {"fp8-block", .k = 300},
        {"codes=u8 group=48", .k = 700},
        {"codes=i2 group=96 rows=3", .k = 700},
        {"codes=u2 group=8", .k = 50},
        {"q4g128 order=tiles", .k = 130},
    };
    for (size_t c = 0; c < TW_COUNT(cases); c++) {
        const int64_t shape[] = {N, cases[c].k};
        const tw_tensor plain = {w, TW_F32, 2, .shape = shape};
        tw_tensor q = {.format = cases[c].format, .rank = 2, .shape = shape};
        require(tw_quantized_size(&q, &q.size) == TW_OK && q.size > 0, q.format);
        require((q.data = malloc(q.size)), q.format);
        for (int64_t i = 0; i < N * shape[1]; i++) w[i] = (float)(random_bits() % 2001) - 900;
        if (cases[c].block_bytes)
            fill_blocks(&q, cases[c].block_bytes, cases[c].scales_at, cases[c].scale_bytes);
        else
            require(tw_quantize(&(tw_quantize_args){.from = &plain, .to = &q}) == TW_OK, q.format);
        require(tw_dequantize(&(tw_quantize_args){.from = &q, .to = &plain}) == TW_OK, q.format);
        check_product(&q, shape[1], NULL);
        check_product(&q, shape[1], "int8=1");
        check_product(&q, shape[1], "int8=2");
        if (c == 0) check_other_rounding_modes(&q, shape[1]);
        free(q.data);
    }
    check_cuts(3, 4160, "int8=1"), check_cuts(5, 4160, "int8=2"), check_cuts(35, 4160, "int8=2");
    check_cuts(130, 1056, "int8=2"), check_cuts(33, 64, "int8=1");
    check_zero_bytes();
    printf("%zu formats passed\n", TW_COUNT(cases));
    return 0;
}
