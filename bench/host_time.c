/* The host's time in one call whose plan is cached: a 4x4 product on the CPU, a 256x256 one elsewhere.
 *
 *     host_time [device]
 */
#define _POSIX_C_SOURCE 200809L
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <tilewright.h>

/* A burst fits in a GPU's launch queue, so no call waits for the device. */
enum { BURST = 256, BURSTS = 101 };

static void check(tw_status status) {
    if (status == TW_OK) return;
    fprintf(stderr, "host_time: %s\n", tw_last_error());
    exit(1);
}

static double nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

static int ascending(const void *left, const void *right) {
    const double x = *(const double *)left, y = *(const double *)right;
    return (x > y) - (x < y);
}

static double median_call(const tw_args *args, const tw_plan *plan) {
    double times[BURSTS];
    for (int burst = 0; burst < BURSTS; burst++) {
        const double start = nanoseconds();
        for (int i = 0; i < BURST; i++) check(plan ? tw_plan_run(plan, args) : tw_matmul(args));
        times[burst] = (nanoseconds() - start) / BURST;
        check(tw_synchronize(args->device, NULL));
    }
    qsort(times, BURSTS, sizeof times[0], ascending);
    return times[BURSTS / 2];
}

int main(int argc, char **argv) {
    static const char zeros[256 * 256 * 2];
    tw_device *device;
    check(tw_device_find(argc > 1 ? argv[1] : "cpu", &device));
    const bool on_cpu = strcmp(tw_device_name(device), "cpu") == 0;
    const int side = on_cpu ? 4 : 256;
    const tw_type type = on_cpu ? TW_F32 : TW_BF16;
    const int64_t shape[] = {side, side};
    const size_t bytes = tw_type_size(type) * side * side;

    tw_tensor tensors[3];
    for (int i = 0; i < 3; i++) {
        tensors[i] = (tw_tensor){.type = type, .rank = 2, .shape = shape};
        check(tw_allocate(device, NULL, bytes, &tensors[i].data));
        check(tw_upload(device, NULL, tensors[i].data, 0, zeros, bytes));
    }
    const tw_args args = {.a = &tensors[0], .b = &tensors[1], .out = &tensors[2], .device = device};
    tw_plan *plan;
    check(tw_plan_create(&args, &plan));
    const double call = median_call(&args, NULL), run = median_call(&args, plan);
    printf("%s, %dx%d %s: tw_matmul %.0f ns, tw_plan_run %.0f ns\n", tw_device_name(device), side, side,
           tw_type_name(type), call, run);

    tw_plan_destroy(plan);
    for (int i = 0; i < 3; i++) tw_release(device, NULL, tensors[i].data);
    return 0;
}
