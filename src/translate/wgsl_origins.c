/* Follows each pointer's high word through the program. Too many origins cost only time, since an address
 * that has several chooses among them at run time. */
#include "translate/wgsl_printer.h"

static uint64_t origin_of_argument(const program *ir, uint64_t word) {
    for (int i = 0; i < ir->pointers.count; i++)
        if ((uint64_t)ir->pointers.items[i] + 1 == word) return 1ull << (TW_FIRST_POINTER + i);
    return 0;
}

static bool takes_low_word(const program *ir, const instruction *at) {
    const ir_op source = ir->code.items[at->in[0].id].op;
    return at->op == IR_CONVERT && at->type == IR_I32 && source != IR_SHIFT_RIGHT &&
           source != IR_SHIFT_RIGHT_UNSIGNED;
}

/* Instruction 0 stands for constants. `stored` is all that any store may have left in memory. */
static uint64_t origins_of(const program *ir, const instruction *at, const uint64_t *known, uint64_t stored) {
    if (at->op == IR_TABLES) return 1ull << TW_TABLE_MEMORY;
    if (at->op == IR_ARGUMENT) return origin_of_argument(ir, at->in[0].bits);
    if (at->type <= IR_BOOL || tw_is_float(at->type) || takes_low_word(ir, at)) return 0;
    if (at->bytes) return stored;
    return known[at->in[0].id] | known[at->in[1].id] | known[at->in[2].id] | known[at->in[3].id];
}

const uint64_t *tw_trace_origins(const program *ir) {
    uint64_t *origins = tw_zeros(ir->t, (size_t)ir->code.count * sizeof *origins), stored = 0;
    if (TW_FIRST_POINTER + ir->pointers.count > TW_MEMORIES)
        tw_reject(ir->t, "the kernel takes %d pointers; the limit is %d", ir->pointers.count,
                  TW_MEMORIES - TW_FIRST_POINTER);
    for (bool has_grown = true; has_grown;) {
        has_grown = false;
        tw_spend(ir->t, ir->code.count);
        for (int i = 1; i < ir->code.count; i++) {
            const instruction *at = &ir->code.items[i];
            const uint64_t found = origins_of(ir, at, origins, stored);
            const uint64_t written = at->bytes ? origins[at->in[1].id] : 0;
            has_grown |= found != origins[i] || written & ~stored;
            origins[i] = found, stored |= written;
        }
    }
    return origins;
}
