/* What each system must do alike: paths, replacing files, memory that free() releases, and the library's
 * stack. */
#include <errno.h>
#include <math.h>

#include "cache_folder.h"
#include "core/digest.h"
#include "core/stack.h"
#include "tensors.h"

/* No code page has all of these. */
#define FOREIGN "\xc3\xa9\xd0\xb6\xe6\x97\xa5\xf0\x9f\x99\x82"

static char path[TW_MAX_PATH];

static const char *in_folder(const char *name) {
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return path;
}

static void assert_file_holds(const char *bytes, size_t size) {
    tw_text contents = {0};
    assert_ok(tw_read_file(path, &contents));
    assert_int_equal(contents.size, size);
    assert_memory_equal(contents.data, bytes, size);
    free(contents.data);
}

static bool count_entry(void *count, const char *name) {
    if (*name != '.') assert_string_equal(name, FOREIGN), ++*(int *)count;
    return true;
}

/* The C runtime reads it too, so the name is checked by another road. */
static void a_file_is_binary_and_its_path_is_utf8(void **state) {
    (void)state;
    static const char bytes[] = "\n\r\n\x1a\0end";
    assert_ok(tw_write_file(in_folder(FOREIGN), NULL, 0, "old", 3));
    assert_ok(tw_write_file(path, bytes, 2, bytes + 2, sizeof bytes - 2));
    assert_file_holds(bytes, sizeof bytes);
    char again[2 * sizeof bytes];
    FILE *file = fopen(path, "rb");
    assert_true(file && fread(again, 1, sizeof again, file) == sizeof bytes && fclose(file) == 0);
    int count = 0;
    assert_true(tw_list_folder(folder, count_entry, &count));
    assert_int_equal(count, 1);
    assert_true(tw_remove_file(path));
}

/* The partial file takes the start of the name, which Windows and macOS refuse unless it is UTF-8 too. */
static void a_long_name_may_have_a_character_anywhere(void **state) {
    (void)state;
    for (int digits = 190; digits < 200; digits++) {
        char name[256];
        snprintf(name, sizeof name, "%0*d" FOREIGN, digits, 0);
        assert_ok(tw_write_file(in_folder(name), NULL, 0, "new", 3));
        assert_file_holds("new", 3);
        assert_true(tw_remove_file(path));
    }
}

/* Windows refuses, and the others leave the reader with the old file. */
static void a_reader_never_sees_part_of_a_new_file(void **state) {
    (void)state;
    assert_ok(tw_write_file(in_folder(FOREIGN), NULL, 0, "old", 3));
    const int reader = tw_open(path, O_RDONLY);
    const tw_status status = tw_write_file(path, NULL, 0, "newer", 5);
    char seen[8] = "";
    assert_true(tw_read_some(reader, seen, sizeof seen) == 3 && close(reader) == 0);
    assert_string_equal(seen, "old");
    assert_int_equal(status, strcmp(TW_SYSTEM_NAME, "Windows") == 0 ? TW_ERR_FILE : TW_OK);
    assert_file_holds(status ? "old" : "newer", status ? 3 : 5);
    assert_true(tw_remove_file(path));
}

static void failures_have_the_systems_reason(void **state) {
    (void)state;
    assert_true(tw_write_file(in_folder("no/such"), NULL, 0, "", 0) == TW_ERR_FILE && errno == ENOENT);
    assert_true(tw_write_file("", NULL, 0, "", 0) == TW_ERR_FILE && errno == ENOENT);
    assert_true(tw_write_file(folder, NULL, 0, "", 0) == TW_ERR_FILE && errno == EISDIR);
    assert_ok(tw_write_file(strcmp(TW_SYSTEM_NAME, "Windows") == 0 ? "NUL" : "/dev/null", NULL, 0, "x", 1));
}

static void the_cache_may_lie_deep_in_foreign_folders(void **state) {
    (void)state;
    char name[256], inner[TW_MAX_PATH];
    snprintf(name, sizeof name, "%0240d.tuning", 0);
    name[TW_DIGEST_DIGITS] = '-';
    setenv("TILEWRIGHT_CACHE_DIR", in_folder(FOREIGN), 1);
    assert_ok(tw_cache_path("", inner));
    assert_string_equal(inner, path);
    assert_ok(tw_cache_path(name, path));
    assert_true(strlen(path) > 260);
    assert_ok(tw_publish_file(path, "kept", 4));
    assert_file_holds("kept", 4);
    tw_file_info info;
    assert_true(tw_examine_file(path, false, &info) && info.is_regular && info.size == 4);
    assert_in_range(info.modified, time(NULL) - 60, time(NULL) + 60);
    assert_ok(tw_cache_clear(TW_CACHE_ALL));
    assert_true(!tw_examine_file(path, false, &info) && errno == ENOENT);
    assert_int_equal(rmdir(inner), 0);
}

static void what_free_releases_is_aligned_all_the_same(void **state) {
    (void)state;
    static float values[64 * 32];
    static _Alignas(16) char blocks[34];
    tw_tensor *packed, *loaded;
    assert_ok(tw_pack_weights(F32(values, SHAPE(64, 32)), &packed));
    const tw_tensor q = {.data = blocks, .format = "Q8_0", SHAPE(1, 32), .size = sizeof blocks};
    assert_ok(tw_save_quantized(in_folder(FOREIGN), &q, NULL, NULL));
    assert_ok(tw_load_quantized(path, &loaded));
    assert_true((uintptr_t)packed->data % 64 == 0 && (uintptr_t)loaded->data % 256 == 0);
    free(packed), free(loaded);
    assert_true(tw_remove_file(path));
}

__attribute__((noinline)) static void leap(jmp_buf *to) {
    volatile char large[1 << 20];
    large[0] = large[sizeof large - 1] = 1;
    longjmp(*to, large[0]);
}

static tw_status leap_here(void *leaps) {
    jmp_buf back;
    if (setjmp(back) == 0) leap(&back);
    return ++*(int *)leaps, TW_OK;
}

static tw_status leap_on_both(void *leaps) {
    TW_TRY(leap_here(leaps));
    TW_TRY(tw_on_callers_stack(leap_here, leaps));
    return leap_here(leaps);
}

/* On Windows, longjmp() unwinds, and checks each frame against the stack's bounds. */
static void both_stacks_take_large_frames_and_longjmp(void **state) {
    (void)state;
    int leaps = 0;
    assert_ok(tw_on_own_stack(leap_on_both, &leaps));
    assert_ok(leap_here(&leaps));
    assert_int_equal(leaps, 4);
}

/* Some runtimes round twice. The decoders of quantized formats count on once. */
static void fmaf_is_fused(void **state) {
    (void)state;
    volatile float a = 0x1.001p0F, nudge = 0x1p-60F;
    assert_true(fmaf(a, a, nudge) == 0x1.002002p0F && fmaf(a, a, -nudge) == 0x1.002p0F);
}

static void what_needs_a_compiler_runs_or_is_refused_by_name(void **state) {
    (void)state;
    const tw_input y = {.name = "y", .tensor = F32(NULL, SHAPE(0))};
    const tw_status status =
        tw_kernel(&(tw_kernel_args){.source = "FN void idle(SHARED u8 *shared, tensor y) {}",
                                    .name = "idle",
                                    .outputs = &y,
                                    .output_count = 1,
                                    .threads = 1});
    if (TW_HAS_SHELL)
        assert_ok(status);
    else
        assert_fails(status, TW_ERR_UNSUPPORTED,
                     "a kernel on cpu needs a C compiler, which the library cannot start on Windows");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_FOLDER(a_file_is_binary_and_its_path_is_utf8),
        IN_FOLDER(a_long_name_may_have_a_character_anywhere),
        IN_FOLDER(a_reader_never_sees_part_of_a_new_file),
        IN_FOLDER(failures_have_the_systems_reason),
        IN_FOLDER(the_cache_may_lie_deep_in_foreign_folders),
        IN_FOLDER(what_free_releases_is_aligned_all_the_same),
        IN_FOLDER(what_needs_a_compiler_runs_or_is_refused_by_name),
        cmocka_unit_test(both_stacks_take_large_frames_and_longjmp),
        cmocka_unit_test(fmaf_is_fused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
