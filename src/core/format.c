#include "core/format.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "core/device.h"
#include "core/fields.h"
#include "core/sizes.h"
#include "shared/quantized.h"

/* ---- The formats ---- */

/* A short name stands for keys. Both are stored by users, so a row never changes its meaning. */
static const struct {
    const char *name, *keys;
} short_names[] = {
    {"q4g128", "codes=u4 scale=bf16 group=128"},
    {"q8", "codes=i8"},
    {"nf4", "codes=nf4 group=64"},
    {"mxfp4", "codes=e2m1 scale=ue8m0 group=32"},
    {"mxfp8", "codes=e4m3 scale=ue8m0 group=32"},
    {"nvfp4", "codes=e2m1 scale=e4m3 group=16 tensor_scale=1"},
    {"fp8-block", "codes=e4m3 group=128 rows=128"},
};

#define GGUF(cols, bytes, kind, low_bits, ...)                                                               \
    {                                                                                                        \
        .order = TW_IN_BLOCKS, .block_rows = 1, .block_cols = (cols), .block_bytes = (bytes),                \
        .codes = (kind), .bits = (low_bits), __VA_ARGS__                                                     \
    }
#define NIBBLES(cols, bytes, ...) GGUF(cols, bytes, TW_UNSIGNED_CODES, 4, .scale_type = F16, __VA_ARGS__)
#define PAIRS(bytes, ...) GGUF(256, bytes, TW_UNSIGNED_CODES, 2, .scale_type = F16, .run = 32, __VA_ARGS__)
#define IQ4(cols, bytes, ...) GGUF(cols, bytes, TW_IQ4_CODES, 4, .scale_type = F16, .run = 16, __VA_ARGS__)
#define INDICES(bytes, kind, sharing) GGUF(256, bytes, kind, 4, .scale_type = F16, .step_cols = (sharing))

static const struct {
    const char *name;
    tw_scheme scheme;
} gguf_types[] = {
    {"Q4_0", NIBBLES(32, 18, .zero = 8, .codes_at = 2, .run = 16)},
    {"Q4_1", NIBBLES(32, 20, .has_mins = 1, .codes_at = 4, .run = 16)},
    {"Q5_0",
     NIBBLES(32, 22, .zero = 16, .high_bits = 1, .high_at = 2, .high_run = 1, .codes_at = 6, .run = 16)},
    {"Q5_1",
     NIBBLES(32, 24, .has_mins = 1, .high_bits = 1, .high_at = 4, .high_run = 1, .codes_at = 8, .run = 16)},
    {"Q8_0", GGUF(32, 34, TW_SIGNED_CODES, 8, .scale_type = F16, .zero = 128, .codes_at = 2, .run = 32)},
    {"Q4_K", NIBBLES(256, 144, .has_mins = 1, .step_cols = 32, .steps_at = 4, .codes_at = 16, .run = 32)},
    {"Q5_K", NIBBLES(256, 176, .has_mins = 1, .step_cols = 32, .steps_at = 4, .high_bits = 1, .high_at = 16,
                     .high_run = 32, .codes_at = 48, .run = 32)},
    {"Q6_K", NIBBLES(256, 210, .zero = 32, .run = 64, .high_bits = 2, .high_at = 128, .high_run = 32,
                     .step_cols = 16, .steps_at = 192, .scale_at = 208)},
    {"MXFP4", GGUF(32, 17, TW_DOUBLED_E2M1, 4, .scale_type = TW_HALVED_UE8M0, .codes_at = 1, .run = 16)},
    {"Q2_K", PAIRS(84, .has_mins = 1, .step_cols = 16, .step_run = 16, .codes_at = 16, .scale_at = 80)},
    {"Q3_K", PAIRS(110, .zero = 4, .high_bits = 1, .high_run = 32, .codes_at = 32, .step_cols = 16,
                   .steps_at = 96, .step_run = 8, .step_high_at = 104, .step_high_run = 4, .scale_at = 108)},
    {"TQ2_0", PAIRS(66, .zero = 1, .scale_at = 64)},
    {"IQ4_NL", IQ4(32, 18, .codes_at = 2)},
    {"IQ4_XS", IQ4(256, 136, .step_cols = 32, .step_high_at = 2, .step_high_run = 1, .steps_at = 4,
                   .step_run = 1, .codes_at = 8)},
    {"IQ2_XXS", INDICES(66, TW_IQ2_XXS_CODES, 32)},
    {"IQ2_XS", INDICES(74, TW_IQ2_XS_CODES, 16)},
    {"IQ2_S", INDICES(82, TW_IQ2_S_CODES, 16)},
    {"IQ3_XXS", INDICES(98, TW_IQ3_XXS_CODES, 32)},
    {"IQ3_S", INDICES(110, TW_IQ3_S_CODES, 32)},
};

static const struct {
    const char *name;
    uint8_t codes, bits;
} code_kinds[] = {
    {"i8", TW_SIGNED_CODES, 8},
    {"i4", TW_SIGNED_CODES, 4},
    {"i2", TW_SIGNED_CODES, 2},
    {"u8", TW_UNSIGNED_CODES, 8},
    {"u4", TW_UNSIGNED_CODES, 4},
    {"u2", TW_UNSIGNED_CODES, 2},
    {"e4m3", E4M3, 8},
    {"e5m2", E5M2, 8},
    {"e2m1", E2M1, 4},
    {"nf4", TW_NF4_CODES, 4},
};

static const tw_type scale_types[] = {TW_F32, TW_F16, TW_BF16, TW_E4M3, TW_UE8M0};

/* ---- Their text: a name, keys, or a name and then keys ---- */

enum { LONGEST_SIDE = 1 << 30 };

typedef struct keys {
    int codes, scale, group, rows, tensor_scale, indexed, order;
} keys;

static const char *code_name(int i) { return code_kinds[i].name; }
static const char *scale_name(int i) { return tw_type_name(scale_types[i]); }
static const char *order_name(int i) { return i ? "tiles" : "rows"; }

#define KEY(key, most, words)                                                                                \
    { #key, offsetof(keys, key), 0, most, words }
static const tw_field fields[] = {
    KEY(codes, TW_COUNT(code_kinds) - 1, code_name),
    KEY(scale, TW_COUNT(scale_types) - 1, scale_name),
    KEY(group, LONGEST_SIDE, NULL),
    KEY(rows, LONGEST_SIDE, NULL),
    KEY(tensor_scale, 1, NULL),
    KEY(indexed, 1, NULL),
    KEY(order, 1, order_name),
};

/* Keys that `text` leaves out keep their values. */
static tw_status override(keys *known, const char *text) {
    keys given;
    /* The parser's message starts with a word of its own. */
    if (tw_parse_fields(fields, TW_COUNT(fields), text, &given) != TW_OK)
        return tw_fail(TW_ERR_TYPE, "%s", strchr(tw_last_error(), ' ') + 1);
    for (size_t i = 0; i < TW_COUNT(fields); i++)
        if (*tw_field_in(&fields[i], &given) != TW_UNSET)
            *tw_field_in(&fields[i], known) = *tw_field_in(&fields[i], &given);
    return TW_OK;
}

static tw_status fail_unknown(void) {
    tw_set_error("it must be keys such as codes=i4, or start with one of");
    for (size_t i = 0; i < TW_COUNT(short_names); i++) tw_add_to_error(" %s,", short_names[i].name);
    for (size_t i = 0; i < TW_COUNT(gguf_types); i++)
        tw_add_to_error("%s %s", i ? "," : " or GGUF's", gguf_types[i].name);
    return TW_ERR_TYPE;
}

bool tw_fits_records(tw_scheme s) {
    return !s.is_indexed && !has_codebook(s) &&
           (s.block_cols % TW_RECORD_COLS == 0 || TW_RECORD_COLS % s.block_cols == 0);
}

static tw_status scheme_of_keys(keys k, tw_scheme *scheme) {
    if (k.codes == TW_UNSET) return fail_unknown();
    if (k.group % 8 != 0)
        return tw_fail(TW_ERR_TYPE, "group is %d; it must be a multiple of 8, or 0 for the whole row",
                       k.group);
    const uint8_t codes = code_kinds[k.codes].codes, bits = code_kinds[k.codes].bits;
    *scheme = (tw_scheme){.order = TW_IN_PLANES,
                          .block_rows = k.rows,
                          .block_cols = k.group,
                          .codes = codes,
                          .bits = bits,
                          .zero = codes == TW_SIGNED_CODES ? 1 << (bits - 1) : 0,
                          .scale_type = scale_types[k.scale],
                          .has_zeros = codes == TW_UNSIGNED_CODES,
                          .has_tensor_scale = k.tensor_scale,
                          .is_indexed = k.indexed};
    return TW_OK;
}

/* ggml writes Q4_K as q4_K. But mxfp4 is a format of our own, with another layout than GGUF's MXFP4. */
static bool is_gguf_name(const char *word, size_t length, const char *name) {
    return length == strlen(name) && (*name == 'M' ? strncmp : strncasecmp)(word, name, length) == 0;
}

static tw_status parse_gguf_keys(const char *text, keys *k) {
    const keys before = *k;
    TW_TRY(override(k, text));
    if (memcmp(k, &before, offsetof(keys, order)) == 0) return TW_OK;
    return tw_fail(TW_ERR_TYPE, "a GGUF type takes no key but order");
}

static tw_status parse(const char *format, tw_scheme *scheme) {
    format += strspn(format, " ");
    const size_t length = strcspn(format, " ");
    const char *rest = format + length;
    keys k = {.codes = TW_UNSET, .rows = 1};
    *scheme = (tw_scheme){0};
    for (size_t i = 0; i < TW_COUNT(gguf_types); i++)
        if (is_gguf_name(format, length, gguf_types[i].name)) *scheme = gguf_types[i].scheme;
    for (size_t i = 0; i < TW_COUNT(short_names); i++)
        if (tw_is_word(format, length, short_names[i].name)) TW_TRY(override(&k, short_names[i].keys));
    if (scheme->order) {
        TW_TRY(parse_gguf_keys(rest, &k));
    } else {
        if (k.codes != TW_UNSET || format[strcspn(format, " =")] == '=')
            TW_TRY(override(&k, k.codes == TW_UNSET ? format : rest));
        TW_TRY(scheme_of_keys(k, scheme));
    }
    if (k.order) scheme->order = TW_IN_TILES;
    if (!k.order || tw_fits_records(*scheme)) return TW_OK;
    return tw_fail(
        TW_ERR_TYPE,
        "order=tiles needs a group that divides %d or is a multiple of it, and no index or codebook",
        TW_RECORD_COLS);
}

tw_status tw_parse_format(const char *name, const char *format, tw_scheme *scheme) {
    if (!format) return tw_fail(TW_ERR_TYPE, "%s has no format; it must be quantized", name);
    if (strnlen(format, TW_FORMAT_SIZE) == TW_FORMAT_SIZE)
        return tw_fail(TW_ERR_TYPE, "%s has a format of more than %d characters", name, TW_FORMAT_SIZE - 1);
    if (strpbrk(format, "\t\r\n"))
        return tw_fail(TW_ERR_TYPE, "%s has a format of several lines, or with a tab", name);
    if (parse(format, scheme) == TW_OK) return TW_OK;
    return tw_fail(TW_ERR_TYPE, "%s has the format \"%s\"; %s", name, format, tw_last_error());
}

/* Tensor cores multiply fp8 blocks as they lie in rows. */
static bool gains_from_tiles(tw_scheme s) {
    return tw_fits_records(s) &&
           !((s.codes == E4M3 || s.codes == E5M2) && s.block_cols == 128 && s.scale_type == F32);
}

static bool is_fastest_in_tiles(tw_device *device, tw_scheme scheme) {
    return device && device->ops->prefers_tiles && device->ops->prefers_tiles(device) &&
           gains_from_tiles(scheme);
}

/* Tiles are for tensor cores, which take 16 bits. */
tw_type tw_fastest_type(tw_device *device, const char *format) {
    tw_scheme scheme;
    const bool is_known = format && tw_parse_format("the tensor", format, &scheme) == TW_OK;
    return is_known && is_fastest_in_tiles(device, scheme) ? TW_BF16 : TW_F32;
}

tw_status tw_fastest_format(tw_device *device, const char *format, char fastest[TW_FORMAT_SIZE]) {
    tw_scheme scheme;
    TW_TRY(tw_require("fastest", fastest));
    TW_TRY(tw_parse_format("the tensor", format, &scheme));
    const bool in_tiles = is_fastest_in_tiles(device, scheme);
    const char *order = strstr(format, "order=");
    const char *after = order ? order + strcspn(order, " ") : "";
    const int before = order ? (int)(order - format) - (order > format) : (int)strlen(format);
    char text[TW_FORMAT_SIZE];
    if (snprintf(text, sizeof text, "%.*s%s%s", before, format, after + (order == format),
                 in_tiles ? " order=tiles" : "") >= TW_FORMAT_SIZE)
        return tw_fail(TW_ERR_TYPE, "the format \"%s\" is too long to take an order", format);
    memcpy(fastest, text, strlen(text) + 1);
    return TW_OK;
}

/* ---- Tensors ---- */

static tw_status check_sides(const char *name, const tw_tensor *tensor, tw_scheme scheme) {
    if (tensor->rank < 2)
        return tw_fail(TW_ERR_SHAPE, "%s is %s; a quantized tensor needs at least two axes", name,
                       TW_SHAPE(tensor));
    const int64_t *sides = tensor->shape + tensor->rank - 2;
    if (tw_max(sides[0], sides[1]) >= LONGEST_SIDE)
        return tw_fail(TW_ERR_SHAPE, "%s is %s; a quantized matrix's sides must be under 2^30", name,
                       TW_SHAPE(tensor));
    if (scheme.block_bytes && sides[!tensor->transposed] % scheme.block_cols != 0)
        return tw_fail(TW_ERR_SHAPE, "%s is %s; %s needs rows of a multiple of %d elements, not %" PRId64,
                       name, TW_SHAPE(tensor), tensor->format, scheme.block_cols, sides[!tensor->transposed]);
    return TW_OK;
}

tw_status tw_measure_quantized(const char *name, const tw_tensor *tensor, tw_array *array) {
    tw_scheme scheme;
    TW_TRY(tw_parse_format(name, tensor->format, &scheme));
    if (tensor->type != TW_NONE || tensor->strides)
        return tw_fail(TW_ERR_ARGUMENT, "%s has a format, so it must not set %s", name,
                       tensor->strides ? "strides" : "type");
    TW_TRY(tw_check_tensor(name, &(tw_tensor){.type = TW_U8, .rank = tensor->rank, .shape = tensor->shape},
                           array));
    TW_TRY(check_sides(name, tensor, scheme));
    const int packed = array->rank - 1 - tensor->transposed, other = array->rank - 2 + tensor->transposed;
    array->scheme = scheme;
    array->transposed = tensor->transposed;
    array->strides[packed] = 1;
    array->strides[other] = tw_round_up(tw_max(array->shape[packed], 1), 32);
    int64_t bytes =
        array->count
            ? matrix_bytes(open_quantized(scheme, NULL, (int)array->shape[other], (int)array->shape[packed]))
            : 0;
    for (int i = array->rank - 3; i >= 0; i--) {
        array->strides[i] = array->shape[i] > 1 ? bytes : 0;
        if (__builtin_mul_overflow(bytes, array->shape[i], &bytes)) bytes = INT64_MAX;
    }
    array->span = (tw_span){0, bytes};
    if (bytes <= TW_MAX_SIZE) return TW_OK;
    return tw_fail(TW_ERR_SHAPE, "%s is %s, which is too large: the limit is 2^56 bytes", name,
                   TW_SHAPE(array));
}

tw_status tw_check_quantized(const char *name, const tw_tensor *tensor, tw_array *array) {
    TW_TRY(tw_measure_quantized(name, tensor, array));
    if (tensor->size == (size_t)array->span.end) return TW_OK;
    return tw_fail(TW_ERR_SHAPE, "%s has %zu bytes; %s in the format \"%s\" takes %" PRId64, name,
                   tensor->size, TW_SHAPE(array), tensor->format, array->span.end);
}

tw_status tw_check_aligned(const char *name, const tw_array *array, int64_t position) {
    const tw_scheme s = array->scheme;
    const int needed = !s.order                  ? TYPE_BYTES(array->type)
                       : s.order == TW_IN_BLOCKS ? part_bytes(s, SCALES)
                                                 : 16;
    if (array->count == 0 || tw_alignment(position) >= needed) return TW_OK;
    return tw_fail(TW_ERR_ARGUMENT, "%s lies at 0x%" PRIx64 "; %s must be aligned to %d bytes", name,
                   (uint64_t)position, s.order ? "its format" : tw_type_name(array->type), needed);
}

tw_status(tw_quantized_size)(const tw_tensor *tensor, size_t *size, tw_sizes sizes) {
    tw_tensor adopted;
    tw_array array;
    TW_TRY(tw_require("size", size));
    TW_TRY(tw_adopt("tensor", tensor, sizes, TW_SIZE_TENSOR, &adopted, sizeof adopted));
    TW_TRY(tw_measure_quantized("the tensor", &adopted, &array));
    *size = (size_t)array.span.end;
    return TW_OK;
}
