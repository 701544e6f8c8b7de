/* The indices of an indexed view, and the hash table in which a put finds the last of equal ones. A bucket
 * holds 0, or an index's position plus 1. An index has the first bucket from its own on that is not
 * another's. */
#pragma once
#include "gather/contract.h"
#include "shared/codes.h"
#include "view.h"

/* As row_named(), for a row along m. */
FN i64 index_of_row(const problem *p, gather_arguments own, int row) {
    return row_named(B_TYPE, load_code(B_TYPE, p->data[SLOT_B], row_offset(p, SLOT_B, B_FORM, row)),
                     own.table_rows);
}

FN i64 index_at(const problem *p, gather_arguments own, int position) {
    return index_of_row(p, own, position * (int)own.parts.value);
}

FN GLOBAL u32 *bucket_at(const problem *p, u32 bucket) {
    return (GLOBAL u32 *)p->data[SLOT_OUT + 1] + bucket;
}

/* Fibonacci hashing, twice over, since some even spacings crowd together after one round. */
FN u32 first_bucket(gather_arguments own, i64 index) {
    const u64 golden = 0x9e3779b97f4a7c15u, mixed = (u64)index * golden;
    return (u32)((mixed ^ mixed >> 32) * golden >> (64 - own.bucket_bits));
}

FN u32 next_bucket(gather_arguments own, u32 bucket) { return (bucket + 1) & ((1u << own.bucket_bits) - 1); }
