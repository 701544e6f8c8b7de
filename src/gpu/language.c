#include "gpu/language.h"

#include <stdlib.h>

#include "gpu/source.h"

static const char BEGIN[] = "#pragma users_code ", END[] = "\n#pragma end_of_users_code\n";

/* The language's room follows the user's shared memory. It has a slot for each plane, or without shuffles for
 * each thread. */
enum { SLOT_BYTES = 8, ROOM_ALIGNMENT = 16 };

typedef struct parts {
    const char *head, *code, *wrapper;
    int head_size, code_size;
    int threads, shared_bytes, rank_limit;
} parts;

void tw_begin_users_code(tw_text *text, const tw_launch_shape *shape, int rank_limit) {
    tw_print(text, "%s%d %d %d\n", BEGIN, shape->threads, shape->shared_bytes, rank_limit);
}

void tw_end_users_code(tw_text *text) { tw_append(text, END, strlen(END)); }

bool tw_has_users_code(const char *text) { return strstr(text, BEGIN); }

/* The user's own text may look like either mark, but it is neither first nor last. */
static parts split(const char *text) {
    const char *begin = strstr(text, BEGIN), *end = begin;
    for (const char *later; (later = strstr(end + 1, END));) end = later;
    parts made = {text, tw_line(begin, 1), end + strlen(END), (int)(begin - text)};
    made.code_size = (int)(end - made.code);
    char *at = (char *)begin + strlen(BEGIN);
    made.threads = (int)strtol(at, &at, 10);
    made.shared_bytes = (int)strtol(at, &at, 10);
    made.rank_limit = (int)strtol(at, &at, 10);
    return made;
}

static void print_block(const tw_chip *chip, const parts *given, int shared_bytes, tw_text *text) {
    tw_print(text,
             "#define THREADS %d\n#define SHARED_BYTES %d\n#define PLANE_SIZE %d\n#define _RANK_LIMIT %d\n",
             given->threads, shared_bytes, chip->plane_size, given->rank_limit);
}

/* Frees `text`. */
static tw_status expand(const tw_gpu *gpu, tw_text *text, tw_text *source) {
    tw_status status = tw_text_status(text);
    if (status == TW_OK) status = tw_expand_source(gpu, text->data, source);
    free(text->data);
    return status;
}

static tw_status check(const tw_gpu *gpu, const char *entry, const parts *given, tw_checked *checked) {
    tw_text names = {0}, source = {0}, log = {0};
    print_block(&gpu->chip, given, given->shared_bytes, &names);
    tw_print(&names, "#define HAS_F64 %d\n#define HAS_SHUFFLE %d\n#include \"user/names.h\"\n",
             gpu->chip.has_f64, gpu->chip.has_shuffles);
    tw_status status = expand(gpu, &names, &source);
    tw_append(&source, given->code, (size_t)given->code_size);
    if (status == TW_OK) status = tw_text_status(&source);
    if (status == TW_OK)
        status = tw_check_kernel(source.data, gpu->chip.has_f64, gpu->driver->variable_bytes, checked, &log);
    if (status == TW_ERR_COMPILE && log.size)
        status = tw_fail(status, "kernel %s did not compile for %s:\n%s", entry, gpu->device.name, log.data);
    free(source.data), free(log.data);
    return status;
}

/* What kernels/user/tiles.h must know. A tile's sides are multiples of 16, and so must suit a matrix's k. */
static void print_unit(const tw_chip *chip, tw_type type, tw_text *text) {
    const tw_unit matrix = tw_find_unit(chip, TW_MATRIX, type);
    tw_print(text,
             "#define TILE_TYPE %d\n#define USES_MMA %d\n"
             "#define MATRIX_M %d\n#define MATRIX_N %d\n#define MATRIX_K %d\n",
             type, tw_unit_rate(chip, TW_MMA, type) > 0, matrix.m, matrix.n,
             matrix.k && 16 % matrix.k == 0 ? matrix.k : 0);
}

static tw_status assemble(const tw_gpu *gpu, const parts *given, const tw_checked *checked, tw_module *module,
                          tw_text *source) {
    const tw_chip *chip = &gpu->chip;
    const int start = (int)tw_round_up(given->shared_bytes, ROOM_ALIGNMENT);
    const int slots = (int)tw_ceil_div(given->threads, chip->has_shuffles ? chip->plane_size : 1);
    module->shared_bytes = checked->takes_room ? start + slots * SLOT_BYTES : given->shared_bytes;
    if (module->shared_bytes > chip->shared_per_block)
        return tw_fail(
            TW_ERR_ARGUMENT,
            "shared_bytes is %d; it must be 0 to %d, since the functions of planes and blocks take the rest",
            given->shared_bytes, (chip->shared_per_block - slots * SLOT_BYTES) & -ROOM_ALIGNMENT);
    if (checked->tile_type && given->threads % chip->plane_size)
        return tw_fail(TW_ERR_ARGUMENT, "threads is %d; tiles need whole planes, which have %d on %s",
                       given->threads, chip->plane_size, gpu->device.name);
    tw_text text = tw_format("%.*s", given->head_size, given->head);
    print_block(chip, given, module->shared_bytes, &text);
    if (checked->takes_room) tw_print(&text, "#define TW_ROOM_START %d\n", start);
    if (checked->tile_type) print_unit(chip, checked->tile_type, &text);
    tw_print(&text, "#include \"user.h\"\n#include \"user/extents.h\"\n%s%s\n%s", checked->includes.data,
             checked->code.data, given->wrapper);
    return expand(gpu, &text, source);
}

tw_status tw_expand_users_source(const tw_gpu *gpu, const char *entry, tw_module *module, tw_text *source) {
    const parts given = split(module->text);
    tw_checked checked = {0};
    tw_status status = check(gpu, entry, &given, &checked);
    if (status == TW_OK) status = assemble(gpu, &given, &checked, module, source);
    free(checked.includes.data), free(checked.code.data);
    return status;
}
