/* One pass of recode.h. */
#include "dialect.h"

/* Nothing folds away here, so forced inlining would only multiply the code and the time to compile it. */
#undef FN
#ifdef __CUDA_ARCH__
#define FN static __device__
#else
#define FN static __attribute__((unused))
#endif

#include "recode.h"

KERNEL(THREADS, 1) recode(UNIFORM tw_recoding job, GLOBAL u8 *from, GLOBAL u8 *to) {
    const i64 items = count_items(&job), threads = (i64)block_count(0) * THREADS;
    for (i64 item = (i64)block_id(0) * THREADS + thread_id(); item < items; item += threads)
        recode_item(&job, from, to, item);
}
