/* From the IR to WGSL. wgsl_origins.c finds the memories that each address may be in, wgsl_code.c prints the
 * instructions, and wgsl_link.c all that they call. Integers are unsigned, and one of 64 bits is a vec2u. */
#pragma once
#include "translate/ir.h"
#include "translate/wgsl.h"

void tw_print_wgsl(const program *ir, tw_text *binary);

/* For each instruction, a bit for every memory whose number its value may carry. */
const uint64_t *tw_trace_origins(const program *ir);
