/* Threads that read a strip of the image into registers: see kernels/direct/strip.h. */
#include "gpu/routines/direct/direct.h"

enum { MOST_UNROLLED = 2048 }; /* multiply-adds */

bool tw_suits_strips(const layer *at) {
    return at->channels_first && at->job->window[X].stride == 1 &&
           (!at->is_gradient || at->pixels[X] == 1 || at->job->views[TW_B].col[X + 1] == 1);
}

footprint tw_strip_footprint(const layer *at, const tw_blueprint *made) {
    const int size = tw_bytes(at->job->sum_type);
    const int64_t shares = at->groups * at->outputs / made->n, taps = flat_taps(at);
    footprint of = {
        .thread_n = made->n, .threads = made->strips, .channels = 1, .teams = made->strips, .stages = 1};
    const int64_t strips = tw_cut_pieces(at, made->run, made->height, &of);
    /* Bookkeeping, weights, outputs, and three rows of the image. A gradient has the same, in other roles. */
    of.registers =
        (int)(32 + ((taps + (int64_t)made->run * made->height) * made->n + 3L * of.span[X]) * size / 4);
    if (at->is_gradient) {
        if (made->of[TW_A].vector == 1) of.registers += (int)tw_min(taps, 40); /* lone pixels on their way */
        of.rows = at->taps[Z] * at->inputs, of.cols = shares, of.steps = tw_ceil_div(strips, of.threads);
        of.bytes = of.teams * taps * made->n * size;
    } else {
        of.piece_axes[3] = shares;
        of.rows = tw_ceil_div(strips * shares, of.threads), of.cols = of.steps = 1;
    }
    return of;
}

/* The OR of a view's strides, but for that along x. `pixels` are those of its side that has the pixels. */
static int64_t other_strides(const tw_view *lying, const int64_t *pixels, int64_t channel_stride) {
    int64_t bits = channel_stride;
    for (int i = Y + 1; i < TW_AXES; i++) bits |= pixels[i];
    for (int i = 0; i < TW_BATCH_AXES; i++) bits |= lying->batch[i];
    return bits;
}

static bool infer_vectors(tw_search *search, const layer *at) {
    const tw_job *job = search->job;
    const tw_view *a = &job->views[TW_A], *b = &job->views[TW_B];
    const int64_t run = search->made.run, outputs = run | at->pixels[X];
    int64_t bits = run * at->stride[X] / at->spread[X] | job->window[X].size;
    for (int i = Y; i < job->window_rank; i++) bits |= job->window[i].stride;
    int widest =
        widest_vector(a, bits | other_strides(a, at->is_gradient ? a->col : a->row, at->channel_stride));
    if (!tw_infer_vector(search, TW_A, widest, widest)) return false;
    if (at->is_gradient) {
        widest = widest_vector(b, outputs | at->group_stride | other_strides(b, b->col, b->row[0]));
        return tw_infer_vector(search, TW_B, widest, widest);
    }
    widest = (int)run;
    for (int slot = TW_OUT; slot <= tw_last_output(job); slot++) {
        const tw_view *out = &job->views[slot];
        widest = widest_vector(out, widest | outputs | (out->row[X + 1] != 1) |
                                        other_strides(out, out->row, out->col[0]));
    }
    const int vector = TW_INFER(search, out_vector, widest);
    TW_REQUIRE(search, widest % vector == 0, "out.vector=%d does not divide %d, the widest store that serves",
               vector, widest);
    return true;
}

/* One of the `sizes`, which rise, times the spread. None is tried after one that covers the side. */
static int choose_side(tw_search *search, const layer *at, int axis, const int *sizes, int most) {
    const int spread = (int)at->spread[axis];
    int count = 1;
    while (count < most && sizes[count - 1] * at->spread[axis] < at->pixels[axis]) count++;
    return tw_next_option(search, sizes, count) * spread;
}

bool tw_choose_strips(tw_search *search, const layer *at) {
    static const int runs[] = {1, 2, 4, 8}, heights[] = {1, 2, 4, 7}, threads[] = {32, 128};
    TW_REQUIRE(search, tw_suits_strips(at), "strips need pixels that are neighbours in memory");
    TW_REQUIRE(search, !at->job->problem->batch_invariant, "batch_invariant takes no strips");
    search->made.tile = TW_FMA;
    const int most_outputs = flat_taps(at) <= 9 ? 4 : flat_taps(at) <= 25 ? 2 : 1; /* whose weights fit */
    const int n = TW_INFER(search, n, tw_gcd(at->outputs, most_outputs));
    TW_REQUIRE(search, at->outputs % n == 0, "with strips, n=%d must divide a group's %d outputs", n,
               (int)at->outputs);
    const int run =
        TW_INFER(search, run, choose_side(search, at, X, runs, TW_COUNT(runs) - (int)at->spread[X] / 2));
    const int height = TW_INFER(search, height, choose_side(search, at, Y, heights, TW_COUNT(heights)));
    TW_INFER(search, strips,
             tw_min(at->is_gradient ? tw_next_option(search, threads, TW_COUNT(threads)) : 128,
                    search->chip->max_threads));
    const footprint of = tw_strip_footprint(at, &search->made);
    TW_REQUIRE(search,
               flat_taps(at) * run * height * n <= MOST_UNROLLED &&
                   of.registers <= search->chip->registers_per_thread,
               "a strip of %d by %d is too large for this filter", run, height);
    TW_REQUIRE(search, (at->is_gradient ? of.steps : of.rows) * of.threads <= INT32_MAX,
               "there are 2^31 strips or more");
    return infer_vectors(search, at);
}
