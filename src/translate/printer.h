/* From the IR to SPIR-V. print_module.c declares what a module needs, and print_code.c prints its
 * instructions. Integers are all unsigned, and memory holds only integers. */
#pragma once
#include "translate/assembler.h"
#include "translate/ir.h"

void tw_print_spirv(program *ir, tw_text *binary);

enum { TW_UNIT_SIZES = 5 }; /* 1 to 16 bytes */

typedef struct printer {
    assembler out;
    const program *ir;
    const tw_target *target;
    spv_id *ids; /* of each instruction's result */
    spv_id main, glsl, arguments, grid_part;
    spv_id shared[TW_UNIT_SIZES];
    spv_id inputs[SpvBuiltInSubgroupLocalInvocationId + 1];
    TW_LIST(spv_id) variables;
    bool has_floats[3]; /* of 16, 32 and 64 bits */
} printer;

/* Each of these is declared when it is first asked for. */
spv_id tw_type_id(printer *p, ir_type type);
spv_id tw_float_id(printer *p, int bits);
/* An unsigned integer, or a vector of words. */
spv_id tw_unit_id(printer *p, int bytes);
spv_id tw_pointer_id(printer *p, uint32_t storage, spv_id target);
spv_id tw_operand_id(printer *p, operand x);
static inline spv_id tw_word_id(printer *p, uint64_t word) {
    return tw_operand_id(p, tw_constant(IR_I32, word));
}
spv_id tw_input_variable(printer *p, uint32_t built_in, spv_id type);
/* An array of units, which is in a block if the target has views. */
spv_id tw_shared_variable(printer *p, int bytes);

void tw_print_code(printer *p);
