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
static void gather_padded(const tw_bound_operand *source, piece part, const tw_packing *how, tw_rows rows,
                          char *stage) {
    const int64_t depth = part.depth.count, zeros = part.padded - depth;
    if (depth > 0 &&
        !(source->operand->has_short_runs &&
          tw_collect_patches(source, part.lines, part.depth, how->type, rows, stage + TW_STAGE_BYTES)))
        tw_gather(source, part.lines, part.depth, how->type, rows);
    if (zeros == 0) return;
    if (!source->operand->reads_along_k) {
        memset(rows.data + depth * rows.pitch, 0, (size_t)(zeros * rows.pitch));
        return;
    }
    for (int64_t i = 0; i < part.lines.count; i++)
        memset(rows.data + i * rows.pitch + depth * how->size, 0, (size_t)(zeros * how->size));
}

static bool can_read_in_place(const tw_operand *operand, tw_type type) {
    return tw_lies_as(operand, type) && tw_inner(operand)->axes[0].stride == 1;
}

/* A piece as plain rows: the operand's own memory if that will do, and otherwise a copy in the stage. */
static tw_rows read_piece(const tw_bound_operand *source, piece part, const tw_packing *how, char *stage) {
    const tw_operand *operand = source->operand;
    if (part.padded == part.depth.count && can_read_in_place(operand, how->type))
        return (tw_rows){tw_element(source, part.lines.first, part.depth.first),
                         tw_outer(operand)->axes[0].stride * how->size};
    const tw_rows rows = {stage, (operand->reads_along_k ? part.padded : part.lines.count) * how->size};
    gather_padded(source, part, how, rows, stage);
    return rows;
}

/* `corner` is where its first line's first word goes. */
static void move_piece(const tw_bound_operand *source, piece part, const tw_packing *how, char *corner,
                       char *stage) {
    const tw_elementwise *moves = tw_best_isa()->elementwise;
    const int64_t words = part.padded * how->size / how->word;
    const bool along_k = source->operand->reads_along_k, interleaves = !along_k && how->size < how->word;
    tw_rows from = read_piece(source, part, how, stage);
    if (how->width == 0) {
        if (interleaves) {
            const tw_rows paired = {stage + PIECE_BYTES, part.lines.count * how->word};
            moves->interleave(paired, from, part.padded, part.lines.count, how->size);
            from = paired;
        }
        moves->transpose((tw_rows){corner, how->pitch}, from, words, part.lines.count, how->word);
        return;
    }
    tw_rows panel = {corner, how->width * how->word};
    for (int64_t left = part.lines.count; left > 0;
         left -= how->width, panel.data += how->width * how->pitch) {
        const int64_t lines = tw_min(left, how->width);
        if (along_k)
            moves->transpose(panel, from, lines, words, how->word);
        else if (interleaves)
            moves->interleave(panel, from, part.padded, lines, how->size);
        else
            moves->copy(panel, from, words, lines, how->word);
        if (how->recode) how->recode(panel.data, words * panel.pitch);
        if (left > lines) from.data += lines * (along_k ? from.pitch : how->size);
    }
}

/* Asks for the piece of a matrix that follows `part` along k, and at the start for `part` too. Interleaving
 * takes a cache line from each of more rows than the hardware's prefetcher follows. */
static void fetch_next_piece(const tw_bound_operand *source, piece part, tw_range depth) {
    const int64_t first = part.depth.first, bytes = part.lines.count * source->operand->size;
    const int64_t end = tw_min(first + 2 * part.padded, depth.first + depth.count);
    for (int64_t k = first == depth.first ? first : first + part.padded; k < end; k++)
        for (int64_t at = 0; at < bytes; at += 64)
            __builtin_prefetch(tw_element(source, part.lines.first, k) + at, 0, 2);
}

void tw_pack(const tw_bound_operand *source, tw_range lines, tw_range depth, const tw_packing *how,
             char *data, char *stage) {
    const int64_t padded = tw_round_up(depth.count, how->granule), group = how->word / how->size;
    const bool along_k = source->operand->reads_along_k;
    if (along_k && how->width == 0) {
        gather_padded(source, (piece){lines, depth, padded}, how, (tw_rows){data, how->pitch}, stage);
        return;
    }
    /* Along k, a piece is one panel wide. Across, it is 16 words deep, so that memory is read in 16 long
     * runs, or else deep enough to gather each tap of many channels at once. */
    const int64_t words = source->operand->along.count == 1 ? 16 : PIECE_BYTES / PIECE_ROWS / how->word;
    const bool is_staged = padded > depth.count || !can_read_in_place(source->operand, how->type);
    const bool fetches = !along_k && group > 1 && can_read_in_place(source->operand, how->type);
    const int64_t width = how->width ? how->width : 16;
    const int64_t piece_lines = along_k ? width : PIECE_BYTES / (words * how->word) / width * width;
    const int64_t piece_depth = !along_k    ? words * group
                                : is_staged ? PIECE_BYTES / PIECE_ROWS / how->size
                                            : padded;
    for (int64_t i = 0; i < lines.count; i += piece_lines)
        for (int64_t p = 0; p < padded; p += piece_depth) {
            const piece part = {{lines.first + i, tw_min(piece_lines, lines.count - i)},
                                {depth.first + p, tw_max(0, tw_min(piece_depth, depth.count - p))},
                                tw_min(piece_depth, padded - p)};
            if (fetches) fetch_next_piece(source, part, depth);
            move_piece(source, part, how, data + i * how->pitch + p * how->size * tw_max(how->width, 1),
                       stage);
        }
}
