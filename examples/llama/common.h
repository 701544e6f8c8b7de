/* Any failure ends the program with a message, and what it loads lasts until it ends. */
#pragma once
#include <stdio.h>
#include <stdlib.h>

#include <tilewright.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define FAIL(...) (fprintf(stderr, "llama: " __VA_ARGS__), fputc('\n', stderr), exit(1))

/* The rank and shape in a tw_tensor's initializer. */
#define SHAPE(...) .rank = COUNT(((int64_t[]){__VA_ARGS__})), .shape = ((int64_t[]){__VA_ARGS__})

static inline void check(tw_status status) {
    if (status != TW_OK) FAIL("%s", tw_last_error());
}

static inline void *zeros(size_t count, size_t size) {
    void *memory = calloc(count + 1, size);
    if (!memory) FAIL("out of memory");
    return memory;
}
