/* The time of one launch of the portable routine. */
#include "gpu/routines/attention/tiled.h"

enum {
    SHARED_RATE = 256, /* bytes that reach the unit in a clock, since neighbouring rows share a read */
    SCORE_RATE = 16,   /* scores that a processor weighs in a clock */
    /* A step's barriers, and a tile's start and end, cost as much as so many more positions. */
    FOR_A_STEP = 8,
    FOR_A_TILE = 96,
    FEW_THREADS = 64 /* so many keep a processor half busy */
};

/* Within a processor the unit, shared memory and the softmax hardly overlap. */
double tw_tiled_attention_seconds(const tw_chip *chip, const tw_problem *problem, const tw_blueprint *made,
                                  const layout *at) {
    const attention_shape *s = &problem->attention;
    const double read = at->feeds[WALKED].padded + at->feeds[WALKED_SECOND].padded;
    const double depth =
        read + (tw_is_backward(problem) ? at->cols : 0) + (at->tiles.owns_keys ? at->second_cols : 0);
    const double rate = tw_unit_rate(chip, made->tile, made->tile == TW_FMA ? TW_F32 : stage_type(problem));
    const double position = made->m * (depth / rate + 1.0 / SCORE_RATE) +
                            made->warps_m * depth * tw_bytes(stage_type(problem)) / SHARED_RATE;
    const double steps = tw_walked_steps(problem, at->tiles);
    const double block =
        position *
        ((made->split > 1 ? ceil(steps / made->split) : steps) * (made->n + FOR_A_STEP) + FOR_A_TILE);
    const double each = ceil(tw_busy_tiles(problem, at->tiles) * made->split * at->slices / chip->processors);
    const double together = fmax(fmin(each, resident_blocks(chip, at)), 1);
    const double clocks = each * block * (1 + FEW_THREADS / (together * at->threads));
    const double bytes = steps * made->n * read * tw_bytes(at->feeds[WALKED].type) * s->batches * s->kv_heads;
    return 1e-6 * chip->costs->tiled.launch_us +
           tw_overlapped(clocks / chip->clock_hz, bytes / chip->bytes_per_second);
}
