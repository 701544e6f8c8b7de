/* Fills the hash table of indices.h, with a thread for each index. Which bucket an index gets may differ from
 * run to run, but not what that ends up holding. */
#include "gather/indices.h"

CLAIM_ROWS_CONTRACT(CHECK_DEFINED)

FN void claim(const problem *p, gather_arguments own, int position) {
    const i64 index = index_at(p, own, position);
    const u32 mine = (u32)position + 1;
    u32 bucket = first_bucket(own, index), expected = 0;
    bool is_done = index < 0;
    while (!is_done) {
        const u32 held = tw_compare_and_swap(bucket_at(p, bucket), expected, mine);
        if (held == expected) {
            is_done = true;
        } else if (index_at(p, own, (int)held - 1) == index) {
            expected = held, is_done = held > mine;
        } else {
            expected = 0, bucket = next_bucket(own, bucket);
        }
    }
}

KERNEL(THREADS, 2) claim_rows(PROBLEM_PARAMETERS, UNIFORM gather_arguments own) {
    OPEN_PROBLEM(p);
    const u32 item = (u32)block_id(0) * THREADS + thread_id();
    await_earlier_kernels();
    admit_later_kernels();
    if (CLEARS && item >> own.bucket_bits == 0) *bucket_at(p, item) = 0;
    /* The last indices go first, so that the others seldom have to try twice. */
    if (!CLEARS && item < (u32)own.indices) claim(p, own, own.indices - 1 - (int)item);
}
