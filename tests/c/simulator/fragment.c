/* out[16][8] = A B by one mma.sync, where `in` is A's 16 rows and then B's 8 columns, of 32 bytes each. The
 * second warp copies them, and the first multiplies. */
#include "warp.h"

FN void multiply(const SHARED u8 *arena, int type, GLOBAL f64 *out, int flaw) {
    const int lane = lane_id(), g = lane / 4, q = lane % 4;
    u32 a[4], b[4];
    if (flaw == DIVERGENT && lane == 5) sync_warp();
    load_matrices(a, shared_address(arena) + lane % 16 * 32 + lane / 16 * 16, 0);
    load_matrices(b, shared_address(arena) + 512 + lane % 8 * 32 + lane / 8 % 2 * 16, 0);
    f32 floats[4] = {0};
    i32 integers[4] = {0};
    f64 doubles[4] = {0};
    const SHARED f64 *wide = (const SHARED f64 *)arena + 4 * g + q;
    if (type == F16) mma_f16(floats, a, b);
    if (type == BF16) mma_bf16(floats, a, b);
    if (type == TF32) mma_tf32(floats, a, b);
    if (type == I8) mma_i8_i8(integers, a, b);
    if (type == F64) mma_f64(doubles, (f64[2]){wide[0], wide[32]}, wide[64]);
    UNROLLED(i, 4 + (flaw == PAST_ARRAY)) {
        const f64 sum = floats[i] + integers[i] + doubles[i];
        out[(g + i / 2 * 8) * 8 + 2 * q + i % 2 + (flaw == WRITE_PAST_BUFFER)] = sum;
    }
}

KERNEL(64, 1) fragment(const GLOBAL u8 *in, GLOBAL f64 *out, int type, int flaw) {
    SHARED_ARENA(arena);
    if (flaw == READ_PAST_BUFFER) *out = in[768];
    if (flaw == MISALIGNED) *out = ((const GLOBAL u32x4 *)(in + 8))->x;
    if (flaw == PAST_ARENA) arena[768] = 0;
    if (warp_id() == 1) {
        for (int at = 16 * lane_id(); at < 768; at += 512)
            copy_async(shared_address(arena) + at, in + at + (flaw == COPY_PAST_BUFFER ? 16 : 0), 16, 1);
        commit_copies();
        await_copies(flaw == NO_LOAD_WAIT);
    }
    if (flaw != NO_BLOCK_WAIT) sync_block();
    if (warp_id() == 0) multiply(arena, type, out, flaw);
}
