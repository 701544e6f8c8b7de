/* The simulator's global and shared memory, and what lies outside them. */
#include "gpu/sim/cluster.h"
#include <stdlib.h>
#include <string.h>

#include "system/system.h"

enum {
    MAX_POISONED = 64 << 20, /* the rest of a huge buffer stays unmapped until it is used */
    SLOT = 1 << 20           /* an arena lies in the middle of one, so that a stray pointer is recognized */
};

typedef struct allocation {
    void *start;
    size_t size;
    struct allocation *next;
} allocation;

static allocation *allocations;
static unsigned char *slots;
static bool knows_all_buffers;

tw_status tw_sim_allocate(size_t size, void **buffer) {
    allocation *made = malloc(sizeof *made);
    if (made) made->start = tw_allocate_aligned(TW_BUFFER_ALIGNMENT, size);
    if (!made || !made->start) {
        free(made);
        return tw_fail(TW_ERR_NO_MEMORY, "cannot allocate %zu bytes on the simulator", size);
    }
    memset(made->start, SIM_POISON, size < MAX_POISONED ? size : MAX_POISONED);
    made->size = size;
    made->next = allocations;
    allocations = made;
    *buffer = made->start;
    return TW_OK;
}

void tw_sim_release(void *buffer) {
    allocation **link = &allocations;
    while (*link && (*link)->start != buffer) link = &(*link)->next;
    allocation *found = *link;
    if (!found) return;
    *link = found->next;
    tw_free_aligned(found->start);
    free(found);
}

static bool holds(const void *start, size_t length, const void *pointer, size_t size) {
    const uintptr_t offset = (uintptr_t)pointer - (uintptr_t)start;
    return offset <= length && size <= length - offset;
}

static const allocation *find(const void *pointer, size_t size) {
    const allocation *at = allocations;
    while (at && !holds(at->start, at->size, pointer, size)) at = at->next;
    return at;
}

bool tw_sim_lies_within(const void *base, const void *pointer, size_t size) {
    const allocation *own = find(base, 1);
    return !own || holds(own->start, own->size, pointer, size);
}

void tw_sim_note_buffers(const tw_arguments *arguments) {
    int own = 0, foreign = 0;
    for (int i = 0; i < arguments->count; i++) {
        const void *buffer = arguments->buffers >> i & 1 ? *(void *const *)arguments->values[i] : NULL;
        if (buffer) ++*(find(buffer, 0) ? &own : &foreign);
    }
    knows_all_buffers = own && !foreign;
}

/* Whether this is a loaded file's data, as a kernel's constant tables are. */
static bool is_static(const void *pointer) {
    static uintptr_t last_page = 1;
    const uintptr_t page = (uintptr_t)pointer & ~(uintptr_t)4095;
    if (page != last_page && !tw_is_in_loaded_file(pointer)) return false;
    last_page = page;
    return true;
}

void tw_sim_check_access(const void *pointer, unsigned long size, int writes) {
    const sim_thread *self = tw_sim.self;
    if (holds(self->fiber.stack, TW_FIBER_STACK, pointer, size)) return;
    if (holds(self->block->arena, (size_t)tw_sim.shared_bytes, pointer, size)) return;
    const char *access = writes ? "write" : "read";
    if (holds(slots, (size_t)SIM_MAX_CLUSTER * SLOT, pointer, size))
        tw_sim_fault("shared access out of bounds: a %s of %lu bytes at offset %td of an arena of %d", access,
                     size, (const unsigned char *)pointer - self->block->arena, tw_sim.shared_bytes);
    const bool is_null = (uintptr_t)pointer < 4096;
    if (!is_null && (!knows_all_buffers || find(pointer, size) || is_static(pointer))) return;
    const allocation *near = NULL;
    for (const allocation *at = allocations; at; at = at->next)
        if ((uintptr_t)at->start <= (uintptr_t)pointer &&
            (!near || (uintptr_t)at->start > (uintptr_t)near->start))
            near = at;
    if (near)
        tw_sim_fault("global access out of bounds: a %s of %lu bytes at offset %zu of a buffer of %zu",
                     access, size, (size_t)((uintptr_t)pointer - (uintptr_t)near->start), near->size);
    tw_sim_fault("global access out of bounds: a %s of %lu bytes at %p, below every buffer", access, size,
                 pointer);
}

tw_status tw_sim_prepare_arena(sim_block *block) {
    if (!slots) slots = tw_allocate_aligned(1024, (size_t)SIM_MAX_CLUSTER * SLOT);
    if (!slots) return tw_fail(TW_ERR_NO_MEMORY, "no memory for the simulator's shared memory");
    block->arena = slots + (size_t)block->rank * SLOT + SLOT / 2;
    memset(block->arena, SIM_POISON, (size_t)tw_sim.shared_bytes);
    return TW_OK;
}

sim_block *tw_sim_peer(int rank, const char *instruction) {
    if (rank < 0 || rank >= tw_sim.size)
        tw_sim_fault("peer out of bounds: %s names rank %d of a cluster of %d", instruction, rank,
                     tw_sim.size);
    if (!tw_sim.blocks[rank].all.live)
        tw_sim_fault("early exit: %s needs the block of rank %d, which has exited", instruction, rank);
    return &tw_sim.blocks[rank];
}

unsigned char *tw_sim_shared(const sim_block *block, unsigned address, int size, int alignment,
                             const char *instruction) {
    const int64_t offset = (int64_t)address - (tw_sim.self->block->rank << 24) - SIM_ARENA_START;
    if (offset < 0 || offset + size > tw_sim.shared_bytes)
        tw_sim_fault("shared access out of bounds: %s of %d bytes at offset %lld of an arena of %d",
                     instruction, size, (long long)offset, tw_sim.shared_bytes);
    if (offset & (alignment - 1))
        tw_sim_fault("misaligned access: %s at arena offset %lld needs a multiple of %d", instruction,
                     (long long)offset, alignment);
    return block->arena + offset;
}
