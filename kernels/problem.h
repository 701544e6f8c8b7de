/* A kernel's first parameters: the geometry, and the buffers of its views. The host defines SLOTS and
 * BUFFERS. */
#pragma once
#include "parameter.h"
#include "shared/geometry.h"

typedef struct problem {
    const geometry *shape;
    GLOBAL u8 *data[SLOTS];
} problem;

/* A kernel's parameters start with these, and its body with OPEN_PROBLEM(p). */
#define BUFFER_PARAMETER(slot) , GLOBAL u8 *buffer##slot
#define PROBLEM_PARAMETERS FIRST_PARAMETER(geometry, shape) BUFFERS(BUFFER_PARAMETER)
#define OPEN_BUFFER(slot) opened.data[slot] = buffer##slot + shape.views[slot].start;
#define OPEN_PROBLEM(name)                                                                                   \
    TAKE_FIRST(geometry, shape)                                                                              \
    problem opened;                                                                                          \
    opened.shape = &shape;                                                                                   \
    BUFFERS(OPEN_BUFFER)                                                                                     \
    const problem *const name = &opened
