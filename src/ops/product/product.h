/* The product: matmul, and the passes of a convolution. Its public struct is tw_args. */
#pragma once
#include "plan/operation.h"

/* Its values are a, b, out and out2, numbered as a problem's slots are, and `choices` or `ends` if it has
 * one. Its inputs are those that it has of `gate`, `bias` and `c`, and then `inputs`. */
enum { TW_ROUTING = TW_FIRST_INPUT };

typedef struct tw_product_call {
    tw_call call;
    tw_args args; /* `conv` is NULL or points below */
    tw_convolution conv;
    int64_t experts; /* args.experts, as an option's number */
} tw_product_call;

extern const tw_operation tw_product_operation;
tw_status tw_lower_product(const tw_call *call, tw_footprint *footprint, tw_problem_sink *sink,
                           void *context);

/* On the CPU, refuses bad choices or ends. */
tw_status tw_check_routing(const tw_call *call);
/* Gives the tuner a routing in which expert e has rows in proportion to about 1 / sqrt(e + 1). */
tw_status tw_sample_routing(const tw_call *call, int index, tw_span span, void *first);

/* Reads only the options, `a`, `b`, and `choices` or `ends`. */
tw_status tw_read_operands(const tw_args *theirs, tw_sizes sizes, tw_product_call *product);

static inline const tw_args *tw_args_of(const tw_call *call) {
    return &((const tw_product_call *)call)->args;
}

static inline bool tw_is_routed(const tw_args *args) { return args->choices || args->ends; }

/* The expression that belongs to an operand or an output, or NULL; and the argument's name. */
static inline const char *tw_expression(const tw_args *args, int slot) {
    return (const char *[]){args->prologue_a, args->prologue_b, args->epilogue, args->epilogue2}[slot];
}
extern const char *const tw_expression_names[TW_FIRST_INPUT];
