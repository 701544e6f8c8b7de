/* The tiles of a product that may be grouped. Its `row`s are then sorted positions, and its batch an expert.
 */
#pragma once
#include "epilogue.h"
#include "groups/contract.h"
#include "schedule.h"
#include "shared/codes.h"

FN band band_at(const problem *p, int entry) {
    u32 words[4];
    load_global(words, p->data[GROUPS_SLOT] - (i64)(entry + 1) * (int)sizeof(band), sizeof(band));
    const band listed = {(i32)words[0], (i32)words[1], (i32)words[2], (i32)words[3]};
    return listed;
}

/* Rows that are not sorted are each a band of their own. */
FN band band_of_choice(const problem *p, int row) {
    const u64 code =
        load_code(GROUPS_TYPE, p->data[GROUPS_SLOT], row_offset(p, GROUPS_SLOT, GROUPS_FORM, row));
    const band lone = {(i32)row_named(GROUPS_TYPE, code, p->shape->batch_axes[0].value), row, row + 1, row};
    return lone;
}

/* As tile_at(). In a grouped product it reads what earlier kernels wrote, so it must follow await_routes().
 */
FN tile find_tile(const problem *p, u32 index, int rows, int cols) {
    if (!GROUPING) return tile_at(p, index, rows, cols);
    if (GROUPING == BY_TERMS) {
        tile at = tile_at(p, index, rows, cols);
        at.end = p->shape->m, at.lack = smaller(band_at(p, at.batch).expert, 0);
        return at;
    }
    const divisor across = p->shape->batch_tiles;
    const int entry = quotient(index, across);
    const band own = GROUPING == BY_CHOICE ? band_of_choice(p, entry) : band_at(p, entry);
    const u32 height = own.end - own.first > rows ? (u32)(own.end - own.first + rows - 1) / rows : 1;
    const u32 in_band = index - own.first_entry * across.value, col = in_band / height;
    const tile at = {own.expert < 0 ? 0 : own.expert, own.first + (int)(in_band - col * height) * rows,
                     (int)col * cols, own.end, smaller(own.expert, 0)};
    return at;
}

/* With groups along k, the steps of `depth` that a tile's terms take: one even if there are none. */
FN int steps_of_terms(band terms, int depth) {
    return terms.end > terms.first ? (u32)(terms.end - terms.first + depth - 1) / depth : 1;
}

FN void await_routes(const problem *p) {
    if (GROUPING) await_inputs(p);
}

/* A tile has no rows from this one on. */
FN int end_of(const problem *p, tile at) { return GROUPING ? at.end : p->shape->m; }
FN bool lacks_expert(tile at) { return GROUPING && at.lack; }

/* The row of the outputs, and of the epilogues' inputs, that a tile's row stands for. */
FN int result_row(const problem *p, int row) { return ORDERS_RESULTS ? in_order(p, row, p->shape->m) : row; }

/* As finish_run(), for a row of a tile. `gates` are read only with a gate. */
FN void finish_tile_run(const problem *p, tile at, int sorted, int col, const sum *sums, const sum *gates) {
    if (sorted >= end_of(p, at) || col >= p->shape->n) return;
    const int batch = at.batch, row = result_row(p, sorted);
    inputs in[OUT_VECTOR];
    INPUTS(READ_RUN)
    give_gates(in, gates, OUT_VECTOR);
    store_run(p, batch, row, col, sums, in);
}

/* Some threads fill a tile that lacks an expert with zeros, or with NaN if its index is bad. */
FN void blank_tile(const problem *p, tile at, int rows, int cols, int thread, int threads) {
    const u32 runs = cols / OUT_VECTOR;
    for (int i = thread; i < smaller(rows, at.end - at.row) * (int)runs; i += threads) {
        const int row = result_row(p, at.row + i / runs), col = at.col + i % runs * OUT_VECTOR;
        UNROLLED(output, OUTPUTS) {
            const int type = TYPE_OF_OUTPUT(output);
            u32 words[MOST_WORDS(OUT_VECTOR)];
            UNROLLED(e, OUT_VECTOR) put_code(words, type, e, missing_code(type, at.lack));
            if (col < p->shape->n)
                store_global(output_address(p, output, at.batch, row, col), words,
                             OUT_VECTOR * TYPE_BYTES(type));
        }
    }
}

/* For portable kernels, in which a block cannot leave before its barriers, since PoCL miscompiles that. All
 * threads blank a tile that lacks an expert, and go on with no rows, and one step that is past the end of k.
 */
FN void pass_over_blank(const problem *p, tile *at, slice *part, int rows, int cols, int depth, int threads) {
    if (!lacks_expert(*at)) return;
    blank_tile(p, *at, rows, cols, thread_id(), threads);
    at->end = 0;
    part->first = p->shape->k / depth + 1, part->steps = 1;
}
