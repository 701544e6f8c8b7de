/* The routine for a few rows, whose time is that of reading B. It needs no matrix unit and no shuffle.
 *
 * A block's threads are a grid over n and k. Each element of B goes to one thread's registers, and meets all
 * the rows of A, which wait in shared memory. Last, the threads along k add their sums in a fixed order. */
#include "few_rows/weights.h"
#include "groups/tiles.h"

FEW_ROWS_CONTRACT(CHECK_DEFINED)
#define THREADS (N_LANES * K_LANES)
enum { BLOCK_N = N_LANES * COLS, BLOCK_K = K_LANES * DEPTH };
/* Any gate has the second half of the threads along n. */
enum { B_LANES = N_LANES / B_OPERANDS, OUT_COLS = B_LANES * COLS };

FN int n_lane(void) {
    return (u32)thread_id() % NEIGHBOURS + (u32)thread_id() / (NEIGHBOURS * K_LANES) * NEIGHBOURS;
}
FN int k_lane(void) { return (u32)thread_id() / NEIGHBOURS % K_LANES; }

/* ---- One step's loads ---- */

enum { A_VECTORS = ROWS * BLOCK_K / A_VECTOR, A_LOADS = (A_VECTORS + THREADS - 1) / THREADS };
enum { N_VECTOR = B_ALONG_K ? 1 : B_VECTOR, K_VECTOR = B_ALONG_K ? B_VECTOR : 1 };

typedef struct share {
    u32 a[A_LOADS][WORDS(A_TYPE, A_VECTOR)];
    vector b[DEPTH / K_VECTOR][COLS / N_VECTOR];
} share;

/* The row, and the k within the step, of a thread's load i of A. The last may be past the rows. */
FN int a_row(int i) { return (u32)(i * THREADS + thread_id()) / (BLOCK_K / A_VECTOR); }
FN int a_col(int i) { return (u32)(i * THREADS + thread_id()) % (BLOCK_K / A_VECTOR) * A_VECTOR; }
FN bool has_a_load(int i) { return (i + 1) * THREADS <= A_VECTORS || a_row(i) < ROWS; }

/* Where a thread's vector [i][j] of B starts. Past n's edge it reads column 0, whose sums are not stored. */
FN int b_k(int first_k, int i) {
    const deal by = K_DEAL;
    return first_k + first_dealt(by, k_lane()) + dealt_offset(by, i * K_VECTOR);
}
FN int b_n(const problem *p, tile at, int j) {
    const deal by = N_DEAL;
    const int n = at.col + first_dealt(by, GATE_SLOT ? (u32)n_lane() % B_LANES : n_lane()) +
                  dealt_offset(by, j * N_VECTOR);
    return n < p->shape->n ? n : 0;
}

/* Past k's edge all is zeros, which as codes and scales give finite weights. */
FN void fetch(const problem *p, tile at, int first_k, share *to) {
    UNROLLED(i, A_LOADS) {
        const int row = at.row + a_row(i), col = first_k + a_col(i);
        const i64 offset = batch_offset(p, SLOT_A, at.batch) + row_offset(p, SLOT_A, A_FORM, row) +
                           col_offset(p, SLOT_A, A_FORM, col);
        UNROLLED(word, WORDS(A_TYPE, A_VECTOR)) to->a[i][word] = 0;
        if (has_a_load(i) && row < end_of(p, at) && col < p->shape->k)
            load_global(to->a[i], p->data[SLOT_A] + offset * TYPE_BYTES(A_TYPE),
                        A_VECTOR * TYPE_BYTES(A_TYPE));
    }
    UNROLLED(i, DEPTH / K_VECTOR) {
        const vector zeros = {0};
        UNROLLED(j, COLS / N_VECTOR) to->b[i][j] = zeros;
        if (b_k(first_k, i) >= p->shape->k) continue;
        UNROLLED(j, COLS / N_VECTOR) load_vector(p, at.batch, b_n(p, at, j), b_k(first_k, i), &to->b[i][j]);
    }
}

/* ---- The product ---- */

/* The bytes to an element of A's stage, which has the type of the sums. A gap after each vector's k moves
 * threads' reads to other banks. Two k with no bit in common may be placed apart, and their offsets added. */
FN int staged(int row, u32 k) {
    const u32 index = row * BLOCK_K + k;
    return (index + index / K_VECTOR * PIECE_GAP) * sizeof(sum);
}

FN void deposit(SHARED u8 *arena, const share *held) {
    const int run = smaller(A_VECTOR, WIDEST_ACCESS / sizeof(sum));
    SHARED u8 *own = arena + staged(0, thread_id() * A_VECTOR);
    UNROLLED(i, A_LOADS) {
        UNROLLED(j, A_VECTOR / run) {
            sum values[WIDEST_ACCESS / 4];
            UNROLLED(e, run) values[e] = decode_sum(A_TYPE, get_code(held->a[i], A_TYPE, j * run + e));
            if (has_a_load(i)) store_sums(own + staged(0, i * THREADS * A_VECTOR + j * run), values, run);
        }
    }
}

enum { STRETCH = 256 }; /* multiply-adds between looks at where k ends */

FN void multiply(const problem *p, tile at, int first_k, SHARED u8 *arena, share *held,
                 sum sums[ROWS][COLS]) {
    const deal by = K_DEAL;
    const int run = smaller(by.run, WIDEST_ACCESS / sizeof(sum));
    const SHARED u8 *own = arena + staged(0, first_dealt(by, k_lane()));
    UNROLLED(i, DEPTH / K_VECTOR) {
        UNROLLED(j, COLS / N_VECTOR) open_vector(p, at.batch, b_n(p, at, j), b_k(first_k, i), &held->b[i][j]);
    }
    UNROLLED(i, DEPTH / run) {
        const int first = i * run;
        /* The branch also keeps a compiler from starting so much early that it runs out of registers. */
        if (i > 0 && first * ROWS * COLS % STRETCH == 0 && first_k + dealt_offset(by, first) >= p->shape->k)
            return;
        sum weights[WIDEST_ACCESS / 4][COLS];
        UNROLLED(e, run) {
            UNROLLED(col, COLS)
                weights[e][col] = weight_of(p, arena, &held->b[(first + e) / K_VECTOR][col / N_VECTOR],
                                            (B_ALONG_K ? first + e : col) % B_VECTOR);
        }
        UNROLLED(row, ROWS) {
            sum a[WIDEST_ACCESS / 4];
            load_sums(a, own + staged(row, dealt_offset(by, first)), run);
            UNROLLED(e, run) {
                UNROLLED(col, COLS) sums[row][col] = multiply_add(a[e], weights[e][col], sums[row][col]);
            }
        }
    }
}

/* With one step even for k = 0, no barrier is conditional. */
FN void sum_run(const problem *p, tile at, slice run, SHARED u8 *arena, sum sums[ROWS][COLS]) {
    share held, next;
    UNROLLED(row, ROWS)
        UNROLLED(col, COLS) sums[row][col] = 0;
    if (PREFETCHES) fetch(p, at, run.first * BLOCK_K, &next);
    int step = 0;
    do {
        const int first_k = (run.first + step) * BLOCK_K;
        if (PREFETCHES) held = next;
        if (!PREFETCHES) fetch(p, at, first_k, &held);
        deposit(arena, &held);
        step++;
        if (PREFETCHES && step < run.steps) fetch(p, at, first_k + BLOCK_K, &next);
        sync_block();
        multiply(p, at, first_k, arena, &held, sums);
        sync_block();
    } while (step < run.steps);
}

/* ---- The sum over threads ---- */

enum { OUTPUTS_IN_TILE = ROWS * BLOCK_N, AT_ONCE = 16 };

FN SHARED u8 *partial(SHARED u8 *arena, int lane, int output) {
    return arena + (lane * SUM_PITCH + output) * sizeof(sum);
}

/* Adds `count` lanes' sums of one output. */
FN sum add_lanes(SHARED u8 *arena, int output, int first, int stride, int count) {
    sum total = 0, term;
    UNROLLED(i, count) {
        load_sums(&term, partial(arena, first + i * stride, output), 1);
        total = add_sums(total, term);
    }
    return total;
}

FN void finish_tile(const problem *p, tile at, SHARED u8 *arena, sum sums[ROWS][COLS]) {
    enum { TEAMS = K_LANES <= AT_ONCE ? 1 : K_LANES <= AT_ONCE * AT_ONCE ? K_LANES / AT_ONCE : 2 * AT_ONCE };
    UNROLLED(row, ROWS) {
        UNROLLED(col, COLS)
            store_sums(partial(arena, k_lane(), row * BLOCK_N + col * N_LANES + n_lane()), &sums[row][col],
                       1);
    }
    sync_block();
    if (TEAMS > 1) {
        for (u32 i = thread_id(); i < TEAMS * OUTPUTS_IN_TILE; i += THREADS) {
            const int team = i / OUTPUTS_IN_TILE, output = i % OUTPUTS_IN_TILE;
            const sum total = add_lanes(arena, output, team, TEAMS, K_LANES / TEAMS);
            store_sums(partial(arena, team, output), &total, 1);
        }
        sync_block();
    }
    ROLLED(turn, (OUTPUTS_IN_TILE + THREADS - 1) / THREADS) {
        const deal by = N_DEAL;
        const u32 output = turn * THREADS + thread_id(), in_row = output % BLOCK_N;
        if (output >= OUTPUTS_IN_TILE) break;
        if (in_row % N_LANES >= B_LANES) continue;
        sum totals[B_OPERANDS];
        UNROLLED(i, B_OPERANDS)
            totals[i] = add_lanes(arena, output + i * B_LANES, 0, 1, TEAMS > 1 ? TEAMS : K_LANES);
        const int col = first_dealt(by, in_row % N_LANES) + dealt_offset(by, in_row / N_LANES);
        finish_tile_run(p, at, at.row + output / BLOCK_N, at.col + col, totals, totals + B_OPERANDS - 1);
    }
}

KERNEL(THREADS, RESIDENT) few_rows(PROBLEM_PARAMETERS) {
    SHARED_ARENA(whole);
    SHARED u8 *const arena = whole + LEVEL_BYTES;
    OPEN_PROBLEM(p);
    await_routes(p);
    tile at = find_tile(p, block_id(0), ROWS, OUT_COLS);
    const problem source = with_gate(p, n_lane() >= B_LANES);
    slice rest = slice_of(p, at, 0);
    pass_over_blank(p, &at, &rest, ROWS, OUT_COLS, BLOCK_K, THREADS);
    prepare_weights(arena);
    await_inputs(p);
    sum totals[ROWS][COLS], sums[ROWS][COLS];
    UNROLLED(row, ROWS)
        UNROLLED(col, COLS) totals[row][col] = 0;
    do {
        sum_run(&source, at, IN_RUNS ? take_run(p, &rest) : rest, arena, sums);
        UNROLLED(row, ROWS) {
            UNROLLED(col, COLS)
                totals[row][col] = IN_RUNS ? add_sums(totals[row][col], sums[row][col]) : sums[row][col];
        }
    } while (IN_RUNS && rest.steps > 0);
    admit_later_kernels();
    finish_tile(p, at, arena, totals);
    end_pass(p);
}
