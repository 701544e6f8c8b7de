/* Opening and closing a device. */
#include "gpu/vulkan/context.h"

#include "core/stack.h"

static tw_status create_device(tw_vulkan_gpu *self) {
    tw_feature_request request;
    tw_request_features(self->features, &request);
    const VkDeviceQueueCreateInfo *queue =
        TW_VK_NEW(VkDeviceQueueCreateInfo, .queueFamilyIndex = self->queue_family, .queueCount = 1,
                  .pQueuePriorities = &(float){1});
    VkDevice made;
    TW_TRY(TW_VK(vkCreateDevice, self->physical,
                 TW_VK_NEW(VkDeviceCreateInfo, .pNext = request.chain, .queueCreateInfoCount = 1,
                           .pQueueCreateInfos = queue, .enabledExtensionCount = request.extension_count,
                           .ppEnabledExtensionNames = request.extensions),
                 NULL, &made));
    self->device = made;
    return TW_OK;
}

static tw_status open_parts(tw_vulkan_gpu *self) {
    TW_TRY(tw_open_batches(self));
    TW_TRY(tw_open_pipelines(self));
    TW_TRY(tw_open_pool(self));
    return tw_open_staging(self);
}

void tw_vulkan_close_parts(tw_vulkan_gpu *self) {
    self->api.vkQueueWaitIdle(self->queue);
    if (self->staging) tw_close_staging(self);
    if (self->pool) tw_close_pool(self);
    if (self->pipelines) tw_close_pipelines(self);
    if (self->batches) tw_close_batches(self);
    self->staging = NULL, self->pool = NULL, self->pipelines = NULL, self->batches = NULL;
}

/* After a failure, the next call tries again. */
static tw_status open_device(void *gpu) {
    tw_vulkan_gpu *self = gpu;
    if (!self->device) TW_TRY(create_device(self));
    TW_TRY(tw_vulkan_find_device_functions(self->device, &self->api));
    if (!self->queue) self->api.vkGetDeviceQueue(self->device, self->queue_family, 0, &self->queue);
    const tw_status status = open_parts(self);
    if (status == TW_OK)
        self->state = TW_OPEN;
    else
        tw_vulkan_close_parts(self);
    return status;
}

tw_status tw_vulkan_open(tw_vulkan_gpu *self, const void *stream) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    TW_TRY(tw_check_not_inherited(&tw_vulkan_vendor));
    if (stream && stream != &tw_timed_stream)
        return tw_fail(TW_ERR_ARGUMENT,
                       "stream must be NULL on %s; tw_device_from_vulkan() gives a device for your own queue",
                       self->gpu.device.name);
    if (self->state == TW_OPEN) return TW_OK;
    if (self->state == TW_CLOSED)
        return tw_fail(TW_ERR_NO_DEVICE, "%s has been closed by tw_close_vulkan()", self->gpu.device.name);
    pthread_mutex_lock(&lock);
    const tw_status status = self->state == TW_OPEN ? TW_OK : tw_on_own_stack(open_device, self);
    pthread_mutex_unlock(&lock);
    return status;
}

tw_status tw_vulkan_as_adopted(tw_device *device, tw_vulkan_gpu **self) {
    *self = (tw_vulkan_gpu *)device;
    if (device && device->ops->allocate == tw_vulkan_allocate && (*self)->is_adopted) return TW_OK;
    return tw_fail(TW_ERR_ARGUMENT, "device is %s; it must be one that tw_device_from_vulkan() gave",
                   tw_device_name(device));
}
