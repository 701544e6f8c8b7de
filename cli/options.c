#include "options.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum {
    ANY_VERB = RUN | EXPLAIN | TUNE,
    ANY_PRODUCT = MATMUL | CONV,
    ANY_OPERATION = ANY_PRODUCT | EVALUATE | TAKE | PUT | TOP_K,
    PRODUCTS = ANY_VERB | ANY_PRODUCT,
    ALWAYS = ANY_VERB | ANY_OPERATION,
};

#define AT(member) offsetof(options, member)

/* clang-format off */
static const struct option {
    const char *name, *value; /* a flag takes no value */
    size_t offset;
    int goes_with;
    const char *help;
} OPTIONS[] = {
    {"--output",          "FILE",       AT(output),          RUN | ANY_OPERATION,           "where the result goes; -o for short"},
    {"--type",            "TYPE",       AT(type),            ALWAYS - PUT,                  "the result's type, such as f16 or i32"},
    {"--epilogue",        "EXPR",       AT(epilogue),        PRODUCTS,                      "such as 'gelu(acc + bias) * s'"},
    {"--input",           "NAME=VALUE", AT(inputs),          PRODUCTS | EVALUATE,           "an array or a number for the expressions; may be repeated"},
    {"--prologue-a",      "EXPR",       AT(prologue_a),      ANY_VERB | MATMUL,             "matmul: applied to each element, a, of the first operand"},
    {"--prologue-b",      "EXPR",       AT(prologue_b),      ANY_VERB | MATMUL,             "matmul: applied to each element, b, of the second"},
    {"--precision",       "NAME",       AT(precision),       PRODUCTS,                      "exact (the default), split, tf32 or fast"},
    {"--batch-invariant", NULL,         AT(batch_invariant), PRODUCTS,                      "a row's bits do not depend on the other rows"},
    {"--device",          "NAME",       AT(device),          ALWAYS,                        "cpu (the default), best, cuda:0, vulkan:0, opencl:0, webgpu:0, sim:sm_90, ..."},
    {"--threads",         "N",          AT(threads),         ALWAYS,                        "the most that the CPU may use"},
    {"--blueprint",       "KEYS",       AT(blueprint),       RUN | EXPLAIN | ANY_OPERATION, "'key=value ...': forces how the result is computed"},
    {"--time",            NULL,         AT(time),            RUN | ANY_OPERATION,           "repeats the call, and prints its time"},
    {"--show",            "TOPIC",      AT(show),            EXPLAIN | ANY_OPERATION,       "explain: blueprint, explanation (the default), candidates, source or log"},
    {"--seconds",         "N",          AT(seconds),         TUNE | ANY_OPERATION,          "tune: the time that it may take"},
    {"--pass",            "NAME",       AT(pass),            ANY_VERB | CONV,               "conv: forward (the default), transposed, backward-data or backward-weight"},
    {"--shape",           "SHAPE",      AT(shape),           ANY_VERB | CONV | EVALUATE,    "the result's, in a backward pass of conv or a fill, such as 8x3x224x224"},
    {"--stride",          "N[,N]",      AT(stride),          ANY_VERB | CONV,               "conv: for all spatial axes, or for each"},
    {"--dilation",        "N[,N]",      AT(dilation),        ANY_VERB | CONV,               "conv: as --stride"},
    {"--padding",         "N[,N]",      AT(padding),         ANY_VERB | CONV,               "conv: as --stride, or same or valid; an N may be BEFORE:AFTER"},
    {"--output-padding",  "N[,N]",      AT(output_padding),  ANY_VERB | CONV,               "conv: for the transposed pass"},
    {"--groups",          "N",          AT(groups),          ANY_VERB | CONV,               "conv: how many groups the channels form"},
    {"--axis",            "N",          AT(axis),            ANY_VERB | EVALUATE | TOP_K,   "evaluate, top-k: along which rows lie; by default -1, the last"},
    {"--expression2",     "EXPR",       AT(expression2),     ANY_VERB | EVALUATE,           "evaluate: that of a second result"},
    {"--output2",         "FILE",       AT(output2),         RUN | EVALUATE | TOP_K,        "where the second result goes; of top-k, the indices"},
    {"--type2",           "TYPE",       AT(type2),           ANY_VERB | EVALUATE | TOP_K,   "its type"},
};
/* clang-format on */

void print_options(FILE *to, int asked) {
    for (const struct option *option = OPTIONS; option < OPTIONS + COUNT(OPTIONS); option++)
        if ((option->goes_with & asked) == asked)
            fprintf(to, "  %s %-*s %s\n", option->name, 19 - (int)strlen(option->name),
                    option->value ? option->value : "", option->help);
}

static const struct option *find_option(const char *name, size_t length) {
    if (length == 2 && name[1] == 'o') return &OPTIONS[0];
    for (const struct option *option = OPTIONS; option < OPTIONS + COUNT(OPTIONS); option++)
        if (strlen(option->name) == length && strncmp(option->name, name, length) == 0) return option;
    return NULL;
}

static bool store(options *given, const struct option *option, const char *value) {
    const char **field = (const char **)((char *)given + option->offset);
    if (field == given->inputs) {
        if (given->input_count == TW_MAX_INPUTS) return FAIL("there may be at most %d inputs", TW_MAX_INPUTS);
        field += given->input_count++;
    }
    if (*field) return FAIL("%s is given twice", option->name);
    *field = value;
    return true;
}

/* Reads "--name value" or "--name=value", and leaves `*words` at the last word that it used. */
static bool read_option(char ***words, int asked, options *given) {
    const char *word = **words;
    const size_t length = strcspn(word, "=");
    const struct option *option = find_option(word, length);
    if (!option) return FAIL("there is no option %.*s; tilewright --help lists them", (int)length, word);
    if ((option->goes_with & asked) != asked) return FAIL("%s does not go with this command", option->name);
    if (!option->value)
        return word[length] ? FAIL("%s takes no value", option->name) : store(given, option, "");
    const char *value = word[length] ? word + length + 1 : *++*words;
    return value ? store(given, option, value) : FAIL("%s needs a value: %s", option->name, option->value);
}

bool read_options(char **words, int asked, options *given) {
    *given = (options){0};
    static const char *const operands[] = {"no operands", "one operand", "two operands", "three operands"};
    const int wanted = asked & EVALUATE ? 1 : asked & PUT ? 3 : 2;
    int count = 0;
    for (bool options_ended = false; *words; words++) {
        if (options_ended || (*words)[0] != '-') {
            if (count == wanted)
                return FAIL("this command takes %s, so '%s' is one too many", operands[wanted], *words);
            given->operands[count++] = *words;
        } else if (strcmp(*words, "--") == 0) {
            options_ended = true;
        } else if (!read_option(&words, asked, given)) {
            return false;
        }
    }
    if (count < wanted)
        return FAIL("this command takes %s, and was given %s", operands[wanted], operands[count]);
    return !(asked & RUN) || given->output || given->output2 || given->time ||
           FAIL("name the result's file with -o");
}

bool read_choice(const char *option, const char *text, const char *const *choices, int *choice) {
    if (!text) return true;
    char known[128] = "";
    for (*choice = 0; choices[*choice]; ++*choice) {
        if (strcmp(text, choices[*choice]) == 0) return true;
        snprintf(known + strlen(known), sizeof known - strlen(known), " %s", choices[*choice]);
    }
    return FAIL("%s is '%s'; it must be one of:%s", option, text, known);
}

bool read_count(const char **text, int64_t *value) {
    if (!isdigit((unsigned char)**text)) return false;
    char *end;
    errno = 0;
    *value = strtoll(*text, &end, 10);
    *text = end;
    return errno == 0;
}
