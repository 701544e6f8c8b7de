/* Compiles only if what the library declares of one vendor's API agrees with that vendor's header.
 * tests/test_drivers.py defines CHECK_CUDA, CHECK_NVRTC, CHECK_OPENCL, CHECK_VULKAN or CHECK_WEBGPU. */
#include <stddef.h>

#define SAME_VALUE(name, value) _Static_assert((name) == (value), #name);
#define SAME_TYPE(result, name, parameters)                                                                  \
    _Static_assert(__builtin_types_compatible_p(__typeof__(&name), result(*) parameters), #name);
#define SAME_SIZE(ours, theirs)                                                                              \
    _Static_assert(sizeof(ours) == sizeof(theirs) && _Alignof(ours) >= _Alignof(theirs), #theirs);
#define SAME_FIELD(ours, field, theirs, their_field)                                                         \
    _Static_assert(offsetof(ours, field) == offsetof(theirs, their_field) &&                                 \
                       sizeof(((ours *)0)->field) == sizeof(((theirs *)0)->their_field),                     \
                   #their_field);

#ifdef CHECK_CUDA
#include <cuda.h>

#include "gpu/cuda/api.h"
#include "gpu/driver.h"

TW_CUDA_CONSTANTS(SAME_VALUE)
TW_CUDA_FUNCTIONS(SAME_TYPE)

/* A name that the header replaces by another, such as its _v2, would make dlsym() find an older function. */
#define SPELLING(name) #name
#define SAME_NAME(result, name, parameters)                                                                  \
    _Static_assert(sizeof #name == sizeof SPELLING(name), #name " is renamed");
#undef cuEventElapsedTime /* its _v2 has the same parameters, and only drivers from 12.8 on have it */
TW_CUDA_FUNCTIONS(SAME_NAME)

SAME_SIZE(unsigned, CUresult)
SAME_SIZE(unsigned long long, CUdeviceptr)
SAME_SIZE(tw_tensor_map, CUtensorMap)

SAME_SIZE(tw_cu_launch_attribute, CUlaunchAttribute)
SAME_FIELD(tw_cu_launch_attribute, id, CUlaunchAttribute, id)
SAME_FIELD(tw_cu_launch_attribute, value[0], CUlaunchAttribute, value.clusterDim.x)
SAME_FIELD(tw_cu_launch_attribute, value[2], CUlaunchAttribute, value.clusterDim.z)
SAME_FIELD(tw_cu_launch_attribute, value[0], CUlaunchAttribute, value.programmaticStreamSerializationAllowed)

SAME_SIZE(tw_cu_launch_config, CUlaunchConfig)
SAME_FIELD(tw_cu_launch_config, grid[0], CUlaunchConfig, gridDimX)
SAME_FIELD(tw_cu_launch_config, block[0], CUlaunchConfig, blockDimX)
SAME_FIELD(tw_cu_launch_config, shared_bytes, CUlaunchConfig, sharedMemBytes)
SAME_FIELD(tw_cu_launch_config, stream, CUlaunchConfig, hStream)
SAME_FIELD(tw_cu_launch_config, attributes, CUlaunchConfig, attrs)
SAME_FIELD(tw_cu_launch_config, attribute_count, CUlaunchConfig, numAttrs)

SAME_SIZE(tw_cu_pool_properties, CUmemPoolProps)
SAME_FIELD(tw_cu_pool_properties, allocation_type, CUmemPoolProps, allocType)
SAME_FIELD(tw_cu_pool_properties, handle_types, CUmemPoolProps, handleTypes)
SAME_FIELD(tw_cu_pool_properties, location_type, CUmemPoolProps, location.type)
SAME_FIELD(tw_cu_pool_properties, location, CUmemPoolProps, location.id)
#endif

#ifdef CHECK_NVRTC
#include <nvrtc.h>

#include "gpu/cuda/nvrtc.h"

SAME_VALUE((int)TW_NVRTC_OUT_OF_MEMORY, NVRTC_ERROR_OUT_OF_MEMORY)
SAME_SIZE(unsigned, nvrtcResult)
TW_NVRTC_FUNCTIONS(SAME_TYPE)
#endif

#ifdef CHECK_OPENCL
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include "gpu/opencl/api.h"

TW_OPENCL_CONSTANTS(SAME_VALUE)
TW_OPENCL_FUNCTIONS(SAME_TYPE)
#endif

#ifdef CHECK_VULKAN
#include <vulkan/vulkan_core.h>

#include "gpu/vulkan/api.h"

TW_VULKAN_CONSTANTS(SAME_VALUE)
TW_VULKAN_LOADER_FUNCTIONS(SAME_TYPE)
TW_VULKAN_INSTANCE_FUNCTIONS(SAME_TYPE)
TW_VULKAN_OPTIONAL_FUNCTIONS(SAME_TYPE)
TW_VULKAN_DEVICE_FUNCTIONS(SAME_TYPE)

/* This one holds its features in a member. */
#define VkPhysicalDeviceFeatures2                                                                            \
    struct {                                                                                                 \
        TW_VULKAN_HEAD;                                                                                      \
        VkPhysicalDeviceFeatures;                                                                            \
    }
#define SAME_PLACE(name, holder, place)                                                                      \
    _Static_assert(offsetof(holder, name) == sizeof(VkBaseInStructure) + (place) * sizeof(VkBool32), #name);
TW_VULKAN_FEATURES(SAME_PLACE)
TW_VULKAN_FEATURE_ALIASES(SAME_PLACE)
SAME_SIZE(VkBool32[TW_VULKAN_CORE_FEATURES], VkPhysicalDeviceFeatures)
#endif

#ifdef CHECK_WEBGPU
#include <wgpu.h>

#include "gpu/webgpu/api.h"

/* Its flags are static constants, which only an optimizer compares. */
__attribute__((error("a constant differs"))) void differs(void);
#define SAME_CONSTANT(name, value)                                                                           \
    if ((name) != (value)) differs();
void compare_constants(void){TW_WEBGPU_CONSTANTS(SAME_CONSTANT)}

TW_WEBGPU_FUNCTIONS(SAME_TYPE) SAME_VALUE(WGPU_QUERY_SET_INDEX_UNDEFINED, UINT32_MAX)
#endif
