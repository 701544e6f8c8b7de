/* The command line, as it was typed. */
#pragma once
#include "array.h"

/* What a command line asks for. Each option says which of these it goes with. */
enum { RUN = 1, EXPLAIN = 2, TUNE = 4 };
enum { MATMUL = 8, CONV = 16, EVALUATE = 32, TAKE = 64, PUT = 128, TOP_K = 256 };
enum { SAVE = 512 }; /* for read_call(): a result is kept, so the operands' values matter */

/* An option that was left out is NULL, and a flag that was given is "". */
typedef struct options {
    const char *operands[3];
    const char *output, *type, *epilogue, *prologue_a, *prologue_b, *precision, *batch_invariant;
    const char *device, *blueprint, *time, *show, *seconds, *threads;
    const char *pass, *shape, *stride, *padding, *dilation, *output_padding, *groups;
    const char *axis, *expression2, *output2, *type2;
    const char *inputs[TW_MAX_INPUTS];
    int input_count;
} options;

/* `words` ends in NULL. `asked` has one of RUN, EXPLAIN and TUNE, and one operation. */
bool read_options(char **words, int asked, options *given);
/* Those that go with all of `asked`. */
void print_options(FILE *to, int asked);

/* `choices` ends in NULL. With no `text`, `*choice` is left as it is. */
bool read_choice(const char *option, const char *text, const char *const *choices, int *choice);
/* A whole number that is not negative, after which `*text` is moved. Says nothing if there is none. */
bool read_count(const char **text, int64_t *value);
