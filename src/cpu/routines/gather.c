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

enum { BATCH = 128 }; /* rows that are found before any is moved, so that their cache misses overlap */

typedef struct gather {
    const tw_problem *problem;
    char *data[TW_OUT + 1]; /* by slot */
    int table;              /* its slot */
    int64_t shares;
} gather;

typedef struct batch {
    int count;
    tw_range cols;
    int64_t indices[BATCH];             /* as from row_named() */
    int64_t offsets[TW_OUT + 1][BATCH]; /* by slot, in elements, and without what the index adds */
} batch;

/* ---- Finding rows ---- */

FN void read_indices(tw_type type, const gather *g, batch *b) {
    const int64_t rows = g->problem->views[g->table].table_rows;
    for (int i = 0; i < b->count; i++)
        b->indices[i] = row_named(type, load_code(type, (u8 *)g->data[TW_B], b->offsets[TW_B][i]), rows);
}

static void find_rows(const gather *g, int64_t first, batch *b) {
    const int64_t *axes = g->problem->m_axes;
    for (int slot = TW_A; slot <= TW_OUT; slot++) {
        const tw_view *view = &g->problem->views[slot];
        const int64_t start = b->cols.first * view->col[0];
        int64_t stride, *offsets = b->offsets[slot];
        if (tw_is_flat(TW_AXES, axes, view->row, &stride))
            for (int i = 0; i < b->count; i++) offsets[i] = start + (first + i) * stride;
        else
            for (int i = 0; i < b->count; i++)
                offsets[i] = start + tw_offset(first + i, TW_AXES, axes, view->row);
    }
    switch (g->problem->views[TW_B].type) {
    case TW_I32: read_indices(TW_I32, g, b); break;
    case TW_I64: read_indices(TW_I64, g, b); break;
    default: read_indices(g->problem->views[TW_B].type, g, b);
    }
}

/* By Fibonacci hashing, so that evenly spaced indices are shared out too. */
static int64_t owner_of(int64_t index, int64_t shares) {
    return (int64_t)(((uint64_t)index * 0x9e3779b97f4a7c15U >> 32) * (uint64_t)shares >> 32);
}

/* ---- Moving them ---- */

static tw_plane piece_of(const gather *g, const batch *b, int slot, int i) {
    const tw_view *view = &g->problem->views[slot];
    const int64_t size = TYPE_BYTES(view->type),
                  offset = b->offsets[slot][i] + b->indices[i] * view->table_stride;
    return (tw_plane){g->data[slot] + offset * size, 0, view->col[0] * size, view->type};
}

/* For dense rows of one type, with elements of `size` bytes. */
FN void copy_rows(const gather *g, const batch *b, int64_t size, int64_t cols) {
    const int64_t from_stride = g->problem->views[TW_A].table_stride,
                  to_stride = g->problem->views[TW_OUT].table_stride;
    char *const from = g->data[TW_A], *const to = g->data[TW_OUT];
    for (int i = 0, count = b->count; i < count; i++) {
        const int64_t index = b->indices[i];
        if (index >= 0)
            memcpy(to + (b->offsets[TW_OUT][i] + index * to_stride) * size,
                   from + (b->offsets[TW_A][i] + index * from_stride) * size, (size_t)(cols * size));
    }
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
    if (!is_direct) tw_copy_plane(to, (tw_plane){values, 0, sizeof(f32), TW_F32}, 1, cols.count);
}

/* Those whose index is in the table. */
static void move_rows(const gather *g, const batch *b, char *values) {
    const tw_view *from = &g->problem->views[TW_A], *to = &g->problem->views[TW_OUT];
    const int64_t size = TYPE_BYTES(to->type), cols = b->cols.count;
    if (from->type == to->type && !from->scheme.order &&
        (cols == 1 || (from->col[0] == 1 && to->col[0] == 1))) {
        switch (cols == 1 ? size : 0) {
        case 2: copy_rows(g, b, 2, 1); break;
        case 4: copy_rows(g, b, 4, 1); break;
        case 8: copy_rows(g, b, 8, 1); break;
        default: copy_rows(g, b, size, cols);
        }
        return;
    }
    for (int i = 0; i < b->count; i++) {
        if (b->indices[i] < 0) continue;
        if (from->scheme.order)
            decode(g, b->indices[i], b->cols, piece_of(g, b, TW_OUT, i), values);
        else
            tw_copy_plane(piece_of(g, b, TW_OUT, i), piece_of(g, b, TW_A, i), 1, cols);
    }
}

static void fill_missing_rows(const gather *g, const batch *b, char *value) {
    for (int i = 0; i < b->count; i++) {
        if (b->indices[i] >= 0) continue;
        const tw_plane to = piece_of(g, b, TW_OUT, i);
        store_code(to.type, (u8 *)value, 0, missing_code(to.type, b->indices[i]));
        tw_copy_plane(to, (tw_plane){value, 0, 0, to.type}, 1, b->cols.count);
    }
}

static void gather_task(const void *context, int64_t task, char *workspace) {
    const gather *g = context;
    const bool puts = g->table == TW_OUT;
    const int64_t m = g->problem->m, share = task % g->shares, col = task / g->shares * PIECE;
    const int64_t end = puts ? m : m * (share + 1) / g->shares;
    batch *b = (batch *)(workspace + TW_STAGE_AT);
    char *values = (char *)(b + 1);
    b->cols = (tw_range){col, tw_min(PIECE, g->problem->n - col)};
    for (int64_t row = puts ? 0 : m * share / g->shares; row < end; row += BATCH) {
        b->count = (int)tw_min(BATCH, end - row);
        if (tw_must_stop(workspace, b->count * (b->cols.count + ROW_PRICE), NULL)) return;
        find_rows(g, row, b);
        for (int i = 0; puts && g->shares > 1 && i < b->count; i++)
            if (owner_of(b->indices[i], g->shares) != share) b->indices[i] = NO_ROW;
        move_rows(g, b, values);
        if (!puts) fill_missing_rows(g, b, values);
    }
}

static tw_status run(const tw_cpu_step *step, const tw_cpu_layout *layout, const tw_binding *bindings,
                     void *scratch) {
    (void)layout, (void)scratch;
    const tw_problem *problem = &step->problem;
    const bool puts = problem->kind == TW_PUTTING;
    gather g = {problem, .table = puts ? TW_OUT : TW_A};
    for (int slot = TW_A; slot <= TW_OUT; slot++) g.data[slot] = tw_batch_address(problem, bindings, slot, 0);
    const double row_bytes = (double)problem->n * TYPE_BYTES(problem->views[TW_OUT].type);
    const int threads =
        (int)fmin(tw_thread_count(), 1 + (double)problem->m * (row_bytes + ROW_PRICE) / BYTES_A_THREAD);
    const int64_t pieces = tw_ceil_div(problem->n, PIECE);
    /* Each share of a put reads every index, and short rows would have threads fight over cache lines. */
    const double shares = puts ? fmin(threads, ceil(row_bytes / CACHE_LINE)) : threads > 1 ? 4 * threads : 1;
    g.shares = tw_min((int64_t)shares, problem->m);
    return tw_run_tasks(threads, pieces * g.shares, gather_task, &g);
}

static void explain(const tw_cpu_layout *layout, tw_text *text) {
    (void)layout;
    tw_print(text, "Threads share out the rows, and copy each as it lies.\n");
}

const tw_cpu_routine tw_gather_routine = {tw_claim_all, tw_decide_nothing, run, explain};
