/* The part of Vulkan's API that is used, for 64-bit hosts. tests/test_drivers.py holds all of it against
 * Khronos's header. Flags are all VkFlags, and most enums are spelled as the integers that they are. */
#pragma once
#include <stddef.h>
#include <stdint.h>

#define TW_VULKAN_CONSTANTS(X)                                                                               \
    X(VK_SUCCESS, 0)                                                                                         \
    X(VK_TIMEOUT, 2)                                                                                         \
    X(VK_ERROR_OUT_OF_HOST_MEMORY, -1)                                                                       \
    X(VK_ERROR_OUT_OF_DEVICE_MEMORY, -2)                                                                     \
    X(VK_ERROR_INITIALIZATION_FAILED, -3)                                                                    \
    X(VK_ERROR_DEVICE_LOST, -4)                                                                              \
    X(VK_ERROR_MEMORY_MAP_FAILED, -5)                                                                        \
    X(VK_ERROR_INCOMPATIBLE_DRIVER, -9)                                                                      \
    X(VK_ERROR_TOO_MANY_OBJECTS, -10)                                                                        \
    X(VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU, 1)                                                             \
    X(VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU, 2)                                                               \
    X(VK_PHYSICAL_DEVICE_TYPE_CPU, 4)                                                                        \
    X(VK_QUERY_TYPE_TIMESTAMP, 2)                                                                            \
    X(VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER_DYNAMIC, 8)                                                          \
    X(VK_PIPELINE_BIND_POINT_COMPUTE, 1)                                                                     \
    X(VK_ACCESS_SHADER_READ_BIT, 32)                                                                         \
    X(VK_ACCESS_SHADER_WRITE_BIT, 64)                                                                        \
    X(VK_ACCESS_MEMORY_READ_BIT, 0x8000)                                                                     \
    X(VK_ACCESS_MEMORY_WRITE_BIT, 0x10000)                                                                   \
    X(VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, 1)                                                                \
    X(VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT, 2)                                                                \
    X(VK_MEMORY_PROPERTY_HOST_COHERENT_BIT, 4)                                                               \
    X(VK_MEMORY_PROPERTY_HOST_CACHED_BIT, 8)                                                                 \
    X(VK_QUEUE_GRAPHICS_BIT, 1)                                                                              \
    X(VK_QUEUE_COMPUTE_BIT, 2)                                                                               \
    X(VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, 0x800)                                                           \
    X(VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, 0x2000)                                                          \
    X(VK_PIPELINE_STAGE_HOST_BIT, 0x4000)                                                                    \
    X(VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, 0x10000)                                                           \
    X(VK_QUERY_RESULT_64_BIT, 1)                                                                             \
    X(VK_QUERY_RESULT_WAIT_BIT, 2)                                                                           \
    X(VK_BUFFER_USAGE_TRANSFER_SRC_BIT, 1)                                                                   \
    X(VK_BUFFER_USAGE_TRANSFER_DST_BIT, 2)                                                                   \
    X(VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT, 16)                                                                \
    X(VK_BUFFER_USAGE_STORAGE_BUFFER_BIT, 32)                                                                \
    X(VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT, 0x20000)                                                    \
    X(VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT, 2)                                                    \
    X(VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT, 1)                                                        \
    X(VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT, 2)                                         \
    X(VK_SHADER_STAGE_COMPUTE_BIT, 32)                                                                       \
    X(VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT, 2)                                                              \
    X(VK_SUBGROUP_FEATURE_BASIC_BIT, 1)                                                                      \
    X(VK_SUBGROUP_FEATURE_SHUFFLE_BIT, 16)                                                                   \
    X(VK_API_VERSION_1_2, 0x402000)                                                                          \
    X(VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_ALL, 1)                                                          \
    X(VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE, 2)                                                         \
    X(VK_SEMAPHORE_TYPE_TIMELINE, 1)                                                                         \
    X(VK_API_VERSION_1_3, 0x403000)                                                                          \
    X(VK_COMPONENT_TYPE_FLOAT16_KHR, 0)                                                                      \
    X(VK_COMPONENT_TYPE_FLOAT32_KHR, 1)                                                                      \
    X(VK_COMPONENT_TYPE_SINT8_KHR, 3)                                                                        \
    X(VK_COMPONENT_TYPE_SINT32_KHR, 5)                                                                       \
    X(VK_COMPONENT_TYPE_UINT8_KHR, 7)                                                                        \
    X(VK_COMPONENT_TYPE_UINT32_KHR, 9)                                                                       \
    X(VK_COMPONENT_TYPE_BFLOAT16_KHR, 1000141000)                                                            \
    X(VK_SCOPE_SUBGROUP_KHR, 3)

/* Each struct's sType. */
#define TW_VULKAN_TAGS(X)                                                                                    \
    X(VkMemoryBarrier, 46)                                                                                   \
    X(VkApplicationInfo, 0)                                                                                  \
    X(VkInstanceCreateInfo, 1)                                                                               \
    X(VkDeviceQueueCreateInfo, 2)                                                                            \
    X(VkDeviceCreateInfo, 3)                                                                                 \
    X(VkSubmitInfo, 4)                                                                                       \
    X(VkMemoryAllocateInfo, 5)                                                                               \
    X(VkSemaphoreCreateInfo, 9)                                                                              \
    X(VkQueryPoolCreateInfo, 11)                                                                             \
    X(VkBufferCreateInfo, 12)                                                                                \
    X(VkCommandPoolCreateInfo, 39)                                                                           \
    X(VkCommandBufferAllocateInfo, 40)                                                                       \
    X(VkCommandBufferBeginInfo, 42)                                                                          \
    X(VkShaderModuleCreateInfo, 16)                                                                          \
    X(VkPipelineCacheCreateInfo, 17)                                                                         \
    X(VkPipelineShaderStageCreateInfo, 18)                                                                   \
    X(VkComputePipelineCreateInfo, 29)                                                                       \
    X(VkPipelineLayoutCreateInfo, 30)                                                                        \
    X(VkDescriptorPoolCreateInfo, 33)                                                                        \
    X(VkDescriptorSetAllocateInfo, 34)                                                                       \
    X(VkDescriptorSetLayoutCreateInfo, 32)                                                                   \
    X(VkWriteDescriptorSet, 35)                                                                              \
    X(VkMemoryAllocateFlagsInfo, 1000060000)                                                                 \
    X(VkPhysicalDeviceProperties2, 1000059001)                                                               \
    X(VkPhysicalDeviceSubgroupProperties, 1000094000)                                                        \
    X(VkPhysicalDeviceMaintenance3Properties, 1000168000)                                                    \
    X(VkPhysicalDeviceMaintenance4Properties, 1000413001)                                                    \
    X(VkPhysicalDeviceDriverProperties, 1000196000)                                                          \
    X(VkSemaphoreTypeCreateInfo, 1000207002)                                                                 \
    X(VkTimelineSemaphoreSubmitInfo, 1000207003)                                                             \
    X(VkSemaphoreWaitInfo, 1000207004)                                                                       \
    X(VkBufferDeviceAddressInfo, 1000244001)                                                                 \
    X(VkPhysicalDeviceFloatControlsProperties, 1000197000)                                                   \
    X(VkPhysicalDeviceSubgroupSizeControlProperties, 1000225000)                                             \
    X(VkPipelineShaderStageRequiredSubgroupSizeCreateInfo, 1000225001)                                       \
    X(VkCooperativeMatrixPropertiesKHR, 1000506001)                                                          \
    X(VkPhysicalDeviceShaderSMBuiltinsPropertiesNV, 1000154001)                                              \
    X(VkPhysicalDeviceShaderCoreProperties2AMD, 1000227000)                                                  \
    X(VkPhysicalDeviceShaderCoreBuiltinsPropertiesARM, 1000497001)                                           \
    X(VkPhysicalDeviceFeatures2, 1000059000)                                                                 \
    X(VkPhysicalDeviceVulkan11Features, 49)                                                                  \
    X(VkPhysicalDeviceVulkan12Features, 51)                                                                  \
    X(VkPhysicalDeviceSubgroupSizeControlFeatures, 1000225002)                                               \
    X(VkPhysicalDeviceWorkgroupMemoryExplicitLayoutFeaturesKHR, 1000336000)                                  \
    X(VkPhysicalDeviceCooperativeMatrixFeaturesKHR, 1000506000)                                              \
    X(VkPhysicalDeviceShaderBfloat16FeaturesKHR, 1000141000)                                                 \
    X(VkPhysicalDevice16BitStorageFeatures, 1000083000)                                                      \
    X(VkPhysicalDevice8BitStorageFeatures, 1000177000)                                                       \
    X(VkPhysicalDeviceShaderFloat16Int8Features, 1000082000)                                                 \
    X(VkPhysicalDeviceTimelineSemaphoreFeatures, 1000207000)                                                 \
    X(VkPhysicalDeviceBufferDeviceAddressFeatures, 1000257000)                                               \
    X(VkPhysicalDeviceVulkanMemoryModelFeatures, 1000211000)                                                 \
    X(VkPhysicalDeviceVulkan13Features, 53)

/* A feature, the struct that holds it, and its place among that struct's booleans. A struct's rows are
 * together. */
#define TW_VULKAN_FEATURES(X)                                                                                \
    X(shaderFloat64, VkPhysicalDeviceFeatures2, 39)                                                          \
    X(shaderInt64, VkPhysicalDeviceFeatures2, 40)                                                            \
    X(shaderInt16, VkPhysicalDeviceFeatures2, 41)                                                            \
    X(storageBuffer16BitAccess, VkPhysicalDeviceVulkan11Features, 0)                                         \
    X(storageBuffer8BitAccess, VkPhysicalDeviceVulkan12Features, 2)                                          \
    X(shaderFloat16, VkPhysicalDeviceVulkan12Features, 7)                                                    \
    X(shaderInt8, VkPhysicalDeviceVulkan12Features, 8)                                                       \
    X(timelineSemaphore, VkPhysicalDeviceVulkan12Features, 37)                                               \
    X(bufferDeviceAddress, VkPhysicalDeviceVulkan12Features, 38)                                             \
    X(vulkanMemoryModel, VkPhysicalDeviceVulkan12Features, 41)                                               \
    X(subgroupSizeControl, VkPhysicalDeviceSubgroupSizeControlFeatures, 0)                                   \
    X(computeFullSubgroups, VkPhysicalDeviceSubgroupSizeControlFeatures, 1)                                  \
    X(workgroupMemoryExplicitLayout, VkPhysicalDeviceWorkgroupMemoryExplicitLayoutFeaturesKHR, 0)            \
    X(workgroupMemoryExplicitLayout8BitAccess, VkPhysicalDeviceWorkgroupMemoryExplicitLayoutFeaturesKHR, 2)  \
    X(workgroupMemoryExplicitLayout16BitAccess, VkPhysicalDeviceWorkgroupMemoryExplicitLayoutFeaturesKHR, 3) \
    X(cooperativeMatrix, VkPhysicalDeviceCooperativeMatrixFeaturesKHR, 0)                                    \
    X(shaderBFloat16Type, VkPhysicalDeviceShaderBfloat16FeaturesKHR, 0)                                      \
    X(shaderBFloat16CooperativeMatrix, VkPhysicalDeviceShaderBfloat16FeaturesKHR, 2)

/* Other structs in which a caller may have enabled them. */
#define TW_VULKAN_FEATURE_ALIASES(X)                                                                         \
    X(storageBuffer16BitAccess, VkPhysicalDevice16BitStorageFeatures, 0)                                     \
    X(storageBuffer8BitAccess, VkPhysicalDevice8BitStorageFeatures, 0)                                       \
    X(shaderFloat16, VkPhysicalDeviceShaderFloat16Int8Features, 0)                                           \
    X(shaderInt8, VkPhysicalDeviceShaderFloat16Int8Features, 1)                                              \
    X(timelineSemaphore, VkPhysicalDeviceTimelineSemaphoreFeatures, 0)                                       \
    X(bufferDeviceAddress, VkPhysicalDeviceBufferDeviceAddressFeatures, 0)                                   \
    X(vulkanMemoryModel, VkPhysicalDeviceVulkanMemoryModelFeatures, 0)                                       \
    X(subgroupSizeControl, VkPhysicalDeviceVulkan13Features, 7)                                              \
    X(computeFullSubgroups, VkPhysicalDeviceVulkan13Features, 8)

#define TW_VULKAN_LOADER_FUNCTIONS(X)                                                                        \
    X(VkResult, vkCreateInstance,                                                                            \
      (const VkInstanceCreateInfo *, const VkAllocationCallbacks *, VkInstance *))                           \
    X(PFN_vkVoidFunction, vkGetInstanceProcAddr, (VkInstance, const char *))

#define TW_VULKAN_INSTANCE_FUNCTIONS(X)                                                                      \
    X(VkResult, vkEnumeratePhysicalDevices, (VkInstance, uint32_t *, VkPhysicalDevice *))                    \
    X(void, vkGetPhysicalDeviceProperties, (VkPhysicalDevice, VkPhysicalDeviceProperties *))                 \
    X(void, vkGetPhysicalDeviceQueueFamilyProperties,                                                        \
      (VkPhysicalDevice, uint32_t *, VkQueueFamilyProperties *))                                             \
    X(void, vkGetPhysicalDeviceMemoryProperties, (VkPhysicalDevice, VkPhysicalDeviceMemoryProperties *))     \
    X(PFN_vkVoidFunction, vkGetDeviceProcAddr, (VkDevice, const char *))                                     \
    X(VkResult, vkCreateDevice,                                                                              \
      (VkPhysicalDevice, const VkDeviceCreateInfo *, const VkAllocationCallbacks *, VkDevice *))             \
    X(VkResult, vkEnumerateDeviceExtensionProperties,                                                        \
      (VkPhysicalDevice, const char *, uint32_t *, VkExtensionProperties *))                                 \
    X(void, vkGetPhysicalDeviceFeatures2, (VkPhysicalDevice, VkPhysicalDeviceFeatures2 *))                   \
    X(void, vkGetPhysicalDeviceProperties2, (VkPhysicalDevice, VkPhysicalDeviceProperties2 *))

#define TW_VULKAN_OPTIONAL_FUNCTIONS(X)                                                                      \
    X(VkResult, vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR,                                           \
      (VkPhysicalDevice, uint32_t *, VkCooperativeMatrixPropertiesKHR *))

#define TW_VULKAN_DEVICE_FUNCTIONS(X)                                                                        \
    X(void, vkGetDeviceQueue, (VkDevice, uint32_t, uint32_t, VkQueue *))                                     \
    X(VkResult, vkQueueSubmit, (VkQueue, uint32_t, const VkSubmitInfo *, VkFence))                           \
    X(VkResult, vkQueueWaitIdle, (VkQueue))                                                                  \
    X(VkResult, vkAllocateMemory,                                                                            \
      (VkDevice, const VkMemoryAllocateInfo *, const VkAllocationCallbacks *, VkDeviceMemory *))             \
    X(void, vkFreeMemory, (VkDevice, VkDeviceMemory, const VkAllocationCallbacks *))                         \
    X(VkResult, vkMapMemory, (VkDevice, VkDeviceMemory, VkDeviceSize, VkDeviceSize, VkFlags, void **))       \
    X(VkResult, vkBindBufferMemory, (VkDevice, VkBuffer, VkDeviceMemory, VkDeviceSize))                      \
    X(void, vkGetBufferMemoryRequirements, (VkDevice, VkBuffer, VkMemoryRequirements *))                     \
    X(VkResult, vkCreateSemaphore,                                                                           \
      (VkDevice, const VkSemaphoreCreateInfo *, const VkAllocationCallbacks *, VkSemaphore *))               \
    X(void, vkDestroySemaphore, (VkDevice, VkSemaphore, const VkAllocationCallbacks *))                      \
    X(VkResult, vkCreateQueryPool,                                                                           \
      (VkDevice, const VkQueryPoolCreateInfo *, const VkAllocationCallbacks *, VkQueryPool *))               \
    X(void, vkDestroyQueryPool, (VkDevice, VkQueryPool, const VkAllocationCallbacks *))                      \
    X(VkResult, vkGetQueryPoolResults,                                                                       \
      (VkDevice, VkQueryPool, uint32_t, uint32_t, size_t, void *, VkDeviceSize, VkFlags))                    \
    X(VkResult, vkCreateBuffer,                                                                              \
      (VkDevice, const VkBufferCreateInfo *, const VkAllocationCallbacks *, VkBuffer *))                     \
    X(void, vkDestroyBuffer, (VkDevice, VkBuffer, const VkAllocationCallbacks *))                            \
    X(VkResult, vkCreateCommandPool,                                                                         \
      (VkDevice, const VkCommandPoolCreateInfo *, const VkAllocationCallbacks *, VkCommandPool *))           \
    X(void, vkDestroyCommandPool, (VkDevice, VkCommandPool, const VkAllocationCallbacks *))                  \
    X(VkResult, vkAllocateCommandBuffers,                                                                    \
      (VkDevice, const VkCommandBufferAllocateInfo *, VkCommandBuffer *))                                    \
    X(VkResult, vkBeginCommandBuffer, (VkCommandBuffer, const VkCommandBufferBeginInfo *))                   \
    X(VkResult, vkEndCommandBuffer, (VkCommandBuffer))                                                       \
    X(void, vkCmdCopyBuffer, (VkCommandBuffer, VkBuffer, VkBuffer, uint32_t, const VkBufferCopy *))          \
    X(void, vkCmdPipelineBarrier,                                                                            \
      (VkCommandBuffer, VkFlags, VkFlags, VkFlags, uint32_t, const VkMemoryBarrier *, uint32_t,              \
       const VkBufferMemoryBarrier *, uint32_t, const VkImageMemoryBarrier *))                               \
    X(void, vkCmdResetQueryPool, (VkCommandBuffer, VkQueryPool, uint32_t, uint32_t))                         \
    X(void, vkCmdWriteTimestamp, (VkCommandBuffer, uint32_t, VkQueryPool, uint32_t))                         \
    X(VkResult, vkCreateShaderModule,                                                                        \
      (VkDevice, const VkShaderModuleCreateInfo *, const VkAllocationCallbacks *, VkShaderModule *))         \
    X(void, vkDestroyShaderModule, (VkDevice, VkShaderModule, const VkAllocationCallbacks *))                \
    X(VkResult, vkCreatePipelineCache,                                                                       \
      (VkDevice, const VkPipelineCacheCreateInfo *, const VkAllocationCallbacks *, VkPipelineCache *))       \
    X(void, vkDestroyPipelineCache, (VkDevice, VkPipelineCache, const VkAllocationCallbacks *))              \
    X(VkResult, vkGetPipelineCacheData, (VkDevice, VkPipelineCache, size_t *, void *))                       \
    X(VkResult, vkCreateComputePipelines,                                                                    \
      (VkDevice, VkPipelineCache, uint32_t, const VkComputePipelineCreateInfo *,                             \
       const VkAllocationCallbacks *, VkPipeline *))                                                         \
    X(void, vkDestroyPipeline, (VkDevice, VkPipeline, const VkAllocationCallbacks *))                        \
    X(VkResult, vkCreatePipelineLayout,                                                                      \
      (VkDevice, const VkPipelineLayoutCreateInfo *, const VkAllocationCallbacks *, VkPipelineLayout *))     \
    X(void, vkDestroyPipelineLayout, (VkDevice, VkPipelineLayout, const VkAllocationCallbacks *))            \
    X(VkResult, vkCreateDescriptorSetLayout,                                                                 \
      (VkDevice, const VkDescriptorSetLayoutCreateInfo *, const VkAllocationCallbacks *,                     \
       VkDescriptorSetLayout *))                                                                             \
    X(void, vkDestroyDescriptorSetLayout, (VkDevice, VkDescriptorSetLayout, const VkAllocationCallbacks *))  \
    X(VkResult, vkCreateDescriptorPool,                                                                      \
      (VkDevice, const VkDescriptorPoolCreateInfo *, const VkAllocationCallbacks *, VkDescriptorPool *))     \
    X(void, vkDestroyDescriptorPool, (VkDevice, VkDescriptorPool, const VkAllocationCallbacks *))            \
    X(VkResult, vkAllocateDescriptorSets,                                                                    \
      (VkDevice, const VkDescriptorSetAllocateInfo *, VkDescriptorSet *))                                    \
    X(void, vkUpdateDescriptorSets,                                                                          \
      (VkDevice, uint32_t, const VkWriteDescriptorSet *, uint32_t, const VkCopyDescriptorSet *))             \
    X(void, vkCmdBindPipeline, (VkCommandBuffer, uint32_t, VkPipeline))                                      \
    X(void, vkCmdBindDescriptorSets,                                                                         \
      (VkCommandBuffer, uint32_t, VkPipelineLayout, uint32_t, uint32_t, const VkDescriptorSet *, uint32_t,   \
       const uint32_t *))                                                                                    \
    X(void, vkCmdDispatch, (VkCommandBuffer, uint32_t, uint32_t, uint32_t))                                  \
    X(void, vkCmdPushConstants,                                                                              \
      (VkCommandBuffer, VkPipelineLayout, VkFlags, uint32_t, uint32_t, const void *))                        \
    X(VkResult, vkGetSemaphoreCounterValue, (VkDevice, VkSemaphore, uint64_t *))                             \
    X(VkResult, vkWaitSemaphores, (VkDevice, const VkSemaphoreWaitInfo *, uint64_t))                         \
    X(VkDeviceAddress, vkGetBufferDeviceAddress, (VkDevice, const VkBufferDeviceAddressInfo *))

#define TW_VULKAN_TAG(name, value) TW_TAG_OF_##name = (value),
enum { TW_VULKAN_TAGS(TW_VULKAN_TAG) };
enum { TW_VULKAN_CORE_FEATURES = 55 }; /* the booleans of a VkPhysicalDeviceFeatures */

#define TW_VULKAN_HEAD                                                                                       \
    VkStructureType sType;                                                                                   \
    const void *pNext

#ifndef VK_VERSION_1_0
#define TW_VULKAN_CONSTANT(name, value) name = (value),
enum { TW_VULKAN_CONSTANTS(TW_VULKAN_CONSTANT) };

typedef int32_t VkResult;
typedef uint32_t VkBool32, VkFlags, VkStructureType, VkPhysicalDeviceType, VkDescriptorType,
    VkShaderFloatControlsIndependence, VkComponentTypeKHR;
typedef uint64_t VkDeviceSize, VkDeviceAddress;
typedef void (*PFN_vkVoidFunction)(void);
typedef void *VkInstance, *VkPhysicalDevice, *VkDevice, *VkQueue, *VkCommandBuffer;
typedef uint64_t VkBuffer, VkSemaphore, VkFence, VkDeviceMemory, VkQueryPool, VkCommandPool, VkBufferView,
    VkShaderModule, VkPipelineCache, VkPipelineLayout, VkPipeline, VkDescriptorSetLayout, VkSampler,
    VkDescriptorSet, VkDescriptorPool;

/* Only pointers to these are used. */
typedef struct VkPhysicalDeviceFeatures VkPhysicalDeviceFeatures;
typedef struct VkCommandBufferInheritanceInfo VkCommandBufferInheritanceInfo;
typedef struct VkSpecializationInfo VkSpecializationInfo;
typedef struct VkDescriptorImageInfo VkDescriptorImageInfo;
typedef struct VkAllocationCallbacks VkAllocationCallbacks;
typedef struct VkPhysicalDeviceFeatures2 VkPhysicalDeviceFeatures2;
typedef struct VkBufferMemoryBarrier VkBufferMemoryBarrier;
typedef struct VkImageMemoryBarrier VkImageMemoryBarrier;
typedef struct VkCopyDescriptorSet VkCopyDescriptorSet;

typedef struct VkMemoryBarrier {
    TW_VULKAN_HEAD;
    VkFlags srcAccessMask, dstAccessMask;
} VkMemoryBarrier;

typedef struct VkApplicationInfo {
    TW_VULKAN_HEAD;
    const char *pApplicationName;
    uint32_t applicationVersion;
    const char *pEngineName;
    uint32_t engineVersion, apiVersion;
} VkApplicationInfo;

typedef struct VkInstanceCreateInfo {
    TW_VULKAN_HEAD;
    VkFlags flags;
    const VkApplicationInfo *pApplicationInfo;
    uint32_t enabledLayerCount;
    const char *const *ppEnabledLayerNames;
    uint32_t enabledExtensionCount;
    const char *const *ppEnabledExtensionNames;
} VkInstanceCreateInfo;

typedef struct VkMemoryType {
    VkFlags propertyFlags;
    uint32_t heapIndex;
} VkMemoryType;

typedef struct VkPhysicalDeviceLimits {
    char unused1[24];
    uint32_t maxUniformBufferRange;
    char unused2[188];
    uint32_t maxComputeSharedMemorySize, maxComputeWorkGroupCount[3], maxComputeWorkGroupInvocations,
        maxComputeWorkGroupSize[3];
    char unused3[72];
    VkDeviceSize minUniformBufferOffsetAlignment;
    char unused4[96];
    float timestampPeriod;
    char unused5[76];
} VkPhysicalDeviceLimits;

typedef struct VkMemoryHeap {
    VkDeviceSize size;
    VkFlags flags;
} VkMemoryHeap;

typedef struct VkPhysicalDeviceMemoryProperties {
    uint32_t memoryTypeCount;
    VkMemoryType memoryTypes[32];
    uint32_t memoryHeapCount;
    VkMemoryHeap memoryHeaps[16];
} VkPhysicalDeviceMemoryProperties;

typedef struct VkPhysicalDeviceProperties {
    uint32_t apiVersion, driverVersion, vendorID, deviceID;
    VkPhysicalDeviceType deviceType;
    char deviceName[256];
    uint8_t pipelineCacheUUID[16];
    char unused1[4];
    VkPhysicalDeviceLimits limits;
    char unused2[24];
} VkPhysicalDeviceProperties;

typedef struct VkQueueFamilyProperties {
    VkFlags queueFlags;
    uint32_t queueCount, timestampValidBits;
    char unused1[12];
} VkQueueFamilyProperties;

typedef struct VkDeviceQueueCreateInfo {
    TW_VULKAN_HEAD;
    VkFlags flags;
    uint32_t queueFamilyIndex, queueCount;
    const float *pQueuePriorities;
} VkDeviceQueueCreateInfo;

typedef struct VkDeviceCreateInfo {
    TW_VULKAN_HEAD;
    VkFlags flags;
    uint32_t queueCreateInfoCount;
    const VkDeviceQueueCreateInfo *pQueueCreateInfos;
    uint32_t enabledLayerCount;
    const char *const *ppEnabledLayerNames;
    uint32_t enabledExtensionCount;
    const char *const *ppEnabledExtensionNames;
    const VkPhysicalDeviceFeatures *pEnabledFeatures;
} VkDeviceCreateInfo;

typedef struct VkExtensionProperties {
    char extensionName[256];
    uint32_t specVersion;
} VkExtensionProperties;

typedef struct VkSubmitInfo {
    TW_VULKAN_HEAD;
    uint32_t waitSemaphoreCount;
    const VkSemaphore *pWaitSemaphores;
    const VkFlags *pWaitDstStageMask;
    uint32_t commandBufferCount;
    const VkCommandBuffer *pCommandBuffers;
    uint32_t signalSemaphoreCount;
    const VkSemaphore *pSignalSemaphores;
} VkSubmitInfo;

typedef struct VkMemoryAllocateInfo {
    TW_VULKAN_HEAD;
    VkDeviceSize allocationSize;
    uint32_t memoryTypeIndex;
} VkMemoryAllocateInfo;

typedef struct VkMemoryRequirements {
    VkDeviceSize size, alignment;
    uint32_t memoryTypeBits;
} VkMemoryRequirements;

typedef struct VkSemaphoreCreateInfo {
    TW_VULKAN_HEAD;
    VkFlags flags;
} VkSemaphoreCreateInfo;

typedef struct VkQueryPoolCreateInfo {
    TW_VULKAN_HEAD;
    VkFlags flags;
    uint32_t queryType, queryCount;
    VkFlags pipelineStatistics;
} VkQueryPoolCreateInfo;

typedef struct VkBufferCreateInfo {
    TW_VULKAN_HEAD;
    VkFlags flags;
    VkDeviceSize size;
    VkFlags usage;
    uint32_t sharingMode, queueFamilyIndexCount;
    const uint32_t *pQueueFamilyIndices;
} VkBufferCreateInfo;

typedef struct VkCommandPoolCreateInfo {
    TW_VULKAN_HEAD;
    VkFlags flags;
    uint32_t queueFamilyIndex;
} VkCommandPoolCreateInfo;

typedef struct VkCommandBufferAllocateInfo {
    TW_VULKAN_HEAD;
    VkCommandPool commandPool;
    uint32_t level, commandBufferCount;
} VkCommandBufferAllocateInfo;

typedef struct VkCommandBufferBeginInfo {
    TW_VULKAN_HEAD;
    VkFlags flags;
    const VkCommandBufferInheritanceInfo *pInheritanceInfo;
} VkCommandBufferBeginInfo;

typedef struct VkBufferCopy {
    VkDeviceSize srcOffset, dstOffset, size;
} VkBufferCopy;

typedef struct VkShaderModuleCreateInfo {
    TW_VULKAN_HEAD;
    VkFlags flags;
    size_t codeSize;
    const uint32_t *pCode;
} VkShaderModuleCreateInfo;

typedef struct VkPipelineCacheCreateInfo {
    TW_VULKAN_HEAD;
    VkFlags flags;
    size_t initialDataSize;
    const void *pInitialData;
} VkPipelineCacheCreateInfo;

typedef struct VkPipelineShaderStageCreateInfo {
    TW_VULKAN_HEAD;
    VkFlags flags;
    uint32_t stage;
    VkShaderModule module;
    const char *pName;
    const VkSpecializationInfo *pSpecializationInfo;
} VkPipelineShaderStageCreateInfo;

typedef struct VkComputePipelineCreateInfo {
    TW_VULKAN_HEAD;
    VkFlags flags;
    VkPipelineShaderStageCreateInfo stage;
    VkPipelineLayout layout;
    VkPipeline basePipelineHandle;
    int32_t basePipelineIndex;
} VkComputePipelineCreateInfo;

typedef struct VkPushConstantRange {
    VkFlags stageFlags;
    uint32_t offset, size;
} VkPushConstantRange;

typedef struct VkPipelineLayoutCreateInfo {
    TW_VULKAN_HEAD;
    VkFlags flags;
    uint32_t setLayoutCount;
    const VkDescriptorSetLayout *pSetLayouts;
    uint32_t pushConstantRangeCount;
    const VkPushConstantRange *pPushConstantRanges;
} VkPipelineLayoutCreateInfo;

typedef struct VkDescriptorBufferInfo {
    VkBuffer buffer;
    VkDeviceSize offset, range;
} VkDescriptorBufferInfo;

typedef struct VkDescriptorPoolSize {
    VkDescriptorType type;
    uint32_t descriptorCount;
} VkDescriptorPoolSize;

typedef struct VkDescriptorPoolCreateInfo {
    TW_VULKAN_HEAD;
    VkFlags flags;
    uint32_t maxSets, poolSizeCount;
    const VkDescriptorPoolSize *pPoolSizes;
} VkDescriptorPoolCreateInfo;

typedef struct VkDescriptorSetAllocateInfo {
    TW_VULKAN_HEAD;
    VkDescriptorPool descriptorPool;
    uint32_t descriptorSetCount;
    const VkDescriptorSetLayout *pSetLayouts;
} VkDescriptorSetAllocateInfo;

typedef struct VkDescriptorSetLayoutBinding {
    uint32_t binding;
    VkDescriptorType descriptorType;
    uint32_t descriptorCount;
    VkFlags stageFlags;
    const VkSampler *pImmutableSamplers;
} VkDescriptorSetLayoutBinding;

typedef struct VkDescriptorSetLayoutCreateInfo {
    TW_VULKAN_HEAD;
    VkFlags flags;
    uint32_t bindingCount;
    const VkDescriptorSetLayoutBinding *pBindings;
} VkDescriptorSetLayoutCreateInfo;

typedef struct VkWriteDescriptorSet {
    TW_VULKAN_HEAD;
    VkDescriptorSet dstSet;
    uint32_t dstBinding, dstArrayElement, descriptorCount;
    VkDescriptorType descriptorType;
    const VkDescriptorImageInfo *pImageInfo;
    const VkDescriptorBufferInfo *pBufferInfo;
    const VkBufferView *pTexelBufferView;
} VkWriteDescriptorSet;

typedef struct VkMemoryAllocateFlagsInfo {
    TW_VULKAN_HEAD;
    VkFlags flags;
    uint32_t deviceMask;
} VkMemoryAllocateFlagsInfo;

typedef struct VkPhysicalDeviceProperties2 {
    TW_VULKAN_HEAD;
    VkPhysicalDeviceProperties properties;
} VkPhysicalDeviceProperties2;

typedef struct VkPhysicalDeviceSubgroupProperties {
    TW_VULKAN_HEAD;
    uint32_t subgroupSize;
    VkFlags supportedStages, supportedOperations;
    VkBool32 quadOperationsInAllStages;
} VkPhysicalDeviceSubgroupProperties;

typedef struct VkPhysicalDeviceMaintenance3Properties {
    TW_VULKAN_HEAD;
    uint32_t maxPerSetDescriptors;
    VkDeviceSize maxMemoryAllocationSize;
} VkPhysicalDeviceMaintenance3Properties;

typedef struct VkPhysicalDeviceMaintenance4Properties {
    TW_VULKAN_HEAD;
    VkDeviceSize maxBufferSize;
} VkPhysicalDeviceMaintenance4Properties;

typedef struct VkPhysicalDeviceDriverProperties {
    TW_VULKAN_HEAD;
    char unused1[4];
    char driverName[256], driverInfo[256];
    char unused2[4];
} VkPhysicalDeviceDriverProperties;

typedef struct VkSemaphoreTypeCreateInfo {
    TW_VULKAN_HEAD;
    uint32_t semaphoreType;
    uint64_t initialValue;
} VkSemaphoreTypeCreateInfo;

typedef struct VkTimelineSemaphoreSubmitInfo {
    TW_VULKAN_HEAD;
    uint32_t waitSemaphoreValueCount;
    const uint64_t *pWaitSemaphoreValues;
    uint32_t signalSemaphoreValueCount;
    const uint64_t *pSignalSemaphoreValues;
} VkTimelineSemaphoreSubmitInfo;

typedef struct VkSemaphoreWaitInfo {
    TW_VULKAN_HEAD;
    VkFlags flags;
    uint32_t semaphoreCount;
    const VkSemaphore *pSemaphores;
    const uint64_t *pValues;
} VkSemaphoreWaitInfo;

typedef struct VkBufferDeviceAddressInfo {
    TW_VULKAN_HEAD;
    VkBuffer buffer;
} VkBufferDeviceAddressInfo;

typedef struct VkPhysicalDeviceFloatControlsProperties {
    TW_VULKAN_HEAD;
    VkShaderFloatControlsIndependence denormBehaviorIndependence, roundingModeIndependence;
    VkBool32 shaderSignedZeroInfNanPreserveFloat16, shaderSignedZeroInfNanPreserveFloat32,
        shaderSignedZeroInfNanPreserveFloat64, shaderDenormPreserveFloat16, shaderDenormPreserveFloat32,
        shaderDenormPreserveFloat64;
    char unused1[12];
    VkBool32 shaderRoundingModeRTEFloat16, shaderRoundingModeRTEFloat32, shaderRoundingModeRTEFloat64;
    char unused2[16];
} VkPhysicalDeviceFloatControlsProperties;

typedef struct VkPhysicalDeviceSubgroupSizeControlProperties {
    TW_VULKAN_HEAD;
    uint32_t minSubgroupSize, maxSubgroupSize, maxComputeWorkgroupSubgroups;
    VkFlags requiredSubgroupSizeStages;
} VkPhysicalDeviceSubgroupSizeControlProperties;

typedef struct VkPipelineShaderStageRequiredSubgroupSizeCreateInfo {
    TW_VULKAN_HEAD;
    uint32_t requiredSubgroupSize;
} VkPipelineShaderStageRequiredSubgroupSizeCreateInfo;

typedef struct VkCooperativeMatrixPropertiesKHR {
    TW_VULKAN_HEAD;
    uint32_t MSize, NSize, KSize;
    VkComponentTypeKHR AType, BType, CType, ResultType;
    VkBool32 saturatingAccumulation;
    uint32_t scope;
} VkCooperativeMatrixPropertiesKHR;

typedef struct VkPhysicalDeviceShaderSMBuiltinsPropertiesNV {
    TW_VULKAN_HEAD;
    uint32_t shaderSMCount, shaderWarpsPerSM;
} VkPhysicalDeviceShaderSMBuiltinsPropertiesNV;

typedef struct VkPhysicalDeviceShaderCoreProperties2AMD {
    TW_VULKAN_HEAD;
    VkFlags shaderCoreFeatures;
    uint32_t activeComputeUnitCount;
} VkPhysicalDeviceShaderCoreProperties2AMD;

typedef struct VkPhysicalDeviceShaderCoreBuiltinsPropertiesARM {
    TW_VULKAN_HEAD;
    uint64_t shaderCoreMask;
    uint32_t shaderCoreCount, shaderWarpsPerCore;
} VkPhysicalDeviceShaderCoreBuiltinsPropertiesARM;
#endif
