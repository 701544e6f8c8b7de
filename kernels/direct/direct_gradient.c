/* The weight gradient of a convolution in small groups. A block takes one tap along z, and walks its slice of
 * the patches. The header of each unit has a thread's SUMS, add_patch() and share_sums(). */
#include "direct/patch.h"
#include "direct/teams.h"

enum { TERMS = TAPS * GROUP_INPUTS };

#if BY_MMA
#include "direct/gradient_mma.h"
#else
#include "direct/gradient_fma.h"
#endif

/* Starts to stage a patch, and the output's gradient at its pixels. */
FN void stage_step(const problem *p, const direct_arguments *own, SHARED u8 *to, tile at, corner first) {
    const box gradient = {.from = gradient_plane(p, own, at.batch, first, at.col),
                          .channel_stride =
                              GROUP_OUTPUTS == 1 ? own->group_stride : p->shape->views[SLOT_B].row[0],
                          .channels_left = p->shape->n - at.col,
                          .width = BLOCK_WIDTH,
                          .height = BLOCK_HEIGHT,
                          .channels = BLOCK_N,
                          .pixel_pitch = B_PIXEL_PITCH,
                          .row_pitch = BLOCK_WIDTH * B_PIXEL_PITCH,
                          .type = B_TYPE,
                          .vector = B_VECTOR,
                          .is_async = B_IS_ASYNC};
    stage_patch(p, own, to, at.col, first, at.row);
    stage_box(to + B_START, &gradient);
}

KERNEL(THREADS, RESIDENT) direct_gradient(PROBLEM_PARAMETERS, UNIFORM direct_arguments own) {
    SHARED_ARENA(arena);
    OPEN_PROBLEM(p);
    const tile at = tile_at(p, block_id(0), 1, BLOCK_N);
    const slice part = slice_of(p, at, 0);
    prepare_arena(arena);
    start_pass(p);

    sum sums[SUMS], totals[SUMS];
    UNROLLED(i, SUMS) sums[i] = totals[i] = 0;
    UNROLLED(early, STAGES - 1) {
        if (early < part.steps)
            stage_step(p, &own, arena + early * STAGE_BYTES, at, corner_of(&own, part.first + early));
        commit_patch();
    }
    int step = 0;
    do {
        const u32 ahead = step + STAGES - 1;
        if (STAGES == 1 || (int)ahead < part.steps)
            stage_step(p, &own, arena + ahead % STAGES * STAGE_BYTES, at,
                       corner_of(&own, part.first + ahead));
        await_patch();
        if (IN_RUNS && step % shape.run_steps == 0)
            UNROLLED(i, SUMS) totals[i] += sums[i], sums[i] = 0;
        const corner first = corner_of(&own, part.first + step);
        add_patch(arena, (u32)step % STAGES * STAGE_BYTES, shape.k_axes[X_AXIS].value - first.x,
                  smaller(shape.k_axes[Y_AXIS].value - first.y, BLOCK_HEIGHT), sums);
        sync_block();
    } while (++step < part.steps);
    UNROLLED(i, IN_RUNS ? SUMS : 0) sums[i] += totals[i];
    share_sums(arena, sums);
    finish_teams(p, arena, at, TERMS, at.row * TERMS, 1);
    end_pass(p);
}
