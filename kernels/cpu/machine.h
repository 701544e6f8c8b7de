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
    /* What a plane's lanes exchange. Planes take turns, and so share these. A plane's meetings use each half
     * in turn, since its first lane may offer a value before its last has read the one before. */
    unsigned long long offered[2][TW_LANES];
    int half;
} tw_cpu_block;

/* What a compiled kernel exports. It runs the threads from `first` to `last`, but none after one that has met
 * others, and returns the last that it ran. */
typedef struct tw_cpu_kernel {
    int (*run)(tw_cpu_block *block, int first, int last);
} tw_cpu_kernel;
