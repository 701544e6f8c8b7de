/* What the kernels of both routines are told of their ring. */
#include "gpu/phases.h"
#include "gpu/routines/hopper/hopper.h"
#include "gpu/scratch.h"

enum { FEW_COLUMNS = 16 }; /* with more, scaling their sums is no faster than scaling the weights */

/* A tma_operand (kernels/hopper/loader_tma.h) as an initializer. */
static tw_text operand_code(const tw_job *job, const tw_supply *supply, const tw_ring *ring, int slot) {
    const tw_boxes *box = &ring->boxes[slot];
    const int lines = slot == TW_B && ring->widths > 1 ? ring->most_columns : box->lines;
    return tw_format("{%d, %d, %d, %d, %d, %d, %d, %d}", slot, supply->type,
                     slot == TW_A ? 0 : ring->boxes[TW_A].bytes, box->count, lines, box->width,
                     supply->major == TW_MN_MAJOR, tw_has_filter_along_k(job));
}

/* A view that is touched once and would push the others out of L2 is better not kept. An operand may
 * have a quarter of L2, and an output all of it. */
static uint32_t streamed_slots(const tw_chip *chip, const tw_job *job, const tw_blueprint *blueprint) {
    tw_job typical = *job;
    tw_make_typical(&typical);
    const bool is_once[] = {typical.n <= blueprint->n, typical.m <= blueprint->m, true, true};
    uint32_t slots = 0;
    for (int slot = 0; slot <= tw_last_output(job); slot++) {
        const double kept = (double)chip->l2_bytes / (slot <= TW_B ? 4 : 1);
        const bool is_shared = job->batches > 1 && job->views[slot].batch[0] == 0;
        slots |= (uint32_t)(is_once[slot] && !is_shared && tw_view_bytes(job, slot) > kept) << slot;
    }
    return slots;
}

pipeline_arguments tw_configure_ring(const tw_chip *chip, const tw_job *job, const tw_blueprint *blueprint,
                                     const tw_ring *ring, tw_pass *pass) {
    const tw_supply *of = blueprint->of, *left = &of[ring->left], *right = &of[!ring->left];
    /* Each tap starts a new stage. */
    if (tw_has_filter_along_k(job))
        pass->geometry.k_axes[0] = tw_divisor(tw_round_up(job->k_axes[0], blueprint->k));
    tw_schedule_slices(pass, job, ring->steps, blueprint->split, blueprint->cluster);

    const int consumers = blueprint->routine == TW_SKINNY ? ring->warps : CONSUMER_WARPS;
    tw_text wgmmas = {0};
    for (int i = 0; i < ring->widths; i++)
        tw_list_wgmma(&wgmmas, (tw_wgmma){ring->most_columns - i * WIDTH_STEP, (tw_type)left->type,
                                          (tw_type)right->type, left->major == TW_MN_MAJOR && !ring->gathers,
                                          right->major == TW_MN_MAJOR,
                                          (ring->record_bytes && !ring->expands) || ring->gathers});
    TW_DEFINE(&pass->text, PIPELINE_CONTRACT, .BLOCK_M = blueprint->m,
              .BLOCK_N = ring->widths > 1 ? ring->most_columns : blueprint->n, .BLOCK_K = blueprint->k,
              .TILE_WARPS = ring->warps, .ABREAST = ring->abreast, .LEFT = ring->left,
              .A_BOXES = operand_code(job, &of[TW_A], ring, TW_A),
              .B_BOXES = operand_code(job, &of[TW_B], ring, TW_B), .HAS_FILTERS = tw_has_filters(job),
              .HAS_PHASES = job->phases > 1,
              .COPIERS =
                  tw_copies_lines(blueprint, TW_A) ? pass->shape.threads - consumers * WARP_THREADS : 0,
              .OPERAND_PARTS = tw_parts(left),
              .PARTS_REVERSED = tw_parts(left) > 1 && (ring->left ^ blueprint->swap) == TW_B,
              .GATHERS = ring->gathers, .OUT_ALONG_M = tw_fast_side(job, TW_OUT) == TW_ROWS,
              .DEQUANTIZES = ring->record_bytes > 0, .EXPANDS = ring->expands,
              .ROUNDS_SCALES = ring->record_bytes && job->problem->fast,
              .MAY_SCALE_SUMS =
                  ring->record_bytes && ring->columns <= FEW_COLUMNS && !job->problem->batch_invariant,
              .PROMOTES = ring->promotes, .RIGHT_SCALES = ring->right_scales,
              .IN_RUNS = tw_schedule_runs(pass, job, blueprint->k, job->sum_type), .WGMMAS = wgmmas);

    pipeline_arguments own = {.stages = of[TW_A].stages,
                              .stage_bytes = ring->stage_bytes,
                              .streamed_slots = streamed_slots(chip, job, blueprint)};
    for (int i = 0; i < job->window_rank; i++) own.leads[i] = tw_phase_lead(job, i);
    const tw_map_layout *gated = NULL;
    for (int slot = TW_A; slot <= TW_B; slot++) {
        const tw_boxes *box = &ring->boxes[slot];
        own.multicast[slot] = box->peers;
        if (tw_copies_lines(blueprint, slot)) continue;
        own.loaded_bytes += tw_parts(&of[slot]) * box->count * box->filled_lines * box->width;
        if (slot == ring->left && ring->record_bytes) continue;
        tw_map_layout *map = tw_add_map(pass, job, slot, of[slot].major, box->width,
                                        box->filled_lines / box->peers / box->sharing);
        map->type = (tw_type)of[slot].type; /* so that TMA rounds f32 to tf32 */
        map->extents[0] = tw_copied_line(&of[slot], map->extents[0]);
        own.part_pitch[slot] = (int32_t)(map->extents[0] / tw_parts(&of[slot]));
        if (slot == job->gated) gated = map;
    }
    if (job->gate && gated) pass->maps[pass->map_count++] = (tw_mapped){job->gate, *gated};
    return own;
}
