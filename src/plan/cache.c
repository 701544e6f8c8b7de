/* The plans of recent calls. A key's hash picks a set, which keeps its plans in order of last use.
 * Each thread also holds on to its last plan, so that a repeated call takes no lock. */
#include <pthread.h>
#include <stdlib.h>

#include "plan/plan.h"
#include "system/system.h"

/* Sets are wide, so that none overflows by chance while the cache is far from full. */
enum { SET_BITS = 5, WAYS = 32 };

static tw_plan *sets[1 << SET_BITS][WAYS];
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_once_t once = PTHREAD_ONCE_INIT;

/* It is on the heap, since some systems free a thread's own variables before they run its destructors. */
static _Thread_local struct memo {
    tw_plan *plan;
    tw_key key;
} * memo;
static pthread_key_t watcher; /* frees a thread's memo when the thread ends */
static bool has_watcher;

static void lock(void) { pthread_mutex_lock(&mutex); }
static void unlock(void) { pthread_mutex_unlock(&mutex); }

static void end_thread(void *state) {
    struct memo *last = state;
    tw_plan_destroy(last->plan);
    free(last);
    memo = NULL;
}

static void start(void) {
    has_watcher = pthread_key_create(&watcher, end_thread) == 0;
    tw_at_fork(lock, unlock, unlock);
}

static tw_plan **set_of(const tw_key *key) {
    uint64_t hash = 0;
    for (size_t i = 0; i < key->count; i++)
        hash = ((hash << 23 | hash >> 41) ^ key->words[i]) * 0x9e3779b97f4a7c15;
    return sets[hash >> (64 - SET_BITS)];
}

static void evict(tw_plan *plan) {
    if (plan) atomic_store(&plan->is_cached, false);
    tw_plan_destroy(plan);
}

/* Moves the key's plan to the front of its set, and holds it. On a miss, inserts `fresh` if not NULL. */
static tw_plan *promote(const tw_key *key, tw_plan *fresh) {
    tw_plan **set = set_of(key), *dropped = NULL;
    lock();
    size_t way = 0;
    while (way < WAYS && !(set[way] && tw_plan_has_key(set[way], key))) way++;
    if (way == WAYS && fresh) {
        dropped = set[--way];
        set[way] = fresh;
        atomic_fetch_add(&fresh->holders, 1);
        atomic_store(&fresh->is_cached, true);
    }
    tw_plan *plan = way < WAYS ? set[way] : NULL;
    if (plan) {
        for (; way > 0; way--) set[way] = set[way - 1];
        set[0] = plan;
        atomic_fetch_add(&plan->holders, 1);
    }
    unlock();
    evict(dropped);
    return plan;
}

__attribute__((cold, noinline)) static struct memo *start_thread(void) {
    pthread_once(&once, start);
    struct memo *made = has_watcher ? malloc(sizeof *made) : NULL;
    if (!made || pthread_setspecific(watcher, made) != 0) {
        free(made);
        return NULL;
    }
    made->plan = NULL;
    return memo = made;
}

tw_status tw_key_of(const tw_call *call, const tw_key **key) {
    struct memo *own = memo ? memo : start_thread();
    TW_TRY(tw_check_allocation(own, "a call's key"));
    *key = &own->key;
    return tw_make_key(call, &own->key);
}

tw_status tw_plan_borrow(const tw_call *call, tw_plan **plan) {
    const tw_key *key;
    TW_TRY(tw_key_of(call, &key));
    tw_plan *last = memo->plan;
    if (last && tw_plan_has_key(last, key) && atomic_load(&last->is_cached)) {
        memo->plan = NULL; /* a callback may call us again while this one runs */
        *plan = last;
        return TW_OK;
    }
    *plan = promote(key, NULL);
    if (*plan) return TW_OK;
    /* Compiling takes long, so no lock is held; if two threads race, the first to finish wins. */
    tw_plan *fresh;
    TW_TRY(tw_plan_choose(call, key, &fresh));
    *plan = promote(key, fresh);
    tw_plan_destroy(fresh);
    return TW_OK;
}

void tw_plan_give_back(tw_plan *plan) {
    struct memo *last = memo;
    tw_plan *spare = plan;
    if (last) {
        spare = last->plan;
        last->plan = plan;
    }
    if (spare) tw_plan_destroy(spare);
}

void tw_forget_plans(void) {
    pthread_once(&once, start);
    tw_plan_give_back(NULL);
    for (size_t i = 0; i < TW_COUNT(sets); i++) {
        tw_plan *dropped[WAYS];
        lock();
        for (int way = 0; way < WAYS; way++) {
            dropped[way] = sets[i][way];
            sets[i][way] = NULL;
        }
        unlock();
        for (int way = 0; way < WAYS; way++) evict(dropped[way]);
    }
}
