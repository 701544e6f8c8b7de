/* Stored quantized tensors, from C: the calls that take a path, and those that take a header. */
#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#include "temporary.h"
#include "tilewright.h"

enum { SIZE = 3 * 34 };
static const int64_t shape[] = {3, 32};
static char folder[FOLDER_BYTES], path[FOLDER_BYTES + 16];
static _Alignas(16) uint8_t stored[TW_HEADER_SIZE + SIZE];
static uint8_t blocks[SIZE];

static tw_tensor tensor_at(void *data) {
    return (tw_tensor){.data = data, .format = "Q8_0", .rank = 2, .shape = shape, .size = SIZE};
}

static void assert_holds_the_blocks(const tw_tensor *q) {
    assert_string_equal(q->format, "Q8_0");
    assert_memory_equal(q->shape, shape, sizeof shape);
    assert_int_equal(q->size, SIZE);
    assert_memory_equal(q->data, blocks, SIZE);
}

static void assert_loads(void) {
    tw_tensor *loaded;
    assert_int_equal(tw_load_quantized(path, &loaded), TW_OK);
    assert_holds_the_blocks(loaded);
    free(loaded);
}

/* The address stands for one on a device, which the host cannot read. */
static void a_header_is_written_without_reading_the_data(void **state) {
    (void)state;
    const tw_tensor elsewhere = tensor_at((void *)256);
    tw_tensor q;
    assert_int_equal(tw_write_header(&elsewhere, stored), TW_OK);
    memcpy(stored + TW_HEADER_SIZE, blocks, SIZE);
    assert_int_equal(tw_read_header(stored, sizeof stored, &q), TW_OK);
    assert_holds_the_blocks(&q);
    assert_int_equal(tw_write_file(path, stored, TW_HEADER_SIZE, blocks, SIZE), TW_OK);
    assert_loads();
}

static void a_tensor_is_saved_from_any_device(void **state) {
    (void)state;
    for (const char *const *name = (const char *[]){"cpu", "sim:sm_80", NULL}; *name; name++) {
        tw_device *device;
        tw_tensor q = tensor_at(NULL);
        q.offset = 6;
        assert_int_equal(tw_device_find(*name, &device), TW_OK);
        assert_int_equal(tw_save_quantized(path, &q, device, NULL), TW_ERR_ARGUMENT);
        assert_int_equal(tw_allocate(device, NULL, 6 + SIZE, &q.data), TW_OK);
        assert_int_equal(tw_upload(device, NULL, q.data, 6, blocks, SIZE), TW_OK);
        assert_int_equal(unlink(path), 0);
        assert_int_equal(tw_save_quantized(path, &q, device, NULL), TW_OK);
        assert_loads();

        tw_tensor backwards = tensor_at((char *)q.data + 8);
        backwards.offset = -2;
        assert_int_equal(unlink(path), 0);
        assert_int_equal(tw_save_quantized(path, &backwards, device, NULL), TW_OK);
        tw_release(device, NULL, q.data);
        assert_loads();
    }
}

static void both_readers_refuse_damaged_data(void **state) {
    (void)state;
    tw_tensor q = tensor_at(blocks), *loaded;
    assert_int_equal(tw_save_quantized(path, &q, NULL, NULL), TW_OK);
    FILE *file = fopen(path, "rb");
    assert_true(file && fread(stored, 1, sizeof stored, file) == sizeof stored && fclose(file) == 0);
    assert_int_equal(tw_read_header(stored, sizeof stored, &q), TW_OK);
    assert_holds_the_blocks(&q);

    stored[sizeof stored - 1] ^= 1;
    assert_int_equal(tw_read_header(stored, sizeof stored, &q), TW_ERR_FILE);
    assert_int_equal(tw_write_file(path, NULL, 0, stored, sizeof stored), TW_OK);
    assert_true(tw_load_quantized(path, &loaded) == TW_ERR_FILE && errno == 0 && !loaded);
    assert_non_null(strstr(tw_last_error(), path));
    assert_int_equal(unlink(path), 0);
    assert_true(tw_load_quantized(path, &loaded) == TW_ERR_FILE && errno == ENOENT);
}

int main(void) {
    for (int i = 0; i < SIZE; i++) blocks[i] = (uint8_t)(37 * i + 11);
    if (!make_temporary_folder(folder)) return 1;
    snprintf(path, sizeof path, "%s/stored.twq", folder);
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_header_is_written_without_reading_the_data),
                                       cmocka_unit_test(a_tensor_is_saved_from_any_device),
                                       cmocka_unit_test(both_readers_refuse_damaged_data)};
    return cmocka_run_group_tests(tests, NULL, NULL) || rmdir(folder) != 0;
}
