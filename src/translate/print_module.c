#include "translate/printer.h"

static const char VIEWS[] = "SPV_KHR_workgroup_memory_explicit_layout";

/* ---- Types and constants ---- */

static spv_id integer_id(printer *p, int bits, bool is_signed) {
    if (bits < 32) tw_need(&p->out, bits == 8 ? SpvCapabilityInt8 : SpvCapabilityInt16, NULL);
    return TW_DECLARED(&p->out, SpvOpTypeInt, bits, is_signed);
}

spv_id tw_float_id(printer *p, int bits) {
    if (bits != 32) tw_need(&p->out, bits == 16 ? SpvCapabilityFloat16 : SpvCapabilityFloat64, NULL);
    p->has_floats[bits / 32] = true;
    return TW_DECLARED(&p->out, SpvOpTypeFloat, bits);
}

spv_id tw_unit_id(printer *p, int bytes) {
    return bytes <= 4 ? integer_id(p, 8 * bytes, false)
                      : TW_DECLARED(&p->out, SpvOpTypeVector, integer_id(p, 32, false), bytes / 4);
}

spv_id tw_pointer_id(printer *p, uint32_t storage, spv_id target) {
    return TW_DECLARED(&p->out, SpvOpTypePointer, storage, target);
}

static spv_id element_id(printer *p, tw_type type) {
    const int bits = 8 * (int)tw_type_size(type);
    if (type >= TW_I8) return integer_id(p, bits, type < TW_U8);
    if (type != TW_BF16) return tw_float_id(p, bits);
    tw_need(&p->out, SpvCapabilityBFloat16TypeKHR, "SPV_KHR_bfloat16");
    tw_need(&p->out, SpvCapabilityBFloat16CooperativeMatrixKHR, NULL);
    return TW_DECLARED(&p->out, SpvOpTypeFloat, bits, SpvFPEncodingBFloat16KHR);
}

spv_id tw_type_id(printer *p, ir_type type) {
    switch (type) {
    case IR_VOID: return TW_DECLARED(&p->out, SpvOpTypeVoid);
    case IR_BOOL: return TW_DECLARED(&p->out, SpvOpTypeBool);
    case IR_I32: return integer_id(p, 32, false);
    case IR_I64: return integer_id(p, 64, false);
    case IR_F32: return tw_float_id(p, 32);
    case IR_F64: return tw_float_id(p, 64);
    case IR_PAIR: return tw_unit_id(p, 8);
    case IR_QUAD: return tw_unit_id(p, 16);
    default: break;
    }
    const matrix_type shape = p->ir->matrices.items[type - IR_MATRIX];
    tw_need(&p->out, SpvCapabilityCooperativeMatrixKHR, "SPV_KHR_cooperative_matrix");
    const spv_id element = element_id(p, shape.element), scope = tw_word_id(p, SpvScopeSubgroup);
    const spv_id rows = tw_word_id(p, (uint64_t)shape.rows), cols = tw_word_id(p, (uint64_t)shape.cols);
    return TW_DECLARED(&p->out, SpvOpTypeCooperativeMatrixKHR, element, scope, rows, cols,
                       tw_word_id(p, shape.use));
}

spv_id tw_operand_id(printer *p, operand x) {
    if (!tw_is_constant(x)) return p->ids[x.id];
    const spv_id type = tw_type_id(p, x.type);
    if (x.type == IR_BOOL) return TW_DECLARED(&p->out, x.bits ? SpvOpConstantTrue : SpvOpConstantFalse, type);
    if (x.type == IR_I64 || x.type == IR_F64)
        return TW_DECLARED(&p->out, SpvOpConstant, type, (uint32_t)x.bits, x.bits >> 32);
    if (x.type < IR_MATRIX) return TW_DECLARED(&p->out, SpvOpConstant, type, (uint32_t)x.bits);
    const spv_id zero = TW_DECLARED(&p->out, SpvOpConstant,
                                    element_id(p, p->ir->matrices.items[x.type - IR_MATRIX].element), 0);
    return TW_DECLARED(&p->out, SpvOpConstantComposite, type, zero);
}

/* ---- Variables ---- */

static spv_id new_variable(printer *p, uint32_t storage, spv_id type) {
    const spv_id pointer = tw_pointer_id(p, storage, type), made = tw_new_id(&p->out);
    TW_ASSEMBLE(&p->out, DECLARATIONS, SpvOpVariable, pointer, made, storage);
    TW_PUSH(p->out.t, p->variables, made);
    return made;
}

static spv_id new_array(printer *p, int unit, int bytes) {
    const spv_id element = tw_unit_id(p, unit),
                 count = tw_word_id(p, (uint64_t)tw_ceil_div(tw_max(bytes, 1), unit));
    const spv_id made = tw_new_id(&p->out);
    TW_ASSEMBLE(&p->out, DECLARATIONS, SpvOpTypeArray, made, element, count);
    return made;
}

/* A variable whose one member is an array of units. */
static spv_id new_block(printer *p, uint32_t storage, int unit, int bytes) {
    const spv_id array = new_array(p, unit, bytes), block = tw_new_id(&p->out);
    TW_ASSEMBLE(&p->out, DECLARATIONS, SpvOpTypeStruct, block, array);
    TW_ASSEMBLE(&p->out, DECORATIONS, SpvOpDecorate, array, SpvDecorationArrayStride, unit);
    TW_ASSEMBLE(&p->out, DECORATIONS, SpvOpDecorate, block, SpvDecorationBlock);
    TW_ASSEMBLE(&p->out, DECORATIONS, SpvOpMemberDecorate, block, 0, SpvDecorationOffset, 0);
    return new_variable(p, storage, block);
}

spv_id tw_input_variable(printer *p, uint32_t built_in, spv_id type) {
    if (p->inputs[built_in]) return p->inputs[built_in];
    p->inputs[built_in] = new_variable(p, SpvStorageClassInput, type);
    TW_ASSEMBLE(&p->out, DECORATIONS, SpvOpDecorate, p->inputs[built_in], SpvDecorationBuiltIn, built_in);
    return p->inputs[built_in];
}

spv_id tw_shared_variable(printer *p, int bytes) {
    spv_id *view = &p->shared[__builtin_ctz((unsigned)bytes)];
    const int size = p->ir->shader.shared_bytes;
    if (*view) return *view;
    if (!p->target->has_shared_views)
        return *view = new_variable(p, SpvStorageClassWorkgroup, new_array(p, bytes, size));
    tw_need(&p->out, SpvCapabilityWorkgroupMemoryExplicitLayoutKHR, VIEWS);
    if (bytes == 1) tw_need(&p->out, SpvCapabilityWorkgroupMemoryExplicitLayout8BitAccessKHR, NULL);
    if (bytes == 2) tw_need(&p->out, SpvCapabilityWorkgroupMemoryExplicitLayout16BitAccessKHR, NULL);
    *view = new_block(p, SpvStorageClassWorkgroup, bytes, size);
    TW_ASSEMBLE(&p->out, DECORATIONS, SpvOpDecorate, *view, SpvDecorationAliased);
    return *view;
}

/* ---- The header, which is known last ---- */

static void put_float_mode(printer *p, bool is_offered, uint32_t capability, uint32_t mode, int bits) {
    if (!is_offered) return;
    tw_need(&p->out, capability, NULL);
    TW_ASSEMBLE(&p->out, HEADER, SpvOpExecutionMode, p->main, mode, bits);
}

static void put_header(printer *p) {
    assembler *out = &p->out;
    const bool has_model = p->target->has_matrices;
    TW_ASSEMBLE(out, HEADER, SpvOpExtInstImport, p->glsl);
    tw_assemble_string(out, HEADER, 0, "GLSL.std.450");
    if (has_model) tw_need(out, SpvCapabilityVulkanMemoryModel, NULL);
    TW_ASSEMBLE(out, HEADER, SpvOpMemoryModel, SpvAddressingModelPhysicalStorageBuffer64,
                has_model ? SpvMemoryModelVulkan : SpvMemoryModelGLSL450);
    const int entry = out->sections[HEADER].count;
    TW_ASSEMBLE(out, HEADER, SpvOpEntryPoint, SpvExecutionModelGLCompute, p->main);
    tw_assemble_string(out, HEADER, entry, "main");
    tw_assemble_more(out, HEADER, entry, (words){p->variables.items, p->variables.count});
    TW_ASSEMBLE(out, HEADER, SpvOpExecutionMode, p->main, SpvExecutionModeLocalSize, p->ir->shader.threads, 1,
                1);
    const tw_float_rules rules[] = {p->target->f16, p->target->f32, p->target->f64};
    for (int i = 0, bits = 16; i < 3; i++, bits *= 2) {
        if (!p->has_floats[i]) continue;
        put_float_mode(p, rules[i].keeps_specials, SpvCapabilitySignedZeroInfNanPreserve,
                       SpvExecutionModeSignedZeroInfNanPreserve, bits);
        put_float_mode(p, rules[i].keeps_subnormals, SpvCapabilityDenormPreserve,
                       SpvExecutionModeDenormPreserve, bits);
        put_float_mode(p, rules[i].rounds_to_even, SpvCapabilityRoundingModeRTE,
                       SpvExecutionModeRoundingModeRTE, bits);
    }
}

static void find_read_words(program *ir) {
    for (const instruction *each = ir->code.items; each < ir->code.items + ir->code.count; each++) {
        if (each->op != IR_ARGUMENT) continue;
        const uint64_t word = each->in[0].bits;
        if (word >= TW_MOST_ARGUMENT_WORDS)
            tw_reject(ir->t, "the kernel reads past %d bytes of arguments", 4 * TW_MOST_ARGUMENT_WORDS);
        ir->shader.read_count += !(ir->shader.read_words[word / 64] >> word % 64 & 1);
        ir->shader.read_words[word / 64] |= 1ull << word % 64;
    }
}

void tw_print_spirv(program *ir, tw_text *binary) {
    find_read_words(ir);
    printer *p = tw_zeros(ir->t, sizeof *p);
    assembler *out = &p->out;
    out->t = ir->t, p->ir = ir, p->target = ir->t->target;
    p->main = tw_new_id(out), p->glsl = tw_new_id(out);
    p->ids = tw_zeros(ir->t, (size_t)ir->code.count * sizeof *p->ids);
    for (int i = 1; i < ir->code.count; i++) p->ids[i] = ir->code.items[i].type ? tw_new_id(out) : 0;
    tw_need(out, SpvCapabilityShader, NULL);
    tw_need(out, SpvCapabilityInt64, NULL);
    tw_need(out, SpvCapabilityPhysicalStorageBufferAddresses, NULL);
    if (ir->shader.uses_planes) tw_need(out, SpvCapabilityGroupNonUniform, NULL);

    p->grid_part = new_block(p, SpvStorageClassPushConstant, 4, sizeof(tw_grid_part));
    p->arguments = new_block(p, SpvStorageClassUniform, 16, 4 * ir->shader.read_count);
    TW_ASSEMBLE(out, DECORATIONS, SpvOpDecorate, p->arguments, SpvDecorationDescriptorSet, 0);
    TW_ASSEMBLE(out, DECORATIONS, SpvOpDecorate, p->arguments, SpvDecorationBinding, 0);

    const spv_id nothing = tw_type_id(p, IR_VOID);
    TW_ASSEMBLE(out, BODY, SpvOpFunction, nothing, p->main, 0, TW_DECLARED(out, SpvOpTypeFunction, nothing));
    tw_print_code(p);
    TW_ASSEMBLE(out, BODY, SpvOpReturn);
    TW_ASSEMBLE(out, BODY, SpvOpFunctionEnd);
    put_header(p);
    tw_append_module(out, binary);
}
