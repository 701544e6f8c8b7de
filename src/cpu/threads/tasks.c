#include "cpu/threads/tasks.h"

#include <fenv.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "core/interrupt.h"
#include "core/stack.h"
#include "cpu/threads/cores.h"
#include "cpu/threads/pool.h"
#include "system/system.h"

/* ---- Whose threads, and how many ---- */

static atomic_int thread_count; /* 0 until the default is needed */

/* The caller's parallel-for and its argument change together: `version` is odd meanwhile. */
static struct {
    atomic_uint version;
    _Atomic(tw_parallel_for *) function;
    _Atomic(void *) pool;
} borrowed;

tw_status tw_threads_in_use(int *threads) {
    *threads = atomic_load_explicit(&thread_count, memory_order_relaxed);
    if (*threads) return TW_OK;
    TW_TRY(tw_default_threads(threads));
    atomic_compare_exchange_strong(&thread_count, &(int){0}, *threads);
    return TW_OK;
}

int tw_thread_count(void) {
    int threads;
    return tw_threads_in_use(&threads) == TW_OK ? threads : 1;
}

tw_status tw_set_threads(int count, tw_parallel_for *parallel_for, void *pool) {
    if (count < 0)
        return tw_fail(TW_ERR_ARGUMENT, "count is %d; it must be at least 1, or 0 for the default", count);
    unsigned even;
    do {
        even = borrowed.version & ~1U;
    } while (!atomic_compare_exchange_weak(&borrowed.version, &even, even + 1));
    borrowed.function = parallel_for;
    borrowed.pool = pool;
    thread_count = (int)tw_min(count, TW_MAX_THREADS);
    borrowed.version++;
    return TW_OK;
}

/* ---- Workspaces ---- */

enum { WORK_BETWEEN_LOOKS = 1 << 20 };

static pthread_key_t workspace_key;
static atomic_bool has_key;
static void make_key(void) { has_key = pthread_key_create(&workspace_key, tw_free_aligned) == 0; }

static char *own_workspace(void) {
    enum { HUGE_PAGE = 2 << 20 };
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!has_key) pthread_once(&once, make_key);
    if (!has_key) return NULL;
    char *workspace = pthread_getspecific(workspace_key);
    if (workspace) return workspace;
    if (tw_reserve_stack() != TW_OK) return NULL;
    workspace = tw_allocate_aligned(HUGE_PAGE, TW_WORKSPACE_BYTES);
    if (!workspace || pthread_setspecific(workspace_key, workspace) != 0) {
        tw_free_aligned(workspace);
        return NULL;
    }
    /* In one huge page, a packed block falls evenly on the cache's sets. */
    tw_advise_huge_pages(workspace, TW_WORKSPACE_BYTES, true);
    ((tw_workspace_head *)workspace)->allowance = WORK_BETWEEN_LOOKS;
    return workspace;
}

typedef struct errand {
    tw_task *task;
    const void *context;
    int64_t index;
    char *workspace;
} errand;

static tw_status run_errand(void *argument) {
    const errand *call = argument;
    call->task(call->context, call->index, call->workspace);
    return TW_OK;
}

/* A task's frames are too large for a small stack. A thread that has a workspace has the library's stack too.
 */
static void run_task(tw_task *task, const void *context, int64_t index, char *workspace) {
    (void)tw_on_own_stack(run_errand, &(errand){task, context, index, workspace});
}

/* ---- Stopping ---- */

/* The allowance carries over, since a long call may be many short runs. */
static void begin_run(char *workspace, atomic_bool *is_stopped, bool is_caller) {
    tw_workspace_head *head = (tw_workspace_head *)workspace;
    head->kept = 0, head->is_stopped = is_stopped, head->is_caller = is_caller;
}

bool tw_look_for_stop(tw_workspace_head *head, void (*restore)(void)) {
    if (head->is_caller && !*head->is_stopped && tw_is_interrupt_due()) {
        /* The program's check may multiply too, and must not do so in a workspace that is in use. */
        pthread_setspecific(workspace_key, NULL);
        if (tw_check_interrupt() != TW_OK) *head->is_stopped = true;
        tw_free_aligned(pthread_getspecific(workspace_key));
        pthread_setspecific(workspace_key, head);
        if (restore) restore();
    }
    const bool is_stopped = *head->is_stopped;
    head->allowance = is_stopped ? 0 : WORK_BETWEEN_LOOKS;
    return is_stopped;
}

/* ---- Jobs ---- */

enum { ERROR_FLAGS = FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW | FE_UNDERFLOW };

/* A run of neighbouring tasks, which one thread starts on. */
typedef struct share {
    _Alignas(64) _Atomic int64_t next;
    int64_t end;
} share;

typedef struct job {
    share shares[TW_MAX_THREADS];
    tw_task *task;
    const void *context;
    int threads;
    tw_float_modes modes;
    char *callers_workspace;
    atomic_bool is_taken; /* every task has been begun */
    atomic_bool is_stopped;
    atomic_int raised; /* the floating-point flags of the other threads */
} job;

/* A thread does its own share, and then helps with the others. One without a workspace does nothing. */
static void take_tasks(void *argument, int seat) {
    job *work = argument;
    char *workspace = own_workspace();
    if (!workspace) return;
    tw_float_modes own;
    tw_get_float_modes(&own), tw_set_float_modes(&work->modes);
    const bool is_caller = workspace == work->callers_workspace;
    const int watched = is_caller ? 0 : ERROR_FLAGS & ~fetestexcept(ERROR_FLAGS);
    begin_run(workspace, &work->is_stopped, is_caller);
    for (int i = 0; i < work->threads && !work->is_taken; i++) {
        share *tasks = &work->shares[(seat + i) % work->threads];
        for (int64_t index;
             !work->is_stopped && tasks->next < tasks->end && (index = tasks->next++) < tasks->end;)
            run_task(work->task, work->context, index, workspace);
    }
    if (!work->is_taken) work->is_taken = true;
    const int raised = watched ? fetestexcept(watched) : 0;
    if (raised) {
        work->raised |= raised;
        (void)feclearexcept(raised);
    }
    tw_set_float_modes(&own);
}

static void keep_watch(void *work) {
    tw_look_for_stop((tw_workspace_head *)((job *)work)->callers_workspace, NULL);
}

static void spread(job *work) {
    const unsigned version = borrowed.version;
    tw_parallel_for *parallel_for = borrowed.function;
    void *pool = borrowed.pool;
    const bool is_steady = version % 2 == 0 && version == borrowed.version;
    if (is_steady && parallel_for) parallel_for(pool, work->threads, take_tasks, work);
    if (is_steady && !parallel_for) tw_pool_for(work->threads, take_tasks, keep_watch, work);
    if (!work->is_taken) take_tasks(work, 0);
    if (work->raised) (void)feraiseexcept(work->raised);
}

/* tw_check_interrupt() has set the message. */
static tw_status outcome_of(const job *work) { return work->is_stopped ? TW_ERR_INTERRUPTED : TW_OK; }

tw_status tw_run_tasks(int threads, int64_t count, tw_task *task, const void *context) {
    char *workspace = own_workspace();
    if (!workspace)
        return tw_fail(TW_ERR_NO_MEMORY, "out of memory for a workspace of %d bytes", TW_WORKSPACE_BYTES);
    job work; /* not cleared, since few of its shares may be used */
    atomic_init(&work.is_stopped, false);
    begin_run(workspace, &work.is_stopped, true);
    if (threads == 1 || count <= 1) {
        for (int64_t i = 0; i < count && !work.is_stopped; i++) run_task(task, context, i, workspace);
        return outcome_of(&work);
    }
    work.task = task, work.context = context, work.threads = (int)tw_min(threads, count);
    work.callers_workspace = workspace;
    atomic_init(&work.raised, 0);
    atomic_init(&work.is_taken, false);
    for (int i = 0; i < work.threads; i++) {
        atomic_init(&work.shares[i].next, i * count / work.threads);
        work.shares[i].end = (i + 1) * count / work.threads;
    }
    tw_get_float_modes(&work.modes);
    spread(&work);
    return outcome_of(&work);
}
