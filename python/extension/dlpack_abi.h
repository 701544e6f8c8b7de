/* The part of the DLPack 1.x ABI that the binding reads. A test holds it against the published header. */
#pragma once
#include <stdint.h>

enum { DL_MAJOR_VERSION = 1 };
enum { DL_CPU = 1, DL_CUDA = 2, DL_CUDA_HOST = 3, DL_CUDA_MANAGED = 13 };
enum {
    DL_INT = 0,
    DL_UINT = 1,
    DL_FLOAT = 2,
    DL_BFLOAT = 4,
    DL_BOOL = 6,
    DL_E4M3 = 10,
    DL_E5M2 = 12,
    DL_UE8M0 = 14,
    DL_E2M3 = 15,
    DL_E3M2 = 16,
    DL_E2M1 = 17
};
enum { DL_READ_ONLY = 1, DL_COPIED = 2, DL_PADDED_TO_BYTES = 4 };

typedef struct dl_tensor {
    void *data;
    int32_t device_type, device_id, rank;
    uint8_t code, bits;
    uint16_t lanes;
    const int64_t *shape, *strides;
    uint64_t byte_offset;
} dl_tensor;

/* What a capsule named "dltensor_versioned" holds. One named "dltensor" begins with a dl_tensor. */
typedef struct dl_versioned {
    uint32_t major, minor;
    void *manager, *deleter;
    uint64_t flags;
    dl_tensor tensor;
} dl_versioned;

/* An array type's `__dlpack_c_exchange_api__`. The functions return 0, or set a Python exception. */
typedef struct dl_exchange {
    uint32_t major, minor;
    const struct dl_exchange *older;
    void *allocate, *to_managed, *from_managed;
    int (*describe)(void *object, dl_tensor *tensor); /* may be NULL */
    int (*current_stream)(int32_t device_type, int32_t device_id, void **stream);
} dl_exchange;
