/* Buffers with memory of their own. */
#include "gpu/vulkan/context.h"

enum {
    ON_DEVICE = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT,
    MAPPED = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT,
    COPIED = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT,
    ADDRESSED = VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT
};

static const struct kind {
    VkFlags usage, required, preferred;
} kinds[] = {
    [TW_FOR_TENSORS] = {VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | ADDRESSED | COPIED, ON_DEVICE},
    [TW_FOR_TABLES] = {VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | ADDRESSED, MAPPED, ON_DEVICE},
    [TW_FOR_ARGUMENTS] = {VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT, MAPPED, ON_DEVICE},
    [TW_FOR_STAGING] = {COPIED, MAPPED, VK_MEMORY_PROPERTY_HOST_CACHED_BIT},
};

/* Vulkan lists the types of memory so that the first with the properties is the best. */
static VkResult allocate_memory(tw_vulkan_gpu *self, const VkMemoryRequirements *needs, VkFlags properties,
                                bool is_addressed, VkDeviceMemory *memory) {
    const void *flags = TW_VK_NEW(VkMemoryAllocateFlagsInfo, .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT);
    for (uint32_t i = 0; i < self->memory.memoryTypeCount; i++) {
        const VkMemoryType *type = &self->memory.memoryTypes[i];
        if (!(needs->memoryTypeBits >> i & 1) || (type->propertyFlags & properties) != properties ||
            needs->size > self->memory.memoryHeaps[type->heapIndex].size)
            continue;
        return self->api.vkAllocateMemory(self->device,
                                          TW_VK_NEW(VkMemoryAllocateInfo,
                                                    .pNext = is_addressed ? flags : NULL,
                                                    .allocationSize = needs->size, .memoryTypeIndex = i),
                                          NULL, memory);
    }
    return VK_ERROR_OUT_OF_DEVICE_MEMORY;
}

static tw_status fill_region(tw_vulkan_gpu *self, const struct kind *kind, tw_region *region) {
    const bool is_addressed = kind->usage & ADDRESSED;
    TW_TRY(TW_VK_CREATE(vkCreateBuffer, &region->buffer,
                        TW_VK_NEW(VkBufferCreateInfo, .size = region->size, .usage = kind->usage)));
    VkMemoryRequirements needs;
    self->api.vkGetBufferMemoryRequirements(self->device, region->buffer, &needs);
    VkDeviceMemory memory = 0;
    VkResult result = allocate_memory(self, &needs, kind->required | kind->preferred, is_addressed, &memory);
    if (result && kind->preferred)
        result = allocate_memory(self, &needs, kind->required, is_addressed, &memory);
    TW_TRY(tw_vulkan_check(result, "vkAllocateMemory"));
    region->memory = memory;
    TW_TRY(TW_VK(vkBindBufferMemory, self->device, region->buffer, memory, 0));
    if (kind->required & MAPPED)
        TW_TRY(TW_VK(vkMapMemory, self->device, memory, 0, region->size, 0, (void **)&region->mapped));
    if (!is_addressed) return TW_OK;
    region->address = self->api.vkGetBufferDeviceAddress(
        self->device, TW_VK_NEW(VkBufferDeviceAddressInfo, .buffer = region->buffer));
    return TW_OK;
}

tw_status tw_make_region(tw_vulkan_gpu *self, tw_region_use use, size_t size, tw_region *region) {
    *region = (tw_region){.size = size};
    const tw_status status = fill_region(self, &kinds[use], region);
    if (status != TW_OK) tw_destroy_region(self, region);
    return status;
}

void tw_destroy_region(tw_vulkan_gpu *self, tw_region *region) {
    self->api.vkDestroyBuffer(self->device, region->buffer, NULL);
    self->api.vkFreeMemory(self->device, region->memory, NULL);
    *region = (tw_region){0};
}
