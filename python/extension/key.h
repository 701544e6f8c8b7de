/* A list of values as bytes, to look them up in a dict. These return false if the key is full. */
#pragma once
#include "binding.h"

typedef struct tw_py_key {
    int count;
    uint64_t words[256];
} tw_py_key;

static inline bool tw_py_add_bytes(tw_py_key *to, const void *bytes, size_t size) {
    const size_t count = (size + sizeof *to->words - 1) / sizeof *to->words;
    if (count > COUNT(to->words) - (size_t)to->count) return false;
    if (count == 0) return true;
    to->words[to->count + count - 1] = 0;
    memcpy(&to->words[to->count], bytes, size);
    to->count += (int)count;
    return true;
}

/* Each value begins with its kind, below 256, and its length, so that no two lists have the same words. */
static inline bool tw_py_add_head(tw_py_key *to, int kind, Py_ssize_t length) {
    return tw_py_add_bytes(to, &(uint64_t){(uint64_t)length << 8 | (uint64_t)kind}, sizeof(uint64_t));
}

static inline bool tw_py_add_value(tw_py_key *to, int kind, const void *bytes, Py_ssize_t size) {
    return tw_py_add_head(to, kind, size) && tw_py_add_bytes(to, bytes, (size_t)size);
}

static inline PyObject *tw_py_key_bytes(const tw_py_key *key) {
    return PyBytes_FromStringAndSize((const char *)key->words, key->count * (Py_ssize_t)sizeof *key->words);
}
