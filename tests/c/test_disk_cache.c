/* The caches of kernels, under a driver whose binaries are their sources. The cache in memory is by device,
 * so a new device meets the disk as a new process would. */
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <time.h>
#include <utime.h>
#ifndef _WIN32
#include <sys/resource.h>
#include <sys/stat.h>
#endif

#include "core/files.h"
#include "drivers/processes.h"
#include "gpu/disk_cache.h"
#include "gpu/module.h"

static struct settings {
    const char *target, *compiler, *text, *entry;
    int refused_loads;
    int company; /* each compile and each load waits until this many are under way */
} now;
static atomic_int compiles, loads;

static void await_company(const atomic_int *arrivals) {
    for (const double start = tw_seconds(); *arrivals < now.company; usleep(100))
        assert_true(tw_seconds() < start + 30);
}

static void identify(tw_gpu *gpu, tw_text *target, tw_text *compiler) {
    (void)gpu;
    tw_print(target, "%s", now.target);
    if (now.compiler) tw_print(compiler, "%s", now.compiler);
}

static tw_status compile(tw_gpu *gpu, const char *source, const char *entry, tw_text *binary, tw_text *log) {
    (void)gpu;
    if (!now.compiler) return tw_fail(TW_ERR_NO_DEVICE, "install a compiler");
    compiles++;
    await_company(&compiles);
    usleep(200); /* so that those who race do meet */
    tw_print(binary, "%s", source);
    tw_print(log, "log of %s", entry);
    return TW_OK;
}

static tw_status load(tw_gpu *gpu, tw_text *binary, const char *entry, tw_module *module) {
    (void)entry;
    loads++;
    await_company(&loads);
    if (now.refused_loads > 0 && now.refused_loads--) return tw_fail(TW_ERR_DEVICE, "refused");
    tw_text source = {0};
    OK(tw_expand_source(gpu, now.text, &source));
    assert_int_equal(binary->size, source.size);
    assert_string_equal(binary->data, source.data);
    free(source.data);
    module->function = gpu;
    return TW_OK;
}

static tw_driver driver = {.identify = identify, .compile = compile, .load = load};

static tw_gpu *new_gpu(void) {
    static tw_gpu gpus[1024];
    static size_t count;
    assert_true(count < TW_COUNT(gpus));
    gpus[count].driver = &driver;
    return &gpus[count++];
}

static void *get_kernel(void *gpu) {
    const tw_module *module;
    OK(tw_get_module(gpu, now.text, now.entry, &module));
    assert_ptr_equal(module->function, gpu);
    assert_string_equal(module->log + strlen("log of "), now.entry);
    return NULL;
}

static int compiles_in_a_new_process(void) {
    compiles = 0;
    get_kernel(new_gpu());
    return compiles;
}

static void assert_compiled_once_and_kept(void) {
    assert_int_equal(compiles_in_a_new_process(), 1);
    assert_int_equal(compiles_in_a_new_process(), 0);
}

static void assert_not_kept(void) {
    for (int i = 0; i < 2; i++) assert_int_equal(compiles_in_a_new_process(), 1);
}

typedef struct path {
    char text[512];
} path;

static path in_cache(const char *name) {
    path joined;
    snprintf(joined.text, sizeof joined.text, "%s/%.200s", cache_folder, name);
    return joined;
}

typedef struct search {
    const char *pattern;
    int count;
    path *last;
} search;

static bool note_match(void *context, const char *name) {
    search *wanted = context;
    const char *pattern = tw_file_name(wanted->pattern), *star = strchr(pattern, '*');
    const size_t head = strcspn(pattern, "*"), tail = star ? strlen(star + 1) : 0, length = strlen(name);
    if (*name == '.' || length < head + tail || strncmp(name, pattern, head) != 0 ||
        (star ? strcmp(name + length - tail, star + 1) != 0 : length != head))
        return true;
    wanted->count++;
    if (wanted->last) {
        *wanted->last = in_cache(wanted->pattern);
        snprintf(tw_file_name(wanted->last->text), 200, "%s", name);
    }
    return true;
}

/* The pattern may have one star, in its last part. */
static int count_files(const char *pattern, path *last) {
    search wanted = {pattern, 0, last};
    path folder = in_cache(pattern);
    *tw_file_name(folder.text) = 0;
    assert_true(tw_list_folder(folder.text, note_match, &wanted));
    return wanted.count;
}

static path make_entry(void) {
    path entry;
    assert_compiled_once_and_kept();
    assert_int_equal(count_files("*", &entry), 1);
    return entry;
}

static void set_age(const char *file, time_t seconds) {
    const time_t then = time(NULL) - seconds;
    assert_int_equal(utime(file, &(struct utimbuf){then, then}), 0);
}

static void make_sparse_file(const char *name, off_t size, time_t age) {
    const int file = creat(in_cache(name).text, 0600);
    assert_true(file >= 0 && ftruncate(file, size) == 0 && close(file) == 0);
    set_age(in_cache(name).text, age);
}

/* ---- Keys ---- */

static void all_that_affects_a_binary_is_in_its_key(void **state) {
    (void)state;
    assert_compiled_once_and_kept();
    const char **parts[] = {&now.target, &now.compiler, &now.text, &now.entry};
    for (size_t i = 0; i < TW_COUNT(parts); i++) {
        const char *before = *parts[i];
        *parts[i] = "another";
        assert_compiled_once_and_kept();
        *parts[i] = before;
        assert_int_equal(compiles_in_a_new_process(), 0);
    }
    now.text = "#include \"dialect.h\"";
    assert_compiled_once_and_kept();
    driver.dialect = "opencl"; /* only what is included changes */
    assert_compiled_once_and_kept();
}

static void with_no_compiler_any_compilers_entry_serves(void **state) {
    (void)state;
    make_entry();
    now.compiler = NULL;
    assert_int_equal(compiles_in_a_new_process(), 0);
    assert_status(tw_get_module(new_gpu(), "another", now.entry, &(const tw_module *){0}), TW_ERR_NO_DEVICE,
                  "install a compiler");
}

/* ---- Damage ---- */

static void an_entry_cut_or_changed_anywhere_is_rebuilt(void **state) {
    (void)state;
    const path entry = make_entry();
    tw_text whole = {0};
    OK(tw_read_file(entry.text, &whole));
    for (size_t at = 0; at < whole.size; at++) {
        assert_int_equal(truncate(entry.text, (off_t)at), 0);
        assert_compiled_once_and_kept();
        whole.data[at] ^= 1;
        OK(tw_publish_file(entry.text, whole.data, whole.size));
        whole.data[at] ^= 1;
        assert_compiled_once_and_kept();
    }
    assert_int_equal(truncate(entry.text, (off_t)whole.size + 1), 0);
    assert_compiled_once_and_kept();
    free(whole.data);
}

static void another_kernels_entry_is_not_taken(void **state) {
    (void)state;
    const path first = make_entry();
    assert_int_equal(rename(first.text, in_cache(".aside").text), 0);
    now.text = "another";
    assert_true(tw_rename_file(in_cache(".aside").text, make_entry().text, false));
    assert_compiled_once_and_kept();
}

static void what_is_not_a_file_is_not_read(void **state) {
    (void)state;
    const path entry = make_entry();
#ifndef _WIN32
    assert_true(unlink(entry.text) == 0 && mkfifo(entry.text, 0600) == 0);
    assert_compiled_once_and_kept();
#endif
    assert_int_equal(unlink(entry.text), 0);
    tw_make_folder(entry.text);
    assert_not_kept();
    assert_int_equal(count_files("*", NULL), 1);
}

static void a_binary_that_the_driver_refuses_is_rebuilt(void **state) {
    (void)state;
    make_entry();
    now.refused_loads = 1;
    assert_compiled_once_and_kept();
    tw_gpu *gpu = new_gpu();
    now.refused_loads = 2;
    assert_status(tw_get_module(gpu, now.text, now.entry, &(const tw_module *){0}), TW_ERR_DEVICE, "refused");
    get_kernel(gpu);
}

/* ---- Folders that will not do ---- */

#ifndef _WIN32 /* which has no fork(), no limit on files and no modes */
static void without_a_folder(void) {
    unsetenv("TILEWRIGHT_CACHE_DIR"), unsetenv("XDG_CACHE_HOME"), unsetenv("HOME");
    assert_not_kept();
    make_sparse_file("file", 0, 0);
    setenv("TILEWRIGHT_CACHE_DIR", in_cache("file/below").text, 1);
    assert_not_kept();
}

/* A limit on the size of files fails a write half way, as a full disk does, or kills the writer there. */
static void write_half(void (*on_limit)(int)) {
    signal(SIGXFSZ, on_limit);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){50, 50});
    assert_not_kept();
}
static void with_a_full_disk(void) { write_half(SIG_IGN); }
static void killed_while_writing(void) { write_half(SIG_DFL); }

static void a_cache_that_cannot_be_written_only_costs_time(void **state) {
    (void)state;
    in_new_process(with_a_full_disk);
    assert_int_equal(count_files("*", NULL), 0);
    in_new_process(without_a_folder);
}

static void a_killed_writers_file_is_ignored_and_later_removed(void **state) {
    (void)state;
    path partial;
    const int outcome = outcome_of(start_process(killed_while_writing));
    assert_true(WIFSIGNALED(outcome) && WTERMSIG(outcome) == SIGXFSZ);
    assert_compiled_once_and_kept();
    assert_int_equal(count_files("*.part", &partial), 1); /* it might still be in use */
    set_age(partial.text, 86400);
    now.text = "another";
    assert_compiled_once_and_kept();
    assert_int_equal(count_files("*.part", NULL), 0);
}

static void the_cache_is_private(void **state) {
    (void)state;
    path entry;
    struct stat info;
    const mode_t mask = umask(0);
    setenv("TILEWRIGHT_CACHE_DIR", in_cache("new").text, 1);
    assert_compiled_once_and_kept();
    umask(mask);
    assert_int_equal(count_files("new/*", &entry), 1);
    assert_true(stat(in_cache("new").text, &info) == 0 && (info.st_mode & 0777) == 0700);
    assert_true(stat(entry.text, &info) == 0 && (info.st_mode & 0777) == 0600);

    assert_int_equal(chmod(entry.text, 0666), 0);
    assert_compiled_once_and_kept();
    assert_int_equal(chmod(in_cache("new").text, 0777), 0);
    assert_not_kept();
}
#endif

/* ---- Size and concurrency ---- */

static void the_entries_used_longest_ago_make_room(void **state) {
    (void)state;
    const path used = make_entry();
    set_age(used.text, 9000);
    assert_int_equal(compiles_in_a_new_process(), 0);
    char names[6][100];
    for (int i = 0; i < 6; i++) {
        snprintf(names[i], sizeof names[i], "%032d-%032d.kernel", i, 0);
        make_sparse_file(names[i], TW_KERNEL_CACHE_BYTES / 4, 1000 * (1 + i * 5 % 6));
    }
    make_sparse_file("the user's.kernel", TW_KERNEL_CACHE_BYTES, 99999);
    make_sparse_file("the user's.part", 1, 99999);
    now.text = "another";
    assert_compiled_once_and_kept();
    for (int i = 0; i < 6; i++) assert_int_equal(count_files(names[i], NULL), i * 5 % 6 < 3);
    assert_int_equal(count_files("the user's.*", NULL), 2);
    assert_int_equal(access(used.text, R_OK), 0);
}

#ifndef _WIN32 /* which has no fork() */
static void get_many_kernels(void) {
    char text[32];
    now.text = text;
    for (int i = 0; i < 20; i++) {
        snprintf(text, sizeof text, "kernel %d", i);
        get_kernel(new_gpu());
    }
}

static void processes_share_a_cache(void **state) {
    (void)state;
    pid_t children[8];
    for (int i = 0; i < 8; i++) children[i] = start_process(get_many_kernels);
    for (int i = 0; i < 8; i++) assert_int_equal(outcome_of(children[i]), 0);
    compiles = 0;
    get_many_kernels();
    assert_int_equal(compiles, 0);
    assert_int_equal(count_files("*", NULL), 20);
}
#endif

static void threads_share_one_compile(void **state) {
    (void)state;
    pthread_t threads[8];
    tw_gpu *gpu = new_gpu();
    for (int i = 0; i < 8; i++) assert_int_equal(pthread_create(&threads[i], NULL, get_kernel, gpu), 0);
    for (int i = 0; i < 8; i++) pthread_join(threads[i], NULL);
    assert_int_equal(compiles, 1);
}

static tw_gpu *shared_gpu;

static void *get_named_kernel(void *entry) {
    const tw_module *module;
    OK(tw_get_module(shared_gpu, now.text, entry, &module));
    assert_string_equal(module->log + strlen("log of "), entry);
    return NULL;
}

static void different_kernels_compile_and_load_side_by_side(void **state) {
    (void)state;
    char *entries[] = {"a", "a", "b", "c", "b", "d"};
    pthread_t threads[TW_COUNT(entries)];
    shared_gpu = new_gpu();
    now.company = 4;
    for (size_t i = 0; i < TW_COUNT(entries); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, get_named_kernel, entries[i]), 0);
    for (size_t i = 0; i < TW_COUNT(entries); i++) pthread_join(threads[i], NULL);
    assert_true(compiles == 4 && loads == 4);
}

#ifndef _WIN32 /* which has no fork() */
static void ask_for_the_same_kernel(void) {
    alarm(10);
    assert_status(tw_get_module(shared_gpu, now.text, "a", &(const tw_module *){0}), TW_ERR_NO_DEVICE,
                  "forked while another thread was compiling");
}

static void a_child_does_not_wait_for_its_parents_compile(void **state) {
    (void)state;
    pthread_t thread;
    shared_gpu = new_gpu();
    now.company = 2;
    assert_int_equal(pthread_create(&thread, NULL, get_named_kernel, "a"), 0);
    while (!compiles) usleep(100);
    const int outcome = outcome_of(start_process(ask_for_the_same_kernel));
    get_named_kernel("b");
    pthread_join(thread, NULL);
    assert_int_equal(outcome, 0);
}
#endif

static int set_up(void **state) {
    now = (struct settings){"target", "compiler", "text", "entry", 0, 0};
    driver.dialect = "cuda";
    compiles = loads = 0;
    return make_cache_folder(state);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, remove_cache_folder)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(all_that_affects_a_binary_is_in_its_key),
        TEST(with_no_compiler_any_compilers_entry_serves),
        TEST(an_entry_cut_or_changed_anywhere_is_rebuilt),
        TEST(another_kernels_entry_is_not_taken),
        TEST(what_is_not_a_file_is_not_read),
        TEST(a_binary_that_the_driver_refuses_is_rebuilt),
        TEST(the_entries_used_longest_ago_make_room),
        TEST(threads_share_one_compile),
        TEST(different_kernels_compile_and_load_side_by_side),
#ifndef _WIN32
        TEST(a_cache_that_cannot_be_written_only_costs_time),
        TEST(a_killed_writers_file_is_ignored_and_later_removed),
        TEST(the_cache_is_private),
        TEST(processes_share_a_cache),
        TEST(a_child_does_not_wait_for_its_parents_compile),
#endif
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
