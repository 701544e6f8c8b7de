/* The main loop for operands that wgmma reads as they are. One stage's multiplies are issued while those of
 * the stage before run, so the last are still running when it returns. */
#pragma once
#include "hopper/product.h"

FN void main_loop(const problem *p, ring *r, accumulator sums[REPEATS][SUMS], tile at, portion own,
                  slice part) {
    prepare_sums(sums, own);
    ROLLED(step, part.steps) {
        await_operands(r);
        start_stage(r, sums, own, step);
    }
}
