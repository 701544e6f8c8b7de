/* The names of cuda/hopper.h, with the same meanings, on the simulator. */
#pragma once
#include "warp.h"

#if ARCH < 90
#error "hopper.h needs sm_90"
#endif

/* ---- Warps and clusters ---- */

FN int is_elected(void) { return sync_warp(), lane_id() == 0; }
FN u32 warp_ballot(bool is_true) {
    u32 bits = (u32)is_true << lane_id();
    for (int distance = 1; distance < 32; distance *= 2) bits |= shuffle(bits, lane_id() ^ distance);
    return bits;
}
FN int lowest_bit(u32 bits) { return __builtin_ctz(bits); }
FN f32 of_other_lane(f32 value, int bits) { return bits_f32(shuffle(f32_bits(value), lane_id() ^ bits)); }
#define grow_registers(count)                                                                                \
    do {                                                                                                     \
        _Static_assert((count) >= 24 && (count) <= 256 && (count) % 8 == 0, "24 to 256 registers, by 8");    \
        sync_warp();                                                                                         \
    } while (0)
#define shrink_registers(count) grow_registers(count)

SIM_FN void sync_threads(int id, int threads) { sim_host.threads->sync_threads(id, threads); }
SIM_FN void sync_cluster(void) { sim_host.threads->sync_cluster(); }
SIM_FN u32x4 load_from_peer(u32 address, int rank) {
    u32x4 words;
    sim_host.copies->load_from_peer(&words, address, rank);
    return words;
}
#define store_global_if(wanted, to, words, bytes) ((wanted) ? store_global(to, words, bytes) : (void)0)
#define copy_piece_if(wanted, to, from, valid) ((wanted) ? copy_async(to, from, 16, valid) : (void)0)
FN u32 peek_byte(const u8 *from) { return *from; }
SIM_FN void store_matrices(u32 row, const u32 words[4]) { sim_host.matrices->store_matrices(row, words, 0); }

/* ---- Barriers ---- */

SIM_FN int sim_rank(void) { return (int)(sim_host.threads->place->arena_address >> 24); }
SIM_FN void barrier_init(u32 barrier, int arrivals) { sim_host.copies->barrier_init(barrier, arrivals); }
FN void publish_barriers(void) {}
SIM_FN void barrier_arrive(u32 barrier) { sim_host.copies->barrier_arrive(barrier, sim_rank(), 0); }
SIM_FN void barrier_arrive_at_peer(u32 barrier, int rank) {
    sim_host.copies->barrier_arrive(barrier, rank, 0);
}
SIM_FN void barrier_arrive_expecting(u32 barrier, int bytes) {
    sim_host.copies->barrier_arrive(barrier, sim_rank(), bytes);
}
FN void barrier_arrive_after_copies(u32 barrier) {
    commit_copies(), await_copies(0), barrier_arrive(barrier);
}
SIM_FN void barrier_wait(u32 barrier, int parity) { sim_host.copies->barrier_wait(barrier, parity); }

/* ---- The Tensor Memory Accelerator ---- */

typedef struct __attribute__((aligned(64))) tensor_map {
    u64 opaque[16];
} tensor_map;

#define KEEP_NORMALLY 0x1000000000000000ull
#define EVICT_FIRST 0x12F0000000000000ull

FN void prefetch_map(const tensor_map *map) {}
FN void prefetch_box(const tensor_map *map, int rank, const int at[5], u64 policy) {}
FN void prefetch_bytes(const void *from, int bytes, u64 policy) {}
FN void fence_async(void) {}

SIM_FN void load_box(u32 to, const tensor_map *map, int rank, const int at[5], u32 barrier, int blocks,
                     u64 policy) {
    sim_host.copies->load_box(to, map, rank, at, 0, barrier, blocks);
}
SIM_FN void load_patches(u32 to, const tensor_map *map, int rank, const int at[5], const int tap[3],
                         u32 barrier, int blocks, u64 policy) {
    sim_host.copies->load_box(to, map, rank, at, tap, barrier, blocks);
}
SIM_FN void load_bytes(u32 to, const void *from, int bytes, u32 barrier, u64 policy) {
    sim_host.copies->load_bytes(to, from, bytes, barrier);
}
SIM_FN void store_box(const tensor_map *map, int rank, const int at[5], u32 from, u64 policy) {
    sim_host.copies->store_box(map, rank, at, from);
}
SIM_FN void await_box_stores(int pending) { sim_host.copies->await_box_stores(pending); }

/* ---- wgmma ---- */

FN void wgmma_fence(void) {}
SIM_FN void wgmma_commit(void) { sim_host.matrices->wgmma_commit(); }
SIM_FN void wgmma_wait(int pending) { sim_host.matrices->wgmma_wait(pending); }

#define DEFINE_WGMMA(name, n, a_type, b_type, a_transposed, b_transposed, a_in_registers, statement)         \
    SIM_FN void name(SUM *sums, const u32 words[4], u64 a, u64 b, int adds) {                                \
        sim_product product = {sums, n, adds, {a_type, a_transposed, 0, a}, {b_type, b_transposed, 0, b}};   \
        if (a_in_registers) product.a.registers = words, __builtin_memcpy(product.a.words, words, 16);       \
        sim_host.matrices->wgmma(&product);                                                                  \
    }

#define WGMMA_WANTS_SET_SUMS 0
#define pin_f32(sum) (void)(sum)
#define pin_i32(sum) (void)(sum)
#define pin_u32(word) (void)(word)
