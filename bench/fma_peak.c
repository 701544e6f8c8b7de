/* The f32 multiply-adds that 1, half and all of the library's threads can do in registers. */
#include <pthread.h>
#include <stdio.h>
#include <time.h>

#include "tilewright.h"

enum { CHAINS = 12, STEPS = 20000000, MOST_THREADS = 256 };

/* Defines a function that keeps every FMA unit busy with independent sums. */
#define DEFINE_LOOP(name, bytes, features, instruction, constraint)                                          \
    __attribute__((target(features))) static void *name(void *unused) {                                      \
        typedef float vector __attribute__((vector_size(bytes)));                                            \
        vector sums[CHAINS] = {{0}}, factor = sums[0] + 0.001F;                                              \
        for (int step = 0; step < STEPS; step++)                                                             \
            _Pragma("GCC unroll 16") for (int i = 0; i < CHAINS; i++) __asm__ volatile(                      \
                instruction : "+" constraint(sums[i]) : constraint(factor));                                 \
        return unused;                                                                                       \
    }

static double seconds(void) {
    struct timespec now;
    (void)timespec_get(&now, TIME_UTC);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static void measure(const char *name, int lanes, void *(*loop)(void *)) {
    const int all = tw_thread_count();
    for (int count = 1; count <= all; count = count < all / 2 ? all / 2 : count < all ? all : all + 1) {
        pthread_t threads[MOST_THREADS];
        int started = 0;
        const double start = seconds();
        while (started < count && pthread_create(&threads[started], NULL, loop, NULL) == 0) started++;
        for (int i = 0; i < started; i++) pthread_join(threads[i], NULL);
        printf("%s, %d threads: %.0f GFLOP/s\n", name, started,
               2e-9 * lanes * CHAINS * STEPS * started / (seconds() - start));
    }
}

#if defined(__x86_64__)
DEFINE_LOOP(avx2, 32, "avx2,fma", "vfmadd231ps %1, %1, %0", "v")
DEFINE_LOOP(avx512, 64, "avx512f", "vfmadd231ps %1, %1, %0", "v")
#elif defined(__aarch64__)
DEFINE_LOOP(neon, 16, "+simd", "fmla %0.4s, %1.4s, %1.4s", "w")
#endif

int main(void) {
#if defined(__x86_64__)
    if (__builtin_cpu_supports("fma")) measure("avx2", 8, avx2);
    if (__builtin_cpu_supports("avx512f")) measure("avx512", 16, avx512);
#elif defined(__aarch64__)
    measure("neon", 4, neon);
#endif
    return 0;
}
