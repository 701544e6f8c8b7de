/* One call of each kind that takes a device's memory, for tests that make a driver fail. All
 * use host memory. */
#pragma once
#include "tilewright.h"

enum { SIDE = 16, DEPTH = 256 };

static float scene_ones[SIDE * DEPTH], scene_result[SIDE * DEPTH];

#define MATRIX(values, rows, cols)                                                                           \
    &(tw_tensor) {                                                                                           \
        .data = (values), .type = TW_F32, .rank = 2, .shape = (int64_t[]) { rows, cols }                     \
    }
#define PRODUCT(on)                                                                                          \
    .a = MATRIX(scene_ones, SIDE, DEPTH), .b = MATRIX(scene_ones, DEPTH, SIDE),                              \
    .out = MATRIX(scene_result, SIDE, SIDE), .bias = MATRIX(scene_ones, 1, SIDE), .device = (on),            \
    .host_memory = true

static inline tw_status multiply_through_scratch(tw_device *device) {
    return tw_matmul(&(tw_args){PRODUCT(device), .blueprint = "routine=tiled split=2"});
}

static inline tw_status quantize_and_back(tw_device *device) {
    _Alignas(16) static char bytes[2 * SIDE * DEPTH];
    tw_tensor q = {.data = bytes, .rank = 2, .shape = (int64_t[]){SIDE, DEPTH}, .format = "mxfp8"};
    tw_status status = tw_quantized_size(&q, &q.size);
    tw_quantize_args args = {
        .from = MATRIX(scene_ones, SIDE, DEPTH), .to = &q, .device = device, .host_memory = true};
    if (status == TW_OK) status = tw_quantize(&args);
    args.from = &q;
    args.to = MATRIX(scene_result, SIDE, DEPTH);
    return status == TW_OK ? tw_dequantize(&args) : status;
}

static inline bool wants_a_second_trial(void *context, const tw_trial *trial) {
    (void)context;
    return trial->tried < 2;
}

static inline tw_status tune_briefly(tw_device *device) {
    const tw_status status =
        tw_tune(&(tw_args){PRODUCT(device)}, &(tw_tuning){.progress = wants_a_second_trial});
    return status == TW_OK ? tw_cache_clear(TW_CACHE_TUNING) : status;
}

static inline tw_status run_users_kernel(tw_device *device) {
    return tw_kernel(&(tw_kernel_args){
        .source = "FN void f(SHARED u8 *shared, tensor x, tensor y) { store_f32(y, 0, 3 * load_f32(x, 0)); }",
        .name = "f",
        .inputs = &(tw_input){.name = "x", .tensor = MATRIX(scene_ones, 1, 1)},
        .input_count = 1,
        .outputs = &(tw_input){.name = "y", .tensor = MATRIX(scene_result, 1, 1)},
        .output_count = 1,
        .threads = 1,
        .blocks = {1},
        .device = device,
        .host_memory = true});
}

typedef struct scene {
    tw_status (*call)(tw_device *device);
    float first; /* of the result, afterwards */
} scene;

static const scene scenes[] = {
    {run_users_kernel, 3}, {multiply_through_scratch, DEPTH + 1}, {quantize_and_back, 1}, {tune_briefly, 0}};

static inline tw_status play(const scene *chosen, tw_device *device) {
    for (int i = 0; i < SIDE * DEPTH; i++) scene_ones[i] = 1, scene_result[i] = 0;
    return chosen->call(device);
}
