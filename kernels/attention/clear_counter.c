/* Clears the counter from which the forward kernel draws its tiles. */
#include "attention/work.h"

KERNEL(1, 1) clear_counter(CALL_PARAMETERS) {
    OPEN_CALL(c);
    admit_later_kernels();
    await_earlier_kernels();
    *tile_counters(c) = 0;
}
