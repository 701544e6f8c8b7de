/* An expression on intervals (shared/intervals.h), for the host and for kernels. Floats are not followed, so
 * a comparison of them may always go either way. */
#pragma once
#include "core/problem.h"
#include "core/text.h"
#include "shared/intervals.h"

/* Bounds a mask. `in` bounds each input, by slot. */
interval tw_expr_interval(const tw_problem *problem, tw_expr expr, interval rows, interval cols,
                          const interval *in);
/* Prints the same as the body of a function that has `rows`, `cols` and `in`. */
void tw_expr_print_interval(const tw_problem *problem, tw_expr expr, tw_text *text);
