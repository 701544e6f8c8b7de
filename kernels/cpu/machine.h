/* How the library runs a kernel on the CPU, and how the kernel's threads meet. Both sides include this. */
#pragma once

enum { TW_LANES = 32 };

/* What a thread has come to. */
enum { TW_AT_PLANE, TW_AT_BLOCK, TW_AT_END };

typedef struct tw_cpu_setting {
    int ids[3], counts[3], threads;
    unsigned char *arena;
    void *const *arguments;
} tw_cpu_setting;

/* The block that one system thread is running. */
typedef struct tw_cpu_block {
    tw_cpu_setting setting;
    /* Lets other threads run, until all of the plane or of the block have come to the same. */
    void (*meet)(struct tw_cpu_block *block, int thread, int place);
    /* A shuffle's values. Planes take turns, and so share these. A plane's meetings use each half in turn,
     * since its first lane may offer a value before its last has read the one before. */
    unsigned half, offered[2][TW_LANES];
} tw_cpu_block;

/* What a compiled kernel exports. It runs threads from `first` on, until one that has met others ends or the
 * block does, and returns the last of them. */
typedef struct tw_cpu_kernel {
    int (*run)(tw_cpu_block *block, int first);
} tw_cpu_kernel;
