/* The text is a format. One that is accepted must survive a stored header and a change of order, and decode
 * and multiply any bytes without leaving its buffer. */
#include "planning.h"

enum { N = 3, K = 256 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static float values[N * K], sums[N];
    char *format = rest_as_text((bytes){data, size}), fastest[TW_FORMAT_SIZE];
    tw_tensor q = {.format = format, .rank = 2, .shape = (int64_t[]){K, N}, .transposed = true}, loaded;
    if (tw_quantized_size(&q, &q.size) == TW_OK) {
        uint8_t *stored = malloc(TW_HEADER_SIZE + q.size);
        for (size_t i = 0; i < q.size; i++) stored[TW_HEADER_SIZE + i] = (uint8_t)(data[i % size] * i);
        REQUIRE(tw_write_header(&q, stored) == TW_OK);
        REQUIRE(tw_read_header(stored, TW_HEADER_SIZE + q.size, &loaded) == TW_OK);
        REQUIRE(tw_dequantize(&(tw_quantize_args){
                    .from = &loaded, .to = &(tw_tensor){values, TW_F32, 2, .shape = q.shape}}) == TW_OK);
        REQUIRE(tw_matmul(&(tw_args){.a = &(tw_tensor){values, TW_F32, 1, .shape = q.shape},
                                     .b = &loaded,
                                     .out = &(tw_tensor){sums, TW_F32, 1, .shape = q.shape + 1},
                                     .precision = size % 2 ? TW_PRECISION_FAST : TW_PRECISION_EXACT}) ==
                TW_OK);
        REQUIRE(tw_fastest_format(NULL, format, fastest) == TW_OK);
        q.format = fastest;
        REQUIRE(tw_quantized_size(&q, &q.size) == TW_OK);
        free(stored);
    }
    free(format);
    return 0;
}
