/* The routine in which every warp loads and multiplies. It serves any problem on any device. */
#include "groups/tiles.h"
#include "tiled/contract.h"

TILED_CONTRACT(CHECK_DEFINED)
#define THREADS (PLANE_SIZE * WARPS_M * WARPS_N)
#define ANY_DECODED ((A_FORM | B_FORM) & IS_PACKED)
#define ANY_CONVERTED (A_TYPE != A_STAGE_TYPE || B_TYPE != B_STAGE_TYPE)

#include "tiled/loader.h"
#if USES_MMA
#include "tile/mma.h"
#elif MATRIX_K
#define MATRIX_TYPE A_STAGE_TYPE
#include "tile/matrix.h"
#else
#include "tile/fma.h"
#endif

enum { WARP_M = BLOCK_M / WARPS_M, WARP_N = BLOCK_N / WARPS_N, SUMS = TILE_SUMS(WARP_M, WARP_N) };
enum { OUT_COLS = BLOCK_N / B_OPERANDS };

FN int warp_row(void) { return (u32)thread_id() / PLANE_SIZE / WARPS_N * WARP_M; }
FN int warp_col(void) { return (u32)thread_id() / PLANE_SIZE % WARPS_N * WARP_N; }

/* ---- The product ---- */

/* The steps by which an operand's loads are ahead of the product, and the least of them among the copies. */
enum { A_LEAD = GREATER(A_STAGES - 1, 1), B_LEAD = GREATER(B_STAGES - 1, 1) };
enum { COPY_LEAD = !A_IS_ASYNC ? B_LEAD : !B_IS_ASYNC ? A_LEAD : LESSER(A_LEAD, B_LEAD) };
enum { HAS_LONE_STAGE = A_STAGES == 1 || B_STAGES == 1 };
/* A copy cannot start into a lone stage until all have read it. */
enum { A_FETCHES_LATE = A_IS_ASYNC && A_STAGES == 1, B_FETCHES_LATE = B_IS_ASYNC && B_STAGES == 1 };

/* Ends a step's loads, and waits for those of the next step to be multiplied. */
FN void await_stage(void) {
#if A_IS_ASYNC || B_IS_ASYNC
    commit_copies();
    await_copies(COPY_LEAD - 1);
#endif
    sync_block();
}

/* Plain loads start at the end of the step before. Within a step, the compiler would put them off to save
 * registers. Those for a lone stage follow the barrier, or it would lift them above the stores, into other
 * registers, and then wait for them to copy them back. */
FN void end_step(const problem *p, supply a, supply b, SHARED u8 *arena, loader *of_a, loader *of_b) {
    if (HAS_LONE_STAGE) await_stage();
    if (!A_IS_ASYNC) fetch(p, a, arena, of_a);
    if (!B_IS_ASYNC) fetch(p, b, arena, of_b);
    if (!HAS_LONE_STAGE) await_stage();
}

FN void fill_rings(const problem *p, supply a, supply b, SHARED u8 *arena, loader *of_a, loader *of_b) {
    ROLLED(i, GREATER(A_LEAD, B_LEAD)) {
        const int ahead = GREATER(A_LEAD, B_LEAD) - i;
        if (ahead <= A_LEAD) fetch(p, a, arena, of_a);
        if (ahead <= B_LEAD) fetch(p, b, arena, of_b);
        if (ahead <= A_LEAD) deposit(a, arena, of_a);
        if (ahead <= B_LEAD) deposit(b, arena, of_b);
#if A_IS_ASYNC || B_IS_ASYNC
        if (ahead > 1) commit_copies();
#endif
    }
    end_step(p, a, b, arena, of_a, of_b);
}

FN void advance_rings(const problem *p, supply a, supply b, SHARED u8 *arena, loader *of_a, loader *of_b) {
    if (HAS_LONE_STAGE) sync_block();
    if (A_FETCHES_LATE) fetch(p, a, arena, of_a);
    if (B_FETCHES_LATE) fetch(p, b, arena, of_b);
    deposit(a, arena, of_a);
    deposit(b, arena, of_b);
    end_step(p, a, b, arena, of_a, of_b);
}

typedef struct fragments {
    fragment a[TILE_A_FRAGMENTS(WARP_M)], b[TILE_B_FRAGMENTS(WARP_N)];
} fragments;

/* Fragments are loaded one multiply ahead, so the rings advance before a step's last multiply, which then
 * hides the first reads from the next stage. Past the end of k, loads bring zeros and touch no memory. */
FN void sum_slice(const problem *p, supply a, supply b, tile at, slice part, SHARED u8 *arena,
                  total *totals) {
    const tile_product product = {a.ring, b.ring};
    accumulator sums[SUMS];
    tile_clear(product, sums);
    tile_total(product, totals, sums, false);
    int steps_in_run = 0;
    int k = part.first * BLOCK_K, k_end = smaller(k + part.steps * BLOCK_K, p->shape->k);
    if (GROUPING == BY_TERMS && !at.lack) {
        const band terms = band_at(p, at.batch);
        k = terms.first, k_end = terms.end, part.steps = steps_of_terms(terms, BLOCK_K);
    }
    loader of_a, of_b;
    open_loader(p, a, at.batch, at.row, end_of(p, at), k, k_end, &of_a);
    open_loader(p, b, at.batch, at.col, p->shape->n, k, k_end, &of_b);
    fill_rings(p, a, b, arena, &of_a, &of_b);

    cursor in_a = tile_reader(product.a, warp_row()), in_b = tile_reader(product.b, warp_col());
    fragments next;
    tile_load(product.a, arena, in_a, 0, next.a);
    tile_load(product.b, arena, in_b, 0, next.b);
    /* With one step even for k = 0, no barrier is conditional. */
    ROLLED(step, GREATER(part.steps, 1)) {
        if (A_IS_ASYNC && !A_FETCHES_LATE) fetch(p, a, arena, &of_a);
        if (B_IS_ASYNC && !B_FETCHES_LATE) fetch(p, b, arena, &of_b);
        UNROLLED(i, a.k / TILE_K(A_STAGE_TYPE) - 1) {
            const fragments now = next;
            tile_load(product.a, arena, in_a, (i + 1) * TILE_K(A_STAGE_TYPE), next.a);
            tile_load(product.b, arena, in_b, (i + 1) * TILE_K(A_STAGE_TYPE), next.b);
            tile_multiply(product, sums, now.a, now.b);
        }
        advance_rings(p, a, b, arena, &of_a, &of_b);
        next_stage(&in_a, A_STAGES);
        next_stage(&in_b, B_STAGES);
        const fragments last = next;
        tile_load(product.a, arena, in_a, 0, next.a);
        tile_load(product.b, arena, in_b, 0, next.b);
        tile_multiply(product, sums, last.a, last.b);
        if (IN_RUNS && ++steps_in_run == p->shape->run_steps) {
            tile_total(product, totals, sums, true);
            tile_clear(product, sums);
            steps_in_run = 0;
        }
    }
    tile_total(product, totals, sums, IN_RUNS);
#if A_IS_ASYNC || B_IS_ASYNC
    await_copies(0);
#endif
}

/* ---- The epilogue ---- */

/* The tile's columns of the input in BIAS_SLOT wait in shared memory, since every row needs them. */
FN void stage_bias(const problem *p, tile at, int slot, int type, int form, SHARED u8 *arena) {
    for (int col = thread_id(); slot == BIAS_SLOT && col < OUT_COLS; col += THREADS) {
        u32 words[MOST_WORDS(1)];
        put_code(words, type, 0, read_input(p, slot, type, form, at.batch, 0, at.col + col));
        store_shared(arena + BIAS_START + col * TYPE_BYTES(type), words, TYPE_BYTES(type));
    }
}

FN void read_bias(const SHARED u8 *arena, int slot, int type, int col, inputs *in) {
    u32 words[MOST_WORDS(OUT_VECTOR)];
    load_shared(words, arena + BIAS_START + col * TYPE_BYTES(type), OUT_VECTOR * TYPE_BYTES(type));
    UNROLLED(e, OUT_VECTOR) in[e].codes[slot] = get_code(words, type, e);
}

/* Finishes vector number `index` of the matrix that one strip from each warp makes in the arena. */
FN void finish_vector(const problem *p, tile at, const SHARED u8 *arena, int strip, u32 index) {
    const u32 lines = STRIP_ROWS * WARPS_M, vectors = OUT_COLS / OUT_VECTOR;
    const int line = OUT_ALONG_M ? index % lines : index / vectors;
    const int in_tile = (OUT_ALONG_M ? index / lines : index % vectors) * OUT_VECTOR;
    const int sorted = at.row + line / STRIP_ROWS * WARP_M + strip * STRIP_ROWS + line % STRIP_ROWS;
    const int col = at.col + in_tile;
    if (sorted >= end_of(p, at) || col >= p->shape->n) return;
    const int row = result_row(p, sorted);
    sum sums[B_OPERANDS][OUT_VECTOR];
    UNROLLED(i, B_OPERANDS) {
        load_sums(sums[i], arena + line * STRIP_PITCH + (i * OUT_COLS + in_tile) * sizeof(sum), OUT_VECTOR);
        /* The zeros that pad k turn -0 into 0. Adding one more makes that so whether or not k was padded. */
        UNROLLED(e, OUT_VECTOR) sums[i][e] = add_sums(sums[i][e], 0);
    }
    inputs in[OUT_VECTOR];
    give_gates(in, sums[B_OPERANDS - 1], OUT_VECTOR);
#define READ_INPUT(slot, type, form)                                                                         \
    if (slot == BIAS_SLOT)                                                                                   \
        read_bias(arena, slot, type, in_tile, in);                                                           \
    else                                                                                                     \
        read_inputs(p, slot, type, form, at.batch, row, col, OUT_VECTOR, in);
    INPUTS(READ_INPUT)
    store_run(p, at.batch, row, col, sums[0], in);
}

/* Sums pass through the rings' memory, a strip at a time, so that stores are wide and the epilogue is
 * compiled once. */
FN void finish_tile(const problem *p, tile_product product, tile at, SHARED u8 *arena, const total *totals) {
    enum { STRIPS = WARP_M / STRIP_ROWS };
    SHARED u8 *own = arena + warp_row() / STRIPS * STRIP_PITCH + warp_col() * sizeof(sum);
    product.a.mn = STRIP_ROWS;
    ROLLED(strip, STRIPS) {
        sync_block();
        /* This is `strip == i` in disguise, lest the compiler index the totals and so keep them in memory. */
        UNROLLED(i, STRIPS) {
            if (1 << strip & 1 << i) tile_store(product, own, STRIP_PITCH, totals + i * (SUMS / STRIPS));
        }
        sync_block();
        ROLLED(turn, STRIP_ROWS * WARP_N / PLANE_SIZE / OUT_VECTOR / B_OPERANDS)
        finish_vector(p, at, arena, strip, turn * THREADS + thread_id());
    }
}

KERNEL(THREADS, RESIDENT) tiled(PROBLEM_PARAMETERS) {
    SHARED_ARENA(arena);
    OPEN_PROBLEM(p);
    const tile_product product = {{A_STAGE_TYPE, WARP_M, 0, A_STAGE_STRIDE, A_STAGE_MAP, A_IS_U64},
                                  {B_STAGE_TYPE, WARP_N, B_START, B_STAGE_STRIDE, B_STAGE_MAP, B_IS_U64}};
    const supply a = {SLOT_A,   A_FORM,   A_TYPE,    BLOCK_M,    BLOCK_K,
                      A_STAGES, A_VECTOR, A_ALONG_K, A_IS_ASYNC, product.a};
    const supply b = {SLOT_B,   B_FORM,   B_TYPE,    BLOCK_N,    BLOCK_K,
                      B_STAGES, B_VECTOR, B_ALONG_K, B_IS_ASYNC, product.b};
    await_routes(p);
    tile at = find_tile(p, block_id(0), BLOCK_M, OUT_COLS);
    start_pass(p);
#define STAGE_BIAS(slot, type, form) stage_bias(p, at, slot, type, form, arena);
    INPUTS(STAGE_BIAS)
    total totals[SUMS];
    slice part = slice_of(p, at, 0);
    pass_over_blank(p, &at, &part, BLOCK_M, OUT_COLS, BLOCK_K, THREADS);
    sum_slice(p, a, b, at, part, arena, totals);
    finish_tile(p, product, at, arena, totals);
    end_pass(p);
}
