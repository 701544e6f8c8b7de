/* The contract between the loops and the microkernels.
 *
 * A microkernel multiplies a few lines of a left operand by a few lines of a right one:
 *
 *     sums[i][j] = (accumulate ? sums[i][j] : 0) + (sum over p < depth of left(i, p) * right(j, p))
 *
 * A line is a row of A or a column of B: either can be on the left. A word is the `group` neighbours along k
 * that together are as wide as a sum: one f32, two bf16, four bytes.
 *
 * - It serves any rows <= mr and cols <= nr, and touches no sum outside them. It reads no old sum unless
 *   `accumulate`. A sum's bits depend on its two lines and its old value, and not on its place in the tile.
 * - Depth is a multiple of `granule` and may be 0. Integers wrap. Nothing is aligned beyond its element.
 * - It reads nothing outside the operands, unless its form says so. */
#pragma once
#include "core/base.h"

typedef enum tw_form {
    TW_FORM_OUTER,   /* vectors run across the right operand's lines, whose words lie side by side: a panel */
    TW_FORM_MATRIX,  /* the same, and the left `step` is one word; all mr and nr lines are read */
    TW_FORM_DOT,     /* vectors run along k, which is contiguous in both operands */
    TW_FORM_AXPY,    /* vectors run across the right operand as it lies, and the sums stay in memory */
    TW_FORM_LANES,   /* as TW_FORM_OUTER, but each column j has left lines of its own, j elements further on,
                      * and `taps` lists the values of p that count. It serves any number of rows and of panels,
                      * and reads the left operand in whole words */
    TW_FORM_PATCHES, /* as TW_FORM_OUTER, but left line i is an int32_t, and its element p is that many bytes
                      * plus places[p] into `image` */
    TW_FORM_GROUPS,  /* every element is a whole vector. Left (i, p) is starts[i] + places[p] bytes from its
                      * data, right (j, p) is p vectors into line j, and sum (i, j) is i vectors into row j. It
                      * serves any number of rows, and may make up to mr - 1 more */
} tw_form;

enum { TW_AXPY_DEPTH = 8 }; /* rows of the right operand in one sweep: as many as a prefetcher follows */

typedef struct tw_tap {
    int64_t left; /* bytes from the start of a left line, instead of p * step */
    int64_t k;    /* p, in the right operand */
} tw_tap;

/* Word w of line i is at data + i * line + w * step, in bytes. In a panel, that holds only for the first line
 * of each tile, and the words of the others follow its own. */
typedef struct tw_lines {
    const char *data;
    int64_t line, step;
} tw_lines;

/* Memory that will soon be wanted: `rows` runs of `bytes`. */
typedef struct tw_region {
    uintptr_t start;
    int64_t pitch, rows, bytes;
} tw_region;

/* What is left to prefetch of one run. */
typedef struct tw_cursor {
    uintptr_t at, end;
} tw_cursor;

enum { TW_PAUSE_WORDS = 16 };

/* The most urgent first. */
enum { TW_NEXT_LEFT, TW_NEXT_INPUT, TW_NEXT_OUTPUT, TW_NEXT_RIGHT, TW_REGIONS };

/* Microkernels move the cursor on by a few cache lines every hundred cycles or so, which hides the memory's
 * latency behind their arithmetic. */
typedef struct tw_ahead {
    tw_cursor cursor;
    tw_region regions[TW_REGIONS];
    int pace; /* cache lines that an outer product asks for in each TW_PAUSE_WORDS of k */
} tw_ahead;

static inline tw_cursor tw_next_run(tw_ahead *ahead) {
    for (tw_region *region = ahead->regions; region < ahead->regions + TW_REGIONS; region++) {
        if (region->rows == 0) continue;
        const uintptr_t start = region->start;
        region->rows--, region->start += (uintptr_t)region->pitch;
        return (tw_cursor){start & ~(uintptr_t)63, start + (uintptr_t)region->bytes};
    }
    return (tw_cursor){0, 0};
}

typedef struct tw_tile {
    tw_lines left, right;
    char *sums;
    int64_t pitch; /* bytes between rows of sums */
    int64_t rows, cols, depth;
    bool accumulate;
    tw_ahead *ahead;
    const tw_tap *taps;             /* `depth` of them */
    const int32_t *starts, *places; /* see the forms that use them */
    const char *image;
} tw_tile;

typedef struct tw_microkernel {
    const char *name;
    tw_form form;
    tw_type left, right, sum;
    int mr, nr, granule;
    int lanes; /* columns (for a dot product, elements of k) that cost as much as one */
    int rate;  /* multiply-adds a cycle, at best */
    void (*multiply)(const tw_tile *tile);
    void (*enter)(void), (*leave)(void); /* if not NULL, called round a thread's run of tiles */
    /* If not NULL, packing passes the right operand's panels through it, in whole vectors. */
    void (*recode_right)(char *panel, int64_t bytes);
} tw_microkernel;

/* Such a kernel suits a few left lines, against which a copy of the right operand would not pay. */
static inline bool tw_reads_right_in_place(const tw_microkernel *kernel) {
    return kernel->form == TW_FORM_DOT || kernel->form == TW_FORM_AXPY;
}
