/* The contract of the loops over quantized weights.
 *
 * They take a piece of a row at a time. Its codes are unpacked into a byte each, and the rest into a few
 * floats for each `unit` of columns. That is all that depends on the format. */
#pragma once
#include "cpu/simd/microkernel.h"
#include "shared/quantized.h"

enum {
    TW_CHUNK = 32,   /* pieces are whole chunks, and so are the runs of activations that share a scale */
    TW_PIECE = 4096, /* the most columns in a piece */
    TW_PIECE_UNITS = TW_PIECE / 8 + 16,
    TW_SUMS_PITCH = 1024 + 16
};

/* The arrangements of codes that these loops are compiled for. decode.c lists the schemes that each serves,
 * and any other scheme goes through the general decoder of shared/quantized.h. */
typedef enum tw_code_form {
    TW_NO_FORM,
    TW_BYTES,
    TW_PLANES_2,
    TW_PLANES_4,
    TW_PLANES_E2M1,
    TW_GGUF_E2M1,
    TW_GGUF_4,
    TW_GGUF_5,
    TW_GGUF_IQ4,
    TW_GGUF_2K,
    TW_GGUF_3K,
    TW_GGUF_IQ4K,
    TW_GGUF_4K,
    TW_GGUF_5K,
    TW_GGUF_6K,
    TW_GGUF_INDICES /* only for decode() */
} tw_code_form;

/* A matrix, and what is worked out once for all its pieces. The loops take it only if it has a form. */
typedef struct tw_reader {
    tw_scheme scheme;
    tw_code_form form;
    const u8 *codes, *scales, *zeros;
    int64_t pitch; /* of `codes` */
    int cols, groups;
    int unit; /* 32, 16 or 8 columns, which never differ in scale */
    f32 tensor_scale;
} tw_reader;

/* For each unit of a piece: element = code * scale + offset. Both are padded to a multiple of 8 with finite
 * values. */
typedef struct tw_units {
    _Alignas(64) f32 scales[TW_PIECE_UNITS];
    f32 offsets[TW_PIECE_UNITS];
} tw_units;

/* A piece starts at a multiple of tw_block_cols(). */
typedef struct tw_decoder {
    /* Writes columns `first` to `end` of the piece that starts at `start`. Both are multiples of 8. */
    void (*decode)(const tw_reader *reader, int row, int start, int first, int end, f32 *values);
    /* For the codes that unpack to integers, which come out as bytes that are less 128 if `is_signed`. */
    void (*read_units)(const tw_reader *reader, int row, int lines, int start, int count, bool is_signed,
                       tw_units *units);
} tw_decoder;

/* Gives blocks of a codebook's indices as their codes, a word for each 8, and a step for each 16. */
void tw_expand_indices(tw_scheme s, const u8 *blocks, int count, u32 *codes, u8 *steps);

/* Activations as bytes. Each unit has its chunk's scale, and the sum of its own values. */
typedef struct tw_rounded {
    i8 *codes;
    f32 *scales, *sums;
} tw_rounded;

static inline tw_rounded tw_rounded_after(tw_rounded x, int64_t bytes) {
    return (tw_rounded){x.codes + bytes, (f32 *)((char *)x.scales + bytes), (f32 *)((char *)x.sums + bytes)};
}

/* Adds to `sums` the products of some lines of weights with `rows` rows of activations, over one piece. */
typedef struct tw_byte_tile {
    const tw_reader *reader;
    int line, lines;             /* the first, and how many. The sums of all the kernel's lines are written */
    int start, depth;            /* the piece */
    const tw_units *units;       /* for each line of the kernel */
    const f32 *scales, *offsets; /* for panels, the same as [unit][line] */
    tw_rounded x;
    int64_t rows, x_pitch; /* bytes between rows, in all three arrays */
    f32 *sums;             /* rows are TW_SUMS_PITCH apart */
} tw_byte_tile;

/* A row kernel's vectors run along k, and in planes its unit must be 32. A panel kernel's run across. */
typedef struct tw_byte_kernel {
    int lines;
    bool is_signed; /* how it takes codes of 8 bits */
    void (*round)(const f32 *values, int count, int unit, tw_rounded to);
    void (*multiply)(const tw_byte_tile *tile);
} tw_byte_kernel;

static inline int tw_block_cols(tw_scheme s) {
    return s.block_bytes && s.block_cols > TW_CHUNK ? 256 : TW_CHUNK;
}

static inline bool tw_unpacks_to_integers(tw_scheme s) {
    return has_integer_codes(s) || has_e2m1_codes(s) || s.codes == TW_IQ4_CODES;
}

/* Of those integers. Doubled e2m1 takes a bit more than its code. */
static inline int tw_unpacked_bits(tw_scheme s) {
    return s.codes == TW_IQ4_CODES ? 8 : s.bits + s.high_bits + has_e2m1_codes(s);
}
