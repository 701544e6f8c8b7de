/* C's types, and their layout, which is that of a 64-bit host. */
#pragma once
#include "translate/ir.h"
#include "translate/lexer.h"

typedef enum type_kind {
    VOID_TYPE,
    BOOL_TYPE,
    INTEGER_TYPE,
    FLOAT_TYPE,
    POINTER_TYPE,
    MATRIX_TYPE,
    ARRAY_TYPE,
    RECORD_TYPE
} type_kind;

/* Where a pointer points. Null points nowhere, and a pointer that has several spaces cannot be followed. */
typedef enum space {
    NO_SPACE,
    LOCAL_SPACE,
    SHARED_SPACE,
    GLOBAL_SPACE,
    ARGUMENT_SPACE,
    SEVERAL_SPACES
} space;

static inline const char *tw_space_name(space declared) {
    return declared == GLOBAL_SPACE ? "with GLOBAL" : declared ? "with SHARED" : "without GLOBAL or SHARED";
}

typedef struct c_type c_type;

typedef struct member {
    symbol *name; /* NULL for a nested record that has none */
    const c_type *type;
    int offset;
} member;

/* One scalar of a type. A union's are unsigned integers. */
typedef struct leaf {
    const c_type *type;
    int offset;
    int run; /* it and the words after it are a vector of this many; otherwise 1 */
} leaf;

typedef TW_LIST(leaf) leaf_list;

struct c_type {
    type_kind kind;
    const char *name;
    int size, alignment; /* the alignment is 0 while it is incomplete */
    ir_type held;        /* of a scalar, in a register */
    bool is_signed, is_union, is_vector;
    bool is_defined;      /* a record's members have begun */
    space space;          /* that a pointer is declared with */
    const c_type *target; /* of a pointer or an array */
    int count;            /* an array's */
    TW_LIST(member) members;
    leaf_list *leaves; /* of an array or a record; empty until they are asked for */
};

const c_type *tw_void_type(void);
const c_type *tw_bool_type(void);
const c_type *tw_integer_type(int size, bool is_signed);
const c_type *tw_f32_type(void);
/* Refuses a device that has none. */
const c_type *tw_f64_type(translation *t);
static inline const c_type *tw_int_type(void) { return tw_integer_type(4, true); }

const c_type *tw_pointer_to(translation *t, const c_type *target, space declared);
/* With a count of 0 it is incomplete. */
const c_type *tw_array_of(translation *t, const c_type *element, int64_t count);
const c_type *tw_matrix_of(program *ir, matrix_type shape);

c_type *tw_new_record(translation *t, const char *name);
/* Returns the member's offset. */
int tw_add_member(translation *t, c_type *record, symbol *name, const c_type *type);
void tw_complete_record(c_type *record);
/* Its `type` is NULL if there is none of that name. */
member tw_find_member(translation *t, const c_type *record, const symbol *name);

void tw_require_complete(translation *t, const c_type *type);
bool tw_same_type(const c_type *a, const c_type *b);
/* Of an array or a record, in the order of their offsets. */
leaf_list tw_leaves_of(translation *t, const c_type *type);

static inline bool tw_is_whole(const c_type *type) {
    return type->kind == BOOL_TYPE || type->kind == INTEGER_TYPE;
}
static inline bool tw_is_number(const c_type *type) { return tw_is_whole(type) || type->kind == FLOAT_TYPE; }
static inline bool tw_is_aggregate(const c_type *type) { return type->kind >= ARRAY_TYPE; }

/* C's conversion between two types of numbers. */
operand tw_convert_number(program *ir, operand x, const c_type *from, const c_type *to);
