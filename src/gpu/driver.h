/* What a GPU-like device must provide, beyond memory: properties, a compiler and launches. */
#pragma once
#include "core/device.h"
#include "gpu/chip.h"

/* The Tensor Memory Accelerator's description of a tensor. Axes come fastest first. */
typedef struct tw_map_layout {
    tw_address address;
    tw_type type;                   /* TW_TF32 rounds while loading; of any other only the size matters */
    int rank, swizzle;              /* swizzle is 0, 32, 64 or 128 bytes */
    int64_t extents[5], strides[5]; /* strides in bytes; strides[0] is not used */
    int box[5];
    /* If `pixels` is not 0 this is an im2col map over (channel, x, y, z, image) less the unused spatial axes:
     * a box is `pixels` pixels of box[0] channels, `steps` apart, between the lower and upper corners. */
    int pixels, lower[3], upper[3], steps[3];
} tw_map_layout;

typedef struct tw_tensor_map {
    _Alignas(128) uint64_t opaque[16];
} tw_tensor_map;

enum { TW_MAX_ARGUMENTS = 64 };

typedef struct tw_arguments {
    int count;
    uint64_t buffers;   /* a bit for each value that is a tw_address's `buffer`, which may be NULL */
    uint64_t read_only; /* and for each of those that the kernel is sure not to write */
    bool may_stray;     /* to other buffers, by addresses that it finds in memory */
    void *values[TW_MAX_ARGUMENTS];
    size_t sizes[TW_MAX_ARGUMENTS];
} tw_arguments;

typedef struct tw_launch_shape {
    int64_t blocks[3];
    int threads;      /* in a block */
    int cluster;      /* blocks along axis 0 that run together; 0 or 1 for none */
    int shared_bytes; /* the size of the arena, which is a block's shared memory */
    bool overlaps;    /* the kernel calls await_earlier_kernels() first, so it may start before they end */
    bool spills;      /* it takes a pointer to its first argument: see tw_compile_text() */
} tw_launch_shape;

/* A loaded kernel. It lasts as long as the process, since a captured graph may hold it. */
typedef struct tw_module {
    void *function;   /* for the driver's launch() */
    int max_threads;  /* the chip's, unless load() lowers it because each thread needs many registers */
    int shared_bytes; /* unless 0, what a launch takes in place of its shape's: see language.h */
    const char *text; /* as given to tw_get_module() */
    char *log;
} tw_module;

typedef struct tw_gpu tw_gpu;

typedef struct tw_driver {
    const char *dialect; /* the folder of kernels/ that holds its headers */
    bool can_spill;      /* launch() heeds a shape's `spills` */
    /* Its compiler is far slower over one kernel for every format than over one for a single format. */
    bool wants_constants;
    int variable_bytes; /* that a user's kernel may declare, if its threads run on fibers; otherwise 0 */
    /* Appends, for the disk cache, what a binary depends on besides its source: to `target` all that decides
     * where it runs, with the options; to `compiler` the compiler's version, or nothing if none is installed.
     * NULL keeps binaries off the disk. */
    void (*identify)(tw_gpu *gpu, tw_text *target, tw_text *compiler);
    /* Appends a binary to `binary` and the compiler's words to `log`. `source` includes nothing. */
    tw_status (*compile)(tw_gpu *gpu, const char *source, const char *entry, tw_text *binary, tw_text *log);
    /* It may add what it has built to a new binary, which goes to the disk cache afterwards. */
    tw_status (*load)(tw_gpu *gpu, tw_text *binary, const char *entry, tw_module *module);
    tw_status (*launch)(tw_gpu *gpu, void *function, const tw_launch_shape *shape,
                        const tw_arguments *arguments, void *stream);
    /* Only where the chip has_tensor_maps. */
    tw_status (*encode_map)(tw_gpu *gpu, const tw_map_layout *layout, tw_tensor_map *map);
} tw_driver;

/* A driver may extend this. */
struct tw_gpu {
    tw_device device;
    const tw_driver *driver;
    tw_chip chip;
    bool is_accelerator; /* OpenCL's word for what is neither GPU nor CPU, such as an FPGA or its emulator */
    char release[32];    /* what tw_device_driver() says before the compiler's version */
};
