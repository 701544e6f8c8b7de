/* The expression language's integers on intervals: each function bounds what its operation can give for any
 * arguments within theirs. A mask that is 0 on a tile's intervals hides the tile, and one that is 1 need not
 * be applied there. */
#pragma once
#include "shared/functions.h"

typedef struct interval {
    i64 low, high;
} interval;

FN interval between(i64 low, i64 high) {
    const interval made = {low, high};
    return made;
}
FN interval exactly(i64 value) { return between(value, value); }
FN interval any_integer(void) { return between(least_integer(I64), (i64)greatest_integer(I64)); }
FN interval truth_interval(bool always, bool ever) { return between(always, ever); }

FN interval hull(interval a, interval b) {
    return between(op_min_i64(a.low, b.low), op_max_i64(a.high, b.high));
}

/* Whether its magnitudes are below 2^bits. An operation that might wrap could give anything. */
FN bool is_below(interval a, int bits) { return a.low > -((i64)1 << bits) && a.high < (i64)1 << bits; }

FN interval interval_negate(interval a) { return is_below(a, 62) ? between(-a.high, -a.low) : any_integer(); }
FN interval interval_add(interval a, interval b) {
    return is_below(a, 62) && is_below(b, 62) ? between(a.low + b.low, a.high + b.high) : any_integer();
}
FN interval interval_subtract(interval a, interval b) { return interval_add(a, interval_negate(b)); }
FN interval interval_multiply(interval a, interval b) {
    if (!is_below(a, 31) || !is_below(b, 31)) return any_integer();
    return hull(hull(exactly(a.low * b.low), exactly(a.low * b.high)),
                hull(exactly(a.high * b.low), exactly(a.high * b.high)));
}
FN interval interval_min(interval a, interval b) {
    return between(op_min_i64(a.low, b.low), op_min_i64(a.high, b.high));
}
FN interval interval_max(interval a, interval b) {
    return between(op_max_i64(a.low, b.low), op_max_i64(a.high, b.high));
}
FN interval interval_abs(interval a) {
    return is_below(a, 62) ? interval_max(interval_max(a, interval_negate(a)), exactly(0)) : any_integer();
}

/* These two are bounded only for one positive divisor. */
FN interval interval_floor_divide(interval a, interval b) {
    if (b.low != b.high || b.low <= 0) return any_integer();
    return between(op_floor_divide_i64(a.low, b.low), op_floor_divide_i64(a.high, b.low));
}
FN interval interval_remainder(interval a, interval b) {
    if (b.low != b.high || b.low <= 0) return any_integer();
    const interval quotients = interval_floor_divide(a, b);
    if (quotients.low != quotients.high) return between(0, b.low - 1);
    return between(op_remainder_i64(a.low, b.low), op_remainder_i64(a.high, b.low));
}

FN interval interval_less(interval a, interval b) { return truth_interval(a.high < b.low, a.low < b.high); }
FN interval interval_less_equal(interval a, interval b) {
    return truth_interval(a.high <= b.low, a.low <= b.high);
}
FN interval interval_equal(interval a, interval b) {
    return interval_min(interval_less_equal(a, b), interval_less_equal(b, a));
}
FN interval interval_not_equal(interval a, interval b) {
    return interval_max(interval_less(a, b), interval_less(b, a));
}

FN interval interval_where(interval truth, interval a, interval b) {
    return truth.low ? a : truth.high ? hull(a, b) : b;
}
