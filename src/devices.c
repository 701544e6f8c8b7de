/* Finds devices by name. This is the one file that knows every kind, and so it lies above them all. */
#include <stdlib.h>

#include "gpu/devices.h"
#include "gpu/fork.h"

/* A device's name is its kind's prefix and a number. The real kinds come in the order that "best" prefers. */
static const struct kind {
    const char *prefix;
    const char *first; /* a short name for number 0, if these devices are real and counted from there */
    tw_status (*find)(int number, tw_device **device);
} kinds[] = {
    {"cuda:", "cuda", tw_cuda_device},       {"vulkan:", "vulkan", tw_vulkan_device},
    {"opencl:", "opencl", tw_opencl_device}, {"webgpu:", "webgpu", tw_webgpu_device},
    {"sim:sm_", NULL, tw_sim_device},        {"offline:sm_", NULL, tw_offline_device},
};

enum { MAX_DIGITS = 4, MAX_OF_A_KIND = 64 };

typedef struct request {
    const struct kind *kind;
    int number;
    tw_device **device;
} request;

static tw_status find(void *context) {
    const request *wanted = context;
    return wanted->kind->find(wanted->number, wanted->device);
}

/* Negative if `name` is not of this kind. */
static int number_in(const char *name, const struct kind *kind) {
    if (kind->first && strcmp(name, kind->first) == 0) return 0;
    if (!tw_starts_with(name, kind->prefix)) return -1;
    const char *digits = name + strlen(kind->prefix);
    const size_t count = strspn(digits, "0123456789");
    return count > 0 && count <= MAX_DIGITS && !digits[count] ? (int)strtol(digits, NULL, 10) : -1;
}

/* A processor that imitates a GPU is slower than the CPU's own code, so it is never the best. */
static tw_device *best_device(void) {
    tw_device *device;
    for (int i = 1; (device = tw_device_at(i)); i++) {
        const tw_gpu *gpu = (const tw_gpu *)device;
        if (!gpu->chip.is_cpu && !gpu->is_accelerator) return device;
    }
    return tw_cpu();
}

tw_status tw_device_find(const char *name, tw_device **device) {
    TW_TRY(tw_require("device", device));
    *device = NULL;
    TW_TRY(tw_require("name", name));
    if (strcmp(name, "cpu") == 0) *device = tw_cpu();
    if (strcmp(name, "best") == 0) *device = best_device();
    if (strcmp(name, "sim:generic") == 0) *device = &tw_generic_sim.device;
    if (*device) return TW_OK;
    for (size_t i = 0; i < TW_COUNT(kinds); i++) {
        const int number = number_in(name, &kinds[i]);
        if (number >= 0) return tw_run_finder(find, &(request){&kinds[i], number, device});
    }
    return tw_fail(
        TW_ERR_NO_DEVICE,
        "there is no device '%.100s'; names look like best, cpu, cuda:0, vulkan:0, opencl:0, webgpu:0, sim:sm_90 and offline:sm_90",
        name);
}

/* A device that cannot be used (an old GPU, say) does not hide those after it. */
tw_device *tw_device_at(int index) {
    if (index <= 0) return index == 0 ? tw_cpu() : NULL;
    for (size_t i = 0; i < TW_COUNT(kinds); i++) {
        for (int number = 0; kinds[i].first && number < MAX_OF_A_KIND; number++) {
            tw_device *device;
            if (tw_run_finder(find, &(request){&kinds[i], number, &device}) == TW_OK && --index == 0)
                return device;
        }
    }
    return NULL;
}

tw_status tw_device_driver(tw_device *device, char **text) {
    TW_TRY(tw_require("text", text));
    const bool is_cpu = !device || device == tw_cpu();
    tw_gpu *gpu = (tw_gpu *)device;
    tw_text versions = tw_format("%s", is_cpu ? "none" : gpu->release), options = {0};
    if (is_cpu) return tw_text_hand_over(tw_text_status(&versions), &versions, text);
    gpu->driver->identify(gpu, &options, &versions);
    const tw_status status = tw_text_status(&options);
    if (status == TW_OK) tw_print(&versions, "; %s", options.data);
    free(options.data);
    return tw_text_hand_over(status ? status : tw_text_status(&versions), &versions, text);
}
