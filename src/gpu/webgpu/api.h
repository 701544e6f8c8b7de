/* The part of webgpu.h that is used, with wgpu-native's own additions from wgpu.h, as of its release 29.
 * tests/test_drivers.py includes those headers first, and so holds all of this against them. */
#pragma once
#include <stddef.h>
#include <stdint.h>

enum { TW_WGPU_RELEASE = 29 };

#define TW_WEBGPU_CONSTANTS(X)                                                                               \
    X(WGPUAdapterType_DiscreteGPU, 1)                                                                        \
    X(WGPUAdapterType_IntegratedGPU, 2)                                                                      \
    X(WGPUAdapterType_CPU, 3)                                                                                \
    X(WGPUBackendType_D3D12, 4)                                                                              \
    X(WGPUBackendType_Metal, 5)                                                                              \
    X(WGPUBufferUsage_MapRead, 1)                                                                            \
    X(WGPUBufferUsage_CopySrc, 4)                                                                            \
    X(WGPUBufferUsage_CopyDst, 8)                                                                            \
    X(WGPUBufferUsage_Uniform, 0x40)                                                                         \
    X(WGPUBufferUsage_Storage, 0x80)                                                                         \
    X(WGPUBufferUsage_QueryResolve, 0x200)                                                                   \
    X(WGPUCallbackMode_AllowSpontaneous, 3)                                                                  \
    X(WGPUErrorFilter_Validation, 1)                                                                         \
    X(WGPUErrorFilter_OutOfMemory, 2)                                                                        \
    X(WGPUErrorType_NoError, 1)                                                                              \
    X(WGPUErrorType_OutOfMemory, 3)                                                                          \
    X(WGPUFeatureName_TimestampQuery, 9)                                                                     \
    X(WGPUInstanceBackend_Primary, 0x2d)                                                                     \
    X(WGPUMapAsyncStatus_Success, 1)                                                                         \
    X(WGPUMapMode_Read, 1)                                                                                   \
    X(WGPUQueryType_Timestamp, 2)                                                                            \
    X(WGPUShaderRuntimeChecks_BoundsChecks, 1)                                                               \
    X(WGPUSType_ShaderSourceWGSL, 2)                                                                         \
    X(WGPUSType_InstanceExtras, 0x30004)                                                                     \
    X(WGPUStatus_Success, 1)

#ifndef WEBGPU_H_
#define TW_WEBGPU_CONSTANT(name, value) name = (value),
enum { TW_WEBGPU_CONSTANTS(TW_WEBGPU_CONSTANT) };
#define WGPU_QUERY_SET_INDEX_UNDEFINED UINT32_MAX

#define TW_WEBGPU_HANDLE(name) typedef struct name##Impl *name // NOLINT(bugprone-macro-parentheses)
TW_WEBGPU_HANDLE(WGPUAdapter);
TW_WEBGPU_HANDLE(WGPUBindGroup);
TW_WEBGPU_HANDLE(WGPUBindGroupLayout);
TW_WEBGPU_HANDLE(WGPUBuffer);
TW_WEBGPU_HANDLE(WGPUCommandBuffer);
TW_WEBGPU_HANDLE(WGPUCommandEncoder);
TW_WEBGPU_HANDLE(WGPUComputePassEncoder);
TW_WEBGPU_HANDLE(WGPUComputePipeline);
TW_WEBGPU_HANDLE(WGPUDevice);
TW_WEBGPU_HANDLE(WGPUInstance);
TW_WEBGPU_HANDLE(WGPUQuerySet);
TW_WEBGPU_HANDLE(WGPUQueue);
TW_WEBGPU_HANDLE(WGPUShaderModule);

typedef uint32_t WGPUDeviceLostReason, WGPUErrorFilter, WGPUErrorType, WGPUFeatureName, WGPUMapAsyncStatus,
    WGPUPopErrorScopeStatus, WGPURequestDeviceStatus, WGPUStatus;
/* These are only ever NULL. */
typedef void WGPUCommandBufferDescriptor, WGPUCommandEncoderDescriptor, WGPUInstanceEnumerateAdapterOptions;

typedef struct WGPUStringView {
    const char *data;
    size_t length;
} WGPUStringView;

typedef struct WGPUChainedStruct {
    void *next;
    uint32_t sType;
} WGPUChainedStruct;

typedef struct WGPUFuture {
    uint64_t id;
} WGPUFuture;

typedef struct WGPUInstanceDescriptor {
    WGPUChainedStruct *nextInChain;
    void *unused[3];
} WGPUInstanceDescriptor;

typedef struct WGPUInstanceExtras {
    WGPUChainedStruct chain;
    uint64_t backends, flags, unused[10];
} WGPUInstanceExtras;

typedef struct WGPUAdapterInfo {
    WGPUChainedStruct *nextInChain;
    WGPUStringView vendor, architecture, device, description;
    uint32_t backendType, adapterType, unused[4];
} WGPUAdapterInfo;

typedef struct WGPULimits {
    WGPUChainedStruct *nextInChain;
    uint32_t unused0[11], maxStorageBuffersPerShaderStage, unused1[2];
    uint64_t maxUniformBufferBindingSize, maxStorageBufferBindingSize;
    uint32_t unused2[3];
    uint64_t maxBufferSize;
    uint32_t unused3[5], maxComputeWorkgroupStorageSize, maxComputeInvocationsPerWorkgroup,
        maxComputeWorkgroupSizeX, unused4[2], maxComputeWorkgroupsPerDimension, unused5;
} WGPULimits;

typedef struct WGPURequestDeviceCallbackInfo {
    WGPUChainedStruct *nextInChain;
    uint32_t mode;
    void (*callback)(WGPURequestDeviceStatus, WGPUDevice, WGPUStringView, void *, void *);
    void *userdata1, *userdata2;
} WGPURequestDeviceCallbackInfo;

typedef struct WGPUDeviceLostCallbackInfo {
    WGPUChainedStruct *nextInChain;
    uint32_t mode;
    void (*callback)(const WGPUDevice *, WGPUDeviceLostReason, WGPUStringView, void *, void *);
    void *userdata1, *userdata2;
} WGPUDeviceLostCallbackInfo;

typedef struct WGPUUncapturedErrorCallbackInfo {
    WGPUChainedStruct *nextInChain;
    void (*callback)(const WGPUDevice *, WGPUErrorType, WGPUStringView, void *, void *);
    void *userdata1, *userdata2;
} WGPUUncapturedErrorCallbackInfo;

typedef struct WGPUPopErrorScopeCallbackInfo {
    WGPUChainedStruct *nextInChain;
    uint32_t mode;
    void (*callback)(WGPUPopErrorScopeStatus, WGPUErrorType, WGPUStringView, void *, void *);
    void *userdata1, *userdata2;
} WGPUPopErrorScopeCallbackInfo;

typedef struct WGPUBufferMapCallbackInfo {
    WGPUChainedStruct *nextInChain;
    uint32_t mode;
    void (*callback)(WGPUMapAsyncStatus, WGPUStringView, void *, void *);
    void *userdata1, *userdata2;
} WGPUBufferMapCallbackInfo;

typedef struct WGPUDeviceDescriptor {
    WGPUChainedStruct *nextInChain;
    WGPUStringView label;
    size_t requiredFeatureCount;
    const WGPUFeatureName *requiredFeatures;
    const WGPULimits *requiredLimits;
    void *unused[3];
    WGPUDeviceLostCallbackInfo deviceLostCallbackInfo;
    WGPUUncapturedErrorCallbackInfo uncapturedErrorCallbackInfo;
} WGPUDeviceDescriptor;

typedef struct WGPUBufferDescriptor {
    WGPUChainedStruct *nextInChain;
    WGPUStringView label;
    uint64_t usage, size;
    uint32_t mappedAtCreation;
} WGPUBufferDescriptor;

typedef struct WGPUShaderSourceWGSL {
    WGPUChainedStruct chain;
    WGPUStringView code;
} WGPUShaderSourceWGSL;

typedef struct WGPUShaderModuleDescriptor {
    WGPUChainedStruct *nextInChain;
    WGPUStringView label;
} WGPUShaderModuleDescriptor;

typedef struct WGPUComputeState {
    WGPUChainedStruct *nextInChain;
    WGPUShaderModule module;
    WGPUStringView entryPoint;
    void *unused[2];
} WGPUComputeState;

typedef struct WGPUComputePipelineDescriptor {
    WGPUChainedStruct *nextInChain;
    WGPUStringView label;
    void *layout;
    WGPUComputeState compute;
} WGPUComputePipelineDescriptor;

typedef struct WGPUBindGroupEntry {
    WGPUChainedStruct *nextInChain;
    uint32_t binding;
    WGPUBuffer buffer;
    uint64_t offset, size;
    void *unused[2];
} WGPUBindGroupEntry;

typedef struct WGPUBindGroupDescriptor {
    WGPUChainedStruct *nextInChain;
    WGPUStringView label;
    WGPUBindGroupLayout layout;
    size_t entryCount;
    const WGPUBindGroupEntry *entries;
} WGPUBindGroupDescriptor;

typedef struct WGPUQuerySetDescriptor {
    WGPUChainedStruct *nextInChain;
    WGPUStringView label;
    uint32_t type, count;
} WGPUQuerySetDescriptor;

typedef struct WGPUPassTimestampWrites {
    WGPUChainedStruct *nextInChain;
    WGPUQuerySet querySet;
    uint32_t beginningOfPassWriteIndex, endOfPassWriteIndex;
} WGPUPassTimestampWrites;

typedef struct WGPUComputePassDescriptor {
    WGPUChainedStruct *nextInChain;
    WGPUStringView label;
    const WGPUPassTimestampWrites *timestampWrites;
} WGPUComputePassDescriptor;
#endif

#define TW_WEBGPU_FUNCTIONS(X)                                                                               \
    X(uint32_t, wgpuGetVersion, (void))                                                                      \
    X(WGPUInstance, wgpuCreateInstance, (const WGPUInstanceDescriptor *))                                    \
    X(size_t, wgpuInstanceEnumerateAdapters,                                                                 \
      (WGPUInstance, const WGPUInstanceEnumerateAdapterOptions *, WGPUAdapter *))                            \
    X(WGPUStatus, wgpuAdapterGetInfo, (WGPUAdapter, WGPUAdapterInfo *))                                      \
    X(void, wgpuAdapterInfoFreeMembers, (WGPUAdapterInfo))                                                   \
    X(WGPUStatus, wgpuAdapterGetLimits, (WGPUAdapter, WGPULimits *))                                         \
    X(uint32_t, wgpuAdapterHasFeature, (WGPUAdapter, WGPUFeatureName))                                       \
    X(WGPUFuture, wgpuAdapterRequestDevice,                                                                  \
      (WGPUAdapter, const WGPUDeviceDescriptor *, WGPURequestDeviceCallbackInfo))                            \
    X(WGPUQueue, wgpuDeviceGetQueue, (WGPUDevice))                                                           \
    X(void, wgpuDevicePushErrorScope, (WGPUDevice, WGPUErrorFilter))                                         \
    X(WGPUFuture, wgpuDevicePopErrorScope, (WGPUDevice, WGPUPopErrorScopeCallbackInfo))                      \
    X(uint32_t, wgpuDevicePoll, (WGPUDevice, uint32_t, const uint64_t *))                                    \
    X(WGPUBuffer, wgpuDeviceCreateBuffer, (WGPUDevice, const WGPUBufferDescriptor *))                        \
    X(WGPUShaderModule, wgpuDeviceCreateShaderModuleTrusted,                                                 \
      (WGPUDevice, const WGPUShaderModuleDescriptor *, uint64_t))                                            \
    X(WGPUComputePipeline, wgpuDeviceCreateComputePipeline,                                                  \
      (WGPUDevice, const WGPUComputePipelineDescriptor *))                                                   \
    X(WGPUBindGroup, wgpuDeviceCreateBindGroup, (WGPUDevice, const WGPUBindGroupDescriptor *))               \
    X(WGPUCommandEncoder, wgpuDeviceCreateCommandEncoder,                                                    \
      (WGPUDevice, const WGPUCommandEncoderDescriptor *))                                                    \
    X(WGPUQuerySet, wgpuDeviceCreateQuerySet, (WGPUDevice, const WGPUQuerySetDescriptor *))                  \
    X(WGPUFuture, wgpuBufferMapAsync, (WGPUBuffer, uint64_t, size_t, size_t, WGPUBufferMapCallbackInfo))     \
    X(const void *, wgpuBufferGetConstMappedRange, (WGPUBuffer, size_t, size_t))                             \
    X(void, wgpuBufferUnmap, (WGPUBuffer))                                                                   \
    X(WGPUBindGroupLayout, wgpuComputePipelineGetBindGroupLayout, (WGPUComputePipeline, uint32_t))           \
    X(WGPUComputePassEncoder, wgpuCommandEncoderBeginComputePass,                                            \
      (WGPUCommandEncoder, const WGPUComputePassDescriptor *))                                               \
    X(void, wgpuCommandEncoderCopyBufferToBuffer,                                                            \
      (WGPUCommandEncoder, WGPUBuffer, uint64_t, WGPUBuffer, uint64_t, uint64_t))                            \
    X(void, wgpuCommandEncoderResolveQuerySet,                                                               \
      (WGPUCommandEncoder, WGPUQuerySet, uint32_t, uint32_t, WGPUBuffer, uint64_t))                          \
    X(WGPUCommandBuffer, wgpuCommandEncoderFinish,                                                           \
      (WGPUCommandEncoder, const WGPUCommandBufferDescriptor *))                                             \
    X(void, wgpuComputePassEncoderSetPipeline, (WGPUComputePassEncoder, WGPUComputePipeline))                \
    X(void, wgpuComputePassEncoderSetBindGroup,                                                              \
      (WGPUComputePassEncoder, uint32_t, WGPUBindGroup, size_t, const uint32_t *))                           \
    X(void, wgpuComputePassEncoderDispatchWorkgroups,                                                        \
      (WGPUComputePassEncoder, uint32_t, uint32_t, uint32_t))                                                \
    X(void, wgpuComputePassEncoderEnd, (WGPUComputePassEncoder))                                             \
    X(void, wgpuQueueWriteBuffer, (WGPUQueue, WGPUBuffer, uint64_t, const void *, size_t))                   \
    X(uint64_t, wgpuQueueSubmitForIndex, (WGPUQueue, size_t, const WGPUCommandBuffer *))                     \
    X(float, wgpuQueueGetTimestampPeriod, (WGPUQueue))                                                       \
    X(void, wgpuBindGroupRelease, (WGPUBindGroup))                                                           \
    X(void, wgpuBufferRelease, (WGPUBuffer))                                                                 \
    X(void, wgpuCommandBufferRelease, (WGPUCommandBuffer))                                                   \
    X(void, wgpuCommandEncoderRelease, (WGPUCommandEncoder))                                                 \
    X(void, wgpuComputePassEncoderRelease, (WGPUComputePassEncoder))                                         \
    X(void, wgpuComputePipelineRelease, (WGPUComputePipeline))                                               \
    X(void, wgpuQuerySetRelease, (WGPUQuerySet))                                                             \
    X(void, wgpuShaderModuleRelease, (WGPUShaderModule))
