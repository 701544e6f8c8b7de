#include "cpu/isa/isa.h"

#include <assert.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "system/system.h"

typedef struct known_set {
    const tw_isa *set;
    int base;          /* a cap that allows this set allows that earlier one too */
    bool is_extension; /* it leaves the processor its base's name, under which tuning results are stored */
} known_set;

enum { PORTABLE };

/* detect() gives a bit for each of `sets` that the processor has. */
#if defined(__x86_64__)
#include <cpuid.h>

enum { AVX2 = 1, AVXVNNI, AVX512, VNNI, AVX512BF16, AMX };
static const known_set sets[] = {
    [PORTABLE] = {&tw_portable, PORTABLE, false}, [AVX2] = {&tw_avx2, PORTABLE, false},
    [AVXVNNI] = {&tw_avxvnni, AVX2, true},        [AVX512] = {&tw_avx512, AVX2, false},
    [VNNI] = {&tw_vnni, AVX512, false},           [AVX512BF16] = {&tw_avx512bf16, VNNI, true},
    [AMX] = {&tw_amx, AVX512BF16, false}};

static bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

static unsigned detect(void) {
    enum { YMM_STATE = 0x6, ZMM_STATE = 0xe0, TILE_STATE = 0x60000, AMX_BF16_TILE_INT8 = 0x3400000 };
    enum { HAS_AVXVNNI = 1 << 4, HAS_AVX512BF16 = 1 << 5 }; /* in eax of leaf 7, subleaf 1 */
    const unsigned avx512 = bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL;
    unsigned found = 1 << PORTABLE, a, b, c, d, saved, more = 0, unused;
    if (!__get_cpuid(1, &a, &b, &c, &d) || !has_all(c, bit_OSXSAVE | bit_FMA | bit_F16C)) return found;
    __asm__ volatile("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
    if (!__get_cpuid_count(7, 0, &a, &b, &c, &d) || !has_all(b, bit_AVX2) || !has_all(saved, YMM_STATE))
        return found;
    found |= 1 << AVX2;
    if (a >= 1) __cpuid_count(7, 1, more, unused, unused, unused); /* `a` is the last subleaf */
    if (has_all(more, HAS_AVXVNNI)) found |= 1 << AVXVNNI;
    if (!has_all(b, avx512) || !has_all(saved, ZMM_STATE)) return found;
    found |= 1 << AVX512;
    if (!has_all(c, bit_AVX512VNNI)) return found;
    found |= 1 << VNNI;
    if (has_all(more, HAS_AVX512BF16)) found |= 1 << AVX512BF16;
    if (has_all(d, AMX_BF16_TILE_INT8) && has_all(saved, TILE_STATE)) found |= 1 << AMX;
    return found;
}

/* Only on AMD's cores is vdpbf16ps faster than the two f32 instructions that it stands for. On the others it
 * is rated below them, since they also keep subnormals. */
static int slowdown_of(int index) {
    unsigned last_leaf, b, c, d;
    if (index != AVX512BF16) return 1;
    __cpuid(0, last_leaf, b, c, d);
    return b == signature_AMD_ebx ? 1 : 4;
}

#elif defined(__aarch64__)
enum { NEON = 1, DOTPROD, I8MM, NEONBF16 };
static const known_set sets[] = {[PORTABLE] = {&tw_portable, PORTABLE, false},
                                 [NEON] = {&tw_neon, PORTABLE, false},
                                 [DOTPROD] = {&tw_dotprod, NEON, false},
                                 [I8MM] = {&tw_i8mm, DOTPROD, true},
                                 [NEONBF16] = {&tw_neonbf16, I8MM, true}};

static unsigned detect(void) {
    unsigned found = 1 << PORTABLE | 1 << NEON;
    if (!tw_has_arm_feature(TW_ARM_DOTPROD)) return found;
    found |= 1 << DOTPROD;
    if (tw_has_arm_feature(TW_ARM_I8MM)) found |= 1 << I8MM;
    if (tw_has_arm_feature(TW_ARM_BF16)) found |= 1 << NEONBF16;
    return found;
}

#else
static const known_set sets[] = {{&tw_portable, PORTABLE, false}};

static unsigned detect(void) { return 1 << PORTABLE; }
#endif

#ifndef __x86_64__
static int slowdown_of(int index) { return (void)index, 1; }
#endif

enum { UNASKED, GRANTED, DENIED };
static atomic_int tile_permission;

bool tw_is_denied(const tw_microkernel *kernel) {
    return kernel->form == TW_FORM_MATRIX && tile_permission == DENIED;
}

bool tw_ask_to_use(const tw_microkernel *kernel) {
#if defined(__x86_64__)
    /* The first answer stands, so that all of a process's plans agree. */
    if (kernel->form == TW_FORM_MATRIX && tile_permission == UNASKED)
        atomic_compare_exchange_strong(&tile_permission, &(int){UNASKED},
                                       tw_request_tiles() ? GRANTED : DENIED);
#endif
    return !tw_is_denied(kernel);
}

enum { MOST_MICROKERNELS = 80 };

static pthread_once_t once = PTHREAD_ONCE_INIT;
static atomic_bool is_examined; /* spares inner loops the call of pthread_once() */
static unsigned in_use;         /* a bit for each of `sets` */
static tw_microkernel microkernels[MOST_MICROKERNELS];
static tw_isa best = {.microkernels = microkernels};
static char unknown_setting[32];
static int64_t cache_sizes[2] = {32 << 10, 512 << 10}; /* unless the system says */

/* With no setting, it is the last set that the processor has. */
static int read_cap(unsigned found) {
    const char *setting = getenv("TILEWRIGHT_ISA");
    int last = PORTABLE;
    for (int i = 0; i < (int)TW_COUNT(sets); i++) {
        if (setting && strcmp(setting, sets[i].set->name) == 0) return i;
        if (found >> i & 1) last = i;
    }
    if (setting) (void)snprintf(unknown_setting, sizeof unknown_setting, "%s", setting);
    return last;
}

static void take_missing_parts(int index) {
    const tw_isa *set = sets[index].set;
    const int slowdown = slowdown_of(index);
    in_use |= 1U << index;
    if (!best.name && !sets[index].is_extension) best.name = set->name;
    if (!best.elementwise) best.elementwise = set->elementwise;
    if (!best.attention) best.attention = set->attention;
    if (!best.decoder) best.decoder = set->decoder;
    if (!best.row_kernel) best.row_kernel = set->row_kernel;
    if (!best.panel_kernel) best.panel_kernel = set->panel_kernel;
    assert(best.microkernel_count + set->microkernel_count <= MOST_MICROKERNELS);
    for (int i = 0; i < set->microkernel_count; i++) {
        microkernels[best.microkernel_count] = set->microkernels[i];
        microkernels[best.microkernel_count++].rate /= slowdown;
    }
}

static void examine(void) {
    const unsigned found = detect();
    for (int i = read_cap(found); i != PORTABLE; i = sets[i].base)
        if (found >> i & 1) take_missing_parts(i);
    take_missing_parts(PORTABLE);
    const int64_t sizes[] = {tw_system_cache_size(1), tw_system_cache_size(2)};
    if (sizes[0] >= 16 << 10) cache_sizes[0] = tw_min(sizes[0], 128 << 10);
    if (sizes[1] >= 128 << 10) cache_sizes[1] = tw_min(sizes[1], 4 << 20);
    atomic_store_explicit(&is_examined, true, memory_order_release);
}

const tw_isa *tw_best_isa(void) {
    if (!atomic_load_explicit(&is_examined, memory_order_acquire)) pthread_once(&once, examine);
    return &best;
}

const tw_isa *tw_isa_at(int level) {
    tw_best_isa();
    for (size_t i = 0; i < TW_COUNT(sets); i++)
        if (in_use >> i & 1 && level-- == 0) return sets[i].set;
    return NULL;
}

tw_status tw_check_isa_setting(void) {
    tw_best_isa();
    if (!unknown_setting[0]) return TW_OK;
    tw_set_error("TILEWRIGHT_ISA is \"%s\"; it must be one of:", unknown_setting);
    for (size_t i = 0; i < TW_COUNT(sets); i++) tw_add_to_error(" %s", sets[i].set->name);
    return TW_ERR_ARGUMENT;
}

int64_t tw_cache_size(int level) {
    tw_best_isa();
    return cache_sizes[level - 1];
}
