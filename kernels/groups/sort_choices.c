/* A counting sort of the choices, which are A, with a block for each group. It writes the order to `out` and
 * each group's end to `out2`. Within a group the order is by thread, and so the same on every run. */
#include "groups/tally.h"
#include "schedule.h"
#include "shared/codes.h"
#include "view.h"

enum { AT_ONCE = 8, EARLIER = 0, SAME = 1 };

/* The groups of rows `first`, first + THREADS and so on. Those past the last row follow every group. */
FN void read_groups(const problem *p, int experts, int first, int groups[AT_ONCE]) {
    UNROLLED(i, AT_ONCE) {
        const int row = first + i * THREADS;
        const i64 offset = row_offset(p, SLOT_A, A_FORM, smaller(row, p->shape->m - 1));
        const int named = (int)row_named(A_TYPE, load_code(A_TYPE, p->data[SLOT_A], offset), experts);
        groups[i] = row >= p->shape->m ? experts + EXTRA_GROUPS
                    : named >= 0       ? named
                                       : experts + (named == BAD_ROW);
    }
}

KERNEL(THREADS, 1) sort_choices(PROBLEM_PARAMETERS, UNIFORM routing_arguments own) {
    SHARED_ARENA(arena);
    OPEN_PROBLEM(p);
    const int group = block_id(0);
    start_pass(p);
    tally seen = {{0, 0}}, before, all;
    int groups[AT_ONCE];
    for (int first = thread_id(); first < shape.m; first += AT_ONCE * THREADS) {
        read_groups(p, own.experts, first, groups);
        UNROLLED(i, AT_ONCE)
            seen.counts[EARLIER] += groups[i] < group, seen.counts[SAME] += groups[i] == group;
    }
    add_tallies(arena, seen, &before, &all);
    if (thread_id() == 0)
        ((GLOBAL u32 *)p->data[SLOT_OUT + 1])[group] = all.counts[EARLIER] + all.counts[SAME];

    u32 position = all.counts[EARLIER] + before.counts[SAME];
    const u32 end = position + seen.counts[SAME];
    for (int first = thread_id(); first < shape.m && position < end; first += AT_ONCE * THREADS) {
        read_groups(p, own.experts, first, groups);
        UNROLLED(i, AT_ONCE) {
            if (groups[i] == group) ((GLOBAL i32 *)p->data[SLOT_OUT])[position++] = first + i * THREADS;
        }
    }
}
