/* The k largest of each row. A team of threads takes a slice of one, a chunk at a time.
 *
 * An entry is an element's order and then its index reversed, so no two are equal, and its rank is the number
 * that are greater. To rank a whole chunk so would take too long. But the k-th greatest of the threads' own
 * maxima is a threshold that at least k entries reach, all in k threads, and seldom many more. Only those are
 * ranked, and the best k join the next chunk, whose threshold is at least the last of them. */
#include "schedule.h"
#include "shared/codes.h"
#include "top_k/contract.h"
#include "view.h"

TOP_K_CONTRACT(CHECK_DEFINED)
enum { TEAMS = THREADS / TEAM, CHUNK = TEAM * HELD, SLOT_INDICES = SLOT_OUT + 1 };

/* ---- Entries ---- */

#if ENTRY_WORDS == 1
typedef u64 entry;
FN entry entry_of(u64 order, i64 index) { return order << 32 | ~(u32)index; }
FN i64 index_in(entry e) { return ~(u32)e; }
FN int is_above(entry a, entry b) { return a > b; }
#else
typedef struct entry {
    u64 order, reversed;
} entry;
FN entry entry_of(u64 order, i64 index) {
    const entry made = {order, ~(u64)index};
    return made;
}
FN i64 index_in(entry e) { return (i64)~e.reversed; }
FN int is_above(entry a, entry b) {
    return (a.order > b.order) | ((a.order == b.order) & (a.reversed > b.reversed));
}
#endif

/* The least entries: each is below those of a greater `number`, and below that of any element. */
FN entry filler(i64 number) { return entry_of(0, ~number); }

FN int rank_among(const SHARED entry *list, int count, entry e) {
    enum { AT_ONCE = 8 };
    const int whole = count & -AT_ONCE;
    int rank = 0;
    ROLLED(group, whole / AT_ONCE) UNROLLED(i, AT_ONCE) rank += is_above(list[group * AT_ONCE + i], e);
    ROLLED(i, count - whole) rank += is_above(list[whole + i], e);
    return rank;
}

/* ---- Memory ---- */

FN i64 element_offset(const problem *p, int slot, int form, int row, i64 col) {
    return row_offset(p, slot, form, row) + (form & UNIT_COLS ? col : col * p->shape->views[slot].col[0]);
}

FN u64 code_at(const problem *p, int row, i64 col) {
    return load_code(A_TYPE, p->data[SLOT_A], element_offset(p, SLOT_A, A_FORM, row, col));
}

/* Column `first + at` of a row, where `count` columns are left from `first`. What lies past them is lower
 * than the rest, and still unlike any other. */
FN entry read_entry(const problem *p, top_k_arguments own, int row, i64 first, int at, int count) {
#if READS_ENTRIES
    entry read = filler(at + 1);
    if (at < count) read = ((const GLOBAL entry *)p->data[SLOT_B])[row * own.n + first + at];
    return read;
#else
    const u64 code = code_at(p, row, first + smaller(at, count - 1));
    return entry_of(at < count ? order_of(A_TYPE, code) : 0, first + at);
#endif
}

FN void write_entry(const problem *p, int row, int place, entry chosen) {
#if WRITES_ENTRIES
    ((GLOBAL entry *)p->data[SLOT_B])[((i64)row * block_count(1) + block_id(1)) * p->shape->k + place] =
        chosen;
#else
    const i64 index = index_in(chosen);
    store_code(OUT_TYPE, p->data[SLOT_OUT], element_offset(p, SLOT_OUT, OUT_FORM, row, place),
               convert_code(OUT_TYPE, A_TYPE, code_at(p, row, index)));
    store_code(OUT2_TYPE, p->data[SLOT_INDICES], element_offset(p, SLOT_INDICES, OUT2_FORM, row, place),
               (u64)index);
#endif
}

/* ---- Selecting. The whole block calls each of these. ---- */

typedef struct team {
    int lane, k;
    SHARED entry *best; /* the threads' maxima, and later the chosen */
    SHARED entry *threshold, *candidates;
    SHARED i32 *counts; /* of each thread's candidates, by the rank of its maximum */
} team;

/* Raises the threshold, and returns the rank of this thread's maximum. */
FN int rank_maxima(team t, const entry *held) {
    entry maximum = held[HELD];
    UNROLLED(i, HELD)
        if (is_above(held[i], maximum)) maximum = held[i];
    t.best[t.lane] = maximum;
    sync_block();
    const int rank = rank_among(t.best, TEAM, maximum);
    if (rank == t.k - 1 && is_above(maximum, *t.threshold)) *t.threshold = maximum;
    sync_block();
    return rank;
}

/* Lists the entries that reach the threshold, and returns their number. */
FN int list_candidates(team t, const entry *held, int rank) {
    const entry threshold = *t.threshold;
    int count = 0, place = 0, total = 0;
    UNROLLED(i, HELD + 1) count += !is_above(threshold, held[i]);
    t.counts[rank] = count;
    sync_block();
    UNROLLED(i, MOST_K) {
        const int theirs = t.counts[i];
        place += i < rank ? theirs : 0, total += theirs;
    }
    UNROLLED(i, HELD + 1)
        if (!is_above(threshold, held[i])) t.candidates[place++] = held[i];
    sync_block();
    return total;
}

FN void choose_among(team t, int total) {
    for (int mine = t.lane; mine < total; mine += TEAM) {
        const entry candidate = t.candidates[mine];
        const int rank = rank_among(t.candidates, total, candidate);
        if (rank == t.k - 1) *t.threshold = candidate;
        if (rank < t.k) t.best[rank] = candidate;
    }
    sync_block();
}

KERNEL(THREADS, 2) top_k(PROBLEM_PARAMETERS, UNIFORM top_k_arguments own) {
    SHARED_ARENA(arena);
    OPEN_PROBLEM(p);
    enum { ENTRIES = TEAM_ENTRIES(TEAM, HELD, MOST_K) };
    const int number = thread_id() / TEAM, wanted = block_id(0) * TEAMS + number,
              row = smaller(wanted, shape.m - 1);
    team t;
    t.lane = thread_id() % TEAM, t.k = shape.k;
    t.best = (SHARED entry *)arena + number * ENTRIES;
    t.threshold = t.best + TEAM, t.candidates = t.threshold + 1;
    t.counts = (SHARED i32 *)((SHARED entry *)arena + TEAMS * ENTRIES) + number * TEAM;
    const i64 start = block_id(1) * own.slice, end = start + own.slice < own.n ? start + own.slice : own.n;
    start_pass(p);

    entry held[HELD + 1]; /* the last is one of the best so far */
    held[HELD] = filler(0);
    if (t.lane == 0) *t.threshold = filler(0);
    for (i64 first = start; first < end; first += CHUNK) {
        const int count = end - first < CHUNK ? (int)(end - first) : CHUNK;
        UNROLLED(i, HELD) held[i] = read_entry(p, own, row, first, i * TEAM + t.lane, count);
        choose_among(t, list_candidates(t, held, rank_maxima(t, held)));
        if (t.lane < t.k) held[HELD] = t.best[t.lane];
    }
    if (wanted == row && t.lane < t.k) write_entry(p, row, t.lane, held[HELD]);
    end_pass(p);
}
