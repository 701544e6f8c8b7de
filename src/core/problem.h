/* A problem is work for a device, with nothing left of the call that it came from. A product's is
 *
 *     out[b, m, n] = epilogue(sum over k of A(b, m, k) * B(b, k, n))
 *
 * The other kinds work on m rows of n elements, where m has all its axes, and there is one batch.
 * A problem holds no address and no scalar's value, so that it can be prepared once. Bindings hold those. */
#pragma once
#include "core/base.h"
#include "shared/attention.h"
#include "shared/scheme.h"

typedef enum tw_kind {
    TW_PRODUCT,
    /* Each output is its expression of the inputs, with reductions along n, which may be 0. There is no A or
     * B, and `sum_type` is the type of the floats. An output that does not vary along n has no stride along
     * it. */
    TW_EVALUATION, /* it is `batch_invariant` if it has a reduction */
    TW_TAKING,     /* out[m, n] = A[m, n], where A is indexed by B[m] */
    TW_PUTTING,    /* the same, where `out` is indexed. Of rows that meet the last wins, as do later runs */
    TW_SELECTION,  /* the k largest of A[m, :] and their indices: the columns of out and out2 */
    /* It has slots and expressions of its own, and `attention` in place of all the extents: see
     * shared/attention.h. It is the backward pass if it has SLOT_DY. */
    TW_ATTENTION,
} tw_kind;

enum { TW_MOST_SELECTED = 64 }; /* a selection's greatest k */
enum { TW_MOST_EXPERTS = 4096 };

/* Each of b, m and k is a number in a mixed radix whose digits are axes, the fastest first. A matrix product
 * uses axis 0 of m and k alone. A convolution gives one of the two the axes (1, x, y, z, image) of its
 * pixels, and the other the axes (channel, x, y, z, 1) of its filter; its groups are the batch. An unused
 * axis has extent 1, and an axis of extent 1 has stride 0 in every view. */
enum { TW_BATCH_AXES = 3, TW_AXES = 5, TW_WINDOW_AXES = 3 };

/* A slot is the index of a view. Inputs follow TW_OUT2, which is absent if its type is TW_NONE. */
enum { TW_A, TW_B, TW_OUT, TW_OUT2, TW_FIRST_INPUT, TW_MAX_SLOTS = TW_FIRST_INPUT + TW_MAX_INPUTS };

/* Alignment beyond this many bytes makes no difference to a plan. */
enum { TW_MAX_ALIGNMENT = 16 };

/* A view maps coordinates to memory: the sum of each digit times its stride, in elements. Rows and columns
 * are m and k for A, k and n for B, m and n for outputs; an input has those of the thing whose expression
 * reads it. */
typedef struct tw_view {
    tw_type type;
    uint16_t alignment; /* of the address, in bytes: a power of two, at most TW_MAX_ALIGNMENT */
    bool is_scalar;     /* then there is no memory, and the binding has the value */
    bool is_coordinate; /* nor is there then: an element is its own offset, plus that of the binding's address
                         */
    int64_t batch[TW_BATCH_AXES], row[TW_AXES], col[TW_AXES];
    /* A or B of a matrix product is quantized if this has an order. Its type is then TW_U8, so that batch
     * strides count bytes. row[0] and col[0] only tell its sides apart: the packed one has stride 1. */
    tw_scheme scheme;
    /* An indexed view is a table of `table_rows`: its row m lies B[m] * table_stride elements further on, if
     * that index is in the table. B does not vary along n. A quantized table is one matrix. */
    bool is_indexed;
    int64_t table_rows, table_stride;
} tw_view;

/* Makes A the patches of an image. Window i joins axis i + 1 of m and of k, for which A's own strides are 0:
 *     position = start + m digit * m_step + k digit * k_step
 * A is zero unless 0 <= position < size, and otherwise lies position * stride elements further on.
 * Steps are never negative: a data gradient reverses its filter through B's strides.
 * A window with `gaps` spreads its image out: only a multiple of gaps + 1 is a position, and is divided by
 * that. The terms between are left out. See tw_device_ops.takes_gaps. A problem without windows or groups
 * uses axis 0 of m and k alone. */
typedef struct tw_window {
    int64_t size, stride, start, m_step, k_step, gaps;
} tw_window;

/* One operation of an expression; src/expr gives the fields their meaning. Arguments come
 * before their user. */
typedef struct tw_node {
    uint8_t op, type;
    uint16_t arguments[3];
    uint64_t value; /* a constant's bits, or an input's slot */
} tw_node;

enum { TW_MAX_NODES = 512 };

/* A run of the problem's nodes whose last is the result. With none, the value passes through unchanged. */
typedef struct tw_expr {
    uint16_t first, count;
} tw_expr;

/* In a grouped product the batches are experts, along one batch axis, and a tensor of integers gives each row
 * to one of them. A row is computed only in that batch, so neither A nor an output has a batch stride. A row
 * that has no expert is zeros in the outputs, whatever the epilogues.
 *
 * With choices, the rows have the axes (top, tokens), and the view's `row` strides follow those. With ends,
 * they have one axis, and the view has only a batch stride. */
typedef struct tw_groups {
    int slot; /* of the integers; 0 unless the product is grouped */
    bool has_ends;
    /* It is a weight gradient, and what is said of rows holds for k instead: a term counts only in its
     * expert's batch. Then the outputs have batch strides, and A and B have none. */
    bool along_k;
    /* `out` has no stride along top. Its elements along that axis are rounded to its type, added in order as
     * f32, or as f64 if that is its type, and stored once. There is no out2. */
    bool combines;
} tw_groups;

typedef struct tw_problem {
    tw_kind kind;
    int64_t batches, m, n, k; /* of a product, only k may be 0 */
    int64_t batch_axes[TW_BATCH_AXES], m_axes[TW_AXES], k_axes[TW_AXES];
    tw_window window[TW_WINDOW_AXES]; /* zero unless `windowed`; an unused one has size 1 */
    tw_expr exprs[TW_FIRST_INPUT];    /* by slot: the prologues of A and B, the epilogues of the outputs */
    tw_type sum_type;                 /* TW_F32, TW_F64, TW_I32 or TW_I64 */
    /* Sums could pass 2^63, and end as floats. Each is made whole in an exact_sum, and its TW_I64 then holds
     * the code of the nearest f64. */
    bool has_exact_sums;
    bool windowed, fast, may_split, batch_invariant;
    bool is_weight_gradient; /* of a windowed problem: m is the filter and k the pixels, not the reverse */
    tw_groups groups;
    /* Slots, or 0. `gate` is a view like B, with its type and scheme. The epilogues read the sums of its
     * product with A as the input `gate_sums`, which has their type and no memory. */
    int gate, gate_sums;
    attention_shape attention;
    int view_count, node_count;
    tw_view views[TW_MAX_SLOTS];
    tw_node nodes[TW_MAX_NODES];
} tw_problem;

/* An accumulator takes at most this many terms: past that a float's rounding errors pile up, and an i32 could
 * overflow with the products of bytes. A longer sum is made in runs, which are then added to one another. */
enum { TW_LONGEST_RUN = 32768 };

/* With exact sums: whether an operand's 64 bits are an i64, or else a u64. */
static inline bool tw_is_signed_operand(const tw_problem *problem, int slot) {
    return problem->views[slot].type != TW_U64 || problem->exprs[slot].count > 0;
}

static inline bool tw_has_gaps(const tw_problem *problem) {
    return problem->window[0].gaps || problem->window[1].gaps || problem->window[2].gaps;
}

/* Whether window i ever reaches outside the image. */
static inline bool tw_meets_padding(const tw_problem *problem, int i) {
    const tw_window *along = &problem->window[i];
    const int64_t last = along->start + (problem->m_axes[i + 1] - 1) * along->m_step +
                         (problem->k_axes[i + 1] - 1) * along->k_step;
    return along->start < 0 || last >= along->size;
}

/* Where a view's element (0, 0, 0) is. `buffer` is a pointer, or a cl_mem to which nothing can be added. */
typedef struct tw_address {
    void *buffer;
    int64_t offset; /* bytes */
} tw_address;

typedef union tw_binding {
    tw_address address;
    uint64_t bits; /* a scalar's code */
} tw_binding;

/* Elements from digit 0 of every axis to `index`. */
static inline int64_t tw_offset(int64_t index, int axes, const int64_t *extents, const int64_t *strides) {
    int64_t offset = 0;
    for (int i = 0; i < axes && index != 0; i++) {
        if (index < extents[i]) return offset + index * strides[i];
        offset += index % extents[i] * strides[i];
        index /= extents[i];
    }
    return offset;
}

/* Whether tw_offset() is index * stride for one `stride`, which is then written. */
static inline bool tw_is_flat(int axes, const int64_t *extents, const int64_t *strides, int64_t *stride) {
    int64_t inside = 1;
    *stride = 0;
    for (int i = 0; i < axes; inside *= extents[i++]) {
        if (extents[i] <= 1) continue;
        if (inside <= 1) *stride = strides[i];
        if (strides[i] != (int64_t)((uint64_t)*stride * (uint64_t)inside)) return false;
    }
    return true;
}
