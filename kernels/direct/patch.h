/* A block takes BLOCK_HEIGHT by BLOCK_WIDTH pixels of BLOCK_N output channels, and stages the patch of the
 * image under them once, so that each tap is a constant offset. */
#pragma once
#include "direct/layer.h"

#if HAS_MMA || HAS_ASYNC_COPIES
#include "warp.h"
#endif

#define PATCH_CHANNELS (BLOCK_N / GROUP_OUTPUTS * GROUP_INPUTS)

FN corner corner_of(const direct_arguments *own, int index) {
    return corner_at(own, index, BLOCK_WIDTH, BLOCK_HEIGHT);
}

/* A box of a plane of pixels, and how it is to lie in shared memory. */
typedef struct box {
    plane from; /* of the box's first channel */
    i64 channel_stride;
    int channels_left;           /* beyond which there are zeros */
    int width, height, channels; /* constants, like those below */
    int pixel_pitch, row_pitch, type, vector, is_async;
} box;

/* One vector from each row of a box. Plain loads go out several at a time, to overlap their waits. */
FN void stage_column(SHARED u8 *to, const box *of, const GLOBAL u8 *next, bool has_column) {
    const int size = TYPE_BYTES(of->type), bytes = of->vector * size;
    UNROLLED(turn, (of->height + LOADS_AT_ONCE - 1) / LOADS_AT_ONCE) {
        const int top = turn * LOADS_AT_ONCE, rows = smaller(LOADS_AT_ONCE, of->height - top);
        u32 words[LOADS_AT_ONCE][WIDEST_ACCESS / 4];
        UNROLLED(i, rows) {
            const bool exists = has_column & ((u32)(of->from.y + top + i) < (u32)of->from.y_size);
#if HAS_ASYNC_COPIES
            if (of->is_async) copy_async(shared_address(to) + (top + i) * of->row_pitch, next, bytes, exists);
#endif
            UNROLLED(word, WIDEST_ACCESS / 4) words[i][word] = 0;
            if (!of->is_async && exists) load_global(words[i], next, bytes);
            next += of->from.y_stride * size;
        }
        UNROLLED(i, of->is_async ? 0 : rows) store_shared(to + (top + i) * of->row_pitch, words[i], bytes);
    }
}

FN void stage_box(SHARED u8 *to, const box *of) {
    const u32 size = TYPE_BYTES(of->type), vectors = of->channels / of->vector, width = of->width;
    ROLLED(turn, (int)(width * vectors + THREADS - 1) / THREADS) {
        const u32 index = turn * THREADS + thread_id();
        if (index >= width * vectors) return;
        const int col = CHANNELS_FIRST ? index % width : index / vectors, x = of->from.x + col;
        const int channel = (CHANNELS_FIRST ? index / width : index % vectors) * of->vector;
        const i64 offset = x * of->from.x_stride + of->from.y * of->from.y_stride +
                           (of->vector > 1 ? channel : channel * of->channel_stride);
        stage_column(to + col * of->pixel_pitch + channel * size, of, of->from.data + offset * size,
                     ((u32)x < (u32)of->from.x_size) & (channel < of->channels_left));
    }
}

/* Starts to stage the patch that the pixels from `first` read at one tap along z. */
FN void stage_patch(const problem *p, const direct_arguments *own, SHARED u8 *to, int first_col, corner first,
                    int tap_z) {
    const int channel = first_col / GROUP_OUTPUTS * GROUP_INPUTS;
    const box patch = {.from = image_plane(p, own, first, channel, tap_z),
                       .channel_stride = own->channel_stride,
                       .channels_left = p->shape->n / GROUP_OUTPUTS * GROUP_INPUTS - channel,
                       .width = PATCH_WIDTH,
                       .height = PATCH_HEIGHT,
                       .channels = PATCH_CHANNELS,
                       .pixel_pitch = PIXEL_PITCH,
                       .row_pitch = ROW_PITCH,
                       .type = A_TYPE,
                       .vector = A_VECTOR,
                       .is_async = A_IS_ASYNC};
    stage_box(to, &patch);
}

FN void commit_patch(void) {
#if HAS_ASYNC_COPIES
    commit_copies();
#endif
}

/* Ends the latest stage's copies, and waits for the earliest stage. */
FN void await_patch(void) {
    commit_patch();
#if HAS_ASYNC_COPIES
    await_copies(STAGES - 1);
#endif
    sync_block();
}

/* The inputs that a thread's outputs read at a time: one, or in a depthwise convolution one for each. */
enum { INPUTS_READ = GROUP_INPUTS * GROUP_OUTPUTS == 1 ? THREAD_N : 1 };

/* Reads up to THREAD_N neighbouring channels of a staged pixel. */
FN void read_channels(sum *values, const SHARED u8 *from, int type, int count) {
    u32 words[MOST_WORDS(THREAD_N)];
    load_shared(words, from, count * TYPE_BYTES(type));
    UNROLLED(e, count) values[e] = decode_sum(type, get_code(words, type, e));
}

/* Finishes `channels` from `col` on, of `pixels` along x that start (x, y) from `first`, up to the edges. */
FN void finish_pixels(const problem *p, int batch, corner first, int x, int y, int col, const sum *sums,
                      int pixels, int channels) {
    const divisor *axes = p->shape->m_axes;
    const int room = axes[X_AXIS].value - first.x - x;
    if (first.y + y >= (int)axes[Y_AXIS].value || col >= p->shape->n) return;
    const problem start = from_pixel(p, first.x + x, first.y + y, first.z, first.image);
    UNROLLED(i, pixels) {
        if (i >= room) return;
        const problem pixel = from_pixel(&start, i, 0, 0, 0);
        UNROLLED(run, channels / OUT_VECTOR) {
            const int e = run * OUT_VECTOR;
            if (e == 0 || col + e < p->shape->n)
                finish_inner_run(&pixel, batch, 0, col + e, sums + i * channels + e);
        }
    }
}
