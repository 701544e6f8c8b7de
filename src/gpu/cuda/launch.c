/* Loading and launching kernels, and the tensor maps that they take. */
#include "gpu/cuda/context.h"
#include "gpu/cuda/nvrtc.h"

/* A kernel must opt in to more than 48 KiB of shared memory and to clusters of more than 8 blocks. */
static tw_status lift_limits(const tw_cuda_gpu *self, CUfunction function) {
    int declared;
    TW_TRY(TW_CU(cuFuncGetAttribute, &declared, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function));
    TW_TRY(TW_CU(cuFuncSetAttribute, function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                 self->gpu.chip.shared_per_block - declared));
    if (self->arch != 90) return TW_OK;
    return TW_CU(cuFuncSetAttribute, function, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1);
}

static tw_status load(tw_gpu *gpu, tw_text *binary, const char *entry, tw_module *kernel) {
    if (((tw_cuda_gpu *)gpu)->is_offline) return TW_OK;
    TW_CUDA_VISIT(gpu);
    CUmodule module;
    TW_TRY(TW_CU(cuModuleLoadData, &module, binary->data));
    tw_status status = TW_CU(cuModuleGetFunction, &kernel->function, module, entry);
    if (status == TW_OK) status = lift_limits((tw_cuda_gpu *)gpu, kernel->function);
    if (status != TW_OK) tw_cu.cuModuleUnload(module);
    return status;
}

static tw_status launch(tw_gpu *gpu, void *function, const tw_launch_shape *shape,
                        const tw_arguments *arguments, void *stream) {
    tw_cu_launch_attribute attributes[2];
    tw_cu_launch_config config = {.block = {(unsigned)shape->threads, 1, 1},
                                  .shared_bytes = (unsigned)shape->shared_bytes,
                                  .stream = stream,
                                  .attributes = attributes};
    for (int axis = 0; axis < 3; axis++) {
        const int limit = axis == 0 ? INT32_MAX : UINT16_MAX;
        if (shape->blocks[axis] > limit)
            return tw_fail(TW_ERR_SHAPE, "a launch has %lld blocks along axis %d; CUDA allows %d",
                           (long long)shape->blocks[axis], axis, limit);
        config.grid[axis] = (unsigned)shape->blocks[axis];
    }
    if (shape->cluster > 1)
        attributes[config.attribute_count++] =
            (tw_cu_launch_attribute){CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, {(unsigned)shape->cluster, 1, 1}};
    if (shape->overlaps && gpu->chip.has_overlapped_launches)
        attributes[config.attribute_count++] =
            (tw_cu_launch_attribute){CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, {1}};

    TW_CUDA_VISIT(gpu);
    const CUresult result = tw_cu.cuLaunchKernelEx(&config, function, (void **)arguments->values, NULL);
    if (result != CUDA_ERROR_INVALID_CLUSTER_SIZE || shape->cluster <= 1 || shape->blocks[0] % shape->cluster)
        return tw_cuda_check(result, "cuLaunchKernelEx");
    tw_cuda_note_refusal((tw_cuda_gpu *)gpu, stream, shape->cluster);
    return tw_fail(TW_ERR_UNSUPPORTED, "the stream's part of %s cannot run clusters of %d blocks",
                   gpu->device.name, shape->cluster);
}

/* By an element's bytes, and by a swizzle's. */
static const uint8_t map_types[] = {[1] = CU_TENSOR_MAP_DATA_TYPE_UINT8,
                                    [2] = CU_TENSOR_MAP_DATA_TYPE_UINT16,
                                    [4] = CU_TENSOR_MAP_DATA_TYPE_UINT32,
                                    [8] = CU_TENSOR_MAP_DATA_TYPE_UINT64};
static const uint8_t map_swizzles[] = {[0] = CU_TENSOR_MAP_SWIZZLE_NONE,
                                       [32] = CU_TENSOR_MAP_SWIZZLE_32B,
                                       [64] = CU_TENSOR_MAP_SWIZZLE_64B,
                                       [128] = CU_TENSOR_MAP_SWIZZLE_128B};

static tw_status encode_map(tw_gpu *gpu, const tw_map_layout *layout, tw_tensor_map *map) {
    TW_CUDA_VISIT(gpu);
    void *address = (char *)layout->address.buffer + layout->address.offset;
    const unsigned type =
        layout->type == TW_TF32 ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32 : map_types[tw_type_size(layout->type)];
    const unsigned swizzle = map_swizzles[layout->swizzle];
    const uint32_t rank = (uint32_t)layout->rank, *box = (const uint32_t *)layout->box;
    const uint64_t *extents = (const uint64_t *)layout->extents,
                   *strides = (const uint64_t *)layout->strides + 1;
    uint32_t steps[5] = {1, 1, 1, 1, 1};
    if (!layout->pixels)
        return TW_CU(cuTensorMapEncodeTiled, map, type, rank, address, extents, strides, box, steps,
                     CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                     CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    for (int axis = 0; axis < layout->rank - 2; axis++) steps[axis + 1] = (uint32_t)layout->steps[axis];
    return TW_CU(cuTensorMapEncodeIm2col, map, type, rank, address, extents, strides, layout->lower,
                 layout->upper, box[0], (uint32_t)layout->pixels, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
                 swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

const tw_driver tw_cuda_driver = {.dialect = "cuda",
                                  .wants_constants = true,
                                  .identify = tw_nvrtc_identify,
                                  .compile = tw_nvrtc_compile,
                                  .load = load,
                                  .launch = launch,
                                  .encode_map = encode_map};
