/* The functions of rows, whose public struct is tw_rows_args. rows.c reads a call, a file for each function
 * checks it and lays its views over one shape, and axes.c makes problems of that. */
#pragma once
#include "plan/operation.h"

/* Its values are numbered as a problem's slots are: what is read whole (`x`, or the table that is taken
 * from), the indices, `out` (or the table that is put to), `out2`, and then the inputs. */
typedef struct tw_rows_call {
    tw_call call;
    tw_rows_function function;
    tw_rows_args args;
    int64_t numbers[2]; /* the axis and k */
} tw_rows_call;

/* Their strides count elements. A problem's n is never among them, which leaves room to cut one in two. */
typedef struct tw_axes {
    int count;
    tw_loop at[TW_MAX_RANK];
} tw_axes;

typedef struct tw_rows_lowering {
    const tw_call *call;
    const tw_rows_args *args;
    tw_array arrays[TW_MAX_SLOTS]; /* by value; an output that is not yet given has no type */
    tw_array results[2];           /* the usual type and shape of each output */
    uint64_t kept_apart;           /* as in tw_footprint */

    /* The shape that the work covers, and each slot's strides along it. The problem's n is `axis`, or if that
     * is TW_ANY_AXIS, whichever suits the output. */
    int rank, axis;
    int64_t shape[TW_MAX_RANK], strides[TW_MAX_SLOTS][TW_MAX_RANK];

    tw_problem problem; /* with its kind, its expressions, and the type of each view */
    tw_placement placement;
    tw_axes rows; /* for tw_emit_rows() */
} tw_rows_lowering;

enum { TW_ANY_AXIS = -1 };

/* Each checks a call whose arrays are checked, and fills in the rest of the lowering. */
tw_status tw_lay_out_evaluation(tw_rows_lowering *lowering);
tw_status tw_lay_out_taking(tw_rows_lowering *lowering);
tw_status tw_lay_out_putting(tw_rows_lowering *lowering);
tw_status tw_lay_out_selection(tw_rows_lowering *lowering);

/* The call's axis of a shape of `rank`, from 0. */
tw_status tw_find_axis(const tw_rows_lowering *lowering, int rank, int *axis);
/* Merges the axes, and hands over the problems. */
tw_status tw_emit_rows(tw_rows_lowering *lowering, tw_problem_sink *sink, void *context);
