#include "gpu/vulkan/features.h"

#include <string.h>

#include "core/base.h"

#define ROW(name, holder, place) {#name, TW_BIT_OF_##name, TW_TAG_OF_##holder, place},

/* The first rows are in the order of the bits. */
static const struct spelling {
    const char *name;
    int bit;
    VkStructureType holder;
    int place;
} spellings[] = {TW_VULKAN_FEATURES(ROW) TW_VULKAN_FEATURE_ALIASES(ROW)};

const char *tw_feature_name(int bit) { return spellings[bit].name; }

const char *tw_feature_extension(int bit) {
    switch (spellings[bit].holder) {
    case TW_TAG_OF_VkPhysicalDeviceSubgroupSizeControlFeatures: return "VK_EXT_subgroup_size_control";
    case TW_TAG_OF_VkPhysicalDeviceWorkgroupMemoryExplicitLayoutFeaturesKHR:
        return "VK_KHR_workgroup_memory_explicit_layout";
    case TW_TAG_OF_VkPhysicalDeviceCooperativeMatrixFeaturesKHR: return "VK_KHR_cooperative_matrix";
    case TW_TAG_OF_VkPhysicalDeviceShaderBfloat16FeaturesKHR: return "VK_KHR_shader_bfloat16";
    default: return NULL;
    }
}

void tw_request_features(tw_features wanted, tw_feature_request *request) {
    *request = (tw_feature_request){.chain[0].sType = TW_TAG_OF_VkPhysicalDeviceFeatures2};
    tw_feature_block *last = request->chain;
    for (int bit = 0; bit < TW_FEATURE_COUNT; bit++) {
        if (!(wanted >> bit & 1)) continue;
        if (last->sType != spellings[bit].holder) {
            last->pNext = last + 1;
            (++last)->sType = spellings[bit].holder;
            const char *extension = tw_feature_extension(bit);
            if (extension) request->extensions[request->extension_count++] = extension;
        }
        last->at[spellings[bit].place] = true;
    }
}

tw_features tw_features_in_chain(const void *chain) {
    tw_features found = 0;
    for (const tw_feature_block *block = chain; block; block = block->pNext)
        for (const struct spelling *row = spellings; row < spellings + TW_COUNT(spellings); row++)
            if (block->sType == row->holder && block->at[row->place]) found |= (tw_features)1 << row->bit;
    return found;
}

tw_features tw_enabled_features(const VkDeviceCreateInfo *info) {
    tw_feature_block core = {TW_TAG_OF_VkPhysicalDeviceFeatures2, info->pNext};
    if (info->pEnabledFeatures) memcpy(core.at, info->pEnabledFeatures, sizeof core.at);
    return tw_features_in_chain(&core);
}
