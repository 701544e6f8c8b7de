/* The instruction sets, and which of them this processor runs.
 *
 * Each set builds on an earlier one, and is one file: set_<name>.c compiles the loops of simd/ with that
 * set's verbs (see build.cmake), and lists them in a tw_isa. */
#pragma once
#include "cpu/simd/attention.h"
#include "cpu/simd/elementwise.h"
#include "cpu/simd/microkernel.h"
#include "cpu/simd/quantized.h"

/* A set leaves out the parts in which it is no better than those that it builds on. */
typedef struct tw_isa {
    const char *name;
    const tw_microkernel *microkernels;
    int microkernel_count;
    const tw_elementwise *elementwise;
    const tw_decoder *decoder;
    const tw_byte_kernel *row_kernel, *panel_kernel; /* NULL if no set so far multiplies bytes */
    const tw_attention_loops *attention;
} tw_isa;

extern const tw_isa tw_portable, tw_avx2, tw_avxvnni, tw_avx512, tw_vnni, tw_avx512bf16, tw_amx;
extern const tw_isa tw_neon, tw_dotprod, tw_i8mm, tw_neonbf16;

/* The best parts of all the sets that the processor has and TILEWRIGHT_ISA allows. The microkernels of later
 * sets come first. */
const tw_isa *tw_best_isa(void);
/* Walks those sets, from tw_portable on; NULL past the last. */
const tw_isa *tw_isa_at(int level);
/* Fails if TILEWRIGHT_ISA names no instruction set. */
tw_status tw_check_isa_setting(void);

/* Linux gives a process AMX's registers only when asked, and from then on refuses it small signal stacks. So
 * that is asked only for a microkernel that has been chosen. False if it must not run. */
bool tw_ask_to_use(const tw_microkernel *kernel);
/* Whether that has been refused. It asks nothing. */
bool tw_is_denied(const tw_microkernel *kernel);

/* Bytes of one core's data cache at level 1 or 2. */
int64_t tw_cache_size(int level);

static inline const tw_microkernel *tw_microkernel_at(int index) {
    return &tw_best_isa()->microkernels[index];
}
