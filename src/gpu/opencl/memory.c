/* Buffers and queues. */
#include "gpu/opencl/context.h"
#include "gpu/planner/ops.h"

static tw_status allocate(tw_device *device, void *stream, size_t size, void **buffer) {
    tw_opencl_gpu *self = (tw_opencl_gpu *)device;
    cl_command_queue queue;
    TW_TRY(tw_opencl_queue(self, stream, &queue));
    /* NVIDIA's driver takes any size, and fails only when the buffer is first used. */
    if (size > self->memory_bytes)
        return tw_fail(TW_ERR_NO_MEMORY, "%s could not allocate %zu bytes: it has %" PRIu64, device->name,
                       size, self->memory_bytes);
    int result;
    cl_mem made = tw_cl.clCreateBuffer(self->context, CL_MEM_READ_WRITE, size, NULL, &result);
    const tw_status status = tw_opencl_check(result, "clCreateBuffer");
    if (status != TW_OK)
        return tw_fail(status, "%s could not allocate %zu bytes: %s", device->name, size, tw_last_error());
    *buffer = made;
    return TW_OK;
}

/* OpenCL keeps a buffer until the work that uses it has ended. */
static void release(tw_device *device, void *stream, void *buffer) {
    (void)device, (void)stream;
    if (!tw_is_inherited(&tw_opencl_vendor)) tw_cl.clReleaseMemObject(buffer);
}

static tw_status upload(tw_device *device, void *stream, tw_address to, const void *from, size_t size) {
    cl_command_queue queue;
    TW_TRY(tw_opencl_queue((tw_opencl_gpu *)device, stream, &queue));
    TW_TRY(TW_CL(clEnqueueWriteBuffer, queue, to.buffer, true, (size_t)to.offset, size, from, 0, NULL, NULL));
    /* A blocking write only promises that `from` has been read. */
    return TW_CL(clFinish, queue);
}

static tw_status download(tw_device *device, void *stream, void *to, tw_address from, size_t size) {
    cl_command_queue queue;
    TW_TRY(tw_opencl_queue((tw_opencl_gpu *)device, stream, &queue));
    return TW_CL(clEnqueueReadBuffer, queue, from.buffer, true, (size_t)from.offset, size, to, 0, NULL, NULL);
}

static tw_status synchronize(tw_device *device, void *stream) {
    cl_command_queue queue;
    TW_TRY(tw_opencl_queue((tw_opencl_gpu *)device, stream, &queue));
    return TW_CL(clFinish, queue);
}

static tw_status resolve(tw_device *device, tw_address *address, size_t *size, tw_access *forbidden) {
    cl_context context;
    cl_mem parent;
    size_t origin;
    uint64_t flags;
    TW_TRY(tw_check_not_inherited(&tw_opencl_vendor));
    TW_TRY(TW_CL_GET(clGetMemObjectInfo, address->buffer, CL_MEM_CONTEXT, context));
    if (context != ((tw_opencl_gpu *)device)->context)
        return tw_fail(
            TW_ERR_ARGUMENT,
            "the buffer is of another context than %s's; tw_device_from_opencl() gives the device for it",
            device->name);
    TW_TRY(TW_CL_GET(clGetMemObjectInfo, address->buffer, CL_MEM_ASSOCIATED_MEMOBJECT, parent));
    TW_TRY(TW_CL_GET(clGetMemObjectInfo, address->buffer, CL_MEM_SIZE, *size));
    TW_TRY(TW_CL_GET(clGetMemObjectInfo, address->buffer, CL_MEM_FLAGS, flags));
    *forbidden = flags & CL_MEM_READ_ONLY    ? TW_WRITING
                 : flags & CL_MEM_WRITE_ONLY ? TW_READING
                                             : TW_NO_ACCESS;
    if (!parent) return TW_OK;
    TW_TRY(TW_CL_GET(clGetMemObjectInfo, address->buffer, CL_MEM_OFFSET, origin));
    *address = (tw_address){parent, address->offset + (int64_t)origin};
    *size += origin; /* a tensor must end within the sub-buffer */
    return TW_OK;
}

const tw_device_ops tw_opencl_ops = {
    TW_GPU_OPS,       .run = tw_gpu_run,    .allocate = allocate,       .release = release,
    .upload = upload, .download = download, .synchronize = synchronize, .resolve = resolve,
};
