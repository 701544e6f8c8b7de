#include "call.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "npy.h"
#include "random.h"

/* "8x3x224x224", after which `*text` is moved. */
static bool read_extents(const char **text, array *x) {
    for (x->tensor.rank = 0; x->tensor.rank < TW_MAX_RANK; ++*text) {
        if (!read_count(text, &x->shape[x->tensor.rank++])) return false;
        if (**text != 'x' && **text != ',') return true;
    }
    return false;
}

static bool read_file(const char *path, tw_type type, array *x) {
    FILE *file = fopen(path, "rb");
    if (!file) return FAIL("%s: %s", path, strerror(errno));
    const bool ok = npy_read(file, path, type, x);
    fclose(file);
    return ok;
}

static bool ends_with(const char *word, const char *end) {
    return strlen(word) >= strlen(end) && strcmp(word + strlen(word) - strlen(end), end) == 0;
}

static bool copy_stored(const tw_tensor *stored, bool is_exchanged, const char *name, array *x) {
    const int rank = stored->rank;
    x->tensor = (tw_tensor){.rank = rank, .transposed = stored->transposed != is_exchanged};
    snprintf(x->format, sizeof x->format, "%s", stored->format);
    for (int axis = 0; axis < rank; axis++)
        x->shape[axis] = stored->shape[is_exchanged && axis >= rank - 2 ? 2 * rank - 3 - axis : axis];
    if (!lay_out_quantized(x, name) || !allocate_host(x, name)) return false;
    if (x->size) memcpy(x->host, stored->data, x->size);
    return true;
}

static bool read_stored(const char *word, array *x) {
    const bool is_exchanged = ends_with(word, ":t");
    char *path = strndup(word, strlen(word) - (is_exchanged ? 2 : 0));
    if (!path) return FAIL("out of memory");
    tw_tensor *stored = NULL;
    const bool ok = SUCCEEDS(tw_load_quantized(path, &stored)) && copy_stored(stored, is_exchanged, word, x);
    free(stored), free(path);
    return ok;
}

/* The word's first `length` characters name a type, or else a format. */
static bool lay_out_as(const char *word, size_t length, axis_order order, array *x) {
    if ((x->tensor.type = type_named(word, length))) return lay_out(x, order, word);
    if (order != ROW_MAJOR && order != TRANSPOSED)
        return FAIL("%s: a quantized array's order must be c or t", word);
    if (length >= sizeof x->format) return FAIL("%s: its format is too long", word);
    memcpy(x->format, word, length);
    x->tensor.transposed = order == TRANSPOSED;
    return lay_out_quantized(x, word);
}

bool read_array(const char *word, int asked, array *x, int *order) {
    static const char *const orders[] = {"c", "fortran", "t", "channels-last", NULL};
    if (ends_with(word, ".twq") || ends_with(word, ".twq:t")) return read_stored(word, x);
    const size_t length = strcspn(word, ":");
    if (!word[length] || access(word, F_OK) == 0) return read_file(word, TW_NONE, x);
    const char *rest = word + length + 1;
    if (!read_extents(&rest, x) || (*rest && *rest != ':')) {
        const tw_type type = type_named(word, length);
        return read_file(type ? word + length + 1 : word, type, x);
    }
    if (!read_choice("an array's order", *rest ? rest + 1 : NULL, orders, order) ||
        !lay_out_as(word, length, *order, x))
        return false;
    if (asked & SAVE)
        return FAIL("%s has no values to compute with; it serves explain, tune and --time alone", word);
    if (asked & RUN && asked & (TAKE | PUT) && x->tensor.type >= TW_I8)
        return FAIL("%s has no values, and random integers would not name a table's rows", word);
    return !(asked & RUN) || fill_randomly(x, word);
}

static bool read_number(const char *text, tw_scalar *scalar) {
    char *end;
    errno = 0;
    *scalar = tw_i64(strtoll(text, &end, 10));
    if (errno || *end) *scalar = tw_f64(strtod(text, &end));
    return *text && !*end;
}

static bool read_input(const char *text, int asked, tw_input *input, array *x) {
    const char *value = strchr(text, '=');
    if (!value) return FAIL("--input is '%s'; it must be NAME=FILE or NAME=NUMBER", text);
    if (!(input->name = strndup(text, (size_t)(value++ - text)))) return FAIL("out of memory");
    if (read_number(value, &input->scalar)) return true;
    *input = (tw_input){.name = input->name, .tensor = &x->tensor};
    return read_array(value, asked, x, &(int){ROW_MAJOR});
}

bool read_shape(const char *text, array *out) {
    const char *at = text;
    return !text || (read_extents(&at, out) && !*at) ||
           FAIL("--shape is '%s'; it must be extents, such as 8x3x224x224", text);
}

bool read_type(const char *option, const char *text, array *out) {
    return !text || (out->tensor.type = type_named(text, strlen(text))) ||
           FAIL("%s is '%s'; it must name a type, such as f32, bf16 or i8", option, text);
}

static bool set_threads(const char *text) {
    const char *at = text;
    int64_t count;
    if (!read_count(&at, &count) || *at || count == 0 || count > INT_MAX)
        return FAIL("--threads is '%s'; it must be a whole number, at least 1", text);
    return SUCCEEDS(tw_set_threads((int)count, NULL, NULL));
}

bool read_call(const options *given, int asked, call *c) {
    *c = (call){.is_product = asked & (MATMUL | CONV)};
    if (given->threads && !set_threads(given->threads)) return false;
    for (int i = 0; i < given->input_count; i++)
        if (!read_input(given->inputs[i], asked, &c->inputs[i], &c->arrays[FIRST_INPUT + i])) return false;
    return SUCCEEDS(tw_device_find(given->device ? given->device : "cpu", &c->device)) &&
           (c->is_product ? read_product : read_rows)(given, asked, c);
}

void free_call(call *c) {
    for (array *x = c->arrays; x < c->arrays + COUNT(c->arrays); x++) {
        if (x->tensor.data && x->tensor.data != x->host) tw_release(c->device, NULL, x->tensor.data);
        free(x->host);
    }
    for (size_t i = 0; i < COUNT(c->inputs); i++) free((char *)c->inputs[i].name);
}
