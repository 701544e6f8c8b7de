/* Products of codes with activations that have been rounded to bytes. Each unit's sum is exact, and is scaled
 * and added in f32. Include it after an instruction set's verbs (see simd/vector.h). */
#pragma once
#include "cpu/finish/lanes.h"
#include "cpu/quantized/loops.h"

/* ---- Sums of four products in each word ---- */

#if defined(__AVX2__) && !defined(__AVX512VNNI__)
/* AVX2 multiplies unsigned by signed bytes into i16, which holds the products of this many words. */
INLINE int words_in_i16(int greatest) { return greatest <= 15 ? 8 : greatest <= 63 ? 2 : 1; }

INLINE vector add_products(int greatest, bool is_first, vector codes, vector x, vector partial) {
    const __m256i w = (__m256i)codes;
    const __m256i pairs = greatest == 255
                              ? _mm256_maddubs_epi16(_mm256_abs_epi8(w), _mm256_sign_epi8((__m256i)x, w))
                              : _mm256_maddubs_epi16(w, (__m256i)x);
    return opaque((vector)(is_first ? pairs : _mm256_add_epi16(pairs, (__m256i)partial)));
}

INLINE i32s total_of(vector partial) {
    return (i32s)_mm256_madd_epi16((__m256i)partial, _mm256_set1_epi16(1));
}
enum { BYTES_ARE_SIGNED = true };
#else
#ifdef __AVX512VNNI__
enum { BYTES_ARE_SIGNED = false };
#else
enum { BYTES_ARE_SIGNED = true };
#endif
INLINE int words_in_i16(int greatest) { return (void)greatest, 8; }

INLINE vector add_products(int greatest, bool is_first, vector codes, vector x, vector partial) {
    (void)greatest;
    return multiply_add(BYTES_ARE_SIGNED ? TW_I8 : TW_U8, TW_I8, codes, x, is_first ? all(0) : partial);
}

INLINE i32s total_of(vector partial) { return (i32s)partial; }
#endif

INLINE const f32 *in_row(const f32 *array, const tw_byte_product *p, int64_t row) {
    return (const f32 *)((const char *)array + row * p->x_pitch);
}

/* ---- A panel of weights: a lane is a row of them ---- */

enum { PANEL_VECTORS = 2, PANEL_LINES = PANEL_VECTORS * LANES, PANEL_ROWS = VECTOR_BYTES == 32 ? 4 : 8 };

INLINE void multiply_unit(const tw_byte_product *p, int greatest, int unit, int rows, int at,
                          i32s totals[][PANEL_VECTORS]) {
    const int run = (int)tw_min(words_in_i16(greatest), unit / 4);
    vector partial[PANEL_ROWS][PANEL_VECTORS];
    UNROLLED_FOR(int word = 0; word < unit / 4; word++) {
        const char *codes = (const char *)p->codes + (at + 4 * word) * PANEL_LINES;
        UNROLLED_FOR(int i = 0; i < rows; i++) {
            const vector x = broadcast(4, (const char *)p->x.codes + i * p->x_pitch + at + 4 * word);
            UNROLLED_FOR(int j = 0; j < PANEL_VECTORS; j++) {
                partial[i][j] = add_products(greatest, word % run == 0, load(codes + j * VECTOR_BYTES), x,
                                             word % run ? partial[i][j] : x);
                if (word % run < run - 1) continue;
                totals[i][j] = word < run ? total_of(partial[i][j])
                                          : (i32s)opaque((vector)(totals[i][j] + total_of(partial[i][j])));
            }
        }
    }
}

INLINE void multiply_tile(tw_byte_product p, int greatest, int unit, int rows) {
    for (int u = 0; u < p.depth / unit; u++) {
        i32s totals[PANEL_ROWS][PANEL_VECTORS];
        multiply_unit(&p, greatest, unit, rows, u * unit, totals);
        UNROLLED_FOR(int i = 0; i < rows; i++) {
            const vector x_scale = all(in_row(p.x.scales, &p, i)[u]), x_sum = all(in_row(p.x.sums, &p, i)[u]);
            UNROLLED_FOR(int j = 0; j < PANEL_VECTORS; j++) {
                char *sum = (char *)(p.sums + i * p.sums_pitch + j * LANES);
                const int lane = u * PANEL_LINES + j * LANES;
                const vector scaled =
                    __builtin_convertvector(totals[i][j], vector) * load((const char *)(p.scales + lane));
                store(sum, fused(scaled, x_scale,
                                 fused(load((const char *)(p.offsets + lane)), x_sum, load(sum))));
            }
        }
    }
}

INLINE void multiply_tiles(tw_byte_product p, int greatest, int unit) {
    while (p.rows > 0) {
        const int rows = p.rows >= PANEL_ROWS ? PANEL_ROWS : 1;
        if (rows == 1)
            multiply_tile(p, greatest, unit, 1);
        else
            multiply_tile(p, greatest, unit, PANEL_ROWS);
        p.x = (tw_rounded){p.x.codes + rows * p.x_pitch, (f32 *)in_row(p.x.scales, &p, rows),
                           (f32 *)in_row(p.x.sums, &p, rows)};
        p.rows -= rows, p.sums += rows * p.sums_pitch;
    }
}

/* Calls `function` with constants. Only AVX2 cares how large codes are. */
#define FOR_EACH_FORM(function, p)                                                                           \
    do {                                                                                                     \
        const int most = VECTOR_BYTES != 32 ? 255 : (p)->greatest;                                           \
        if ((p)->unit == 32 && most <= 15)                                                                   \
            function(*(p), 15, 32);                                                                          \
        else if ((p)->unit == 32 && most <= 63)                                                              \
            function(*(p), 63, 32);                                                                          \
        else if ((p)->unit == 32)                                                                            \
            function(*(p), 255, 32);                                                                         \
        else if (most <= 63)                                                                                 \
            function(*(p), 63, 16);                                                                          \
        else                                                                                                 \
            function(*(p), 255, 16);                                                                         \
    } while (0)

static void multiply_panel(const tw_byte_product *product) { FOR_EACH_FORM(multiply_tiles, product); }

#if VECTOR_BYTES <= 32
/* ---- One row of weights: lanes run along it ---- */

INLINE vector scales_of_lanes(const f32 *scales, int unit, int at) {
    const i32s is_later = (i32s)load((const char *)(const i32[]){0, 0, 0, 0, -1, -1, -1, -1});
    return unit >= VECTOR_BYTES ? all(scales[at / unit])
                                : pick(is_later, all(scales[at / unit + 1]), all(scales[at / unit]));
}

INLINE vector add_vector(const tw_byte_product *p, int greatest, int unit, const i8 *x, const f32 *scales,
                         int at, vector sum) {
    const vector products =
        add_products(greatest, true, load((const char *)p->codes + at), load((const char *)x + at), sum);
    return fused(__builtin_convertvector(total_of(products), vector), scales_of_lanes(scales, unit, at), sum);
}

INLINE void multiply_rows(tw_byte_product p, int greatest, int unit) {
    enum { WAYS = 4 };
    for (int64_t i = 0; i < p.rows; i++) {
        const i8 *x = p.x.codes + i * p.x_pitch;
        f32 scales[TW_PIECE_UNITS];
        vector sums[WAYS] = {{0}};
        for (int u = 0; u < p.depth / unit; u += LANES) {
            store((char *)(scales + u),
                  load((const char *)(p.scales + u)) * load((const char *)(in_row(p.x.scales, &p, i) + u)));
            sums[0] = fused(load((const char *)(p.offsets + u)),
                            load((const char *)(in_row(p.x.sums, &p, i) + u)), sums[0]);
        }
        int at = 0;
        for (; at + WAYS * VECTOR_BYTES <= p.depth; at += WAYS * VECTOR_BYTES)
            UNROLLED_FOR(int way = 0; way < WAYS; way++)
                sums[way] = add_vector(&p, greatest, unit, x, scales, at + way * VECTOR_BYTES, sums[way]);
        for (; at < p.depth; at += VECTOR_BYTES)
            sums[0] = add_vector(&p, greatest, unit, x, scales, at, sums[0]);
        vector sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
        UNROLLED_FOR(int bytes = 16; bytes >= 4; bytes /= 2)
            sum += bytes < VECTOR_BYTES ? shift_down(sum, bytes) : all(0);
        p.sums[i * p.sums_pitch] += sum[0];
    }
}

static void multiply_row(const tw_byte_product *product) { FOR_EACH_FORM(multiply_rows, product); }

/* ---- Activations ---- */

/* A NaN or an infinity becomes the chunk's scale, and so reaches every sum that the chunk is part of. */
static void round_to_bytes(const f32 *restrict values, int count, int unit, tw_rounded to) {
    for (int at = 0; at < count; at += TW_CHUNK) {
        i32 greatest = 0, whole[TW_CHUNK], sums[2] = {0};
        ROLLED_FOR(int i = 0; i < TW_CHUNK; i++) {
            const i32 magnitude = (i32)(f32_bits(values[at + i]) & 0x7fffffff);
            greatest = magnitude > greatest ? magnitude : greatest;
        }
        const f32 reach = greatest < 0x05000000 ? 0x1p-117f : bits_f32((u32)greatest), scale = reach / 127,
                  inverse = 127 / reach;
        for (int i = 0; i < TW_CHUNK; i += LANES)
            store((char *)(whole + i),
                  (vector)((u32s)fused(load((const char *)(values + at + i)), all(inverse), all(0x1.8p23f)) -
                           0x4b400000));
        ROLLED_FOR(int i = 0; i < TW_CHUNK; i++) to.codes[at + i] = (i8)whole[i];
        for (int half = 0; half < 2; half++)
            ROLLED_FOR(int i = 0; i < 16; i++)
                sums[half] = (i32)((u32)sums[half] + (u32)whole[16 * half + i]);
        for (int u = 0; u < TW_CHUNK / unit; u++) {
            *to.scales++ = scale;
            *to.sums++ = scale * (unit == 16 ? (f32)sums[u] : (f32)sums[0] + (f32)sums[1]);
        }
    }
    memset(to.scales, 0, VECTOR_BYTES);
    memset(to.sums, 0, VECTOR_BYTES);
}
#endif
