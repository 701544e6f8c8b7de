/* The functions that the translator has of its own. kernels/vulkan/dialect.h gives them their public names.
 */
#include "translate/tree.h"

/* A signature is a letter for the result, and one for each parameter:
 *
 *     v void    i i32    u u32    U u64    f f32    d f64    c a constant i32    p a pointer
 *     F the first argument's float    T the first argument's type    M any matrix */
typedef struct builtin {
    const char *name, *signature;
    ir_op op;
} builtin;

static const builtin BUILTINS[] = {
    {"__thread", "i", IR_THREAD},
    {"__block", "ic", IR_BLOCK},
    {"__blocks", "ic", IR_BLOCKS},
    {"__shared_memory", "pc", IR_NOTHING},
    {"__sync_block", "vc", IR_SYNC_BLOCK}, /* whether it orders global memory too */
    {"__sync_plane", "vc", IR_SYNC_PLANE},
    {"__shuffle", "uui", IR_SHUFFLE},
    {"__atomic_add", "upu", IR_ATOMIC_ADD},
    {"__compare_and_swap", "upuu", IR_COMPARE_AND_SWAP},
    {"__multiply_high", "uuu", IR_MULTIPLY_HIGH},
    {"__f32_bits", "uf", IR_BITCAST},
    {"__bits_f32", "fu", IR_BITCAST},
    {"__f64_bits", "Ud", IR_BITCAST},
    {"__bits_f64", "dU", IR_BITCAST},
    {"__f16_pair_bits", "uff", IR_TO_F16},
    {"__bits_f16", "fu", IR_FROM_F16},
    {"__floor", "FF", IR_FLOOR},
    {"__ceil", "FF", IR_CEIL},
    {"__trunc", "FF", IR_TRUNC},
    {"__rint", "FF", IR_RINT},
    {"__abs", "FF", IR_ABS},
    {"__sqrt", "FF", IR_SQRT},
    {"__divide", "FFF", IR_DIVIDE},
    {"__fma", "FFFF", IR_FMA},
    {"__exp2", "ff", IR_EXP2},
    {"__log2", "ff", IR_LOG2},
    /* A matrix (for a load, any of its type), its address, the bytes from line to line, and whether a line is
     * a column. */
    {"__load_matrix", "TMpcc", IR_LOAD_MATRIX},
    {"__store_matrix", "vMpc", IR_STORE_MATRIX},
    {"__multiply_matrices", "TMMM", IR_MULTIPLY_MATRICES}, /* sums, a, b */
};

const builtin *tw_find_builtin(const char *name) {
    for (size_t i = 0; i < TW_COUNT(BUILTINS); i++)
        if (strcmp(BUILTINS[i].name, name) == 0) return &BUILTINS[i];
    return NULL;
}

static const c_type *type_of(builder *b, char letter, const c_type *given) {
    switch (letter) {
    case 'i':
    case 'c': return tw_int_type();
    case 'u': return tw_integer_type(4, false);
    case 'U': return tw_integer_type(8, false);
    case 'f': return tw_f32_type();
    case 'd': return tw_f64_type(b->t);
    case 'F': return given->kind == FLOAT_TYPE ? given : tw_f32_type();
    case 'p': return tw_pointer_to(b->t, tw_void_type(), NO_SPACE);
    case 'T': return tw_require_complete(b->t, given), given;
    case 'M':
        if (given->kind != MATRIX_TYPE) tw_reject(b->t, "expected a matrix, not '%s'", given->name);
        return given;
    default: return tw_void_type();
    }
}

node *tw_call_builtin(builder *b, const builtin *called, node_list arguments) {
    const char *letters = called->signature + 1;
    if (arguments.count != (int)strlen(letters))
        tw_reject(b->t, "'%s' takes %d arguments, not %d", called->name, (int)strlen(letters),
                  arguments.count);
    const c_type *first = arguments.count ? tw_value_of(b, arguments.items[0])->type : tw_void_type();
    for (int i = 0; i < arguments.count; i++) {
        const c_type *type = type_of(b, letters[i], letters[i] == 'M' ? arguments.items[i]->type : first);
        arguments.items[i] = tw_coerce(b, arguments.items[i], type);
    }
    return tw_node(b, (node){BUILTIN_NODE, .type = type_of(b, *called->signature, first), .op = called->op,
                             .parts = arguments});
}
