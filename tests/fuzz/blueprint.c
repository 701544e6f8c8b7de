/* Two bytes choose a device and a product, and the rest is a blueprint. One that is accepted must print a
 * line that gives the same plan again, and on the CPU, where it can run, the right result. */
#include <math.h>

#include "planning.h"

enum { MOST = 1 << 16 };

static const struct {
    tw_type type;
    int rank;
    int64_t a[4], b[4], out[4];
} products[] = {
    {TW_F32, 2, {37, 70}, {70, 45}, {37, 45}},
    {TW_F32, 3, {3, 1, 300}, {3, 300, 33}, {3, 1, 33}},
    {TW_F32, 4, {2, 6, 9, 8}, {5, 6, 3, 3}, {2, 5, 7, 6}},
    {TW_F16, 2, {512, 1024}, {1024, 768}, {512, 768}},
    {TW_BF16, 2, {4, 4096}, {4096, 1000}, {4, 1000}},
    {TW_F16, 4, {2, 64, 9, 8}, {64, 64, 3, 3}, {2, 64, 7, 6}},
    {TW_I8, 2, {100, 256}, {256, 128}, {100, 128}},
    {TW_F64, 2, {65, 33}, {33, 129}, {65, 129}},
};

/* NULL if it is refused. */
static char *planned_blueprint(const tw_args *args) {
    tw_plan *plan;
    char *line;
    const tw_status status = tw_plan_create(args, &plan);
    if (status == TW_ERR_BLUEPRINT || status == TW_ERR_ARGUMENT) return NULL;
    REQUIRE(status == TW_OK);
    REQUIRE(tw_plan_describe(plan, TW_TOPIC_BLUEPRINT, &line) == TW_OK);
    tw_plan_destroy(plan);
    return line;
}

static tw_status run(const tw_args *args) { return args->conv ? tw_conv(args) : tw_matmul(args); }

static void check_result(tw_args args, float *result) {
    static float forced[MOST];
    memset(result, 0xff, sizeof forced);
    REQUIRE(run(&args) == TW_OK);
    memcpy(forced, result, sizeof forced);
    args.blueprint = NULL;
    REQUIRE(run(&args) == TW_OK);
    for (int i = 0; i < MOST / 16; i++)
        REQUIRE(forced[i] == result[i] || (isnan(forced[i]) && isnan(result[i])));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static _Alignas(16) float values[MOST], result[MOST];
    for (int i = 0; values[MOST - 1] == 0; i++) values[i] = (float)(1 + i % 7);
    bytes from = {data, size};
    tw_device *device = choose_device(&from);
    const int which = choose(&from, TW_COUNT(products)), rank = products[which].rank;
    const tw_type type = products[which].type;
    char *text = rest_as_text(from);
    tw_args args = {.a = &(tw_tensor){values, type, rank, .shape = products[which].a},
                    .b = &(tw_tensor){values, type, rank, .shape = products[which].b},
                    .out =
                        &(tw_tensor){result, tw_result_type(type, type), rank, .shape = products[which].out},
                    .conv = rank == 4 ? &(tw_convolution){0} : NULL,
                    .device = device,
                    .blueprint = text};
    char *line = planned_blueprint(&args);
    if (line) {
        if (!device && type == TW_F32) check_result(args, result);
        args.blueprint = line;
        char *again = planned_blueprint(&args);
        REQUIRE(again && strcmp(again, line) == 0);
        free(again);
    }
    free(line);
    free(text);
    return 0;
}
