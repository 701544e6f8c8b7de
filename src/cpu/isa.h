/* What this processor can run, found once. */
#pragma once
#include "core/base.h"

/* Each instruction set includes those before it. A source file named *_<name>.c is compiled for that set, and
 * only on its architecture (see build.cmake). */
typedef enum tw_isa {
    TW_ISA_PORTABLE,
#if defined(__x86_64__)
    TW_ISA_AVX2,   /* with FMA and F16C */
    TW_ISA_AVX512, /* F, BW, DQ and VL */
    TW_ISA_VNNI,
    TW_ISA_AMX, /* bf16 and int8 tiles, with the kernel's permission */
#elif defined(__aarch64__)
    TW_ISA_NEON,
    TW_ISA_DOTPROD,
#endif
    TW_ISA_COUNT
} tw_isa;

/* The best that the processor has, capped by TILEWRIGHT_ISA. */
tw_isa tw_cpu_isa(void);
const char *tw_isa_name(tw_isa isa);
/* Fails if TILEWRIGHT_ISA names no instruction set. */
tw_status tw_check_isa_setting(void);

/* Bytes of one core's data cache at level 1 or 2. */
int64_t tw_cache_size(int level);
