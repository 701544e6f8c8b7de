/* The loops over quantized weights, which are compiled for each instruction set.
 *
 * A piece of a row is first unpacked into a byte for each code and a few floats for each `unit` of columns.
 * That is all that depends on the format: floats or byte products are then made from the piece. */
#pragma once
#include "core/base.h"
#include "shared/quantized.h"

enum {
    TW_CHUNK = 32,   /* pieces are whole chunks, and so are the runs of activations that share a scale */
    TW_PIECE = 4096, /* the most columns in a piece */
    TW_PIECE_UNITS = TW_PIECE / 8 + 16
};

/* A matrix in TW_IN_PLANES or TW_IN_BLOCKS with no index, and what is worked out once for all its pieces. */
typedef struct tw_reader {
    tw_scheme scheme;
    const u8 *codes, *scales, *zeros;
    int64_t pitch; /* of `codes` */
    int cols, groups;
    int unit; /* 32, 16 or 8 columns, which never differ in scale */
    f32 tensor_scale;
} tw_reader;

/* The codes of a row from some column on. */
typedef struct tw_code_run {
    const u8 *first;
    int64_t stride, high_at; /* from a block's low codes to the next block's, and to its own high bits */
    int64_t ahead;           /* how far on to prefetch */
    u32 flips;               /* the bits to flip in each byte of a word */
} tw_code_run;

/* element = ((code - zero) * scale + least) * tensor scale, unless the codes are NF4 or 8-bit floats.
 * Arrays for parts that the scheme lacks are not written, and the others are padded to whole vectors with
 * zeros. */
typedef struct tw_piece {
    _Alignas(64) u8 codes[TW_PIECE];
    f32 scales[TW_PIECE_UNITS], zeros[TW_PIECE_UNITS], leasts[TW_PIECE_UNITS];
} tw_piece;

/* Activations as bytes. Each unit has its chunk's scale, and the sum of its own values. */
typedef struct tw_rounded {
    i8 *codes;
    f32 *scales, *sums;
} tw_rounded;

/* `depth` columns of weights times `rows` rows of activations. */
typedef struct tw_byte_product {
    const u8 *codes; /* element = code * scale + offset */
    const f32 *scales, *offsets;
    int greatest; /* no code is greater; with 255 they are signed where the kernel says so */
    int unit, depth;
    tw_rounded x;
    int64_t rows, x_pitch; /* bytes between rows, in all three arrays */
    f32 *sums;             /* added to */
    int64_t sums_pitch;
} tw_byte_product;

typedef struct tw_decoder {
    /* `col` and `count` are multiples of 32 and of a GGUF block. */
    void (*unpack_codes)(const tw_reader *reader, const tw_code_run *run, int count, tw_piece *piece);
    void (*unpack_scales)(const tw_reader *reader, int row, int col, int count, tw_piece *piece);
    /* Columns `first` to `end` of a piece, both multiples of 8. */
    void (*to_floats)(const tw_reader *reader, const tw_piece *piece, int first, int end, f32 *values);
    /* Makes the piece's scales and `leasts` the scales and offsets of a tw_byte_product. */
    void (*to_offsets)(const tw_reader *reader, int count, bool is_signed, tw_piece *piece);
} tw_decoder;

typedef struct tw_row_kernel {
    void (*round)(const f32 *values, int count, int unit, tw_rounded to);
    /* One row of weights, whose codes are read from `run`. Its bytes are signed, and in planes its unit
     * is 32. */
    void (*multiply)(const tw_reader *reader, const tw_code_run *run, const tw_byte_product *product);
} tw_row_kernel;

/* `lines` rows of weights, whose words of four codes, scales and offsets each lie side by side. */
typedef struct tw_panel_kernel {
    int lines;
    bool is_signed;
    void (*multiply)(const tw_byte_product *product);
} tw_panel_kernel;

static inline bool tw_has_reader(tw_scheme s) { return s.order != TW_IN_TILES && !s.is_indexed; }

static inline const u8 *tw_block_at(const tw_reader *reader, int row, int col) {
    const tw_scheme *s = &reader->scheme;
    const int64_t blocks = col >> (s->step_cols ? 8 : 5);
    return reader->codes + row * reader->pitch + blocks * (s->block_bytes ? s->block_bytes : 4 * s->bits);
}

/* Its codes come out unsigned, or less 128 if `is_signed`. The next row to be read is `rows_ahead` further
 * on. */
static inline tw_code_run tw_codes_from(const tw_reader *reader, int row, int col, bool is_signed,
                                        int rows_ahead) {
    const tw_scheme *s = &reader->scheme;
    return (tw_code_run){tw_block_at(reader, row, col) + s->codes_at,
                         s->block_bytes ? s->block_bytes : 4 * s->bits, s->high_at - s->codes_at,
                         rows_ahead * reader->pitch, (sign_flip(*s) ^ (is_signed ? 128 : 0)) * 0x01010101};
}

/* e2m1 is unpacked as twice its value plus 12. */
static inline bool tw_unpacks_to_integers(tw_scheme s) { return has_integer_codes(s) || has_e2m1_codes(s); }
static inline int tw_greatest_code(tw_scheme s) {
    return has_e2m1_codes(s) ? 24 : (1 << (s.bits + s.high_bits)) - 1;
}
static inline f32 tw_usual_zero(tw_scheme s) { return has_e2m1_codes(s) ? 12 : (f32)s.zero; }
