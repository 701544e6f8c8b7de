/* Flattens expressions. */
#include "translate/flatten.h"

static datum address_of(flattener *f, const node *object) {
    if (object->kind == VARIABLE_NODE)
        return tw_local_pointer(object->frame->address + object->offset, object->type->size);
    if (object->kind == DEREFERENCE_NODE) return tw_flatten_expression(f, object->a);
    if (object->kind != MEMBER_NODE) return tw_flatten_expression(f, object);
    tw_descend(f->t);
    datum at = tw_advanced(f->ir, address_of(f, object->a), tw_constant(IR_I32, (uint64_t)object->offset));
    tw_ascend(f->t);
    /* An index that is known only at run time then leaves the record's other members alone. */
    const int64_t start = (int64_t)at.value.bits, end = start + object->type->size;
    if (at.space == LOCAL_SPACE && object->type->kind == ARRAY_TYPE && tw_is_constant(at.value) &&
        start >= at.low && end <= at.high)
        at.low = (int)start, at.high = (int)end;
    return at;
}

static datum value_at(flattener *f, datum address, const c_type *type) {
    return tw_is_aggregate(type) || type->kind == VOID_TYPE ? address : tw_read(&f->stack, address, type);
}

static void store(flattener *f, datum address, const c_type *type, datum value) {
    if (tw_is_aggregate(type))
        tw_copy(&f->stack, address, value, type);
    else if (type->kind != VOID_TYPE)
        tw_write(&f->stack, address, type, value);
}

/* It lasts to the end of the statement. */
static datum temporary(flattener *f, const c_type *type) {
    return type->kind == VOID_TYPE ? (datum){0}
                                   : tw_local_pointer(tw_push_local(&f->stack, type), type->size);
}

static datum converted(flattener *f, datum x, const c_type *from, const c_type *to) {
    const c_type *bits = tw_integer_type(8, false);
    if (to->kind == VOID_TYPE || (from->kind == POINTER_TYPE && to->kind == POINTER_TYPE)) return x;
    if (to->kind == POINTER_TYPE)
        return tw_from_bits(f->ir, tw_convert_number(f->ir, x.value, from, bits), to);
    if (from->kind == POINTER_TYPE) x.value = tw_bits_of(f->ir, x, from), from = bits;
    return (datum){tw_convert_number(f->ir, x.value, from, to)};
}

static datum evaluate_choice(flattener *f, const node *choice) {
    const operand condition = tw_flatten_expression(f, choice->a).value;
    if (tw_is_constant(condition)) return tw_flatten_expression(f, condition.bits ? choice->b : choice->c);
    const datum result = temporary(f, choice->type);
    fork_point open = tw_start_first_arm(&f->stack, condition);
    store(f, result, choice->type, tw_flatten_expression(f, choice->b));
    tw_start_second_arm(&f->stack, &open);
    store(f, result, choice->type, tw_flatten_expression(f, choice->c));
    tw_end_arms(&f->stack, &open);
    return value_at(f, result, choice->type);
}

static datum evaluate_assignment(flattener *f, const node *assignment) {
    const datum address = address_of(f, assignment->a);
    if (assignment->kind == UPDATE_NODE) { /* a call in the operand may change the target, and comes first */
        f->operand = tw_flatten_expression(f, assignment->c);
        f->old_value = value_at(f, address, assignment->type);
    }
    const datum old = f->old_value, value = tw_flatten_expression(f, assignment->b);
    f->t->at = assignment->at;
    store(f, address, assignment->type, value);
    return assignment->is_postfix ? old : value;
}

static datum evaluate_call(flattener *f, const node *call) {
    function *called = call->function;
    const stack_height before = tw_height(&f->stack);
    const int address = tw_push_local(&f->stack, called->frame.record);
    for (int i = 0; i < call->parts.count; i++) {
        const member to = called->parameters.items[i];
        store(f, tw_local_pointer(address + to.offset, to.type->size), to.type,
              tw_flatten_expression(f, call->parts.items[i]));
    }
    const call_site site = {call->at, f->t->calls};
    f->t->at = call->at;
    if (!called->body) tw_reject(f->t, "'%s' is declared but never defined", called->name);
    if (called->is_running)
        tw_reject(f->t, "'%s' calls itself, and recursion is not in the dialect", called->name);
    f->t->calls = &site;
    tw_run_function(f, called, address);
    f->t->calls = site.outer;
    const datum result = value_at(f, tw_local_pointer(address, call->type->size), call->type);
    if (!tw_is_aggregate(call->type)) tw_pop_locals(&f->stack, before);
    return result;
}

/* Those whose operands are all evaluated, in order. */
static datum evaluate_operator(flattener *f, const node *x) {
    const datum a = tw_flatten_expression(f, x->a), b = x->b ? tw_flatten_expression(f, x->b) : a;
    f->t->at = x->at;
    switch (x->kind) {
    case ADVANCE_NODE: return tw_advanced(f->ir, a, b.value);
    case CONVERT_NODE: return converted(f, a, x->a->type, x->type);
    case COMMA_NODE: return b;
    default:
        return (datum){x->b ? tw_binary(f->ir, x->op, a.value, b.value)
                            : tw_unary(f->ir, x->op, x->type->held, a.value)};
    }
}

static datum evaluate(flattener *f, const node *x) {
    switch (x->kind) {
    case NUMBER_NODE: return (datum){x->value};
    case OLD_VALUE_NODE: return f->old_value;
    case OPERAND_NODE: return f->operand;
    case ADDRESS_NODE: return address_of(f, x->a);
    case CHOICE_NODE: return evaluate_choice(f, x);
    case CALL_NODE: return evaluate_call(f, x);
    case BUILTIN_NODE: return tw_flatten_builtin(f, x);
    case ASSIGN_NODE:
    case UPDATE_NODE: return evaluate_assignment(f, x);
    case VARIABLE_NODE:
    case DEREFERENCE_NODE:
    case MEMBER_NODE: {
        const datum address = address_of(f, x);
        f->t->at = x->at;
        return value_at(f, address, x->type);
    }
    default: return evaluate_operator(f, x);
    }
}

datum tw_flatten_expression(flattener *f, const node *expression) {
    tw_descend(f->t);
    const datum value = evaluate(f, expression);
    tw_ascend(f->t);
    return value;
}
