/* The launches of kernels/rows/, and the code of their expressions. */
#include "core/types.h"
#include "expr/expr.h"
#include "gpu/routines/rows/rows.h"
#include "rows/contract.h"

_Static_assert(TW_OP_ARGMIN - TW_OP_SUM == INDEX_OF_SMALLEST,
               "the kinds of reduction are in the order of tw_op");
_Static_assert(TW_COUNT(((rows_arguments *)0)->zeros) >= TW_MOST_ROUNDS &&
                   TW_COUNT(((tw_passes *)0)->at) > TW_MOST_ROUNDS,
               "each round has a zero and a pass, and the outputs a pass");

enum { MOST_EARLY_WORDS = 48, MOST_LONE_WORDS = 64, MOST_DECODED = 32 }; /* in a thread's registers */
enum { MOST_ROOMY_THREADS = 256 }; /* a larger block has no registers to spare, if two are to be resident */

typedef struct listing {
    const tw_chip *chip;
    const tw_job *job;
    const tw_blueprint *made;
    row_cut cut;
    tw_rounds rounds;
} listing;

static const tw_node *reduction_of(const listing *l, int number) {
    return &l->job->problem->nodes[l->rounds.reductions[number]];
}
static int round_of(const listing *l, int number) {
    return l->rounds.waits[l->rounds.reductions[number]] - 1;
}

/* A truth is held as any other integer. */
static tw_type held_type(const tw_problem *problem, int node) {
    return problem->nodes[node].type == TW_I32 ? TW_I64 : problem->nodes[node].type;
}

/* ---- Code ---- */

static void print_terms(const listing *l, int round, const int *roots, const int *places, int count,
                        tw_text *code) {
    const tw_problem *problem = l->job->problem;
    bool approximate = true;
    for (int slot = TW_OUT; slot <= tw_last_output(l->job); slot++)
        approximate &= tw_may_approximate(l->job, slot);
    tw_print(code, "if (round == %d) { ", round);
    tw_expr_print_nodes(problem, roots, count, approximate, code);
    for (int i = 0; i < count; i++) {
        const tw_type type = held_type(problem, roots[i]);
        tw_print(code, "terms[%d] = encode_%s(%d, v%d); ", places[i], tw_type_name(type), type, roots[i]);
    }
    tw_print(code, "} ");
}

static tw_text terms_code(const listing *l) {
    tw_text code = {0};
    for (int round = 0; round < l->rounds.count; round++) {
        int roots[TW_MOST_REDUCTIONS], numbers[TW_MOST_REDUCTIONS], count = 0;
        for (int i = 0; i < l->rounds.reduction_count; i++)
            if (round_of(l, i) == round)
                roots[count] = reduction_of(l, i)->arguments[0], numbers[count++] = i;
        print_terms(l, round, roots, numbers, count, &code);
    }
    for (int slot = TW_OUT; slot <= tw_last_output(l->job); slot++)
        print_terms(l, l->rounds.count + slot - TW_OUT, &(int){tw_result_node(l->job->problem, slot)},
                    &(int){0}, 1, &code);
    return code;
}

static tw_text reductions_code(const listing *l) {
    tw_text code = tw_format("%s", "");
    for (int i = 0; i < l->rounds.reduction_count; i++)
        tw_print(&code, "X(%d, %d, %d, %d) ", i, round_of(l, i), reduction_of(l, i)->op - TW_OP_SUM,
                 held_type(l->job->problem, reduction_of(l, i)->arguments[0]));
    return code;
}

static int width_of(const listing *l, int slot) {
    return tw_varies(l->job, slot) ? (int)tw_min(tw_widest_vector(l->job, slot, TW_COLS), l->cut.vector) : 1;
}

static tw_text reads_code(const listing *l, const tw_pass *pass) {
    tw_text code = tw_format("%s", "");
    for (int slot = TW_FIRST_INPUT; slot < l->job->problem->view_count; slot++)
        tw_print(&code, "X(%d, %d, %d, %d) ", slot, l->job->views[slot].type, pass->forms[slot],
                 width_of(l, slot));
    return code;
}

static tw_text writes_code(const listing *l) {
    tw_text code = {0};
    for (int slot = TW_OUT; slot <= tw_last_output(l->job); slot++)
        tw_print(&code, "X(%d, %d, %d, %d, %d) ", slot - TW_OUT, l->job->views[slot].type,
                 held_type(l->job->problem, tw_result_node(l->job->problem, slot)), tw_varies(l->job, slot),
                 width_of(l, slot));
    return code;
}

/* ---- Passes ---- */

/* A block that has its processor to itself has registers to spare, and nothing to hide a late load behind. */
static int early_room(const listing *l) {
    if (l->made->m * l->made->n > MOST_ROOMY_THREADS) return 0;
    const int64_t blocks = tw_ceil_div(l->job->m, l->made->m) * l->cut.segments;
    return blocks <= l->chip->processors ? MOST_LONE_WORDS : MOST_EARLY_WORDS;
}

/* What the reductions read, and as many of the other inputs as there is room for. Adds their words to
 * `*words`. */
static uint64_t early_slots(const listing *l, int *words) {
    const tw_job *job = l->job;
    const int room = early_room(l);
    const uint64_t reduced = tw_reduced_slots(job->problem, &l->rounds);
    uint64_t early = 0;
    for (int must = 1; must >= 0; must--) {
        for (int slot = TW_FIRST_INPUT; slot < job->problem->view_count; slot++) {
            const int needed = tw_varies(job, slot)
                                   ? l->cut.held * ((l->cut.vector * tw_bytes(job->views[slot].type) + 3) / 4)
                                   : 1;
            if (!tw_is_loaded(job, slot) || (int)(reduced >> slot & 1) != must ||
                (!must && *words + needed > room))
                continue;
            early |= (uint64_t)1 << slot, *words += needed;
        }
    }
    return early;
}

static void add_pass(const listing *l, int first_round, int last_round, tw_passes *passes) {
    enum { BOOKKEEPING = 24 };
    const tw_job *job = l->job;
    const tw_blueprint *made = l->made;
    const row_cut cut = l->cut;
    const int threads = made->m * made->n,
              shared_bytes = (threads + l->rounds.reduction_count) * PARTIAL_BYTES;
    const bool writes_rows = tw_varies(job, TW_OUT) || tw_varies(job, TW_OUT2);
    const bool is_held = made->n == cut.lanes && cut.steps == 1;
    const int64_t span = cut.steps * cut.held * cut.lanes * cut.vector * cut.segments;
    const rows_arguments own = {job->n, tw_divisor(cut.segments),
                                first_round == l->rounds.count && !writes_rows ? 1 : cut.segments,
                                (i32)cut.steps};
    int words = 0;
    const uint64_t early = early_slots(l, &words);

    tw_pass *pass = &passes->at[passes->count++];
    tw_open_pass(pass, "rows/rows", job, 1);
    TW_DEFINE(&pass->text, ROWS_CONTRACT, .VECTOR = cut.vector, .HELD = cut.held, .LANES = cut.lanes,
              .COLUMN = tw_format("%s", span < INT32_MAX ? "i32" : "i64"), .THREADS = threads,
              .RESIDENT = tw_resident_blocks(l->chip, threads,
                                             BOOKKEEPING + (int)tw_max(words, cut.held * cut.vector / 2),
                                             shared_bytes),
              .TEAM = made->n, .ROWS_ARE_FAST = tw_rows_are_fast(job), .CLUSTER = made->cluster,
              .ROUNDS = l->rounds.count, .FIRST_ROUND = first_round, .LAST_ROUND = last_round,
              .EARLY = (int64_t)early, .IS_HELD = is_held,
              .STAYS_PACKED = is_held && first_round < last_round && cut.held * cut.vector > MOST_DECODED,
              .REDUCTION_COUNT = l->rounds.reduction_count, .REDUCTIONS = reductions_code(l),
              .READS = reads_code(l, pass), .WRITES = writes_code(l), .TERMS = terms_code(l),
              .SHARED_BYTES = shared_bytes);
    TW_PASS_ARGUMENTS(pass, own);
    pass->shape.threads = threads, pass->shape.shared_bytes = shared_bytes,
    pass->shape.cluster = made->cluster;
    pass->shape.blocks[0] = tw_ceil_div(job->m, made->m) * own.blocks_on_row;
}

void tw_list_rows(const tw_chip *chip, tw_job *job, const tw_blueprint *made, tw_passes *passes) {
    listing l = {chip, job, made, tw_cut_row(job, made->k)};
    tw_find_rounds(job->problem, &l.rounds);
    if (l.rounds.count == 0 || made->cluster == made->split) {
        add_pass(&l, 0, l.rounds.count, passes);
        return;
    }
    job->views[TW_A] = (tw_view){TW_U32, TW_MAX_ALIGNMENT};
    job->locations[TW_A] = (tw_location){TW_SCRATCH};
    passes->scratch_bytes = job->m * made->split * l.rounds.reduction_count * PARTIAL_BYTES;
    for (int round = 0; round <= l.rounds.count; round++) add_pass(&l, round, round, passes);
}
