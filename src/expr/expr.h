/* The expression language: parse and type an expression, and print it as C for a kernel. */
#pragma once
#include "core/problem.h"
#include "core/text.h"

/* What is made of a text's result. */
typedef enum tw_use {
    TW_AS_IT_IS,
    TW_AS_FLOAT,
    TW_AS_SLOPE,       /* its derivative by `self` */
    TW_AS_TRUTH,       /* whether it is not 0 */
    TW_AS_CAUSAL_TRUTH /* the same, and col <= row */
} tw_use;

/* What an expression's names mean. */
typedef struct tw_scope {
    const char *argument; /* the expression's own name, for messages: "epilogue" */
    const char *self;     /* the name of the value that it transforms: "acc", "a", "b" or NULL */
    tw_type
        stored_type;   /* its output's type, or TW_NONE. With one, an epilogue needs A's and B's views set */
    double self_bound; /* with integer sums, the greatest magnitude that `self` can have */
    bool has_coordinates; /* `row` and `col` exist */
    int input_count;
    const char *const *input_names;
    /* Called for each use of input i. Gives its slot, whose view's type and is_scalar are then set. */
    tw_status (*use_input)(void *context, int i, int *slot);
    void *context;
    tw_use use;
} tw_scope;

/* Appends the nodes of `text` to a problem whose sum_type is set. `self` alone gives an empty expression. */
tw_status tw_expr_parse(const char *text, const tw_scope *scope, tw_problem *problem, tw_expr *expr);

/* Parses the one or two expressions of an evaluation, whose scopes have no `self`, into `exprs` of TW_OUT and
 * TW_OUT2. They share their nodes, so each runs from node 0 to its result, and may hold nodes that it does
 * not use. Every node is used by one of them. With `is_empty`, the rows have no element to be the largest. */
tw_status tw_expr_parse_rows(int count, const char *const *texts, const tw_scope *scopes, bool is_empty,
                             tw_problem *problem);

/* Inputs' names must be distinct identifiers, other than `acc`, `row` and `col`. An input hides every other
 * name, so that the language can gain functions and constants without breaking a program. */
tw_status tw_check_input_names(const char *const *names, int count);

/* TW_F32, TW_F64, TW_I32 or TW_I64: the type of the result. That of an empty expression is `sum_type`. */
tw_type tw_expr_type(const tw_problem *problem, tw_expr expr);
bool tw_expr_uses_coordinates(const tw_problem *problem, tw_expr expr);
/* Bit s is set if it reads slot s. */
uint64_t tw_expr_slots(const tw_problem *problem, tw_expr expr);
bool tw_expr_has_floats(const tw_problem *problem, tw_expr expr);

/* The greatest magnitude of an integer result, were nothing to wrap. `self` is that of what it transforms. */
double tw_expr_bound(const tw_problem *problem, tw_expr expr, double self);
/* The greatest magnitude in an integer type. */
double tw_integer_bound(tw_type type);

/* About how many GPU instructions one element takes. */
int tw_expr_cost(const tw_problem *problem, tw_expr expr, bool approximate);

/* Prints, on one line, a C statement `const <type> v<index> = ...;` for each node that the `roots` need. The
 * kernel includes shared/functions.h and has in scope `acc` (the value transformed, of `sum_type`), `i64 row,
 * col` and `u64 in[]`, the code of each slot's element or scalar. A reduction is not computed, but read from
 * `u64 reduced[]`, by its number, as a code.
 *
 * `approximate` allows the hardware's approximations, which suit outputs of 16 bits or fewer. A node is
 * printed alike whatever the roots are, so that every walk of a row finds the same values. */
void tw_expr_print_nodes(const tw_problem *problem, const int *roots, int count, bool approximate,
                         tw_text *text);
/* Prints such statements as the body of a function that returns tw_expr_type(). */
void tw_expr_print(const tw_problem *problem, tw_expr expr, bool approximate, tw_text *text);
