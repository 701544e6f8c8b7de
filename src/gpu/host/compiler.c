#include "gpu/host/compiler.h"

#include <ctype.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/files.h"

/* ---- Running the compiler ---- */

static const char *command_of(const tw_host_compiler *compiler) {
    const char *command = secure_getenv(compiler->variable);
    return command && *command ? command : compiler->preset;
}

static void print_command(const tw_host_compiler *compiler, const tw_gpu *gpu, tw_text *text) {
    tw_print(text,
             "%s -std=gnu11 -pipe -fPIC -fvisibility=hidden -fno-strict-aliasing -ffp-contract=off "
             "-fno-math-errno -Wno-psabi -Werror=implicit-function-declaration -Werror=int-conversion "
             "-Werror=incompatible-pointer-types -shared ",
             command_of(compiler));
    compiler->print_options(gpu, command_of(compiler), text);
}

void tw_host_identify(const tw_host_compiler *compiler, const tw_gpu *gpu, tw_text *target,
                      tw_text *version) {
    struct utsname host = {0};
    (void)uname(&host);
    tw_print(target, "%s ", host.machine);
    print_command(compiler, gpu, target);
    tw_print(version, "any version");
}

/* `path` is "" unless the file was made. */
static tw_status write_temporary(const char *bytes, size_t size, char path[TW_MAX_PATH]) {
    const char *folder = secure_getenv("TMPDIR");
    if (!folder || !*folder) folder = "/tmp";
    (void)snprintf(path, TW_MAX_PATH, "%s/tilewright-XXXXXX", folder);
    const int file = mkostemp(path, O_CLOEXEC);
    if (file < 0) *path = 0;
    const bool written = file >= 0 && write(file, bytes, size) == (ssize_t)size;
    if (file >= 0 && close(file) == 0 && written) return TW_OK;
    return tw_fail(TW_ERR_FILE, "a kernel's files cannot be written in %s (TMPDIR): %s", folder,
                   strerror(errno));
}

static tw_status run_shell(const tw_host_compiler *compiler, char *const arguments[]) {
    pid_t child;
    int outcome = 0;
    const int error = posix_spawn(&child, "/bin/sh", NULL, NULL, arguments, environ);
    if (error)
        return tw_fail(TW_ERR_DEVICE, "%s cannot start its compiler: %s", compiler->client, strerror(error));
    while (waitpid(child, &outcome, 0) < 0 && errno == EINTR) {
    }
    if (WIFEXITED(outcome) && WEXITSTATUS(outcome) == 127)
        return tw_fail(TW_ERR_NO_DEVICE, "%s needs a C compiler, and cannot run \"%s\" (%s)",
                       compiler->client, command_of(compiler), compiler->variable);
    return outcome ? tw_fail(TW_ERR_COMPILE, "\"%s\" failed", command_of(compiler)) : TW_OK;
}

static tw_status run_compiler(const tw_host_compiler *compiler, const tw_gpu *gpu, const char *options,
                              const char *source, tw_text *output, tw_text *log) {
    enum { SOURCE, OUTPUT, LOG, FILES };
    char paths[FILES][TW_MAX_PATH] = {0};
    tw_text script = tw_format("unset LD_PRELOAD; exec <\"$1\" >\"$3\" 2>&1; exec ");
    print_command(compiler, gpu, &script);
    tw_print(&script, " -x c - -o \"$2\" %s", options);
    tw_status status = tw_text_status(&script);
    for (int i = 0; i < FILES && status == TW_OK; i++)
        status = write_temporary(source, i == SOURCE ? strlen(source) : 0, paths[i]);
    if (status == TW_OK)
        status = run_shell(compiler, (char *[]){"sh", "-c", script.data, "sh", paths[SOURCE], paths[OUTPUT],
                                                paths[LOG], NULL});
    if (status == TW_ERR_COMPILE) (void)tw_read_file(paths[LOG], log);
    if (status == TW_OK) status = tw_read_file(paths[OUTPUT], output);
    for (int i = 0; i < FILES; i++)
        if (*paths[i]) (void)unlink(paths[i]);
    free(script.data);
    return status;
}

/* ---- C cannot call a function whose parameters it does not know, so they are read from its source. ---- */

static bool is_in_name(char c) { return isalnum((unsigned char)c) || c == '_'; }
static const char *skip_spaces(const char *text) { return text + strspn(text, " \t\n"); }

/* The comma or parenthesis that ends an item of a list. */
static const char *end_of_item(const char *text) {
    for (int depth = 0; *text && (depth || (*text != ',' && *text != ')')); text++)
        depth += (*text == '(') - (*text == ')');
    return text;
}

/* A kernel was preprocessed to `tw_marker(threads) name(parameters)`. NULL if there is none of this name. */
static const char *find_parameters(const char *text, const char *entry, const char **threads) {
    static const char marker[] = "tw_marker(";
    while ((text = strstr(text, marker))) {
        *threads = text += sizeof marker - 1;
        text = end_of_item(text);
        if (!*text) break;
        text = skip_spaces(text + 1);
        if (strncmp(text, entry, strlen(entry)) != 0) continue;
        text = skip_spaces(text + strlen(entry));
        if (*text == '(') return skip_spaces(text + 1);
    }
    return NULL;
}

/* With `typedef` before it and another name, a parameter's declaration declares its type. */
static tw_status print_entry(const char *preprocessed, const char *entry, tw_text *source) {
    const char *threads, *at = find_parameters(preprocessed, entry, &threads);
    if (!at) return tw_fail(TW_ERR_COMPILE, "the source has no KERNEL named %s", entry);
    tw_print(source, "\n#line 1 \"the host's call of %s\"\n", entry);
    int count = 0;
    for (const char *end = at; *end && *end != ')'; at = end + 1, count++) {
        const char *last = end = end_of_item(at);
        while (last > at && !is_in_name(last[-1])) last--;
        const char *name = last;
        while (name > at && is_in_name(name[-1])) name--;
        if (name == at) break; /* (void) */
        tw_print(source, "typedef %.*s tw_type%d %.*s;\n", (int)(name - at), at, count, (int)(end - last),
                 last);
    }
    tw_print(source, "TW_ENTRY(");
    for (int i = 0; i < count; i++) tw_print(source, "TW_TAKE(%d) ", i);
    tw_print(source, ", %s(", entry);
    for (int i = 0; i < count; i++) tw_print(source, "%stw_argument%d", i ? ", " : "", i);
    tw_print(source, "), %.*s, %d, ", (int)(end_of_item(threads) - threads), threads, count);
    for (int i = 0; i < count; i++) tw_print(source, "sizeof(tw_type%d), ", i);
    return tw_text_status(tw_print(source, "0)\n"));
}

tw_status tw_host_compile(const tw_host_compiler *compiler, const tw_gpu *gpu, const char *source,
                          const char *entry, tw_text *binary, tw_text *log) {
    tw_text preprocessed = {0}, whole = tw_format("%s", source);
    tw_status status = run_compiler(compiler, gpu, "-E -P '-DKERNEL(threads,resident)=tw_marker(threads)'",
                                    source, &preprocessed, log);
    if (status == TW_OK) status = print_entry(preprocessed.data ? preprocessed.data : "", entry, &whole);
    /* Only now, since GCC's preprocessor alone ignores the #pragma that lifts this for users' code. */
    if (status == TW_OK)
        status = run_compiler(compiler, gpu, "-Werror=undef -lm -lc -lgcc", whole.data, binary, log);
    free(preprocessed.data);
    free(whole.data);
    return status;
}

/* ---- Loading ---- */

tw_status tw_host_load(const tw_host_compiler *compiler, const tw_text *binary, const char *entry,
                       tw_module *module) {
    char path[TW_MAX_PATH];
    const tw_status status = write_temporary(binary->data, binary->size, path);
    void *library = status == TW_OK ? dlopen(path, RTLD_NOW | RTLD_LOCAL) : NULL;
    /* Debuggers and sanitizers read the file. */
    if (*path && !strstr(command_of(compiler), " -g")) (void)unlink(path);
    TW_TRY(status);
    module->function = library ? dlsym(library, "tw_entry") : NULL;
    if (module->function) return TW_OK;
    return tw_fail(TW_ERR_COMPILE, "%s cannot load kernel %s: %s", compiler->client, entry, dlerror());
}
