/* Expressions with reductions along rows. A row that a block or a cluster can hold in registers is read once,
 * by one launch. A longer one takes a launch for each round, and its segments meet in scratch, which is slot
 * A. */
#include "rows/partial.h"
#include "schedule.h"
#include "view.h"
#include "words.h"

ROWS_CONTRACT(CHECK_DEFINED)
enum { ROWS = THREADS / TEAM, TURNS = LANES / TEAM, MOST_TERMS = REDUCTION_COUNT + 1 };

/* A thread's place in the work, and what it knows so far. */
typedef struct walk {
    const problem *p;
    const rows_arguments *own;
    SHARED u8 *arena;
    int row, segment, member; /* the last is its place in its team */
    bool exists;              /* past the last row, a thread repeats it and stores nothing */
    u64 reduced[MOST_TERMS];
    u32 words[SLOTS][HELD][MOST_WORDS(VECTOR)]; /* of a step's vectors */
} walk;

/* ---- Elements ---- */

/* In a round of reductions, sets the code of each one's term, by its number. With `round` at ROUNDS + i, sets
 * the first to the code of output i's value, in F32, F64 or I64. */
FN void find_terms(int round, const u64 *in, const u64 *reduced, u64 *terms){TERMS}

/* Where vector i of a lane starts. */
FN column first_column(const walk *w, int step, int lane, int i) {
    return ((((column)w->segment * w->own->steps + step) * HELD + i) * LANES + lane) * VECTOR;
}

FN i64 element_offset(const walk *w, int slot, int form, column col) {
    const i64 along = form & SAME_COLS ? 0 : form & UNIT_COLS ? col : col * w->p->shape->views[slot].col[0];
    return row_offset(w->p, slot, form, w->row) + along;
}

FN bool is_loaded(int form) { return !(form & (IS_SCALAR | IS_COORDINATE)); }

/* Past the row's end it reads the start, which nothing then uses. So no load waits on a branch. */
FN void load_vector(const walk *w, int slot, int type, int form, int width, column col, u32 *words) {
    const int size = TYPE_BYTES(type);
    if (col >= (column)w->own->length) col = 0;
    UNROLLED(i, form & SAME_COLS ? 1 : VECTOR / width) {
        u32 loaded[WIDEST_ACCESS / 4];
        load_global(loaded, w->p->data[slot] + element_offset(w, slot, form, col + i * width) * size,
                    width * size);
        if (width * size < 4)
            words[i * width * size / 4] = (i * width * size % 4 ? words[i * width * size / 4] : 0) |
                                          loaded[0] << i * width * size % 4 * 8;
        UNROLLED(word, width * size / 4) words[i * width * size / 4 + word] = loaded[word];
    }
}

/* Loads vector i of the slots that have a bit in `slots`. What no round reads, the compiler drops. */
FN void load_inputs(walk *w, u64 slots, int step, int lane, int i) {
#define LOAD(slot, type, form, width)                                                                        \
    if (slots >> slot & 1 && is_loaded(form))                                                                \
        load_vector(w, slot, type, form, width, first_column(w, step, lane, i), w->words[slot][i]);
    READS(LOAD)
}

FN void load_step(walk *w, int step, int lane) {
    UNROLLED(i, HELD) load_inputs(w, EARLY, step, lane, i);
}

FN u64 input_code(const walk *w, int slot, int type, int form, int i, int e, column col) {
    if (is_loaded(form)) return get_code(w->words[slot][i], type, form & SAME_COLS ? 0 : e);
    return (u64)(w->p->shape->views[slot].start +
                 (form & IS_SCALAR ? 0 : element_offset(w, slot, form, col)));
}

/* Keeps a compiler from holding on to elements that it has decoded. */
FN void forget_decoded(walk *w, int round){
#define FORGET(slot, type, form, width)                                                                      \
    UNROLLED(i, (u64)EARLY >> slot & 1 && TYPE_BYTES(type) < 4 && !(form & SAME_COLS) ? HELD : 0) {          \
        UNROLLED(word, WORDS(type, VECTOR)) w->words[slot][i][word] ^= w->own->zeros[round];                 \
    }
    READS(FORGET)}

/* Of element e of the step's vector i, which is in column `col`. */
FN void terms_at(const walk *w, int round, int i, int e, column col, u64 *terms) {
    u64 in[SLOTS];
#define TAKE(slot, type, form, width) in[slot] = input_code(w, slot, type, form, i, e, col);
    READS(TAKE)
    find_terms(round, in, w->reduced, terms);
}

/* ---- Reductions ---- */

/* REDUCTIONS(IF_IN_ROUND) runs the macro ACTION with `of` as each reduction of `round`. */
#define IF_IN_ROUND(number, its_round, kind, type)                                                           \
    if (its_round == round) {                                                                                \
        const reduction of = {number, kind, type};                                                           \
        ACTION;                                                                                              \
    }

FN void add_step(walk *w, int round, int step, int lane, partial *sums) {
    const column length = (column)w->own->length;
    partial own[MOST_TERMS];
#define ACTION own[of.number] = empty_partial(of)
    REDUCTIONS(IF_IN_ROUND)
#undef ACTION
    if (!IS_HELD) load_step(w, step, lane);
    UNROLLED(i, HELD) {
        const column first = first_column(w, step, lane, i);
        if (first >= length) continue;
        UNROLLED(e, VECTOR) {
            u64 terms[MOST_TERMS];
            terms_at(w, round, i, e, first + e, terms);
#define ACTION own[of.number] = combined(of, own[of.number], partial_of(terms[of.number], first + e))
            REDUCTIONS(IF_IN_ROUND)
#undef ACTION
        }
    }
#define ACTION sums[of.number] = step == 0 ? own[of.number] : combined(of, sums[of.number], own[of.number])
    REDUCTIONS(IF_IN_ROUND)
#undef ACTION
}

FN GLOBAL partial *in_scratch(const walk *w, int segment, int number) {
    return (GLOBAL partial *)w->p->data[SLOT_A] +
           ((i64)w->row * REDUCTION_COUNT + number) * w->own->segments.value + segment;
}

/* One lane's partials. In a round that an earlier launch made, lane i has those of segment i. */
FN void add_lane(walk *w, int round, int lane, partial *sums) {
    if (round < FIRST_ROUND) {
#define ACTION                                                                                               \
    sums[of.number] = lane < (int)w->own->segments.value ? *in_scratch(w, lane, of.number) : empty_partial(of)
        REDUCTIONS(IF_IN_ROUND)
#undef ACTION
    } else if (IS_HELD) {
        add_step(w, round, 0, lane, sums);
    } else {
#define ACTION sums[of.number] = empty_partial(of)
        REDUCTIONS(IF_IN_ROUND)
#undef ACTION
        ROLLED(step, w->own->steps) add_step(w, round, step, lane, sums);
    }
}

FN void end_reduction(walk *w, reduction of, bool goes_to_scratch, partial sum) {
    sum = across_team(of, sum, w->arena);
#if CLUSTER > 1
    sum = across_cluster(of, sum, w->arena);
#endif
    if (goes_to_scratch && w->exists && w->member == 0) *in_scratch(w, w->segment, of.number) = sum;
    w->reduced[of.number] = result_of(of, sum, (column)w->own->length);
}

FN void reduce(walk *w, int round) {
    partial sums[MOST_TERMS], waiting[MOST_TERMS][MOST_LEVELS];
    int turn = 0;
    do {
        add_lane(w, round, w->member * TURNS + turn, sums);
#define ACTION sums[of.number] = add_next(of, waiting[of.number], turn, TURNS, sums[of.number])
        REDUCTIONS(IF_IN_ROUND)
#undef ACTION
    } while (TURNS > 1 && ++turn < TURNS);
#define ACTION end_reduction(w, of, round == LAST_ROUND, sums[of.number])
    REDUCTIONS(IF_IN_ROUND)
#undef ACTION
}

/* ---- Outputs ---- */

/* Makes `count` elements of `words`, from i on, of values of type `from`. */
FN void put_values(u32 *words, int type, int i, int count, int from, const u64 *codes) {
    if (count == 2 && from == F32 && (type == F16 || type == BF16)) {
        words[i / 2] = encode_pair(type, bits_f32((u32)codes[0]), bits_f32((u32)codes[1]));
        return;
    }
    UNROLLED(e, count) {
        u64 code = from == F32 ? encode_f32(type, bits_f32((u32)codes[e])) : encode_i64(type, (i64)codes[e]);
#if HAS_F64
        if (from == F64) code = encode_f64(type, bits_f64(codes[e]));
#endif
        put_code(words, type, i + e, code);
    }
}

FN void store_vector(const walk *w, int output, int type, int width, column col, const u32 *words) {
    const int slot = SLOT_OUT + output, form = output ? OUT2_FORM : OUT_FORM,
              bytes = width * TYPE_BYTES(type);
    UNROLLED(i, VECTOR / width) {
        const u32 narrow = words[i * bytes / 4] >> i * bytes % 4 * 8;

        store_global(w->p->data[slot] + element_offset(w, slot, form, col + i * width) * TYPE_BYTES(type),
                     bytes < 4 ? &narrow : words + i * bytes / 4, bytes);
    }
}

FN void make_vector(const walk *w, int output, int type, int from, int i, column first, u32 *words) {
    enum { COUNT = VECTOR == 1 ? 1 : 2 };
    UNROLLED(pair, VECTOR / COUNT) {
        u64 codes[COUNT];
        UNROLLED(e, COUNT)
            terms_at(w, ROUNDS + output, i, COUNT * pair + e, first + COUNT * pair + e, &codes[e]);
        put_values(words, type, COUNT * pair, COUNT, from, codes);
    }
}

/* An input may be an output, so a vector is read before it is written. Late inputs come one vector ahead. */
FN void write_step(walk *w, int step, int lane) {
    load_inputs(w, ~(u64)EARLY, step, lane, 0);
    UNROLLED(i, HELD) {
        const column first = first_column(w, step, lane, i);
        u32 made[2][MOST_WORDS(VECTOR)];
        if (first >= (column)w->own->length) return;
        if (i + 1 < HELD) load_inputs(w, ~(u64)EARLY, step, lane, i + 1);
#define MAKE(output, type, from, varies, width)                                                              \
    if (varies) make_vector(w, output, type, from, i, first, made[output]);
        WRITES(MAKE)

#define STORE(output, type, from, varies, width)                                                             \
    if (varies) store_vector(w, output, type, width, first, made[output]);
        WRITES(STORE)
    }
}

/* An output that does not vary reads only inputs that do not, and those have an element even in an empty row.
 */
FN void write_reduced(walk *w) {
    if (w->segment != 0 || w->member != 0) return;
    u64 codes[2];
    u32 words[2];
    load_inputs(w, IS_HELD ? ~(u64)EARLY : ~(u64)0, 0, 0, 0);
#define FIND(output, type, from, varies, width)                                                              \
    if (!varies) terms_at(w, ROUNDS + output, 0, 0, 0, &codes[output]);
    WRITES(FIND)
#define WRITE(output, type, from, varies, width)                                                             \
    if (!varies) {                                                                                           \
        const i64 offset = row_offset(w->p, SLOT_OUT + output, output ? OUT2_FORM : OUT_FORM, w->row);       \
        put_values(words, type, 0, 1, from, &codes[output]);                                                 \
        store_global(w->p->data[SLOT_OUT + output] + offset * TYPE_BYTES(type), words, TYPE_BYTES(type));    \
    }
    WRITES(WRITE)
}

#define OR_VARIES(output, type, from, varies, width) || varies

FN void write_outputs(walk *w) {
    if (!w->exists) return;
    write_reduced(w);
    if (!(0 WRITES(OR_VARIES))) return;
    if (IS_HELD) {
        write_step(w, 0, w->member);
    } else {
        ROLLED(turn, TURNS) {
            ROLLED(step, w->own->steps) {
                load_step(w, step, turn * TEAM + w->member);
                write_step(w, step, turn * TEAM + w->member);
            }
        }
    }
}

KERNEL(THREADS, RESIDENT) rows(PROBLEM_PARAMETERS, UNIFORM rows_arguments own) {
    SHARED_ARENA(arena);
    OPEN_PROBLEM(p);
    const u32 group = own.blocks_on_row == 1 ? block_id(0) : quotient(block_id(0), own.segments),
              thread = thread_id();
    const int row = group * ROWS + (ROWS_ARE_FAST ? thread % ROWS : thread / TEAM);
    walk w = {p,
              &own,
              arena,
              smaller(row, shape.m - 1),
              (int)(block_id(0) - group * own.blocks_on_row),
              (int)(ROWS_ARE_FAST ? thread / ROWS : thread % TEAM),
              row < shape.m};
    start_pass(p);
    if (IS_HELD) load_step(&w, 0, w.member);
    UNROLLED(round, LAST_ROUND < ROUNDS ? LAST_ROUND + 1 : ROUNDS) {
        reduce(&w, round);
        if (STAYS_PACKED) forget_decoded(&w, round);
    }
    if (LAST_ROUND == ROUNDS) write_outputs(&w);
#if CLUSTER > 1
    sync_cluster();
#endif
    end_pass(p);
}
