/* Decoding for the packer. */
#include <string.h>

#include "cpu/planes.h"
#include "cpu/quantized.h"

#define PLANES(kind, ...)                                                                                    \
    { .order = TW_IN_PLANES, .codes = (kind), __VA_ARGS__ }
#define BLOCKS(cols, bytes, kind, scale, ...)                                                                \
    { 1, cols, TW_IN_BLOCKS, kind, .scale_type = (scale), .block_bytes = (bytes), __VA_ARGS__ }
#define NIBBLES(cols, bytes, ...) BLOCKS(cols, bytes, TW_UNSIGNED_CODES, F16, .bits = 4, __VA_ARGS__)
#define PAIRS(bytes, ...) BLOCKS(256, bytes, TW_UNSIGNED_CODES, F16, .bits = 2, .run = 32, __VA_ARGS__)
#define IQ4(cols, bytes, ...) BLOCKS(cols, bytes, TW_IQ4_CODES, F16, .bits = 4, .run = 16, __VA_ARGS__)
#define INDICES(bytes, kind, sharing) BLOCKS(256, bytes, kind, F16, .bits = 4, .step_cols = (sharing))

/* Each scheme that the vector loops decode, in full but for what tw_form_of() lets planes vary. */
static const struct {
    tw_code_form form;
    tw_scheme scheme;
} SERVED[] = {
    {TW_BYTES, PLANES(TW_SIGNED_CODES, .bits = 8, .zero = 128)},
    {TW_BYTES, PLANES(TW_UNSIGNED_CODES, .bits = 8, .has_zeros = 1)},
    {TW_BYTES, PLANES(E4M3, .bits = 8)},
    {TW_BYTES, PLANES(E5M2, .bits = 8)},
    {TW_PLANES_2, PLANES(TW_SIGNED_CODES, .bits = 2, .zero = 2)},
    {TW_PLANES_2, PLANES(TW_UNSIGNED_CODES, .bits = 2, .has_zeros = 1)},
    {TW_PLANES_4, PLANES(TW_SIGNED_CODES, .bits = 4, .zero = 8)},
    {TW_PLANES_4, PLANES(TW_UNSIGNED_CODES, .bits = 4, .has_zeros = 1)},
    {TW_PLANES_4, PLANES(TW_NF4_CODES, .bits = 4)},
    {TW_PLANES_E2M1, PLANES(E2M1, .bits = 4)},
    {TW_BYTES, BLOCKS(32, 34, TW_SIGNED_CODES, F16, .bits = 8, .zero = 128, .codes_at = 2, .run = 32)},
    {TW_GGUF_E2M1, BLOCKS(32, 17, TW_DOUBLED_E2M1, TW_HALVED_UE8M0, .bits = 4, .codes_at = 1, .run = 16)},
    {TW_GGUF_4, NIBBLES(32, 18, .zero = 8, .codes_at = 2, .run = 16)},
    {TW_GGUF_4, NIBBLES(32, 20, .has_mins = 1, .codes_at = 4, .run = 16)},
    {TW_GGUF_5,
     NIBBLES(32, 22, .zero = 16, .high_bits = 1, .high_at = 2, .high_run = 1, .codes_at = 6, .run = 16)},
    {TW_GGUF_5,
     NIBBLES(32, 24, .has_mins = 1, .high_bits = 1, .high_at = 4, .high_run = 1, .codes_at = 8, .run = 16)},
    {TW_GGUF_4K, NIBBLES(256, 144, .has_mins = 1, .step_cols = 32, .steps_at = 4, .codes_at = 16, .run = 32)},
    {TW_GGUF_5K, NIBBLES(256, 176, .has_mins = 1, .step_cols = 32, .steps_at = 4, .high_bits = 1,
                         .high_at = 16, .high_run = 32, .codes_at = 48, .run = 32)},
    {TW_GGUF_6K, NIBBLES(256, 210, .zero = 32, .run = 64, .high_bits = 2, .high_at = 128, .high_run = 32,
                         .step_cols = 16, .steps_at = 192, .scale_at = 208)},
    {TW_GGUF_2K, PAIRS(84, .has_mins = 1, .step_cols = 16, .step_run = 16, .codes_at = 16, .scale_at = 80)},
    {TW_GGUF_2K, PAIRS(66, .zero = 1, .scale_at = 64)},
    {TW_GGUF_3K,
     PAIRS(110, .zero = 4, .high_bits = 1, .high_run = 32, .codes_at = 32, .step_cols = 16, .steps_at = 96,
           .step_run = 8, .step_high_at = 104, .step_high_run = 4, .scale_at = 108)},
    {TW_GGUF_IQ4, IQ4(32, 18, .codes_at = 2)},
    {TW_GGUF_IQ4K, IQ4(256, 136, .step_cols = 32, .step_high_at = 2, .step_high_run = 1, .steps_at = 4,
                       .step_run = 1, .codes_at = 8)},
    {TW_GGUF_INDICES, INDICES(66, TW_IQ2_XXS_CODES, 32)},
    {TW_GGUF_INDICES, INDICES(74, TW_IQ2_XS_CODES, 16)},
    {TW_GGUF_INDICES, INDICES(82, TW_IQ2_S_CODES, 16)},
    {TW_GGUF_INDICES, INDICES(98, TW_IQ3_XXS_CODES, 32)},
    {TW_GGUF_INDICES, INDICES(110, TW_IQ3_S_CODES, 32)},
};

/* In planes, the size of a block, the type of its scale and a tensor scale are read at run time. */
tw_code_form tw_form_of(tw_scheme s) {
    if (s.order == TW_IN_PLANES) {
        const int type = s.scale_type;
        const bool has_known_scales =
            type == F32 || type == F16 || type == BF16 || type == E4M3 || type == UE8M0;
        if (!has_known_scales || s.block_cols % 8 != 0 || s.has_tensor_scale > 1) return TW_NO_FORM;
        s.block_rows = s.block_cols = s.scale_type = s.has_tensor_scale = 0;
    }
    for (size_t i = 0; i < TW_COUNT(SERVED); i++)
        if (memcmp(&s, &SERVED[i].scheme, sizeof s) == 0) return SERVED[i].form;
    return TW_NO_FORM;
}

tw_reader tw_reader_of(quantized q) {
    const tw_scheme s = q.scheme;
    const bool in_planes = s.order == TW_IN_PLANES;
    const tw_code_form form = tw_form_of(s);
    const int sharing = form == TW_GGUF_2K || form == TW_GGUF_INDICES ? 16
                        : s.step_cols                                 ? s.step_cols
                                                                      : s.block_cols;
    return (tw_reader){.scheme = s,
                       .form = form,
                       .codes = q.data,
                       .scales = in_planes ? q.data + plane_offset(q, SCALES) : NULL,
                       .zeros = in_planes ? q.data + plane_offset(q, ZEROS) : NULL,
                       .pitch = row_bytes_of(q),
                       .cols = q.cols,
                       .groups = units_in(q.cols, s.block_cols),
                       .unit = (int)tw_gcd(sharing, TW_CHUNK),
                       .tensor_scale = read_tensor_scale(q)};
}

FN void expand_block(int kind, const u8 *restrict block, u32 *restrict codes, u8 *restrict steps) {
    for (u32 first = 0; first < 32; first += 4) {
        _Pragma("GCC unroll 4") for (u32 i = 0; i < 4; i++) codes[first + i] =
            codebook_codes(kind, block, first | i);
        steps[first / 2] = (u8)codebook_step(kind, block, first);
        steps[first / 2 + 1] = (u8)codebook_step(kind, block, first | 2);
    }
}

void tw_expand_indices(tw_scheme s, const u8 *blocks, int count, u32 *codes, u8 *steps) {
    for (int i = 0; i < count; i++, blocks += s.block_bytes, codes += 32, steps += 16) {
        switch (s.codes) {
        case TW_IQ2_XXS_CODES: expand_block(TW_IQ2_XXS_CODES, blocks, codes, steps); break;
        case TW_IQ2_XS_CODES: expand_block(TW_IQ2_XS_CODES, blocks, codes, steps); break;
        case TW_IQ2_S_CODES: expand_block(TW_IQ2_S_CODES, blocks, codes, steps); break;
        case TW_IQ3_XXS_CODES: expand_block(TW_IQ3_XXS_CODES, blocks, codes, steps); break;
        default: expand_block(TW_IQ3_S_CODES, blocks, codes, steps);
        }
    }
}

/* Columns `first` to `end` of a row, both multiples of 8, within the piece that starts at `start`. */
static void decode_piece(quantized q, const tw_reader *reader, int row, int start, int first, int end,
                         f32 *values) {
    if (reader->form != TW_NO_FORM)
        tw_best_isa()->decoder->decode(reader, row, start, first - start, end - start, values);
    else
        for (int col = first; col < end; col += 8) decode_run(q, row, col, 8, values + col - first);
}

void tw_decode_block(quantized q, tw_range rows, tw_range cols, tw_type type, tw_rows to) {
    const tw_reader reader = tw_reader_of(q);
    const int64_t end = cols.first + cols.count;
    _Alignas(64) f32 values[TW_PIECE];
    for (int64_t i = 0; i < rows.count; i++)
        for (int64_t start = cols.first & -tw_block_cols(q.scheme); start < end; start += TW_PIECE) {
            const int64_t first = tw_max(start, cols.first), stop = tw_min(start + TW_PIECE, end);
            char *target = to.data + i * to.pitch + (first - cols.first) * TYPE_BYTES(type);
            const bool is_direct = type == TW_F32 && (first | stop) % 8 == 0;
            decode_piece(q, &reader, (int)(rows.first + i), (int)start, (int)first & -8, (int)(stop + 7) & -8,
                         is_direct ? (f32 *)target : values);
            if (!is_direct)
                tw_copy_plane((tw_plane){target, 0, TYPE_BYTES(type), type},
                              (tw_plane){(char *)(values + first % 8), 0, 4, TW_F32}, 1, stop - first);
        }
}

void tw_gather_quantized(const tw_bound_operand *source, tw_range rows, tw_range cols, tw_type type,
                         tw_rows to) {
    const int lines = (int)source->operand->lines, k = (int)source->problem->k;
    const bool along_k = source->operand->reads_along_k;
    const tw_scheme scheme = source->problem->views[source->operand->slot].scheme;
    const quantized q = open_quantized(scheme, (u8 *)source->data, along_k ? lines : k, along_k ? k : lines);
    tw_decode_block(q, rows, cols, type, to);
}
