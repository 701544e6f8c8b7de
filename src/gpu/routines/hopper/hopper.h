/* What Hopper's two routines share: operands that TMA brings into a ring, and wgmma multiplies. */
#pragma once
#include "gpu/routines/routine.h"
#include "hopper/contract.h"

/* Fills in all of a view's tensor map but its box and swizzle, with `major` as the first axis and the other
 * side as the second. False if TMA cannot reach the view as it lies. */
bool tw_map_view(const tw_job *job, int slot, int major, tw_map_layout *layout);
/* Gives a pass the map of a view that TMA can reach, for boxes of `lines` lines of `width` bytes. */
tw_map_layout *tw_add_map(tw_pass *pass, const tw_job *job, int slot, int major, int width, int lines);
/* Whether an im2col map can walk the job's window, once the image is channels-last. */
bool tw_can_map_window(const tw_job *job);

/* One form of the instruction. An operand is transposed if it is in shared memory and not k-major. */
typedef struct tw_wgmma {
    int n;
    tw_type a_type, b_type;
    bool a_transposed, b_transposed, a_in_registers;
} tw_wgmma;

/* Adds an item to a kernel's WGMMAS (kernels/tile/wgmma_contract.h), which needs one for each product. */
void tw_list_wgmma(tw_text *list, tw_wgmma form);

enum { CACHE_LINE_BYTES = 128, SECTOR_BYTES = 32, TMA_ALIGNMENT = 16 };
enum { OTHER_REGISTERS = 32 }; /* that a consumer thread needs besides those for sums and inputs */

/* An operand's share of a stage: `count` boxes of `lines` lines of `width` bytes, in `bytes` in all. */
typedef struct tw_boxes {
    int width, lines, count, bytes; /* the bytes are of all parts */
    int filled_lines;               /* those of a box that are loaded */
    int sharing;                    /* 2 if it and a gate each have half of a box's lines, or else 1 */
    int peers;                      /* the blocks that load it together */
} tw_boxes;

enum { MOST_RESIDENT = 4 }; /* of skinny's blocks on one SM */

/* The ring of pipeline stages that follows from a job and its blueprint. */
typedef struct tw_ring {
    int left;                 /* the operand on wgmma's 64-row side */
    int warps;                /* that multiply one tile */
    int abreast;              /* the warpgroups among them that share their rows */
    int left_rows, columns;   /* the tile's sides, as wgmma sees them */
    int widths, most_columns; /* one kernel serves this many values of `columns`, up to this one */
    int64_t m;                /* the job's, with any idle channels */
    int element_bytes, stage_bytes;
    int64_t steps; /* the stages that k takes; a convolution starts a new one at each tap */
    tw_boxes boxes[2];
    int record_bytes; /* if not 0, the left operand is records, which are dequantized into registers */
    bool expands;     /* or into the stage, since their rows lie along k */
    bool gathers;     /* the threads bring the left operand to registers, since wgmma cannot transpose it */
    bool promotes;    /* sums are added in f32 after each stage */
    int right_scales; /* the scales that a thread then needs of the other operand */
    int together;     /* the blocks that dequantize on one SM at once */
    int registers;    /* that a thread's sums take, with those for promoting or dequantizing */
} tw_ring;

static inline bool tw_has_filter_along_k(const tw_job *job) {
    return job->window_rank && tw_k_is_filter(job);
}

/* A convolution's batch is of several filters: each for a group of the image's channels, or all for the same
 * ones, as in the phases of a data gradient. */
static inline bool tw_has_filters(const tw_job *job) { return job->window_rank && job->problem->batches > 1; }
static inline bool tw_has_groups(const tw_job *job) {
    return tw_has_filters(job) && job->views[TW_A].batch[0];
}

/* The phases that a block of `specialized` takes one after another, before it goes on to another tile. */
static inline int tw_turns_in_tile(const tw_blueprint *blueprint) { return (int)tw_max(blueprint->run, 1); }

/* Whether the producer's threads load an operand, and TMA does not: see kernels/hopper/loader_lines.h. */
static inline bool tw_copies_lines(const tw_blueprint *blueprint, int slot) {
    return blueprint->of[slot].loader == TW_ASYNC_COPIES;
}

/* The operand on wgmma's side of 64 rows. */
static inline int tw_left_slot(const tw_blueprint *blueprint) {
    return blueprint->routine == TW_SKINNY ? TW_B : TW_A;
}

/* Whether an operand comes as quantized records, once tw_decide_operands() has run. */
bool tw_has_records(const tw_job *job, const tw_blueprint *blueprint, int slot);

/* Whether it is a 16-bit linear layer, swapped in `specialized`, so that a tile's width may be any multiple
 * of 8. */
bool tw_has_tokens_along_n(const tw_job *job, const tw_blueprint *blueprint);

/* Decides the tile's kind, and each operand's type, major and repacking. */
bool tw_decide_operands(tw_search *search);
/* Whether a sorted copy of chosen rows, which can be multicast, may pay. It is no larger than the output. */
bool tw_may_sort_rows(const tw_search *search);
/* The largest power of two, up to a cache line, that divides the bytes between a view's lines. */
int tw_line_alignment(const tw_job *job, int slot, int major);

/* Once m, n and the warps are chosen: decides k and the swizzles. A stage holds 128 bytes of
 * k, `depth` times where k allows. */
bool tw_decide_ring(tw_search *search, int depth, tw_ring *ring);
/* Decides on as many stages as `wanted` bytes hold, and checks that they fit in `room`. */
bool tw_decide_stages(tw_search *search, const tw_ring *ring, int wanted, int room);
tw_ring tw_ring_of(const tw_job *job, const tw_blueprint *blueprint);
/* Gives an open pass its PIPELINE_CONTRACT, its slices of k and the maps of its operands. Its threads must be
 * set. */
pipeline_arguments tw_configure_ring(const tw_chip *chip, const tw_job *job, const tw_blueprint *blueprint,
                                     const tw_ring *ring, tw_pass *pass);

/* The clocks of one stage while `busy` blocks run. Until the multicasts are chosen, the least of any. */
double tw_stage_clocks(const tw_search *search, const tw_ring *ring, double busy);
/* The same if its loads were free, which needs neither `stages` nor `split`. */
double tw_least_stage_clocks(const tw_search *search, const tw_ring *ring);

/* The SMs that clusters of this many blocks can fill. */
int64_t tw_usable_processors(const tw_chip *chip, int cluster);
/* No multicast and no split make a ring's kernel faster than this. */
double tw_least_seconds(const tw_search *search, const tw_ring *ring, int64_t tiles);
/* How `specialized` ends a tile. */
typedef struct tw_finishing {
    int subtile_n, staging_bytes; /* the bytes are a warp's */
    bool by_tma, by_columns;
    int row_inputs, matrix_inputs, other_inputs; /* the first two kinds are prefetched */
} tw_finishing;

/* Until the multicasts are chosen, this is the least that any of them would give. */
double tw_specialized_seconds(const tw_search *search, const tw_ring *ring, int64_t tiles,
                              tw_finishing finishing);
/* `resident` blocks fit on one SM. */
double tw_skinny_seconds(const tw_search *search, const tw_ring *ring, int64_t tiles, int resident);
