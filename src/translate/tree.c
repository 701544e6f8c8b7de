#include "translate/tree.h"

#include <math.h>

node *tw_node(builder *b, node made) {
    made.at = b->t->at;
    if (!made.type) made.type = tw_void_type();
    return memcpy(tw_zeros(b->t, sizeof made), &made, sizeof made);
}

node *tw_number(builder *b, const c_type *type, operand value) {
    return tw_node(b, (node){NUMBER_NODE, .type = type, .value = value});
}

node *tw_whole_number(builder *b, const c_type *type, int64_t value) {
    return tw_number(b, type, tw_constant(type->held, (uint64_t)value));
}

static bool is_pointer(const node *x) { return x->type->kind == POINTER_TYPE; }
static bool is_zero(const node *x) {
    return x->kind == NUMBER_NODE && tw_is_whole(x->type) && !x->value.bits;
}
static bool is(const char *sign, const char *other) { return strcmp(sign, other) == 0; }

static bool is_object(const node *x) {
    while (x->kind == MEMBER_NODE) x = x->a;
    return x->kind == VARIABLE_NODE || x->kind == DEREFERENCE_NODE;
}

static space declared_space(const node *x) {
    while (x->kind == MEMBER_NODE) x = x->a;
    return x->kind == DEREFERENCE_NODE ? x->a->type->space : NO_SPACE;
}

static node *address_of(builder *b, node *x, const c_type *target) {
    return tw_node(b, (node){ADDRESS_NODE, .type = tw_pointer_to(b->t, target, declared_space(x)), .a = x});
}

/* ---- Conversions ---- */

node *tw_value_of(builder *b, node *x) {
    if (x->type->kind == ARRAY_TYPE) return address_of(b, x, x->type->target);
    return x->kind == VARIABLE_NODE && x->a ? x->a : x;
}

static _Noreturn void reject_conversion(builder *b, const node *x, const c_type *type) {
    tw_reject(b->t, "cannot convert '%s' to '%s'", x->type->name, type->name);
}

node *tw_cast(builder *b, node *x, const c_type *type) {
    x = tw_value_of(b, x);
    const bool to_pointer = type->kind == POINTER_TYPE,
               are_numbers = tw_is_number(x->type) && tw_is_number(type);
    if (is_zero(x) && (to_pointer || type->kind == MATRIX_TYPE)) return tw_whole_number(b, type, 0);
    if (are_numbers && x->kind == NUMBER_NODE)
        return tw_number(b, type, tw_convert_number(b->ir, x->value, x->type, type));
    /* Only OpenCL needs this rule, and so it is checked for all. */
    if (b->t->usage && to_pointer && is_pointer(x) && x->type->space != type->space)
        tw_reject(b->t, "cannot convert a pointer %s to one %s", tw_space_name(x->type->space),
                  tw_space_name(type->space));
    if (tw_same_type(x->type, type)) return x;
    if (!are_numbers && type->kind != VOID_TYPE && !(is_pointer(x) && (to_pointer || tw_is_whole(type))) &&
        !(to_pointer && tw_is_whole(x->type)))
        reject_conversion(b, x, type);
    return tw_node(b, (node){CONVERT_NODE, .type = type, .a = x});
}

/* C++ wants a cast from void *, and so users' kernels do. */
static bool pointer_fits(builder *b, const c_type *from, const c_type *to) {
    return tw_same_type(from, to) || to->target->kind == VOID_TYPE ||
           (from->target->kind == VOID_TYPE && !b->t->usage);
}

node *tw_coerce(builder *b, node *x, const c_type *type) {
    x = tw_value_of(b, x);
    const bool fits = type->kind != POINTER_TYPE ? !is_pointer(x) || type->kind == BOOL_TYPE
                      : is_pointer(x)            ? pointer_fits(b, x->type, type)
                                                 : is_zero(x);
    if (!fits) reject_conversion(b, x, type);
    return tw_cast(b, x, type);
}

node *tw_condition(builder *b, node *x) { return tw_cast(b, x, tw_bool_type()); }

const c_type *tw_common_type(const c_type *a, const c_type *b) {
    if (a->kind == FLOAT_TYPE || b->kind == FLOAT_TYPE)
        return a->kind != FLOAT_TYPE || (b->kind == FLOAT_TYPE && b->size > a->size) ? b : a;
    const int size = (int)tw_max(4, tw_max(a->size, b->size));
    return tw_integer_type(size, (a->is_signed || a->size < size) && (b->is_signed || b->size < size));
}

node *tw_promoted(builder *b, node *x) {
    if (!tw_is_number(x->type)) tw_reject(b->t, "expected a number, not '%s'", x->type->name);
    return tw_cast(b, x, tw_common_type(x->type, x->type));
}

/* ---- Arithmetic ---- */

static node *operation(builder *b, ir_op op, const c_type *type, node *left, node *right) {
    if (left->kind == NUMBER_NODE && (!right || right->kind == NUMBER_NODE) && tw_is_number(type))
        return tw_number(b, type,
                         tw_fold_constants(op, type->held, left->value, right ? right->value : left->value));
    return tw_node(b, (node){OPERATION_NODE, .type = type, .op = op, .a = left, .b = right});
}

static node *negation(builder *b, node *truth) {
    return operation(b, IR_XOR, truth->type, truth, tw_whole_number(b, truth->type, 1));
}

/* A device's own division may be off by 2.5 ulp, so the dialect supplies a better one. */
static node *float_quotient(builder *b, node *left, node *right) {
    const c_type *type = left->type;
    function *divider = b->dividers[type->size == 8];
    if (right->kind == NUMBER_NODE) {
        int exponent;
        const double by = tw_real_value(right->value);
        if (left->kind == NUMBER_NODE) return operation(b, IR_DIVIDE, type, left, right);
        if (fabs(frexp(by, &exponent)) == 0.5 && exponent > -100 && exponent < 100)
            return operation(b, IR_MULTIPLY, type, left, tw_number(b, type, tw_real(type->held, 1 / by)));
    }
    if (!divider) return operation(b, IR_DIVIDE, type, left, right);
    node_list both = {0};
    TW_PUSH(b->t, both, left);
    TW_PUSH(b->t, both, right);
    return tw_call(b, divider, both);
}

static node *comparison(builder *b, const char *sign, node *left, node *right) {
    const bool is_float = left->type->kind == FLOAT_TYPE, is_strict = !sign[1];
    const ir_op less = left->type->is_signed ? IR_LESS : IR_LESS_UNSIGNED;
    const c_type *truth = tw_bool_type();
    if (*sign == '>') return comparison(b, is_strict ? "<" : "<=", right, left);
    if (*sign == '=') return operation(b, IR_EQUAL, truth, left, right);
    if (*sign == '!') return negation(b, comparison(b, "==", left, right));
    if (is_strict || is_float) return operation(b, is_strict ? less : IR_AT_MOST, truth, left, right);
    return negation(b, comparison(b, "<", right, left));
}

static bool compares(const char *sign) { return strchr("<>=!", *sign) && !is(sign, "<<") && !is(sign, ">>"); }

static node *on_numbers(builder *b, const char *sign, node *left, node *right) {
    const bool shifts = is(sign, "<<") || is(sign, ">>");
    const c_type *type = tw_common_type(left->type, shifts ? left->type : right->type);
    if ((shifts || strchr("%&|^", *sign)) && !(tw_is_whole(left->type) && tw_is_whole(right->type)))
        return NULL;
    left = tw_cast(b, left, type), right = tw_cast(b, right, type);
    if (compares(sign)) return comparison(b, sign, left, right);
    if (*sign == '/' && type->kind == FLOAT_TYPE) return float_quotient(b, left, right);
    static const char SIGNS[] = "+-*/%&|^<>";
    static const ir_op OPS[][2] = {{IR_ADD, IR_ADD},
                                   {IR_SUBTRACT, IR_SUBTRACT},
                                   {IR_MULTIPLY, IR_MULTIPLY},
                                   {IR_DIVIDE_UNSIGNED, IR_DIVIDE},
                                   {IR_REMAINDER_UNSIGNED, IR_REMAINDER},
                                   {IR_AND, IR_AND},
                                   {IR_OR, IR_OR},
                                   {IR_XOR, IR_XOR},
                                   {IR_SHIFT_LEFT, IR_SHIFT_LEFT},
                                   {IR_SHIFT_RIGHT_UNSIGNED, IR_SHIFT_RIGHT}};
    return operation(b, OPS[strchr(SIGNS, *sign) - SIGNS][type->is_signed], type, left, right);
}

static node *on_pointers(builder *b, const char *sign, node *left, node *right) {
    const c_type *wide = tw_integer_type(8, true);
    if (compares(sign) && (is_pointer(left) || is_zero(left)) && (is_pointer(right) || is_zero(right)))
        return tw_infix(b, sign, tw_cast(b, left, wide), tw_cast(b, right, wide));
    if (!is_pointer(left)) return is(sign, "+") ? on_pointers(b, sign, right, left) : NULL;
    tw_require_complete(b->t, left->type->target);
    node *size = tw_whole_number(b, wide, left->type->target->size);
    if (is(sign, "-") && tw_same_type(left->type, right->type))
        return tw_infix(b, "/", tw_infix(b, "-", tw_cast(b, left, wide), tw_cast(b, right, wide)), size);
    if (!(is(sign, "+") || is(sign, "-")) || !tw_is_whole(right->type)) return NULL;
    node *bytes = tw_infix(b, "*", tw_cast(b, right, wide), tw_prefix(b, sign, size));
    return tw_node(b, (node){ADVANCE_NODE, .type = left->type, .a = left, .b = bytes});
}

node *tw_infix(builder *b, const char *sign, node *left, node *right) {
    left = tw_value_of(b, left), right = tw_value_of(b, right);
    if (is(sign, ",")) return tw_node(b, (node){COMMA_NODE, .type = right->type, .a = left, .b = right});
    if (is(sign, "&&"))
        return tw_choice(b, left, tw_condition(b, right), tw_whole_number(b, tw_bool_type(), 0));
    if (is(sign, "||"))
        return tw_choice(b, left, tw_whole_number(b, tw_bool_type(), 1), tw_condition(b, right));
    node *made = NULL;
    if (tw_is_number(left->type) && tw_is_number(right->type))
        made = on_numbers(b, sign, left, right);
    else if (is_pointer(left) || is_pointer(right))
        made = on_pointers(b, sign, left, right);
    else if (left->type->kind == MATRIX_TYPE && (is(sign, "+") || is(sign, "*")) &&
             tw_same_type(left->type, right->type))
        made = operation(b, is(sign, "+") ? IR_ADD : IR_MULTIPLY, left->type, left, right);
    if (!made) tw_reject(b->t, "'%s' cannot take '%s' and '%s'", sign, left->type->name, right->type->name);
    return made;
}

node *tw_prefix(builder *b, const char *sign, node *x) {
    if (is(sign, "&")) {
        if (!is_object(x)) tw_reject(b->t, "this value has no address");
        return address_of(b, x, x->type);
    }
    x = tw_value_of(b, x);
    if (is(sign, "*")) {
        if (!is_pointer(x)) tw_reject(b->t, "expected a pointer or an array, not '%s'", x->type->name);
        return tw_node(b, (node){DEREFERENCE_NODE, .type = x->type->target, .a = x});
    }
    if (is(sign, "!")) return negation(b, tw_condition(b, x));
    x = tw_promoted(b, x);
    if (is(sign, "+")) return x;
    if (is(sign, "~")) return tw_infix(b, "^", x, tw_whole_number(b, tw_int_type(), -1));
    return x->type->kind == FLOAT_TYPE ? operation(b, IR_NEGATE, x->type, x, NULL)
                                       : tw_infix(b, "-", tw_whole_number(b, x->type, 0), x);
}

node *tw_choice(builder *b, node *condition, node *first, node *second) {
    condition = tw_condition(b, condition), first = tw_value_of(b, first), second = tw_value_of(b, second);
    const bool converts =
        first->type != second->type && tw_is_number(first->type) && tw_is_number(second->type);
    const bool follows_second =
        is_zero(first) || (is_pointer(second) && second->type->target->kind == VOID_TYPE);
    const c_type *type = converts         ? tw_common_type(first->type, second->type)
                         : follows_second ? second->type
                                          : first->type;
    first = tw_coerce(b, first, type), second = tw_coerce(b, second, type);
    if (type->kind != VOID_TYPE) tw_require_complete(b->t, type);
    if (condition->kind == NUMBER_NODE) return condition->value.bits ? first : second;
    return tw_node(b, (node){CHOICE_NODE, .type = type, .a = condition, .b = first, .c = second});
}

/* ---- Objects and calls ---- */

node *tw_assign(builder *b, node *target, node *value) {
    if (!is_object(target) || target->type->kind == ARRAY_TYPE || target->is_read_only)
        tw_reject(b->t, "this cannot be assigned to");
    tw_require_complete(b->t, target->type);
    return tw_node(
        b, (node){ASSIGN_NODE, .type = target->type, .a = target, .b = tw_coerce(b, value, target->type)});
}

node *tw_update(builder *b, const char *sign, node *target, node *value) {
    node *old = tw_node(b, (node){OLD_VALUE_NODE, .type = target->type});
    value = tw_value_of(b, value);
    node *given = value->kind == NUMBER_NODE ? value : tw_node(b, (node){OPERAND_NODE, .type = value->type});
    node *made = tw_assign(b, target, tw_infix(b, sign, old, given));
    made->kind = UPDATE_NODE, made->c = value;
    return made;
}

node *tw_member(builder *b, node *record, const symbol *name) {
    const member found = tw_find_member(b->t, record->type, name);
    if (!found.type) tw_reject(b->t, "'%s' has no member '%s'", record->type->name, name->spelling);
    tw_require_complete(b->t, record->type);
    return tw_node(b, (node){MEMBER_NODE, .type = found.type, .a = record, .offset = found.offset,
                             .is_read_only = record->is_read_only});
}

node *tw_call(builder *b, function *called, node_list arguments) {
    if (arguments.count != called->parameters.count)
        tw_reject(b->t, "'%s' takes %d arguments, not %d", called->name, called->parameters.count,
                  arguments.count);
    for (int i = 0; i < arguments.count; i++)
        arguments.items[i] = tw_coerce(b, arguments.items[i], called->parameters.items[i].type);
    return tw_node(b, (node){CALL_NODE, .type = called->result, .function = called, .parts = arguments});
}
