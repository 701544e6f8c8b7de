/* What attention's routines share: its tiles, the split of its keys, and the passes round their own kernels.
 */
#pragma once
#include "gpu/routines/routine.h"

#include "attention/contract.h"

/* How a kernel cuts the work: see attention/contract.h. */
typedef struct tw_attention_tiles {
    bool owns_keys;
    int rows, pack, step, parts;
} tw_attention_tiles;

static inline bool tw_has_slot(const tw_problem *problem, int slot) { return problem->views[slot].type; }
static inline bool tw_is_backward(const tw_problem *problem) { return tw_has_slot(problem, SLOT_DY); }

/* The most elements, of 16 bytes at most, that one aligned access can move along a head of `size`. */
int tw_head_vector(const tw_problem *problem, int slot, int size);
/* About how many of the tiles of one part have work. */
double tw_busy_tiles(const tw_problem *problem, tw_attention_tiles tiles);

/* About how many steps a tile takes, in all its parts. */
double tw_walked_steps(const tw_problem *problem, tw_attention_tiles tiles);

/* Infers `pack`, for tiles of `rows`. */
bool tw_infer_pack(tw_search *search, int rows);
/* Then infers `split`, so that the tiles fill `slots` blocks at a time. `tiles.parts` is not read. */
bool tw_infer_parts(tw_search *search, tw_attention_tiles tiles, int64_t slots);

/* Lists a kernel that takes CALL_PARAMETERS, with the ATTENTION_CONTRACT and a block for each tile. The
 * routine adds its own constants, threads and shared memory. In the backward pass, tw_add_row_terms() comes
 * first. */
tw_pass *tw_add_attention_pass(const tw_chip *chip, const tw_problem *problem, const char *kernel,
                               tw_attention_tiles tiles, tw_passes *passes);
/* Follows the forward kernel, whether or not the keys are split. */
void tw_add_join(const tw_problem *problem, tw_attention_tiles tiles, tw_passes *passes);
/* Comes before a forward kernel that draws its tiles. */
void tw_add_counter_clearing(const tw_problem *problem, tw_passes *passes);
void tw_add_row_terms(const tw_chip *chip, const tw_problem *problem, tw_passes *passes);
