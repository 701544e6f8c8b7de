/* Takes rows from a table, or puts them into one. A task has a piece of the columns, and a share of the rows.
 * It takes a run of them. It puts, in order, all that go to its own share of the table, so the last wins. */
#include <string.h>

#include "cpu/planes.h"
#include "cpu/quantized.h"
#include "cpu/routine.h"
#include "cpu/threads/tasks.h"
#include "shared/codes.h"

enum { PIECE = 1 << 15, BYTES_A_THREAD = 1 << 17, CACHE_LINE = 64 };
enum { ROW_PRICE = 32 }; /* finding a row takes as long as moving this many bytes */

typedef struct gather {
    const tw_problem *problem;
    char *data[TW_OUT + 1]; /* by slot */
    int64_t shares;
} gather;

FN int64_t row_offset(const gather *g, int slot, int64_t row) {
    return tw_offset(row, TW_AXES, g->problem->m_axes, g->problem->views[slot].row);
}

FN int64_t index_at(const gather *g, int table, int64_t row) {
    const tw_type type = g->problem->views[TW_B].type;
    return row_named(type, load_code(type, (u8 *)g->data[TW_B], row_offset(g, TW_B, row)),
                     g->problem->views[table].table_rows);
}

FN tw_plane piece_of(const gather *g, int slot, int64_t row, int64_t index, tw_range cols) {
    const tw_view *view = &g->problem->views[slot];
    const int64_t size = TYPE_BYTES(view->type);
    const int64_t offset = row_offset(g, slot, row) + index * view->table_stride + cols.first * view->col[0];
    return (tw_plane){g->data[slot] + offset * size, 0, view->col[0] * size, view->type};
}

FN void copy(tw_plane to, tw_plane from, int64_t count) {
    if (count == 1)
        store_code(to.type, (u8 *)to.data, 0,
                   convert_code(to.type, from.type, load_code(from.type, (u8 *)from.data, 0)));
    else if (to.type == from.type && to.step == TYPE_BYTES(to.type) && from.step == to.step)
        memcpy(to.data, from.data, (size_t)(count * to.step));
    else
        tw_copy_plane(to, from, 1, count);
}

/* Decodes into `values`, unless the output can take them as they come. */
static void decode(const gather *g, int64_t index, tw_range cols, tw_plane to, char *values) {
    const tw_view *table = &g->problem->views[TW_A];
    const int rows = (int)table->table_rows, n = (int)g->problem->n;
    const bool along_n = table->col[0] == 1, is_direct = to.type == TW_F32 && to.step == sizeof(f32);
    const quantized q =
        open_quantized(table->scheme, (u8 *)g->data[TW_A], along_n ? rows : n, along_n ? n : rows);
    const tw_range row = {index, 1};
    tw_decode_block(q, along_n ? row : cols, along_n ? cols : row, TW_F32,
                    (tw_rows){is_direct ? to.data : values, sizeof(f32)});
    if (!is_direct) copy(to, (tw_plane){values, 0, sizeof(f32), TW_F32}, cols.count);
}

static tw_range columns_of(const gather *g, int64_t task) {
    const int64_t first = task / g->shares * PIECE;
    return (tw_range){first, tw_min(PIECE, g->problem->n - first)};
}

static void take_task(const void *context, int64_t task, char *workspace) {
    const gather *g = context;
    const tw_range cols = columns_of(g, task);
    const int64_t share = task % g->shares, end = g->problem->m * (share + 1) / g->shares;
    char *values = workspace + TW_STAGE_AT;
    for (int64_t row = g->problem->m * share / g->shares; row < end; row++) {
        if (tw_must_stop(workspace, cols.count + ROW_PRICE, NULL)) return;
        const int64_t index = index_at(g, TW_A, row);
        const tw_plane to = piece_of(g, TW_OUT, row, 0, cols);
        if (index < 0) {
            store_code(to.type, (u8 *)values, 0, missing_code(to.type, index));
            tw_copy_plane(to, (tw_plane){values, 0, 0, to.type}, 1, cols.count);
        } else if (g->problem->views[TW_A].scheme.order) {
            decode(g, index, cols, to, values);
        } else {
            copy(to, piece_of(g, TW_A, row, index, cols), cols.count);
        }
    }
}

/* By Fibonacci hashing, so that evenly spaced indices are shared out too. */
static int64_t owner_of(int64_t index, int64_t shares) {
    return (int64_t)(((uint64_t)index * 0x9e3779b97f4a7c15U >> 32) * (uint64_t)shares >> 32);
}

static void put_task(const void *context, int64_t task, char *workspace) {
    const gather *g = context;
    const tw_range cols = columns_of(g, task);
    const int64_t share = task % g->shares;
    for (int64_t row = 0; row < g->problem->m; row++) {
        if (tw_must_stop(workspace, cols.count + ROW_PRICE, NULL)) return;
        const int64_t index = index_at(g, TW_OUT, row);
        if (index >= 0 && owner_of(index, g->shares) == share)
            copy(piece_of(g, TW_OUT, row, index, cols), piece_of(g, TW_A, row, 0, cols), cols.count);
    }
}

static tw_status run(const tw_cpu_step *step, const tw_cpu_layout *layout, const tw_binding *bindings,
                     void *scratch) {
    (void)layout, (void)scratch;
    const tw_problem *problem = &step->problem;
    gather g = {problem};
    for (int slot = TW_A; slot <= TW_OUT; slot++) g.data[slot] = tw_batch_address(problem, bindings, slot, 0);
    const double row_bytes = (double)problem->n * TYPE_BYTES(problem->views[TW_OUT].type);
    const int threads =
        (int)fmin(tw_thread_count(), 1 + (double)problem->m * (row_bytes + ROW_PRICE) / BYTES_A_THREAD);
    const int64_t pieces = tw_ceil_div(problem->n, PIECE);
    const bool puts = problem->kind == TW_PUTTING;
    /* Each share of a put reads every index, and short rows would have threads fight over cache lines. */
    const double shares = puts ? fmin(threads, ceil(row_bytes / CACHE_LINE)) : threads > 1 ? 4 * threads : 1;
    g.shares = tw_min((int64_t)shares, problem->m);
    return tw_run_tasks(threads, pieces * g.shares, puts ? put_task : take_task, &g);
}

static void explain(const tw_cpu_layout *layout, tw_text *text) {
    (void)layout;
    tw_print(text, "Threads share out the rows, and copy each as it lies.\n");
}

const tw_cpu_routine tw_gather_routine = {tw_claim_all, tw_decide_nothing, run, explain};
