/* The flat form of a kernel: one list of instructions on scalars, each of which defines at most one value.
 * There are no calls, variables, structs or jumps. Control has two shapes, which nest:
 *
 *     IF c ... ELSE ... END_IF    then PHI a b, which is a if c held and otherwise b
 *     LOOP ... REPEAT c           after LOOP, PHI a b is a on the first trip, and later the last trip's b
 *
 * Other instructions may come between the PHIs. A loop makes one trip at least, and its values outlive it. */
#pragma once
#include "translate/context.h"

/* Narrower integers are held in an IR_I32, extended as their sign says. */
typedef enum ir_type {
    IR_VOID,
    IR_BOOL,
    IR_I32,
    IR_I64,
    IR_F32,
    IR_F64,
    IR_PAIR,   /* two words on their way to or from memory */
    IR_QUAD,   /* four */
    IR_MATRIX, /* the first of the program's `matrices` */
    IR_TYPES = IR_MATRIX + 16
} ir_type;

/* clang-format off */
typedef enum ir_op {
    /* Arithmetic, which has no effect and cannot fail. The operands' type tells integers from floats. */
    IR_ADD, IR_SUBTRACT, IR_MULTIPLY, IR_MULTIPLY_HIGH, IR_NEGATE,
    IR_AND, IR_OR, IR_XOR, IR_SHIFT_LEFT, IR_SHIFT_RIGHT, IR_SHIFT_RIGHT_UNSIGNED,
    IR_EQUAL, IR_LESS, IR_LESS_UNSIGNED, IR_AT_MOST, IR_SELECT,
    IR_CONVERT, IR_CONVERT_UNSIGNED, IR_BITCAST, IR_FROM_F16, IR_TO_F16, IR_GATHER, IR_EXTRACT,
    IR_FLOOR, IR_CEIL, IR_TRUNC, IR_RINT, IR_ABS, IR_SQRT, IR_FMA, IR_EXP2, IR_LOG2,
    IR_TABLES,   /* the address of the program's `tables` */
    IR_ARGUMENT, /* a word of the arguments */
    IR_THREAD, IR_BLOCK, IR_BLOCKS,
    /* These may fail, and so stay in their branch. */
    IR_DIVIDE, IR_DIVIDE_UNSIGNED, IR_REMAINDER, IR_REMAINDER_UNSIGNED,
    /* These also depend on where they stand. An address is an IR_I64 in global memory, or an IR_I32 that
     * counts units of `bytes` in shared memory. */
    IR_PHI,
    IR_LOAD,              /* address */
    IR_SHUFFLE,           /* value, lane */
    IR_LOAD_MATRIX,       /* address, pitch in the same units, whether columns lie together */
    IR_MULTIPLY_MATRICES, /* a, b, sums */
    /* These also have an effect. */
    IR_STORE, IR_ATOMIC_ADD, IR_ATOMIC_AND, IR_ATOMIC_OR, /* address, value */
    IR_COMPARE_AND_SWAP,                                  /* address, value, expected */
    IR_STORE_MATRIX,                                      /* address, pitch, matrix */
    IR_SYNC_BLOCK, IR_SYNC_PLANE,
    IR_IF, IR_ELSE, IR_END_IF,
    IR_LOOP, /* whether the driver must keep it a loop */
    IR_REPEAT,
    IR_NOTHING
} ir_op;
/* clang-format on */

static inline bool tw_may_run_early(ir_op op) { return op < IR_DIVIDE; }
static inline bool tw_is_pure(ir_op op) { return op < IR_PHI; }
static inline bool tw_has_effect(ir_op op) { return op >= IR_STORE && op < IR_NOTHING; }
static inline bool tw_is_control(ir_op op) { return op >= IR_IF && op < IR_NOTHING; }
static inline bool tw_is_float(ir_type type) { return type == IR_F32 || type == IR_F64; }

/* The result of instruction number `id`, or if that is 0, a constant. A constant matrix is all zeros. */
typedef struct operand {
    uint64_t bits;
    int id;
    ir_type type;
} operand;

typedef struct instruction {
    ir_op op;
    ir_type type;
    operand in[4];
    int bytes;
    bool is_hidden; /* in a branch that has ended */
} instruction;

typedef struct matrix_type {
    enum { LEFT_MATRIX, RIGHT_MATRIX, SUM_MATRIX } use;
    tw_type element;
    int rows, cols;
} matrix_type;

enum { TW_RECENT_VALUES = 1 << 14 };

typedef struct program {
    translation *t;
    TW_LIST(instruction) code; /* from number 1 */
    TW_LIST(matrix_type) matrices;
    TW_LIST(uint32_t) tables; /* each is its length, its entries and a 0 */
    TW_LIST(int) pointers;    /* the word of the arguments at which each pointer starts */
    tw_shader shader;
    bool is_volatile;   /* every access to memory is */
    bool orders_global; /* barriers order global memory too, which costs them time */
    int *recent;        /* by hash, pure instructions that may be used again */
} program;

program tw_start_program(translation *t);
operand tw_emit(program *ir, instruction added);

/* ---- Values: fold.c and simplify.c ---- */

static inline operand tw_constant(ir_type type, uint64_t bits) {
    return (operand){type == IR_BOOL                    ? bits & 1
                     : type == IR_I32 || type == IR_F32 ? (uint32_t)bits
                                                        : bits,
                     0, type};
}
static inline bool tw_is_constant(operand x) { return x.id == 0; }
static inline bool tw_equals(operand x, uint64_t bits) {
    return !x.id && x.bits == tw_constant(x.type, bits).bits;
}
static inline bool tw_same(operand a, operand b) {
    return a.id == b.id && a.bits == b.bits && a.type == b.type;
}
static inline int64_t tw_signed_value(operand x) {
    return x.type == IR_I32 ? (int32_t)x.bits : (int64_t)x.bits;
}
operand tw_real(ir_type type, double value);
double tw_real_value(operand x);

/* The result of an operation on constants, or an IR_VOID if it is left to the device. */
operand tw_fold_constants(ir_op op, ir_type type, operand a, operand b);

/* Each gives the simplest form that it can find, and emits only what is new. */
operand tw_unary(program *ir, ir_op op, ir_type type, operand x);
operand tw_binary(program *ir, ir_op op, operand a, operand b);
operand tw_select(program *ir, operand condition, operand a, operand b);
static inline operand tw_with(program *ir, ir_op op, operand a, int64_t b) {
    return tw_binary(ir, op, a, tw_constant(a.type, (uint64_t)b));
}
static inline operand tw_not(program *ir, operand x) { return tw_with(ir, IR_XOR, x, 1); }
/* Takes the constant term out of a sum, and returns it. */
int64_t tw_take_term(const program *ir, operand *sum);

/* ---- Branches ---- */

typedef struct branch {
    operand condition;
    int start, middle; /* its IF and its ELSE */
    bool is_merged;    /* both arms always run */
} branch;

branch tw_emit_if(program *ir, operand condition);
void tw_emit_else(program *ir, branch *open);
/* Arms that are short and safe are merged, unless the branch `must_stay`. */
void tw_emit_end_if(program *ir, branch *open, bool must_stay);
/* After that, the value that is `a` in the first arm and `b` in the second. */
operand tw_join(program *ir, const branch *ended, operand a, operand b);

/* Turns what no effect depends on into IR_NOTHING. */
void tw_remove_dead_code(program *ir);
