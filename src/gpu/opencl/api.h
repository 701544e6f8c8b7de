/* The part of OpenCL 1.2's API that is used. tests/c/drivers/vendor_headers.c includes Khronos's header
 * first, and so holds all of this against it. */
#pragma once
#include <stddef.h>
#include <stdint.h>

#define TW_OPENCL_CONSTANTS(X)                                                                               \
    X(CL_COMPILER_NOT_AVAILABLE, -3)                                                                         \
    X(CL_MEM_OBJECT_ALLOCATION_FAILURE, -4)                                                                  \
    X(CL_OUT_OF_RESOURCES, -5)                                                                               \
    X(CL_OUT_OF_HOST_MEMORY, -6)                                                                             \
    X(CL_BUILD_PROGRAM_FAILURE, -11)                                                                         \
    X(CL_INVALID_COMMAND_QUEUE, -36)                                                                         \
    X(CL_INVALID_MEM_OBJECT, -38)                                                                            \
    X(CL_INVALID_WORK_GROUP_SIZE, -54)                                                                       \
    X(CL_INVALID_BUFFER_SIZE, -61)                                                                           \
    X(CL_PLATFORM_VERSION, 0x0901)                                                                           \
    X(CL_DEVICE_TYPE, 0x1000)                                                                                \
    X(CL_DEVICE_TYPE_CPU, 2)                                                                                 \
    X(CL_DEVICE_TYPE_GPU, 4)                                                                                 \
    X(CL_DEVICE_TYPE_ACCELERATOR, 8)                                                                         \
    X(CL_DEVICE_MAX_COMPUTE_UNITS, 0x1002)                                                                   \
    X(CL_DEVICE_MAX_WORK_GROUP_SIZE, 0x1004)                                                                 \
    X(CL_DEVICE_MAX_WORK_ITEM_SIZES, 0x1005)                                                                 \
    X(CL_DEVICE_MAX_CLOCK_FREQUENCY, 0x100C)                                                                 \
    X(CL_DEVICE_MAX_PARAMETER_SIZE, 0x1017)                                                                  \
    X(CL_DEVICE_SINGLE_FP_CONFIG, 0x101B)                                                                    \
    X(CL_DEVICE_GLOBAL_MEM_CACHE_SIZE, 0x101E)                                                               \
    X(CL_DEVICE_GLOBAL_MEM_SIZE, 0x101F)                                                                     \
    X(CL_DEVICE_LOCAL_MEM_SIZE, 0x1023)                                                                      \
    X(CL_DEVICE_ENDIAN_LITTLE, 0x1026)                                                                       \
    X(CL_DEVICE_NAME, 0x102B)                                                                                \
    X(CL_DRIVER_VERSION, 0x102D)                                                                             \
    X(CL_DEVICE_VERSION, 0x102F)                                                                             \
    X(CL_DEVICE_PLATFORM, 0x1031)                                                                            \
    X(CL_DEVICE_DOUBLE_FP_CONFIG, 0x1032)                                                                    \
    X(CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT, 128)                                                              \
    X(CL_CONTEXT_PLATFORM, 0x1084)                                                                           \
    X(CL_QUEUE_CONTEXT, 0x1090)                                                                              \
    X(CL_QUEUE_DEVICE, 0x1091)                                                                               \
    X(CL_QUEUE_PROPERTIES, 0x1093)                                                                           \
    X(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, 1)                                                             \
    X(CL_MEM_READ_WRITE, 1)                                                                                  \
    X(CL_MEM_WRITE_ONLY, 2)                                                                                  \
    X(CL_MEM_READ_ONLY, 4)                                                                                   \
    X(CL_MEM_COPY_HOST_PTR, 32)                                                                              \
    X(CL_MEM_FLAGS, 0x1101)                                                                                  \
    X(CL_MEM_SIZE, 0x1102)                                                                                   \
    X(CL_MEM_CONTEXT, 0x1106)                                                                                \
    X(CL_MEM_ASSOCIATED_MEMOBJECT, 0x1107)                                                                   \
    X(CL_MEM_OFFSET, 0x1108)                                                                                 \
    X(CL_PROGRAM_NUM_DEVICES, 0x1162)                                                                        \
    X(CL_PROGRAM_DEVICES, 0x1163)                                                                            \
    X(CL_PROGRAM_BINARY_SIZES, 0x1165)                                                                       \
    X(CL_PROGRAM_BINARIES, 0x1166)                                                                           \
    X(CL_PROGRAM_BUILD_LOG, 0x1183)                                                                          \
    X(CL_KERNEL_WORK_GROUP_SIZE, 0x11B0)

#ifndef CL_VERSION_1_2
#define TW_OPENCL_CONSTANT(name, value) name = (value),
enum { TW_OPENCL_CONSTANTS(TW_OPENCL_CONSTANT) };

typedef void *cl_platform_id, *cl_device_id, *cl_context, *cl_command_queue, *cl_mem, *cl_program, *cl_kernel,
    *cl_event;
#endif

/* Khronos's integer types are spelled as what they are. */
#define TW_OPENCL_FUNCTIONS(X)                                                                               \
    X(int, clGetPlatformIDs, (unsigned, cl_platform_id *, unsigned *))                                       \
    X(int, clGetPlatformInfo, (cl_platform_id, unsigned, size_t, void *, size_t *))                          \
    X(int, clGetDeviceIDs, (cl_platform_id, uint64_t, unsigned, cl_device_id *, unsigned *))                 \
    X(int, clGetDeviceInfo, (cl_device_id, unsigned, size_t, void *, size_t *))                              \
    X(int, clRetainDevice, (cl_device_id))                                                                   \
    X(cl_context, clCreateContext,                                                                           \
      (const intptr_t *, unsigned, const cl_device_id *,                                                     \
       void (*)(const char *, const void *, size_t, void *), void *, int *))                                 \
    X(int, clRetainContext, (cl_context))                                                                    \
    X(cl_command_queue, clCreateCommandQueue, (cl_context, cl_device_id, uint64_t, int *))                   \
    X(int, clGetCommandQueueInfo, (cl_command_queue, unsigned, size_t, void *, size_t *))                    \
    X(int, clFinish, (cl_command_queue))                                                                     \
    X(cl_mem, clCreateBuffer, (cl_context, uint64_t, size_t, void *, int *))                                 \
    X(int, clGetMemObjectInfo, (cl_mem, unsigned, size_t, void *, size_t *))                                 \
    X(int, clReleaseMemObject, (cl_mem))                                                                     \
    X(int, clEnqueueWriteBuffer,                                                                             \
      (cl_command_queue, cl_mem, unsigned, size_t, size_t, const void *, unsigned, const cl_event *,         \
       cl_event *))                                                                                          \
    X(int, clEnqueueReadBuffer,                                                                              \
      (cl_command_queue, cl_mem, unsigned, size_t, size_t, void *, unsigned, const cl_event *, cl_event *))  \
    X(cl_program, clCreateProgramWithSource, (cl_context, unsigned, const char **, const size_t *, int *))   \
    X(cl_program, clCreateProgramWithBinary,                                                                 \
      (cl_context, unsigned, const cl_device_id *, const size_t *, const unsigned char **, int *, int *))    \
    X(int, clBuildProgram,                                                                                   \
      (cl_program, unsigned, const cl_device_id *, const char *, void (*)(cl_program, void *), void *))      \
    X(int, clGetProgramInfo, (cl_program, unsigned, size_t, void *, size_t *))                               \
    X(int, clGetProgramBuildInfo, (cl_program, cl_device_id, unsigned, size_t, void *, size_t *))            \
    X(int, clReleaseProgram, (cl_program))                                                                   \
    X(cl_kernel, clCreateKernel, (cl_program, const char *, int *))                                          \
    X(int, clGetKernelWorkGroupInfo, (cl_kernel, cl_device_id, unsigned, size_t, void *, size_t *))          \
    X(int, clSetKernelArg, (cl_kernel, unsigned, size_t, const void *))                                      \
    X(int, clEnqueueNDRangeKernel,                                                                           \
      (cl_command_queue, cl_kernel, unsigned, const size_t *, const size_t *, const size_t *, unsigned,      \
       const cl_event *, cl_event *))
