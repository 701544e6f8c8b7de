/* The one cluster that is running, as the simulator's parts see it. The driver runs one launch at a time. */
#pragma once
#include "gpu/driver.h"
#include "gpu/host/fiber.h"
#include "sim/machine.h"

enum { WARP = 32, WARPGROUP = 128 }; /* threads */

enum {
    SIM_MAX_CLUSTER = 16,
    SIM_MAX_THREADS = 1024,
    SIM_MAX_SHARED = 227 << 10,
    SIM_ARENA_START = 1024, /* the arena's shared address; the block's rank lies in bits 24 and up */
    SIM_POISON = 0xFF       /* a NaN in every float type that has one */
};

/* A tensor map's 128 bytes. Coordinates and extents count elements, and strides bytes. */
typedef struct sim_map {
    unsigned char *base;
    int64_t extents[5], strides[4];
    int16_t box[5], pixels, lower[3], upper[3], steps[3];
    uint8_t rank, swizzle, element, rounds;
    uint32_t mark;
} sim_map;

/* One bulk copy between a tensor and shared memory. */
typedef struct sim_box {
    sim_map map;
    int at[5], tap[3], bytes;
    unsigned offset; /* in the arena */
    struct sim_barrier *barrier;
} sim_box;

/* One cp.async. */
typedef struct sim_copy {
    unsigned char *to;
    const void *from; /* NULL for zeros */
    int bytes;
} sim_copy;

/* Asynchronous operations of one kind that have been started, oldest first. */
typedef struct sim_queue {
    struct sim_operation {
        int group;
        union {
            sim_copy copy;
            sim_box box;
            sim_product product;
        };
    } * items;
    int count, capacity;
    int group; /* which new operations join; adding 1 commits it */
} sim_queue;
typedef struct sim_operation sim_operation;

/* Where threads wait for each other: a barrier, or a warp's instruction. Exited threads are not awaited. */
typedef struct sim_meeting {
    int live, arrived;
    unsigned round;
    const char *name;
    void (*act)(struct sim_meeting *meeting); /* done once, when all have come */
    struct sim_thread *first;
} sim_meeting;

/* An mbarrier. Its own 8 bytes hold only a mark. */
typedef struct sim_barrier {
    int arrivals, missing, bytes, parity;
    unsigned changes;
    int loads; /* in flight towards it */
} sim_barrier;

typedef struct sim_block {
    int rank;
    unsigned char *arena;
    sim_meeting all, named[16], warps[SIM_MAX_THREADS / WARP], warpgroups[SIM_MAX_THREADS / WARPGROUP];
    sim_queue loads;
    sim_barrier barriers[SIM_MAX_SHARED / 8];
} sim_block;

typedef struct sim_thread {
    const unsigned *watched; /* it waits while this holds `seen` */
    unsigned seen;
    bool is_live, can_hurry;
    int index;
    sim_block *block;
    const char *waits_in;
    unsigned barrier; /* the address that it waits on, or 0 */
    void *operands;   /* of the instruction that it has come to a meeting with */
    tw_fiber fiber;
    sim_queue copies, stores, products;
} sim_thread;

typedef struct sim_cluster {
    int size, threads, shared_bytes;
    sim_block *blocks;
    sim_thread *self; /* the thread that is running */
    sim_place place;  /* and where it is */
    tw_fiber scheduler;
    tw_status status; /* a fault ends the launch */
} sim_cluster;

extern sim_cluster tw_sim;
extern const sim_threads tw_sim_threads;
extern const sim_copies tw_sim_copies;
extern const sim_matrices tw_sim_matrices;

/* ---- threads.c ---- */

/* Runs every cluster of a launch whose shape is legal. */
tw_status tw_sim_run(const sim_kernel *kernel, const tw_launch_shape *shape, void *const *arguments);

/* ---- cluster.c ---- */

static inline void tw_sim_yield(void) { tw_switch_fiber(&tw_sim.self->fiber, &tw_sim.scheduler); }
static inline sim_meeting *tw_sim_own_warp(void) {
    return &tw_sim.self->block->warps[tw_sim.self->index / WARP];
}

/* Ends the launch, and adds the running thread to the message. It never returns, but is not declared so,
 * since AddressSanitizer mishandles such a call on a stack that it does not know. */
#ifdef __clang_analyzer__
__attribute__((analyzer_noreturn))
#endif
void tw_sim_end_launch(void);
#define tw_sim_fault(...) (tw_set_error(__VA_ARGS__), tw_sim_end_launch())

/* Sleeps until `*word` changes or, with `can_hurry`, until no other thread can run. */
void tw_sim_wait(const char *name, const unsigned *word, bool can_hurry);
/* Sleeps until no other thread can run, so that all that may overtake an asynchronous operation does. */
void tw_sim_linger(void);
void tw_sim_meet(sim_meeting *meeting, const char *name, void *operands, void (*act)(sim_meeting *));
/* Ends the meeting's round if all have come, and says whether they have. */
bool tw_sim_settle(sim_meeting *meeting);

sim_operation *tw_sim_enqueue(sim_queue *queue);
/* How many operations must finish to leave at most `pending` groups. */
int tw_sim_due(const sim_queue *queue, int pending);
void tw_sim_dequeue(sim_queue *queue, int first, int count);

/* ---- memory.c ---- */

tw_status tw_sim_allocate(size_t size, void **buffer);
void tw_sim_release(void *buffer);
/* Gives a block its arena, poisoned. */
tw_status tw_sim_prepare_arena(sim_block *block);
/* Notes whether a launch's buffers are all the simulator's own. Then any other address is out of bounds. */
void tw_sim_note_buffers(const tw_arguments *arguments);
/* Whether the bytes lie in the allocation that holds `base`; true if that is memory of the caller's. */
bool tw_sim_lies_within(const void *base, const void *pointer, size_t size);
void tw_sim_check_access(const void *pointer, unsigned long size, int writes);
/* The cluster's block `rank`, which must still be running. */
sim_block *tw_sim_peer(int rank, const char *instruction);
/* Where `address`, one of the running block's, lies in `block`. */
unsigned char *tw_sim_shared(const sim_block *block, unsigned address, int size, int alignment,
                             const char *instruction);

/* ---- maps.c ---- */

tw_status tw_sim_encode_map(tw_gpu *gpu, const tw_map_layout *layout, tw_tensor_map *map);
/* Checks an instruction's operands. `tap` is NULL for a tiled map. */
sim_box tw_sim_box(const void *map, int rank, const int *at, const int *tap, unsigned address, bool stores);
void tw_sim_move_box(const sim_box *box, unsigned char *arena, bool stores);

/* Where the byte at `address` really is, under a swizzle `width` bytes wide, or none. */
static inline unsigned tw_sim_swizzle(unsigned address, unsigned width) {
    return width ? address ^ (address >> 7 & (width / 16 - 1)) << 4 : address;
}
