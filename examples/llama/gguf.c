#define _DEFAULT_SOURCE 1
#include "gguf.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { GGUF_ARRAY = 9, GGUF_F64 = 12, MOST_AXES = 4 };
static const uint8_t VALUE_BYTES[] = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};

static const tw_type PLAIN_TYPES[] = {[0] = TW_F32, [1] = TW_F16, [30] = TW_BF16};
static const char *const FORMATS[] = {[2] = "Q4_0",   "Q4_1",         [6] = "Q5_0", "Q5_1",         "Q8_0",
                                      "Q8_1",         "Q2_K",         "Q3_K",       "Q4_K",         "Q5_K",
                                      "Q6_K",         "Q8_K",         "IQ2_XXS",    "IQ2_XS",       "IQ3_XXS",
                                      "IQ1_S",        "IQ4_NL",       "IQ3_S",      "IQ2_S",        "IQ4_XS",
                                      [29] = "IQ1_M", [34] = "TQ1_0", "TQ2_0",      [39] = "MXFP4", "NVFP4"};

/* A key or a tensor. */
typedef struct entry {
    text name;
    uint32_t type; /* of an array, its elements' */
    bool is_array, is_used;
    uint64_t count;  /* of a key's values, or a tensor's axes */
    uint64_t offset; /* of a key in the file, or a tensor in the data */
    int64_t shape[MOST_AXES];
} entry;

typedef struct entries {
    entry *at;
    uint64_t count;
} entries;

struct gguf {
    const char *path, *architecture, *bytes;
    uint64_t size, position, data_start;
    entries keys, tensors;
};

/* ---- The header ---- */

static const char *take(gguf *file, uint64_t count, uint64_t size) {
    if (count > (file->size - file->position) / size) FAIL("%s is cut short, in its header", file->path);
    file->position += count * size;
    return file->bytes + file->position - count * size;
}

static uint64_t take_integer(gguf *file, size_t size) {
    uint64_t value = 0;
    memcpy(&value, take(file, 1, size), size);
    return value;
}

static text take_text(gguf *file) {
    const uint64_t size = take_integer(file, 8);
    return (text){take(file, size, 1), size};
}

static entries take_count(gguf *file) {
    const uint64_t count = take_integer(file, 8);
    if (count > file->size / 13) FAIL("%s is cut short, in its header", file->path); /* the shortest entry */
    return (entries){zeros(count, sizeof(entry)), count};
}

static void take_key(gguf *file, entry *key) {
    key->name = take_text(file), key->type = take_integer(file, 4), key->count = 1;
    key->is_array = key->type == GGUF_ARRAY;
    if (key->is_array) key->type = take_integer(file, 4), key->count = take_integer(file, 8);
    if (key->type >= COUNT(VALUE_BYTES) || key->type == GGUF_ARRAY)
        FAIL("the key %.*s has values of the unknown type %u", SHOWN(key->name), key->type);
    key->offset = file->position;
    if (key->type != GGUF_STRING) take(file, key->count, VALUE_BYTES[key->type]);
    for (uint64_t i = 0; key->type == GGUF_STRING && i < key->count; i++) take_text(file);
}

/* The file lists the fastest axis first. */
static void take_tensor(gguf *file, entry *tensor) {
    tensor->name = take_text(file), tensor->count = take_integer(file, 4);
    if (tensor->count > MOST_AXES) FAIL("the tensor %.*s has too many axes", SHOWN(tensor->name));
    for (uint64_t i = tensor->count; i-- > 0;) tensor->shape[i] = (int64_t)take_integer(file, 8);
    tensor->type = take_integer(file, 4), tensor->offset = take_integer(file, 8);
}

gguf *gguf_read(const char *path, const char *bytes, size_t size) {
    gguf *file = zeros(1, sizeof *file);
    *file = (gguf){path, "", bytes, size};
    if (memcmp(take(file, 4, 1), "GGUF", 4) != 0) FAIL("%s is not a GGUF file", path);
    const uint32_t version = take_integer(file, 4);
    if (version < 2 || version > 3) FAIL("%s has GGUF version %u; it must be 2 or 3", path, version);
    file->tensors = take_count(file), file->keys = take_count(file);
    for (uint64_t i = 0; i < file->keys.count; i++) take_key(file, &file->keys.at[i]);
    for (uint64_t i = 0; i < file->tensors.count; i++) take_tensor(file, &file->tensors.at[i]);
    const uint64_t end = file->position, alignment = gguf_integer(file, "general.alignment", 1, 32);
    file->data_start = (end + alignment - 1) / alignment * alignment;
    if (gguf_integer(file, "split.count", 0, 1) > 1)
        FAIL("%s is one part of a split model; join the parts with llama-gguf-split --merge", path);
    file->architecture = gguf_string(file, "general.architecture", NULL);
    return file;
}

gguf *gguf_open(const char *path) {
    struct stat status;
    const int descriptor = open(path, O_RDONLY);
    if (descriptor < 0 || fstat(descriptor, &status) != 0) FAIL("cannot open %s: %s", path, strerror(errno));
    if (!S_ISREG(status.st_mode) || status.st_size < 4) FAIL("%s is not a GGUF file", path);
    const char *bytes = mmap(NULL, status.st_size, PROT_READ, MAP_SHARED, descriptor, 0);
    if (bytes == MAP_FAILED) FAIL("cannot map %s: %s", path, strerror(errno));
    close(descriptor);
    return gguf_read(path, bytes, status.st_size);
}

/* ---- Keys ---- */

static entry *find(entries list, const char *name) {
    for (entry *one = list.at; one < list.at + list.count; one++)
        if (one->name.size == strlen(name) && memcmp(one->name.bytes, name, one->name.size) == 0) return one;
    return NULL;
}

/* Also moves to the key's value. */
static const entry *find_key(gguf *file, const char *name, bool is_required) {
    char full[256];
    snprintf(full, sizeof full, "%s%s", *name == '.' ? file->architecture : "", name);
    entry *key = find(file->keys, full);
    if (!key && is_required) FAIL("%s lacks the key %s", file->path, full);
    if (key) key->is_used = true, file->position = key->offset;
    return key;
}

const char *gguf_string(gguf *file, const char *name, const char *otherwise) {
    const entry *key = find_key(file, name, !otherwise);
    if (!key) return otherwise;
    if (key->is_array || key->type != GGUF_STRING) FAIL("the key %.*s must be a string", SHOWN(key->name));
    const text value = take_text(file);
    return memcpy(zeros(value.size, 1), value.bytes, value.size);
}

double gguf_number(gguf *file, const char *name, double otherwise) {
    const entry *key = find_key(file, name, otherwise == REQUIRED);
    if (!key) return otherwise;
    if (key->is_array || key->type == GGUF_STRING) FAIL("the key %.*s must be one number", SHOWN(key->name));
    const union {
        uint64_t bits;
        float f32;
        double f64;
    } value = {take_integer(file, VALUE_BYTES[key->type])};
    return key->type == GGUF_F32 ? value.f32 : key->type == GGUF_F64 ? value.f64 : (double)value.bits;
}

int64_t gguf_integer(gguf *file, const char *name, int64_t least, int64_t otherwise) {
    const double value = gguf_number(file, name, (double)otherwise);
    if (value >= (double)least && value <= 1 << 24) return (int64_t)value;
    FAIL("the key %s%s is %g; it must be from %" PRId64 " to 2^24", *name == '.' ? file->architecture : "",
         name, value, least);
}

void *gguf_array(gguf *file, const char *name, uint32_t type, size_t *count) {
    const entry *key = find_key(file, name, true);
    if (!key->is_array || key->type != type)
        FAIL("the key %s must be an array of GGUF's type %u", name, type);
    *count = key->count;
    if (type != GGUF_STRING)
        return memcpy(zeros(*count, VALUE_BYTES[type]), file->bytes + key->offset,
                      *count * VALUE_BYTES[type]);
    text *strings = zeros(*count, sizeof *strings);
    for (size_t i = 0; i < *count; i++) strings[i] = take_text(file);
    return strings;
}

/* ---- Tensors ---- */

bool gguf_has_tensor(gguf *file, const char *name) { return find(file->tensors, name) != NULL; }

tw_tensor gguf_tensor(gguf *file, const char *name, tw_tensor wanted) {
    entry *found = find(file->tensors, name);
    if (!found) FAIL("%s lacks the tensor %s", file->path, name);
    if (found->count != (uint64_t)wanted.rank) FAIL("the tensor %s must have %d axes", name, wanted.rank);
    tw_tensor tensor = {.type = found->type < COUNT(PLAIN_TYPES) ? PLAIN_TYPES[found->type] : TW_NONE,
                        .format = found->type < COUNT(FORMATS) ? FORMATS[found->type] : NULL,
                        .rank = wanted.rank,
                        .shape = found->shape};
    if (!tensor.type && !tensor.format) FAIL("the tensor %s has the unknown type %u", name, found->type);
    double size = (double)tw_type_size(tensor.type); /* which cannot overflow */
    for (int i = 0; i < tensor.rank; size *= (double)tensor.shape[i++])
        if (tensor.shape[i] != wanted.shape[i])
            FAIL("the tensor %s has an axis of %" PRId64 " where the file's keys give %" PRId64, name,
                 tensor.shape[i], wanted.shape[i]);
    if (tensor.format && tw_quantized_size(&tensor, &tensor.size) != TW_OK)
        FAIL("cannot read %s: %s", name, tw_last_error());
    if ((double)file->data_start + (double)found->offset + size + (double)tensor.size > (double)file->size)
        FAIL("%s is cut short, before the end of the tensor %s", file->path, name);
    if (!tensor.format) tensor.size = (size_t)size;
    tensor.data = (void *)(file->bytes + file->data_start + found->offset);
    found->is_used = true;
    return tensor;
}

void gguf_drop(const void *bytes, size_t size) {
    const size_t into_page = (uintptr_t)bytes % (size_t)sysconf(_SC_PAGESIZE);
    madvise((char *)bytes - into_page, into_page + size, MADV_DONTNEED);
}

void gguf_finish(const gguf *file) {
    const size_t prefix = strlen(file->architecture);
    for (const entry *key = file->keys.at; key < file->keys.at + file->keys.count; key++)
        if (!key->is_used && key->name.size > prefix &&
            memcmp(key->name.bytes, file->architecture, prefix) == 0)
            FAIL("the key %.*s is not implemented", SHOWN(key->name));
    for (const entry *tensor = file->tensors.at; tensor < file->tensors.at + file->tensors.count; tensor++)
        if (!tensor->is_used) FAIL("the tensor %.*s is not implemented", SHOWN(tensor->name));
    gguf_drop(file->bytes, file->data_start);
}
