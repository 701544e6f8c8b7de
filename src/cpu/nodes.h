/* The vector evaluator: one node of an expression at a time, over a patch that stays in the first cache.
 *
 * A node's values on the patch are a plane: memory that already holds them, or a room that the caller lends.
 * What is the same on every line has pitch 0, and what is the same along a line has step 0. Either is
 * computed once. Otherwise the values are contiguous: along each line, or else from line to line. */
#pragma once
#include "cpu/planes.h"
#include "shared/numbers.h"

typedef struct tw_patch {
    const tw_elementwise *loops;
    int64_t lines, length;
    int64_t pitch; /* elements between a room's lines */
} tw_patch;

/* Values in a room, which vary from line to line (`down`), `along` each line, both ways or neither. */
static inline tw_plane tw_in_room(const tw_patch *patch, void *room, tw_type type, bool down, bool along) {
    const int64_t size = TYPE_BYTES(type);
    return (tw_plane){room, down * (along ? patch->pitch : 1) * size, along * size, type};
}

/* Converts any plane into the room. */
tw_plane tw_fetch(const tw_patch *patch, const tw_plane *from, tw_type type, void *room);
/* The same, unless it can serve where it lies. */
static inline tw_plane tw_borrow(const tw_patch *patch, const tw_plane *from, tw_type type, void *room) {
    const int64_t stride = from->step ? from->step : from->pitch;
    return from->type == type && (stride == 0 || stride == TYPE_BYTES(type))
               ? *from
               : tw_fetch(patch, from, type, room);
}

/* Element (i, j) is the i64 first + i * down + j * along. */
tw_plane tw_count(const tw_patch *patch, int64_t first, int64_t down, int64_t along, void *room);

/* Computes a node that is neither a leaf nor a reduction, from `values`, which are by node. The room may be
 * an argument's, if that varies in the same ways and has elements of the same size. If `output` is not NULL
 * and suits the result, it is written instead. */
tw_plane tw_compute(const tw_patch *patch, const tw_node *node, const tw_plane *values, void *room,
                    const tw_plane *output);
