/* How a GPU computes a problem: a plain value that prints as one line and parses back. */
#pragma once
#include "core/fields.h"

enum {
    TW_TILED,
    TW_SPECIALIZED,
    TW_SKINNY,
    TW_DIRECT,
    TW_FEW_ROWS,
    TW_FILL,
    TW_ROWS_ROUTINE,
    TW_MAP,
    TW_TAKE_ROWS,
    TW_PUT_ROWS,
    TW_SELECT,
    TW_ATTENTION_ROUTINE,
    TW_HOPPER_ATTENTION,
    TW_ROUTINES
};
enum { TW_FMA, TW_MATRIX, TW_MMA, TW_WGMMA, TW_UNIT_KINDS }; /* values of `tile`, the fastest last */
enum { TW_K_MAJOR, TW_MN_MAJOR };
enum { TW_PLAIN_LOADS, TW_ASYNC_COPIES, TW_TMA };
enum { TW_STRIDED, TW_ROW_MAJOR, TW_COL_MAJOR, TW_ORDERED, TW_TMA_ORDER };

/* How one operand gets to the tile. */
typedef struct tw_supply {
    int repack; /* it is first written to scratch, flat and aligned, with `type` and `major` */
    int type;   /* of its elements in the stage */
    int parts;  /* if set, the copy splits each f32 into this many of that type */
    int major;  /* which index is the fast one in the stage */
    int loader, layout;
    int swizzle; /* 0, 32, 64 or 128 bytes */
    int stages;
    int multicast; /* the blocks of a cluster that need the same tile of it, and load it together */
    int vector;    /* elements in one load */
} tw_supply;

/* A field that the routine has no use for is TW_UNSET. */
typedef struct tw_blueprint {
    int routine;
    int swap; /* compute the transposed product; the fields below then describe that */
    int fold; /* restate a convolution so that it has longer runs in memory (see scratch.h); likewise */
    int sort; /* choices are sorted by expert; otherwise each has a tile of its own */
    int tile;
    int m, n, k;            /* a block's share of the output, and of k in one stage */
    int width, height, run; /* in place of m: a block's pixels, and a thread's along x */
    int strips;             /* in place of width: a block's threads, each with `run` by `height` pixels */
    int teams;              /* that share a block's pixels in a weight gradient */
    int pack;               /* in attention, the query heads of one key head whose rows share a tile */
    int warps_m, warps_n;   /* the warps that multiply one such share */
    int ping_pong; /* two teams of them take turns, so that one's epilogue hides under the other's product */

    int band;        /* rows of tiles walked together: 1 is row order, and all of them column order */
    int split;       /* slices of k, added in order */
    int cluster;     /* how many of them are added in shared memory; the rest meet in scratch */
    tw_supply of[2]; /* by slot */
    int out_vector;  /* elements in one store */
    int out_repack;  /* phases are stored in scratch, and then interleaved */
} tw_blueprint;

/* An element's size, as an int like the fields that it is multiplied by. */
static inline int tw_bytes(int type) { return (int)tw_type_size((tw_type)type); }
/* What an operand's keys start with. */
static inline const char *tw_operand_name(int slot) { return slot ? "b" : "a"; }
const char *tw_routine_name(int routine);
tw_status tw_parse_blueprint(const char *line, tw_blueprint *blueprint);
void tw_print_blueprint(const tw_blueprint *blueprint, tw_text *text);
/* The key of a field that is set in `forced` and not in `made`, or NULL. */
const char *tw_ignored_key(const tw_blueprint *forced, const tw_blueprint *made);

static inline int tw_parts(const tw_supply *supply) { return (int)tw_max(supply->parts, 1); }

/* The blocks of one cluster, which split k or share their loads. */
static inline int tw_cluster_blocks(const tw_blueprint *blueprint) {
    return (int)(tw_max(blueprint->cluster, 1) * tw_max(blueprint->of[0].multicast, 1) *
                 tw_max(blueprint->of[1].multicast, 1));
}
