/* How a quantized matrix is read, as plain data. Its columns are the axis along which it is packed, and
 *
 *     element = ((level(code) - zero) * scale * step + min * min_step) * tensor scale
 *
 * where a scheme has only some of these. The layouts are stored by users, so they never change:
 * docs/quantization.md draws them. */
#pragma once

/* How the bytes are arranged. 0 means that the tensor is not quantized. */
#define TW_IN_PLANES 1 /* the codes row by row, then each other part likewise */
#define TW_IN_BLOCKS 2 /* GGUF's own: each row is a run of blocks that hold all their parts */
#define TW_IN_TILES 3  /* records that hold all their parts, with codes where tensor cores want them */

/* Records lie row by row. */
#define TW_RECORD_ROWS 64
#define TW_RECORD_COLS 128

/* What codes and scales may be, besides the values of tw_type. */
#define TW_UNSIGNED_CODES 32
#define TW_SIGNED_CODES 33 /* two's complement */
#define TW_NF4_CODES 34
#define TW_DOUBLED_E2M1 35 /* GGUF's MXFP4 doubles its codes and halves its scales, none of which is NaN */
#define TW_HALVED_UE8M0 36
#define TW_IQ4_CODES 37 /* 16 levels of i8, unevenly spaced */
/* From here on, a block holds indices into a codebook, which give codes of 4 bits: see codebooks.h. */
#define TW_IQ2_XXS_CODES 38
#define TW_IQ2_XS_CODES 39
#define TW_IQ2_S_CODES 40
#define TW_IQ3_XXS_CODES 41
#define TW_IQ3_S_CODES 42

typedef struct tw_scheme {
    int block_rows, block_cols; /* the elements that share a scale; 0 stands for the whole side */
    unsigned char order;
    unsigned char codes, bits, high_bits; /* a code's high bits, if it has any, lie apart */
    unsigned char zero;                   /* unless `has_zeros` */
    unsigned char scale_type;
    unsigned char step_cols;        /* the elements that share an i8 step and min_step; 0 if there are none */
    unsigned char has_zeros;        /* a u8 for each scale */
    unsigned char has_mins;         /* an f16 for each scale */
    unsigned char has_tensor_scale; /* an f32 for the matrix */
    unsigned char is_indexed;       /* an i32 for each column names its block */
    /* TW_IN_BLOCKS: a block's size, and where its parts are. The min follows the scale. Codes are dealt out
     * to `run` bytes, and then to the next bits of the same bytes. */
    unsigned char block_bytes, codes_at, run, high_at, high_run, scale_at, steps_at;
    /* With a `step_run`, steps are nibbles that are dealt out likewise, and the negated min_steps follow
     * them. With a `step_high_run` too, each has two high bits, and is 32 less than its bits say. */
    unsigned char step_run, step_high_at, step_high_run;
    unsigned char unused[3]; /* so that there is no padding to compare */
} tw_scheme;
