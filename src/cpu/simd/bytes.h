/* Products of codes with activations that have been rounded to bytes. Each unit's sum is exact, and is scaled
 * and added in f32. Include it after an instruction set's verbs (see vector.h). */
#pragma once
#include "cpu/simd/functions.h"
#include "cpu/simd/quantized.h"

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
                const vector scaled = __builtin_convertvector(totals[i][j], vector) * load(p.scales + lane);
                store(sum, fused(scaled, x_scale, fused(load(p.offsets + lane), x_sum, load(sum))));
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

/* Only AVX2 cares how large codes are. */
static void multiply_panel(const tw_byte_product *p) {
    const int most = VECTOR_BYTES != 32 ? 255 : p->greatest;
    if (p->unit == 32 && most <= 15)
        multiply_tiles(*p, 15, 32);
    else if (p->unit == 32 && most <= 63)
        multiply_tiles(*p, 63, 32);
    else if (p->unit == 32)
        multiply_tiles(*p, 255, 32);
    else if (most <= 63)
        multiply_tiles(*p, 63, 16);
    else
        multiply_tiles(*p, 255, 16);
}

static const tw_panel_kernel panel_kernel = {PANEL_LINES, BYTES_ARE_SIGNED, multiply_panel};

#if VECTOR_BYTES <= 32
#include "cpu/simd/codes.h"

/* ---- One row of weights: lanes run along it ---- */

enum { WAYS = 4 };

INLINE int unit_in(block_form form) { return form.high_bits == 2 ? 16 : 32; }

INLINE vector scales_of_lanes(const f32 *scales, int unit, int at) {
    const i32s is_later = (i32s)load((const i32[]){0, 0, 0, 0, -1, -1, -1, -1});
    return unit >= VECTOR_BYTES ? all(scales[at / unit])
                                : pick(is_later, all(scales[at / unit + 1]), all(scales[at / unit]));
}

/* Multiplies `cols` columns, a whole number of blocks, and returns the block that follows them. */
INLINE const u8 *add_blocks(block_form form, const tw_code_run *run, const u8 *block, int cols, const i8 *x,
                            const f32 *scales, vector sums[WAYS]) {
    fetch_codes_ahead(form, run, block, cols);
    UNROLLED_FOR(int at = 0; at < cols; at += VECTOR_BYTES) {
        vector *sum = &sums[at / VECTOR_BYTES % WAYS];
        const vector codes = codes_at(form, run, block, at % form.cols);
        const vector products = add_products(form.bits == 8 ? 255 : 63, true, codes, load(x + at), *sum);
        *sum = fused(__builtin_convertvector(total_of(products), vector),
                     scales_of_lanes(scales, unit_in(form), at), *sum);
        if ((at + VECTOR_BYTES) % form.cols == 0) block += run->stride;
    }
    return block;
}

INLINE void multiply_rows(block_form form, tw_code_run run, tw_byte_product p) {
    const int unit = unit_in(form), stride = form.cols > 128 ? form.cols : 128;
    for (int64_t i = 0; i < p.rows; i++) {
        f32 both[TW_PIECE_UNITS];
        vector sums[WAYS] = {{0}};
        _Pragma("GCC unroll 4") for (int u = 0; u < p.depth / unit; u += LANES) {
            store(both + u, load(p.scales + u) * load(in_row(p.x.scales, &p, i) + u));
            sums[0] = fused(load(p.offsets + u), load(in_row(p.x.sums, &p, i) + u), sums[0]);
        }
        const u8 *block = run.first;
        const i8 *x = p.x.codes + i * p.x_pitch, *end = x + p.depth;
        const f32 *scales = both;
        for (; end - x >= stride; x += stride, scales += stride / unit)
            block = add_blocks(form, &run, block, stride, x, scales, sums);
        for (; form.cols < stride && x < end; x += form.cols, scales++)
            block = add_blocks(form, &run, block, form.cols, x, scales, sums);
        vector sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
        UNROLLED_FOR(int bytes = VECTOR_BYTES / 2; bytes >= 4; bytes /= 2) sum += shift_down(sum, bytes);
        p.sums[i * p.sums_pitch] += sum[0];
    }
}

static void multiply_row(const tw_reader *reader, const tw_code_run *run, const tw_byte_product *product) {
    WITH_FORM(reader->scheme, multiply_rows, *run, *product);
}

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
            store(whole + i,
                  (vector)((u32s)fused(load(values + at + i), all(inverse), all(0x1.8p23f)) - 0x4b400000));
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

static const tw_row_kernel row_kernel = {round_to_bytes, multiply_row};
#endif
