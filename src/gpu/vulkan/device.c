/* Finding devices, and adopting the caller's. */
#include <stdio.h>
#include <stdlib.h>

#include "gpu/devices.h"
#include "gpu/planner/ops.h"
#include "gpu/vulkan/context.h"

enum { MAX_DEVICES = 64 };

static tw_status synchronize(tw_device *device, void *stream) {
    tw_vulkan_gpu *self = (tw_vulkan_gpu *)device;
    TW_TRY(tw_vulkan_open(self, stream));
    TW_TRY(tw_vulkan_finish(self));
    return tw_trim_pool(self);
}

static tw_status set_up(tw_vulkan_gpu *self, tw_features allowed, uint32_t first_family,
                        uint32_t last_family) {
    TW_TRY(tw_vulkan_examine(self, allowed));
    TW_TRY(tw_vulkan_choose_family(self, first_family, last_family));
    self->ops = (tw_device_ops){TW_GPU_OPS,
                                .run = tw_gpu_run,
                                .allocate = tw_vulkan_allocate,
                                .release = tw_vulkan_release,
                                .upload = tw_vulkan_upload,
                                .download = tw_vulkan_download,
                                .synchronize = synchronize,
                                .time = self->timestamp_bits ? tw_vulkan_time : NULL,
                                .resolve = tw_vulkan_resolve};
    self->gpu.device.ops = &self->ops;
    self->gpu.driver = &tw_vulkan_driver;
    return TW_OK;
}

/* ---- The library's own ---- */

/* A device that lacks something keeps its number, so that asking for it says what it lacks. */
static struct {
    tw_vulkan_api api;
    VkInstance instance;
    uint32_t count;
    VkPhysicalDevice physicals[MAX_DEVICES];
    tw_vulkan_gpu *devices[MAX_DEVICES];
} found;

static int rank_of(VkPhysicalDevice physical) {
    VkPhysicalDeviceProperties properties;
    found.api.vkGetPhysicalDeviceProperties(physical, &properties);
    switch (properties.deviceType) {
    case VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU: return 0;
    case VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU: return 1;
    case VK_PHYSICAL_DEVICE_TYPE_CPU: return 3;
    default: return 2;
    }
}

static tw_status list_devices(void) {
    VkPhysicalDevice physicals[MAX_DEVICES];
    uint32_t count = MAX_DEVICES;
    TW_TRY(tw_vulkan_create_instance(&found.instance));
    TW_TRY(tw_vulkan_find_instance_functions(found.instance, &found.api));
    const VkResult result = found.api.vkEnumeratePhysicalDevices(found.instance, &count, physicals);
    /* This is the loader's answer when it has drivers and none finds its GPU. */
    if (result == VK_ERROR_INITIALIZATION_FAILED || count == 0) return tw_vulkan_advise_driver();
    TW_TRY(tw_vulkan_check(result, "vkEnumeratePhysicalDevices"));
    for (int rank = 0; found.count < count; rank++)
        for (uint32_t i = 0; i < count; i++)
            if (rank_of(physicals[i]) == rank) found.physicals[found.count++] = physicals[i];
    return TW_OK;
}

static tw_status start_listing(void) {
    TW_TRY(tw_start_vendor(&tw_vulkan_vendor));
    return list_devices();
}

static tw_status add_device(int index) {
    tw_vulkan_gpu *self = calloc(1, sizeof *self);
    TW_TRY(tw_check_allocation(self, "a device"));
    self->api = found.api, self->physical = found.physicals[index];
    snprintf(self->gpu.device.name, sizeof self->gpu.device.name, "vulkan:%d", index);
    const tw_status status = set_up(self, TW_ALL_FEATURES, 0, UINT32_MAX);
    if (status == TW_OK) {
        found.devices[index] = self;
        return TW_OK;
    }
    free(self);
    return tw_fail(status, "vulkan:%d cannot be used: %s", index, tw_last_error());
}

tw_status tw_vulkan_device(int index, tw_device **device) {
    /* An adopted device needs the loader alone, so the instance is started apart. */
    static tw_vendor listing = {.name = "Vulkan", .start = start_listing};
    TW_TRY(tw_start_vendor(&listing));
    if (index < 0 || (uint32_t)index >= found.count)
        return tw_fail(TW_ERR_NO_DEVICE, "there is no vulkan:%d; the number of Vulkan devices is %u", index,
                       found.count);
    if (!found.devices[index]) TW_TRY(add_device(index));
    *device = &found.devices[index]->gpu.device;
    return TW_OK;
}

/* ---- The caller's ---- */

typedef struct adoption {
    VkInstance instance;
    const VkDeviceCreateInfo *create_info;
    tw_vulkan_gpu *self;
} adoption;

static tw_status adopt(void *context) {
    static tw_vulkan_gpu *last; /* each lasts as long as the process */
    const adoption *wanted = context;
    tw_vulkan_gpu *self = wanted->self;
    TW_TRY(tw_start_vendor(&tw_vulkan_vendor));
    TW_TRY(tw_vulkan_find_instance_functions(wanted->instance, &self->api));
    TW_TRY(set_up(self, tw_enabled_features(wanted->create_info), self->queue_family, self->queue_family));
    TW_TRY(tw_vulkan_open(self, NULL));
    self->adopted_before = last, last = self;
    return TW_OK;
}

tw_status tw_device_from_vulkan(void *instance, void *physical_device, void *vk_device,
                                const void *create_info, uint32_t queue_family, void *queue,
                                tw_device **device) {
    TW_TRY(tw_require("device", device));
    *device = NULL;
    TW_TRY(tw_require("instance", instance));
    TW_TRY(tw_require("physical_device", physical_device));
    TW_TRY(tw_require("vk_device", vk_device));
    TW_TRY(tw_require("create_info", create_info));
    TW_TRY(tw_require("queue", queue));
    if (((const VkDeviceCreateInfo *)create_info)->sType != TW_TAG_OF_VkDeviceCreateInfo)
        return tw_fail(TW_ERR_ARGUMENT,
                       "create_info is not a VkDeviceCreateInfo; it must be the one that made vk_device");
    tw_vulkan_gpu *self = malloc(sizeof *self);
    TW_TRY(tw_check_allocation(self, "a device"));
    *self = (tw_vulkan_gpu){.gpu.device.name = "vulkan:adopted",
                            .physical = physical_device,
                            .queue_family = queue_family,
                            .is_adopted = true,
                            .device = vk_device,
                            .queue = queue};
    const tw_status status = tw_run_finder(adopt, &(adoption){instance, create_info, self});
    if (status != TW_OK) free(self);
    TW_TRY(status);
    *device = &self->gpu.device;
    return TW_OK;
}

tw_status tw_close_vulkan(tw_device *device) {
    tw_vulkan_gpu *self;
    TW_TRY(tw_vulkan_as_adopted(device, &self));
    TW_TRY(tw_vulkan_open(self, NULL));
    const tw_status status = tw_vulkan_finish(self);
    tw_vulkan_close_parts(self);
    self->state = TW_CLOSED;
    return status;
}
