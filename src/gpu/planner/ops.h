/* The entries of tw_device_ops that all drivers share. */
#pragma once
#include "gpu/driver.h"

tw_status tw_gpu_prepare(tw_device *device, const tw_problem *problem, const char *keys, tw_step **step);
tw_status tw_gpu_run(const tw_step *step, const tw_binding *bindings, void *scratch, void *stream,
                     bool is_later);
tw_status tw_gpu_describe(const tw_step *step, tw_topic topic, tw_text *text);
void tw_gpu_discard(tw_step *step);
/* A step for the same problem whose clusters have at most `limit` blocks: `step` itself, or one that lasts as
 * long. It may need more scratch. */
tw_status tw_gpu_limit_clusters(const tw_step *step, int limit, const tw_step **limited);
tw_status tw_gpu_recode(tw_device *device, const tw_recoding *job, void *from, void *to, void *stream);
bool tw_gpu_prefers_tiles(const tw_device *device);

/* All of them but `run`, which a driver may wrap. */
#define TW_GPU_OPS                                                                                           \
    .prepare = tw_gpu_prepare, .describe = tw_gpu_describe, .discard = tw_gpu_discard,                       \
    .recode = tw_gpu_recode, .prefers_tiles = tw_gpu_prefers_tiles, .takes_gaps = true
