/* Quantized weights times activations that are rounded to bytes, which `fast` allows. For one task:
 *
 *     for each stretch of k
 *         round its rows of activations               stay in L2
 *         for each row or panel of weights
 *             for each piece: unpack, and multiply    in L1
 *     finish
 */
#include <string.h>

#include "cpu/finish.h"
#include "cpu/quantized.h"
#include "cpu/threads/tasks.h"

enum { MOST_ROWS = 256, MOST_COLS = 1024, MOST_LINES = 32, PANEL_DEPTH = 512, ROUNDED_COLUMNS = 256 << 10 };
enum { SUMS_PITCH = MOST_COLS + 16, PANEL_UNITS = PANEL_DEPTH / 16 };

typedef struct workspace {
    tw_piece pieces[MOST_LINES];
    _Alignas(64) u8 panel_codes[MOST_LINES * PANEL_DEPTH];
    f32 panel_scales[MOST_LINES * PANEL_UNITS], panel_offsets[MOST_LINES * PANEL_UNITS];
    f32 values[TW_PIECE], sums[MOST_ROWS * SUMS_PITCH];
    i8 rounded[2 * ROUNDED_COLUMNS]; /* [piece][row]: codes, scales and sums */
} workspace;

_Static_assert(sizeof(workspace) <= TW_WORKSPACE_BYTES, "a task must fit a thread's workspace");

typedef struct product {
    const tw_problem *problem;
    const tw_binding *bindings;
    const tw_isa *isa;
    const tw_panel_kernel *panel; /* NULL to go row by row */
    int64_t rows, cols;           /* of a task */
} product;

typedef struct task {
    const product *whole;
    workspace *room;
    tw_reader reader;
    tw_block block;
    int piece_depth, piece_units; /* the second with room for a vector of zeros */
    int64_t x_pitch;
} task;

/* ---- Where it serves ---- */

const char *tw_int8_refusal(const tw_problem *problem) {
    const tw_view *b = &problem->views[TW_B];
    if (!problem->fast) return "int8 needs precision=fast";
    if (!b->scheme.order || b->row[0] != 1 || problem->views[TW_A].scheme.order || problem->k == 0)
        return "int8 needs a plain a, and a b that is quantized along k";
    if (!tw_has_reader(b->scheme) || !tw_unpacks_to_integers(b->scheme) || b->scheme.block_cols % 16 != 0)
        return "int8 needs integer or e2m1 codes in rows, in groups of a multiple of 16, with no index";
    return tw_best_isa()->row_kernel ? NULL : "int8 needs AVX2, or Arm's dot products";
}

tw_int8_way tw_best_int8_way(const tw_problem *problem) {
    if (tw_int8_refusal(problem)) return TW_INT8_NONE;
    if (problem->batch_invariant) return TW_INT8_PANELS;
    /* With enough rows to pay for decoding, AMX in bf16 is faster still. */
    const tw_type a = problem->views[TW_A].type;
    if (tw_microkernel_at(0)->form == TW_FORM_MATRIX && problem->m >= 64 &&
        (a == TW_BF16 || a == TW_FLEX32) && !problem->exprs[TW_A].count)
        return TW_INT8_NONE;
    return problem->m < 4 ? TW_INT8_ROWS : TW_INT8_PANELS;
}

/* ---- One task ---- */

static tw_rounded rounded_at(const task *t, int64_t piece, int64_t row) {
    i8 *codes = t->room->rounded + (piece * t->block.rows + row) * t->x_pitch;
    f32 *scales = (f32 *)(codes + t->piece_depth);
    return (tw_rounded){codes, scales, scales + t->piece_units};
}

static void round_stretch(const task *t, int64_t first, int64_t end) {
    const product *whole = t->whole;
    for (int64_t row = 0; row < t->block.rows; row++)
        for (int64_t k = first; k < end; k += TW_PIECE) {
            const int64_t count = tw_min(TW_PIECE, end - k), padded = tw_round_up(count, TW_CHUNK);
            tw_cpu_prologue(whole->problem, whole->bindings, TW_A,
                            (tw_block){t->block.batch, t->block.row + row, k, 1, count, false},
                            t->room->values, 0);
            memset(t->room->values + count, 0, (size_t)(padded - count) * sizeof(f32));
            for (int64_t at = 0; at < padded; at += t->piece_depth)
                whole->isa->row_kernel->round(t->room->values + at, (int)tw_min(t->piece_depth, padded - at),
                                              t->reader.unit,
                                              rounded_at(t, (k + at - first) / t->piece_depth, row));
        }
}

/* Unpacks a piece's scales, and finds its codes. */
static tw_code_run open_piece(const task *t, int64_t line, int64_t k, const tw_byte_product *work,
                              tw_piece *piece) {
    const product *whole = t->whole;
    const bool is_signed = work->greatest == 255 && (!whole->panel || whole->panel->is_signed);
    const int row = (int)(t->block.col + line);
    whole->isa->decoder->unpack_scales(&t->reader, row, (int)k, work->depth, piece);
    whole->isa->decoder->to_offsets(&t->reader, work->depth, is_signed, piece);
    return tw_codes_from(&t->reader, row, (int)k, is_signed, whole->panel ? whole->panel->lines : 2);
}

static void multiply_row(const task *t, int64_t line, int64_t k, tw_byte_product *work) {
    tw_piece *piece = t->room->pieces;
    const tw_code_run run = open_piece(t, line, k, work, piece);
    work->scales = piece->scales, work->offsets = piece->leasts;
    t->whole->isa->row_kernel->multiply(&t->reader, &run, work);
}

/* Lines past the block's edge repeat its last, and their sums are not kept. */
static void multiply_panel(const task *t, int64_t line, int64_t k, tw_byte_product *work) {
    workspace *room = t->room;
    const int64_t lines = t->whole->panel->lines, units = work->depth / work->unit;
    for (int64_t i = 0; i < lines; i++) {
        const tw_code_run run = open_piece(t, tw_min(line + i, t->block.cols - 1), k, work, &room->pieces[i]);
        t->whole->isa->decoder->unpack_codes(&t->reader, &run, work->depth, &room->pieces[i]);
    }
    void *const from[] = {room->pieces->codes, room->pieces->scales, room->pieces->leasts};
    void *const to[] = {room->panel_codes, room->panel_scales, room->panel_offsets};
    for (int i = 0; i < 3; i++)
        t->whole->isa->elementwise->transpose((tw_rows){to[i], 4 * lines},
                                              (tw_rows){from[i], sizeof(tw_piece)}, lines,
                                              i ? units : work->depth / 4, 4);
    work->codes = room->panel_codes, work->scales = room->panel_scales, work->offsets = room->panel_offsets;
    t->whole->panel->multiply(work);
}

static void multiply_stretch(const task *t, int64_t first, int64_t end) {
    const tw_panel_kernel *panel = t->whole->panel;
    tw_byte_product work = {.greatest = tw_greatest_code(t->reader.scheme),
                            .unit = t->reader.unit,
                            .rows = t->block.rows,
                            .x_pitch = t->x_pitch,
                            .sums_pitch = SUMS_PITCH};
    for (int64_t line = 0; line < t->block.cols; line += panel ? panel->lines : 1)
        for (int64_t k = first, piece = 0; k < end; k += t->piece_depth, piece++) {
            work.depth = (int)tw_round_up(tw_min(t->piece_depth, end - k), TW_CHUNK);
            work.x = rounded_at(t, piece, 0);
            work.sums = t->room->sums + line;
            (panel ? multiply_panel : multiply_row)(t, line, k, &work);
        }
}

static void multiply_task(const void *context, int64_t index, char *memory) {
    const product *whole = context;
    const tw_problem *problem = whole->problem;
    const tw_view *b = &problem->views[TW_B];
    const int64_t across = tw_ceil_div(problem->n, whole->cols), down = tw_ceil_div(problem->m, whole->rows);
    const int64_t batch = index / across / down, row = index / across % down * whole->rows,
                  col = index % across * whole->cols;
    const tw_address address = whole->bindings[TW_B].address;
    u8 *weights = (u8 *)address.buffer + address.offset +
                  tw_offset(batch, TW_BATCH_AXES, problem->batch_axes, b->batch);
    task t = {.whole = whole,
              .room = (workspace *)memory,
              .reader = tw_reader_of(open_quantized(b->scheme, weights, (int)problem->n, (int)problem->k)),
              .block = {batch, row, col, tw_min(whole->rows, problem->m - row),
                        tw_min(whole->cols, problem->n - col), false},
              .piece_depth = whole->panel ? PANEL_DEPTH : TW_PIECE};
    t.piece_units = t.piece_depth / t.reader.unit + 8;
    t.x_pitch = t.piece_depth + 2 * (int64_t)sizeof(f32) * t.piece_units;
    for (int64_t i = 0; i < t.block.rows; i++)
        memset(t.room->sums + i * SUMS_PITCH, 0, (size_t)tw_round_up(t.block.cols, MOST_LINES) * sizeof(f32));
    const int64_t stretch = ROUNDED_COLUMNS / t.block.rows / t.piece_depth * t.piece_depth;
    for (int64_t k = 0; k < problem->k; k += stretch) {
        round_stretch(&t, k, tw_min(k + stretch, problem->k));
        multiply_stretch(&t, k, tw_min(k + stretch, problem->k));
    }
    tw_cpu_finish(problem, whole->bindings, t.block, t.room->sums, SUMS_PITCH);
}

/* Each sum's terms are added in the order of k, however the tasks are cut. */
tw_status tw_multiply_in_int8(const tw_problem *problem, const tw_binding *bindings, tw_int8_way way) {
    enum { PRODUCTS_A_THREAD = 1 << 17 };
    product whole = {problem, bindings, tw_best_isa(), .panel = tw_best_isa()->panel_kernel};
    /* The row loops have no form for planes whose scale changes within a chunk. */
    if (way == TW_INT8_ROWS && problem->views[TW_B].scheme.block_cols % TW_CHUNK == 0) whole.panel = NULL;
    const int64_t down = tw_ceil_div(problem->m, whole.panel ? MOST_ROWS : ROUNDED_COLUMNS / TW_PIECE);
    const double products =
        (double)problem->batches * (double)problem->m * (double)problem->n * (double)problem->k;
    const int threads = (int)fmin(tw_thread_count(), 1 + products / PRODUCTS_A_THREAD);
    const int64_t others = problem->batches * down,
                  shares = tw_ceil_div(problem->m < 16 && threads > 1 ? 2 * threads : threads, others);
    whole.rows = tw_round_up(tw_ceil_div(problem->m, down), 8);
    whole.cols = tw_round_up(tw_ceil_div(problem->n, tw_round_up(tw_ceil_div(problem->n, MOST_COLS), shares)),
                             MOST_LINES);
    const int64_t tasks =
        problem->batches * tw_ceil_div(problem->m, whole.rows) * tw_ceil_div(problem->n, whole.cols);
    return tw_run_tasks(threads, tasks, multiply_task, &whole);
}
