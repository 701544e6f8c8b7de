/* Compiling, loading and launching kernels. */
#include "gpu/opencl/context.h"

#include <pthread.h>
#include <stdlib.h>

#include "gpu/source.h"

enum { MAX_CONTEXT_DEVICES = 64 };

/* A kernel's arguments are part of its state, so one thread at a time sets them and launches. */
typedef struct locked_kernel {
    cl_kernel kernel;
    pthread_mutex_t lock;
} locked_kernel;

static void identify(tw_gpu *gpu, tw_text *target, tw_text *compiler) {
    const tw_opencl_gpu *self = (tw_opencl_gpu *)gpu;
    char platform[1024] = "", driver[1024] = "";
    if (tw_is_inherited(&tw_opencl_vendor)) return;
    tw_cl.clGetPlatformInfo(self->platform, CL_PLATFORM_VERSION, sizeof platform, platform, NULL);
    tw_cl.clGetDeviceInfo(self->id, CL_DRIVER_VERSION, sizeof driver, driver, NULL);
    tw_print(target, "%s %s %s", gpu->device.description, self->options,
             self->keeps_source ? "source" : "binary");
    tw_print(compiler, "%s, driver %s", platform, driver);
}

/* NVIDIA's compiler ignores #line, and counts the lines of the whole source. */
void tw_opencl_mend_log(const char *source, const char *words, tw_text *log) {
    static const char whole[] = "<kernel>:";
    for (char *at; (at = strstr(words, whole)); words = at) {
        tw_append(log, words, (size_t)(at - words));
        tw_print_origin(source, strtol(at + strlen(whole), &at, 10), log);
    }
    tw_print(log, "%s", words);
}

static void fetch_log(const tw_opencl_gpu *self, cl_program program, const char *source, tw_text *log) {
    size_t size = 0;
    if (tw_cl.clGetProgramBuildInfo(program, self->id, CL_PROGRAM_BUILD_LOG, 0, NULL, &size) || !size) return;
    char *words = malloc(size);
    if (!words) log->out_of_memory = true;
    if (words && !tw_cl.clGetProgramBuildInfo(program, self->id, CL_PROGRAM_BUILD_LOG, size, words, NULL))
        tw_opencl_mend_log(source, words, log);
    free(words);
}

/* A program has a binary for each device of its context, of which only ours is built and wanted. */
static tw_status fetch_binary(const tw_opencl_gpu *self, cl_program program, tw_text *binary) {
    cl_device_id ids[MAX_CONTEXT_DEVICES];
    size_t sizes[MAX_CONTEXT_DEVICES];
    char *places[MAX_CONTEXT_DEVICES] = {0};
    unsigned count;
    TW_TRY(TW_CL_GET(clGetProgramInfo, program, CL_PROGRAM_NUM_DEVICES, count));
    TW_TRY(TW_CL_GET(clGetProgramInfo, program, CL_PROGRAM_DEVICES, ids));
    TW_TRY(TW_CL_GET(clGetProgramInfo, program, CL_PROGRAM_BINARY_SIZES, sizes));
    for (unsigned i = 0; i < count; i++)
        if (ids[i] == self->id) places[i] = tw_extend(binary, sizes[i]);
    TW_TRY(tw_text_status(binary));
    return TW_CL(clGetProgramInfo, program, CL_PROGRAM_BINARIES, count * sizeof *places, (void *)places,
                 NULL);
}

static tw_status create_from_source(const tw_opencl_gpu *self, const char *source, cl_program *program) {
    int result;
    *program = tw_cl.clCreateProgramWithSource(self->context, 1, &source, NULL, &result);
    return tw_opencl_check(result, "clCreateProgramWithSource");
}

static tw_status create_from_binary(const tw_opencl_gpu *self, const tw_text *binary, cl_program *program) {
    if (self->keeps_source) return create_from_source(self, binary->data, program);
    const unsigned char *bytes = (const unsigned char *)binary->data;
    int result;
    *program =
        tw_cl.clCreateProgramWithBinary(self->context, 1, &self->id, &binary->size, &bytes, NULL, &result);
    return tw_opencl_check(result, "clCreateProgramWithBinary");
}

static tw_status compile(tw_gpu *gpu, const char *source, const char *entry, tw_text *binary, tw_text *log) {
    (void)entry;
    tw_opencl_gpu *self = (tw_opencl_gpu *)gpu;
    cl_program program;
    TW_TRY(tw_opencl_open(self));
    TW_TRY(create_from_source(self, source, &program));
    tw_status status = TW_CL(clBuildProgram, program, 1, &self->id, self->options, NULL, NULL);
    fetch_log(self, program, source, log);
    if (self->keeps_source)
        tw_print(binary, "%s", source);
    else if (status == TW_OK)
        status = fetch_binary(self, program, binary);
    tw_cl.clReleaseProgram(program);
    return status;
}

static tw_status create_kernel(const tw_opencl_gpu *self, cl_program program, const char *entry,
                               tw_module *module) {
    locked_kernel *made = malloc(sizeof *made);
    if (!made) return tw_fail(TW_ERR_NO_MEMORY, "out of host memory for kernel %s", entry);
    int result;
    *made = (locked_kernel){tw_cl.clCreateKernel(program, entry, &result), PTHREAD_MUTEX_INITIALIZER};
    if (result) {
        free(made);
        return tw_opencl_check(result, "clCreateKernel");
    }
    size_t limit;
    if (!tw_cl.clGetKernelWorkGroupInfo(made->kernel, self->id, CL_KERNEL_WORK_GROUP_SIZE, sizeof limit,
                                        &limit, NULL) &&
        limit > 0 && limit < (size_t)module->max_threads)
        module->max_threads = (int)limit;
    module->function = made;
    return TW_OK;
}

static tw_status load(tw_gpu *gpu, tw_text *binary, const char *entry, tw_module *module) {
    tw_opencl_gpu *self = (tw_opencl_gpu *)gpu;
    TW_TRY(tw_opencl_open(self));
    cl_program program;
    TW_TRY(create_from_binary(self, binary, &program));
    tw_status status = TW_CL(clBuildProgram, program, 1, &self->id, self->options, NULL, NULL);
    if (status == TW_OK) status = create_kernel(self, program, entry, module);
    tw_cl.clReleaseProgram(program); /* the kernel holds it */
    return status;
}

/* `spilled` is NULL, or a buffer that stands for the first argument. */
static tw_status enqueue(cl_command_queue queue, cl_kernel kernel, const tw_launch_shape *shape,
                         const tw_arguments *arguments, cl_mem spilled) {
    const size_t local[3] = {(size_t)shape->threads, 1, 1};
    size_t global[3];
    for (int axis = 0; axis < 3; axis++) global[axis] = (size_t)shape->blocks[axis] * local[axis];
    if (spilled) TW_TRY(TW_CL(clSetKernelArg, kernel, 0, sizeof(cl_mem), (void *)&spilled));
    for (int i = spilled ? 1 : 0; i < arguments->count; i++)
        TW_TRY(TW_CL(clSetKernelArg, kernel, (unsigned)i, arguments->sizes[i], arguments->values[i]));
    return TW_CL(clEnqueueNDRangeKernel, queue, kernel, 3, NULL, global, local, 0, NULL, NULL);
}

static tw_status launch(tw_gpu *gpu, void *function, const tw_launch_shape *shape,
                        const tw_arguments *arguments, void *stream) {
    tw_opencl_gpu *self = (tw_opencl_gpu *)gpu;
    locked_kernel *shared = function;
    cl_command_queue queue;
    TW_TRY(tw_opencl_queue(self, stream, &queue));
    int result = 0;
    cl_mem spilled = NULL;
    if (shape->spills)
        spilled = tw_cl.clCreateBuffer(self->context, CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR,
                                       arguments->sizes[0], arguments->values[0], &result);
    TW_TRY(tw_opencl_check(result, "clCreateBuffer"));
    pthread_mutex_lock(&shared->lock);
    const tw_status status = enqueue(queue, shared->kernel, shape, arguments, spilled);
    pthread_mutex_unlock(&shared->lock);
    if (spilled) tw_cl.clReleaseMemObject(spilled); /* the launch holds it */
    return status;
}

const tw_driver tw_opencl_driver = {.dialect = "opencl",
                                    .can_spill = true,
                                    .identify = identify,
                                    .compile = compile,
                                    .load = load,
                                    .launch = launch};
