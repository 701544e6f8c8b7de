/* Recording commands, and submitting them in batches.
 *
 * A submission costs the host several times as much as a launch, so launches share one. The first after a
 * pause or a wait goes at once. Those that follow closely are gathered, and go with the first that comes
 * GATHERING_SECONDS later. If none does, a thread submits them. The caller's own queue has no such thread,
 * since it may be used only during a call: there every launch goes at once.
 *
 * Batches are numbered from 1 as they are submitted. That number is the ticket, and a timeline semaphore
 * counts those that are done. */
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

#include "gpu/vulkan/context.h"
#include "system/system.h"

enum { MOST_BATCHES = 64, BATCH_ARGUMENT_BYTES = 128 << 10 };
static const double GATHERING_SECONDS = 100e-6;
static const uint64_t SECOND = 1000000000; /* in Vulkan's timeouts */

typedef struct tw_batches {
    VkCommandPool pool;
    VkSemaphore done;
    tw_region ring;                        /* a share for each batch */
    _Atomic(const char *) failed_function; /* once set, work may be missing, and no result can be trusted */
    _Atomic VkResult failure;

    pthread_mutex_t lock; /* for all that follows, and the VkQueue */
    VkCommandBuffer commands[MOST_BATCHES];
    uint64_t tickets[MOST_BATCHES], submitted;
    int open; /* the batch that is being recorded, or -1 */
    size_t argument_bytes;
    bool follows_dispatch;
    tw_reach running; /* of the dispatches since the last barrier */

    pthread_cond_t awaits_thread;
    enum { NO_THREAD, HAS_THREAD, WANTS_THREAD } thread;
    bool is_left_to_thread; /* the open batch */
    double gathers_until;
    tw_vulkan_gpu *next_with_thread;
} tw_batches;

static tw_status check_health(const tw_vulkan_gpu *self) {
    const tw_batches *all = self->batches;
    if (!all->failed_function) return TW_OK;
    tw_vulkan_check(all->failure, all->failed_function);
    return tw_fail(TW_ERR_DEVICE, "%s has lost work, and cannot be used again in this process: %s",
                   self->gpu.device.name, tw_last_error());
}

static tw_status check_vital(tw_vulkan_gpu *self, VkResult result, const char *function) {
    VkResult none = VK_SUCCESS;
    if (result < VK_SUCCESS) {
        atomic_compare_exchange_strong(&self->batches->failure, &none, result);
        if (none == VK_SUCCESS || !self->batches->failed_function) self->batches->failed_function = function;
    }
    return check_health(self);
}

/* For a call whose failure loses work, and for one that loses it only with the device. */
#define VITAL(function, ...) check_vital(self, self->api.function(__VA_ARGS__), #function)
#define WATCHED(function, ...) check_watched(self, self->api.function(__VA_ARGS__), #function)

static tw_status check_watched(tw_vulkan_gpu *self, VkResult result, const char *function) {
    return result == VK_ERROR_DEVICE_LOST ? check_vital(self, result, function)
                                          : tw_vulkan_check(result, function);
}

/* Waits a second at most, and gives the last ticket that is done. */
static tw_status wait_briefly(tw_vulkan_gpu *self, uint64_t ticket, uint64_t *done) {
    const VkSemaphore *semaphore = &self->batches->done;
    TW_TRY(WATCHED(
        vkWaitSemaphores, self->device,
        TW_VK_NEW(VkSemaphoreWaitInfo, .semaphoreCount = 1, .pSemaphores = semaphore, .pValues = &ticket),
        SECOND));
    return WATCHED(vkGetSemaphoreCounterValue, self->device, *semaphore, done);
}

/* Some drivers notice a lost device only when they are asked again. Others then count every ticket as done.
 */
tw_status tw_vulkan_wait(tw_vulkan_gpu *self, uint64_t ticket) {
    uint64_t done = 0;
    while (done < ticket && !self->batches->failed_function) TW_TRY(wait_briefly(self, ticket, &done));
    return check_vital(self, done == UINT64_MAX ? VK_ERROR_DEVICE_LOST : VK_SUCCESS, "vkWaitSemaphores");
}

static void separate_dispatches(const tw_vulkan_gpu *self, VkCommandBuffer commands) {
    const VkFlags stage = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT;
    self->api.vkCmdPipelineBarrier(
        commands, stage, stage, 0, 1,
        TW_VK_NEW(VkMemoryBarrier, .srcAccessMask = VK_ACCESS_SHADER_WRITE_BIT,
                  .dstAccessMask = VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT),
        0, NULL, 0, NULL);
}

/* A batch starts and ends with this, which orders it with the host and with the caller's own commands. */
static void separate_all(const tw_vulkan_gpu *self, VkCommandBuffer commands) {
    const VkFlags stages = VK_PIPELINE_STAGE_ALL_COMMANDS_BIT;
    self->api.vkCmdPipelineBarrier(
        commands, stages, stages | VK_PIPELINE_STAGE_HOST_BIT, 0, 1,
        TW_VK_NEW(VkMemoryBarrier, .srcAccessMask = VK_ACCESS_MEMORY_WRITE_BIT,
                  .dstAccessMask = VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT),
        0, NULL, 0, NULL);
}

static tw_status submit(tw_vulkan_gpu *self) {
    tw_batches *all = self->batches;
    const int batch = all->open;
    all->open = -1, all->is_left_to_thread = false;
    TW_TRY(check_health(self));
    if (batch < 0) return TW_OK;
    const uint64_t ticket = all->submitted + 1;
    separate_all(self, all->commands[batch]);
    TW_TRY(VITAL(vkEndCommandBuffer, all->commands[batch]));
    const void *values = TW_VK_NEW(VkTimelineSemaphoreSubmitInfo, .signalSemaphoreValueCount = 1,
                                   .pSignalSemaphoreValues = &ticket);
    TW_TRY(VITAL(vkQueueSubmit, self->queue, 1,
                 TW_VK_NEW(VkSubmitInfo, .pNext = values, .commandBufferCount = 1,
                           .pCommandBuffers = &all->commands[batch], .signalSemaphoreCount = 1,
                           .pSignalSemaphores = &all->done),
                 0));
    all->submitted = all->tickets[batch] = ticket;
    return TW_OK;
}

/* Takes the first that is free, since a command buffer's first use is slow. With none, waits for the oldest.
 */
static tw_status open_batch(tw_vulkan_gpu *self) {
    tw_batches *all = self->batches;
    uint64_t done;
    TW_TRY(WATCHED(vkGetSemaphoreCounterValue, self->device, all->done, &done));
    int batch = 0;
    for (int i = 1; i < MOST_BATCHES && all->tickets[batch] > done; i++)
        if (all->tickets[i] < all->tickets[batch]) batch = i;
    if (all->tickets[batch] > done) TW_TRY(tw_vulkan_wait(self, all->tickets[batch]));
    TW_TRY(
        WATCHED(vkBeginCommandBuffer, all->commands[batch],
                TW_VK_NEW(VkCommandBufferBeginInfo, .flags = VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT)));
    all->open = batch, all->argument_bytes = 0, all->follows_dispatch = false;
    return TW_OK;
}

static tw_status make_room(tw_vulkan_gpu *self, size_t argument_bytes) {
    tw_batches *all = self->batches;
    TW_TRY(check_health(self));
    if (all->open >= 0 && all->argument_bytes + argument_bytes > BATCH_ARGUMENT_BYTES) TW_TRY(submit(self));
    return all->open >= 0 ? TW_OK : open_batch(self);
}

static bool may_run_beside(const tw_reach *running, const tw_reach *next) {
    for (const struct tw_stretch *a = running->stretches; a < running->stretches + running->count; a++)
        for (const struct tw_stretch *b = next->stretches; b < next->stretches + next->count; b++)
            if ((a->is_written || b->is_written) && a->start < b->end && b->start < a->end) return false;
    return running->count + next->count <= TW_MAX_ARGUMENTS;
}

/* A barrier leaves the GPU idle while one kernel drains and the next starts. */
static void separate(const tw_vulkan_gpu *self, VkCommandBuffer commands, const tw_reach *dispatch) {
    tw_batches *all = self->batches;
    const bool are_dispatches = dispatch && all->follows_dispatch;
    if (!are_dispatches || !may_run_beside(&all->running, dispatch)) {
        (are_dispatches ? separate_dispatches : separate_all)(self, commands);
        all->running.count = 0;
    }
    for (int i = 0; dispatch && i < dispatch->count; i++)
        all->running.stretches[all->running.count++] = dispatch->stretches[i];
    all->follows_dispatch = dispatch;
}

tw_status tw_begin_command(tw_vulkan_gpu *self, const tw_reach *dispatch, size_t argument_bytes,
                           tw_recording *place) {
    tw_batches *all = self->batches;
    pthread_mutex_lock(&all->lock);
    const tw_status status = make_room(self, argument_bytes);
    if (status != TW_OK) pthread_mutex_unlock(&all->lock);
    TW_TRY(status);
    const size_t offset = (size_t)all->open * BATCH_ARGUMENT_BYTES + all->argument_bytes;
    *place = (tw_recording){all->commands[all->open], all->ring.mapped + offset, (uint32_t)offset};
    all->argument_bytes +=
        tw_round_up((int64_t)argument_bytes, (int64_t)self->limits.minUniformBufferOffsetAlignment);
    separate(self, place->commands, dispatch);
    return TW_OK;
}

/* ---- The thread ---- */

static tw_vulkan_gpu *_Atomic first_with_thread;

/* A failure is kept for the next call to report. */
static void *submit_what_is_left(void *gpu) {
    tw_vulkan_gpu *self = gpu;
    tw_batches *all = self->batches;
    pthread_mutex_lock(&all->lock);
    for (;;) {
        while (!all->is_left_to_thread) pthread_cond_wait(&all->awaits_thread, &all->lock);
        const uint64_t submitted = all->submitted;
        pthread_mutex_unlock(&all->lock);
        nanosleep(&(struct timespec){.tv_nsec = (long)(GATHERING_SECONDS * 1e9)}, NULL);
        pthread_mutex_lock(&all->lock);
        if (all->submitted == submitted) submit(self);
    }
    return NULL;
}

/* macOS has no pthread_mutex_timedlock(). */
static bool lock_within_a_second(pthread_mutex_t *lock) {
    for (int milliseconds = 0; milliseconds < 1000; milliseconds++) {
        if (pthread_mutex_trylock(lock) == 0) return true;
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    }
    return false;
}

/* A driver may crash if it is called, or is still at work, while exit() takes it apart. */
static void quiet_threads(void) {
    if (tw_is_inherited(&tw_vulkan_vendor)) return;
    for (tw_vulkan_gpu *self = first_with_thread; self; self = self->batches->next_with_thread) {
        tw_batches *all = self->batches;
        if (!lock_within_a_second(&all->lock)) continue;
        all->thread = NO_THREAD;
        uint64_t done;
        if (submit(self) == TW_OK) wait_briefly(self, all->submitted, &done);
        pthread_mutex_unlock(&all->lock);
    }
}

static bool has_thread(tw_vulkan_gpu *self) {
    tw_batches *all = self->batches;
    if (all->thread == WANTS_THREAD) {
        const bool has_started = !atexit(quiet_threads) && tw_start_thread(submit_what_is_left, self, NULL);
        all->thread = has_started ? HAS_THREAD : NO_THREAD;
        all->next_with_thread = first_with_thread;
        while (!atomic_compare_exchange_weak(&first_with_thread, &all->next_with_thread, self)) {
        }
    }
    return all->thread == HAS_THREAD;
}

static tw_status submit_soon(tw_vulkan_gpu *self) {
    tw_batches *all = self->batches;
    if (has_thread(self) && tw_seconds() < all->gathers_until) {
        if (!all->is_left_to_thread) pthread_cond_signal(&all->awaits_thread);
        all->is_left_to_thread = true;
        return TW_OK;
    }
    TW_TRY(submit(self));
    all->gathers_until = tw_seconds() + GATHERING_SECONDS;
    return TW_OK;
}

tw_status tw_end_command(tw_vulkan_gpu *self, tw_urgency urgency, uint64_t *ticket) {
    tw_batches *all = self->batches;
    if (urgency == TW_SUBMIT_NOW) all->gathers_until = 0;
    const tw_status status = urgency == TW_SUBMIT_NOW    ? submit(self)
                             : urgency == TW_SUBMIT_SOON ? submit_soon(self)
                                                         : TW_OK;
    if (ticket) *ticket = all->submitted;
    pthread_mutex_unlock(&all->lock);
    return status;
}

tw_status tw_vulkan_finish(tw_vulkan_gpu *self) {
    uint64_t ticket;
    pthread_mutex_lock(&self->batches->lock);
    TW_TRY(tw_end_command(self, TW_SUBMIT_NOW, &ticket));
    return tw_vulkan_wait(self, ticket);
}

/* ---- Opening and closing ---- */

VkBuffer tw_argument_ring(const tw_vulkan_gpu *self) { return self->batches->ring.buffer; }

tw_status tw_open_batches(tw_vulkan_gpu *self) {
    tw_batches *all = self->batches = malloc(sizeof *all);
    TW_TRY(tw_check_allocation(all, "a device"));
    *all = (tw_batches){.lock = PTHREAD_MUTEX_INITIALIZER,
                        .open = -1,
                        .awaits_thread = PTHREAD_COND_INITIALIZER,
                        .thread = self->is_adopted ? NO_THREAD : WANTS_THREAD};
    TW_TRY(TW_VK_CREATE(vkCreateCommandPool, &all->pool,
                        TW_VK_NEW(VkCommandPoolCreateInfo,
                                  .flags = VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
                                  .queueFamilyIndex = self->queue_family)));
    TW_TRY(TW_VK(
        vkAllocateCommandBuffers, self->device,
        TW_VK_NEW(VkCommandBufferAllocateInfo, .commandPool = all->pool, .commandBufferCount = MOST_BATCHES),
        all->commands));
    const void *timeline = TW_VK_NEW(VkSemaphoreTypeCreateInfo, .semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE);
    TW_TRY(TW_VK_CREATE(vkCreateSemaphore, &all->done, TW_VK_NEW(VkSemaphoreCreateInfo, .pNext = timeline)));
    /* The descriptor has one range for all kernels, which must fit after the last offset. */
    return tw_make_region(self, TW_FOR_ARGUMENTS,
                          (size_t)MOST_BATCHES * BATCH_ARGUMENT_BYTES + (size_t)self->gpu.chip.argument_bytes,
                          &all->ring);
}

/* A device that has a thread is never closed. */
void tw_close_batches(tw_vulkan_gpu *self) {
    tw_batches *all = self->batches;
    self->api.vkDestroyCommandPool(self->device, all->pool, NULL);
    self->api.vkDestroySemaphore(self->device, all->done, NULL);
    tw_destroy_region(self, &all->ring);
    free(all);
}
