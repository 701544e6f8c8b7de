/* What the direct routine's files share. */
#pragma once
#include "gpu/routines/routine.h"

enum { X, Y, Z };
enum { MMA_PIXELS = 16, MMA_CHANNELS = 8 }; /* that one mma.sync takes */

/* A grouped job in a convolution's own terms. */
typedef struct layer {
    const tw_job *job; /* with the groups still a batch */
    int group_axis;    /* of that batch */
    bool is_gradient, channels_first;
    int64_t groups, inputs, outputs;      /* channels of one group */
    int64_t channel_stride, group_stride; /* of the image, and of B */
    int64_t pixels[3], images, taps[3], stride[2], dilation[2];
    /* The image's pixels stand `spread` apart, and the first output's first tap `skip` before pixel `start`.
     */
    int64_t spread[2], skip[2], start[2];
} layer;

/* What a block takes. A piece is a block's patch, or a thread's strip. */
typedef struct footprint {
    int thread_n;                              /* output channels of a thread */
    int threads, registers, channels, span[2]; /* a piece reads `channels`, and `span` pixels along x and y */
    int teams, stages;
    int64_t pixel_pitch, row_pitch, b_start, b_pixel_pitch, stage_bytes, bytes;
    int64_t piece_axes[4];
    int64_t rows, cols; /* of tiles, in one batch */
    int64_t steps;      /* that a weight gradient's slices share, or 1 */
} footprint;

/* False unless the image has groups, which follow one another along its channels. */
bool tw_find_layer(const tw_job *job, layer *at);
/* Makes the groups part of n. False if an output or an input does not have them in a row. */
bool tw_merge_groups(tw_job *job, const layer *at);
/* The pixels along an axis that so many outputs read. */
int tw_span(const layer *at, int axis, int outputs);
/* A footprint's `span` and `piece_axes`, for pieces of that many outputs. Returns their number. */
int64_t tw_cut_pieces(const layer *at, int width, int height, footprint *of);

/* The two ways to take a layer. Each chooses all but `split`; the search's job has its groups merged. */
bool tw_choose_patches(tw_search *search, const layer *at);
footprint tw_patch_footprint(const tw_chip *chip, const layer *at, const tw_blueprint *made);
bool tw_choose_strips(tw_search *search, const layer *at);
footprint tw_strip_footprint(const layer *at, const tw_blueprint *made);
/* Whether pixels along x are neighbours in each operand that has them. */
bool tw_suits_strips(const layer *at);

double tw_direct_seconds(const tw_search *search, const layer *at, const footprint *of, int64_t tiles);
/* No more than that with any split. */
double tw_least_direct_seconds(const tw_search *search, const layer *at, const footprint *of, int64_t tiles);

static inline bool is_depthwise(const layer *at) { return at->inputs * at->outputs == 1; }
static inline int64_t flat_taps(const layer *at) { return at->taps[X] * at->taps[Y]; }
/* The fewest groups whose inputs and outputs both come in whole MMA_CHANNELS. */
static inline int bundle_of(const layer *at) {
    return (int)(MMA_CHANNELS / tw_gcd(tw_gcd(at->inputs, at->outputs), MMA_CHANNELS));
}
/* `bits` is the OR of every stride and count that a vector must divide, so its lowest bit is the widest. */
static inline int widest_vector(const tw_view *lying, int64_t bits) {
    bits |= lying->alignment / tw_bytes(lying->type);
    return (int)(bits & -bits);
}
static inline int resident_blocks(const tw_chip *chip, const footprint *of) {
    return tw_resident_blocks(chip, of->threads, of->registers, (int)of->bytes);
}
