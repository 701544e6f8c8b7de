/* Vulkan's features as a set of bits, and the chains of structs in which Vulkan spells them. */
#pragma once
#include "gpu/vulkan/api.h"

#define TW_FEATURE_BIT(name, holder, place) TW_BIT_OF_##name,
enum { TW_VULKAN_FEATURES(TW_FEATURE_BIT) TW_FEATURE_COUNT };

typedef uint32_t tw_features;
#define TW_FEATURE(name) ((tw_features)1 << TW_BIT_OF_##name)
#define TW_ALL_FEATURES (((tw_features)1 << TW_FEATURE_COUNT) - 1)
#define TW_REQUIRED_FEATURES                                                                                 \
    (TW_FEATURE(shaderInt64) | TW_FEATURE(shaderInt16) | TW_FEATURE(shaderInt8) |                            \
     TW_FEATURE(storageBuffer16BitAccess) | TW_FEATURE(storageBuffer8BitAccess) |                            \
     TW_FEATURE(bufferDeviceAddress) | TW_FEATURE(timelineSemaphore))

/* Has room for any struct of features. */
typedef struct tw_feature_block {
    TW_VULKAN_HEAD;
    VkBool32 at[TW_VULKAN_CORE_FEATURES];
} tw_feature_block;

typedef struct tw_feature_request {
    tw_feature_block chain[TW_FEATURE_COUNT]; /* a VkPhysicalDeviceFeatures2 first */
    const char *extensions[TW_FEATURE_COUNT];
    uint32_t extension_count;
} tw_feature_request;

const char *tw_feature_name(int bit);
/* The extension that brings the feature, or NULL if Vulkan 1.2 has it. */
const char *tw_feature_extension(int bit);
/* `wanted` includes the required ones. */
void tw_request_features(tw_features wanted, tw_feature_request *request);
tw_features tw_features_in_chain(const void *chain);
tw_features tw_enabled_features(const VkDeviceCreateInfo *info);
