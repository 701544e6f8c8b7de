/* Independent tasks, spread over the library's threads or the caller's. */
#pragma once
#include "core/base.h"

/* Each thread that does a task keeps this much address space until it ends. */
enum { TW_WORKSPACE_BYTES = 4 << 20 };

/* A workspace starts with an int64_t that is 0 at a thread's first task of a run, and otherwise as its last
 * task left it. A thread mostly goes on to the next index. */
typedef void tw_task(const void *context, int64_t index, char *workspace);

/* Does as `for (i = 0; i < count; i++) task(context, i, workspace)`, in any order, on at most `threads`
 * threads and with the caller's floating-point modes. A thread that fails here has done no task, and one that
 * has succeeded once always will. */
tw_status tw_run_tasks(int threads, int64_t count, tw_task *task, const void *context);

/* tw_thread_count(), unless TILEWRIGHT_NUM_THREADS is at fault. */
tw_status tw_threads_in_use(int *threads);
