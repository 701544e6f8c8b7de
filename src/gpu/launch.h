/* The one way to a kernel, for passes, recodings and users' kernels alike: compile it for a launch's shape,
 * list its arguments, and launch it. */
#pragma once
#include "gpu/module.h"

/* Finds or compiles the kernel `entry` of `text`, which it frees and leaves empty. If `argument_bytes` pass
 * the device's limit, it sets the shape's `spills` and defines SPILLS (kernels/parameter.h), or refuses. */
tw_status tw_compile_text(tw_gpu *gpu, tw_text *text, const char *entry, size_t argument_bytes,
                          tw_launch_shape *shape, const tw_module **module);
/* The same for kernels/`file`.c after some `defines` and PLANE_SIZE. Its kernel has the file's name. */
tw_status tw_compile_file(tw_gpu *gpu, tw_text *defines, const char *file, size_t argument_bytes,
                          tw_launch_shape *shape, const tw_module **module);

/* Nothing is copied: what these three point at must last until the launch. */
static inline void tw_add_value(tw_arguments *list, const void *value, size_t size) {
    list->values[list->count] = (void *)value;
    list->sizes[list->count++] = size;
}

static inline void tw_add_buffer(tw_arguments *list, void *const *buffer) {
    list->buffers |= 1ull << list->count;
    tw_add_value(list, (const void *)buffer, sizeof *buffer);
}

/* Every kernel's first argument is a struct. */
static inline void tw_start_arguments(tw_arguments *list, const void *first, size_t size) {
    list->count = 0, list->buffers = list->read_only = 0, list->may_stray = false;
    tw_add_value(list, first, size);
}

static inline bool tw_has_blocks(const tw_launch_shape *shape) {
    return shape->blocks[0] && shape->blocks[1] && shape->blocks[2];
}

/* Does nothing for a shape without blocks. */
tw_status tw_launch(tw_gpu *gpu, const tw_module *module, const tw_launch_shape *shape,
                    const tw_arguments *arguments, void *stream);
