#include "translate/types.h"

enum { MOST_TYPE_BYTES = 1 << 30 };

const c_type *tw_void_type(void) {
    static const c_type TYPE = {VOID_TYPE, "void"};
    return &TYPE;
}

const c_type *tw_bool_type(void) {
    static const c_type TYPE = {BOOL_TYPE, "bool", 1, 1, IR_BOOL};
    return &TYPE;
}

const c_type *tw_integer_type(int size, bool is_signed) {
    static const c_type TYPES[][2] = {
        {{INTEGER_TYPE, "u8", 1, 1, IR_I32}, {INTEGER_TYPE, "i8", 1, 1, IR_I32, true}},
        {{INTEGER_TYPE, "u16", 2, 2, IR_I32}, {INTEGER_TYPE, "i16", 2, 2, IR_I32, true}},
        {{INTEGER_TYPE, "u32", 4, 4, IR_I32}, {INTEGER_TYPE, "i32", 4, 4, IR_I32, true}},
        {{INTEGER_TYPE, "u64", 8, 8, IR_I64}, {INTEGER_TYPE, "i64", 8, 8, IR_I64, true}}};
    return &TYPES[__builtin_ctz((unsigned)size)][is_signed];
}

const c_type *tw_f32_type(void) {
    static const c_type TYPE = {FLOAT_TYPE, "f32", 4, 4, IR_F32, true};
    return &TYPE;
}

const c_type *tw_f64_type(translation *t) {
    static const c_type TYPE = {FLOAT_TYPE, "f64", 8, 8, IR_F64, true};
    if (!t->target->f64.exists) tw_reject(t, "this device has no f64");
    return &TYPE;
}

static const char *named_after(translation *t, const c_type *target, const char *suffix) {
    enum { LONGEST = 80 };
    char *name = tw_zeros(t, LONGEST + strlen(suffix) + 1);
    stpcpy(stpncpy(name, target->name, LONGEST), suffix);
    return name;
}

const c_type *tw_pointer_to(translation *t, const c_type *target, space declared) {
    return TW_NEW(t, c_type, POINTER_TYPE, named_after(t, target, " *"), 8, 8, IR_I64, .space = declared,
                  .target = target);
}

void tw_require_complete(translation *t, const c_type *type) {
    if (!type->alignment) tw_reject(t, "the size of '%s' is not known here", type->name);
}

static int checked_size(translation *t, int64_t size) {
    if (size > MOST_TYPE_BYTES)
        tw_reject(t, "this type is too large; the limit is %d bytes", MOST_TYPE_BYTES);
    return (int)size;
}

const c_type *tw_array_of(translation *t, const c_type *element, int64_t count) {
    tw_require_complete(t, element);
    const int size = checked_size(t, (int64_t)checked_size(t, count) * element->size);
    return TW_NEW(t, c_type, ARRAY_TYPE, named_after(t, element, "[]"), size, count ? element->alignment : 0,
                  .target = element, .count = (int)count, .leaves = tw_zeros(t, sizeof(leaf_list)));
}

const c_type *tw_matrix_of(program *ir, matrix_type shape) {
    int index = 0;
    while (index < ir->matrices.count && memcmp(&ir->matrices.items[index], &shape, sizeof shape) != 0)
        index++;
    if (IR_MATRIX + index == IR_TYPES) tw_reject(ir->t, "a kernel has at most %d types of matrix", index);
    if (index == ir->matrices.count) TW_PUSH(ir->t, ir->matrices, shape);
    return TW_NEW(ir->t, c_type, MATRIX_TYPE, "matrix", 4, 4, (ir_type)(IR_MATRIX + index));
}

bool tw_same_type(const c_type *a, const c_type *b) {
    while (a->target && a->kind == b->kind && a->count == b->count) a = a->target, b = b->target;
    return a == b || (a->kind == MATRIX_TYPE && a->held == b->held);
}

/* ---- Records ---- */

c_type *tw_new_record(translation *t, const char *name) {
    return TW_NEW(t, c_type, RECORD_TYPE, name, .leaves = tw_zeros(t, sizeof(leaf_list)));
}

int tw_add_member(translation *t, c_type *record, symbol *name, const c_type *type) {
    tw_require_complete(t, type);
    const member added = {name, type, record->is_union ? 0 : (int)tw_round_up(record->size, type->alignment)};
    record->size = checked_size(t, tw_max(record->size, (int64_t)added.offset + type->size));
    TW_PUSH(t, record->members, added);
    return added.offset;
}

void tw_complete_record(c_type *record) {
    record->alignment = record->is_vector ? record->size : 1;
    for (int i = 0; i < record->members.count; i++)
        record->alignment = (int)tw_max(record->alignment, record->members.items[i].type->alignment);
    record->size = (int)tw_round_up(record->size, record->alignment);
}

member tw_find_member(translation *t, const c_type *record, const symbol *name) {
    member found = {0};
    for (int i = 0; !found.type && i < record->members.count; i++) {
        const member each = record->members.items[i];
        tw_descend(t);
        if (each.name == name) found = each;
        if (!each.name) found = tw_find_member(t, each.type, name), found.offset += each.offset;
        tw_ascend(t);
    }
    return found;
}

static void add_leaves(translation *t, leaf_list *leaves, const c_type *type, int offset) {
    tw_descend(t);
    if (type->is_union || type->is_vector) {
        const c_type *word = tw_integer_type((int)tw_min(type->alignment, 4), false);
        for (int at = 0; at < type->size; at += word->size)
            TW_PUSH(t, *leaves, ((leaf){word, offset + at, type->is_vector && at == 0 ? type->size / 4 : 1}));
    } else if (tw_is_aggregate(type)) {
        for (int i = 0; i < type->count; i++)
            add_leaves(t, leaves, type->target, offset + i * type->target->size);
        for (int i = 0; i < type->members.count; i++)
            add_leaves(t, leaves, type->members.items[i].type, offset + type->members.items[i].offset);
    } else {
        TW_PUSH(t, *leaves, ((leaf){type, offset, 1}));
    }
    tw_ascend(t);
}

leaf_list tw_leaves_of(translation *t, const c_type *type) {
    if (type->size > TW_MOST_LOCAL_BYTES)
        tw_reject(t, "a thread's variables are too large; the limit is %d bytes", TW_MOST_LOCAL_BYTES);
    if (!type->leaves->count) add_leaves(t, type->leaves, type, 0);
    tw_spend(t, type->leaves->count);
    return *type->leaves;
}

/* ---- Conversions ---- */

operand tw_convert_number(program *ir, operand x, const c_type *from, const c_type *to) {
    if (from == to) return x;
    if (to->kind == BOOL_TYPE) return tw_not(ir, tw_with(ir, IR_EQUAL, x, 0));
    if (from->kind == BOOL_TYPE)
        return tw_select(ir, x, to->kind == FLOAT_TYPE ? tw_real(to->held, 1) : tw_constant(to->held, 1),
                         tw_constant(to->held, 0));
    const bool is_signed = from->is_signed && (to->is_signed || from->kind == INTEGER_TYPE);
    const int unused = 32 - 8 * to->size;
    x = tw_unary(ir, is_signed ? IR_CONVERT : IR_CONVERT_UNSIGNED, to->held, x);
    if (unused <= 0) return x;
    return to->is_signed ? tw_with(ir, IR_SHIFT_RIGHT, tw_with(ir, IR_SHIFT_LEFT, x, unused), unused)
                         : tw_with(ir, IR_AND, x, UINT32_MAX >> unused);
}
