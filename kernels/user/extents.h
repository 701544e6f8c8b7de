/* The size of each of a user's arrays is printed inside TW_EXTENT(). */
#pragma once

/* To the host's C, an array whose size names a const variable varies in length, and can have no initializer.
 * But its compilers fold such a variable in a designator, GCC only if it optimizes. */
#if defined(__OPTIMIZE__) && !defined(__cplusplus) && !defined(__OPENCL_VERSION__)
#define TW_EXTENT(count) sizeof((char[]){[-1 + (count)] = 0})
#else
#define TW_EXTENT(count) count
#endif
