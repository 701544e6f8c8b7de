#include "core/types.h"

static const struct {
    const char *name;
    size_t size;
} types[TW_TYPE_COUNT] = {
    [TW_F16] = {"f16", 2},   [TW_BF16] = {"bf16", 2},     [TW_F32] = {"f32", 4},   [TW_F64] = {"f64", 8},
    [TW_TF32] = {"tf32", 4}, [TW_FLEX32] = {"flex32", 4}, [TW_E4M3] = {"e4m3", 1}, [TW_E5M2] = {"e5m2", 1},
    [TW_E2M1] = {"e2m1", 1}, [TW_E2M3] = {"e2m3", 1},     [TW_E3M2] = {"e3m2", 1}, [TW_UE8M0] = {"ue8m0", 1},
    [TW_I8] = {"i8", 1},     [TW_I16] = {"i16", 2},       [TW_I32] = {"i32", 4},   [TW_I64] = {"i64", 8},
    [TW_U8] = {"u8", 1},     [TW_U16] = {"u16", 2},       [TW_U32] = {"u32", 4},   [TW_U64] = {"u64", 8},
};

const char *tw_type_name(tw_type type) { return tw_is_type(type) ? types[type].name : NULL; }

size_t tw_type_size(tw_type type) { return tw_is_type(type) ? types[type].size : 0; }

/* The bytes of float that NumPy gives to a type: an integer needs twice its own. */
static int64_t float_size(tw_type type) {
    const int64_t size = (int64_t)types[type].size;
    return tw_is_float(type) ? size : 2 * size;
}

tw_type tw_result_type(tw_type a, tw_type b) {
    if (!tw_is_type(a) || !tw_is_type(b)) return TW_NONE;
    if (tw_is_integer(a) && tw_is_integer(b)) return types[a].size + types[b].size == 2 ? TW_I32 : TW_I64;
    const int64_t size = tw_max(float_size(a), float_size(b));
    if (size >= 8) return TW_F64;
    if (size == 4) return TW_F32;
    if (a != TW_F16 && b != TW_F16) return TW_BF16;
    return a == TW_BF16 || b == TW_BF16 ? TW_F32 : TW_F16;
}

tw_type tw_sum_type(tw_type a, tw_type b) {
    const tw_type result = tw_result_type(a, b);
    return result == TW_F16 || result == TW_BF16 ? TW_F32 : result;
}
