#include "help.h"

#include <string.h>

#include "options.h"

/* clang-format off */
static const struct verb {
    const char *name, *operands;
    int asks; /* 0 if it takes no call */
    const char *help;
} VERBS[] = {
    {"devices", "", 0,
     "Lists the devices and says which is best. For a driver that is missing, it says what to install."},
    {"check", " [--device NAME]", 0,
     "Runs calls whose results are known exactly, on every device or on the one that is named."},
    {"matmul", " A B -o C.npy [options]", RUN | MATMUL,
     "The matrix product, with shapes as in numpy.matmul. Either operand may be quantized.\n"
     "    tilewright matmul f32:1x4096 Q4_K:4096x4096:t --precision fast --time"},
    {"conv", " X W -o Y.npy [options]", RUN | CONV,
     "A convolution or one of its gradients, with PyTorch's shapes.\n"
     "    tilewright conv x.npy w.npy -o y.npy --stride 2 --padding 1"},
    {"evaluate", " EXPR --input NAME=VALUE ... -o Y.npy [options]", RUN | EVALUATE,
     "An expression of the inputs, which may reduce along rows. One that starts with - goes last, after --.\n"
     "    tilewright evaluate 'x * rsqrt(mean(x * x))' --input x=x.npy -o y.npy"},
    {"take", " TABLE INDICES -o Y.npy [options]", RUN | TAKE,
     "The rows of a table that the indices name; -1 gives zeros. The table may be quantized."},
    {"put", " TABLE INDICES ROWS -o NEW_TABLE.npy [options]", RUN | PUT,
     "A copy of a table, in which the rows that the indices name are replaced."},
    {"top-k", " X K -o VALUES.npy --output2 INDICES.npy [options]", RUN | TOP_K,
     "The K largest elements of each row, largest first, and their indices."},
    {"explain", " [OPERATION] OPERANDS [options]", EXPLAIN,
     "Says how an operation would be computed, and why.\n"
     "    tilewright explain bf16:16x4096 bf16:4096x4096:t --device offline:sm_90"},
    {"tune", " [OPERATION] OPERANDS [options]", TUNE,
     "Times the ways to compute an operation, and stores the fastest for later calls in any process.\n"
     "    tilewright tune f32:256x256 f32:256x256 --seconds 1"},
    {"cache", " [list | clear [kernels | tuning]]", 0,
     "Lists the compiled kernels and the tuning results that are stored, or removes them."},
    {"help", " [VERB]", 0,
     "Says what a verb does, and lists its options. So does --help after it."},
};
/* clang-format on */

static const char OPERATIONS[] =
    "An OPERATION is matmul (the default), conv, evaluate, take, put or top-k.\n";

static const char ARRAYS[] =
    "An array is a .npy file. TYPE:FILE names a type that NumPy saves as plain bytes, such as bf16.\n"
    "A quantized array is a .twq file; FILE.twq:t exchanges its last two axes.\n"
    "To explain, tune or only --time, TYPE:SHAPE will do: bf16:4096x4096, with :t or :channels-last after it.\n"
    "So will FORMAT:SHAPE, which is quantized along its last axis, or with :t the one before: Q4_K:4096x1024:t.\n"
    "\n";

void print_help(FILE *to) {
    for (const struct verb *verb = VERBS; verb < VERBS + COUNT(VERBS); verb++)
        fprintf(to, "%-6s tilewright %s%s\n", verb == VERBS ? "usage:" : "", verb->name, verb->operands);
    fprintf(to, "       tilewright --version\n\n%s%s", OPERATIONS, ARRAYS);
    print_options(to, 0);
}

bool print_help_of(const char *name, int operation) {
    const struct verb *verb = VERBS;
    while (strcmp(verb->name, name) != 0)
        if (++verb == VERBS + COUNT(VERBS)) return false;
    printf("usage: tilewright %s%s\n\n%s\n", verb->name, verb->operands, verb->help);
    if (!verb->asks) return true;
    printf("\n%s%s", verb->asks & RUN ? "" : OPERATIONS, ARRAYS);
    print_options(stdout, verb->asks | (verb->asks & RUN ? 0 : operation));
    return true;
}
