/* out[m, n] = A[m, n], where one of the two is indexed. A tile is THREADS / LANES rows, by a piece of LANES *
 * REPEATS vectors. */
#include "gather/indices.h"
#include "quantized_view.h"
#include "schedule.h"
#include "words.h"

MOVE_ROWS_CONTRACT(CHECK_DEFINED)
enum { ROWS = THREADS / LANES, PIECE = LANES * REPEATS * OUT_VECTOR };

/* ---- Whether a later index is the same ---- */

/* The whole block calls this. `findings` has a word for each thread. */
FN bool scan_finds_later(const problem *p, gather_arguments own, SHARED u32 *findings, int position,
                         i64 index) {
    const int lane = thread_id() % LANES;
    u32 found = 0;
    for (int later = position + 1 + lane; later < own.indices; later += 4 * LANES)
        UNROLLED(i, 4) found |= index_at(p, own, smaller(later + i * LANES, own.indices - 1)) == index;
    findings[thread_id()] = found;
    sync_block();
    UNROLLED(i, LANES) found |= findings[thread_id() - lane + i];
    return found != 0;
}

FN bool hash_finds_later(const problem *p, gather_arguments own, int position, i64 index) {
    u32 bucket = first_bucket(own, index), held = *bucket_at(p, bucket);
    while (held != 0 && held != (u32)position + 1 && index_at(p, own, (int)held - 1) != index) {
        bucket = next_bucket(own, bucket);
        held = *bucket_at(p, bucket);
    }
    return held != (u32)position + 1;
}

/* ---- Moving ---- */

FN GLOBAL u8 *address_of(const problem *p, int slot, int type, int form, i64 start, i64 col) {
    return p->data[slot] +
           TYPE_BYTES(type) * (start + (form & UNIT_COLS ? col : col * p->shape->views[slot].col[0]));
}

/* Makes a vector of the output's codes. */
FN void read_vector(const problem *p, gather_arguments own, int row, i64 index, i64 col, u32 *words) {
#if A_FORM & IS_PACKED
    const bool along_n = A_FORM & PACKED_COLS;
    const int rows = (int)own.table_rows, n = (int)own.n;
    const quantized q =
        open_quantized(scheme_of(SLOT_A), p->data[SLOT_A], along_n ? rows : n, along_n ? n : rows);
    f32 values[OUT_VECTOR];
    decode_run(q, (int)(along_n ? index : col), (int)(along_n ? col : index), OUT_VECTOR, values);
    UNROLLED(e, OUT_VECTOR) put_code(words, OUT_TYPE, e, encode_f32(OUT_TYPE, values[e]));
#else
    const i64 start = row_offset(p, SLOT_A, A_FORM, row) + (PUTS ? 0 : index * own.table_stride);
    u32 read[WORDS(A_TYPE, OUT_VECTOR)];
    load_global(A_TYPE == OUT_TYPE ? words : read, address_of(p, SLOT_A, A_TYPE, A_FORM, start, col),
                OUT_VECTOR * TYPE_BYTES(A_TYPE));
    UNROLLED(e, A_TYPE == OUT_TYPE ? 0 : OUT_VECTOR)
        put_code(words, OUT_TYPE, e, convert_code(OUT_TYPE, A_TYPE, get_code(read, A_TYPE, e)));
#endif
}

/* A thread's vectors, from column `first` on. All are read before any is written, so their latencies overlap.
 */
FN void move_vectors(const problem *p, gather_arguments own, int row, i64 index, i64 first) {
    u32 words[REPEATS][WORDS(OUT_TYPE, OUT_VECTOR)];
    UNROLLED(i, REPEATS) {
        const i64 col = first + i * LANES * OUT_VECTOR;
        UNROLLED(e, OUT_VECTOR) put_code(words[i], OUT_TYPE, e, missing_code(OUT_TYPE, index));
        if (index >= 0 && col < own.n) read_vector(p, own, row, index, col, words[i]);
    }
    const i64 start = row_offset(p, SLOT_OUT, OUT_FORM, row) + (PUTS ? index * own.table_stride : 0);
    UNROLLED(i, REPEATS) {
        const i64 col = first + i * LANES * OUT_VECTOR;
        if (col < own.n)
            store_global(address_of(p, SLOT_OUT, OUT_TYPE, OUT_FORM, start, col), words[i],
                         OUT_VECTOR * TYPE_BYTES(OUT_TYPE));
    }
}

KERNEL(THREADS, 2) move_rows(PROBLEM_PARAMETERS, UNIFORM gather_arguments own) {
#if FINDS_LAST == BY_SCANNING
    SHARED_ARENA(arena);
#endif
    OPEN_PROBLEM(p);
    const u32 band = quotient(block_id(0), own.pieces), piece = block_id(0) - band * own.pieces.value;
    const int wanted = (int)band * ROWS + thread_id() / LANES, row = smaller(wanted, shape.m - 1);
    /* A put never runs beside the one before it, which may write the same rows. */
    if (PUTS) await_earlier_kernels();
    start_pass(p);

    const i64 index = index_of_row(p, own, row);
    bool moves = wanted == row && (!PUTS || index >= 0);
#if FINDS_LAST == BY_SCANNING
    moves &= !scan_finds_later(p, own, (SHARED u32 *)arena, (int)quotient(row, own.parts), index);
#elif FINDS_LAST == BY_HASHING
    moves = moves && !hash_finds_later(p, own, (int)quotient(row, own.parts), index);
#endif
    for (i64 col = (i64)piece * PIECE + thread_id() % LANES * OUT_VECTOR; moves && col < own.n;
         col += (i64)own.pieces.value * PIECE)
        move_vectors(p, own, row, index, col);
    end_pass(p);
}
