/* Runs a cluster's threads, and lets them meet. A warp runs until none of its lanes can, and so does a block:
 * they drift as far apart as the kernel's own waits allow. */
#include "gpu/sim/cluster.h"
#include <stdlib.h>
#include <string.h>

static struct {
    const sim_kernel *kernel;
    void *const *arguments;
    sim_thread *threads; /* SIM_MAX_THREADS for each block */
    sim_meeting all;
    int first_block;
} run;

static sim_thread *threads_of(int rank) { return run.threads + (size_t)rank * SIM_MAX_THREADS; }

static void fault_at(const char *what, const char *file, unsigned line) {
    tw_sim_fault("%s at %s:%u", what, file, line);
}

/* ---- Shuffles and barriers ---- */

typedef struct exchange {
    unsigned value, lane, result;
} exchange;

static void exchange_values(sim_meeting *warp) {
    for (const sim_thread *lane = warp->first; lane < warp->first + WARP; lane++) {
        if (!lane->is_live) continue;
        exchange *own = lane->operands;
        const sim_thread *source = warp->first + own->lane % WARP;
        own->result = source->is_live ? ((exchange *)source->operands)->value : ~0U;
    }
}

static unsigned shuffle(unsigned value, int lane) {
    exchange own = {value, (unsigned)lane, 0};
    tw_sim_meet(tw_sim_own_warp(), "shuffle", &own, exchange_values);
    return own.result;
}

static void sync_warp(void) { tw_sim_meet(tw_sim_own_warp(), "sync_warp", NULL, NULL); }
static void sync_block(void) { tw_sim_meet(&tw_sim.self->block->all, "sync_block", NULL, NULL); }
static void sync_cluster(void) { tw_sim_meet(&run.all, "sync_cluster", NULL, NULL); }

static void sync_threads(int id, int threads) {
    if (id < 1 || id > 15 || threads <= 0 || threads % WARP)
        tw_sim_fault("illegal instruction: sync_threads(%d, %d) needs an id from 1 to 15 and whole warps", id,
                     threads);
    sim_meeting *meeting = &tw_sim.self->block->named[id];
    if (meeting->arrived && meeting->live != threads)
        tw_sim_fault("divergence: sync_threads(%d, %d) while others wait there for %d", id, threads,
                     meeting->live);
    meeting->live = threads;
    tw_sim_meet(meeting, "sync_threads", NULL, NULL);
}

const sim_threads tw_sim_threads = {&tw_sim.place, tw_sim_check_access, fault_at,     shuffle,
                                    sync_warp,     sync_block,          sync_threads, sync_cluster};

/* ---- A thread's life ---- */

static void run_thread(void) {
    run.kernel->call(run.arguments);
    sim_thread *self = tw_sim.self;
    sim_block *block = self->block;
    if (self->products.count) tw_sim_fault("dropped wait: exit with a wgmma in flight");
    if (self->stores.count)
        tw_sim_fault("dropped wait: exit while a store_box has yet to read shared memory");
    if (block->all.live == 1 && block->loads.count)
        tw_sim_fault("dropped wait: the block exits with a load in flight to offset %u of its arena",
                     block->loads.items[0].box.offset);
    self->is_live = false;
    sim_meeting *warpgroup = &block->warpgroups[self->index / WARPGROUP];
    sim_meeting *meetings[] = {tw_sim_own_warp(), warpgroup, &block->all, &run.all};
    for (size_t i = 0; i < TW_COUNT(meetings); i++) {
        meetings[i]->live--;
        if (meetings[i] == warpgroup && warpgroup->arrived)
            tw_sim_fault("divergence: exit while others are in wgmma_wait");
        tw_sim_settle(meetings[i]);
    }
    tw_sim_yield();
}

static tw_status start_block(int rank) {
    sim_block *block = &tw_sim.blocks[rank];
    sim_thread *threads = threads_of(rank);
    block->rank = rank;
    block->loads.count = 0;
    block->all = (sim_meeting){.live = tw_sim.threads};
    memset(block->named, 0, sizeof block->named);
    for (int i = 0; i < tw_round_up(tw_sim.threads, WARPGROUP); i++) {
        sim_thread *thread = &threads[i];
        if (i % WARP == 0) block->warps[i / WARP] = (sim_meeting){.first = thread};
        if (i % WARPGROUP == 0) block->warpgroups[i / WARPGROUP] = (sim_meeting){.first = thread};
        thread->is_live = i < tw_sim.threads;
        if (!thread->is_live) continue;
        block->warps[i / WARP].live++;
        block->warpgroups[i / WARPGROUP].live++;
        thread->index = i;
        thread->block = block;
        thread->watched = NULL;
        thread->barrier = 0;
        thread->copies.count = thread->stores.count = thread->products.count = 0;
        if (!tw_start_fiber(&thread->fiber, run_thread))
            return tw_fail(TW_ERR_NO_MEMORY, "no memory for a simulated thread's stack");
    }
    return tw_sim_prepare_arena(block);
}

/* ---- Scheduling. Each level says whether anything ran. ---- */

static bool run_warp(const sim_meeting *warp) {
    bool ran = false;
    for (int lane = 0, idle = 0; idle < WARP && warp->live && tw_sim.status == TW_OK;
         lane = (lane + 1) % WARP, idle++) {
        sim_thread *thread = warp->first + lane;
        if (!thread->is_live || (thread->watched && *thread->watched == thread->seen)) continue;
        tw_sim.self = thread;
        tw_sim.place.thread = thread->index;
        tw_sim.place.stack = (uintptr_t)thread->fiber.stack;
        tw_switch_fiber(&tw_sim.scheduler, &thread->fiber);
        ran = true;
        idle = 0;
    }
    return ran;
}

static bool run_block(const sim_block *block) {
    const int warps = (int)tw_ceil_div(tw_sim.threads, WARP);
    tw_sim.place.block[0] = run.first_block + block->rank;
    tw_sim.place.arena = block->arena;
    tw_sim.place.arena_address = (unsigned)block->rank << 24 | SIM_ARENA_START;
    bool ran = false;
    for (int warp = 0, idle = 0; idle < warps; warp = (warp + 1) % warps, idle++) {
        if (!run_warp(&block->warps[warp])) continue;
        ran = true;
        idle = 0;
    }
    return ran;
}

/* Wakes the first thread that waits only for time to pass. */
static bool hurry(void) {
    for (int rank = 0; rank < tw_sim.size; rank++)
        for (sim_thread *thread = threads_of(rank); thread < threads_of(rank) + tw_sim.threads; thread++) {
            if (!thread->is_live || !thread->can_hurry) continue;
            thread->watched = NULL;
            return true;
        }
    return false;
}

static void describe_wait(const sim_thread *first, const sim_thread *last) {
    tw_add_to_error("\n  block %d, threads %d-%d: %s", run.first_block + first->block->rank, first->index,
                    last->index, first->waits_in);
    if (!first->barrier) return;
    const unsigned offset = (first->barrier & 0xFFFFFF) - SIM_ARENA_START;
    const sim_barrier *barrier = &first->block->barriers[offset / 8];
    tw_add_to_error(" at arena offset %u, parity %d, lacking %d of %d arrivals and %d bytes", offset,
                    barrier->parity, barrier->missing, barrier->arrivals, barrier->bytes);
}

static tw_status report_deadlock(void) {
    tw_set_error("deadlock:");
    for (int rank = 0; rank < tw_sim.size; rank++) {
        const sim_thread *end = threads_of(rank) + tw_sim.threads;
        for (const sim_thread *first = threads_of(rank), *last = first; first < end; first = ++last) {
            if (!first->is_live) continue;
            while (last + 1 < end && last[1].is_live && last[1].watched == first->watched) last++;
            describe_wait(first, last);
        }
    }
    return TW_ERR_DEVICE;
}

static tw_status run_cluster(void) {
    run.all = (sim_meeting){.live = tw_sim.size * tw_sim.threads};
    for (int rank = 0; rank < tw_sim.size; rank++) TW_TRY(start_block(rank));
    for (tw_sim.status = TW_OK; run.all.live && tw_sim.status == TW_OK;) {
        bool ran = false;
        for (int rank = 0; rank < tw_sim.size; rank++) ran |= run_block(&tw_sim.blocks[rank]);
        if (!ran && !hurry()) return report_deadlock();
    }
    return tw_sim.status;
}

tw_status tw_sim_run(const sim_kernel *kernel, const tw_launch_shape *shape, void *const *arguments) {
    /* Kept for the next launch, with the stacks and queues that they point to. */
    if (!tw_sim.blocks) tw_sim.blocks = calloc(SIM_MAX_CLUSTER, sizeof *tw_sim.blocks);
    if (!run.threads) run.threads = calloc((size_t)SIM_MAX_CLUSTER * SIM_MAX_THREADS, sizeof *run.threads);
    if (!tw_sim.blocks || !run.threads) return tw_fail(TW_ERR_NO_MEMORY, "no memory for the simulator");
    run.kernel = kernel;
    tw_sim.place.stack_size = TW_FIBER_STACK;
    run.arguments = arguments;
    tw_sim.size = shape->cluster ? shape->cluster : 1;
    tw_sim.threads = shape->threads;
    tw_sim.shared_bytes = shape->shared_bytes;
    int *block = tw_sim.place.block, *blocks = tw_sim.place.blocks;
    for (int axis = 0; axis < 3; axis++) blocks[axis] = (int)shape->blocks[axis];
    for (block[2] = 0; block[2] < blocks[2]; block[2]++)
        for (block[1] = 0; block[1] < blocks[1]; block[1]++)
            for (run.first_block = 0; run.first_block < blocks[0]; run.first_block += tw_sim.size)
                TW_TRY(run_cluster());
    return TW_OK;
}
