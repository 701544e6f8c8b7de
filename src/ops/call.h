/* A call's arguments, read from the caller's structs.
 *
 * Every call comes this way, so most checks wait until it is lowered, which happens once for each key. */
#pragma once
#include "core/value.h"

typedef struct tw_call {
    tw_args args; /* `device` is never NULL, and `conv` is NULL or points below */
    tw_convolution conv;
    bool reads_output; /* an input is one of the outputs */
    int count;
    tw_value values[TW_MAX_SLOTS]; /* a, b, out and out2, then the inputs, `bias` and `c` among them */
} tw_call;

/* Reads all but the outputs and the inputs. */
tw_status tw_read_operands(const tw_args *args, tw_sizes sizes, tw_call *call);
tw_status tw_read_call(const tw_args *args, tw_sizes sizes, tw_call *call);

/* The expression that belongs to an operand or an output, or NULL; and the argument's name. */
static inline const char *tw_expression(const tw_args *args, int slot) {
    return (const char *[]){args->prologue_a, args->prologue_b, args->epilogue, args->epilogue2}[slot];
}
extern const char *const tw_expression_names[TW_FIRST_INPUT];

/* How long the arrays in `conv` are; 0 with ranks that lowering will refuse. */
static inline int tw_spatial_axes(const tw_call *call) {
    const int rank = call->values[TW_A].tensor.rank;
    return rank == call->values[TW_B].tensor.rank && rank > 2 && rank <= 2 + TW_WINDOW_AXES ? rank - 2 : 0;
}

/* The output (TW_OUT or TW_OUT2) that is the same as value `input`, element for element, or else 0. */
int tw_output_behind(const tw_call *call, int input);

/* What lowering learns of a call's memory. */
typedef struct tw_footprint {
    tw_span spans[TW_MAX_SLOTS];
    uint64_t multiplied; /* bit i: value i is an operand or feeds a prologue, so it cannot be an output too */
} tw_footprint;

/* The checks that depend on addresses. */
tw_status tw_check_addresses(const tw_call *call, const tw_footprint *footprint);

/* The bytes of a call's expressions, names, formats and blueprint together. */
enum { TW_MAX_TEXT = 20000 };

/* All that lowering depends on: a call less its addresses, scalar values, stream and scratch. */
typedef struct tw_key {
    size_t count;
    uint64_t words[TW_MAX_SLOTS * (2 * TW_MAX_RANK + 2) + 72 + TW_MAX_TEXT / 8];
} tw_key;

tw_status tw_make_key(const tw_call *call, tw_key *key);
