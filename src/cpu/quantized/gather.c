#include "quantized.h"

#include "cpu/finish.h"
#include "cpu/quantized/entry.h"

void tw_gather_quantized(const tw_source *source, tw_range rows, tw_range cols, tw_type type, tw_rows to) {
    const int64_t lines = source->operand->lines, k = source->problem->k;
    const bool along_k = source->operand->reads_along_k;
    const quantized q =
        open_quantized(source->problem->views[source->operand->slot].scheme, (u8 *)source->data,
                       (int)(along_k ? lines : k), (int)(along_k ? k : lines));
    for (int64_t i = 0; i < rows.count; i++)
        for (int64_t j = 0; j < cols.count; j++) {
            f32 value;
            decode_run(q, (int)(rows.first + i), (int)(cols.first + j), 1, &value);
            store_code(type, (u8 *)to.data + i * to.pitch, j, encode_f32(type, value));
        }
}
