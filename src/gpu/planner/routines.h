/* The routines, by a blueprint's `routine`. */
#pragma once
#include "gpu/routines/routine.h"

extern const tw_routine tw_tiled, tw_specialized, tw_skinny, tw_direct, tw_few_rows, tw_fill, tw_rows, tw_map,
    tw_taking, tw_putting, tw_selection, tw_attention_routine, tw_hopper_attention;
static const tw_routine *const tw_routines[] = {
    &tw_tiled,           &tw_specialized, &tw_skinny,    &tw_direct,
    &tw_few_rows,        &tw_fill,        &tw_rows,      &tw_map,
    &tw_taking,          &tw_putting,     &tw_selection, &tw_attention_routine,
    &tw_hopper_attention};
