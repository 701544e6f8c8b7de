/* Grouped products. The rows are sorted by expert into lists. Each expert is then an ordinary product whose
 * rows are packed and stored through its list, and the tasks of all the experts run together.
 *
 * One expert may have a row and the next a thousand, so each power of two has its own routine and layout. */
#include <math.h>
#include <string.h>

#include "cpu/block.h"
#include "cpu/planes.h"
#include "expr/node.h"
#include "shared/codes.h"

enum { WORK_A_THREAD = 1 << 16 };   /* multiply-adds or elements that are worth another thread */
enum { ELEMENTS_A_TASK = 1 << 13 }; /* that are cleared or combined */

typedef struct busy_expert {
    tw_cpu_call call;
    const tw_cpu_routine *routine;
} busy_expert;

/* A step while it runs. The arrays lie in its scratch, in this order. Any slots that are to be combined
 * follow, as [token][slot][n]. */
typedef struct experts {
    const tw_cpu_step *step;
    const tw_problem *problem; /* as it came */
    const tw_binding *given;
    tw_binding bindings[TW_MAX_SLOTS]; /* with those slots for the output */
    int64_t busy_count;
    busy_expert *busy;
    int64_t *ends; /* in `list`, of each expert's rows and then of those that have none */
    int64_t *list;
} experts;

static int64_t rows_of(const tw_problem *problem) {
    return problem->groups.along_k ? problem->k : problem->m;
}

static int threads_for(double work) { return (int)fmin(tw_thread_count(), 1 + work / WORK_A_THREAD); }

/* ---- Planning ---- */

static int size_for(const tw_cpu_step *step, int64_t rows) {
    int index = 0;
    while (step->sizes[index].rows < rows) index++;
    return index;
}

/* Makes the step's problem one of as many experts of this size as there can be, and lays that out. */
static tw_status lay_out_size(tw_cpu_step *step, tw_cpu_blueprint forced, const char *keys,
                              tw_cpu_size *size) {
    const tw_problem *whole = &step->base.problem;
    *(whole->groups.along_k ? &step->problem.k : &step->problem.m) = size->rows;
    step->problem.batches = tw_min(whole->batches, tw_max(1, rows_of(whole) / tw_max(size->rows, 1)));
    step->forced = forced;
    TW_TRY(tw_cpu_lay_out(step, keys));
    size->routine = step->routine, size->layout = step->first.layout;
    return TW_OK;
}

static int64_t bytes_before_slots(const tw_problem *problem) {
    const int64_t integers = problem->batches + 1 + rows_of(problem);
    return tw_round_up(problem->batches * (int64_t)sizeof(busy_expert) + integers * (int64_t)sizeof(int64_t),
                       64);
}

/* The mean size comes last, and so is the one that the step describes. Blocks suit one size, so keys that
 * name them, as the tuner's do, hold for that one alone. */
tw_status tw_lay_out_experts(tw_cpu_step *step, const char *keys) {
    const tw_problem *whole = &step->base.problem;
    const int64_t rows = rows_of(whole), mean = tw_ceil_div(rows, whole->batches);
    const double slot_bytes =
        whole->groups.combines ? (double)rows * (double)whole->n * TYPE_BYTES(whole->views[TW_OUT].type) : 0;
    if (slot_bytes + (double)rows * sizeof(int64_t) >= 0x1p62)
        return tw_fail(TW_ERR_NO_MEMORY, "out of memory for the scratch of %" PRId64 " rows", rows);
    if (whole->groups.combines) {
        tw_view *out = &step->problem.views[TW_OUT];
        out->col[0] = 1, out->row[0] = whole->n, out->row[1] = whole->n * whole->m_axes[0];
    }
    const tw_cpu_blueprint forced = step->forced;
    const bool is_for_one = (forced.mc != TW_UNSET || forced.nc != TW_UNSET) && !whole->batch_invariant;
    int count = 0;
    for (; count + 1 < TW_MOST_SIZES && (int64_t)1 << count < rows; count++)
        step->sizes[count].rows = (int64_t)1 << count;
    step->sizes[count++].rows = rows;
    const int usual = size_for(step, mean);
    for (int i = 0; i < count; i++)
        if (i != usual)
            TW_TRY(lay_out_size(step, is_for_one ? tw_cpu_no_keys() : forced, keys, &step->sizes[i]));
    TW_TRY(lay_out_size(step, forced, keys, &step->sizes[usual]));
    step->base.scratch_size = (size_t)bytes_before_slots(whole);
    if (whole->groups.combines)
        step->base.scratch_size += (size_t)(rows * whole->n) * tw_type_size(whole->views[TW_OUT].type);
    return TW_OK;
}

/* ---- Sorting. The call has checked the integers. ---- */

static int64_t integer_at(const experts *e, int64_t offset) {
    const int slot = e->problem->groups.slot;
    const tw_type type = e->problem->views[slot].type;
    const tw_address address = e->bindings[slot].address;
    return decode_i64(type, load_code(type, (const u8 *)address.buffer + address.offset, offset));
}

static void list_by_ends(const experts *e) {
    const int64_t rows = rows_of(e->problem), count = e->problem->batches;
    const int64_t stride = e->problem->views[e->problem->groups.slot].batch[0];
    for (int64_t i = 0; i < count; i++) e->ends[i] = integer_at(e, i * stride);
    e->ends[count] = rows;
    for (int64_t row = 0; row < rows; row++) e->list[row] = row;
}

/* With none, the number of experts. */
static int64_t expert_of(const experts *e, int64_t row) {
    const tw_problem *problem = e->problem;
    const int64_t *axes = problem->groups.along_k ? problem->k_axes : problem->m_axes;
    const int64_t choice =
        integer_at(e, tw_offset(row, TW_AXES, axes, problem->views[problem->groups.slot].row));
    return choice >= 0 ? choice : problem->batches;
}

/* A stable counting sort. Each entry of `ends` is a count, then a start, and then moves on to its end. */
static void list_by_choices(const experts *e) {
    const int64_t rows = rows_of(e->problem), count = e->problem->batches + 1;
    memset(e->ends, 0, (size_t)count * sizeof *e->ends);
    for (int64_t row = 0; row < rows; row++) e->ends[expert_of(e, row)]++;
    for (int64_t i = 0, start = 0; i < count; i++) start += e->ends[i], e->ends[i] = start - e->ends[i];
    for (int64_t row = 0; row < rows; row++) e->list[e->ends[expert_of(e, row)]++] = row;
}

/* ---- Multiplying ---- */

static void multiply_task(const void *context, int64_t index, char *workspace) {
    const experts *e = context;
    int64_t low = 0, high = e->busy_count;
    while (high - low > 1) {
        const int64_t middle = (low + high) / 2;
        *(e->busy[middle].call.first_task <= index ? &low : &high) = middle;
    }
    e->busy[low].routine->task(&e->busy[low].call, index - e->busy[low].call.first_task, workspace);
}

/* Gives a call to each expert that has rows, and in a weight gradient to the others too. */
static void find_busy(experts *e) {
    const bool along_k = e->problem->groups.along_k;
    for (int64_t i = 0, start = 0; i < e->problem->batches; start = e->ends[i++]) {
        const int64_t rows = e->ends[i] - start;
        if (rows == 0 && !along_k) continue;
        const tw_cpu_size *size = &e->step->sizes[size_for(e->step, rows)];
        tw_cpu_call call = tw_whole_call(e->step, &size->layout, e->bindings);
        *(along_k ? &call.k : &call.m) = rows;
        call.batches = (tw_range){i, 1}, call.list = e->list + start;
        e->busy[e->busy_count++] = (busy_expert){call, size->routine};
    }
}

/* An expert's part of all the tasks follows its work, in which moving its weights counts as some rows. */
static tw_status multiply(experts *e) {
    enum { TASKS_A_THREAD = 8, ROWS_FOR_WEIGHTS = 16 };
    const tw_problem *problem = e->problem;
    const int threads = threads_for((double)problem->m * (double)problem->n * (double)problem->k);
    const int64_t all_work = e->ends[problem->batches - 1] + ROWS_FOR_WEIGHTS * e->busy_count;
    int64_t tasks = 0;
    for (busy_expert *expert = e->busy; expert < e->busy + e->busy_count; expert++) {
        tw_cpu_call *call = &expert->call;
        const int64_t work = (problem->groups.along_k ? call->k : call->m) + ROWS_FOR_WEIGHTS;
        expert->routine->cut(call, threads == 1 ? 1 : tw_ceil_div(work * TASKS_A_THREAD * threads, all_work));
        call->first_task = tasks, tasks += call->tasks;
    }
    return tw_run_tasks(threads, tasks, multiply_task, e);
}

/* ---- Rows that have no expert, and combining ---- */

static int64_t rows_a_task(const experts *e) { return tw_ceil_div(ELEMENTS_A_TASK, e->problem->n); }

static tw_status run_on_rows(const experts *e, int64_t rows, tw_task *task) {
    return tw_run_tasks(threads_for((double)rows * (double)e->problem->n), tw_ceil_div(rows, rows_a_task(e)),
                        task, e);
}

static tw_plane row_at(const tw_problem *problem, const tw_binding *bindings, int slot, int64_t row,
                       int64_t col) {
    const tw_view *view = &problem->views[slot];
    const int64_t size = TYPE_BYTES(view->type);
    const int64_t offset = tw_offset(row, TW_AXES, problem->m_axes, view->row) + col * view->col[0];
    return (tw_plane){tw_batch_address(problem, bindings, slot, 0) + offset * size, 0, view->col[0] * size,
                      view->type};
}

static tw_range idle_rows(const experts *e) {
    const int64_t first = e->ends[e->problem->batches - 1];
    return (tw_range){first, e->problem->m - first};
}

static void clear_task(const void *context, int64_t index, char *workspace) {
    const experts *e = context;
    const tw_problem *problem = &e->step->problem;
    const tw_range rows = tw_part_of(idle_rows(e), index * rows_a_task(e), rows_a_task(e));
    uint64_t zero = 0;
    if (tw_must_stop(workspace, rows.count * problem->n, NULL)) return;
    for (int slot = TW_OUT; slot <= TW_OUT2 && problem->views[slot].type != TW_NONE; slot++)
        for (int64_t i = rows.first; i < rows.first + rows.count; i++)
            tw_copy_plane(row_at(problem, e->bindings, slot, e->list[i], 0),
                          (tw_plane){(char *)&zero, 0, 0, problem->views[slot].type}, 1, problem->n);
}

static void combine_piece(const experts *e, int64_t token, tw_range cols, char *stage) {
    const int64_t top = e->problem->m_axes[0];
    const tw_type type = e->problem->views[TW_OUT].type == TW_F64 ? TW_F64 : TW_F32;
    const tw_plane total = {stage, 0, TYPE_BYTES(type), type},
                   term = {stage + TW_STAGE_BYTES / 2, 0, total.step, type};
    const tw_operands sum = {{total.data, 0}, {{total.data, 0}, {term.data, 0}}, .rows = 1, cols.count};
    for (int64_t slot = 0; slot < top; slot++) {
        const tw_plane from = row_at(&e->step->problem, e->bindings, TW_OUT, token * top + slot, cols.first);
        tw_copy_plane(slot ? term : total, from, 1, cols.count);
        if (slot) tw_best_isa()->elementwise->operate(TW_OP_ADD, type, &sum);
    }
    tw_copy_plane(row_at(e->problem, e->given, TW_OUT, token * top, cols.first), total, 1, cols.count);
}

static void combine_task(const void *context, int64_t index, char *workspace) {
    enum { PIECE = 2048 }; /* columns: their sums and one slot's values share the stage */
    const experts *e = context;
    const tw_range all = {0, e->problem->m_axes[1]}, cols = {0, e->problem->n};
    const tw_range tokens = tw_part_of(all, index * rows_a_task(e), rows_a_task(e));
    if (tw_must_stop(workspace, tokens.count * e->problem->m_axes[0] * cols.count, NULL)) return;
    for (int64_t token = tokens.first; token < tokens.first + tokens.count; token++)
        for (int64_t col = 0; col < cols.count; col += PIECE)
            combine_piece(e, token, tw_part_of(cols, col, PIECE), workspace + TW_STAGE_AT);
}

tw_status tw_run_experts(const tw_cpu_step *step, const tw_binding *bindings, void *scratch) {
    const tw_problem *problem = &step->base.problem;
    experts e = {step, problem, bindings, .busy = scratch};
    e.ends = (int64_t *)(e.busy + problem->batches), e.list = e.ends + problem->batches + 1;
    memcpy(e.bindings, bindings, (size_t)problem->view_count * sizeof *bindings);
    if (problem->groups.combines)
        e.bindings[TW_OUT].address = (tw_address){scratch, bytes_before_slots(problem)};
    (problem->groups.has_ends ? list_by_ends : list_by_choices)(&e);
    find_busy(&e);
    TW_TRY(multiply(&e));
    if (tw_lists_rows(problem)) TW_TRY(run_on_rows(&e, idle_rows(&e).count, clear_task));
    return problem->groups.combines ? run_on_rows(&e, problem->m_axes[1], combine_task) : TW_OK;
}
