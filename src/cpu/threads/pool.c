#include "cpu/threads/pool.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>
#include <time.h>

#include "cpu/threads/cores.h"
#include "system/system.h"

/* A waiting thread spins, then spins but lets others run, and then, if it is a worker, sleeps. */
enum { SPIN_NANOSECONDS = 50000, AWAKE_NANOSECONDS = 400000, IDLE_NANOSECONDS = 10000000 };

/* A mailbox points at one of an offer's two notes: the first until the worker takes it, then the second. */
typedef struct note {
    void (*work)(void *context, int index);
    void *context;
} note;

typedef struct worker {
    _Alignas(128) _Atomic(const note *) mailbox; /* NULL when idle */
    atomic_bool asleep;
} worker;

static worker workers[TW_MAX_THREADS];
static atomic_int started;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t alarm_clock = PTHREAD_COND_INITIALIZER;

static int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

/* False if the mailbox still holds `value` after `limit` nanoseconds. */
static bool wait_for_change(worker *self, const note *value, int64_t limit) {
    for (int64_t start = 0;;) {
        for (int i = 0; i < 64; i++, relax())
            if (atomic_load_explicit(&self->mailbox, memory_order_acquire) != value) return true;
        const int64_t now = nanoseconds();
        if (!start) start = now;
        if (now - start > limit) return false;
        if (now - start > SPIN_NANOSECONDS) sched_yield();
    }
}

static void sleep_until_called(worker *self) {
    pthread_mutex_lock(&lock);
    self->asleep = true;
    /* One that wakes to an empty mailbox stays up: it was too late for a call, and another may follow. */
    if (!self->mailbox) pthread_cond_wait(&alarm_clock, &lock);
    self->asleep = false;
    pthread_mutex_unlock(&lock);
}

static void *serve(void *argument) {
    for (worker *self = argument;;) {
        if (!wait_for_change(self, NULL, AWAKE_NANOSECONDS)) sleep_until_called(self);
        const note *offer = self->mailbox;
        if (!offer || !atomic_compare_exchange_strong(&self->mailbox, &offer, offer + 1)) continue;
        offer->work(offer->context, (int)(self - workers) + 1);
        atomic_store_explicit(&self->mailbox, NULL, memory_order_release);
    }
    return NULL;
}

/* A child of fork() has none of the workers, and one of them may have held the lock. */
static void forget_workers(void) {
    memset(workers, 0, sizeof workers);
    started = 0;
    pthread_mutex_init(&lock, NULL);
    pthread_cond_init(&alarm_clock, NULL);
}

static bool survives_fork;
static void watch_forks(void) { survives_fork = tw_at_fork(NULL, NULL, forget_workers); }

/* Workers do not inherit this thread's cores, which may be only one. */
static void start_workers(int count) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    if (!survives_fork) return;
    tw_cores cores;
    const bool knows_cores = tw_allowed_cores(&cores);
    pthread_mutex_lock(&lock);
    while (started < count && tw_start_thread(serve, &workers[started], knows_cores ? &cores : NULL))
        started++;
    pthread_mutex_unlock(&lock);
}

void tw_pool_for(int count, void (*work)(void *context, int index), void (*idle)(void *context),
                 void *context) {
    const int helpers = count - 1;
    if (started < helpers) start_workers(helpers);
    const note offer[2] = {{work, context}};
    const int present = started;
    int asked = 0;
    bool any_asleep = false;
    for (int i = 0; i < helpers; i++) __builtin_prefetch(&workers[i], 1);
    for (int found = 0; asked < present && found < helpers; asked++) {
        found += atomic_compare_exchange_strong(&workers[asked].mailbox, &(const note *){NULL}, offer);
        any_asleep |= workers[asked].asleep;
    }
    if (any_asleep) {
        pthread_mutex_lock(&lock);
        pthread_mutex_unlock(&lock);
        pthread_cond_broadcast(&alarm_clock);
    }
    work(context, 0);
    for (int i = 0; i < asked; i++) {
        const note *seen = workers[i].mailbox;
        if (seen == offer && atomic_compare_exchange_strong(&workers[i].mailbox, &seen, NULL)) continue;
        while (seen == offer + 1 && !wait_for_change(&workers[i], seen, IDLE_NANOSECONDS)) idle(context);
    }
}
