/* The bytes are a stored quantized tensor, given the checksum that lets them past the first check. One that
 * is accepted must lie inside them, decode without leaving them, and be fit to write again. */
#include "planning.h"

enum { CHECKSUM_AT = 12, MOST = 1 << 16 };

static void mend_checksum(uint8_t *header) {
    uint32_t sum = 2166136261U;
    memset(header + CHECKSUM_AT, 0, sizeof sum);
    for (int i = 0; i < TW_HEADER_SIZE; i++) sum = (sum ^ header[i]) * 16777619U;
    memcpy(header + CHECKSUM_AT, &sum, sizeof sum);
}

static void check_tensor(const tw_tensor *q, size_t size) {
    static float values[MOST];
    char header[TW_HEADER_SIZE];
    REQUIRE(TW_HEADER_SIZE + q->size <= size);
    REQUIRE(tw_write_header(q, header) == TW_OK);
    if (tw_product(q->rank, q->shape) > MOST) return;
    const tw_tensor to = {values, TW_F32, q->rank, .shape = q->shape};
    REQUIRE(tw_dequantize(&(tw_quantize_args){.from = q, .to = &to}) == TW_OK);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    uint8_t *stored = malloc(size);
    REQUIRE(stored);
    memcpy(stored, data, size);
    if (size >= TW_HEADER_SIZE) mend_checksum(stored);
    tw_tensor q;
    const tw_status status = tw_read_header(stored, size, &q);
    REQUIRE(status == TW_OK || status == TW_ERR_FILE);
    if (status == TW_OK) check_tensor(&q, size);
    free(stored);
    return 0;
}
