#include "gpu/job.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/types.h"
#include "expr/expr.h"

static void set_one_axis(int64_t axes[TW_AXES], int64_t first, int64_t rest) {
    for (int i = 0; i < TW_AXES; i++) axes[i] = i == 0 ? first : rest;
}

static int window_rank(const tw_problem *problem) {
    int rank = problem->windowed;
    for (int i = 1; problem->windowed && i < TW_WINDOW_AXES; i++) {
        const tw_window *window = &problem->window[i];
        if (window->size != 1 || window->start != 0 || problem->m_axes[i + 1] != 1 ||
            problem->k_axes[i + 1] != 1)
            rank = i + 1;
    }
    return rank;
}

static void take_groups(tw_job *job) {
    const tw_groups *groups = &job->problem->groups;
    job->groups_slot = groups->slot;
    job->grouped_side = groups->along_k ? TW_COLS : TW_ROWS;
    job->grouping = groups->along_k ? TW_BY_TERMS : TW_BY_BANDS;
    job->is_ordered[TW_A] = job->is_ordered[groups->along_k ? TW_B : TW_OUT] = !groups->has_ends;
}

static void take_gate(tw_job *job) {
    job->gate = job->problem->gate, job->gated = TW_B;
    tw_view *b = &job->views[TW_B], *gate = &job->views[job->gate];
    for (int i = 0; i < TW_AXES; i++) TW_EXCHANGE(gate->row[i], gate->col[i]);
    b->alignment = gate->alignment = (uint16_t)tw_min(b->alignment, gate->alignment);
}

bool tw_gate_lies_apart(const tw_job *job) {
    const tw_view *b = &job->views[job->gated], *gate = &job->views[job->gate];
    return job->gate && (memcmp(b->batch, gate->batch, sizeof b->batch) != 0 || b->row[0] != gate->row[0] ||
                         b->col[0] != gate->col[0]);
}

void tw_make_job(const tw_problem *problem, tw_job *job) {
    *job = (tw_job){.problem = problem,
                    .batches = problem->batches,
                    .m = problem->m,
                    .n = problem->n,
                    .k = problem->k,
                    .window_rank = window_rank(problem),
                    .is_weight_gradient = problem->is_weight_gradient,
                    .sum_type = problem->sum_type,
                    .phases = 1,
                    .slices = 1};
    memcpy(job->batch_axes, problem->batch_axes, sizeof job->batch_axes);
    memcpy(job->m_axes, problem->m_axes, sizeof job->m_axes);
    memcpy(job->k_axes, problem->k_axes, sizeof job->k_axes);
    set_one_axis(job->n_axes, job->n, 1);
    memcpy(job->window, problem->window, sizeof job->window);
    memcpy(job->exprs, problem->exprs, sizeof job->exprs);
    for (int slot = 0; slot < problem->view_count; slot++) {
        job->views[slot] = problem->views[slot];
        job->locations[slot].binding = slot;
    }
    if (problem->kind == TW_PRODUCT) tw_transpose_views(job, TW_B, TW_B);
    if (problem->groups.slot) take_groups(job);
    if (problem->gate) take_gate(job);
}

void tw_transpose_views(tw_job *job, int first, int last) {
    uint64_t slots = 0;
    for (int slot = first; slot <= last; slot++) {
        slots |= 1ull << slot | tw_expr_slots(job->problem, job->exprs[slot]);
        job->is_transposed[slot] ^= true;
    }
    for (int slot = 0; slot < TW_MAX_SLOTS; slot++)
        for (int i = 0; slots >> slot & 1 && i < TW_AXES; i++)
            TW_EXCHANGE(job->views[slot].row[i], job->views[slot].col[i]);
}

bool tw_swap_job(tw_job *job) {
    if (job->window_rank || job->grouping || tw_gate_lies_apart(job)) return false;
    const uint64_t along_m = 1u << TW_A | 1u << TW_OUT | 1u << TW_OUT2 | tw_input_slots(job) |
                             tw_expr_slots(job->problem, job->exprs[TW_A]);
    for (int slot = 0; slot < TW_MAX_SLOTS; slot++) {
        int64_t stride;
        if (!(along_m >> slot & 1) || job->views[slot].scheme.order) continue;
        if (!tw_side_is_flat(job, slot, TW_ROWS, &stride)) return false;
        set_one_axis(job->views[slot].row, stride, 0);
    }
    tw_transpose_views(job, TW_OUT, TW_OUT2);
    TW_EXCHANGE(job->m, job->n);
    set_one_axis(job->m_axes, job->m, 1);
    set_one_axis(job->n_axes, job->n, 1);
    TW_EXCHANGE(job->views[TW_A], job->views[TW_B]);
    TW_EXCHANGE(job->locations[TW_A], job->locations[TW_B]);
    TW_EXCHANGE(job->exprs[TW_A], job->exprs[TW_B]);
    TW_EXCHANGE(job->is_transposed[TW_A], job->is_transposed[TW_B]);
    if (job->gate) job->gated = !job->gated;
    return true;
}

uint64_t tw_input_slots(const tw_job *job) {
    const tw_problem *problem = job->problem;
    const uint64_t read =
        tw_expr_slots(problem, job->exprs[TW_OUT]) | tw_expr_slots(problem, job->exprs[TW_OUT2]);
    return problem->gate ? read & ~(1ull << problem->gate_sums) : read;
}

const int64_t *tw_side_axes(const tw_job *job, int slot, int side) {
    if (job->problem->kind != TW_PRODUCT) return side == TW_ROWS ? job->m_axes : job->n_axes;
    if (side == TW_ROWS) return slot == TW_B ? job->n_axes : job->m_axes;
    return slot <= TW_B ? job->k_axes : job->n_axes;
}

bool tw_side_is_flat(const tw_job *job, int slot, int side, int64_t *stride) {
    return tw_is_flat(TW_AXES, tw_side_axes(job, slot, side), tw_side_strides(job, slot, side), stride);
}

int64_t tw_first_step(const tw_job *job, int slot, int side) {
    const int64_t *axes = tw_side_axes(job, slot, side);
    for (int i = 0; i < TW_AXES; i++) {
        int64_t step = tw_side_strides(job, slot, side)[i];
        if (slot == TW_A && i >= 1 && i <= job->window_rank) {
            const tw_window *window = &job->window[i - 1];
            step = window->stride * (side == TW_ROWS ? window->m_step : window->k_step);
        }
        if (axes[i] > 1 && step != 0) return llabs(step);
    }
    return INT64_MAX;
}

int tw_fast_side(const tw_job *job, int slot) {
    if (job->views[slot].scheme.order) return job->views[slot].col[0] == 1 ? TW_COLS : TW_ROWS;
    return tw_first_step(job, slot, TW_ROWS) < tw_first_step(job, slot, TW_COLS) ? TW_ROWS : TW_COLS;
}

/* Whether neighbours along a side may be in different groups, or be found through the order. */
static bool is_divided(const tw_job *job, int slot, int side) {
    if (!job->groups_slot || side != job->grouped_side) return false;
    return !job->grouping ? slot == TW_A : side == TW_ROWS ? slot != TW_B : slot <= TW_B;
}

int tw_widest_vector(const tw_job *job, int slot, int side) {
    if (is_divided(job, slot, side)) return 1;
    const tw_view *view = &job->views[slot];
    const int64_t *axes = tw_side_axes(job, slot, side), *strides = tw_side_strides(job, slot, side);
    if (view->scheme.order) return side == tw_fast_side(job, slot) ? (int)tw_gcd(axes[0], 8) : 1;
    /* A power of two divides several numbers if it divides their bits put together. */
    int64_t bits = view->alignment / tw_bytes(view->type), run = 1;
    int axis = 0;
    for (; axis < TW_AXES && (axes[axis] == 1 || strides[axis] == run); axis++) run *= axes[axis];
    if (run == 1 || slot >= TW_FIRST_INPUT || !job->is_padded[slot] || axis < TW_AXES) bits |= run;
    for (; axis < TW_AXES; axis++) bits |= strides[axis];
    for (int i = 0; i < TW_AXES; i++) bits |= tw_side_strides(job, slot, !side)[i];
    for (int i = 0; i < TW_BATCH_AXES; i++) bits |= view->batch[i];
    for (int i = 0; slot == TW_A && i < job->window_rank; i++) bits |= job->window[i].stride;
    bits |= view->table_stride;
    return (int)(bits & -bits);
}

double tw_view_bytes(const tw_job *job, int slot) {
    const tw_scheme *scheme = &job->views[slot].scheme;
    double bytes = scheme->order ? (scheme->bits + scheme->high_bits + 0.5) / 8
                                 : (double)tw_type_size(job->views[slot].type);
    for (int i = 0; i < TW_BATCH_AXES; i++)
        bytes *= job->views[slot].batch[i] ? (double)job->batch_axes[i] : 1;
    for (int side = 0; side < 2; side++)
        for (int i = 0; i < TW_AXES; i++)
            bytes *= tw_side_strides(job, slot, side)[i] ? (double)tw_side_axes(job, slot, side)[i] : 1;
    for (int i = 0; slot == TW_A && i < job->window_rank; i++) bytes *= (double)job->window[i].size;
    return bytes * tw_operands_in(job, slot);
}

double tw_distinct_bytes(const tw_job *job, int slot) {
    if (job->views[slot].scheme.order || job->window_rank || job->grouping || job->gate)
        return tw_view_bytes(job, slot);
    double span = 1;
    for (int i = 0; i < TW_BATCH_AXES; i++)
        span += (double)(llabs(job->views[slot].batch[i]) * (job->batch_axes[i] - 1));
    for (int side = 0; side < 2; side++)
        span += (double)(llabs(tw_side_strides(job, slot, side)[0]) * (tw_side_axes(job, slot, side)[0] - 1));
    return fmin(span * tw_bytes(job->views[slot].type), tw_view_bytes(job, slot));
}

double tw_input_bytes(const tw_job *job) {
    const uint64_t inputs = tw_input_slots(job);
    double bytes = 0;
    for (int slot = TW_FIRST_INPUT; inputs >> slot; slot++)
        bytes += inputs >> slot & 1 ? tw_view_bytes(job, slot) : 0;
    return bytes;
}

double tw_epilogue_cost(const tw_job *job) {
    double cost = 0;
    for (int slot = TW_OUT; slot <= tw_last_output(job); slot++)
        cost += tw_expr_cost(job->problem, job->exprs[slot], tw_type_size(job->views[slot].type) <= 2);
    return cost;
}

static bool is_half(tw_type type) { return type == TW_F16 || type == TW_BF16; }

tw_type tw_operand_type(const tw_job *job, int slot) {
    const tw_type own = job->views[slot].type, other = job->views[!slot].type;
    if (job->views[slot].scheme.order) {
        if (other == TW_F16)
            return TW_TF32; /* as many bits of fraction, and the range that weights may need */
        return tw_type_size(other) == 1 || other == TW_FLEX32 ? TW_BF16
               : tw_is_float(other) && other != TW_F64        ? other
                                                              : TW_F32;
    }
    if (own == TW_FLEX32 && job->views[!slot].scheme.order) return TW_BF16;
    if (job->exprs[slot].count == 0 || own == TW_TF32 || own == TW_FLEX32) return own;
    return is_half(other) && tw_type_size(own) <= 2 && job->sum_type == TW_F32 ? other : job->sum_type;
}

/* `wide` is TW_F16, TW_BF16 or TW_TF32. */
static bool holds(tw_type wide, tw_type type) {
    if (tw_type_size(type) == 1) return type != TW_UE8M0 || wide != TW_F16;
    return type == wide || (wide == TW_TF32 && (is_half(type) || type == TW_FLEX32));
}

bool tw_tensor_core_types(const tw_job *job, tw_type types[2]) {
    const tw_type a = types[TW_A] = tw_operand_type(job, TW_A), b = types[TW_B] = tw_operand_type(job, TW_B);
    if (tw_is_integer(job->sum_type)) return tw_type_size(a) == 1 && tw_type_size(b) == 1;
    if (job->sum_type != TW_F32) return false;

    static const tw_type WIDE[] = {TW_F16, TW_BF16, TW_TF32};
    for (size_t i = 0; i < TW_COUNT(WIDE); i++) {
        types[TW_A] = types[TW_B] = WIDE[i];
        if (holds(WIDE[i], a) && holds(WIDE[i], b)) return true;
    }
    return false;
}
