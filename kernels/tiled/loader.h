/* From global memory to a ring of pipeline stages, by all the THREADS of a block. fetch() starts the loads of
 * one stage and deposit() ends them. A plain loader holds them in registers in between, and may convert and
 * transpose. The kernel defines MOST_LOADS and MOST_LOAD_WORDS, which size those registers, and
 * ANY_DECODED and ANY_CONVERTED, which spare the compiler code that no operand needs. */
#pragma once
#include "tile/tile.h"
#include "view.h"

/* HAS_MMA is for tile/mma.h, since a header is expanded only where it is first named. */
#if HAS_MMA || HAS_ASYNC_COPIES
#include "warp.h"
#endif

/* How one operand reaches its ring. It is a constant, like the tile layer's descriptors. */
typedef struct supply {
    int slot, form, type; /* of its view */
    int mn, k, stages;    /* a stage's extents, and their number */
    int vector;           /* elements in one load */
    bool along_k;         /* they are neighbours along k */
    bool is_async;        /* they go straight to shared memory */
    tile_operand ring;
} supply;

/* A sweep is one load by each thread: a rectangle of a stage, with threads side by side along the vectors. */
typedef struct sweep {
    int mn, k;
    int count_mn, count_k; /* the sweeps that cover a stage */
    int line_threads;      /* along the vectors */
    bool has_share;        /* a small stage has none for some threads */
} sweep;

FN sweep sweep_of(supply of) {
    const int length = smaller(of.along_k ? of.k : of.mn, THREADS * of.vector), threads = length / of.vector;
    const int lines = smaller(of.along_k ? of.mn : of.k, THREADS / threads);
    const int mn = of.along_k ? lines : length, k = of.along_k ? length : lines;
    const sweep made = {mn,       k,       of.mn / mn,
                        of.k / k, threads, threads * lines == THREADS || thread_id() < threads * lines};
    return made;
}

typedef struct loader {
    place rows[MOST_LOADS];
    const GLOBAL u8 *starts[MOST_LOADS];
    u32 held[MOST_LOADS][MOST_LOAD_WORDS];
    int k, k_end;  /* this thread's next k, and where zeros begin */
    int rows_left; /* from its first row to the edge */
    int batch;
    cursor to;
} loader;

FN void next_stage(cursor *at, int stages) { at->stage = at->stage + 1 == stages ? 0 : at->stage + 1; }

/* A quantized operand is decoded as it is fetched. */
FN int fetched_type(supply of) { return of.form & IS_PACKED ? of.ring.type : of.type; }

/* A stage holds `lines_of()` rows of its operand, and then as many of any gate. */
FN u32 lines_of(supply of) { return of.slot == SLOT_B ? of.mn / B_OPERANDS : of.mn; }
FN int own_line(supply of, int mn) { return of.slot == SLOT_B && GATE_SLOT ? (int)(mn % lines_of(of)) : mn; }
FN bool is_gate_line(supply of, int mn) { return of.slot == SLOT_B && GATE_SLOT && (u32)mn >= lines_of(of); }

/* Rows from `row_end` on are zeros. To read the last one again would make a hot spot in L2. */
FN void open_loader(const problem *p, supply of, int batch, int first_row, int row_end, int k, int k_end,
                    loader *self) {
    const sweep each = sweep_of(of);
    const int along = (u32)thread_id() % each.line_threads * of.vector,
              line = (u32)thread_id() / each.line_threads;
    const int own_mn = of.along_k ? line : along, own_k = of.along_k ? along : line, type = fetched_type(of);
    const i64 start = batch_offset(p, of.slot, batch);
    UNROLLED(i, each.count_mn) {
        const int row = first_row + own_line(of, own_mn) + own_line(of, i * each.mn);
        const bool is_gate = is_gate_line(of, own_mn + i * each.mn);
        self->rows[i] = row_place(p, of.slot, of.form, row);
        self->starts[i] = (is_gate ? p->data[GATE_SLOT] : p->data[of.slot]) +
                          (start + self->rows[i].offset) * TYPE_BYTES(type);
        if (of.form & IS_PACKED) /* the decoder takes no address */
            self->rows[i].position[0] = row, self->rows[i].position[1] = is_gate;
    }
    self->k = k + own_k, self->k_end = k_end, self->batch = batch;
    self->rows_left = row_end - first_row - own_line(of, own_mn);
    self->to.own = unswizzled_offset(&of.ring.map, own_mn, own_k), self->to.stage = 0;
}

#if ANY_DECODED
#include "quantized_view.h"

FN void fetch_decoded(const problem *p, supply of, int batch, place row, int k, u32 *words) {
    f32 values[4 * MOST_LOAD_WORDS];
    const problem source = with_gate(p, row.position[1]);
    decode_operand(&source, of.slot, batch, row.position[0], k, of.vector, values);
    UNROLLED(e, of.vector) put_code(words, of.ring.type, e, encode_f32(of.ring.type, values[e]));
}
#endif

FN void fetch(const problem *p, supply of, SHARED u8 *arena, loader *self) {
    const sweep each = sweep_of(of);
    const int type = fetched_type(of), size = TYPE_BYTES(type);
    if (!each.has_share) return;
    UNROLLED(j, each.count_k) {
        const int k = self->k + j * each.k;
        const place col = col_place(p, of.slot, of.form, k);
        UNROLLED(i, each.count_mn) {
            const bool exists = (k < self->k_end) & (own_line(of, i * each.mn) < self->rows_left) &
                                is_in_image(p, of.slot, self->rows[i], col);
            const GLOBAL u8 *from = self->starts[i] + col.offset * size;
#if HAS_ASYNC_COPIES
            if (of.is_async) {
                const u32 to = locate(of.ring, self->to, i * each.mn, j * each.k);
                copy_async(shared_address(arena) + to, from, of.vector * size, exists);
                continue;
            }
#endif
            u32 *words = self->held[j * each.count_mn + i];
            UNROLLED(word, MOST_LOAD_WORDS) words[word] = 0;
#if ANY_DECODED
            if (of.form & IS_PACKED) {
                if (exists) fetch_decoded(p, of, self->batch, self->rows[i], k, words);
                continue;
            }
#endif
            if (exists) load_global(words, from, of.vector * size);
        }
    }
    self->k += of.k;
}

FN u64 converted(int from, int to, u64 code) {
    return !ANY_CONVERTED || from == to ? code : encode_sum(to, decode_sum(from, code));
}

/* Stores a vector at (mn, k) past the cursor: in the widest pieces, or one by one if it crosses lines. */
FN void store_vector(supply of, SHARED u8 *arena, cursor to, int mn, int k, const u32 *words) {
    const int from = fetched_type(of), type = of.ring.type, size = of.ring.map.element_bytes;
    const int run = of.along_k == of.ring.map.k_is_fast ? smaller(of.vector, WIDEST_ACCESS / size) : 1;
    UNROLLED(piece, of.vector / run) {
        const int first = piece * run;
        u32 staged[WIDEST_ACCESS / 4];
        UNROLLED(e, run) put_code(staged, type, e, converted(from, type, get_code(words, from, first + e)));
        const int offset = locate(of.ring, to, of.along_k ? mn : mn + first, of.along_k ? k + first : k);
        store_shared(arena + offset, staged, run * size);
    }
}

FN void deposit(supply of, SHARED u8 *arena, loader *self) {
    const sweep each = sweep_of(of);
    UNROLLED(i, of.is_async ? 0 : each.count_k * each.count_mn) {
        if (each.has_share)
            store_vector(of, arena, self->to, i % each.count_mn * each.mn, i / each.count_mn * each.k,
                         self->held[i]);
    }
    next_stage(&self->to, of.stages);
}
