/* tw_place_weights() and tw_fastest_type(), on the CPU and on simulated GPUs. */
#include "plain_device.h"

enum { ROWS = 70, COLS = 256, SIZE = ROWS * COLS / 32 * 34 };
static const int64_t shape[] = {ROWS, COLS};
static _Alignas(16) uint8_t blocks[SIZE];

static tw_device *find(const char *name) {
    tw_device *device;
    assert_int_equal(tw_device_find(name, &device), TW_OK);
    return device;
}

static tw_tensor quantized_weights(void) {
    for (int i = 0; i < SIZE; i++) blocks[i] = (uint8_t)(i % 34 == 1 ? 0x3C : i * 7);
    return (tw_tensor){blocks, .rank = 2, .shape = shape, .format = "Q8_0", .size = SIZE};
}

static void assert_same_values(tw_device *device, const tw_tensor *placed) {
    static float wanted[ROWS][COLS], got[ROWS][COLS];
    const tw_tensor original = quantized_weights();
    tw_tensor values = {wanted, TW_F32, 2, shape};
    assert_int_equal(tw_dequantize(&(tw_quantize_args){&original, &values}), TW_OK);
    assert_int_equal(tw_allocate(device, NULL, sizeof got, &values.data), TW_OK);
    assert_int_equal(tw_dequantize(&(tw_quantize_args){placed, &values, .device = device}), TW_OK);
    assert_int_equal(tw_download(device, NULL, got, values.data, 0, sizeof got), TW_OK);
    assert_memory_equal(got, wanted, sizeof got);
    tw_release(device, NULL, values.data);
}

static void the_cpu_copies_nothing(void **state) {
    (void)state;
    char format[TW_FORMAT_SIZE];
    tw_tensor weights = quantized_weights(), vector = {blocks, TW_F32, 1, shape, .offset = 8};
    assert_int_equal(tw_place_weights(NULL, NULL, &weights, format), TW_OK);
    assert_int_equal(tw_place_weights(NULL, NULL, &vector, NULL), TW_OK);
    assert_true(weights.data == blocks && weights.size == SIZE && vector.data == blocks &&
                vector.offset == 8);
    assert_string_equal(weights.format, "Q8_0");
}

static void each_device_gets_its_own_order(void **state) {
    (void)state;
    skip_without_a_simulator();
    static const char *const cases[][2] = {{"sim:generic", "Q8_0"}, {"sim:sm_90", "Q8_0 order=tiles"}};
    char format[TW_FORMAT_SIZE];
    for (size_t i = 0; i < TW_COUNT(cases); i++) {
        tw_device *device = find(cases[i][0]);
        tw_tensor weights = quantized_weights();
        assert_int_equal(tw_place_weights(device, NULL, &weights, format), TW_OK);
        assert_true(weights.data != blocks && weights.format == format);
        assert_string_equal(format, cases[i][1]);
        assert_same_values(device, &weights);
        tw_release(device, NULL, weights.data);
    }
}

static void the_cpu_takes_tiles_back_to_rows(void **state) {
    (void)state;
    char format[TW_FORMAT_SIZE] = "Q8_0 order=tiles";
    const tw_tensor original = quantized_weights();
    tw_tensor tiles = {.rank = 2, .shape = shape, .format = format};
    assert_int_equal(tw_quantized_size(&tiles, &tiles.size), TW_OK);
    assert_int_equal(tw_allocate(NULL, NULL, tiles.size, &tiles.data), TW_OK);
    assert_int_equal(tw_quantize(&(tw_quantize_args){&original, &tiles}), TW_OK);
    tw_tensor weights = tiles;
    assert_int_equal(tw_place_weights(NULL, NULL, &weights, format), TW_OK);
    assert_string_equal(weights.format, "Q8_0");
    assert_int_equal(weights.size, SIZE);
    assert_memory_equal(weights.data, blocks, SIZE);
    tw_release(NULL, NULL, weights.data), tw_release(NULL, NULL, tiles.data);
}

static void a_view_keeps_its_strides(void **state) {
    (void)state;
    tw_device *device = find("sim:generic");
    float values[] = {0, 1, 2, 3, 4, 5}, first, last;
    tw_tensor view = {values, TW_F32, 1, (int64_t[]){3}, (int64_t[]){-2}, 5 * sizeof(float)};
    assert_int_equal(tw_place_weights(device, NULL, &view, NULL), TW_OK);
    assert_int_equal(tw_download(device, NULL, &first, view.data, view.offset, sizeof first), TW_OK);
    assert_int_equal(tw_download(device, NULL, &last, view.data, view.offset - 16, sizeof last), TW_OK);
    assert_true(first == 5 && last == 1);
    tw_release(device, NULL, view.data);
}

static void activations_are_bf16_beside_tiles_alone(void **state) {
    (void)state;
    assert_int_equal(tw_fastest_type(find("sim:sm_90"), "Q4_K"), TW_BF16);
    assert_int_equal(tw_fastest_type(find("sim:sm_90"), NULL), TW_F32);
    assert_int_equal(tw_fastest_type(find("sim:sm_90"), "Q9"), TW_F32);
    assert_int_equal(tw_fastest_type(find("sim:generic"), "Q4_K"), TW_F32);
    assert_int_equal(tw_fastest_type(NULL, "Q4_K"), TW_F32);
}

static void a_refusal_changes_nothing(void **state) {
    (void)state;
    char format[TW_FORMAT_SIZE];
    tw_tensor weights = quantized_weights();
    assert_int_equal(tw_place_weights(NULL, NULL, NULL, format), TW_ERR_ARGUMENT);
    assert_int_equal(tw_place_weights(NULL, NULL, &weights, NULL), TW_ERR_ARGUMENT);
    assert_int_not_equal(tw_place_weights(find("offline:sm_90"), NULL, &weights, format), TW_OK);
    weights.size--;
    assert_int_equal(tw_place_weights(find("sim:sm_90"), NULL, &weights, format), TW_ERR_SHAPE);
    assert_true(weights.data == blocks && weights.format != format);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_cpu_copies_nothing),
                                       cmocka_unit_test(each_device_gets_its_own_order),
                                       cmocka_unit_test(the_cpu_takes_tiles_back_to_rows),
                                       cmocka_unit_test(a_view_keeps_its_strides),
                                       cmocka_unit_test(activations_are_bf16_beside_tiles_alone),
                                       cmocka_unit_test(a_refusal_changes_nothing)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
