/* What the fuzzers of calls share: bytes as choices, and GPUs that plan in full but compile nothing. */
#pragma once
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpu/cuda/context.h"
#include "gpu/devices.h"

#define REQUIRE(condition)                                                                                   \
    do {                                                                                                     \
        if (condition) break;                                                                                \
        fprintf(stderr, "%s is false; the last error was: %s\n", #condition, tw_last_error());               \
        abort();                                                                                             \
    } while (0)

typedef struct bytes {
    const uint8_t *data;
    size_t size;
} bytes;

/* Below `count`; 0 once the bytes run out. */
static inline int choose(bytes *from, size_t count) {
    if (from->size == 0) return 0;
    from->size--;
    return (int)(*from->data++ % count);
}

/* The bytes that are left, as a string to free. */
static inline char *rest_as_text(bytes from) {
    tw_text text = {0};
    tw_append(&text, from.data, from.size);
    REQUIRE(text.data);
    return text.data;
}

static tw_status compile_nothing(tw_gpu *gpu, const char *source, const char *entry, tw_text *binary,
                                 tw_text *log) {
    (void)gpu, (void)source, (void)entry, (void)binary, (void)log;
    return TW_OK;
}

static tw_status load_nothing(tw_gpu *gpu, tw_text *binary, const char *entry, tw_module *module) {
    (void)gpu, (void)binary, (void)entry, (void)module;
    return TW_OK;
}

/* NULL, for the CPU, or one of those GPUs. */
static inline tw_device *choose_device(bytes *from) {
    static const tw_driver driver = {.dialect = "cuda", .compile = compile_nothing, .load = load_nothing};
    static const int archs[] = {0, 75, 80, 90};
    static tw_cuda_gpu gpus[TW_COUNT(archs)];
    const int which = choose(from, TW_COUNT(archs));
    if (which == 0) return NULL;
    tw_device *offline;
    REQUIRE(tw_offline_device(archs[which], &offline) == TW_OK);
    gpus[which] = *(tw_cuda_gpu *)offline;
    gpus[which].gpu.driver = &driver;
    return &gpus[which].gpu.device;
}
