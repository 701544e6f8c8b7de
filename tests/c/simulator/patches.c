/* Copies 32 pixels of 8 16-bit channels to `out` by a long way: into the first block through an im2col map,
 * or as a run of `bytes` if there is one; to its peer; through registers and back; and out as a box. */
#include "hopper.h"

enum { BYTES = 512, BARRIER = 2 * BYTES };

KERNEL(32, 1)
patches(UNIFORM tensor_map image, UNIFORM tensor_map out, const GLOBAL u8 *bytes, int x, int y, int tap_x,
        int tap_y, int flaw) {
    SHARED_ARENA(arena);
    const u32 base = shared_address(arena), row = base + 16 * lane_id();
    if (block_id(0) == 0 && is_elected()) {
        barrier_init(base + BARRIER, 1);
        barrier_arrive_expecting(base + BARRIER, BYTES);
        if (bytes)
            load_bytes(base, bytes, BYTES, base + BARRIER, KEEP_NORMALLY);
        else
            load_patches(base, &image, 4, (int[5]){0, x, y}, (int[3]){tap_x, tap_y}, base + BARRIER, 0,
                         KEEP_NORMALLY);
        barrier_wait(base + BARRIER, 0);
    }
    sync_cluster();
    if (block_id(0) == 1) {
        u32 words[4];
        ((SHARED u32x4 *)arena)[lane_id()] = load_from_peer(row, 0);
        sync_threads(1, 32);
        load_matrices(words, row, 1);
        store_matrices(row, words);
        load_matrices(words, row, 1);
        store_matrices(row + BYTES, words);
        fence_async();
        if (is_elected()) store_box(&out, 2, (int[5]){0}, base + BYTES, KEEP_NORMALLY);
        if (flaw == EARLY_REUSE) arena[BYTES] = 0x55;
        if (flaw != NO_STORE_WAIT) await_box_stores(0);
    }
    sync_cluster();
}
