/* A parsed function. Every expression has a type, every conversion is a node, and constants are folded. The
 * functions here build expressions, and hold all of C's rules for their types. */
#pragma once
#include "translate/types.h"

/* The variables of a block, or a function's result and parameters, as the members of one record. */
typedef struct frame {
    c_type *record;
    int address; /* while it is being flattened; there is no recursion, so one is enough */
} frame;

typedef enum node_kind {
    NUMBER_NODE,      /* `value` */
    VARIABLE_NODE,    /* at `offset` in `frame`; if it is a constant, a is that */
    DEREFERENCE_NODE, /* *a */
    MEMBER_NODE,      /* at `offset` in a */
    ADDRESS_NODE,     /* &a */
    ADVANCE_NODE,     /* the pointer a, moved by b bytes */
    CONVERT_NODE,     /* (type)a */
    OPERATION_NODE,   /* `op` of a, and perhaps b */
    CHOICE_NODE,      /* a ? b : c, and an if statement, whose c may be NULL */
    COMMA_NODE,       /* a, b */
    ASSIGN_NODE,      /* a = b */
    UPDATE_NODE,      /* a op= c, as a = b; with `is_postfix` it gives the old value */
    OLD_VALUE_NODE,   /* in that b, the value of a */
    OPERAND_NODE,     /* and of c */
    CALL_NODE,        /* `function` of `parts` */
    BUILTIN_NODE,     /* `op` of `parts` */

    BLOCK_NODE,  /* `parts`, with `frame` */
    LOOP_NODE,   /* while (a) { b; c; }, where `is_postfix` skips the first test */
    SWITCH_NODE, /* switch (a) b, whose parts include the labels */
    CASE_NODE,   /* case a, or default */
    RETURN_NODE, /* after a, which assigns the result, if there is one */
    BREAK_NODE,
    CONTINUE_NODE,
} node_kind;

typedef enum unrolling { UNROLL_IF_SHORT, UNROLL_ALWAYS, UNROLL_NEVER } unrolling;

typedef struct node node;
typedef TW_LIST(node *) node_list;

typedef struct function {
    const char *name;
    const c_type *result;
    frame frame; /* the result comes first, unless it is void */
    TW_LIST(member) parameters;
    node *body;
    int threads; /* of a kernel */
    bool is_running;
    /* Only for check.h. */
    TW_LIST(node *) calls;
    struct function *overload; /* the next of this name */
    const char *written;       /* the library's name for one of the language's */
    bool takes_room, is_constant, is_checked;
} function;

struct node {
    node_kind kind;
    location at;
    const c_type *type;
    node *a, *b, *c;
    node_list parts;
    operand value;
    ir_op op;
    int offset;
    frame *frame;
    function *function;
    bool is_postfix, is_read_only;
    unrolling unrolling;
};

typedef struct builder {
    translation *t;
    program *ir;
    function *dividers[2]; /* tw_divide_f32() and tw_divide_f64(), once the source has defined them */
} builder;

node *tw_node(builder *b, node made);
node *tw_number(builder *b, const c_type *type, operand value);
node *tw_whole_number(builder *b, const c_type *type, int64_t value);
/* An array becomes a pointer, and a constant variable its value. */
node *tw_value_of(builder *b, node *x);
node *tw_cast(builder *b, node *x, const c_type *type);
/* As by assignment. */
node *tw_coerce(builder *b, node *x, const c_type *type);
node *tw_condition(builder *b, node *x);
/* Of C's usual conversions between two numbers. */
const c_type *tw_common_type(const c_type *a, const c_type *b);
node *tw_promoted(builder *b, node *x);

/* An operator is given by its spelling. */
node *tw_prefix(builder *b, const char *sign, node *x);
node *tw_infix(builder *b, const char *sign, node *left, node *right);
node *tw_choice(builder *b, node *condition, node *first, node *second);
node *tw_assign(builder *b, node *target, node *value);
/* target sign= value */
node *tw_update(builder *b, const char *sign, node *target, node *value);
node *tw_member(builder *b, node *record, const symbol *name);
node *tw_call(builder *b, function *called, node_list arguments);

/* A function of the translator's own, such as __sqrt: builtins.c. */
const struct builtin *tw_find_builtin(const char *name);
node *tw_call_builtin(builder *b, const struct builtin *called, node_list arguments);
