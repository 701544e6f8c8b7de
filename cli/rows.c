/* Reads evaluate, take, put and top-k. */
#include <limits.h>
#include <stdlib.h>

#include "call.h"

static bool read_int(const char *name, const char *text, int *value) {
    const char *at = text + (*text == '-');
    int64_t size;
    if (!read_count(&at, &size) || *at || size > INT_MAX)
        return FAIL("%s is '%s'; it must be a whole number", name, text);
    *value = (int)(*text == '-' ? -size : size);
    return true;
}

static bool read_operand(const char *word, int asked, array *x, const tw_tensor **field) {
    *field = &x->tensor;
    return read_array(word, asked, x, &(int){ROW_MAJOR});
}

static bool copy_on_host(const array *from, array *to) {
    tw_tensor source = from->tensor, target = to->tensor;
    source.data = from->host, target.data = to->host;
    return SUCCEEDS(tw_evaluate(
        &(tw_rows_args){"x", .inputs = &(tw_input){"x", &source}, .input_count = 1, .out = &target}));
}

/* The table's file stays as it is. What is put to is a copy, in the order in which results are saved. */
static bool read_table_as_result(const char *word, int asked, call *c) {
    array table = {0}, *out = &c->arrays[OUT];
    const bool is_read = read_array(word, asked, &table, &(int){ROW_MAJOR}) &&
                         (!table.tensor.format || FAIL("%s is quantized; put needs a plain table", word));
    *out = table;
    out->host = NULL, c->rows.table = &out->tensor;
    const bool ok = is_read && lay_out(out, ROW_MAJOR, word) &&
                    (!(asked & RUN) || (allocate_host(out, word) && copy_on_host(&table, out)));
    free(table.host);
    return ok;
}

static bool read_result(call *c, int index, const char *option, const char *type, const char *shape) {
    array *out = &c->arrays[OUT + index];
    if (!SUCCEEDS(
            tw_rows_result(c->function, &c->rows, index, &out->tensor.type, &out->tensor.rank, out->shape)))
        return false;
    *(index ? &c->rows.out2 : &c->rows.out) = &out->tensor;
    return read_type(option, type, out) && read_shape(shape, out) && lay_out(out, ROW_MAJOR, "the result");
}

static bool read_operands(const char *const *words, int asked, call *c) {
    tw_rows_args *rows = &c->rows;
    switch (c->function) {
    case TW_EVALUATE: rows->expression = words[0]; return true;
    case TW_TAKE:
        return read_operand(words[0], asked, &c->arrays[A], &rows->table) &&
               read_operand(words[1], asked, &c->arrays[B], &rows->indices);
    case TW_PUT:
        return read_table_as_result(words[0], asked, c) &&
               read_operand(words[1], asked, &c->arrays[B], &rows->indices) &&
               read_operand(words[2], asked, &c->arrays[A], &rows->x);
    default:
        return read_operand(words[0], asked, &c->arrays[A], &rows->x) && read_int("k", words[1], &rows->k);
    }
}

bool read_rows(const options *given, int asked, call *c) {
    c->function = asked & EVALUATE ? TW_EVALUATE : asked & TAKE ? TW_TAKE : asked & PUT ? TW_PUT : TW_TOP_K;
    c->rows = (tw_rows_args){.expression2 = given->expression2,
                             .inputs = c->inputs,
                             .input_count = given->input_count,
                             .axis = given->axis ? &c->axis : NULL,
                             .device = c->device,
                             .blueprint = given->blueprint};
    const bool has_second = given->expression2 || asked & TOP_K;
    if (!has_second && (given->output2 || given->type2))
        return FAIL("%s needs --expression2", given->output2 ? "--output2" : "--type2");
    if (given->expression2 && given->output && !given->output2)
        return FAIL("name the second result's file with --output2");
    return (!given->axis || read_int("--axis", given->axis, &c->axis)) &&
           read_operands(given->operands, asked, c) &&
           (asked & PUT || read_result(c, 0, "--type", given->type, given->shape)) &&
           (!has_second || read_result(c, 1, "--type2", given->type2, NULL));
}
