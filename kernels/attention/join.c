/* Joins the parts of a split of the keys, in a fixed order. A block takes some elements of one query. Where
 * there are many parts, its threads are several teams, which each have a share of them. */
#include "attention/work.h"
#include "shared/functions.h"

#define SHARED_BYTES JOIN_SHARED_BYTES

/* As in a row of scratch, for one element. */
typedef struct share {
    f32 top, total, y;
} share;

FN f32 weight_of(f32 x) { return Y_TYPE == F32 ? expf(x) : op_exp_approximate(x); }

FN share raised(share of, f32 top) {
    const f32 shrink = weight_of(of.top - top);
    const share made = {top, of.total * shrink, of.y * shrink};
    return made;
}

/* `to` has the higher top. */
FN share joined(share to, share next) {
    const f32 weight = weight_of(next.top - to.top);
    const share made = {to.top, fmaf(weight, next.total, to.total), fmaf(weight, next.y, to.y)};
    return made;
}

KERNEL(JOIN_THREADS, 1) join(CALL_PARAMETERS) {
    SHARED_ARENA(arena);
    OPEN_CALL(c);
    SHARED share *shares = (SHARED share *)arena;
    const tile at = tile_at(c.p, block_id(0), 1, 1);
    const int batch = at.batch, head = at.row, query = at.col;
    const int team_bits = join_team_bits(own.parts), teams = 1 << team_bits,
              width = JOIN_THREADS >> team_bits;
    const int team = (int)((u32)thread_id() * teams / JOIN_THREADS);
    const int element = block_id(1) * width + (thread_id() & (width - 1));
    admit_later_kernels();
    await_earlier_kernels();

    share all = {LEAST_F32, 0, 0};
    for (int first = 0; first < own.parts; first += JOINED_AT_ONCE * teams) {
        share some[JOINED_AT_ONCE];
        f32 highest = all.top;
        UNROLLED(i, JOINED_AT_ONCE) {
            const GLOBAL f32 *part =
                scratch_row(c, smaller(first + i * teams + team, own.parts - 1), batch, head, query);
            some[i].top = part[PART_TOP(DV)], some[i].total = part[PART_SUM(DV)],
            some[i].y = part[smaller(element, DV - 1)];
        }
        UNROLLED(i, JOINED_AT_ONCE) highest = op_max_f32(highest, some[i].top);
        all = raised(all, highest);
        UNROLLED(i, JOINED_AT_ONCE) {
            if (first + i * teams + team < own.parts) all = joined(all, some[i]);
        }
    }
    shares[thread_id()] = all;
    sync_block();
    if (team > 0 || element >= DV) return;
    for (int other = 1; other < teams; other++) {
        const share next = shares[thread_id() + other * width];
        all = joined(raised(all, op_max_f32(all.top, next.top)), next);
    }
    store_code(Y_TYPE, element_address(c, SLOT_Y, Y_TYPE, batch, head, query, element), 0,
               encode_f32(Y_TYPE, all.total == 0 ? 0 : all.y / all.total));
    if (HAS(SLOT_LSE) && element == 0) *lse_address(c, batch, head, query) = all.top + logf(all.total);
}
