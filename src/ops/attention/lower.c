/* Checks attention's types, shapes and expressions, and makes its problem. */
#include <stdlib.h>

#include "core/types.h"
#include "expr/expr.h"
#include "expr/node.h"
#include "ops/attention/attention.h"
#include "shared/numbers.h"

/* The axes of q, k and the like. A packed tensor gets the first, with extent 1. */
enum { BATCH, HEAD, POSITION, ELEMENT, AXES };

typedef struct lowering {
    const tw_attention_call *attention;
    const tw_value *values;
    tw_array arrays[TW_MAX_SLOTS]; /* by value, as they were given */
    tw_problem problem;
    tw_placement placement;
    /* What expressions may name: the inputs, and then each of `head` and `batch` that no input hides. */
    int name_count;
    const char *names[TW_MAX_ATTENTION_INPUTS + 2];
} lowering;

static bool has(const lowering *self, int slot) { return self->values[slot].name != NULL; }

/* ---- Types ---- */

static tw_status check_type(const lowering *self, int slot) {
    const tw_type type = self->problem.views[slot].type, of_q = self->problem.views[SLOT_Q].type;
    const char *wanted = NULL;
    if (slot == SLOT_K || slot == SLOT_V) {
        if (type != of_q && type != TW_E4M3)
            return tw_fail(TW_ERR_TYPE, "%s is %s and q is %s; keys and values must have q's type, or e4m3",
                           self->values[slot].name, tw_type_name(type), tw_type_name(of_q));
    } else if (slot == SLOT_DY) {
        if (type != of_q) /* tensor cores would round it to that anyway, range and all */
            return tw_fail(TW_ERR_TYPE, "d_out is %s and q is %s; the result's gradient must have q's type",
                           tw_type_name(type), tw_type_name(of_q));
    } else if (slot >= SLOT_K_LENGTHS && slot <= SLOT_K_STARTS) {
        if (type != TW_I32) wanted = "i32";
    } else if (slot == SLOT_LSE) {
        if (type != TW_F32) wanted = "f32";
    } else if (type != TW_F16 && type != TW_BF16 && type != TW_F32) {
        wanted = "f16, bf16 or f32";
    }
    return !wanted ? TW_OK
                   : tw_fail(TW_ERR_TYPE, "%s is %s; it must be %s", self->values[slot].name,
                             tw_type_name(type), wanted);
}

static tw_status check_values(lowering *self) {
    for (int i = 0; i < self->attention->call.count; i++) {
        const tw_value *value = &self->values[i];
        self->placement.sources[i] = i;
        if (!value->name) continue;
        TW_TRY(tw_check_tensor(value->name, &value->tensor, &self->arrays[i]));
        TW_TRY(tw_check_aligned(value->name, &self->arrays[i], value->place.position));
        if (value->is_written) TW_TRY(tw_check_distinct(value->name, &self->arrays[i]));
        if (i >= ATTENTION_SLOTS) continue;
        self->problem.views[i] = (tw_view){tw_storage_type(self->arrays[i].type), (uint16_t)value->alignment};
        TW_TRY(check_type(self, i));
    }
    return TW_OK;
}

/* ---- Shapes ---- */

/* Of q, k or v, whose rank has been checked. */
static int64_t extent(const lowering *self, int slot, int axis) {
    const tw_array *array = &self->arrays[slot];
    return axis < AXES - array->rank ? 1 : array->shape[axis - (AXES - array->rank)];
}

static tw_status check_rank(const lowering *self, int slot, int rank, const char *axes) {
    if (!has(self, slot) || self->arrays[slot].rank == rank) return TW_OK;
    return tw_fail(TW_ERR_SHAPE, "%s is %s; it must be %s", self->values[slot].name,
                   TW_SHAPE(&self->arrays[slot]), axes);
}

static tw_status check_ranks(const lowering *self) {
    if (has(self, SLOT_PAGES) && has(self, SLOT_K_STARTS))
        return tw_fail(TW_ERR_ARGUMENT,
                       "pages and k_starts are both set; keys are paged or packed, not both");
    const bool packs_q = has(self, SLOT_Q_STARTS), packs_k = has(self, SLOT_K_STARTS);
    TW_TRY(check_rank(self, SLOT_Q, AXES - packs_q,
                      packs_q ? "[heads, queries, d] with q_starts" : "[batch, heads, queries, d]"));
    const char *axes = packs_k                 ? "[kv_heads, keys, d] with k_starts"
                       : has(self, SLOT_PAGES) ? "[pages, kv_heads, page size, d] with pages"
                                               : "[batch, kv_heads, keys, d]";
    TW_TRY(check_rank(self, SLOT_K, AXES - packs_k, axes));
    TW_TRY(check_rank(self, SLOT_V, AXES - packs_k, axes));
    TW_TRY(check_rank(self, SLOT_Q_STARTS, 1, "[batch + 1]"));
    return check_rank(self, SLOT_PAGES, 2, "[batch, pages of a sequence]");
}

static tw_status take_size(const char *what, int64_t size, int64_t least, int64_t most, i32 *taken) {
    *taken = (i32)size;
    return size >= least && size <= most
               ? TW_OK
               : tw_fail(TW_ERR_SHAPE, "%s is %" PRId64 "; it must be %" PRId64 " to %" PRId64, what, size,
                         least, most);
}

static tw_status find_shape(lowering *self) {
    attention_shape *shape = &self->problem.attention;
    const int64_t most = MOST_POSITIONS;
    TW_TRY(take_size("the number of sequences",
                     has(self, SLOT_Q_STARTS) ? self->arrays[SLOT_Q_STARTS].shape[0] - 1
                                              : extent(self, SLOT_Q, BATCH),
                     has(self, SLOT_Q_STARTS) || has(self, SLOT_K_STARTS), most, &shape->batches));
    TW_TRY(take_size("the number of heads", extent(self, SLOT_Q, HEAD), 0, most, &shape->heads));
    TW_TRY(take_size("the number of key heads", extent(self, SLOT_K, HEAD), 0, most, &shape->kv_heads));
    TW_TRY(take_size("the number of queries", extent(self, SLOT_Q, POSITION), 0, most, &shape->queries));
    TW_TRY(take_size("the number of keys", extent(self, SLOT_K, POSITION), 0, most, &shape->keys));
    TW_TRY(take_size("q's head size", extent(self, SLOT_Q, ELEMENT), 1, LONGEST_HEAD, &shape->d));
    TW_TRY(take_size("v's head size", extent(self, SLOT_V, ELEMENT), 1, LONGEST_HEAD, &shape->dv));
    if (shape->heads != shape->kv_heads &&
        (!shape->heads || !shape->kv_heads || shape->heads % shape->kv_heads != 0))
        return tw_fail(TW_ERR_SHAPE, "q has %d heads and k has %d; the key heads must divide the query heads",
                       shape->heads, shape->kv_heads);
    shape->scale =
        self->attention->has_scale ? bits_f32((u32)self->attention->scale_bits) : (f32)(1 / sqrt(shape->d));
    if (!has(self, SLOT_PAGES)) return TW_OK;
    shape->page_size = shape->keys;
    TW_TRY(take_size("the number of pages", extent(self, SLOT_K, BATCH), 0, most, &shape->pages));
    return take_size("the number of keys that a sequence's pages hold",
                     tw_min(self->arrays[SLOT_PAGES].shape[1], most + 1) * shape->page_size, 0, most,
                     &shape->keys);
}

/* Checks that a value has the extents of the axes that have one, not ABSENT, and gives its view their
 * strides. */
enum { ABSENT = -1 };
static tw_status take_view(lowering *self, int slot, const int64_t extents[AXES]) {
    if (!has(self, slot)) return TW_OK;
    const tw_array *given = &self->arrays[slot];
    tw_view *view = &self->problem.views[slot];
    int64_t *const strides[AXES] = {&view->batch[1], &view->batch[0], view->row, view->col};
    tw_array wanted = {0};
    for (int axis = 0; axis < AXES; axis++) {
        if (extents[axis] == ABSENT) continue;
        *strides[axis] = given->strides[wanted.rank];
        wanted.shape[wanted.rank++] = extents[axis];
    }
    if (tw_same_shape(given, &wanted)) return TW_OK;
    return tw_fail(TW_ERR_SHAPE, "%s is %s; with q %s and %s %s it must be %s", self->values[slot].name,
                   TW_SHAPE(given), TW_SHAPE(&self->arrays[SLOT_Q]), slot == SLOT_K ? "v" : "k",
                   TW_SHAPE(&self->arrays[slot == SLOT_K ? SLOT_V : SLOT_K]), TW_SHAPE(&wanted));
}

static tw_status take_views(lowering *self) {
    const attention_shape s = self->problem.attention;
    const bool is_paged = has(self, SLOT_PAGES);
    const int64_t q_batch = has(self, SLOT_Q_STARTS) ? ABSENT : s.batches;
    const int64_t k_batch = has(self, SLOT_K_STARTS) ? ABSENT : is_paged ? s.pages : s.batches;
    const int64_t keys = is_paged ? s.page_size : s.keys;
    const int64_t q[] = {q_batch, s.heads, s.queries, s.d}, y[] = {q_batch, s.heads, s.queries, s.dv};
    const int64_t k[] = {k_batch, s.kv_heads, keys, s.d}, v[] = {k_batch, s.kv_heads, keys, s.dv};
    const int64_t lse[] = {q_batch, s.heads, s.queries, ABSENT};
    const int64_t lengths[] = {s.batches, ABSENT, ABSENT, ABSENT};
    const int64_t starts[] = {s.batches + 1, ABSENT, ABSENT, ABSENT};
    const int64_t pages[] = {s.batches, ABSENT, ABSENT, self->arrays[SLOT_PAGES].shape[1]};
    const int64_t *const extents[ATTENTION_SLOTS] = {[SLOT_Q] = q,
                                                     [SLOT_K] = k,
                                                     [SLOT_V] = v,
                                                     [SLOT_Y] = y,
                                                     [SLOT_DQ] = q,
                                                     [SLOT_DK] = k,
                                                     [SLOT_DV] = v,
                                                     [SLOT_DY] = y,
                                                     [SLOT_LSE] = lse,
                                                     [SLOT_PAGES] = pages,
                                                     [SLOT_Q_STARTS] = starts,
                                                     [SLOT_K_STARTS] = starts,
                                                     [SLOT_Q_LENGTHS] = lengths,
                                                     [SLOT_K_LENGTHS] = lengths};
    for (int slot = 0; slot < ATTENTION_SLOTS; slot++) TW_TRY(take_view(self, slot, extents[slot]));
    return TW_OK;
}

/* ---- Expressions ---- */

static tw_status use_input(void *context, int input, int *slot) {
    lowering *self = context;
    const attention_shape s = self->problem.attention;
    tw_view *view = &self->problem.views[ *slot = ATTENTION_SLOTS + input];
    self->problem.view_count = (int)tw_max(self->problem.view_count, *slot + 1);
    if (*slot >= self->attention->call.count) {
        *view = (tw_view){TW_I64, .is_coordinate = true};
        view->batch[self->names[input][0] == 'b'] = 1;
        self->placement.sources[*slot] = SLOT_SCRATCH; /* whose binding is 0 */
        return TW_OK;
    }
    const tw_array *array = &self->arrays[*slot];
    const tw_value *value = &self->values[*slot];
    *view = (tw_view){tw_storage_type(array->type), (uint16_t)value->alignment,
                      .is_scalar = value->is_scalar || array->count == 0}; /* which is never read */
    const int64_t extents[AXES] = {s.batches, s.heads, s.queries, s.keys};
    int64_t *const strides[AXES] = {&view->batch[1], &view->batch[0], view->row, view->col};
    for (int own = 0, axis = AXES - array->rank; own < array->rank; own++, axis++) {
        if (axis < 0 || (array->shape[own] != 1 && array->shape[own] != extents[axis]))
            return tw_fail(TW_ERR_SHAPE,
                           "%s is %s, which does not broadcast to [batch, heads, queries, keys], %s",
                           value->name, TW_SHAPE(array), tw_show_shape(AXES, extents).text);
        *strides[axis] = array->strides[own];
    }
    return TW_OK;
}

static void add_name(lowering *self, const char *name) {
    for (int i = 0; i < self->name_count; i++)
        if (strcmp(self->names[i], name) == 0) return;
    self->names[self->name_count++] = name;
}

static tw_status parse(lowering *self, int expr, const char *argument, const char *text, tw_use use) {
    const tw_scope scope = {
        argument, "acc", .has_coordinates = true, self->name_count, self->names, use_input, self, use};
    return tw_expr_parse(text, &scope, &self->problem, &self->problem.exprs[expr]);
}

static tw_status parse_expressions(lowering *self) {
    const tw_attention_call *attention = self->attention;
    for (int i = ATTENTION_SLOTS; i < attention->call.count; i++)
        self->names[self->name_count++] = self->values[i].name;
    TW_TRY(tw_check_input_names(self->names, self->name_count));
    add_name(self, "head");
    add_name(self, "batch");
    const char *score = attention->score ? attention->score : "acc";
    TW_TRY(parse(self, SCORE_EXPR, "score", score, TW_AS_FLOAT));
    if (attention->is_backward) TW_TRY(parse(self, SLOPE_EXPR, "score", score, TW_AS_SLOPE));
    if (attention->mask)
        TW_TRY(parse(self, MASK_EXPR, "mask", attention->mask,
                     attention->is_causal ? TW_AS_CAUSAL_TRUTH : TW_AS_TRUTH));
    else if (attention->is_causal)
        TW_TRY(parse(self, MASK_EXPR, "causal", "col <= row", TW_AS_TRUTH));
    return tw_check_inputs_used(&attention->call, &self->problem, &self->placement, "score or mask");
}

/* ---- The problem ---- */

static tw_status lay_out(lowering *self) {
    tw_problem *problem = &self->problem;
    problem->kind = TW_ATTENTION, problem->sum_type = TW_F32, problem->view_count = ATTENTION_SLOTS;
    problem->batch_invariant = self->attention->call.batch_invariant;
    TW_TRY(check_values(self));
    TW_TRY(check_ranks(self));
    TW_TRY(find_shape(self));
    TW_TRY(take_views(self));
    return parse_expressions(self);
}

tw_status tw_lower_attention(const tw_call *call, tw_footprint *footprint, tw_problem_sink *sink,
                             void *context) {
    lowering *self = calloc(1, sizeof *self);
    TW_TRY(tw_check_allocation(self, "a plan"));
    self->attention = (const tw_attention_call *)call, self->values = call->values;
    tw_status status = lay_out(self);
    bool writes = false;
    for (int i = 0; i < call->count; i++) {
        footprint->spans[i] = self->arrays[i].span;
        writes |= call->values[i].is_written && self->arrays[i].count > 0;
    }
    footprint->kept_apart = UINT64_MAX;
    if (status == TW_OK && writes) status = sink(context, &self->problem, &self->placement);
    free(self);
    return status;
}
