/* Every argument of these functions is an integer or a pointer, so one signature serves for all. */
#include "mock_vulkan.h"

#include <dlfcn.h>
#include <string.h>

#define PARAMETERS                                                                                           \
    uint64_t a, uint64_t b, uint64_t c, uint64_t d, uint64_t e, uint64_t f, uint64_t g, uint64_t h,          \
        uint64_t i, uint64_t j
#define FUNCTIONS(X)                                                                                         \
    TW_VULKAN_INSTANCE_FUNCTIONS(X) TW_VULKAN_OPTIONAL_FUNCTIONS(X) TW_VULKAN_DEVICE_FUNCTIONS(X)

typedef uint64_t any_function(PARAMETERS);

mock_hooks mock_vulkan;
static VkInstance last_instance;

static PFN_vkVoidFunction find_real(VkInstance instance, const char *name) {
    PFN_vkVoidFunction (*find)(VkInstance, const char *);
    *(void **)&find = dlsym(dlopen(REAL_LOADER, RTLD_NOW), "vkGetInstanceProcAddr");
    return find(instance, name);
}

static uint64_t pass_on(any_function *real, mock_call call) {
    if (mock_vulkan.before && mock_vulkan.before(&call)) return (uint64_t)call.result;
    const uint64_t *at = call.arguments;
    const uint64_t result = real(at[0], at[1], at[2], at[3], at[4], at[5], at[6], at[7], at[8], at[9]);
    call.result = call.has_result ? (VkResult)result : VK_SUCCESS;
    if (mock_vulkan.after) mock_vulkan.after(&call);
    return call.has_result ? (uint64_t)call.result : result;
}

#define WRAPPER(result, name, parameters)                                                                    \
    static any_function *real_##name;                                                                        \
    static uint64_t wrapped_##name(PARAMETERS) {                                                             \
        return pass_on(real_##name,                                                                          \
                       (mock_call){#name, !strcmp(#result, "VkResult"), {a, b, c, d, e, f, g, h, i, j}});    \
    }
FUNCTIONS(WRAPPER)

static PFN_vkVoidFunction find_for_device(VkDevice device, const char *name) {
    (void)device;
    return vkGetInstanceProcAddr(last_instance, name);
}

#define ROW(result, name, parameters) {#name, &real_##name, wrapped_##name},

PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance, const char *name) {
    static const struct {
        const char *name;
        any_function **real, *wrapped;
    } rows[] = {FUNCTIONS(ROW)};
    last_instance = instance;
    if (strcmp(name, "vkGetDeviceProcAddr") == 0) return (PFN_vkVoidFunction)find_for_device;
    for (size_t i = 0; i < sizeof rows / sizeof *rows; i++) {
        if (strcmp(rows[i].name, name) != 0) continue;
        *rows[i].real = (any_function *)find_real(instance, name);
        return (PFN_vkVoidFunction)rows[i].wrapped;
    }
    return find_real(instance, name);
}

VkResult vkCreateInstance(const VkInstanceCreateInfo *info, const VkAllocationCallbacks *allocator,
                          VkInstance *instance) {
    return ((__typeof__(vkCreateInstance) *)find_real(NULL, "vkCreateInstance"))(info, allocator, instance);
}
