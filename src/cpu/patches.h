/* The left operand of a patches kernel. Gathering a convolution's patches copies each pixel once for each
 * tap, in short runs. This copies it once, as f32 and with the padding's zeros, and lists where the patches
 * lie. */
#pragma once
#include "cpu/operand.h"

/* Whether A has patches, and its padded images are small enough for their pixels to be numbered. The rest of
 * this file needs that. */
bool tw_can_stage(const tw_problem *problem);

/* Fills `room`, and the tile's left lines, places and image. */
void tw_stage_patches(const tw_bound_operand *source, tw_range lines, tw_range depth, char *room,
                      tw_tile *tile);
/* The most bytes that this takes. Past a workspace's, they may be understated. */
int64_t tw_patches_room(const tw_problem *problem, int64_t lines, int64_t depth);
/* About the memory that it reads. */
tw_region tw_patches_region(const tw_bound_operand *source, tw_range lines, tw_range depth);

enum { TW_COLLECTING_BYTES = 192 << 10 };

/* Does as tw_gather(), by way of such a copy in `room`, and may write TW_COLLECT_SLACK bytes past the last
 * row. False, with nothing done, if that would not pay. */
bool tw_collect_patches(const tw_bound_operand *source, tw_range lines, tw_range depth, tw_type type,
                        tw_rows to, char *room);

/* What it copies, on average. */
typedef struct tw_staged {
    double elements, runs, rectangles;
} tw_staged;

tw_staged tw_usual_patches(const tw_problem *problem, int64_t lines, int64_t depth);
