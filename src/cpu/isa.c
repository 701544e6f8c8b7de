#include "cpu/isa.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>

static const char *const names[] = {"portable", "avx2", "avx512", "vnni", "amx"};

static bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

/* Linux gives a process the tile registers only when asked. */
static bool may_use_tiles(void) {
    enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    return syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
}

static tw_isa detect(tw_isa cap) {
    enum { YMM_STATE = 0x6, ZMM_STATE = 0xe0, TILE_STATE = 0x60000, AMX_BF16_TILE_INT8 = 0x3400000 };
    const unsigned avx512 = bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL;
    unsigned a, b, c, d, saved;
    if (!__get_cpuid(1, &a, &b, &c, &d) || !has_all(c, bit_OSXSAVE | bit_FMA | bit_F16C))
        return TW_ISA_PORTABLE;
    __asm__ volatile("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
    if (!__get_cpuid_count(7, 0, &a, &b, &c, &d) || !has_all(b, bit_AVX2) || !has_all(saved, YMM_STATE))
        return TW_ISA_PORTABLE;
    if (!has_all(b, avx512) || !has_all(saved, ZMM_STATE)) return TW_ISA_AVX2;
    if (!has_all(c, bit_AVX512VNNI)) return TW_ISA_AVX512;
    const bool has_tiles = has_all(d, AMX_BF16_TILE_INT8) && has_all(saved, TILE_STATE);
    return has_tiles && cap == TW_ISA_AMX && may_use_tiles() ? TW_ISA_AMX : TW_ISA_VNNI;
}

#elif defined(__aarch64__)
#include <sys/auxv.h>

static const char *const names[] = {"portable", "neon", "dotprod"};

static tw_isa detect(tw_isa cap) {
    return cap == TW_ISA_DOTPROD && getauxval(AT_HWCAP) & HWCAP_ASIMDDP ? TW_ISA_DOTPROD : TW_ISA_NEON;
}

#else
static const char *const names[] = {"portable"};

static tw_isa detect(tw_isa cap) { return cap; }
#endif

static pthread_once_t once = PTHREAD_ONCE_INIT;
static tw_isa best;
static char unknown_setting[32];
static int64_t cache_sizes[2] = {32 << 10, 512 << 10}; /* unless the system says */

static tw_isa read_cap(void) {
    const char *setting = getenv("TILEWRIGHT_ISA");
    if (!setting) return TW_ISA_COUNT - 1;
    for (tw_isa isa = 0; isa < TW_ISA_COUNT; isa++)
        if (strcmp(setting, names[isa]) == 0) return isa;
    snprintf(unknown_setting, sizeof unknown_setting, "%s", setting);
    return TW_ISA_COUNT - 1;
}

static void examine(void) {
    const tw_isa cap = read_cap();
    best = (tw_isa)tw_min(detect(cap), cap);
#ifdef _SC_LEVEL1_DCACHE_SIZE
    const long sizes[] = {sysconf(_SC_LEVEL1_DCACHE_SIZE), sysconf(_SC_LEVEL2_CACHE_SIZE)};
    if (sizes[0] >= 16 << 10) cache_sizes[0] = tw_min(sizes[0], 128 << 10);
    if (sizes[1] >= 128 << 10) cache_sizes[1] = tw_min(sizes[1], 4 << 20);
#endif
}

tw_isa tw_cpu_isa(void) {
    pthread_once(&once, examine);
    return best;
}

const char *tw_isa_name(tw_isa isa) { return names[isa]; }

tw_status tw_check_isa_setting(void) {
    pthread_once(&once, examine);
    if (!unknown_setting[0]) return TW_OK;
    tw_set_error("TILEWRIGHT_ISA is \"%s\"; it must be one of:", unknown_setting);
    for (tw_isa isa = 0; isa < TW_ISA_COUNT; isa++) tw_set_error("%s %s", tw_last_error(), names[isa]);
    return TW_ERR_ARGUMENT;
}

int64_t tw_cache_size(int level) {
    pthread_once(&once, examine);
    return cache_sizes[level - 1];
}
