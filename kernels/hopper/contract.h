/* What the host tells specialized.c and skinny.c, and the sizes and layouts that both sides need. */
#pragma once
#include "tile/wgmma_contract.h"

/* clang-format off */
#define PIPELINE_CONTRACT(X) /* both kernels */                                                              \
    X(NUMBER, BLOCK_M) X(NUMBER, BLOCK_N) X(NUMBER, BLOCK_K) /* a block's tile, and the k of one stage */    \
    X(NUMBER, TILE_WARPS)   /* the warps that multiply one tile */                                           \
    X(NUMBER, ABREAST)      /* the warpgroups among them that share the same rows: 1 or 2 */                 \
    X(NUMBER, LEFT)         /* the slot of the operand on wgmma's side of WGMMA_M rows */                    \
    X(CODE, A_BOXES) X(CODE, B_BOXES) /* each is the initializer of a tma_operand (loader_tma.h) */          \
    X(NUMBER, COPIERS)      /* the threads that load in TMA's place, or 0: see loader_lines.h */             \
    X(NUMBER, OPERAND_PARTS) /* each operand is the sum of this many: see parts.h */                         \
    X(NUMBER, PARTS_REVERSED) /* LEFT is the caller's b. Parts meet in one order, whichever it is */         \
    X(NUMBER, HAS_FILTERS)  /* a convolution has several, along its first batch axis */                      \
    X(NUMBER, HAS_PHASES)   /* its batch is a data gradient's phases: see src/gpu/phases.h */                \
    X(NUMBER, GATHERS)      /* the left operand is tf32 and not k-major: see loop_gathering.h */             \
    X(NUMBER, DEQUANTIZES)  /* LEFT is quantized records: see loop_dequantizing.h */                         \
    X(NUMBER, EXPANDS)      /* their rows lie along k: see loop_expanding.h instead */                       \
    X(NUMBER, ROUNDS_SCALES) /* their scales and mins may be rounded to wgmma's type */                      \
    X(NUMBER, MAY_SCALE_SUMS) /* or be applied to the sums: see scales_sums() in dequantize.h */             \
    X(NUMBER, PROMOTES)     /* each stage's product is added up in f32: see loop_promoting.h */              \
    X(NUMBER, RIGHT_SCALES) /* a thread's scales of the right operand there: 1, or one a column */           \
    X(NUMBER, OUT_ALONG_M)  /* neighbours in the output's memory differ in their row */                      \
    X(NUMBER, IN_RUNS)      /* see take_run() in schedule.h */                                               \
    WGMMA_CONTRACT(X)

#define SPECIALIZED_CONTRACT(X) /* all but the first are for its epilogue, staged_store.h */                 \
    X(NUMBER, WIDTHS)          /* 1 or MOST_WIDTHS: a tile's, from BLOCK_N down by WIDTH_STEP */             \
    X(NUMBER, SUBTILE_N)       /* the columns that a warp stores at a time */                                \
    X(NUMBER, STAGING_BYTES)   /* a warp's: one subtile, or two for TMA */                                   \
    X(NUMBER, STORES_BY_TMA)                                                                                 \
    X(NUMBER, STORES_COLUMNS)  /* outputs have 16 bits, and aligned runs of COLUMN_RUN rows */               \
    X(NUMBER, PREFETCHED_ROWS) /* a bit for the slot of each input that is one row, such as a bias */        \
    X(NUMBER, PREFETCHED_SLOT) /* an input that is a 16-bit matrix, such as a residual; or 0 */              \
    X(NUMBER, EARLY_SUBTILES)  /* the subtiles of that matrix which are fetched before the main loop */

#define SKINNY_CONTRACT(X)                                                                                   \
    X(NUMBER, THREADS)  /* the consumers, and a warp or a warpgroup for the producer */                      \
    X(NUMBER, RESIDENT) /* the blocks that must fit one processor's registers */
/* clang-format on */

typedef struct pipeline_arguments {
    i32 stages, stage_bytes; /* the ring's length, and the step from one stage to the next */
    i32 loaded_bytes;        /* what the copies into one stage bring */
    i32 part_pitch[2];       /* by slot: elements from one of its OPERAND_PARTS to the next */
    i32 multicast[2];        /* by slot: the blocks of a cluster that load an operand's tile together */
    u32 streamed_slots;      /* a bit for each view that L2 should not try to keep */
    i32 leads[3];            /* with HAS_PHASES, along each axis */
} pipeline_arguments;

enum { MOST_PHASES = 8 };

typedef struct phase {
    u32 taps; /* a bit for each that reaches it */
    i32 steps;
} phase;

typedef struct specialized_arguments {
    pipeline_arguments pipeline;
    i32 width;         /* of a tile */
    i32 peer_lines[2]; /* by slot: the lines of a box that each multicasting block loads */
    /* With HAS_PHASES: those of a tile that one block takes in turn, the steps of one tap, and each phase. */
    i32 phase_run, tap_steps;
    phase phases[MOST_PHASES];
} specialized_arguments;

enum { MOST_WIDTHS = 4, WIDTH_STEP = 8, COLUMN_RUN = 4 };

typedef struct skinny_arguments {
    pipeline_arguments pipeline;
    i32 prefetching_blocks; /* the blocks before this one prefetch B */
    i32 admitting_step;     /* the next kernel may start once this step's loads are issued */
} skinny_arguments;

/* A full block is two consumer warpgroups, and a producer warpgroup that gives them most of its registers. */
enum { CONSUMER_WARPS = 2 * WARPGROUP_WARPS, FULL_BLOCK_THREADS = 3 * WARPGROUP_THREADS };
enum { CONSUMER_REGISTERS = 232, PRODUCER_REGISTERS = 40 };
/* A producer that copies lines, or records for tile after tile, holds their places. It keeps this many more
 * of each consumer's. */
enum { COPYING_REGISTERS = 8, PIECE_BYTES = 16 };

/* The arenas, in bytes. Whatever is swizzled starts at a multiple of SWIZZLE_PERIOD.
 *
 *     specialized   the ring's barriers | ping-pong's barriers | each consumer warp's staging | stages
 *     skinny        the ring's barriers | stages, and afterwards the tile's partial sums in their place */
enum { MOST_STAGES = 32, BARRIER_BYTES = 8, RING_BARRIER_BYTES = 2 * MOST_STAGES * BARRIER_BYTES };
enum { SWIZZLE_PERIOD = 8 * WIDEST_SWIZZLE };
enum { TURN_BARRIERS = RING_BARRIER_BYTES, STAGING_START = SWIZZLE_PERIOD };
enum { SKINNY_STAGES_START = SWIZZLE_PERIOD };

/* Partial sums are rows of the output, read in vectors. A vector of padding spreads them over the banks. */
enum { SUM_BYTES = 4, SUM_VECTOR = 4 };
#define PARTIAL_SUM_PITCH(n) ((n) + SUM_VECTOR)
