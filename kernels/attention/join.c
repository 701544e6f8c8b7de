/* Joins the parts of a split of the keys, in their order. A block takes JOIN_THREADS elements of one query.
 */
#include "attention/work.h"
#include "shared/functions.h"

enum { AT_ONCE = 16 }; /* parts whose loads are in flight together */

FN f32 weight_of(f32 x) { return Y_TYPE == F32 ? expf(x) : op_exp_approximate(x); }

KERNEL(JOIN_THREADS, 1) join(CALL_PARAMETERS) {
    OPEN_CALL(c);
    const tile at = tile_at(c.p, block_id(0), 1, 1);
    const int batch = at.batch, head = at.row, query = at.col;
    const int element = block_id(1) * JOIN_THREADS + thread_id();
    admit_later_kernels();
    await_earlier_kernels();
    if (element >= DV) return;

    f32 top = LEAST_F32, total = 0, y = 0;
    for (int first = 0; first < own.parts; first += AT_ONCE) {
        f32 tops[AT_ONCE], totals[AT_ONCE], ys[AT_ONCE], highest = top;
        UNROLLED(i, AT_ONCE) {
            const GLOBAL f32 *part = scratch_row(c, smaller(first + i, own.parts - 1), batch, head, query);
            tops[i] = part[PART_TOP(DV)], totals[i] = part[PART_SUM(DV)], ys[i] = part[element];
        }
        UNROLLED(i, AT_ONCE) highest = op_max_f32(highest, tops[i]);
        const f32 shrink = weight_of(top - highest);
        top = highest, total *= shrink, y *= shrink;
        UNROLLED(i, AT_ONCE) {
            const f32 weight = weight_of(tops[i] - top);
            if (first + i < own.parts) total = fmaf(weight, totals[i], total), y = fmaf(weight, ys[i], y);
        }
    }
    store_code(Y_TYPE, element_address(c, SLOT_Y, Y_TYPE, batch, head, query, element), 0,
               encode_f32(Y_TYPE, total == 0 ? 0 : y / total));
    if (HAS(SLOT_LSE) && element == 0) *lse_address(c, batch, head, query) = top + logf(total);
}
