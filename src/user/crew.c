#include "user/crew.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "gpu/host/fiber.h"

/* An odd number of pages, or the stacks' tops would all fall in a few sets of the TLB. */
enum { STACK_PITCH = TW_FIBER_STACK + 4096 };

/* A system thread keeps one until it ends. */
typedef struct tw_crew {
    tw_cpu_block block;
    const tw_cpu_kernel *kernel;
    int first; /* the thread on fiber 0, which those after it follow; -1 until one has met or all have ended
                */
    int next;  /* the thread that is handed over to */
    int plane_place, block_place; /* where the running plane's first lane has come to, and thread 0 */
    tw_divergence *divergence;    /* NULL once it is filled in */

    char *stacks;
    int hired; /* fibers that have a stack, and wait for a thread to run */
    tw_fiber home, fibers[TW_MOST_BLOCK_THREADS];
} tw_crew;

static pthread_key_t crew_key;
static bool has_key;

/* ---- Taking turns ---- */

/* The fibers are left in the middle of their threads, so they are hired anew. */
__attribute__((cold, noinline)) static void abandon(tw_crew *crew, int thread, int place, int other,
                                                    int others_place) {
    *crew->divergence = (tw_divergence){{other, thread}, {others_place, place}};
    crew->divergence = NULL;
    tw_switch_fiber(&crew->fibers[thread - crew->first], &crew->home);
}

/* A plane's lanes run in order, and again if they have met as a plane. Otherwise the next plane follows. So
 * those before this thread have all come to their places, and it need only agree with the first of them. */
static void meet(tw_cpu_block *block, int thread, int place) {
    tw_crew *crew = (tw_crew *)block;
    const int leader = thread & -TW_LANES, threads = block->setting.threads;
    if (crew->first < 0) crew->first = thread;
    if (thread == leader) crew->plane_place = place;
    if (thread == 0) crew->block_place = place;
    if (place != crew->plane_place) {
        abandon(crew, thread, place, leader, crew->plane_place);
        return;
    }
    if (place != TW_AT_PLANE && place != crew->block_place) {
        abandon(crew, thread, place, 0, crew->block_place);
        return;
    }
    int next = thread + 1;
    if (place == TW_AT_PLANE && (next == leader + TW_LANES || next == threads))
        next = leader, block->half ^= 1;
    else if (place == TW_AT_BLOCK && next == threads)
        next = 0;
    crew->next = next;
    tw_switch_fiber(&crew->fibers[thread - crew->first],
                    next < threads ? &crew->fibers[next - crew->first] : &crew->home);
}

static void serve(void) {
    tw_crew *crew = pthread_getspecific(crew_key);
    for (;;) {
        const int last = crew->first < 0 ? crew->block.setting.threads - 1 : crew->next;
        meet(&crew->block, crew->kernel->run(&crew->block, crew->next, last), TW_AT_END);
    }
}

/* ---- Hiring ---- */

static void dismiss(tw_crew *crew) {
    if (crew->hired) munmap(crew->stacks, (size_t)crew->hired * STACK_PITCH);
    crew->hired = 0;
}

/* A guard for each stack would pass Linux's limit on mappings, on many cores. The compiler limits frames. */
static bool hire(tw_crew *crew, int count) {
    dismiss(crew);
    const size_t size = (size_t)count * STACK_PITCH;
    crew->stacks = mmap(NULL, size, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
    if (crew->stacks == MAP_FAILED) return false;
    (void)madvise(crew->stacks, size, MADV_NOHUGEPAGE); /* most threads use a page or two */
    for (; crew->hired < count; crew->hired++) {
        tw_fiber *fiber = &crew->fibers[crew->hired];
        fiber->stack = crew->stacks + (size_t)crew->hired * STACK_PITCH;
        (void)tw_start_fiber(fiber, serve);
    }
    return true;
}

static void disband(void *crew) {
    dismiss(crew);
    free(crew);
}

static void make_key(void) { has_key = pthread_key_create(&crew_key, disband) == 0; }

static tw_crew *own_crew(int threads) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_key);
    if (!has_key) return NULL;
    tw_crew *crew = pthread_getspecific(crew_key);
    if (!crew) {
        crew = calloc(1, sizeof *crew);
        if (!crew || pthread_setspecific(crew_key, crew) != 0) {
            free(crew);
            return NULL;
        }
        crew->block.meet = meet;
    }
    return crew->hired >= threads || hire(crew, threads) ? crew : NULL;
}

tw_status tw_run_block(const tw_cpu_kernel *kernel, const tw_cpu_setting *setting,
                       tw_divergence *divergence) {
    tw_crew *crew = own_crew(setting->threads);
    if (!crew) return TW_ERR_NO_MEMORY;
    crew->block.setting = *setting, crew->kernel = kernel, crew->divergence = divergence;
    crew->first = -1, crew->next = 0;
    crew->plane_place = crew->block_place = TW_AT_END; /* of the threads that the plain loop will have run */
    tw_switch_fiber(&crew->home, &crew->fibers[0]);
    if (crew->divergence) return TW_OK;
    dismiss(crew);
    return TW_ERR_DEVICE;
}
