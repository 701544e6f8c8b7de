#include "translate/memory.h"

static ir_type integer_of(int size) { return size == 8 ? IR_I64 : IR_I32; }
static operand word(int64_t value) { return tw_constant(IR_I32, (uint64_t)value); }

static void require_one_space(program *ir, datum pointer) {
    if (pointer.space == SEVERAL_SPACES)
        tw_reject(ir->t,
                  "this pointer is to local, shared or global memory, and which is known only at run time");
}

datum tw_advanced(program *ir, datum pointer, operand bytes) {
    pointer.value = tw_binary(ir, IR_ADD, pointer.value, tw_unary(ir, IR_CONVERT, pointer.value.type, bytes));
    return pointer;
}

operand tw_bits_of(program *ir, datum x, const c_type *type) {
    if (type->kind == MATRIX_TYPE)
        tw_reject(ir->t, "a matrix has no bytes; it can only be loaded and stored whole");
    require_one_space(ir, x);
    if (type->kind == POINTER_TYPE) return tw_unary(ir, IR_CONVERT_UNSIGNED, IR_I64, x.value);
    if (type->kind == FLOAT_TYPE) return tw_unary(ir, IR_BITCAST, integer_of(type->size), x.value);
    return tw_convert_number(ir, x.value, type, tw_integer_type(type->size, false));
}

datum tw_from_bits(program *ir, operand bits, const c_type *type) {
    if (type->kind == MATRIX_TYPE)
        tw_reject(ir->t, "a matrix has no bytes; it can only be loaded and stored whole");
    if (type->kind == FLOAT_TYPE) return (datum){tw_unary(ir, IR_BITCAST, type->held, bits)};
    if (type->kind != POINTER_TYPE)
        return (datum){tw_convert_number(ir, bits, tw_integer_type(type->size, false), type)};
    if (!type->space) tw_reject(ir->t, "a pointer that is made from bits must say GLOBAL or SHARED");
    return (datum){tw_unary(ir, IR_CONVERT, type->space == SHARED_SPACE ? IR_I32 : IR_I64, bits),
                   type->space};
}

/* ---- Locals ---- */

static bool holds_as_it_is(const cell *at, int address, const c_type *type) {
    return at->address == address &&
           (at->type == type ||
            (type->kind >= POINTER_TYPE && at->type->kind == type->kind && at->type->held == type->held));
}

/* `bits` moved up by so many bytes, or down, as an integer of `size`. */
static operand moved(program *ir, operand bits, int bytes, int size) {
    if (bytes < 0) bits = tw_with(ir, IR_SHIFT_RIGHT_UNSIGNED, bits, -8 * bytes);
    bits = tw_unary(ir, IR_CONVERT_UNSIGNED, integer_of(size), bits);
    if (bytes > 0) bits = tw_with(ir, IR_SHIFT_LEFT, bits, 8 * bytes);
    return size < 4 ? tw_with(ir, IR_AND, bits, (1 << 8 * size) - 1) : bits;
}

/* A variable that is read as another type is put together from the cells that the read overlaps. */
static datum read_cells(locals *stack, int address, const c_type *type) {
    program *ir = stack->ir;
    const cell *at = &stack->cells.items[stack->cell_at[address]];
    if (holds_as_it_is(at, address, type)) return at->held;
    operand bits = tw_constant(integer_of(type->size), 0);
    for (; at <= &stack->cells.items[stack->cell_at[address + type->size - 1]]; at++)
        if (at->address + at->type->size > address)
            bits =
                tw_binary(ir, IR_OR, bits,
                          moved(ir, tw_bits_of(ir, at->held, at->type), at->address - address, type->size));
    return tw_from_bits(ir, bits, type);
}

static datum chosen(program *ir, operand condition, datum a, datum b) {
    if (tw_is_constant(condition)) return condition.bits ? a : b;
    datum both = tw_widened(a, b);
    both.value = tw_select(ir, condition, both.value, tw_widened(b, both).value);
    return both;
}

/* The cells stay as they are unless `condition` holds. */
static void write_cells(locals *stack, int address, const c_type *type, datum value, operand condition) {
    program *ir = stack->ir;
    const int first = stack->cell_at[address];
    if (holds_as_it_is(&stack->cells.items[first], address, type)) {
        tw_set_cell(stack, first, chosen(ir, condition, value, stack->cells.items[first].held));
        return;
    }
    const operand bits = tw_bits_of(ir, value, type),
                  ones = tw_constant(bits.type, UINT64_MAX >> (64 - 8 * type->size));
    for (int i = first; i <= stack->cell_at[address + type->size - 1]; i++) {
        const cell at = stack->cells.items[i];
        if (at.address + at.type->size <= address) continue;
        const operand mask = moved(ir, ones, address - at.address, at.type->size);
        const operand kept = tw_with(ir, IR_AND, tw_bits_of(ir, at.held, at.type), (int64_t)~mask.bits);
        const operand both = tw_binary(ir, IR_OR, kept, moved(ir, bits, address - at.address, at.type->size));
        tw_set_cell(stack, i, chosen(ir, condition, tw_from_bits(ir, both, at.type), at.held));
    }
}

static bool reaches(const locals *stack, datum pointer, int64_t address, const c_type *type) {
    return address >= pointer.low && address + type->size <= tw_min(pointer.high, stack->bytes);
}

/* Only a pointer that says its space can be made from a number, or the reverse. */
static bool may_be_read_as(const c_type *held, const c_type *type) {
    if (held->space && type->space) return held->space == type->space;
    return held->kind != MATRIX_TYPE &&
           (held->space || type->space || (held->kind == POINTER_TYPE) == (type->kind == POINTER_TYPE));
}

/* An address that is known only at run time is compared with each that it may be. This gives the one after
 * `address`, or the first after 0, and 0 after the last. */
static int next_candidate(locals *stack, datum pointer, const c_type *type, int address) {
    if (type->kind == MATRIX_TYPE) tw_reject(stack->ir->t, "an array of matrices needs constant indices");
    const int step =
        (int)tw_min(type->size, pointer.low & -pointer.low); /* words may lie in a row of bytes */
    for (address = address ? address + step : pointer.low; reaches(stack, pointer, address, type);
         address += step) {
        tw_spend(stack->ir->t, 1);
        if (may_be_read_as(stack->cells.items[stack->cell_at[address]].type, type)) return address;
    }
    return 0;
}

static operand points_at(program *ir, datum pointer, int address) {
    return tw_with(ir, IR_EQUAL, pointer.value, address);
}

/* The elements that a pointer reaches, if they are many and all constants; otherwise 0. */
static int constants_at(locals *stack, datum from, const c_type *type) {
    enum { FEWEST = 32 };
    const int count = ((int)tw_min(from.high, stack->bytes) - from.low) / type->size;
    if (count < FEWEST || (type->held != IR_I32 && type->held != IR_F32) || type->kind == POINTER_TYPE)
        return 0;
    for (int i = 0, address = from.low; i < count; i++, address += type->size) {
        const cell *at = &stack->cells.items[stack->cell_at[address]];
        tw_spend(stack->ir->t, 1);
        if (!holds_as_it_is(at, address, type) || !tw_is_constant(at->held.value)) return 0;
    }
    return count;
}

/* Where those constants start in the program's tables, which gain them if they are new. */
static int table_of(locals *stack, datum from, const c_type *type, int count) {
    program *ir = stack->ir;
    const int added = ir->tables.count;
    TW_PUSH(ir->t, ir->tables, (uint32_t)count);
    for (int i = 0; i < count; i++)
        TW_PUSH(ir->t, ir->tables, (uint32_t)read_cells(stack, from.low + i * type->size, type).value.bits);
    TW_PUSH(ir->t, ir->tables, 0);
    const uint32_t *words = ir->tables.items;
    int at = 0;
    for (; memcmp(words + at, words + added, (size_t)(count + 1) * sizeof *words) != 0;
         at += (int)words[at] + 2)
        tw_spend(ir->t, 1);
    if (at < added) ir->tables.count = added;
    return at + 1;
}

/* Tables lie in global memory, since some drivers copy a module's own array into each thread. */
static operand looked_up(locals *stack, datum from, const c_type *type, int count) {
    program *ir = stack->ir;
    const operand index = tw_with(ir, IR_SHIFT_RIGHT_UNSIGNED, tw_with(ir, IR_ADD, from.value, -from.low),
                                  __builtin_ctz((unsigned)type->size));
    const operand bounded = tw_select(ir, tw_with(ir, IR_LESS_UNSIGNED, index, count), index, word(count));
    const operand entry = tw_with(ir, IR_ADD, bounded, table_of(stack, from, type, count));
    const operand offset = tw_unary(ir, IR_CONVERT_UNSIGNED, IR_I64, tw_with(ir, IR_MULTIPLY, entry, 4));
    const operand address = tw_binary(ir, IR_ADD, tw_emit(ir, (instruction){IR_TABLES, IR_I64}), offset);
    const operand bits = tw_emit(ir, (instruction){IR_LOAD, IR_I32, {address}, 4});
    return type->held == IR_F32 ? tw_unary(ir, IR_BITCAST, IR_F32, bits) : bits;
}

static datum read_local(locals *stack, datum from, const c_type *type) {
    datum read = {tw_constant(type->held, 0)};
    if (tw_is_constant(from.value))
        return reaches(stack, from, (int64_t)from.value.bits, type)
                   ? read_cells(stack, (int)from.value.bits, type)
                   : read;
    const int count = constants_at(stack, from, type);
    if (count) return (datum){looked_up(stack, from, type, count)};
    for (int at = 0; (at = next_candidate(stack, from, type, at));) {
        const operand is_here = points_at(stack->ir, from, at);
        read = chosen(stack->ir, is_here, read_cells(stack, at, type), read);
    }
    return read;
}

static void write_local(locals *stack, datum to, const c_type *type, datum value) {
    if (!tw_is_constant(to.value))
        for (int at = 0; (at = next_candidate(stack, to, type, at));)
            write_cells(stack, at, type, value, points_at(stack->ir, to, at));
    else if (reaches(stack, to, (int64_t)to.value.bits, type))
        write_cells(stack, (int)to.value.bits, type, value, tw_constant(IR_BOOL, true));
}

/* ---- Global memory, shared memory and the arguments, which hold only bits ---- */

static bool is_memory(datum pointer) {
    return pointer.space >= SHARED_SPACE && pointer.space <= ARGUMENT_SPACE;
}
static ir_type unit_type(int bytes) { return bytes == 16 ? IR_QUAD : bytes == 8 ? IR_PAIR : IR_I32; }

/* The constant term stays outside the division, where the driver can make it an instruction's offset. */
operand tw_unit_address(program *ir, datum pointer, int bytes) {
    if (pointer.space == GLOBAL_SPACE) return pointer.value;
    const int64_t term = tw_take_term(ir, &pointer.value) - TW_SHARED_START;
    const int64_t rest =
        term < -(1 << 30) || term > 1 << 30 ? term : term & (bytes - 1); /* the sum may wrap */
    const operand base =
        tw_with(ir, IR_SHIFT_RIGHT, tw_with(ir, IR_ADD, pointer.value, rest), __builtin_ctz((unsigned)bytes));
    return tw_with(ir, IR_ADD, base, (term - rest) / bytes);
}

static bool goes_by_words(const program *ir, datum pointer, int bytes) {
    return pointer.space == ARGUMENT_SPACE ||
           (pointer.space == SHARED_SPACE && tw_shared_unit(ir, bytes) != bytes);
}

/* Of word `index` of a unit. Dividing by the whole unit first shows the driver how it is aligned. */
static operand word_address(program *ir, datum pointer, int bytes, int index) {
    const int unit = (int)tw_max(bytes, 4);
    return tw_with(ir, IR_ADD, tw_with(ir, IR_MULTIPLY, tw_unit_address(ir, pointer, unit), unit / 4), index);
}

static operand bit_in_word(program *ir, datum pointer) {
    return tw_with(ir, IR_SHIFT_LEFT, tw_with(ir, IR_AND, pointer.value, 3), 3);
}

/* `bytes` is 1, 2, 4, 8 or 16. */
static void load_words(program *ir, datum from, int bytes, operand words[4]) {
    if (!goes_by_words(ir, from, bytes)) {
        const operand unit =
            tw_emit(ir, (instruction){IR_LOAD, unit_type(bytes), {tw_unit_address(ir, from, bytes)}, bytes});
        words[0] = unit;
        for (int i = 0; bytes > 4 && i < bytes / 4; i++)
            words[i] = tw_emit(ir, (instruction){IR_EXTRACT, IR_I32, {unit, word(i)}});
        return;
    }
    for (int i = 0; i == 0 || i < bytes / 4; i++)
        words[i] =
            tw_emit(ir, from.space == ARGUMENT_SPACE
                            ? (instruction){IR_ARGUMENT, IR_I32, {word((int64_t)from.value.bits / 4 + i)}}
                            : (instruction){IR_LOAD, IR_I32, {word_address(ir, from, bytes, i)}, 4});
    if (bytes < 4)
        words[0] =
            moved(ir, tw_binary(ir, IR_SHIFT_RIGHT_UNSIGNED, words[0], bit_in_word(ir, from)), 0, bytes);
}

static void store_words(program *ir, datum to, int bytes, const operand words[4]) {
    if (!goes_by_words(ir, to, bytes)) {
        instruction gather = {IR_GATHER, unit_type(bytes)};
        memcpy(gather.in, words, (size_t)bytes / 4 * sizeof *words);
        const operand unit = bytes > 4 ? tw_emit(ir, gather) : words[0];
        tw_emit(ir, (instruction){IR_STORE, .in = {tw_unit_address(ir, to, bytes), unit}, bytes});
    } else if (bytes < 4) { /* other threads may be writing the rest of the word */
        const operand address = word_address(ir, to, bytes, 0), shift = bit_in_word(ir, to);
        const operand mask = tw_binary(ir, IR_SHIFT_LEFT, word((1 << 8 * bytes) - 1), shift);
        tw_emit(ir, (instruction){IR_ATOMIC_AND, IR_I32, {address, tw_with(ir, IR_XOR, mask, -1)}, 4});
        tw_emit(ir, (instruction){
                        IR_ATOMIC_OR, IR_I32, {address, tw_binary(ir, IR_SHIFT_LEFT, words[0], shift)}, 4});
    } else {
        for (int i = 0; i < bytes / 4; i++)
            tw_emit(ir, (instruction){IR_STORE, .in = {word_address(ir, to, bytes, i), words[i]}, 4});
    }
}

/* ---- Any space ---- */

datum tw_read(locals *stack, datum from, const c_type *type) {
    program *ir = stack->ir;
    operand words[4];
    require_one_space(ir, from);
    if (from.space == LOCAL_SPACE) return read_local(stack, from, type);
    if (!is_memory(from)) return (datum){tw_constant(type->held, 0)};
    load_words(ir, from, type->size, words);
    if (type->size == 8)
        words[0] = tw_unary(ir, IR_BITCAST, IR_I64,
                            tw_emit(ir, (instruction){IR_GATHER, IR_PAIR, {words[0], words[1]}}));
    return tw_from_bits(ir, words[0], type);
}

void tw_write(locals *stack, datum to, const c_type *type, datum value) {
    program *ir = stack->ir;
    require_one_space(ir, to);
    if (to.space == LOCAL_SPACE) write_local(stack, to, type, value);
    if (!is_memory(to)) return;
    const operand bits = tw_bits_of(ir, value, type);
    const operand words[4] = {moved(ir, bits, 0, 4), type->size == 8 ? moved(ir, bits, -4, 4) : word(0)};
    store_words(ir, to, type->size, words);
}

static void copy_vector(locals *stack, datum to, datum from, int count) {
    program *ir = stack->ir;
    const c_type *type = tw_integer_type(4, false);
    operand words[4] = {0};
    if (is_memory(from)) load_words(ir, from, 4 * count, words);
    for (int i = 0; !is_memory(from) && i < count; i++)
        words[i] = tw_read(stack, tw_advanced(ir, from, word(4 * i)), type).value;
    if (is_memory(to)) store_words(ir, to, 4 * count, words);
    for (int i = 0; !is_memory(to) && i < count; i++)
        tw_write(stack, tw_advanced(ir, to, word(4 * i)), type, (datum){words[i]});
}

void tw_copy(locals *stack, datum to, datum from, const c_type *type) {
    program *ir = stack->ir;
    leaf alone = {type, 0, 1};
    const leaf_list leaves = tw_is_aggregate(type) ? tw_leaves_of(ir->t, type) : (leaf_list){&alone, 1};
    for (const leaf *each = leaves.items; each < leaves.items + leaves.count; each += each->run) {
        const datum target = tw_advanced(ir, to, word(each->offset)),
                    source = tw_advanced(ir, from, word(each->offset));
        if (each->run > 1)
            copy_vector(stack, target, source, each->run);
        else
            tw_write(stack, target, each->type, tw_read(stack, source, each->type));
    }
}
