/* Products of codes with activations that have been rounded to bytes. Each unit's sum is exact, and is scaled
 * and added in f32. Include it after an instruction set's verbs (see vector.h). */
#pragma once
#include "cpu/simd/codes.h"
#include "cpu/simd/functions.h"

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
        /* Rounding upward or downward could pass 127. */
        ROLLED_FOR(int i = 0; i < TW_CHUNK; i++)
            whole[i] = whole[i] > 127 ? 127 : whole[i] < -127 ? -127 : whole[i];
        ROLLED_FOR(int i = 0; i < TW_CHUNK; i++) to.codes[at + i] = (i8)whole[i];
        for (int half = 0; half < 2; half++)
            ROLLED_FOR(int i = 0; i < 16; i++)
                sums[half] = (i32)((u32)sums[half] + (u32)whole[16 * half + i]);
        for (int u = 0; u < TW_CHUNK / unit; u++) {
            *to.scales++ = scale;
            *to.sums++ = scale * (unit == 16 ? (f32)sums[u] : (f32)sums[0] + (f32)sums[1]);
        }
    }
    memset(to.scales, 0, 8 * sizeof(f32));
    memset(to.sums, 0, 8 * sizeof(f32));
}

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

/* ---- A panel of weights: a lane is a row of them ---- */

enum { PANEL_VECTORS = 2, PANEL_LINES = PANEL_VECTORS * LANES, PANEL_ROWS = VECTOR_BYTES == 32 ? 4 : 8 };
enum { PANEL_DEPTH = 512 }; /* columns that are unpacked at once, and stay in L1 */

typedef struct panel {
    vector words[PANEL_DEPTH / 4 * PANEL_VECTORS];
    int first, end; /* its units, among the tile's */
    tw_ahead ahead;
} panel;

INLINE void unpack_lines(block_form form, code_run run, const u8 *const rows[LANES], int count, vector *to) {
    ROLLED_FOR(int block = 0; block < count / form.cols; block++)
        unpack_across(form, &run, rows, block * run.stride, to + block * (form.cols / 4) * PANEL_VECTORS,
                      PANEL_VECTORS);
}

/* Lines past the last repeat it. */
static void unpack_panel(const tw_byte_tile *tile, int first, int count, panel *to) {
    const tw_reader *reader = tile->reader;
    const bool is_signed = BYTES_ARE_SIGNED && tw_unpacked_bits(reader->scheme) == 8;
    const code_run run = codes_from(reader, tile->line, tile->start + first, is_signed);
    ROLLED_FOR(int j = 0; j < PANEL_VECTORS; j++) {
        const u8 *rows[LANES];
        for (int i = 0; i < LANES; i++)
            rows[i] = run.first + tw_min(j * LANES + i, tile->lines - 1) * reader->pitch;
        WITH_FORM(reader->form, unpack_lines, run, rows, count, to->words + j);
    }
}

INLINE void multiply_unit(const vector *words, const i8 *x, int64_t x_pitch, int greatest, int unit, int rows,
                          i32s totals[][PANEL_VECTORS]) {
    const int run = (int)tw_min(words_in_i16(greatest), unit / 4);
    vector partial[PANEL_ROWS][PANEL_VECTORS];
    UNROLLED_FOR(int word = 0; word < unit / 4; word++)
        UNROLLED_FOR(int i = 0; i < rows; i++) {
            const vector four = broadcast(4, x + i * x_pitch + 4 * word);
            UNROLLED_FOR(int j = 0; j < PANEL_VECTORS; j++) {
                partial[i][j] = add_products(greatest, word % run == 0, words[word * PANEL_VECTORS + j], four,
                                             word % run ? partial[i][j] : four);
                if (word % run < run - 1) continue;
                totals[i][j] = word < run ? total_of(partial[i][j])
                                          : (i32s)opaque((vector)(totals[i][j] + total_of(partial[i][j])));
            }
        }
}

INLINE void add_unit(const tw_byte_tile *tile, tw_rounded x, int64_t u, int rows,
                     i32s totals[][PANEL_VECTORS], f32 *sums) {
    vector scales[PANEL_VECTORS], offsets[PANEL_VECTORS];
    UNROLLED_FOR(int j = 0; j < PANEL_VECTORS; j++) {
        scales[j] = load(tile->scales + u * PANEL_LINES + j * LANES);
        offsets[j] = load(tile->offsets + u * PANEL_LINES + j * LANES);
    }
    UNROLLED_FOR(int i = 0; i < rows; i++) {
        const tw_rounded own = tw_rounded_after(x, i * tile->x_pitch);
        const vector x_scale = all(own.scales[u]), x_sum = all(own.sums[u]);
        UNROLLED_FOR(int j = 0; j < PANEL_VECTORS; j++) {
            f32 *sum = sums + i * TW_SUMS_PITCH + j * LANES;
            const vector scaled = __builtin_convertvector(totals[i][j], vector) * scales[j];
            store(sum, fused(scaled, x_scale, fused(offsets[j], x_sum, load(sum))));
        }
    }
}

INLINE void multiply_rows_by_panel(tw_byte_tile tile, int64_t row, panel *b, int greatest, int unit,
                                   int rows) {
    const tw_rounded x = tw_rounded_after(tile.x, row * tile.x_pitch);
    const vector *words = b->words;
    for (int64_t u = b->first, end = b->end; u < end; u++, words += unit / 4 * PANEL_VECTORS) {
        i32s totals[PANEL_ROWS][PANEL_VECTORS];
        fetch_ahead(&b->ahead, PANEL_LINES * unit * (greatest == 255 ? 9 : greatest == 63 ? 7 : 5) / 8 / 64);
        multiply_unit(words, x.codes + u * unit, tile.x_pitch, greatest, unit, rows, totals);
        add_unit(&tile, x, u, rows, totals, (f32 *)opaque_pointer((char *)(tile.sums + row * TW_SUMS_PITCH)));
    }
}

INLINE void multiply_by_panel(const tw_byte_tile *tile, panel *b, int greatest, int unit) {
    int64_t row = 0;
    for (; row + PANEL_ROWS <= tile->rows; row += PANEL_ROWS)
        multiply_rows_by_panel(*tile, row, b, greatest, unit, PANEL_ROWS);
    ROLLED_FOR(; row < tile->rows; row++) multiply_rows_by_panel(*tile, row, b, greatest, unit, 1);
}

static void multiply_panels(const tw_byte_tile *tile) {
    const tw_reader *reader = tile->reader;
    const tw_scheme s = reader->scheme;
    const int unit = reader->unit;
    /* Only AVX2 cares how large codes are. */
    const int greatest = VECTOR_BYTES == 32 ? (1 << tw_unpacked_bits(s)) - 1 : 255;
    panel b;
    /* The same piece of the next lines. */
    b.ahead = (tw_ahead){
        .regions = {
            {(uintptr_t)block_at(reader, tile->line, tile->start) + (uintptr_t)(PANEL_LINES * reader->pitch),
             reader->pitch, PANEL_LINES, tile->depth / tw_block_cols(s) * block_bytes(&s)}}};
    b.ahead.cursor = tw_next_run(&b.ahead);
    for (int first = 0; first < tile->depth; first += PANEL_DEPTH) {
        const int count = (int)tw_min(PANEL_DEPTH, tile->depth - first);
        unpack_panel(tile, first, count, &b);
        b.first = first / unit, b.end = (first + count) / unit;
        if (unit == 32 && greatest <= 15)
            multiply_by_panel(tile, &b, 15, 32);
        else if (unit == 32 && greatest <= 63)
            multiply_by_panel(tile, &b, 63, 32);
        else if (unit == 32)
            multiply_by_panel(tile, &b, 255, 32);
        else if (greatest <= 63)
            multiply_by_panel(tile, &b, 63, 16);
        else
            multiply_by_panel(tile, &b, 255, 16);
    }
}

static const tw_byte_kernel panel_kernel = {PANEL_LINES, BYTES_ARE_SIGNED, round_to_bytes, multiply_panels};

/* ---- A few rows of weights: lanes run along them ---- */

enum { ROW_LINES = 4, LEAD = 4096 }; /* bytes past the next lines that prefetching reaches */

INLINE vector scales_of_lanes(const f32 *scales, int unit, int at) {
#if VECTOR_BYTES == 64
    const i32s quads = {0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3};
    if (unit == 16)
        return _mm512_permutevar_ps(_mm512_broadcast_f32x4(_mm_loadu_ps(scales + at / unit)), (__m512i)quads);
    return _mm512_permutevar_ps(broadcast(8, scales + at / unit), (__m512i)(quads >> 1));
#elif VECTOR_BYTES == 32
    if (unit == 16)
        return _mm256_permutevar_ps(broadcast(8, scales + at / unit),
                                    (__m256i)(i32s){0, 0, 0, 0, 1, 1, 1, 1});
#endif
    return all(scales[at / unit]);
}

/* Each step is taken for all the lines before the next, so that a core finds work close together. */
INLINE void add_vectors(block_form form, const code_run *run, const u8 *const blocks[ROW_LINES], int at,
                        vector x, const f32 *scales, vector sums[ROW_LINES]) {
    /* Bytes that must be unsigned are 128 too great. That is taken off in integers, where it costs no
     * accuracy. */
    const bool is_biased = form.bits == 8 && !BYTES_ARE_SIGNED;
    const vector start =
        is_biased ? (vector) - (i32s)add_products(255, true, (vector)((u32s){0} + 0x80808080), x, x) : x;
    vector products[ROW_LINES];
    UNROLLED_FOR(int i = 0; i < ROW_LINES; i++)
        products[i] =
            add_products(form.bits == 8 ? 255 : 63, !is_biased, codes_at(form, run, blocks[i], at), x, start);
    UNROLLED_FOR(int i = 0; i < ROW_LINES; i++) products[i] = opaque((vector)total_of(products[i]));
    UNROLLED_FOR(int i = 0; i < ROW_LINES; i++)
        sums[i] = multiply_add(TW_F32, TW_F32, __builtin_convertvector((i32s)products[i], vector),
                               scales_of_lanes(scales + i * TW_PIECE_UNITS, unit_in(form), at), sums[i]);
}

/* The lines are read side by side, but memory is fastest in order, so that is how later ones are fetched. */
INLINE void add_lines(block_form form, const tw_byte_tile *tile, const i8 *x, const f32 *scales,
                      vector totals[ROW_LINES]) {
    const tw_reader *reader = tile->reader;
    code_run run = codes_from(reader, tile->line, tile->start, BYTES_ARE_SIGNED && form.bits == 8);
    const int step = form.cols < VECTOR_BYTES ? VECTOR_BYTES : form.cols;
    const int64_t stride = step / form.cols * run.stride;
    const int fetches = (ROW_LINES * step * (stored_bits(form) + form.high_bits + 1) / 8 + 63) / 64;
    const u8 *first = block_at(reader, tile->line, 0), *blocks[ROW_LINES];
    uintptr_t ahead =
        (uintptr_t)first + (uintptr_t)(ROW_LINES * (reader->pitch + (run.first - first)) + LEAD);
    vector sums[ROW_LINES];
    UNROLLED_FOR(int i = 0; i < ROW_LINES; i++)
        blocks[i] = run.first + tw_min(i, tile->lines - 1) * reader->pitch, sums[i] = totals[i];
    ROLLED_FOR(const i8 *end = x + tile->depth / step * step; x < end;
               x += step, scales += step / unit_in(form)) {
        UNROLLED_FOR(int at = 0; at < step; at += VECTOR_BYTES) {
            UNROLLED_FOR(int i = at * fetches / step; i < (at + VECTOR_BYTES) * fetches / step; i++)
                __builtin_prefetch((const char *)ahead + 64 * i);
            UNROLLED_FOR(int i = 0; i < ROW_LINES; i++) /* or codes that are loaded twice would be spilt */
                blocks[i] = (const u8 *)opaque_pointer((const char *)blocks[i]);
            add_vectors(form, &run, blocks, at, load(x + at), scales, sums);
        }
        UNROLLED_FOR(int i = 0; i < ROW_LINES; i++) blocks[i] += stride;
        ahead += (uintptr_t)(ROW_LINES * stride);
    }
    /* A last block that fills half a vector is read twice, and the second has a scale of zero. */
    run.stride = 0;
    if (step > form.cols && tile->depth % step) add_vectors(form, &run, blocks, 0, load(x), scales, sums);
    UNROLLED_FOR(int i = 0; i < ROW_LINES; i++) totals[i] = sums[i];
}

/* Arrays of units are padded to a multiple of 8, so a wider vector gets zeros past their `count`. */
INLINE vector load_units(const f32 *from, int at, int count) {
    return LANES <= 8 ? load(from + at)
                      : load_part((const char *)(from + at), first_bytes(4 * tw_min(count - at, LANES)));
}

static void multiply_lines(const tw_byte_tile *tile) {
    const int units = tile->depth >> __builtin_ctz((unsigned)tile->reader->unit);
    for (int64_t row = 0; row < tile->rows; row++) {
        const tw_rounded x = tw_rounded_after(tile->x, row * tile->x_pitch);
        _Alignas(64) f32 scales[ROW_LINES][TW_PIECE_UNITS];
        vector sums[ROW_LINES] = {{0}};
        for (int u = 0; u < units; u += LANES)
            UNROLLED_FOR(int i = 0; i < ROW_LINES; i++) {
                const tw_units *own = &tile->units[i];
                store(scales[i] + u, load_units(own->scales, u, units) * load_units(x.scales, u, units));
                sums[i] = fused(load_units(own->offsets, u, units), load_units(x.sums, u, units), sums[i]);
            }
        WITH_FORM(tile->reader->form, add_lines, tile, x.codes, scales[0], sums);
        shuffle(sums, ROW_LINES, 1, 4);
        vector total = (sums[0] + sums[1]) + (sums[2] + sums[3]);
        if (QUADS > 2) total += shift_down(total, 32);
        if (QUADS > 1) total += shift_down(total, 16);
        UNROLLED_FOR(int i = 0; i < ROW_LINES; i++) tile->sums[row * TW_SUMS_PITCH + i] += total[i];
    }
}

static const tw_byte_kernel row_kernel = {ROW_LINES, true, round_to_bytes, multiply_lines};
