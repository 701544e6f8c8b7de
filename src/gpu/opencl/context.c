#include "gpu/opencl/context.h"

#include <pthread.h>

#include "core/stack.h"

tw_opencl_api tw_cl;

tw_status tw_opencl_check(int result, const char *function) {
    static const struct {
        int result;
        tw_status status;
        const char *meaning;
    } known[] = {
        {CL_MEM_OBJECT_ALLOCATION_FAILURE, TW_ERR_NO_MEMORY, "out of the device's memory"},
        {CL_OUT_OF_HOST_MEMORY, TW_ERR_NO_MEMORY, "out of host memory"},
        {CL_INVALID_BUFFER_SIZE, TW_ERR_NO_MEMORY, "the device has no buffer so large"},
        {CL_COMPILER_NOT_AVAILABLE, TW_ERR_NO_DEVICE, "the driver has no compiler"},
        {CL_BUILD_PROGRAM_FAILURE, TW_ERR_COMPILE, "a kernel did not build"},
        {CL_INVALID_MEM_OBJECT, TW_ERR_ARGUMENT, "a buffer is not a cl_mem"},
        {CL_INVALID_COMMAND_QUEUE, TW_ERR_DEVICE, "the stream is not a queue, or a fault has ended it"},
        {CL_INVALID_WORK_GROUP_SIZE, TW_ERR_DEVICE, "this kernel cannot have so many threads in a block"},
        {CL_OUT_OF_RESOURCES, TW_ERR_DEVICE, "out of registers or shared memory, or a kernel faulted"},
    };
    if (!result) return TW_OK;
    for (size_t i = 0; i < TW_COUNT(known); i++)
        if (known[i].result == result)
            return tw_fail(known[i].status, "OpenCL's %s failed with error %d: %s", function, result,
                           known[i].meaning);
    return tw_fail(TW_ERR_DEVICE, "OpenCL's %s failed with error %d", function, result);
}

static tw_status open_loader(void) {
    void *library = dlopen(TW_OPENCL_LIBRARY, RTLD_NOW);
    const char *lacking =
        library ? tw_find_symbols(library, TW_OPENCL_FUNCTIONS(TW_SYMBOL_NAME), &tw_cl) : dlerror();
    if (!lacking) return TW_OK;
    return tw_fail(TW_ERR_NO_DEVICE,
                   "there is no loader for OpenCL 1.2 (%s): install one, such as Debian's ocl-icd-libopencl1",
                   lacking);
}

tw_vendor tw_opencl_vendor = {.name = "OpenCL", .start = open_loader};

static tw_status create_context_and_queue(void *gpu) {
    tw_opencl_gpu *self = gpu;
    const intptr_t properties[] = {CL_CONTEXT_PLATFORM, (intptr_t)self->platform, 0};
    int result = 0;
    if (!self->context) self->context = tw_cl.clCreateContext(properties, 1, &self->id, NULL, NULL, &result);
    TW_TRY(tw_opencl_check(result, "clCreateContext"));
    self->queue = tw_cl.clCreateCommandQueue(self->context, self->id, 0, &result);
    return tw_opencl_check(result, "clCreateCommandQueue");
}

tw_status tw_opencl_open(tw_opencl_gpu *self) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    TW_TRY(tw_check_not_inherited(&tw_opencl_vendor));
    if (self->queue) return TW_OK;
    pthread_mutex_lock(&lock);
    const tw_status status = self->queue ? TW_OK : tw_on_own_stack(create_context_and_queue, self);
    pthread_mutex_unlock(&lock);
    return status;
}

tw_status tw_opencl_queue(tw_opencl_gpu *self, void *stream, cl_command_queue *queue) {
    TW_TRY(tw_opencl_open(self));
    *queue = stream ? stream : self->queue;
    if (!stream) return TW_OK;
    cl_context context;
    cl_device_id id;
    uint64_t properties;
    TW_TRY(TW_CL_GET(clGetCommandQueueInfo, stream, CL_QUEUE_CONTEXT, context));
    TW_TRY(TW_CL_GET(clGetCommandQueueInfo, stream, CL_QUEUE_DEVICE, id));
    TW_TRY(TW_CL_GET(clGetCommandQueueInfo, stream, CL_QUEUE_PROPERTIES, properties));
    if (context != self->context || id != self->id)
        return tw_fail(
            TW_ERR_ARGUMENT,
            "stream is a queue of another context or device than %s's; tw_device_from_opencl() gives the device for it",
            self->gpu.device.name);
    if (properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE)
        return tw_fail(TW_ERR_ARGUMENT, "stream is an out-of-order queue; it must be in order");
    return TW_OK;
}
