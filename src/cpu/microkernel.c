#include "cpu/microkernel.h"

static const tw_microkernel_set *const sets[TW_ISA_COUNT] = {
    &tw_set_portable,
#if defined(__x86_64__)
    &tw_set_avx2,     &tw_set_avx512, &tw_set_vnni, &tw_set_amx,
#elif defined(__aarch64__)
    &tw_set_neon,
    &tw_set_dotprod,
#endif
};

int tw_microkernel_count(void) {
    int count = 0;
    for (int isa = (int)tw_cpu_isa(); isa >= 0; isa--) count += sets[isa]->count;
    return count;
}

const tw_microkernel *tw_microkernel_at(int index) {
    for (int isa = (int)tw_cpu_isa(); isa >= 0; index -= sets[isa--]->count)
        if (index < sets[isa]->count) return &sets[isa]->microkernels[index];
    return NULL;
}

const tw_moves *tw_best_moves(void) {
    tw_isa isa = tw_cpu_isa();
    while (!sets[isa]->moves) isa--;
    return sets[isa]->moves;
}
