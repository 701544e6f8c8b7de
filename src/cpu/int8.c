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

enum { MOST_ROWS = 256, MOST_COLS = TW_SUMS_PITCH - 16, MOST_LINES = 32, ROUNDED_COLUMNS = 256 << 10 };

typedef struct workspace {
    int64_t kept; /* from 1: the rows that `rounded` holds whole, as the thread's last task left them */
    tw_units units[MOST_LINES];
    f32 scales[MOST_LINES * TW_PIECE_UNITS], offsets[MOST_LINES * TW_PIECE_UNITS]; /* the same, transposed */
    f32 values[TW_PIECE], sums[MOST_ROWS * TW_SUMS_PITCH];
    i8 rounded[2 * ROUNDED_COLUMNS]; /* [piece][row]: codes, scales and sums */
} workspace;

_Static_assert(sizeof(workspace) <= TW_WORKSPACE_BYTES, "a task must fit a thread's workspace");

typedef struct product {
    const tw_problem *problem;
    const tw_binding *bindings;
    const tw_byte_kernel *kernel;
    int64_t rows, cols; /* of a task */
    int piece_depth;
} product;

typedef struct task {
    const product *whole;
    workspace *room;
    tw_reader reader;
    tw_area block;
    int piece_units; /* with room for a vector of zeros */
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
    f32 *scales = (f32 *)(codes + t->whole->piece_depth);
    return (tw_rounded){codes, scales, scales + t->piece_units};
}

static void round_stretch(const task *t, int64_t first, int64_t end) {
    const product *whole = t->whole;
    for (int64_t row = 0; row < t->block.rows; row++)
        for (int64_t k = first; k < end; k += TW_PIECE) {
            const int64_t count = tw_min(TW_PIECE, end - k), padded = tw_round_up(count, TW_CHUNK);
            tw_cpu_prologue(whole->problem, whole->bindings, TW_A,
                            (tw_area){t->block.batch, t->block.row + row, k, 1, count, false},
                            t->room->values, 0);
            memset(t->room->values + count, 0, (size_t)(padded - count) * sizeof(f32));
            for (int64_t at = 0; at < padded; at += t->whole->piece_depth)
                whole->kernel->round(t->room->values + at, (int)tw_min(t->whole->piece_depth, padded - at),
                                     t->reader.unit,
                                     rounded_at(t, (k + at - first) / t->whole->piece_depth, row));
        }
}

/* Lines past the last repeat it, and their sums are not kept. */
static void read_units(const task *t, tw_byte_tile *tile) {
    const tw_isa *isa = tw_best_isa();
    const tw_byte_kernel *kernel = t->whole->kernel;
    workspace *room = t->room;
    for (int i = 0; i < kernel->lines; i++)
        isa->decoder->read_units(&t->reader, tile->line + (int)tw_min(i, tile->lines - 1), tile->start,
                                 tile->depth, kernel->is_signed && t->reader.scheme.bits == 8,
                                 &room->units[i]);
    tile->scales = room->units->scales, tile->offsets = room->units->offsets;
    if (kernel->lines == 1) return;
    f32 *const from[] = {room->units->scales, room->units->offsets}, *const to[] = {room->scales,
                                                                                    room->offsets};
    for (int i = 0; i < 2; i++)
        isa->elementwise->transpose((tw_rows){(char *)to[i], 4 * kernel->lines},
                                    (tw_rows){(char *)from[i], sizeof(tw_units)}, kernel->lines,
                                    tile->depth / t->reader.unit, 4);
    tile->scales = room->scales, tile->offsets = room->offsets;
}

static void multiply_stretch(const task *t, int64_t first, int64_t end) {
    const tw_byte_kernel *kernel = t->whole->kernel;
    const int piece_depth = t->whole->piece_depth;
    tw_byte_tile tile = {.reader = &t->reader, .rows = t->block.rows, .x_pitch = t->x_pitch};
    for (int64_t line = 0; line < t->block.cols; line += kernel->lines)
        for (int64_t k = first, piece = 0; k < end; k += piece_depth, piece++) {
            tile.line = (int)(t->block.col + line),
            tile.lines = (int)tw_min(kernel->lines, t->block.cols - line);
            tile.start = (int)k, tile.depth = (int)tw_round_up(tw_min(piece_depth, end - k), TW_CHUNK);
            tile.x = rounded_at(t, piece, 0);
            tile.sums = t->room->sums + line;
            read_units(t, &tile);
            kernel->multiply(&tile);
        }
}

static void multiply_task(const void *context, int64_t index, char *memory) {
    const product *whole = context;
    const tw_problem *problem = whole->problem;
    const tw_view *b = &problem->views[TW_B];
    const int64_t across = tw_ceil_div(problem->n, whole->cols), down = tw_ceil_div(problem->m, whole->rows);
    const int64_t batch = index / across / down, row = index / across % down * whole->rows,
                  col = index % across * whole->cols;
    u8 *weights = (u8 *)tw_batch_address(problem, whole->bindings, TW_B, batch);
    task t = {.whole = whole,
              .room = (workspace *)memory,
              .reader = tw_reader_of(open_quantized(b->scheme, weights, (int)problem->n, (int)problem->k)),
              .block = {batch, row, col, tw_min(whole->rows, problem->m - row),
                        tw_min(whole->cols, problem->n - col), false}};
    t.piece_units = whole->piece_depth / t.reader.unit + 8;
    t.x_pitch = whole->piece_depth + 2 * (int64_t)sizeof(f32) * t.piece_units;
    for (int64_t i = 0; i < t.block.rows; i++)
        memset(t.room->sums + i * TW_SUMS_PITCH, 0,
               (size_t)tw_round_up(t.block.cols, MOST_LINES) * sizeof(f32));
    const int64_t stretch = ROUNDED_COLUMNS / t.block.rows / whole->piece_depth * whole->piece_depth;
    for (int64_t k = 0; k < problem->k; k += stretch) {
        if (t.room->kept != index / across + 1) round_stretch(&t, k, tw_min(k + stretch, problem->k));
        multiply_stretch(&t, k, tw_min(k + stretch, problem->k));
    }
    t.room->kept = problem->k <= stretch ? index / across + 1 : 0;
    tw_cpu_finish(problem, whole->bindings, t.block, t.room->sums, TW_SUMS_PITCH);
}

/* Each sum's terms are added in the order of k, however the tasks are cut. */
tw_status tw_multiply_in_int8(const tw_problem *problem, const tw_binding *bindings, tw_int8_way way) {
    enum { PRODUCTS_A_THREAD = 1 << 17 };
    /* The row kernel has no form for planes whose scale changes within a chunk. */
    const bool by_rows = way == TW_INT8_ROWS && problem->views[TW_B].scheme.block_cols % TW_CHUNK == 0;
    product whole = {problem, bindings,
                     .kernel = by_rows ? tw_best_isa()->row_kernel : tw_best_isa()->panel_kernel};
    const int64_t down = tw_ceil_div(problem->m, by_rows ? ROUNDED_COLUMNS / TW_PIECE : MOST_ROWS);
    const double products =
        (double)problem->batches * (double)problem->m * (double)problem->n * (double)problem->k;
    const int threads = (int)fmin(tw_thread_count(), 1 + products / PRODUCTS_A_THREAD);
    const int64_t others = problem->batches * down,
                  shares = tw_ceil_div(problem->m < 16 && threads > 1 ? 2 * threads : threads, others);
    whole.rows = tw_round_up(tw_ceil_div(problem->m, down), 8);
    whole.piece_depth = (int)tw_min(TW_PIECE, ROUNDED_COLUMNS / whole.rows & -1024);
    whole.cols = tw_round_up(tw_ceil_div(problem->n, tw_round_up(tw_ceil_div(problem->n, MOST_COLS), shares)),
                             MOST_LINES);
    const int64_t tasks =
        problem->batches * tw_ceil_div(problem->m, whole.rows) * tw_ceil_div(problem->n, whole.cols);
    return tw_run_tasks(threads, tasks, multiply_task, &whole);
}
