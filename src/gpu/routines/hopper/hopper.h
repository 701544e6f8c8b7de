/* What Hopper's two routines share: operands that TMA brings into a ring, and wgmma multiplies. */
#pragma once
#include "gpu/routines/routine.h"

/* An operand's share of a stage: `count` boxes of `lines` lines of `width` bytes, in `bytes` in all. */
typedef struct tw_boxes {
    int width, lines, count, bytes;
    int filled_lines; /* those of a box that are loaded */
    int peers;        /* the blocks that load it together */
} tw_boxes;

/* What follows from a job and its blueprint. */
typedef struct tw_ring {
    int left;               /* the operand on wgmma's 64-row side */
    int warps;              /* that multiply one tile */
    int left_rows, columns; /* the tile's sides, as wgmma sees them */
    int element_bytes, stage_bytes;
    int64_t steps; /* the stages that k takes; a convolution starts a new one at each tap */
    tw_boxes boxes[2];
    int record_bytes; /* if not 0, B is quantized and its records are decoded into registers */
    bool promotes;    /* fp8 sums are added in f32 after each stage */
    int right_scales; /* the scales that a thread then needs of the other operand */
    int registers;    /* that a thread's sums take, with those for promoting or decoding */
} tw_ring;

static inline bool tw_has_filter_along_k(const tw_job *job) {
    return job->window_rank && tw_k_is_filter(job);
}

/* Decides the tile's kind, and each operand's type, major and repacking. */
bool tw_decide_operands(tw_search *search);
/* The bytes by which a view's lines may miss the start of a cache line are a multiple of this, up to 128. */
int tw_line_alignment(const tw_job *job, int slot, int major);

/* Once m, n, the warps and any multicast are chosen: decides k and the swizzles. A stage holds 128 bytes of
 * k, `depth` times where k allows. */
bool tw_decide_ring(tw_search *search, int depth, tw_ring *ring);
/* Decides on as many stages as `wanted` bytes hold, and checks that they fit in `room`. */
bool tw_decide_stages(tw_search *search, const tw_ring *ring, int wanted, int room);
tw_ring tw_ring_of(const tw_job *job, const tw_blueprint *blueprint);
/* Gives an open pass the maps of A and B, and the #defines of ring.h, loader_tma.h and wgmma.h. */
tw_ring tw_configure_ring(const tw_chip *chip, const tw_job *job, const tw_blueprint *blueprint,
                          int ring_offset, tw_pass *pass);

/* The SMs that clusters of this many blocks can fill. */
int64_t tw_usable_processors(const tw_chip *chip, int cluster);
/* `input_cost` is about how many instructions it takes to read one element's inputs. */
double tw_specialized_seconds(const tw_search *search, const tw_ring *ring, int64_t tiles, int piece_cols,
                              double input_cost);
/* With `leaves_room`, a second block fits on the SM. */
double tw_skinny_seconds(const tw_search *search, const tw_ring *ring, int64_t tiles, bool leaves_room);
