/* A partial is a reduction over some of a row: a value's code in x and y, and for the index of the largest or
 * smallest, its column in z and w. Here are their arithmetic, and the ways in which threads add theirs up. */
#pragma once
#include "rows/contract.h"
#include "shared/functions.h"
#if CLUSTER > 1
#include "hopper.h"
#endif

typedef COLUMN column;
typedef u32x4 partial;

/* A constant. Its type is F32, F64 or I64. */
typedef struct reduction {
    int number, kind, type;
} reduction;

FN partial partial_of(u64 code, column at) {
    partial made;
    made.x = (u32)code, made.y = (u32)(code >> 32), made.z = (u32)at, made.w = (u32)((u64)at >> 32);
    return made;
}

FN u64 code_in(reduction of, partial x) { return of.type == F32 ? x.x : x.x | (u64)x.y << 32; }
FN column column_in(partial x) { return sizeof(column) == 4 ? (column)x.z : (column)(x.z | (u64)x.w << 32); }
FN bool finds_index(reduction of) { return of.kind >= INDEX_OF_LARGEST; }
FN bool finds_largest(reduction of) { return of.kind == LARGEST_TERM || of.kind == INDEX_OF_LARGEST; }

/* Of no elements. */
FN partial empty_partial(reduction of) {
    const f32 worst = bits_f32(F32_INFINITY | (finds_largest(of) ? 0x80000000u : 0));
    const u64 code = of.type != I64      ? encode_f32(of.type, worst)
                     : finds_largest(of) ? (u64)least_integer(I64)
                                         : greatest_integer(I64);
    return partial_of(of.kind <= MEAN_OF_TERMS ? 0 : code,
                      (column)greatest_integer(sizeof(column) == 4 ? I32 : I64));
}

/* A NaN beats any number, and of equals the earlier wins. */
#define DEFINE_COMBINING(T, TYPE)                                                                            \
    FN partial combined_##T(reduction of, partial first, partial second) {                                   \
        const T a = decode_##T(TYPE, code_in(of, first)), b = decode_##T(TYPE, code_in(of, second));         \
        if (of.kind <= MEAN_OF_TERMS) return partial_of(encode_##T(TYPE, op_add_##T(a, b)), 0);              \
        if (!finds_index(of))                                                                                \
            return partial_of(encode_##T(TYPE, finds_largest(of) ? op_max_##T(a, b) : op_min_##T(a, b)), 0); \
        const bool is_earlier = column_in(second) < column_in(first);                                        \
        const bool beats = a == a && !(finds_largest(of) ? b <= a : b >= a), ties = a == b || b != b;        \
        const bool wins = beats || (ties && is_earlier);                                                     \
        return partial_of(encode_##T(TYPE, wins ? b : a), wins ? column_in(second) : column_in(first));      \
    }

DEFINE_COMBINING(f32, F32)
DEFINE_COMBINING(i64, I64)
#if HAS_F64
DEFINE_COMBINING(f64, F64)
#endif

FN partial combined(reduction of, partial first, partial second) {
#if HAS_F64
    if (of.type == F64) return combined_f64(of, first, second);
#endif
    return of.type == F32 ? combined_f32(of, first, second) : combined_i64(of, first, second);
}

/* The code of the reduction's result, from the partial of a whole row. */
FN u64 result_of(reduction of, partial whole, column length) {
    if (of.kind != MEAN_OF_TERMS) return finds_index(of) ? (u64)column_in(whole) : code_in(of, whole);
#if HAS_F64
    if (of.type == F64) return f64_bits(bits_f64(code_in(of, whole)) / (f64)length);
#endif
    return f32_bits(bits_f32(whole.x) / (f32)length);
}

/* ---- Adding in pairs ---- */

enum { MOST_MET = 16, MOST_LEVELS = 10 };

/* `count` is a power of two, up to MOST_MET. Each pair's sum joins the end of the queue. */
FN partial in_pairs(reduction of, partial all[2 * MOST_MET], int count) {
    UNROLLED(i, MOST_MET - 1) {
        if (i < count - 1) all[count + i] = combined(of, all[2 * i], all[2 * i + 1]);
    }
    return all[2 * count - 2];
}

/* The same for `count` that come one by one, of which this is number `index`. Level i of `waiting` holds the
 * sum of 2^i of them. After the last, this returns the sum of all. */
FN partial add_next(reduction of, partial waiting[MOST_LEVELS], int index, int count, partial next) {
    UNROLLED(level, MOST_LEVELS) {
        const int ones = (1 << level) - 1;
        if (ones < count - 1 && (index & ones) == ones) {
            if (index >> level & 1)
                next = combined(of, waiting[level], next);
            else
                waiting[level] = next;
        }
    }
    return next;
}

/* A team's threads differ in the bits of thread_id() from NEAREST to below FARTHEST. */
enum { NEAREST = ROWS_ARE_FAST ? THREADS / TEAM : 1, FARTHEST = NEAREST * TEAM };
enum { IN_PLANE = HAS_SHUFFLE && THREADS >= PLANE_SIZE && PLANE_SIZE > NEAREST ? PLANE_SIZE : NEAREST };

#if HAS_SHUFFLE
FN partial across_plane(reduction of, partial own) {
    UNROLLED(level, 6) {
        const int apart = NEAREST << level, lane = lane_id() ^ apart;
        if (apart >= FARTHEST || apart >= IN_PLANE) continue;
        partial other = own;
        other.x = shuffle(own.x, lane);
        if (of.type != F32) other.y = shuffle(own.y, lane);
        if (finds_index(of)) other.z = shuffle(own.z, lane);
        if (finds_index(of) && sizeof(column) == 8) other.w = shuffle(own.w, lane);
        /* Only the sign of a zero depends on which comes first. */
        const bool swaps = of.kind > MEAN_OF_TERMS && !finds_index(of) && lane_id() & apart;
        own = combined(of, swaps ? other : own, swaps ? own : other);
    }
    return own;
}
#endif

/* Adds up the partials of threads that are `apart`, as many as can meet at once. */
FN partial across_block(reduction of, partial own, int apart, SHARED partial *shared) {
    const int count = smaller(FARTHEST / apart, MOST_MET);
    if (count < 2) return own;
    partial all[2 * MOST_MET];
    sync_block();
    if (!(thread_id() & (apart - NEAREST))) shared[thread_id()] = own;
    sync_block();
    UNROLLED(i, MOST_MET) {
        if (i < count) all[i] = shared[(thread_id() & ~(apart * count - NEAREST)) + i * apart];
    }
    return in_pairs(of, all, count);
}

/* The sum of a team's partials, in each of its threads. The whole block must call it. */
FN partial across_team(reduction of, partial own, SHARED u8 *arena) {
#if HAS_SHUFFLE
    own = across_plane(of, own);
#endif
    own = across_block(of, own, IN_PLANE, (SHARED partial *)arena);
    own = across_block(of, own, IN_PLANE * MOST_MET, (SHARED partial *)arena);
    return across_block(of, own, IN_PLANE * MOST_MET * MOST_MET, (SHARED partial *)arena);
}

#if CLUSTER > 1
/* A block has one row. No block may end while another can still read its partials. */
FN partial across_cluster(reduction of, partial own, SHARED u8 *arena) {
    const int place = (THREADS + of.number) * PARTIAL_BYTES;
    partial all[2 * MOST_MET];
    if (thread_id() == 0) *(SHARED partial *)(arena + place) = own;
    sync_cluster();
    UNROLLED(rank, CLUSTER) all[rank] = load_from_peer(shared_address(arena) + place, rank);
    return in_pairs(of, all, CLUSTER);
}
#endif
