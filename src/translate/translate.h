/* Translates a kernel in the dialect to SPIR-V 1.5, for Vulkan 1.2, or to WGSL, whose contract is in wgsl.h.
 * docs/translator.md explains how.
 *
 * A module's entry point is "main". It always needs bufferDeviceAddress, shaderInt64, and 8- and 16-bit
 * access to storage buffers with shaderInt8 and shaderInt16; beyond those, only what its target allows.
 *
 * The kernel's arguments lie in order, each at a multiple of 8 bytes, and a pointer is a device address. The
 * uniform buffer at set 0, binding 0 holds only the words of them that it reads, without gaps, since a launch
 * waits for each line that it touches. The push constants are a tw_grid_part. */
#pragma once
#include "core/text.h"

/* What a device promises about floats of one width. Each becomes an execution mode. */
typedef struct tw_float_rules {
    bool exists;           /* shaderFloat16, or shaderFloat64 */
    bool keeps_specials;   /* shaderSignedZeroInfNanPreserve */
    bool keeps_subnormals; /* shaderDenormPreserve */
    bool rounds_to_even;   /* shaderRoundingModeRTE */
} tw_float_rules;

typedef struct tw_target {
    tw_float_rules f16, f32, f64;
    /* The size that subgroups are sure to have, with their basic and shuffle operations; otherwise 0. */
    int plane_size;
    /* VK_KHR_workgroup_memory_explicit_layout with 8- and 16-bit access. Otherwise shared memory is words. */
    bool has_shared_views;
    /* VK_KHR_cooperative_matrix and vulkanMemoryModel. Those of bf16 need VK_KHR_shader_bfloat16 too. */
    bool has_matrices;
    bool is_wgsl; /* only in tw_wgsl_target */
} tw_target;

/* A grid's axis 0 may be longer than one dispatch can be. */
typedef struct tw_grid_part {
    uint32_t first_block, blocks; /* where this dispatch starts along it, and its whole length */
    uint64_t tables;              /* the address of a copy of the module's tables, if it has any */
} tw_grid_part;

enum { TW_MOST_ARGUMENT_WORDS = 4096 };

/* What a pipeline must know of its module. */
typedef struct tw_shader {
    int threads, shared_bytes, argument_bytes, table_bytes;
    /* Its subgroups must have the target's size, and be full if `threads` is a multiple of that. */
    bool uses_planes;
    uint64_t read_words[TW_MOST_ARGUMENT_WORDS / 64]; /* of SPIR-V: a bit for each word that is passed */
    int read_count;
} tw_shader;

/* Appends the module of the kernel `entry` to `binary`, and then its tables. For TW_ERR_COMPILE, appends
 * "file:line: error: ..." to `log`. It keeps no state, and recurses, so call it on the library's own stack.
 */
tw_status tw_translate(const char *source, const char *entry, const tw_target *target, tw_shader *shader,
                       tw_text *binary, tw_text *log);
