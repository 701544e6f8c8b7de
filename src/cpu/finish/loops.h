/* The loops that the evaluator is made of, which are compiled once for each instruction set. */
#pragma once
#include "cpu/microkernel.h"
#include "expr/node.h"

/* One operation on `rows` x `cols` elements. A pitch may be 0, and `to` may be an argument. */
typedef struct tw_operands {
    tw_rows to, from[3];
    int64_t rows, cols;
} tw_operands;

typedef struct tw_loops {
    /* `op` is TW_OP_NEGATE or a later one, and `type` is that of its last argument. */
    void (*operate)(tw_op op, tw_type type, const tw_operands *operands);
    /* From from[0] to `to`, which do not overlap unless they are the same. */
    void (*convert)(tw_type to_type, tw_type from_type, const tw_operands *operands);
} tw_loops;

extern const tw_loops tw_loops_portable, tw_loops_avx2, tw_loops_avx512, tw_loops_neon;
