#include "gpu/vulkan/loader.h"

static struct { TW_VULKAN_LOADER_FUNCTIONS(TW_SYMBOL_POINTER) } loader;

static tw_status open_loader(void) {
    void *library = dlopen(TW_VULKAN_LIBRARY, RTLD_NOW);
    const char *lacking =
        library ? tw_find_symbols(library, TW_VULKAN_LOADER_FUNCTIONS(TW_SYMBOL_NAME), &loader) : dlerror();
    if (!lacking) return TW_OK;
    return tw_fail(TW_ERR_NO_DEVICE,
                   "there is no loader for Vulkan (%s): install one, such as Debian's libvulkan1", lacking);
}

tw_vendor tw_vulkan_vendor = {.name = "Vulkan", .start = open_loader};

tw_status tw_vulkan_check(VkResult result, const char *function) {
    static const struct {
        VkResult result;
        tw_status status;
        const char *meaning;
    } known[] = {
        {VK_ERROR_OUT_OF_HOST_MEMORY, TW_ERR_NO_MEMORY, "out of host memory"},
        {VK_ERROR_OUT_OF_DEVICE_MEMORY, TW_ERR_NO_MEMORY, "out of the device's memory"},
        {VK_ERROR_MEMORY_MAP_FAILED, TW_ERR_NO_MEMORY, "the memory could not be mapped"},
        {VK_ERROR_TOO_MANY_OBJECTS, TW_ERR_NO_MEMORY, "there are too many allocations"},
        {VK_ERROR_DEVICE_LOST, TW_ERR_DEVICE,
         "the device was lost, as happens when a kernel faults or runs past the system's time limit"},
    };
    if (result >= VK_SUCCESS) return TW_OK;
    for (size_t i = 0; i < TW_COUNT(known); i++)
        if (known[i].result == result)
            return tw_fail(known[i].status, "Vulkan's %s failed with error %d: %s", function, result,
                           known[i].meaning);
    return tw_fail(TW_ERR_DEVICE, "Vulkan's %s failed with error %d", function, result);
}

tw_status tw_vulkan_advise_driver(void) {
    return tw_fail(TW_ERR_NO_DEVICE,
                   "there is no device with Vulkan: install your GPU's Vulkan driver. Debian's "
                   "mesa-vulkan-drivers has those for AMD and Intel, and one for the CPU");
}

/* A device of 1.2 serves an instance that asks for more. */
tw_status tw_vulkan_create_instance(VkInstance *instance) {
    const VkApplicationInfo *about =
        TW_VK_NEW(VkApplicationInfo, .pEngineName = "tilewright", .apiVersion = VK_API_VERSION_1_3);
    const VkResult result =
        loader.vkCreateInstance(TW_VK_NEW(VkInstanceCreateInfo, .pApplicationInfo = about), NULL, instance);
    if (result == VK_ERROR_INCOMPATIBLE_DRIVER) return tw_vulkan_advise_driver();
    return tw_vulkan_check(result, "vkCreateInstance");
}

static tw_status check_found(bool is_found, const char *name) {
    if (is_found) return TW_OK;
    return tw_fail(TW_ERR_NO_DEVICE,
                   "Vulkan has no %s here; the loader and the instance must be of 1.2 or later", name);
}

#define OF_INSTANCE(result, name, parameters)                                                                \
    api->name = (result(*) parameters)loader.vkGetInstanceProcAddr(instance, #name);
#define OF_DEVICE(result, name, parameters)                                                                  \
    api->name = (result(*) parameters)api->vkGetDeviceProcAddr(device, #name);
#define REQUIRED(result, name, parameters) TW_TRY(check_found(api->name != NULL, #name));

tw_status tw_vulkan_find_instance_functions(VkInstance instance, tw_vulkan_api *api) {
    TW_VULKAN_INSTANCE_FUNCTIONS(OF_INSTANCE)
    TW_VULKAN_OPTIONAL_FUNCTIONS(OF_INSTANCE)
    TW_VULKAN_INSTANCE_FUNCTIONS(REQUIRED)
    return TW_OK;
}

tw_status tw_vulkan_find_device_functions(VkDevice device, tw_vulkan_api *api) {
    TW_VULKAN_DEVICE_FUNCTIONS(OF_DEVICE)
    TW_VULKAN_DEVICE_FUNCTIONS(REQUIRED)
    return TW_OK;
}
