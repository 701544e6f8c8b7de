#include "call.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "npy.h"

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

bool read_array(const char *word, int asked, array *x, int *order) {
    static const char *const orders[] = {"c", "fortran", "t", "channels-last", NULL};
    const size_t length = strcspn(word, ":");
    const tw_type type = word[length] && access(word, F_OK) != 0 ? type_named(word, length) : TW_NONE;
    if (!type) return read_file(word, TW_NONE, x);
    const char *rest = word + length + 1;
    if (!read_extents(&rest, x) || (*rest && *rest != ':')) return read_file(word + length + 1, type, x);
    if (asked & RUN) return FAIL("%s has no values to compute with; it serves explain and tune", word);
    x->tensor.type = type;
    return read_choice("an array's order", *rest ? rest + 1 : NULL, orders, order) &&
           lay_out(x, *order, word);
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

bool read_call(const options *given, int asked, call *c) {
    *c = (call){.is_product = asked & (MATMUL | CONV)};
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
