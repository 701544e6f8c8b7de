/* Reads and writes through a pointer, whatever its space. What C leaves undefined, such as following null or
 * leaving a local array, reads zeros and writes nothing. */
#pragma once
#include "translate/locals.h"

/* The address of shared memory's first byte, so that it is neither null nor a local's. */
enum { TW_SHARED_START = 1 << 20 };

datum tw_advanced(program *ir, datum pointer, operand bytes);

/* These two take a scalar's type. */
datum tw_read(locals *stack, datum from, const c_type *type);
void tw_write(locals *stack, datum to, const c_type *type, datum value);
void tw_copy(locals *stack, datum to, datum from, const c_type *type);

/* A scalar as an unsigned integer of its size, and back. */
operand tw_bits_of(program *ir, datum x, const c_type *type);
datum tw_from_bits(program *ir, operand bits, const c_type *type);

/* The address, as the IR has it, of a unit of `bytes` in global or shared memory. */
operand tw_unit_address(program *ir, datum pointer, int bytes);
/* The widest unit of shared memory, up to `bytes`, that the device has. */
static inline int tw_shared_unit(const program *ir, int bytes) {
    return ir->t->target->has_shared_views ? bytes : 4;
}
