/* Asynchronous copies and the barriers that count them. A copy poisons its destination when it starts, and
 * moves its bytes only when a thread can wait no longer. */
#include "gpu/sim/cluster.h"
#include <string.h>

/* ---- cp.async ---- */

static void copy_async(unsigned to, const void *from, int bytes, int valid) {
    if (bytes != 4 && bytes != 8 && bytes != 16)
        tw_sim_fault("illegal instruction: copy_async of %d bytes, not 4, 8 or 16", bytes);
    if (valid && (uintptr_t)from % (unsigned)bytes)
        tw_sim_fault("misaligned access: copy_async of %d bytes from %p", bytes, from);
    if (valid) tw_sim_check_access(from, (unsigned long)bytes, 0);
    unsigned char *destination = tw_sim_shared(tw_sim.self->block, to, bytes, bytes, "copy_async");
    memset(destination, SIM_POISON, (size_t)bytes);
    tw_sim_enqueue(&tw_sim.self->copies)->copy = (sim_copy){destination, valid ? from : NULL, bytes};
}

static void commit_copies(void) { tw_sim.self->copies.group++; }

static void await_copies(int pending) {
    static const char zeros[16];
    sim_queue *queue = &tw_sim.self->copies;
    const int due = tw_sim_due(queue, pending);
    for (int i = 0; i < due; i++) {
        const sim_copy *copy = &queue->items[i].copy;
        memcpy(copy->to, copy->from ? copy->from : zeros, (size_t)copy->bytes);
    }
    tw_sim_dequeue(queue, 0, due);
}

static void load_from_peer(void *to, unsigned address, int rank) {
    memcpy(to, tw_sim_shared(tw_sim_peer(rank, "load_from_peer"), address, 16, 16, "load_from_peer"), 16);
}

/* ---- Barriers ---- */

enum { MAX_COUNT = (1 << 20) - 1 };
static const char mark[8] = "barrier";

static sim_barrier *find_barrier(sim_block *block, unsigned address, const char *instruction) {
    const unsigned char *bytes = tw_sim_shared(block, address, 8, 8, instruction);
    if (memcmp(bytes, mark, 8) != 0)
        tw_sim_fault("illegal barrier: %s at arena offset %td of rank %d, not yet initialized or overwritten",
                     instruction, bytes - block->arena, block->rank);
    return &block->barriers[(bytes - block->arena) / 8];
}

static void barrier_init(unsigned address, int arrivals) {
    sim_block *block = tw_sim.self->block;
    unsigned char *bytes = tw_sim_shared(block, address, 8, 8, "barrier_init");
    if (arrivals < 1 || arrivals > MAX_COUNT)
        tw_sim_fault("illegal barrier: it counts %d arrivals", arrivals);
    memcpy(bytes, mark, 8);
    block->barriers[(bytes - block->arena) / 8] = (sim_barrier){.arrivals = arrivals, .missing = arrivals};
}

static void end_phase_if_complete(sim_barrier *barrier) {
    if (barrier->missing || barrier->bytes) return;
    barrier->missing = barrier->arrivals;
    barrier->parity ^= 1;
    barrier->changes++;
}

static void barrier_arrive(unsigned address, int rank, int bytes) {
    sim_block *block = tw_sim_peer(rank, "barrier_arrive");
    sim_barrier *barrier = find_barrier(block, address, "barrier_arrive");
    if (bytes < 0 || bytes > MAX_COUNT) tw_sim_fault("illegal barrier: it cannot expect %d bytes", bytes);
    if (!barrier->missing)
        tw_sim_fault("illegal barrier: more than %d arrivals in one phase at arena offset %td of rank %d",
                     barrier->arrivals, (barrier - block->barriers) * 8, rank);
    barrier->missing--;
    barrier->bytes += bytes;
    end_phase_if_complete(barrier);
}

/* Finishes the barrier's loads, oldest first, until its phase ends. */
static void land_loads(sim_block *block, sim_barrier *barrier) {
    const int parity = barrier->parity;
    for (int i = 0; barrier->loads && barrier->parity == parity;) {
        const sim_box *box = &block->loads.items[i].box;
        if (box->barrier != barrier) {
            i++;
            continue;
        }
        tw_sim_move_box(box, block->arena, false);
        barrier->loads--;
        barrier->bytes -= box->bytes;
        end_phase_if_complete(barrier);
        tw_sim_dequeue(&block->loads, i, 1);
    }
}

static void barrier_wait(unsigned address, int parity) {
    sim_thread *self = tw_sim.self;
    sim_barrier *barrier = find_barrier(self->block, address, "barrier_wait");
    if (parity & ~1) tw_sim_fault("illegal barrier: barrier_wait for parity %d, not 0 or 1", parity);
    self->barrier = address;
    while (barrier->parity == parity) {
        const unsigned changes = barrier->changes;
        tw_sim_wait("barrier_wait", &barrier->changes, barrier->loads > 0);
        if (barrier->changes == changes) land_loads(self->block, barrier);
    }
    self->barrier = 0;
}

/* ---- The Tensor Memory Accelerator ---- */

static void start_load(sim_box box, sim_block *block, unsigned barrier) {
    box.barrier = find_barrier(block, barrier, "a load");
    if (!box.barrier->loads++) box.barrier->changes++; /* its waiters can now be hurried */
    memset(block->arena + box.offset, SIM_POISON, (size_t)box.bytes);
    tw_sim_enqueue(&block->loads)->box = box;
}

static void load_box(unsigned to, const void *map, int rank, const int *at, const int *tap, unsigned barrier,
                     int blocks) {
    const sim_box box = tw_sim_box(map, rank, at, tap, to, false);
    const unsigned mask = blocks ? (uint16_t)blocks : 1U << tw_sim.self->block->rank;
    for (int peer = 0; peer < SIM_MAX_CLUSTER; peer++)
        if (mask >> peer & 1) start_load(box, tw_sim_peer(peer, "load_box"), barrier);
}

static void load_bytes(unsigned to, const void *from, int bytes, unsigned barrier) {
    sim_block *block = tw_sim.self->block;
    if (bytes <= 0 || bytes % 16 || (uintptr_t)from % 16)
        tw_sim_fault("misaligned access: load_bytes of %d bytes from %p needs multiples of 16", bytes, from);
    tw_sim_check_access(from, (unsigned long)bytes, 0);
    const unsigned offset = (unsigned)(tw_sim_shared(block, to, bytes, 16, "load_bytes") - block->arena);
    const sim_map row = {(void *)from, from,         {bytes / 16}, .box = {(int16_t)(bytes / 16)},
                         .rank = 1,    .element = 16};
    start_load((sim_box){row, .bytes = bytes, .offset = offset}, block, barrier);
}

static void store_box(const void *map, int rank, const int *at, unsigned from) {
    sim_queue *queue = &tw_sim.self->stores;
    const sim_box box = tw_sim_box(map, rank, at, NULL, from, true);
    tw_sim_enqueue(queue)->box = box;
    queue->group++;
}

static void await_box_stores(int pending) {
    sim_queue *queue = &tw_sim.self->stores;
    const int due = tw_sim_due(queue, pending);
    if (due) tw_sim_linger();
    for (int i = 0; i < due; i++) tw_sim_move_box(&queue->items[i].box, tw_sim.self->block->arena, true);
    tw_sim_dequeue(queue, 0, due);
}

const sim_copies tw_sim_copies = {copy_async,   commit_copies,  await_copies,    load_from_peer,
                                  barrier_init, barrier_arrive, barrier_wait,    load_box,
                                  load_bytes,   store_box,      await_box_stores};
