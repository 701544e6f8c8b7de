/* The driver's library and a GPU's primary context, as the files of this folder share them. */
#pragma once
#include "gpu/cuda/api.h"
#include "gpu/driver.h"
#include "gpu/symbols.h"

typedef struct tw_cuda_api {
    TW_CUDA_FUNCTIONS(TW_SYMBOL_POINTER)
} tw_cuda_api;

extern tw_cuda_api tw_cu;

/* Opens and starts the driver, once. `version` is as in 12080. */
tw_status tw_cuda_start(int *version);

typedef struct tw_cuda_gpu {
    tw_gpu gpu;
    int handle, driver_version;
    _Atomic(CUcontext) context; /* retained at first use, since it takes hundreds of megabytes */
} tw_cuda_gpu;

tw_status tw_cuda_failure(CUresult result, const char *function);

static inline tw_status tw_cuda_check(CUresult result, const char *function) {
    return result ? tw_cuda_failure(result, function) : TW_OK;
}
#define TW_CU(function, ...) tw_cuda_check(tw_cu.function(__VA_ARGS__), #function)

/* What tw_cuda_enter() changed in the calling thread. */
typedef struct tw_cuda_visit {
    const tw_cuda_gpu *outer; /* the GPU of the visit that this one lies within */
    bool is_nested, pushed;   /* a nested visit is to that same GPU, and changes nothing */
    unsigned capture_mode;
} tw_cuda_visit;

/* Makes the GPU's context current, and allows loading and allocating while some stream records a graph. */
tw_status tw_cuda_enter(tw_cuda_gpu *cuda, tw_cuda_visit *visit);
/* Puts the thread back as it was, and passes `status` on. */
tw_status tw_cuda_leave(tw_cuda_visit *visit, tw_status status);

/* Entries of tw_driver and tw_device_ops. */
tw_status tw_cuda_load(tw_gpu *gpu, const tw_text *binary, const char *entry, void **function);
tw_status tw_cuda_launch(tw_gpu *gpu, void *function, const tw_launch_shape *shape,
                         const tw_argument *arguments, int count, void *stream);
tw_status tw_cuda_encode_map(tw_gpu *gpu, const tw_map_layout *layout, tw_tensor_map *map);
tw_status tw_cuda_time(tw_device *device, tw_status (*work)(void *context, void *stream), void *context,
                       double *seconds);
