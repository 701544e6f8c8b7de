/* The largest elements of rows. The best so far are kept in order. Few of a long row beat the last of those,
 * so a group of elements is first compared with it in vectors. */
#include <string.h>

#include "cpu/planes.h"
#include "cpu/routine.h"
#include "cpu/threads/tasks.h"
#include "shared/codes.h"

enum { GROUP = 16, PIECE = 4096, ELEMENTS_A_THREAD = 1 << 14 };

enum { HEAD = 32, MOST_HEAD = HEAD + 2 * TW_MOST_SELECTED, QUAD = 4 };

typedef i32 quad __attribute__((vector_size(QUAD * sizeof(i32))));

typedef struct selection {
    const tw_problem *problem;
    const tw_binding *bindings;
    int64_t tasks;
} selection;

typedef struct ranking {
    int k, count;
    struct {
        u64 order;
        int64_t index;
    } at[TW_MOST_SELECTED + 1]; /* the one after the k-th may hold anything */
} ranking;

/* It goes after its equals, and the last drops out if there is no room. */
FN void insert(ranking *best, u64 order, int64_t index) {
    int place = best->count < best->k ? best->count++ : best->k - 1;
    for (; place > 0 && best->at[place - 1].order < order; place--) best->at[place] = best->at[place - 1];
    best->at[place].order = order, best->at[place].index = index;
}

/* Most of a row's first elements would be inserted. Counting those that beat each has no branches, and runs
 * in vectors. For a type of up to 4 bytes. */
FN void rank_head(tw_type type, const u8 *codes, int count, ranking *best) {
    i32 orders[MOST_HEAD + GROUP];
    u8 equals[MOST_HEAD]; /* met so far, by rank */
    for (int i = 0; i < count; i++)
        orders[i] = (i32)(narrow_order(type, (u32)load_code(type, codes, i)) ^ 1U << 31);
    memset(orders + count, 0, GROUP * sizeof *orders);
    memset(equals, 0, sizeof equals);
    for (int first = 0; first < count; first += 2 * QUAD) {
        quad own[2], ranks[2] = {{0}};
        memcpy(own, orders + first, sizeof own);
        for (int j = 0; j < count; j++) ranks[0] -= own[0] < orders[j], ranks[1] -= own[1] < orders[j];
        for (int i = 0; i < tw_min(2 * QUAD, count - first); i++) {
            const int rank = ranks[i / QUAD][i % QUAD], place = (int)tw_min(rank + equals[rank]++, best->k);
            best->at[place].order = (u32)orders[first + i] ^ 1U << 31, best->at[place].index = first + i;
        }
    }
    best->count = best->k;
}

FN bool group_beats(tw_type type, const u8 *codes, u64 least) {
    u32 beats = 0;
#pragma GCC unroll 1
    for (int i = 0; i < GROUP; i++) {
        const u64 code = load_code(type, codes, i);
        beats |=
            TYPE_BYTES(type) < 8 ? narrow_order(type, (u32)code) > (u32)least : order_of(type, code) > least;
    }
    return beats;
}

/* `codes` are the `count` elements of a row from `first` on. */
FN void scan_as(tw_type type, const u8 *codes, int64_t first, int64_t count, ranking *best) {
    int64_t i = first == 0 && TYPE_BYTES(type) < 8 ? tw_min(count, HEAD + 2 * best->k) : 0;
    if (i > 0) rank_head(type, codes, (int)i, best);
    for (; best->count < best->k; i++) insert(best, order_of(type, load_code(type, codes, i)), first + i);
    u64 least = best->at[best->k - 1].order;
    while (i < count) {
        while (i + GROUP <= count && !group_beats(type, codes + i * TYPE_BYTES(type), least)) i += GROUP;
        for (const int64_t end = tw_min(i + GROUP, count); i < end; i++) {
            const u64 order = order_of(type, load_code(type, codes, i));
            if (order <= least) continue;
            insert(best, order, first + i);
            least = best->at[best->k - 1].order;
        }
    }
}

static void scan(tw_type type, const u8 *codes, int64_t first, int64_t count, ranking *best) {
#define CASE(constant)                                                                                       \
    case constant: scan_as(constant, codes, first, count, best); break;
    switch (type) {
        CASE(TW_F16)
        CASE(TW_BF16)
        CASE(TW_F32)
        CASE(TW_F64) CASE(TW_I32) CASE(TW_I64) default : scan_as(type, codes, first, count, best);
    }
#undef CASE
}

static tw_plane row_of(const selection *s, int slot, int64_t row) {
    const tw_view *view = &s->problem->views[slot];
    const int64_t size = TYPE_BYTES(view->type),
                  offset = tw_offset(row, TW_AXES, s->problem->m_axes, view->row);
    return (tw_plane){tw_batch_address(s->problem, s->bindings, slot, 0) + offset * size, 0,
                      view->col[0] * size, view->type};
}

/* False if it was stopped. */
static bool select_in_row(const selection *s, int64_t row, char *workspace) {
    const tw_plane x = row_of(s, TW_A, row), values = row_of(s, TW_OUT, row),
                   indices = row_of(s, TW_OUT2, row);
    const tw_plane dense = {workspace + TW_STAGE_AT, 0, TYPE_BYTES(x.type), x.type};
    ranking best;
    best.k = (int)s->problem->k, best.count = 0;
    for (int64_t first = 0; first < s->problem->n; first += PIECE) {
        const int64_t count = tw_min(PIECE, s->problem->n - first);
        const tw_plane piece = {x.data + first * x.step, 0, x.step, x.type};
        if (tw_must_stop(workspace, count, NULL)) return false;
        if (x.step != dense.step) tw_copy_plane(dense, piece, 1, count);
        scan(x.type, (u8 *)(x.step == dense.step ? piece : dense).data, first, count, &best);
    }
    for (int i = 0; i < best.count; i++) {
        const u64 code = load_code(x.type, (u8 *)x.data + best.at[i].index * x.step, 0);
        store_code(values.type, (u8 *)values.data + i * values.step, 0,
                   convert_code(values.type, x.type, code));
        store_code(indices.type, (u8 *)indices.data + i * indices.step, 0, (u64)best.at[i].index);
    }
    return true;
}

static void select_task(const void *context, int64_t task, char *workspace) {
    const selection *s = context;
    const int64_t end = s->problem->m * (task + 1) / s->tasks;
    for (int64_t row = s->problem->m * task / s->tasks; row < end; row++)
        if (!select_in_row(s, row, workspace)) return;
}

static tw_status run(const tw_cpu_step *step, const tw_cpu_layout *layout, const tw_binding *bindings,
                     void *scratch) {
    (void)layout, (void)scratch;
    const tw_problem *problem = &step->problem;
    const int threads = (int)fmin(tw_thread_count(), 1 + tw_cpu_outputs(problem) / ELEMENTS_A_THREAD);
    const selection s = {problem, bindings, tw_min(problem->m, threads > 1 ? 4 * threads : 1)};
    return tw_run_tasks(threads, s.tasks, select_task, &s);
}

static void explain(const tw_cpu_layout *layout, tw_text *text) {
    (void)layout;
    tw_print(text, "Threads share out the rows, and read each once.\n");
}

const tw_cpu_routine tw_top_k_routine = {tw_claim_all, tw_decide_nothing, run, explain};
