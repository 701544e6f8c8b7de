/* Quantized weights times activations that are rounded to bytes, which `fast` allows. For one task:
 *
 *     for each stretch of k
 *         round its rows of activations               stay in L2
 *         for each few rows or panel of weights
 *             for each piece: unpack, and multiply    in L1
 *     finish
 */
#include <string.h>

#include "cpu/block.h"
#include "cpu/quantized.h"
#include "cpu/runs.h"

enum { MOST_ROWS = 256, MOST_COLS = TW_SUMS_PITCH - 16, MOST_LINES = 32, ROUNDED_COLUMNS = 256 << 10 };

typedef struct workspace {
    tw_workspace_head head; /* its `kept` names the band of rows that `rounded` still holds whole, or 0 */
    tw_units units[MOST_LINES];
    f32 scales[MOST_LINES * TW_PIECE_UNITS], offsets[MOST_LINES * TW_PIECE_UNITS]; /* the same, transposed */
    f32 values[TW_PIECE], sums[MOST_ROWS * TW_SUMS_PITCH];
    f32 of_runs[MOST_ROWS * TW_SUMS_PITCH]; /* in a long sum, `sums` has only the current run */
    f32 of_gate[MOST_ROWS * TW_SUMS_PITCH];
    i8 rounded[2 * ROUNDED_COLUMNS]; /* [piece][row]: codes, scales and sums */
} workspace;

_Static_assert(sizeof(workspace) <= TW_WORKSPACE_BYTES, "a task must fit a thread's workspace");

typedef struct product {
    const tw_problem *problem;
    const tw_binding *bindings;
    const tw_byte_kernel *kernel;
    int64_t piece, stretch; /* columns */
} product;

typedef struct task {
    const product *whole;
    workspace *room;
    tw_reader reader;
    tw_area block;
} task;

/* ---- Where it serves ---- */

/* The `int8` key: weights are left to another routine, or multiplied along their rows, or in panels. */
enum { AS_FLOATS, BY_ROWS, IN_PANELS };

static const char *refusal_of(const tw_problem *problem) {
    const tw_view *b = &problem->views[TW_B];
    if (!problem->fast) return "int8 needs precision=fast";
    if (!b->scheme.order || b->row[0] != 1 || problem->views[TW_A].scheme.order || problem->k == 0)
        return "int8 needs a plain a, and a b that is quantized along k";
    if (!tw_form_of(b->scheme) || !tw_unpacks_to_integers(b->scheme) || b->scheme.block_cols % 16 != 0)
        return "int8 needs integer, e2m1 or IQ4 codes in rows, in groups of a multiple of 16, with no index";
    return tw_best_isa()->row_kernel ? NULL : "int8 needs AVX2, or Arm's dot products";
}

static int best_way(const tw_problem *problem) {
    enum { ROWS_FOR_PANELS = 4, ROWS_FOR_AMX = 64 };
    if (refusal_of(problem)) return AS_FLOATS;
    if (problem->batch_invariant) return IN_PANELS;
    /* With enough rows to pay for decoding, AMX in bf16 is faster still. */
    const tw_type a = problem->views[TW_A].type;
    if (tw_microkernel_at(0)->form == TW_FORM_MATRIX && problem->m >= ROWS_FOR_AMX &&
        (a == TW_BF16 || a == TW_FLEX32) && !problem->exprs[TW_A].count &&
        tw_ask_to_use(tw_microkernel_at(0)))
        return AS_FLOATS;
    return problem->m < ROWS_FOR_PANELS ? BY_ROWS : IN_PANELS;
}

static bool claim(tw_cpu_step *step) {
    const int way = tw_cpu_count_keys(&step->forced) ? step->forced.int8 : best_way(&step->problem);
    if (way <= AS_FLOATS) return false;
    step->forced.int8 = way;
    return true;
}

/* There is no estimate. The way that was claimed ranks first, and the others follow for the tuner. */
static bool decide(tw_cpu_search *search) {
    const tw_problem *problem = &search->step->problem;
    const char *refusal = refusal_of(problem);
    TW_REQUIRE(search, tw_cpu_count_keys(&search->forced) == 1, "int8 takes no other key");
    TW_REQUIRE(search, !refusal, "%s", refusal);
    const int ways[] = {search->forced.int8, search->forced.int8 == BY_ROWS ? IN_PANELS : BY_ROWS, AS_FLOATS};
    const int rank = tw_next_index(&search->odometer, problem->batch_invariant ? 1 : (int)TW_COUNT(ways));
    search->made.int8 = ways[rank];
    search->layout.cycles = rank, search->layout.blueprint = search->made;
    return true;
}

static void explain(const tw_cpu_layout *layout, tw_text *text) {
    tw_print(text, "A is rounded to bytes, with a scale for each 32, and multiplied by B's codes %s.\n",
             layout->blueprint.int8 == BY_ROWS ? "along their rows" : "in panels");
}

/* ---- One task ---- */

/* Bytes of one row's scales in a piece, with room for a vector of zeros. Its sums take as many. */
static int64_t scale_bytes(const task *t) { return (t->whole->piece / t->reader.unit + 8) * 4; }
static int64_t rounded_pitch(const task *t) { return t->whole->piece + 2 * scale_bytes(t); }

static tw_rounded rounded_at(const task *t, int64_t piece, int64_t row) {
    i8 *codes = t->room->rounded + (piece * t->block.rows + row) * rounded_pitch(t);
    i8 *scales = codes + t->whole->piece;
    return (tw_rounded){codes, (f32 *)scales, (f32 *)(scales + scale_bytes(t))};
}

static void round_stretch(const task *t, int64_t first, int64_t end) {
    const product *whole = t->whole;
    f32 *values = t->room->values;
    for (int64_t row = 0; row < t->block.rows; row++)
        for (int64_t k = first, piece = 0; k < end; k += whole->piece, piece++) {
            const int64_t count = tw_min(whole->piece, end - k), padded = tw_round_up(count, TW_CHUNK);
            const int64_t own = t->block.list ? t->block.list[row] : t->block.row + row;
            const tw_area area = {t->block.batch, own, k, 1, .cols = count};
            tw_cpu_prologue(whole->problem, whole->bindings, TW_A, area, values, 0);
            memset(values + count, 0, (size_t)(padded - count) * sizeof(f32));
            whole->kernel->round(values, (int)padded, t->reader.unit, rounded_at(t, piece, row));
        }
}

/* Gives the tile its scales and offsets. Lines past the last have any, and their sums are not kept. */
static void read_units(const task *t, tw_byte_tile *tile) {
    const tw_isa *isa = tw_best_isa();
    const int lines = t->whole->kernel->lines;
    const bool is_signed = t->whole->kernel->is_signed && tw_unpacked_bits(t->reader.scheme) == 8;
    tw_units *units = t->room->units;
    isa->decoder->read_units(&t->reader, tile->line, tile->lines, tile->start, tile->depth, is_signed, units);
    tile->units = units;
    if (t->whole->kernel == isa->row_kernel) return;
    const int64_t count = tile->depth / t->reader.unit;
    isa->elementwise->transpose((tw_rows){(char *)t->room->scales, 4 * lines},
                                (tw_rows){(char *)units->scales, sizeof *units}, lines, count, 4);
    isa->elementwise->transpose((tw_rows){(char *)t->room->offsets, 4 * lines},
                                (tw_rows){(char *)units->offsets, sizeof *units}, lines, count, 4);
    tile->scales = t->room->scales, tile->offsets = t->room->offsets;
}

static tw_rows rows_at(f32 *sums) { return (tw_rows){(char *)sums, TW_SUMS_PITCH * sizeof(f32)}; }

static void multiply_stretch(const task *t, int64_t first, int64_t end) {
    const product *whole = t->whole;
    tw_byte_tile tile = {.reader = &t->reader, .rows = t->block.rows, .x_pitch = rounded_pitch(t)};
    const tw_rounded x = rounded_at(t, 0, 0);
    const bool in_runs = whole->problem->k > TW_LONGEST_RUN;
    for (int64_t line = 0; line < t->block.cols; line += whole->kernel->lines) {
        tile.line = (int)(t->block.col + line);
        tile.lines = (int)tw_min(whole->kernel->lines, t->block.cols - line);
        tile.sums = t->room->sums + line;
        tile.x = x;
        for (int64_t k = first; k < end; k += whole->piece) {
            tile.start = (int)k, tile.depth = (int)tw_round_up(tw_min(whole->piece, end - k), TW_CHUNK);
            read_units(t, &tile);
            whole->kernel->multiply(&tile);
            tile.x = tw_rounded_after(tile.x, tile.rows * tile.x_pitch);
            const int64_t done = k + whole->piece;
            if (in_runs && (done >= whole->problem->k || done % TW_LONGEST_RUN == 0))
                tw_end_run(TW_F32, rows_at(t->room->of_runs + line), rows_at(tile.sums), tile.rows,
                           tile.lines, k < TW_LONGEST_RUN);
        }
    }
}

/* Multiplies the task's rows by B or the gate, and gives their sums. `band` names those rows. */
static f32 *multiply_by(task *t, int slot, int64_t band) {
    const product *whole = t->whole;
    const tw_problem *problem = whole->problem;
    u8 *weights = (u8 *)tw_batch_address(problem, whole->bindings, slot, t->block.batch);
    t->reader =
        tw_reader_of(open_quantized(problem->views[slot].scheme, weights, (int)problem->n, (int)problem->k));
    for (int64_t i = 0; i < t->block.rows; i++)
        memset(t->room->sums + i * TW_SUMS_PITCH, 0,
               (size_t)tw_round_up(t->block.cols, MOST_LINES) * sizeof(f32));
    for (int64_t k = 0; k < problem->k; k += whole->stretch) {
        const int64_t end = tw_min(k + whole->stretch, problem->k);
        if (tw_must_stop((char *)t->room, t->block.rows * t->block.cols * (end - k), NULL)) return NULL;
        if (t->room->head.kept != band) round_stretch(t, k, end);
        multiply_stretch(t, k, end);
    }
    t->room->head.kept = problem->k <= whole->stretch ? band : 0;
    return problem->k > TW_LONGEST_RUN ? t->room->of_runs : t->room->sums;
}

/* The row kernel has no form for planes whose scale changes within a chunk. */
static bool goes_by_rows(const tw_cpu_call *call) {
    const int group = call->step->problem.views[TW_B].scheme.block_cols;
    return call->layout->blueprint.int8 == BY_ROWS && group % TW_CHUNK == 0;
}

static product product_of(const tw_cpu_call *call) {
    const tw_isa *isa = tw_best_isa();
    product whole = {&call->step->problem, call->bindings,
                     .kernel = goes_by_rows(call) ? isa->row_kernel : isa->panel_kernel};
    whole.piece = TW_PIECE; /* a power of two, so that a run is whole pieces */
    while (whole.piece * call->rows.size > ROUNDED_COLUMNS) whole.piece /= 2;
    whole.stretch = ROUNDED_COLUMNS / call->rows.size / whole.piece * whole.piece;
    return whole;
}

static void multiply_task(const void *context, int64_t index, char *memory) {
    const tw_cpu_call *call = context;
    const product whole = product_of(call);
    const tw_range cols = tw_take_part(&index, call->cols.count, call->cols.size, call->cols.lines);
    const int64_t band = call->first_task + index + 1;
    const tw_range rows = tw_take_part(&index, call->rows.count, call->rows.size, call->rows.lines);
    task t = {&whole, (workspace *)memory,
              .block = {call->batches.first + index, rows.first, cols.first, rows.count, .cols = cols.count}};
    if (call->list) t.block.list = call->list + rows.first, t.block.row = 0;
    if (whole.problem->gate) {
        f32 *sums = multiply_by(&t, whole.problem->gate, band);
        if (!sums) return;
        tw_best_isa()->elementwise->copy(rows_at(t.room->of_gate), rows_at(sums), rows.count, cols.count,
                                         sizeof(f32));
        t.block.gate_sums = t.room->of_gate;
    }
    const f32 *sums = multiply_by(&t, TW_B, band);
    if (sums) tw_cpu_finish(whole.problem, whole.bindings, t.block, sums, TW_SUMS_PITCH);
}

/* ---- Cutting it into tasks ---- */

/* Each sum's terms are added in the order of k, however the tasks are cut. The row kernel's bits depend on
 * where the pieces end, so it takes only as many rows as leave room for the longest. */
static void cut(tw_cpu_call *call, int64_t tasks) {
    const int64_t m = call->m, n = call->step->problem.n;
    const int64_t most = goes_by_rows(call) ? ROUNDED_COLUMNS / TW_PIECE : MOST_ROWS;
    const int64_t rows = tw_min(m, tw_round_up(tw_ceil_div(m, tw_ceil_div(m, most)), 8));
    call->rows = (tw_parts){m, rows, tw_ceil_div(m, rows)};
    const int64_t bands = call->batches.count * call->rows.count;
    const int64_t wanted = tw_ceil_div(tasks, bands);
    const int64_t cols =
        tw_round_up(tw_ceil_div(n, tw_round_up(tw_ceil_div(n, MOST_COLS), wanted)), MOST_LINES);
    call->cols = (tw_parts){n, cols, tw_ceil_div(n, cols)};
    call->tasks = bands * call->cols.count;
}

static tw_status run(const tw_cpu_step *step, const tw_cpu_layout *layout, const tw_binding *bindings,
                     void *scratch) {
    enum { PRODUCTS_A_THREAD = 1 << 16 };
    (void)scratch;
    const double products = tw_cpu_outputs(&step->problem) * (double)step->problem.k;
    const int threads = (int)fmin(tw_thread_count(), 1 + products / PRODUCTS_A_THREAD);
    tw_cpu_call call = tw_whole_call(step, layout, bindings);
    cut(&call, call.m < 16 && threads > 1 ? 2 * threads : threads);
    return tw_run_tasks(threads, call.tasks, multiply_task, &call);
}

const tw_cpu_routine tw_int8_routine = {claim, decide, run, explain, cut, multiply_task};
