/* The tilewright command. It exits with 0, or with 1 after a message on stderr. */
#include <errno.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "call.h"
#include "check.h"
#include "help.h"

void complain(const char *format, ...) {
    va_list values;
    va_start(values, format);
    fputs("tilewright: ", stderr);
    vfprintf(stderr, format, values);
    fputc('\n', stderr);
    va_end(values);
}

static bool is(const char *word, const char *text) { return word && strcmp(word, text) == 0; }

static bool no_more(char **words) { return !*words || FAIL("'%s' is one argument too many", *words); }

/* A CUDA device is found without its compiler, so a kernel is compiled to see if that is there too. */
static bool list_devices(void) {
    static const char *const drivers[] = {"cuda", "vulkan", "opencl", "webgpu"};
    tw_device *device;
    for (int i = 0; (device = tw_device_at(i)); i++)
        printf("%-9s %s\n", tw_device_name(device), tw_device_description(device));
    for (size_t i = 0; i < COUNT(drivers); i++) {
        /* With no blocks it is only compiled, which shows whether NVRTC is there. */
        const tw_input nothing = {.name = "y",
                                  .tensor = &(tw_tensor){.type = TW_F32, .rank = 1, .shape = (int64_t[]){0}}};
        tw_kernel_args idle = {.source = "FN void idle(SHARED u8 *shared, tensor y) {}",
                               .name = "idle",
                               .outputs = &nothing,
                               .output_count = 1,
                               .threads = 1};
        if (tw_device_find(drivers[i], &idle.device) != TW_OK || (i == 0 && tw_kernel(&idle) != TW_OK))
            printf("(%s is not available: %s)\n", drivers[i], tw_last_error());
    }
    if (!SUCCEEDS(tw_device_find("best", &device))) return false;
    printf("(best is %s)\n", tw_device_name(device));
    return true;
}

static bool cache(char **words) {
    static const char *const actions[] = {"list", "clear", NULL};
    static const char *const parts[] = {"kernels", "tuning", "all", NULL};
    int clears = false, part = TW_CACHE_ALL - 1;
    if (*words && !read_choice("cache's action", *words++, actions, &clears)) return false;
    if (*words && clears && !read_choice("what to clear", *words++, parts, &part)) return false;
    char *text;
    if (!no_more(words) || (clears && !SUCCEEDS(tw_cache_clear((tw_cache_contents)(part + 1)))) ||
        !SUCCEEDS(tw_cache_describe(&text)))
        return false;
    fputs(text, stdout);
    free(text);
    return true;
}

/* 0 for a word that names none. */
static int operation_named(const char *word) {
    static const char *const names[] = {"matmul", "conv", "evaluate", "take", "put", "top-k"};
    for (size_t i = 0; i < COUNT(names); i++)
        if (is(word, names[i])) return MATMUL << i;
    return 0;
}

static bool with_call(char **words, int verb, bool (*command)(const options *, call *)) {
    const int named = operation_named(*words), asked = verb | (named ? named : MATMUL);
    options given;
    call c;
    if (!read_options(words + (named != 0), asked, &given)) return false;
    const bool ok =
        read_call(&given, asked | (given.output || given.output2 ? SAVE : 0), &c) && command(&given, &c);
    free_call(&c);
    return ok;
}

static bool no_such_command(const char *word) {
    return FAIL("there is no command '%s'; tilewright --help lists them", word);
}

/* `words` may start with a verb. */
static bool help(char **words) {
    if (*words && **words != '-')
        return print_help_of(*words, operation_named(words[1])) || no_such_command(*words);
    print_help(stdout);
    return true;
}

static bool dispatch(char **words) {
    if (!*words) return print_help(stderr), false;
    if (is(*words, "help")) return help(words + 1);
    for (char **word = words; *word && !is(*word, "--"); word++)
        if (is(*word, "--help") || is(*word, "-h")) return help(words);
    if (is(*words, "--version")) return printf("tilewright %s\n", tw_version()) > 0;
    if (is(*words, "devices")) return no_more(words + 1) && list_devices();
    if (is(*words, "check")) return check_devices(words + 1);
    if (operation_named(*words)) return with_call(words, RUN, run_call);
    if (is(*words, "explain")) return with_call(words + 1, EXPLAIN, explain_call);
    if (is(*words, "tune")) return with_call(words + 1, TUNE, tune_call);
    if (is(*words, "cache")) return cache(words + 1);
    return no_such_command(*words);
}

int main(int count, char **words) {
    signal(SIGXFSZ, SIG_IGN); /* so that a write past a size limit fails, and is cleaned up */
    return !(count > 0 && dispatch(words + 1) &&
             ((fflush(stdout) == 0 && !ferror(stdout)) || FAIL("cannot print: %s", strerror(errno))));
}
