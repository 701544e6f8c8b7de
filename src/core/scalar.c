/* The public constructors of scalars. They round as a store does, and refuse what a store would saturate. */
#include "core/types.h"
#include "shared/numbers.h"

#include <float.h>
#include <stdio.h>

#define SAME(type) (type == TW_##type)
_Static_assert(SAME(NONE) && SAME(F16) && SAME(BF16) && SAME(F32) && SAME(F64) && SAME(TF32) &&
                   SAME(FLEX32) && SAME(E4M3) && SAME(E5M2) && SAME(E2M1) && SAME(E2M3) && SAME(E3M2) &&
                   SAME(UE8M0) && SAME(I8) && SAME(I16) && SAME(I32) && SAME(I64) && SAME(U8) && SAME(U16) &&
                   SAME(U32) && SAME(U64),
               "shared/numbers.h must number the types as tw_type does");

tw_scalar tw_f32(float value) { return (tw_scalar){f32_bits(value), TW_F32}; }
tw_scalar tw_f64(double value) { return (tw_scalar){f64_bits(value), TW_F64}; }
tw_scalar tw_i64(int64_t value) { return (tw_scalar){(u64)value, TW_I64}; }

static tw_status check_arguments(tw_type type, const tw_scalar *scalar) {
    TW_TRY(tw_require("scalar", scalar));
    if (!tw_is_type(type))
        return tw_fail(TW_ERR_TYPE, "the scalar's type is %d, which is no tw_type", (int)type);
    return TW_OK;
}

static double greatest_float(tw_type type) {
    if (type == TW_F64) return DBL_MAX;
    if (TYPE_IS_F32(type)) return FLT_MAX;
    return decode_f64(type, type == TW_BF16 ? 0x7f7f : type == TW_UE8M0 ? 254 : largest_code(type));
}

static tw_status fail_range(tw_type type, const char *value) {
    const char *name = tw_type_name(type);
    if (tw_is_integer(type))
        return tw_fail(TW_ERR_ARGUMENT, "scalar %s is outside the range of %s, %" PRId64 " to %" PRIu64,
                       value, name, least_integer(type), greatest_integer(type));
    return tw_fail(TW_ERR_ARGUMENT, "scalar %s is outside the range of %s, %g to %g", value, name,
                   type == TW_UE8M0 ? decode_f64(type, 0) : -greatest_float(type), greatest_float(type));
}

/* Whether `value` rounds to a value of the type, had the type's exponents gone on. */
static bool is_in_range(tw_type type, double value) {
    if (tw_is_integer(type))
        return rint(value) >= (double)least_integer(type) && rint(value) < (double)greatest_integer(type) + 1;
    if (TYPE_BYTES(type) > 1) return !isfinite(value) || isfinite(decode_f64(type, encode_f64(type, value)));
    if (type == TW_UE8M0) return isnan(value) || (value >= 0x1.8p-128 && value < 0x1.8p127);
    if (!isfinite(value)) return (isnan(value) ? nan_code(type) : infinity_code(type)) != 0;
    const double greatest = greatest_float(type), place = ldexp(1, ilogb(greatest) - fraction_bits(type));
    return rint(fabs(value) / place) * place <= greatest;
}

tw_status tw_scalar_from_double(tw_type type, double value, tw_scalar *scalar) {
    TW_TRY(check_arguments(type, scalar));
    if (!is_in_range(type, value)) {
        char text[32];
        snprintf(text, sizeof text, "%.17g", value);
        return fail_range(type, text);
    }
    /* e5m2's infinities come next after the codes that a store saturates them to. */
    *scalar = (tw_scalar){encode_f64(type, value) + (type == TW_E5M2 && isinf(value)), type};
    return TW_OK;
}

tw_status tw_scalar_from_int(tw_type type, int64_t value, tw_scalar *scalar) {
    TW_TRY(check_arguments(type, scalar));
    const bool fits = tw_is_float(type) ? is_in_range(type, (double)value)
                      : value < 0       ? value >= least_integer(type)
                                        : (u64)value <= greatest_integer(type);
    if (!fits) {
        char text[32];
        snprintf(text, sizeof text, "%" PRId64, value);
        return fail_range(type, text);
    }
    *scalar = (tw_scalar){encode_i64(type, value), type};
    return TW_OK;
}

tw_status tw_scalar_from_uint(tw_type type, uint64_t value, tw_scalar *scalar) {
    if (value <= INT64_MAX) return tw_scalar_from_int(type, (int64_t)value, scalar);
    TW_TRY(check_arguments(type, scalar));
    if (type == TW_U64) {
        *scalar = (tw_scalar){value, type};
        return TW_OK;
    }
    /* For a narrower float, the 11 bits that a double would round off are kept as an odd last bit. */
    const u64 odd = (value | ((value & 0x7ff) + 0x7ff)) & ~(u64)0x7ff;
    return tw_scalar_from_double(type, (double)(type == TW_F64 ? value : odd), scalar);
}
