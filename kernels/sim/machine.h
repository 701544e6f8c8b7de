/* How a simulated kernel reaches the instructions, which live in the library so that kernels compile quickly.
 * Both sides include this. Shared memory is named by 32-bit addresses, and types by the values of tw_type. */
#pragma once

/* Where the running thread is. */
typedef struct sim_place {
    int thread, block[3], blocks[3];
    unsigned char *arena;
    unsigned arena_address;
    unsigned long stack, stack_size;
} sim_place;

typedef struct sim_threads {
    const sim_place *place;
    void (*check_access)(const void *pointer, unsigned long size, int writes);
    void (*fault)(const char *what, const char *file, unsigned line);
    unsigned (*shuffle)(unsigned value, int lane);
    void (*sync_warp)(void);
    void (*sync_block)(void);
    void (*sync_threads)(int id, int threads);
    void (*sync_cluster)(void);
} sim_threads;

typedef struct sim_copies {
    void (*copy_async)(unsigned to, const void *from, int bytes, int valid);
    void (*commit_copies)(void);
    void (*await_copies)(int pending);
    void (*load_from_peer)(void *to, unsigned address, int rank);
    void (*barrier_init)(unsigned barrier, int arrivals);
    void (*barrier_arrive)(unsigned barrier, int rank, int bytes);
    void (*barrier_wait)(unsigned barrier, int parity);
    /* `tap` is NULL for a tiled map. */
    void (*load_box)(unsigned to, const void *map, int rank, const int *at, const int *tap, unsigned barrier,
                     int blocks);
    void (*load_bytes)(unsigned to, const void *from, int bytes, unsigned barrier);
    void (*store_box)(const void *map, int rank, const int *at, unsigned from);
    void (*await_box_stores)(int pending);
} sim_copies;

/* One thread's part in an mma.sync or a wgmma. An operand is in registers, or else has a descriptor. */
typedef struct sim_product {
    void *sums;
    int columns, keep;
    struct sim_operand {
        int type, transposed;
        const void *registers; /* which must still hold `words` when the product is done */
        unsigned long long descriptor;
        unsigned words[4];
    } a, b;
} sim_product;

typedef struct sim_matrices {
    void (*load_matrices)(unsigned *words, unsigned row, int transposed);
    void (*store_matrices)(unsigned row, const unsigned *words, int transposed);
    void (*mma)(sim_product *product);
    void (*wgmma)(const sim_product *product);
    void (*wgmma_commit)(void);
    void (*wgmma_wait)(int pending);
} sim_matrices;

typedef struct sim_machine {
    const sim_threads *threads;
    const sim_copies *copies;
    const sim_matrices *matrices;
} sim_machine;

/* What a compiled kernel exports, as `tw_entry`. Loading fills in `machine`. */
typedef struct sim_kernel {
    sim_machine *machine;
    void (*call)(void *const *arguments);
    int max_threads, count;
    const unsigned long *sizes; /* of the arguments */
} sim_kernel;
