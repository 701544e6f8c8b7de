/* Hopper's barriers, clusters, bulk copies and wgmma. The simulator has a header of the same name. */
#pragma once
#include "warp.h"

/* ---- Warps and clusters ---- */

/* True in one lane. With a test of the lane's number, ptxas would put a loop round each copy. */
FN int is_elected(void) {
    int elected;
    asm volatile("{.reg .pred p; elect.sync _|p, 0xFFFFFFFF; selp.u32 %0, 1, 0, p;}" : "=r"(elected));
    return elected;
}
/* A bit for each lane in which `is_true`. */
FN u32 warp_ballot(bool is_true) { return __ballot_sync(~0u, is_true); }
/* Of bits that are not all 0. */
FN int lowest_bit(u32 bits) { return __ffs(bits) - 1; }
/* The value of the lane whose number differs from this one's in those `bits`. */
FN f32 of_other_lane(f32 value, int bits) { return __shfl_xor_sync(~0u, value, bits); }
/* A warpgroup gives up or claims registers, until each thread has `count`, a constant. */
#define shrink_registers(count) PTX("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"((int)(count)))
#define grow_registers(count) PTX("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"((int)(count)))

/* `threads` threads meet at barrier `id`, from 1 to 15. */
FN void sync_threads(int id, int threads) { PTX("bar.sync %0, %1;" ::"r"(id), "r"(threads)); }
/* Every thread of the cluster meets. It orders shared memory alone, which spares a slow fence on global
 * memory, where the compiler is new enough to say so. */
FN void sync_cluster(void) {
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
    PTX("fence.release.sync_restrict::shared::cta.cluster; barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::);
#else
    PTX("barrier.cluster.arrive; barrier.cluster.wait;" ::);
#endif
}
/* Reads 16 bytes of the shared memory of the cluster's block `rank`. */
FN u32x4 load_from_peer(u32 address, int rank) {
    u32x4 words;
    PTX("{.reg .b32 r; mapa.shared::cluster.u32 r, %4, %5; ld.shared::cluster.v4.b32 {%0, %1, %2, %3}, [r];}"
        : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
        : "r"(address), "r"(rank));
    return words;
}
/* Stores 1 to 16 bytes, if `wanted`, with no branch into which the compiler could sink earlier work. */
#define STORE_IF(size, instruction)                                                                          \
    if (bytes == size)                                                                                       \
    PTX("{.reg .pred p; setp.ne.b32 p, %0, 0; @p st.global." instruction ";}" ::"r"((int)wanted), "l"(to),   \
        "r"(words[0]), "r"(words[size / 8 > 0]), "r"(words[size / 16 * 2]), "r"(words[size / 16 * 3]))
FN void store_global_if(bool wanted, GLOBAL u8 *to, const u32 *words, int bytes) {
    STORE_IF(1, "b8 [%1], %2");
    STORE_IF(2, "b16 [%1], %2");
    STORE_IF(4, "b32 [%1], %2");
    STORE_IF(8, "v2.b32 [%1], {%2, %3}");
    STORE_IF(16, "v4.b32 [%1], {%2, %3, %4, %5}");
}
/* Likewise, a copy_async() of 16 bytes. */
FN void copy_piece_if(bool wanted, u32 to, const GLOBAL u8 *from, bool valid) {
    PTX("{.reg .pred p; setp.ne.b32 p, %0, 0; @p cp.async.cg.shared.global.L2::128B [%1], [%2], 16, %3;}" ::
            "r"((int)wanted),
        "r"(to), "l"(from), "r"(valid ? 16 : 0));
}
/* Reads a byte that an earlier kernel may yet write. It leaves no copy in L1 for a later load to find. */
FN u32 peek_byte(const GLOBAL u8 *from) {
    u32 byte;
    PTX("ld.relaxed.gpu.global.u8 %0, [%1];" : "=r"(byte) : "l"(from));
    return byte;
}
/* The inverse of load_matrices(). */
FN void store_matrices(u32 row, const u32 words[4]) {
    PTX("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row), "r"(words[0]),
        "r"(words[1]), "r"(words[2]), "r"(words[3]));
}

/* ---- Barriers ----
 * Each is 8 bytes of shared memory. A phase ends when all arrivals and all expected bytes have come. */

FN void barrier_init(u32 barrier, int arrivals) {
    PTX("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals));
}
/* Comes between barrier_init() and the meeting after which others use the barriers. */
FN void publish_barriers(void) { PTX("fence.mbarrier_init.release.cluster;" ::); }
FN void barrier_arrive(u32 barrier) { PTX("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier)); }
FN void barrier_arrive_at_peer(u32 barrier, int rank) {
    PTX("{.reg .b32 r; mapa.shared::cluster.u32 r, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [r];}" ::
            "r"(barrier),
        "r"(rank));
}
FN void barrier_arrive_expecting(u32 barrier, int bytes) {
    PTX("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes));
}
/* Arrives once all of this thread's earlier copy_async()s have landed. It does not wait. */
FN void barrier_arrive_after_copies(u32 barrier) {
    PTX("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(barrier));
}
/* Waits until the current phase's parity is not `parity`. */
FN void barrier_wait(u32 barrier, int parity) {
    PTX("{.reg .pred p; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra AGAIN;}" ::"r"(
            barrier),
        "r"(parity));
}

/* ---- The Tensor Memory Accelerator ----
 * Coordinates come fastest first; `rank` is the map's, a constant. */

typedef struct __align__(64) {
    u64 opaque[16];
}
tensor_map;

/* How long L2 should keep what a copy touches. */
#define KEEP_NORMALLY 0x1000000000000000ull
#define EVICT_FIRST 0x12F0000000000000ull

FN void prefetch_map(const tensor_map *map) { PTX("prefetch.tensormap [%0];" ::"l"(map)); }
/* Orders this thread's own accesses to shared memory before later ones by bulk copies and wgmma. */
FN void fence_async(void) { PTX("fence.proxy.async.shared::cta;" ::); }

#define BOX_LOAD(rank, mode, multicast)                                                                      \
    "cp.async.bulk.tensor." #rank "d.shared::cluster.global" mode ".mbarrier::complete_tx::bytes" multicast  \
    ".L2::cache_hint [%0], "
#define BOX_ARGUMENTS                                                                                        \
    "r"(to), "l"(map), "r"(barrier), "l"(policy), "h"((u16)blocks), "r"(at[0]), "r"(at[1]), "r"(at[2]),      \
        "r"(at[3]), "r"(at[4])
#define BOX_LOAD_IF(count, coordinates)                                                                      \
    if (rank == count && !blocks)                                                                            \
        PTX(BOX_LOAD(count, "", "") "[%1, " coordinates "], [%2], %3;" ::BOX_ARGUMENTS);                     \
    if (rank == count && blocks)                                                                             \
    PTX(BOX_LOAD(count, "", ".multicast::cluster") "[%1, " coordinates "], [%2], %4, %3;" ::BOX_ARGUMENTS)

/* Starts loading a box, with zeros beyond the tensor; all its bytes count at `barrier`. If the mask `blocks`
 * is not 0, each of those blocks of the cluster gets the box and the count, at the same addresses. */
FN void load_box(u32 to, const tensor_map *map, int rank, const int at[5], u32 barrier, int blocks,
                 u64 policy) {
    BOX_LOAD_IF(2, "{%5, %6}");
    BOX_LOAD_IF(3, "{%5, %6, %7}");
    BOX_LOAD_IF(4, "{%5, %6, %7, %8}");
    BOX_LOAD_IF(5, "{%5, %6, %7, %8, %9}");
}

#define PATCH_ARGUMENTS BOX_ARGUMENTS, "h"((u16)tap[0]), "h"((u16)tap[1]), "h"((u16)tap[2])
#define PATCH_LOAD_IF(count, coordinates, offsets)                                                           \
    if (rank == count && !blocks)                                                                            \
        PTX(BOX_LOAD(count, ".im2col", "") "[%1, " coordinates "], [%2], " offsets                           \
                                           ", %3;" ::PATCH_ARGUMENTS);                                       \
    if (rank == count && blocks)                                                                             \
    PTX(BOX_LOAD(count, ".im2col", ".multicast::cluster") "[%1, " coordinates "], [%2], " offsets            \
                                                          ", %4, %3;" ::PATCH_ARGUMENTS)

/* The same through an im2col map: `at` is the first pixel's window, and `tap` is added to every pixel's
 * position. */
FN void load_patches(u32 to, const tensor_map *map, int rank, const int at[5], const int tap[3], u32 barrier,
                     int blocks, u64 policy) {
    PATCH_LOAD_IF(3, "{%5, %6, %7}", "{%10}");
    PATCH_LOAD_IF(4, "{%5, %6, %7, %8}", "{%10, %11}");
    PATCH_LOAD_IF(5, "{%5, %6, %7, %8, %9}", "{%10, %11, %12}");
}

/* The same for plain bytes. Their number and both addresses are multiples of 16. */
FN void load_bytes(u32 to, const void *from, int bytes, u32 barrier, u64 policy) {
    PTX("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], %4;" ::
            "r"(to),
        "l"(from), "r"(bytes), "r"(barrier), "l"(policy));
}

#define BOX_PREFETCH_IF(count, coordinates)                                                                  \
    if (rank == count)                                                                                       \
    PTX("cp.async.bulk.prefetch.tensor." #count "d.L2.global.L2::cache_hint [%0, " coordinates               \
        "], %1;" ::"l"(map),                                                                                 \
        "l"(policy), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4]))

/* These two bring what load_box() and load_bytes() would load as far as L2. Nothing is read, so an earlier
 * kernel may yet write it. */
FN void prefetch_box(const tensor_map *map, int rank, const int at[5], u64 policy) {
    BOX_PREFETCH_IF(2, "{%2, %3}");
    BOX_PREFETCH_IF(3, "{%2, %3, %4}");
    BOX_PREFETCH_IF(4, "{%2, %3, %4, %5}");
    BOX_PREFETCH_IF(5, "{%2, %3, %4, %5, %6}");
}
FN void prefetch_bytes(const void *from, int bytes, u64 policy) {
    PTX("cp.async.bulk.prefetch.L2.global.L2::cache_hint [%0], %1, %2;" ::"l"(from), "r"(bytes), "l"(policy));
}

#define BOX_STORE_IF(count, coordinates)                                                                     \
    if (rank == count)                                                                                       \
    PTX("cp.async.bulk.tensor." #count "d.global.shared::cta.bulk_group.L2::cache_hint [%0, " coordinates    \
        "], [%1], %2;" ::"l"(map),                                                                           \
        "r"(from), "l"(policy), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4]))

/* Starts storing the part of a box that lies inside the tensor, in whole 16-byte pieces, as a group of its
 * own. */
FN void store_box(const tensor_map *map, int rank, const int at[5], u32 from, u64 policy) {
    BOX_STORE_IF(2, "{%3, %4}");
    BOX_STORE_IF(3, "{%3, %4, %5}");
    BOX_STORE_IF(4, "{%3, %4, %5, %6}");
    BOX_STORE_IF(5, "{%3, %4, %5, %6, %7}");
    PTX("cp.async.bulk.commit_group;" ::);
}
/* Waits until at most `pending` of this thread's stores, a constant, have yet to read their shared memory. */
#define await_box_stores(pending) PTX("cp.async.bulk.wait_group.read %0;" ::"n"(pending))

/* ---- wgmma. Kernels use it through tile/wgmma.h. ---- */

FN void wgmma_fence(void) { PTX("wgmma.fence.sync.aligned;" ::); }
FN void wgmma_commit(void) { PTX("wgmma.commit_group.sync.aligned;" ::); }
/* Waits until at most `pending` groups, a constant, are unfinished. */
#define wgmma_wait(pending) PTX("wgmma.wait_group.sync.aligned %0;" ::"n"(pending))

/* Defines name(), which starts sums = a x b, plus sums if `adds`. `a` and `b` are matrix descriptors, but
 * with `a_in_registers` the left operand is `words`. An operand is transposed unless it is k-major.
 * `statement` is the instruction with its operands, in parentheses; the simulator goes by the other
 * arguments. */
#define DEFINE_WGMMA(name, n, a_type, b_type, a_transposed, b_transposed, a_in_registers, statement)         \
    FN void name(SUM *sums, const u32 words[4], u64 a, u64 b, int adds) { asm volatile statement; }

/* CUDA 12's ptxas serializes wgmmas whose sums were never set, even if the first ignores them. */
#define WGMMA_WANTS_SET_SUMS (__CUDACC_VER_MAJOR__ < 13)

/* To the compiler, these use and change a register. */
FN void pin_f32(f32 *sum) { PTX("" : "+f"(*sum) :); }
FN void pin_i32(i32 *sum) { PTX("" : "+r"(*sum) :); }
FN void pin_u32(u32 *word) { asm volatile("" : "+r"(*word)); }
