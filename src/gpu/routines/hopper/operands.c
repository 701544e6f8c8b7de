/* Which operands TMA can load as they lie, and the types in which wgmma takes them. */
#include <stdlib.h>

#include "core/types.h"
#include "elementwise_contract.h"
#include "gpu/routines/hopper/hopper.h"
#include "gpu/scratch.h"

enum { WORTH_COPYING_BYTES = 512 << 10, SHORTEST_SPLIT_SUM = 128 };

int tw_line_alignment(const tw_job *job, int slot, int major) {
    tw_map_layout layout;
    if (!tw_map_view(job, slot, major, &layout)) return tw_bytes(job->views[slot].type);
    const int64_t bits = CACHE_LINE_BYTES | (layout.extents[1] > 1 ? layout.strides[1] : 0);
    return (int)(bits & -bits);
}

/* The fp8 type of an operand, or of codes that TMA can load and that share a scale across a stage; else
 * TW_NONE. */
static tw_type fp8_codes(const tw_job *job, int slot) {
    const tw_scheme *scheme = &job->views[slot].scheme;
    const tw_type type = scheme->order ? (tw_type)scheme->codes : tw_operand_type(job, slot);
    tw_map_layout layout;
    if (scheme->order && (scheme->order != TW_IN_PLANES || scheme->has_zeros || scheme->is_indexed ||
                          scheme->block_cols % WIDEST_SWIZZLE || tw_fast_side(job, slot) != TW_COLS ||
                          !tw_map_view(job, slot, TW_K_MAJOR, &layout)))
        return TW_NONE;
    return type == TW_E4M3 || type == TW_E5M2 ? type : TW_NONE;
}

/* Whether the left operand's records can go to the tensor cores as they lie, in a 16-bit type. For f16 each
 * of their rows has a unit, so rows cannot be summed. */
static bool may_dequantize(const tw_search *search, tw_type type) {
    const int left = tw_left_slot(&search->made), side = tw_fast_side(search->job, left);
    const tw_view *weights = &search->job->views[left];
    return (left == TW_B || !search->job->grouping) && search->forced.of[left].repack != 1 &&
           search->forced.of[left].major != !side && weights->scheme.order == TW_IN_TILES &&
           (side == TW_COLS || (type == TW_BF16 && !search->job->gate)) &&
           weights->alignment == TMA_ALIGNMENT &&
           (weights->batch[0] | weights->batch[1] | weights->batch[2]) % TMA_ALIGNMENT == 0;
}

/* Whether the producer's threads could copy an operand's lines, which run along `major`, as they lie. They
 * count in pieces, in 32 bits, and would not round f32 as TMA does. */
static bool has_lines_to_copy(const tw_job *job, int slot, int major, tw_type type) {
    if (job->views[slot].type != type || type == TW_TF32) return false;
    int64_t reach = 0;
    for (int i = 0; i < TW_AXES; i++)
        reach += llabs(tw_side_strides(job, slot, !major)[i]) * tw_side_axes(job, slot, !major)[i];
    return tw_widest_vector(job, slot, major) * tw_bytes(type) == PIECE_BYTES &&
           reach * tw_bytes(type) / PIECE_BYTES <= INT32_MAX;
}

bool tw_may_sort_rows(const tw_search *search) {
    enum { MANY_ROWS = 1024 }; /* of an expert */
    const tw_job *job = search->job;
    return search->made.routine == TW_SPECIALIZED && tw_has_choices_of_rows(job->problem) &&
           job->m >= MANY_ROWS && !job->problem->groups.combines && job->k <= job->problem->n;
}

/* With groups along k, each term is a line. */
static bool decide_terms(tw_search *search, int slot, tw_type type) {
    tw_supply *supply = &search->made.of[slot];
    TW_REQUIRE(search, tw_bytes(type) == 2 && tw_parts(supply) == 1,
               "wgmma takes a gradient of experts only in a 16-bit type");
    supply->type = (int)type, supply->major = TW_MN_MAJOR;
    supply->loader = TW_ASYNC_COPIES, supply->layout = TW_TMA_ORDER;
    tw_job job = *search->job, copy;
    if (TW_INFER(search, of[slot].repack, !has_lines_to_copy(&job, slot, TW_MN_MAJOR, type)))
        tw_repack(&job, slot, supply, &(int64_t){0}, &copy);
    TW_REQUIRE(search, has_lines_to_copy(&job, slot, TW_MN_MAJOR, type),
               "%s needs aligned terms of %s, within 32 GiB", tw_operand_name(slot), tw_type_name(type));
    return true;
}

static bool decide_operand(tw_search *search, int slot, tw_type type) {
    const tw_job *job = search->job;
    const char *name = tw_operand_name(slot);
    search->made.of[slot].type = (int)type;
    search->made.of[slot].loader = TW_TMA;
    search->made.of[slot].layout = TW_TMA_ORDER;
    const bool is_image = job->window_rank && slot == TW_A, is_half = tw_type_size(type) == 2;
    /* A group starts at any row, and a box only at an aligned place along its lines. */
    const bool can_transpose = (slot == TW_B || !job->grouping) &&
                               (is_half || (type == TW_TF32 && slot == tw_left_slot(&search->made)));
    const int lying = can_transpose ? tw_fast_side(job, slot) : TW_K_MAJOR;
    const int channels = tw_filter_side(job), sides[] = {is_image ? channels : lying, TW_K_MAJOR};
    /* To gather tf32 costs something too, so a small operand may be better transposed by a copy. */
    const int major =
        TW_CHOOSE_FROM(search, of[slot].major, sides, 1 + (!is_image && !is_half && lying != TW_K_MAJOR));
    TW_REQUIRE(search, major == TW_K_MAJOR || can_transpose,
               "%s.major=mn needs a 16-bit type in wgmma, or tf32 on its left, and no groups along that side",
               name);
    TW_REQUIRE(search, !is_image || major == channels, "an image is loaded along its channels");

    tw_map_layout layout;
    const bool is_ready = tw_storage_type(job->views[slot].type) == tw_storage_type(type) &&
                          job->exprs[slot].count == 0 && tw_parts(&search->made.of[slot]) == 1 &&
                          tw_map_view(job, slot, major, &layout);
    const bool is_records = slot == tw_left_slot(&search->made) && is_half &&
                            tw_parts(&search->made.of[slot]) == 1 && may_dequantize(search, type);
    const bool is_scaled = job->views[slot].scheme.order && tw_type_size(type) == 1;
    /* TMA is slow on lines that straddle sectors, so a copy can pay for itself. */
    const bool may_gain = is_ready && !is_image && layout.extents[1] > 1 &&
                          layout.strides[1] % SECTOR_BYTES && tw_view_bytes(job, slot) > WORTH_COPYING_BYTES;
    const bool is_copied = slot == TW_A && !is_ready && tw_has_choices_of_rows(job->problem) &&
                           has_lines_to_copy(job, slot, major, type);
    const int options[] = {!is_ready && !is_records && !is_scaled && !is_copied, 1};
    const int repack = TW_CHOOSE_FROM(search, of[slot].repack, options,
                                      1 + (may_gain || (is_copied && tw_may_sort_rows(search))));
    TW_REQUIRE(search, repack ? !is_scaled : is_ready || is_records || is_scaled || is_copied,
               "%s.repack must be %d for this operand", name, !repack);
    if (is_copied && !repack) search->made.of[slot].loader = TW_ASYNC_COPIES;
    TW_REQUIRE(search, !is_image || !repack || !tw_has_groups(job),
               "TMA takes groups only from an image that it can load as it lies");
    return true;
}

static int64_t shortest_sum(const tw_job *job) {
    int64_t terms = job->problem->k;
    for (int i = 0; i < TW_MOST_FOLDED_PHASES; i++)
        if (job->phase_taps[i])
            terms = tw_min(terms, __builtin_popcount(job->phase_taps[i]) * job->k_axes[0]);
    return terms;
}

/* With precision=split, operands that are too fine for any of wgmma's types go in parts. In a short sum the
 * products that this leaves out would count for more than f32's own rounding. */
static bool split_operands(tw_search *search, tw_type types[2]) {
    const tw_job *job = search->job;
    if (!job->problem->may_split || shortest_sum(job) < SHORTEST_SPLIT_SUM || job->sum_type != TW_F32)
        return false;
    types[TW_A] = types[TW_B] = TW_BF16;
    search->made.of[TW_A].parts = search->made.of[TW_B].parts = SPLIT_PARTS;
    return true;
}

bool tw_decide_operands(tw_search *search) {
    const tw_job *job = search->job;
    tw_type types[2] = {fp8_codes(job, TW_A), fp8_codes(job, TW_B)};
    TW_REQUIRE(search, search->chip->has_tensor_maps && tw_unit_rate(search->chip, TW_WGMMA, TW_F16),
               "the %s routine needs sm_90", tw_routine_name(search->made.routine));
    TW_REQUIRE(search,
               (types[TW_A] && types[TW_B]) || tw_tensor_core_types(job, types) ||
                   split_operands(search, types),
               "wgmma cannot multiply %s by %s", tw_type_name(tw_operand_type(job, TW_A)),
               tw_type_name(tw_operand_type(job, TW_B)));
    /* Records are dequantized in units that keep them within f16's range. */
    if (tw_operand_type(job, !tw_left_slot(&search->made)) == TW_F16 && may_dequantize(search, TW_F16))
        types[TW_A] = types[TW_B] = TW_F16;
    TW_REQUIRE(search, job->sum_type != TW_I64, "wgmma sums in i32, which %lld terms could overflow",
               (long long)job->k);
    TW_REQUIRE(search, job->k > 0, "TMA cannot load operands whose k is 0");
    TW_REQUIRE(search, !job->window_rank || tw_can_map_window(job),
               "TMA cannot walk this convolution: "
               "its groups lie apart, or its stride, padding or filter is too wide");
    search->made.tile = TW_WGMMA;
    if (job->grouping == TW_BY_TERMS)
        return decide_terms(search, TW_A, types[TW_A]) && decide_terms(search, TW_B, types[TW_B]);
    return decide_operand(search, TW_A, types[TW_A]) && decide_operand(search, TW_B, types[TW_B]);
}
