/* Lowering turns a call into problems. matmul.c, experts.c and conv.c fill in their extents, views and loops.
 */
#pragma once
#include "ops/product/product.h"

enum { TW_MAX_STRIDE = 1 << 20, TW_MAX_PADDING = 1 << 30, TW_MAX_PHASES = 4096 };

/* One spatial axis of the forward pass: y[i] reads x[i * stride + tap * dilation - padding]. */
typedef struct tw_conv_axis {
    int64_t stride, dilation, padding;
} tw_conv_axis;

/* A convolution's arguments, checked, with the defaults filled in. */
typedef struct tw_conv_geometry {
    int64_t groups;
    tw_conv_axis axes[TW_WINDOW_AXES]; /* in the tensors' order */
} tw_conv_geometry;

typedef struct tw_lowering {
    const tw_call *call;
    const tw_args *args;
    tw_array arrays[TW_MAX_SLOTS]; /* by value */
    tw_conv_geometry geometry;

    /* By slot: the tensor (TW_A, TW_B or TW_OUT) whose coordinates it has, and its strides along that one's
     * axes. So only three tensors need mapping to views, and the inputs follow. */
    int roles[TW_MAX_SLOTS];
    int64_t strides[TW_MAX_SLOTS][TW_MAX_RANK];

    tw_problem problem;
    tw_placement placement; /* counts elements until the problem is emitted */
    tw_loop loops[TW_MAX_RANK];

    tw_problem_sink *sink;
    void *context;
} tw_lowering;

/* Gives a new slot to a value. There must be one left. */
int tw_add_slot(tw_lowering *lowering, int source, int role, tw_view view);
/* Parses the expressions, gives a slot to each input that they use, and widens the sums if they need it. */
tw_status tw_parse_expressions(tw_lowering *lowering);
/* With integer sums, the greatest magnitude of what a slot's expression transforms: an operand's element, or
 * (once the prologues are parsed) a sum. Otherwise 0. */
double tw_self_bound(const tw_lowering *lowering, int slot);
/* Once the expressions are parsed, widens the sums if they need it. If so, they must be parsed again. */
bool tw_widen_sums(tw_lowering *lowering);

/* Starts a problem: every extent is 1, and there are no strides, offsets or loops. */
void tw_begin_problem(tw_lowering *lowering);
/* Adds a loop with no strides yet. */
tw_loop *tw_add_loop(tw_lowering *lowering, int64_t extent);
/* Joins each loop that carries on where another ends, in every view, and drops those of extent 1. Gives how
 * many are left; with none, the first still has extent 1. */
int tw_merge_loops(const tw_lowering *lowering, tw_loop *loops, int count);
/* Finishes a problem that has windows. With `may_remove`, does away with them where it can. */
void tw_simplify_windows(tw_lowering *lowering, bool may_remove);
/* Moves as many of the loops so far as it can into the problem, as rows or as batch axes. */
void tw_batch_loops(tw_lowering *lowering);
/* Brings the problem into the form that core/problem.h describes, and hands it over. */
tw_status tw_emit_problem(tw_lowering *lowering);

/* These check the operands and give the shape of `out`. For a backward pass `out` is read, and checked. */
tw_status tw_matmul_shape(const tw_array *a, const tw_array *b, tw_array *out);
tw_status tw_conv_shape(const tw_convolution *conv, const tw_array *a, const tw_array *b, tw_array *out,
                        tw_conv_geometry *geometry);

/* Likewise, with choices or ends. `arrays` are the call's values, of which it reads a, b and TW_ROUTING. */
tw_status tw_experts_shape(const tw_args *args, const tw_array *arrays, tw_array *out);
/* Checks what else such a call must keep to. */
tw_status tw_check_experts(const tw_lowering *lowering);
/* Gives an input's strides along the experts and then the axes of the result before it is combined. */
tw_status tw_broadcast_to_experts(const tw_lowering *lowering, int source, int64_t *strides);

/* These make the problems of a call that has passed its checks. */
tw_status tw_matmul_lower(tw_lowering *lowering);
tw_status tw_experts_lower(tw_lowering *lowering);
tw_status tw_conv_lower(tw_lowering *lowering);
