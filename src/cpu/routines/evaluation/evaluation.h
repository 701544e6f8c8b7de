/* An evaluation on the CPU. For one band of mc rows:
 *
 *     for each pass: one for each round of reductions, and one for the outputs
 *         compute what is the same along a row                across the band's rows
 *         for each slice of the rows
 *             for each patch of nc columns                    in L1
 *                 compute the other nodes; reduce or store them
 *             add the slice's totals to the rows'
 *
 * When bands are too few for the threads, a task is one pass over one slice, and totals meet in scratch. */
#pragma once
#include "cpu/nodes.h"
#include "cpu/routine.h"
#include "cpu/threads/tasks.h"
#include "expr/rounds.h"

/* ---- schedule.c: which nodes each pass computes, and where ---- */

/* How a node's values vary: from row to row of a band, along a row, and from band to band. */
enum { TW_BY_ROW = 1, TW_BY_COL = 2, TW_BY_BAND = 4 };
/* A kind of room is a mix of the first two, for one patch, or else this, for a whole band. */
enum { TW_KEPT = 4, TW_ROOM_KINDS };

typedef enum tw_action {
    TW_COMPUTE,
    TW_COMPUTE_ONCE, /* in a thread's first band */
    TW_RECALL,       /* from the room in which an earlier pass kept it */
    TW_POINT,        /* at an input that is read where it lies, in its own type */
    TW_REDUCE,       /* adds a patch to the node's totals */
    TW_CONCLUDE,     /* makes them its values */
} tw_action;

typedef struct tw_instruction {
    unsigned node : 10, action : 3, room_kind : 3, room : 10;
    /* A link joins a chain, which it starts unless it `continues` from the last link's node. The values of
     * one that `is_fleeting` are for the next alone, and are never stored. */
    unsigned is_link : 1, continues : 1, is_fleeting : 1;
} tw_instruction;

/* On each patch. A chain is followed before any such instruction that does not continue it. */
static inline bool tw_does_work(tw_instruction instruction) {
    return instruction.action == TW_COMPUTE || instruction.action == TW_REDUCE;
}

/* Whether links should convert a type as they read or write lines of `length`. A ragged end of 16-bit
 * elements is slow. */
static inline bool tw_suits_links(tw_type type, int64_t length) {
    return type == TW_F32 || ((type == TW_BF16 || type == TW_F16) && (length % 16 == 0 || length > 256));
}

typedef struct tw_schedule {
    int rounds;
    int word; /* bytes of the widest element that varies along a row */
    int rooms[TW_ROOM_KINDS];
    /* Pass p has the instructions from starts[2 * p] for its rows, and from the next for each patch. */
    int starts[2 * TW_MOST_ROUNDS + 3];
    int reduction_count;
    uint8_t varies[TW_MAX_NODES];
    tw_instruction instructions[(TW_MOST_ROUNDS + 1) * TW_MAX_NODES];
} tw_schedule;

/* What a pass takes from earlier ones, rather than computing it again. */
typedef enum tw_keeping { TW_KEEP_NOTHING, TW_KEEP_COSTLY, TW_KEEP_ALL /* a band is one patch */ } tw_keeping;

void tw_make_schedule(const tw_problem *problem, bool swap, tw_keeping keeping, tw_schedule *schedule);

static inline bool tw_is_in_memory(const tw_view *view) {
    return view->type && !view->is_scalar && !view->is_coordinate;
}

/* The slot of the tensor that an output merely copies, or 0. */
static inline int tw_copied_slot(const tw_problem *problem, int output) {
    const tw_node *node = &problem->nodes[tw_result_node(problem, output)];
    return node->op == TW_OP_INPUT && tw_is_in_memory(&problem->views[node->value]) ? (int)node->value : 0;
}

/* Whether there is such an output, and it has an element for each column, or else one for each row. */
static inline bool tw_has_output(const tw_problem *problem, int output, bool is_wide) {
    return problem->views[output].type && (problem->views[output].col[0] != 0) == is_wide;
}

static inline bool tw_has_outputs(const tw_problem *problem, bool are_wide) {
    return tw_has_output(problem, TW_OUT, are_wide) || tw_has_output(problem, TW_OUT2, are_wide);
}

/* ---- evaluation.c ---- */

/* Where things lie in a workspace. Each is in bytes, and has its first at `at`. */
typedef struct tw_shelf {
    int64_t at, each;
} tw_shelf;

typedef struct tw_evaluation {
    const tw_problem *problem;
    const tw_binding *bindings;
    tw_cpu_blueprint blueprint;
    int64_t slice, slices, bands;
    tw_shelf rooms[TW_ROOM_KINDS], totals, lanes; /* the last two by reduction */
    tw_shelf spares;                              /* two more rooms for a patch */
    char *partials;                               /* [reduction][slice][totals, then indices][row] */
    bool shares_rows;
    int pass; /* of the current tasks, if rows are shared. One past the last stores the reduced outputs. */
    int64_t items, items_in_task; /* an item is a band, or in a walk of shared rows, a slice */
    tw_schedule schedule;
} tw_evaluation;

/* ---- band.c ---- */

enum { TW_FIRST_SHELF_AT = 32 << 10 };

tw_task tw_evaluate_bands; /* its context is a tw_evaluation */
