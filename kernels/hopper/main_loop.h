/* Sums a slice of k, by the main loop that the operands need. */
#pragma once
#include "hopper/product.h"

/* A header is pasted only where it is first included, and two loops need this one. */
#if DEQUANTIZES
#include "hopper/dequantize.h"
#endif

#if PROMOTES
#include "hopper/loop_promoting.h"
#elif GATHERS
#include "hopper/loop_gathering.h"
#elif EXPANDS
#include "hopper/loop_expanding.h"
#elif DEQUANTIZES
#include "hopper/loop_dequantizing.h"
#else
#include "hopper/loop_plain.h"
#endif

FN void drain_main_loop(const ring *r, accumulator sums[REPEATS][SUMS], portion own, slice part) {
    const bool is_running = !PROMOTES && !LEFT_IN_REGISTERS;
    if (is_running) tile_wait(0);
    pin_sums(sums, own);
    if (is_running && (!HAS_PHASES || part.steps > 0)) release_last_stage(r);
}

/* The last multiplies may still be running until end_product(). */
FN void start_product(const problem *p, ring *r, accumulator sums[REPEATS][SUMS], tile at, portion own,
                      slice part) {
#if IN_RUNS
    clear_sums(sums, own);
    do {
        accumulator of_run[REPEATS][SUMS];
        const slice run = take_run(p, &part);
        main_loop(p, r, of_run, at, own, run);
        drain_main_loop(r, of_run, own, run);
        UNROLLED(repeat, REPEATS) {
            UNROLLED(i, TILE_SUMS(WGMMA_M, own.columns)) sums[repeat][i] += of_run[repeat][i];
        }
    } while (part.steps > 0);
#else
    main_loop(p, r, sums, at, own, part);
#endif
}

FN void end_product(const ring *r, accumulator sums[REPEATS][SUMS], portion own, slice part) {
    if (!IN_RUNS) drain_main_loop(r, sums, own, part);
}
