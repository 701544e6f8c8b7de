/* Starts the backward pass: writes y . dy for every query. Past a length that may be anything. */
#include "attention/work.h"
#include "words.h"

ROW_TERMS_CONTRACT(CHECK_DEFINED)

KERNEL(THREADS, 1) row_terms(CALL_PARAMETERS) {
    SHARED_ARENA(arena);
    OPEN_CALL(c);
    SHARED f32 *shares = (SHARED f32 *)arena;
    const tile at = tile_at(c.p, block_id(0), 1, THREADS / TEAM);
    const int member = (u32)thread_id() % TEAM, query = at.col + (int)((u32)thread_id() / TEAM);
    const bool exists = query < own.shape.queries;
    start_pass(c.p);
    if (block_id(0) == 0 && thread_id() < 2) tile_counters(c)[thread_id()] = 0;

    f32 share = 0;
    UNROLLED(turn, (DV / VECTOR + TEAM - 1) / TEAM) {
        const int element = (turn * TEAM + member) * VECTOR;
        if (!exists || element >= DV) continue;
        u32 y[WORDS(F32, VECTOR)], dy[WORDS(F32, VECTOR)];
        load_global(y, element_address(c, SLOT_Y, Y_TYPE, at.batch, at.row, query, element),
                    VECTOR * TYPE_BYTES(Y_TYPE));
        load_global(dy, element_address(c, SLOT_DY, DY_TYPE, at.batch, at.row, query, element),
                    VECTOR * TYPE_BYTES(DY_TYPE));
        UNROLLED(e, VECTOR) {
            /* The products round dy to q's type, and this must cancel against them. */
            const f32 given = decode_f32(DY_TYPE, get_code(dy, DY_TYPE, e));
            const f32 rounded = DY_TYPE == Q_TYPE ? given : decode_f32(Q_TYPE, encode_f32(Q_TYPE, given));
            share = fmaf(decode_f32(Y_TYPE, get_code(y, Y_TYPE, e)), rounded, share);
        }
    }
    shares[thread_id()] = share;
    sync_block();
    if (!exists || member != 0) return;
    UNROLLED(i, TEAM - 1) share += shares[thread_id() + i + 1];
    *scratch_row(c, 0, at.batch, at.row, query) = share;
}
