/* A block is packed in pieces, each read the way that memory runs and then moved into place. */
#include "cpu/pack.h"

#include <string.h>

/* A staged piece has at most as many rows as the widest panel, and takes half the stage. */
enum { PIECE_ROWS = 64, PIECE_BYTES = TW_STAGE_BYTES / 2 };

typedef struct piece {
    tw_range lines, depth;
    int64_t padded; /* the depth with its zeros */
} piece;

/* Gathers a piece and its zeros. */
static void gather_padded(const tw_source *source, piece part, const tw_packing *to, tw_rows rows) {
    const int64_t depth = part.depth.count, zeros = part.padded - depth;
    if (depth > 0) tw_gather(source, part.lines, part.depth, to->type, rows);
    if (zeros == 0) return;
    if (!source->operand->reads_along_k) {
        memset(rows.data + depth * rows.pitch, 0, (size_t)(zeros * rows.pitch));
        return;
    }
    for (int64_t i = 0; i < part.lines.count; i++)
        memset(rows.data + i * rows.pitch + depth * to->size, 0, (size_t)(zeros * to->size));
}

static bool can_read_in_place(const tw_operand *operand, tw_type type) {
    const tw_walk *inner = operand->reads_along_k ? &operand->along : &operand->across;
    return tw_lies_as(operand, type) && inner->axes[0].stride == 1;
}

/* A piece as plain rows: the operand's own memory if that will do, and otherwise a copy in the stage. */
static tw_rows read_piece(const tw_source *source, piece part, const tw_packing *to, char *stage) {
    const tw_operand *operand = source->operand;
    if (part.padded == part.depth.count && can_read_in_place(operand, to->type)) {
        const tw_walk *outer = operand->reads_along_k ? &operand->across : &operand->along;
        return (tw_rows){tw_element(source, part.lines.first, part.depth.first),
                         outer->axes[0].stride * to->size};
    }
    const tw_rows rows = {stage, (operand->reads_along_k ? part.padded : part.lines.count) * to->size};
    gather_padded(source, part, to, rows);
    return rows;
}

/* Moves a piece whose first line and word are `line` and `word` of the block. */
static void move_piece(const tw_source *source, piece part, const tw_packing *to, int64_t line, int64_t word,
                       char *stage) {
    const tw_elementwise *moves = tw_best_isa()->elementwise;
    const int64_t words = part.padded * to->size / to->word;
    const bool along_k = source->operand->reads_along_k, interleaves = !along_k && to->size < to->word;
    tw_rows from = read_piece(source, part, to, stage);
    if (to->width == 0) {
        if (interleaves) {
            const tw_rows paired = {stage + PIECE_BYTES, part.lines.count * to->word};
            moves->interleave(paired, from, part.padded, part.lines.count, to->size);
            from = paired;
        }
        const tw_rows rows = {to->data + line * to->pitch + word * to->word, to->pitch};
        moves->transpose(rows, from, words, part.lines.count, to->word);
        return;
    }
    tw_rows panel = {to->data + line * to->pitch + word * to->width * to->word, to->width * to->word};
    for (int64_t left = part.lines.count; left > 0; left -= to->width, panel.data += to->width * to->pitch) {
        const int64_t lines = tw_min(left, to->width);
        if (along_k)
            moves->transpose(panel, from, lines, words, to->word);
        else if (interleaves)
            moves->interleave(panel, from, part.padded, lines, to->size);
        else
            moves->copy(panel, from, words, lines, to->word);
        if (left > lines) from.data += lines * (along_k ? from.pitch : to->size);
    }
}

void tw_pack(const tw_source *source, tw_range lines, tw_range depth, const tw_packing *to, char *stage) {
    const int64_t padded = tw_round_up(depth.count, to->granule), group = to->word / to->size;
    const bool along_k = source->operand->reads_along_k;
    if (along_k && to->width == 0) {
        gather_padded(source, (piece){lines, depth, padded}, to, (tw_rows){to->data, to->pitch});
        return;
    }
    /* Along k, a piece is one panel wide. Across, it is 16 words deep, so that memory is read in 16 long
     * runs. */
    const bool is_staged = padded > depth.count || !can_read_in_place(source->operand, to->type);
    const int64_t width = to->width ? to->width : 16;
    const int64_t piece_lines = along_k ? width : PIECE_BYTES / (16 * to->word) / width * width;
    const int64_t piece_depth = !along_k    ? 16 * group
                                : is_staged ? PIECE_BYTES / PIECE_ROWS / to->size
                                            : padded;
    for (int64_t i = 0; i < lines.count; i += piece_lines)
        for (int64_t p = 0; p < padded; p += piece_depth) {
            const piece part = {{lines.first + i, tw_min(piece_lines, lines.count - i)},
                                {depth.first + p, tw_max(0, tw_min(piece_depth, depth.count - p))},
                                tw_min(piece_depth, padded - p)};
            move_piece(source, part, to, i, p / group, stage);
        }
}
