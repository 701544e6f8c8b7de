#include "translate/printer.h"

/* Prints an instruction that has a type and a result, and returns the result. With 0 for it, that is a new
 * id. */
static spv_id put_value(printer *p, uint32_t op, spv_id type, spv_id result, words operands) {
    const int start = p->out.sections[BODY].count;
    if (!result) result = tw_new_id(&p->out);
    TW_ASSEMBLE(&p->out, BODY, op, type, result);
    tw_assemble_more(&p->out, BODY, start, operands);
    return result;
}
#define VALUE(op, type, result, ...) put_value(p, op, type, result, WORDS_OF(__VA_ARGS__))

/* An instruction, with the ids of its parts. */
typedef struct printed {
    const instruction *source;
    spv_id type, result, in[4];
    int count;
} printed;

/* ---- Arithmetic ---- */

static bool holds_floats(const printer *p, ir_type type) {
    return type >= IR_MATRIX ? p->ir->matrices.items[type - IR_MATRIX].element < TW_I8 : tw_is_float(type);
}

/* Those that are one instruction on the same operands. */
static void print_plain(printer *p, printed x) {
    static const struct {
        uint32_t on_integers, on_floats, on_bools, in_glsl;
    } OPCODES[IR_PHI] = {
        [IR_ADD] = {SpvOpIAdd, SpvOpFAdd},
        [IR_SUBTRACT] = {SpvOpISub, SpvOpFSub},
        [IR_MULTIPLY] = {SpvOpIMul, SpvOpFMul},
        [IR_DIVIDE] = {SpvOpSDiv, SpvOpFDiv},
        [IR_DIVIDE_UNSIGNED] = {SpvOpUDiv},
        [IR_REMAINDER_UNSIGNED] = {SpvOpUMod},
        [IR_NEGATE] = {.on_floats = SpvOpFNegate},
        [IR_AND] = {SpvOpBitwiseAnd, .on_bools = SpvOpLogicalAnd},
        [IR_OR] = {SpvOpBitwiseOr, .on_bools = SpvOpLogicalOr},
        [IR_XOR] = {SpvOpBitwiseXor, .on_bools = SpvOpLogicalNotEqual},
        [IR_SHIFT_LEFT] = {SpvOpShiftLeftLogical},
        [IR_SHIFT_RIGHT] = {SpvOpShiftRightArithmetic},
        [IR_SHIFT_RIGHT_UNSIGNED] = {SpvOpShiftRightLogical},
        [IR_EQUAL] = {SpvOpIEqual, SpvOpFOrdEqual},
        [IR_LESS] = {SpvOpSLessThan, SpvOpFOrdLessThan},
        [IR_LESS_UNSIGNED] = {SpvOpULessThan},
        [IR_AT_MOST] = {.on_floats = SpvOpFOrdLessThanEqual},
        [IR_SELECT] = {.on_bools = SpvOpSelect},
        [IR_BITCAST] = {SpvOpBitcast, SpvOpBitcast},
        [IR_GATHER] = {SpvOpCompositeConstruct},
        [IR_FLOOR] = {.in_glsl = GLSLstd450Floor},
        [IR_CEIL] = {.in_glsl = GLSLstd450Ceil},
        [IR_TRUNC] = {.in_glsl = GLSLstd450Trunc},
        [IR_RINT] = {.in_glsl = GLSLstd450RoundEven},
        [IR_ABS] = {.in_glsl = GLSLstd450FAbs},
        [IR_SQRT] = {.in_glsl = GLSLstd450Sqrt},
        [IR_FMA] = {.in_glsl = GLSLstd450Fma},
        [IR_EXP2] = {.in_glsl = GLSLstd450Exp2},
        [IR_LOG2] = {.in_glsl = GLSLstd450Log2},
    };
    const ir_op op = x.source->op;
    const ir_type given = x.source->in[0].type;
    if (OPCODES[op].in_glsl)
        put_value(
            p, SpvOpExtInst, x.type, x.result,
            (words){(uint32_t[]){p->glsl, OPCODES[op].in_glsl, x.in[0], x.in[1], x.in[2]}, 2 + x.count});
    else
        put_value(p,
                  given == IR_BOOL         ? OPCODES[op].on_bools
                  : holds_floats(p, given) ? OPCODES[op].on_floats
                                           : OPCODES[op].on_integers,
                  x.type, x.result, (words){x.in, x.count});
    /* This forbids a driver to fuse or reorder. */
    if (tw_is_float(given) && op != IR_BITCAST)
        TW_ASSEMBLE(&p->out, DECORATIONS, SpvOpDecorate, x.result, SpvDecorationNoContraction);
}

static void print_conversion(printer *p, printed x) {
    static const uint32_t OPCODES[2][2][2] = {
        /* by whether it is signed, from a float, and to one */
        {{SpvOpUConvert, SpvOpConvertUToF}, {SpvOpConvertFToU, SpvOpFConvert}},
        {{SpvOpSConvert, SpvOpConvertSToF}, {SpvOpConvertFToS, SpvOpFConvert}}};
    VALUE(OPCODES[x.source->op == IR_CONVERT][tw_is_float(x.source->in[0].type)][tw_is_float(x.source->type)],
          x.type, x.result, x.in[0]);
}

static void print_from_f16(printer *p, printed x) {
    const spv_id bits = VALUE(SpvOpUConvert, tw_unit_id(p, 2), 0, x.in[0]);
    const spv_id half = VALUE(SpvOpBitcast, tw_float_id(p, 16), 0, bits);
    VALUE(SpvOpFConvert, x.type, x.result, half);
}

static void print_to_f16(printer *p, printed x) {
    const spv_id of_singles = TW_DECLARED(&p->out, SpvOpTypeVector, tw_float_id(p, 32), 2);
    const spv_id of_halves = TW_DECLARED(&p->out, SpvOpTypeVector, tw_float_id(p, 16), 2);
    const spv_id singles = VALUE(SpvOpCompositeConstruct, of_singles, 0, x.in[0], x.in[1]);
    const spv_id halves = VALUE(SpvOpFConvert, of_halves, 0, singles);
    VALUE(SpvOpBitcast, x.type, x.result, halves);
}

static void print_multiply_high(printer *p, printed x) {
    const spv_id both =
        VALUE(SpvOpUMulExtended, TW_DECLARED(&p->out, SpvOpTypeStruct, x.type, x.type), 0, x.in[0], x.in[1]);
    VALUE(SpvOpCompositeExtract, x.type, x.result, both, 1);
}

static void print_matrix_product(printer *p, printed x) {
    static const uint32_t IF_SIGNED[] = {SpvCooperativeMatrixOperandsMatrixASignedComponentsKHRMask,
                                         SpvCooperativeMatrixOperandsMatrixBSignedComponentsKHRMask,
                                         SpvCooperativeMatrixOperandsMatrixCSignedComponentsKHRMask |
                                             SpvCooperativeMatrixOperandsMatrixResultSignedComponentsKHRMask};
    uint32_t signs = 0;
    for (int i = 0; i < 3; i++) {
        const tw_type element = p->ir->matrices.items[x.source->in[i].type - IR_MATRIX].element;
        signs |= element >= TW_I8 && element < TW_U8 ? IF_SIGNED[i] : 0;
    }
    VALUE(SpvOpCooperativeMatrixMulAddKHR, x.type, x.result, x.in[0], x.in[1], x.in[2], signs);
}

/* ---- Where a thread is, and its arguments ---- */

static spv_id read_word(printer *p, spv_id result, uint32_t storage, words path) {
    const spv_id word = tw_type_id(p, IR_I32);
    const spv_id pointer = put_value(p, SpvOpAccessChain, tw_pointer_id(p, storage, word), 0, path);
    return VALUE(SpvOpLoad, word, result, pointer);
}

static void print_argument(printer *p, printed x) {
    const uint64_t word = x.source->in[0].bits, *read = p->ir->shader.read_words;
    int index = __builtin_popcountll(read[word / 64] & ((1ull << word % 64) - 1));
    for (uint64_t i = 0; i < word / 64; i++) index += __builtin_popcountll(read[i]);
    const spv_id member = tw_word_id(p, 0), quad = tw_word_id(p, index / 4);
    read_word(p, x.result, SpvStorageClassUniform,
              WORDS_OF(p->arguments, member, quad, tw_word_id(p, index % 4)));
}

static void print_tables(printer *p, printed x) {
    spv_id halves[2];
    for (size_t i = 0; i < 2; i++) {
        const spv_id member = tw_word_id(p, 0), at = tw_word_id(p, offsetof(tw_grid_part, tables) / 4 + i);
        halves[i] = read_word(p, 0, SpvStorageClassPushConstant, WORDS_OF(p->grid_part, member, at));
    }
    const spv_id pair = VALUE(SpvOpCompositeConstruct, tw_type_id(p, IR_PAIR), 0, halves[0], halves[1]);
    VALUE(SpvOpBitcast, x.type, x.result, pair);
}

/* Vulkan does not promise that a subgroup's threads are neighbours, so threads are numbered by subgroup. */
static void print_thread(printer *p, printed x) {
    const tw_shader *shader = &p->ir->shader;
    if (!shader->uses_planes || shader->threads % p->target->plane_size) {
        VALUE(SpvOpLoad, x.type, x.result, tw_input_variable(p, SpvBuiltInLocalInvocationIndex, x.type));
        return;
    }
    const spv_id plane = VALUE(SpvOpLoad, x.type, 0, tw_input_variable(p, SpvBuiltInSubgroupId, x.type));
    const spv_id lane =
        VALUE(SpvOpLoad, x.type, 0, tw_input_variable(p, SpvBuiltInSubgroupLocalInvocationId, x.type));
    const spv_id first = VALUE(SpvOpIMul, x.type, 0, plane, tw_word_id(p, (uint64_t)p->target->plane_size));
    VALUE(SpvOpIAdd, x.type, x.result, first, lane);
}

static void print_block(printer *p, printed x) {
    const bool counts = x.source->op == IR_BLOCKS, is_folded = x.source->in[0].bits == 0;
    const spv_id member = tw_word_id(p, 0), triple = TW_DECLARED(&p->out, SpvOpTypeVector, x.type, 3);
    const spv_id of_part = !is_folded ? 0
                                      : read_word(p, counts ? x.result : 0, SpvStorageClassPushConstant,
                                                  WORDS_OF(p->grid_part, member, tw_word_id(p, counts)));
    if (is_folded && counts) return;
    const spv_id input =
        tw_input_variable(p, counts ? SpvBuiltInNumWorkgroups : SpvBuiltInWorkgroupId, triple);
    const spv_id own = read_word(p, is_folded ? 0 : x.result, SpvStorageClassInput, WORDS_OF(input, x.in[0]));
    if (is_folded) VALUE(SpvOpIAdd, x.type, x.result, of_part, own);
}

/* ---- Memory ---- */

static bool is_global(const instruction *access) { return access->in[0].type == IR_I64; }

static spv_id pointer_for(printer *p, printed x) {
    const int bytes = x.source->bytes;
    const spv_id unit = tw_unit_id(p, bytes);
    if (is_global(x.source)) {
        if (bytes < 4)
            tw_need(&p->out,
                    bytes == 1 ? SpvCapabilityStorageBuffer8BitAccess : SpvCapabilityStorageBuffer16BitAccess,
                    NULL);
        return VALUE(SpvOpConvertUToPtr, tw_pointer_id(p, SpvStorageClassPhysicalStorageBuffer, unit), 0,
                     x.in[0]);
    }
    const spv_id type = tw_pointer_id(p, SpvStorageClassWorkgroup, unit),
                 arena = tw_shared_variable(p, bytes);
    return p->target->has_shared_views ? VALUE(SpvOpAccessChain, type, 0, arena, tw_word_id(p, 0), x.in[0])
                                       : VALUE(SpvOpAccessChain, type, 0, arena, x.in[0]);
}

static void print_access(printer *p, printed x) {
    const instruction *access = x.source;
    const bool is_ordered = !is_global(access) || p->ir->orders_global;
    const uint32_t flags =
        (p->target->has_matrices && is_ordered ? SpvMemoryAccessNonPrivatePointerMask : 0) |
        (p->ir->is_volatile ? SpvMemoryAccessVolatileMask : 0);
    const uint32_t aligned = flags | SpvMemoryAccessAlignedMask, bytes = (uint32_t)access->bytes;
    const spv_id pointer = pointer_for(p, x), unit = tw_unit_id(p, access->bytes);
    if (access->op == IR_LOAD_MATRIX) {
        VALUE(SpvOpCooperativeMatrixLoadKHR, x.type, x.result, pointer, x.in[2], x.in[1], flags);
    } else if (access->op == IR_STORE_MATRIX) {
        TW_ASSEMBLE(&p->out, BODY, SpvOpCooperativeMatrixStoreKHR, pointer, x.in[2], tw_word_id(p, 0),
                    x.in[1], flags);
    } else if (access->op == IR_LOAD) {
        const spv_id loaded = VALUE(SpvOpLoad, unit, bytes < 4 ? 0 : x.result, pointer, aligned, bytes);
        if (bytes < 4) VALUE(SpvOpUConvert, x.type, x.result, loaded);
    } else {
        const spv_id stored = bytes < 4 ? VALUE(SpvOpUConvert, unit, 0, x.in[1]) : x.in[1];
        TW_ASSEMBLE(&p->out, BODY, SpvOpStore, pointer, stored, aligned, bytes);
    }
}

static void print_atomic(printer *p, printed x, uint32_t op) {
    const uint32_t device = p->target->has_matrices ? SpvScopeQueueFamily : SpvScopeDevice;
    const spv_id pointer = pointer_for(p, x),
                 scope = tw_word_id(p, is_global(x.source) ? device : SpvScopeWorkgroup);
    const spv_id relaxed = tw_word_id(p, 0);
    if (op == SpvOpAtomicCompareExchange)
        VALUE(op, x.type, x.result, pointer, scope, relaxed, relaxed, x.in[1], x.in[2]);
    else
        VALUE(op, x.type, x.result, pointer, scope, relaxed, x.in[1]);
}

static void print_barrier(printer *p, uint32_t among) {
    const uint32_t semantics =
        SpvMemorySemanticsAcquireReleaseMask | SpvMemorySemanticsWorkgroupMemoryMask |
        (p->ir->orders_global ? SpvMemorySemanticsUniformMemoryMask : 0) |
        (p->target->has_matrices ? SpvMemorySemanticsMakeAvailableMask | SpvMemorySemanticsMakeVisibleMask
                                 : 0);
    const spv_id scope = tw_word_id(p, among);
    TW_ASSEMBLE(&p->out, BODY, SpvOpControlBarrier, scope, scope, tw_word_id(p, semantics));
}

/* ---- Control ---- */

/* An IF or a LOOP that is open. */
typedef struct construct {
    spv_id second, merge;     /* its second arm, or the block that repeats */
    spv_id header, first_end; /* a loop's first block; the last block of a first arm */
} construct;

typedef struct flow {
    construct *open; /* `depth` of them */
    int depth;
    spv_id block;
} flow;

static void start_block(printer *p, flow *at, spv_id label) {
    TW_ASSEMBLE(&p->out, BODY, SpvOpLabel, at->block = label);
}

static void jump_to(printer *p, flow *at, spv_id label) {
    TW_ASSEMBLE(&p->out, BODY, SpvOpBranch, label);
    start_block(p, at, label);
}

/* SPIR-V wants them first in their block. */
static void print_phis(printer *p, int after, spv_id first_source, spv_id second_source) {
    for (int i = after + 1; i < p->ir->code.count && !tw_is_control(p->ir->code.items[i].op); i++) {
        const instruction *phi = &p->ir->code.items[i];
        if (phi->op != IR_PHI) continue;
        const spv_id type = tw_type_id(p, phi->type), first = tw_operand_id(p, phi->in[0]);
        VALUE(SpvOpPhi, type, p->ids[i], first, first_source, tw_operand_id(p, phi->in[1]), second_source);
    }
}

static void open_construct(printer *p, flow *at, printed x, int index) {
    const spv_id first = tw_new_id(&p->out), before = at->block;
    construct made = {.second = tw_new_id(&p->out)};
    made.merge = tw_new_id(&p->out);
    if (x.source->op == IR_IF) {
        TW_ASSEMBLE(&p->out, BODY, SpvOpSelectionMerge, made.merge, 0);
        TW_ASSEMBLE(&p->out, BODY, SpvOpBranchConditional, x.in[0], first, made.second);
        start_block(p, at, first);
    } else {
        jump_to(p, at, made.header = tw_new_id(&p->out));
        print_phis(p, index, before, made.second);
        TW_ASSEMBLE(&p->out, BODY, SpvOpLoopMerge, made.merge, made.second,
                    x.source->in[0].bits ? SpvLoopControlDontUnrollMask : 0);
        jump_to(p, at, first);
    }
    at->open[at->depth++] = made;
}

static void continue_construct(printer *p, flow *at, printed x, int index) {
    construct *open = &at->open[at->depth - 1];
    const spv_id last = at->block;
    if (x.source->op == IR_ELSE) {
        TW_ASSEMBLE(&p->out, BODY, SpvOpBranch, open->merge);
        start_block(p, at, open->second);
        open->first_end = last;
        return;
    }
    if (x.source->op == IR_END_IF) {
        jump_to(p, at, open->merge);
        print_phis(p, index, open->first_end, last);
    } else {
        jump_to(p, at, open->second);
        TW_ASSEMBLE(&p->out, BODY, SpvOpBranchConditional, x.in[0], open->header, open->merge);
        start_block(p, at, open->merge);
    }
    at->depth--;
}

void tw_print_code(printer *p) {
    flow at = {tw_zeros(p->out.t, TW_MOST_OPEN * sizeof *at.open)};
    start_block(p, &at, tw_new_id(&p->out));
    for (int i = 1; i < p->ir->code.count; i++) {
        const instruction *source = &p->ir->code.items[i];
        if (source->op == IR_NOTHING || source->op == IR_PHI) continue;
        printed x = {source, tw_type_id(p, source->type), p->ids[i]};
        for (; x.count < 4 && source->in[x.count].type; x.count++)
            x.in[x.count] = tw_operand_id(p, source->in[x.count]);
        switch (source->op) {
        case IR_CONVERT:
        case IR_CONVERT_UNSIGNED: print_conversion(p, x); break;
        case IR_FROM_F16: print_from_f16(p, x); break;
        case IR_TO_F16: print_to_f16(p, x); break;
        case IR_MULTIPLY_HIGH: print_multiply_high(p, x); break;
        case IR_MULTIPLY_MATRICES: print_matrix_product(p, x); break;
        case IR_EXTRACT:
            VALUE(SpvOpCompositeExtract, x.type, x.result, x.in[0], (uint32_t)source->in[1].bits);
            break;
        case IR_TABLES: print_tables(p, x); break;
        case IR_ARGUMENT: print_argument(p, x); break;
        case IR_THREAD: print_thread(p, x); break;
        case IR_BLOCK:
        case IR_BLOCKS: print_block(p, x); break;
        case IR_SHUFFLE:
            tw_need(&p->out, SpvCapabilityGroupNonUniformShuffle, NULL);
            VALUE(SpvOpGroupNonUniformShuffle, x.type, x.result, tw_word_id(p, SpvScopeSubgroup), x.in[0],
                  x.in[1]);
            break;
        case IR_LOAD:
        case IR_STORE:
        case IR_LOAD_MATRIX:
        case IR_STORE_MATRIX: print_access(p, x); break;
        case IR_ATOMIC_ADD: print_atomic(p, x, SpvOpAtomicIAdd); break;
        case IR_COMPARE_AND_SWAP: print_atomic(p, x, SpvOpAtomicCompareExchange); break;
        case IR_ATOMIC_AND: print_atomic(p, x, SpvOpAtomicAnd); break;
        case IR_ATOMIC_OR: print_atomic(p, x, SpvOpAtomicOr); break;
        case IR_SYNC_BLOCK: print_barrier(p, SpvScopeWorkgroup); break;
        case IR_SYNC_PLANE: print_barrier(p, SpvScopeSubgroup); break;
        case IR_IF:
        case IR_LOOP: open_construct(p, &at, x, i); break;
        case IR_ELSE:
        case IR_END_IF:
        case IR_REPEAT: continue_construct(p, &at, x, i); break;
        default: print_plain(p, x);
        }
    }
}
