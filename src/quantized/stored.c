/* A stored quantized tensor: a header, and then its bytes. Every later release must read each version. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/crc32.h"
#include "core/files.h"
#include "core/value.h"

/* ---- The header ---- */

static const char MAGIC[] = {'T', 'W', 'Q', 'U', 'A', 'N', 'T', '\n'};
enum { UNCHECKED_DATA = 1, CHECKED_DATA = 2 }; /* the versions */

/* Little-endian, as every supported machine is. */
typedef struct header {
    char magic[sizeof MAGIC];
    uint32_t version, checksum; /* of the header, taken while this field is 0 */
    uint32_t rank, transposed;
    uint64_t size;
    char format[TW_FORMAT_SIZE];
    int64_t shape[TW_MAX_RANK];
    uint32_t data_checksum; /* CRC-32; 0 in version 1 */
    char zeros[92];
} header;

_Static_assert(sizeof(header) == TW_HEADER_SIZE, "the stored header never changes size");

/* FNV-1a */
static uint32_t checksum(header h) {
    uint32_t sum = 2166136261U;
    h.checksum = 0;
    for (size_t i = 0; i < sizeof h; i++) sum = (sum ^ ((const uint8_t *)&h)[i]) * 16777619U;
    return sum;
}

/* All but its version and its checksums. */
static header header_of(const tw_tensor *tensor) {
    header h = {.rank = (uint32_t)tensor->rank, .transposed = tensor->transposed, .size = tensor->size};
    memcpy(h.magic, MAGIC, sizeof MAGIC);
    memcpy(h.format, tensor->format, strlen(tensor->format));
    memcpy(h.shape, tensor->shape, (size_t)tensor->rank * sizeof *h.shape);
    return h;
}

static tw_tensor tensor_of(const header *h) {
    return (tw_tensor){.data = (void *)(h + 1),
                       .rank = (int)h->rank,
                       .shape = h->shape,
                       .format = h->format,
                       .size = h->size,
                       .transposed = h->transposed != 0};
}

/* ---- Writing ---- */

tw_status(tw_write_header)(const tw_tensor *theirs, void *bytes, tw_sizes sizes) {
    tw_tensor tensor;
    tw_array array;
    TW_TRY(tw_require("header", bytes));
    TW_TRY(tw_adopt("tensor", theirs, sizes, TW_SIZE_TENSOR, &tensor, sizeof tensor));
    TW_TRY(tw_check_quantized("the tensor", &tensor, &array));
    header h = header_of(&tensor);
    h.version = UNCHECKED_DATA;
    h.checksum = checksum(h);
    memcpy(bytes, &h, sizeof h);
    return TW_OK;
}

static tw_status save_from_host(const char *path, const tw_tensor *tensor, const void *data) {
    header h = header_of(tensor);
    h.version = CHECKED_DATA;
    h.data_checksum = tw_crc32(data, tensor->size);
    h.checksum = checksum(h);
    return tw_write_file(path, &h, sizeof h, data, tensor->size);
}

tw_status(tw_save_quantized)(const char *path, const tw_tensor *theirs, tw_device *device, void *stream,
                             tw_sizes sizes) {
    tw_value value;
    tw_array array;
    const tw_tensor *tensor = &value.tensor;
    if (!device) device = tw_cpu();
    TW_TRY(tw_read_tensor("the tensor", theirs, sizes, device, &value));
    TW_TRY(tw_check_quantized("the tensor", tensor, &array));
    TW_TRY(tw_check_memory(&value, array.span));
    if (tensor->size == 0) return save_from_host(path, tensor, NULL);
    if (device == tw_cpu()) return save_from_host(path, tensor, (char *)tensor->data + tensor->offset);
    void *copy = malloc(tensor->size);
    TW_TRY(tw_check_allocation(copy, "a copy of what is saved"));
    tw_status status = device->ops->download(device, stream, copy, value.binding.address, tensor->size);
    if (status == TW_OK) status = save_from_host(path, tensor, copy);
    const int cause = errno;
    free(copy);
    errno = cause;
    return status;
}

/* ---- Reading. In the two checks, `size` counts the bytes that there are from the header on. ---- */

static tw_status check_header(const header *h, size_t size) {
    if (size < sizeof *h || memcmp(h, MAGIC, sizeof MAGIC) != 0)
        return tw_fail(TW_ERR_FILE, "these %zu bytes do not start with the header of a quantized tensor",
                       size);
    if (h->checksum != checksum(*h)) return tw_fail(TW_ERR_FILE, "the quantized tensor's header is damaged");
    if (h->version != UNCHECKED_DATA && h->version != CHECKED_DATA)
        return tw_fail(TW_ERR_FILE,
                       "the quantized tensor is stored in version %u; this release reads versions %d and %d",
                       h->version, UNCHECKED_DATA, CHECKED_DATA);
    const tw_tensor tensor = tensor_of(h);
    tw_array array;
    return tw_check_quantized("the stored tensor", &tensor, &array) == TW_OK ? TW_OK : TW_ERR_FILE;
}

static tw_status check_data(const header *h, size_t size) {
    if (size - sizeof *h < h->size)
        return tw_fail(TW_ERR_FILE, "the quantized tensor is cut short: it has %zu of its %" PRIu64 " bytes",
                       size - sizeof *h, h->size);
    if (h->version == UNCHECKED_DATA || h->data_checksum == tw_crc32(h + 1, h->size)) return TW_OK;
    return tw_fail(TW_ERR_FILE, "the quantized tensor's data is damaged: it does not match its checksum");
}

static tw_status check_sizes(tw_sizes sizes) {
    if (tw_caller_size(sizes, TW_SIZE_TENSOR)) return TW_OK;
    return tw_fail(TW_ERR_ARGUMENT, "sizes does not give the size of tensor; pass tw_header_sizes()");
}

static void hand_over(const header *h, tw_tensor *theirs, tw_sizes sizes) {
    const tw_tensor tensor = tensor_of(h);
    const size_t their_size = tw_caller_size(sizes, TW_SIZE_TENSOR);
    memset(theirs, 0, their_size);
    memcpy(theirs, &tensor, their_size < sizeof tensor ? their_size : sizeof tensor);
}

tw_status(tw_read_header)(const void *bytes, size_t size, tw_tensor *theirs, tw_sizes sizes) {
    TW_TRY(tw_require("tensor", theirs));
    TW_TRY(check_sizes(sizes));
    if (size >= sizeof(header)) {
        TW_TRY(tw_require("bytes", bytes));
        if ((uintptr_t)bytes % 16 != 0)
            return tw_fail(TW_ERR_ARGUMENT, "bytes is %p; it must be aligned to 16", bytes);
    }
    TW_TRY(check_header(bytes, size));
    TW_TRY(check_data(bytes, size));
    hand_over(bytes, theirs, sizes);
    return TW_OK;
}

/* `*found` is less than `size` only at the file's end. */
static tw_status read_up_to(int file, const char *path, void *to, size_t size, size_t *found) {
    for (*found = 0; *found < size;) {
        const ssize_t count = tw_read_some(file, (char *)to + *found, size - *found);
        if (count == 0) break;
        if (count > 0)
            *found += (size_t)count;
        else if (errno != EINTR || tw_is_stopped_by_signal())
            return tw_fail_on_file("read", path);
    }
    return TW_OK;
}

static tw_status name_damaged_file(const char *path, tw_status status) {
    if (status != TW_OK) tw_set_error("%s: %s", path, tw_last_error());
    errno = 0;
    return status;
}

/* `*memory` gets the caller's tw_tensor, and then the file's bytes. */
static tw_status load(int file, const char *path, tw_sizes sizes, void **memory) {
    enum { ALIGNMENT = 256 };
    header first;
    size_t found;
    TW_TRY(read_up_to(file, path, &first, sizeof first, &found));
    TW_TRY(name_damaged_file(path, check_header(&first, found)));
    const size_t their_size = tw_caller_size(sizes, TW_SIZE_TENSOR);
    *memory = malloc(their_size + ALIGNMENT + sizeof first + tw_round_up((int64_t)first.size, ALIGNMENT));
    TW_TRY(tw_check_allocation(*memory, path));
    header *h = tw_align((char *)*memory + their_size, ALIGNMENT);
    *h = first;
    TW_TRY(read_up_to(file, path, h + 1, h->size, &found));
    TW_TRY(name_damaged_file(path, check_data(h, sizeof *h + found)));
    hand_over(h, *memory, sizes);
    return TW_OK;
}

tw_status(tw_load_quantized)(const char *path, tw_tensor **tensor, tw_sizes sizes) {
    TW_TRY(tw_require("tensor", tensor));
    *tensor = NULL;
    TW_TRY(tw_require("path", path));
    TW_TRY(check_sizes(sizes));
    const int file = tw_open(path, O_RDONLY);
    if (file < 0) return tw_fail_on_file("read", path);
    void *memory = NULL;
    const tw_status status = load(file, path, sizes, &memory);
    const int cause = errno;
    close(file);
    if (status == TW_OK)
        *tensor = memory;
    else
        free(memory);
    errno = cause;
    return status;
}
