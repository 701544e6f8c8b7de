/* What a driver must know of a kernel in WGSL.
 *
 * WGSL has no addresses, only arrays of one type each. So a kernel has numbered memories, and an address is a
 * memory's number in its high word and a byte's offset in its low one. WebGPU forbids binding a written
 * buffer twice, and which pointers share a buffer is known only at a launch. So tw_translate() gives a
 * tw_wgsl_uses and then code that reaches each memory through functions, and tw_link_wgsl() adds those.
 *
 * The entry point is "main". Binding 0 is a uniform buffer: a tw_wgsl_part, and then the arguments in order,
 * each at a multiple of 8 bytes. Any other binding has the number of its memory, and a multiple of 16 bytes.
 */
#pragma once
#include "translate/translate.h"

extern const tw_target tw_wgsl_target;

enum { TW_SHARED_MEMORY, TW_TABLE_MEMORY, TW_FIRST_POINTER, TW_MEMORIES = 64 };

typedef struct tw_memory_use {
    uint8_t loads, stores; /* the sizes in bytes, ORed together */
    bool is_atomic;
} tw_memory_use;

typedef struct tw_wgsl_uses {
    tw_memory_use of[TW_MEMORIES];
} tw_wgsl_uses;

static inline bool tw_is_used(tw_memory_use use) { return use.loads || use.stores; }

typedef struct tw_wgsl_part {
    uint32_t first_block, blocks; /* as in a tw_grid_part */
    uint32_t zeros[2];            /* that no compiler can see through */
} tw_wgsl_part;

/* Appends the rest of a module. Each memory that is used lies in the binding of its home, which is itself or
 * another that is its own home. */
void tw_link_wgsl(const tw_shader *shader, const tw_wgsl_uses *uses, const uint8_t homes[TW_MEMORIES],
                  tw_text *module);
