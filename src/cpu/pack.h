/* Copies of an operand in the type and order that a microkernel wants. */
#pragma once
#include "cpu/patches.h"

/* Bytes of `stage` that packing may use: for a piece, and with what the piece is collected from. */
enum { TW_STAGE_BYTES = 64 << 10, TW_PACKING_BYTES = TW_STAGE_BYTES + TW_COLLECTING_BYTES };

/* How a block is laid out. Word w of line i lands, with `width` lines to a panel, at
 *     data + i * pitch + w * word                                     if width is 0: rows
 *     data + (i - i % width) * pitch + (w * width + i % width) * word otherwise: panels */
typedef struct tw_packing {
    tw_type type;
    int64_t size, word; /* bytes of an element and of a word */
    int64_t pitch, width;
    int64_t granule; /* zeros follow the last element, up to a multiple of this many */
    /* If not NULL, the last thing that is done to each piece of a panel. */
    void (*recode)(char *panel, int64_t bytes);
} tw_packing;

/* It may write TW_COLLECT_SLACK bytes past the last of some rows. */
void tw_pack(const tw_bound_operand *source, tw_range lines, tw_range depth, const tw_packing *how,
             char *data, char *stage);

/* An odd number of cache lines, so that neighbouring rows fall on different sets. */
static inline int64_t tw_padded_pitch(int64_t bytes) { return tw_round_up(bytes, 64) | 64; }

/* Whether the operand's own memory holds it as a matrix of `type`. */
static inline bool tw_lies_as(const tw_operand *operand, tw_type type) {
    return operand->is_matrix && !operand->has_prologue && operand->type == type;
}

/* The address of an element of a matrix. */
static inline char *tw_element(const tw_bound_operand *source, int64_t line, int64_t k) {
    const tw_operand *operand = source->operand;
    const int64_t offset = line * operand->across.axes[0].stride + k * operand->along.axes[0].stride;
    return (char *)source->data + (operand->origin + offset) * operand->size;
}
