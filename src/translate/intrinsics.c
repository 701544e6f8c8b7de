/* Flattens calls of the functions in builtins.c. */
#include "translate/flatten.h"

static int constant_in(flattener *f, datum x, const char *what, int least, int most) {
    if (!tw_is_constant(x.value) || tw_signed_value(x.value) < least || tw_signed_value(x.value) > most)
        tw_reject(f->t, "%s must be a constant from %d to %d", what, least, most);
    return (int)x.value.bits;
}

static void use_planes(flattener *f) {
    if (!f->t->target->plane_size) tw_reject(f->t, "this device has no subgroups of a fixed size");
    f->ir->shader.uses_planes = true;
}

static datum shared_memory(flattener *f, datum bytes) {
    const int size = constant_in(f, bytes, "the size of shared memory", 1, 1 << 24);
    f->ir->shader.shared_bytes = (int)tw_max(f->ir->shader.shared_bytes, tw_round_up(size, 16));
    return (datum){tw_constant(IR_I32, TW_SHARED_START), SHARED_SPACE};
}

static operand barrier(flattener *f, ir_op op, datum orders_global) {
    if (op == IR_SYNC_PLANE) use_planes(f);
    f->ir->orders_global |= constant_in(f, orders_global, "a barrier's argument", 0, 1);
    return tw_emit(f->ir, (instruction){op});
}

/* As on CUDA, the lane wraps round. */
static operand shuffled(flattener *f, operand word, operand lane) {
    use_planes(f);
    lane = tw_with(f->ir, IR_AND, lane, f->t->target->plane_size - 1);
    return tw_emit(f->ir, (instruction){IR_SHUFFLE, IR_I32, {word, lane}});
}

static operand atomic(flattener *f, ir_op op, datum counter, operand amount, operand expected) {
    if (counter.space == NO_SPACE) return amount;
    if (counter.space != GLOBAL_SPACE && counter.space != SHARED_SPACE)
        tw_reject(f->t, "an atomic operation needs a pointer to global or shared memory");
    return tw_emit(f->ir,
                   (instruction){op, IR_I32, {tw_unit_address(f->ir, counter, 4), amount, expected}, 4});
}

/* A matrix's lines are aligned to 16 bytes, or to their length if that is less. */
static operand moved_matrix(flattener *f, const node *call, const datum *given) {
    const matrix_type shape = f->ir->matrices.items[given[0].value.type - IR_MATRIX];
    const bool loads = call->op == IR_LOAD_MATRIX,
               by_columns = loads && constant_in(f, given[3], "a matrix's order", 0, 1);
    const int line = (by_columns ? shape.rows : shape.cols) * (int)tw_type_size(shape.element);
    const int unit = tw_shared_unit(f->ir, line % 16 == 0 ? 16 : line % 8 == 0 ? 8 : 4);
    const int pitch = constant_in(f, given[2], "a matrix's pitch", line, 1 << 24);
    if (given[1].space != SHARED_SPACE || pitch % unit)
        tw_reject(f->t, "a matrix must lie in shared memory, in aligned lines");
    use_planes(f);
    return tw_emit(f->ir, (instruction){call->op,
                                        call->type->held,
                                        {tw_unit_address(f->ir, given[1], unit),
                                         tw_constant(IR_I32, (uint64_t)(pitch / unit)),
                                         loads ? tw_constant(IR_I32, by_columns) : given[0].value},
                                        unit});
}

datum tw_flatten_builtin(flattener *f, const node *call) {
    datum given[4] = {0};
    for (int i = 0; i < call->parts.count; i++) given[i] = tw_flatten_expression(f, call->parts.items[i]);
    const operand a = given[0].value, b = given[1].value, c = given[2].value;
    f->t->at = call->at;
    switch (call->op) {
    case IR_NOTHING: return shared_memory(f, given[0]);
    case IR_SHUFFLE: return (datum){shuffled(f, a, b)};
    case IR_ATOMIC_ADD:
    case IR_COMPARE_AND_SWAP: return (datum){atomic(f, call->op, given[0], b, c)};
    case IR_LOAD_MATRIX:
    case IR_STORE_MATRIX: return (datum){moved_matrix(f, call, given)};
    case IR_MULTIPLY_MATRICES: return (datum){tw_emit(f->ir, (instruction){call->op, a.type, {b, c, a}})};
    case IR_SYNC_BLOCK:
    case IR_SYNC_PLANE: return (datum){barrier(f, call->op, given[0])};
    case IR_BLOCK:
    case IR_BLOCKS: constant_in(f, given[0], "an axis", 0, 2); break;
    default: break;
    }
    const operand folded = tw_fold_constants(call->op, call->type->held, a, b);
    if (folded.type) return (datum){folded};
    if (call->parts.count == 1) return (datum){tw_unary(f->ir, call->op, call->type->held, a)};
    return (datum){tw_emit(f->ir, (instruction){call->op, call->type->held, {a, b, c}})};
}
