/* The header that goes before a stored quantized tensor's bytes. Every later release must read version 1. */
#include <string.h>

#include "core/format.h"
#include "core/sizes.h"

static const char MAGIC[8] = "TWQUANT\n";
enum { VERSION = 1 };

/* Little-endian, as every supported machine is. */
typedef struct header {
    char magic[sizeof MAGIC];
    uint32_t version, checksum; /* of the header, taken while this field is 0 */
    uint32_t rank, transposed;
    uint64_t size;
    char format[TW_FORMAT_SIZE];
    int64_t shape[TW_MAX_RANK];
    char zeros[96];
} header;

_Static_assert(sizeof(header) == TW_HEADER_SIZE, "the stored header never changes size");

/* FNV-1a */
static uint32_t checksum(header h) {
    uint32_t sum = 2166136261U;
    h.checksum = 0;
    for (size_t i = 0; i < sizeof h; i++) sum = (sum ^ ((const uint8_t *)&h)[i]) * 16777619U;
    return sum;
}

tw_status(tw_write_header)(const tw_tensor *theirs, void *bytes, tw_sizes sizes) {
    tw_tensor tensor;
    tw_array array;
    TW_TRY(tw_require("header", bytes));
    TW_TRY(tw_adopt("tensor", theirs, sizes, TW_SIZE_TENSOR, &tensor, sizeof tensor));
    TW_TRY(tw_check_quantized("the tensor", &tensor, &array));
    header h = {.version = VERSION,
                .rank = (uint32_t)array.rank,
                .transposed = tensor.transposed,
                .size = tensor.size};
    memcpy(h.magic, MAGIC, sizeof MAGIC);
    memcpy(h.format, tensor.format, strlen(tensor.format));
    memcpy(h.shape, array.shape, (size_t)array.rank * sizeof *h.shape);
    h.checksum = checksum(h);
    memcpy(bytes, &h, sizeof h);
    return TW_OK;
}

tw_status(tw_read_header)(const void *bytes, size_t size, tw_tensor *theirs, tw_sizes sizes) {
    const header *h = bytes;
    const size_t their_size = tw_caller_size(sizes, TW_SIZE_TENSOR);
    TW_TRY(tw_require("tensor", theirs));
    if (their_size == 0)
        return tw_fail(TW_ERR_ARGUMENT, "sizes does not give the size of tensor; pass tw_header_sizes()");
    if (size >= sizeof *h) TW_TRY(tw_require("bytes", bytes));
    if (size < sizeof *h || memcmp(bytes, MAGIC, sizeof MAGIC) != 0)
        return tw_fail(TW_ERR_FILE, "these %zu bytes do not start with the header of a quantized tensor",
                       size);
    if ((uintptr_t)bytes % 16 != 0)
        return tw_fail(TW_ERR_ARGUMENT, "bytes is %p; it must be aligned to 16", bytes);
    if (h->checksum != checksum(*h)) return tw_fail(TW_ERR_FILE, "the quantized tensor's header is damaged");
    if (h->version != VERSION)
        return tw_fail(TW_ERR_FILE,
                       "the quantized tensor is stored in version %u; this release reads version %d",
                       h->version, VERSION);
    const tw_tensor tensor = {.data = (char *)bytes + sizeof *h,
                              .rank = (int)h->rank,
                              .shape = h->shape,
                              .format = h->format,
                              .size = h->size,
                              .transposed = h->transposed != 0};
    tw_array array;
    if (tw_check_quantized("the stored tensor", &tensor, &array) != TW_OK) return TW_ERR_FILE;
    if (size - sizeof *h < tensor.size)
        return tw_fail(TW_ERR_FILE, "the quantized tensor is cut short: it has %zu of its %zu bytes",
                       size - sizeof *h, tensor.size);
    memset(theirs, 0, their_size);
    memcpy(theirs, &tensor, their_size < sizeof tensor ? their_size : sizeof tensor);
    return TW_OK;
}
