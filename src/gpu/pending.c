/* Lets the library link until the routines are in. */
#include "gpu/driver.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
#define WEAK __attribute__((weak))

WEAK tw_status tw_gpu_prepare(tw_device *device, const tw_problem *problem, const char *keys, tw_step **step) {
    return tw_fail(TW_ERR_UNSUPPORTED, "%s has no routines yet", device->name);
}
WEAK tw_status tw_gpu_run(const tw_step *step, const tw_binding *bindings, void *scratch, void *stream) {
    return TW_ERR_UNSUPPORTED;
}
WEAK tw_status tw_gpu_describe(const tw_step *step, tw_topic topic, tw_text *text) { return TW_ERR_UNSUPPORTED; }
WEAK void tw_gpu_discard(tw_step *step) {}
