/* The atomic instructions for users' kernels. Each takes a pointer to global or shared memory, and gives the
 * value before. A driver with more has a header of this name, which may also define TW_ATOMIC_MIN,
 * TW_ATOMIC_MAX and TW_ATOMIC_ADD_F32. */
#pragma once

#define TW_ATOMIC_ADD(word, amount) atomic_add_u32(word, amount)
#define TW_ATOMIC_SWAP(word, expected, value) tw_compare_and_swap(word, expected, value)
