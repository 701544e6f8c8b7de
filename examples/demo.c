/* Multiplies two matrices with a fused bias and ReLU, checks the result, and prints the speed.
 *
 *     demo [device]      by default "best": a GPU if there is one, and otherwise the CPU
 */
#define _POSIX_C_SOURCE 200809L
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <tilewright.h>

static void fail(const char *why) {
    fprintf(stderr, "demo: %s\n", why);
    exit(1);
}

static void check(tw_status status) {
    if (status != TW_OK) fail(tw_last_error());
}

static void *allocate(size_t size) {
    void *memory = malloc(size);
    if (!memory) fail("out of memory");
    return memory;
}

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

typedef struct workload {
    int64_t side;
    tw_type type;
} workload;

/* Vulkan's GPUs may be as small as a phone's, and more of their matrix units take f16 than bf16. */
static workload workload_for(const tw_device *device) {
    if (strncmp(tw_device_name(device), "cuda", 4) == 0) return (workload){4096, TW_BF16};
    if (strncmp(tw_device_name(device), "vulkan", 6) == 0) return (workload){2048, TW_F16};
    return (workload){1024, TW_F32};
}

/* Scattered integers from -4 to 3. Their sums are exact in f32, so the check needs no tolerance. */
static int element(uint32_t salt, int64_t index) {
    uint32_t x = ((uint32_t)index + salt * 0x9E3779B9U) * 0x85EBCA6BU;
    x = (x ^ x >> 15) * 0xC2B2AE35U;
    return (int)(x >> 29) - 4;
}

static void fill(tw_device *device, tw_tensor *tensor, uint32_t salt) {
    const size_t count = (size_t)(tensor->shape[0] * (tensor->rank == 2 ? tensor->shape[1] : 1));
    const size_t size = tw_type_size(tensor->type);
    tw_scalar codes[8];
    for (int i = 0; i < 8; i++) check(tw_scalar_from_int(tensor->type, i - 4, &codes[i]));
    char *host = allocate(count * size);
    for (size_t i = 0; i < count; i++)
        memcpy(host + i * size, &codes[element(salt, (int64_t)i) + 4].bits, size);
    check(tw_allocate(device, NULL, count * size, &tensor->data));
    check(tw_upload(device, NULL, tensor->data, 0, host, count * size));
    free(host);
}

enum { SALT_A, SALT_B, SALT_BIAS, SALT_OUT };

/* One element of every row and of every column, against the sum done here and rounded once. */
static void verify(tw_device *device, const tw_tensor *out) {
    const int64_t n = out->shape[0];
    const size_t size = tw_type_size(out->type);
    char *host = allocate((size_t)(n * n) * size);
    check(tw_download(device, NULL, host, out->data, 0, (size_t)(n * n) * size));
    for (int64_t row = 0; row < n; row++) {
        const int64_t column = (row * 389 + 7) % n;
        int sum = element(SALT_BIAS, column);
        for (int64_t k = 0; k < n; k++) sum += element(SALT_A, row * n + k) * element(SALT_B, k * n + column);
        tw_scalar expected;
        check(tw_scalar_from_int(out->type, sum > 0 ? sum : 0, &expected));
        if (memcmp(host + (size_t)(row * n + column) * size, &expected.bits, size) != 0) fail("wrong result");
    }
    free(host);
}

static double seconds_a_call(const tw_args *args) {
    for (int calls = 1;; calls *= 2) {
        const double start = seconds();
        for (int i = 0; i < calls; i++) check(tw_matmul(args));
        check(tw_synchronize(args->device, NULL));
        const double elapsed = seconds() - start;
        if (elapsed > 0.2) return elapsed / calls;
    }
}

int main(int argc, char **argv) {
    tw_device *device;
    check(tw_device_find(argc > 1 ? argv[1] : "best", &device));

    const workload work = workload_for(device);
    const int64_t n = work.side, shape[] = {n, n};
    tw_tensor a = {.type = work.type, .rank = 2, .shape = shape};
    tw_tensor b = a, out = a, bias = {.type = a.type, .rank = 1, .shape = shape};
    tw_tensor *tensors[] = {[SALT_A] = &a, [SALT_B] = &b, [SALT_BIAS] = &bias, [SALT_OUT] = &out};
    for (uint32_t salt = 0; salt < 4; salt++) fill(device, tensors[salt], salt);

    const tw_args args = {
        .a = &a, .b = &b, .out = &out, .bias = &bias, .epilogue = "relu(acc + bias)", .device = device};
    check(tw_matmul(&args));
    verify(device, &out);

    const double time = seconds_a_call(&args);
    printf("%s: %s\n", tw_device_name(device), tw_device_description(device));
    printf("relu(a x b + bias), %d x %d in %s: correct, %.3f ms, %.0f GFLOP/s\n", (int)n, (int)n,
           tw_type_name(a.type), time * 1e3, 2e-9 * (double)(n * n * n) / time);
    for (int i = 0; i < 4; i++) tw_release(device, NULL, tensors[i]->data);
    return 0;
}
