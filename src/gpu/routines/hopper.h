/* What Hopper's two routines share: operands brought by TMA into a ring, and multiplied by wgmma.
 * `left` is the operand on wgmma's 64-row side. */
#pragma once
#include "gpu/routines/routine.h"

/* Decides the tile's kind, and each operand's type, major and repacking. */
bool tw_decide_operands(tw_search *search);
/* Once m, n and k are chosen: decides the swizzles, and as many stages as `room` bytes hold. */
bool tw_decide_ring(tw_search *search, int left, int room);
/* Checks that each thread of `warps` has room for its sums among `registers`, and that wgmma has the shape.
 */
bool tw_check_sums(tw_search *search, int left, int warps, int registers);

int tw_element_bytes(const tw_blueprint *blueprint);
/* The k that a stage holds unless the routine knows better: 128 bytes, or less if there is no more. */
int tw_usual_stage_k(const tw_search *search);
/* The stages that k takes. A convolution starts a new one at each tap. */
int64_t tw_steps(const tw_job *job, const tw_blueprint *blueprint);
int tw_stage_bytes(const tw_job *job, const tw_blueprint *blueprint);
/* The size of B's records if they are decoded into registers, and otherwise 0. */
int tw_record_bytes(const tw_job *job, const tw_blueprint *blueprint);
/* Registers that a thread's sums take, with those for promoting fp8 sums or decoding weights. */
int tw_sum_registers(const tw_job *job, const tw_blueprint *blueprint, int left, int warps);

/* The clocks that an SM takes over one stage, when `busy` of them share L2. */
double tw_stage_clocks(const tw_search *search, int left, int64_t busy);
/* The seconds that memory takes to pass each view once. */
double tw_memory_seconds(const tw_search *search);

/* Opens the pass, with the maps of A and B and the #defines of ring.h, loader_tma.h and tile_wgmma.h. */
void tw_configure_ring(const tw_chip *chip, const tw_job *job, const tw_blueprint *blueprint, int left,
                       int ring_offset, tw_pass *pass);
