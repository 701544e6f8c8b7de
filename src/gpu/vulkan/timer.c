/* Times calls between two timestamps in one batch, since launches from the host would hide a short kernel's
 * time. */
#include "gpu/timing.h"
#include "gpu/vulkan/context.h"

char tw_timed_stream;

typedef struct timer {
    tw_vulkan_gpu *self;
    tw_status (*work)(void *context, void *stream);
    void *context;
    VkQueryPool stamps;
} timer;

static tw_status stamp(tw_vulkan_gpu *self, const timer *clock, uint32_t index) {
    tw_recording place;
    TW_TRY(tw_begin_command(self, NULL, 0, &place));
    if (index == 0) self->api.vkCmdResetQueryPool(place.commands, clock->stamps, 0, 2);
    self->api.vkCmdWriteTimestamp(place.commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, clock->stamps, index);
    return tw_end_command(self, TW_SUBMIT_WITH_LATER_WORK, NULL);
}

/* The first call warms up. */
static tw_status record(tw_vulkan_gpu *self, const timer *clock, int calls) {
    TW_TRY(clock->work(clock->context, &tw_timed_stream));
    TW_TRY(stamp(self, clock, 0));
    for (int i = 0; i < calls; i++) TW_TRY(clock->work(clock->context, &tw_timed_stream));
    return stamp(self, clock, 1);
}

static tw_status time_calls(void *context, int calls, double *seconds) {
    const timer *clock = context;
    tw_vulkan_gpu *self = clock->self;
    const tw_status recorded = record(self, clock, calls);
    TW_TRY(tw_vulkan_finish(self));
    TW_TRY(recorded);
    uint64_t ticks[2];
    TW_TRY(TW_VK(vkGetQueryPoolResults, self->device, clock->stamps, 0, 2, sizeof ticks, ticks, sizeof *ticks,
                 VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT));
    const uint64_t passed = (ticks[1] - ticks[0]) & UINT64_MAX >> (64 - self->timestamp_bits);
    *seconds = 1e-9 * self->limits.timestampPeriod * (double)passed / calls;
    return TW_OK;
}

tw_status tw_vulkan_time(tw_device *device, tw_status (*work)(void *context, void *stream), void *context,
                         double *seconds) {
    tw_vulkan_gpu *self = (tw_vulkan_gpu *)device;
    timer clock = {self, work, context};
    TW_TRY(tw_vulkan_open(self, NULL));
    TW_TRY(TW_VK_CREATE(
        vkCreateQueryPool, &clock.stamps,
        TW_VK_NEW(VkQueryPoolCreateInfo, .queryType = VK_QUERY_TYPE_TIMESTAMP, .queryCount = 2)));
    const tw_status status = tw_time_enough_calls(time_calls, &clock, seconds);
    self->api.vkDestroyQueryPool(self->device, clock.stamps, NULL);
    return status;
}
