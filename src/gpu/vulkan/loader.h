/* Vulkan's loader, the functions that it gives, and their results. */
#pragma once
#include "gpu/fork.h"
#include "gpu/symbols.h"
#include "gpu/vulkan/api.h"

/* No call of the driver, and no lock, comes before a check that this is not inherited: it would hang. */
extern tw_vendor tw_vulkan_vendor;

typedef struct tw_vulkan_api {
    TW_VULKAN_INSTANCE_FUNCTIONS(TW_SYMBOL_POINTER)
    TW_VULKAN_DEVICE_FUNCTIONS(TW_SYMBOL_POINTER)
    TW_VULKAN_OPTIONAL_FUNCTIONS(TW_SYMBOL_POINTER)
} tw_vulkan_api;

/* These need the vendor to have started. */
tw_status tw_vulkan_create_instance(VkInstance *instance);
/* Also the optional ones, which may be left NULL. */
tw_status tw_vulkan_find_instance_functions(VkInstance instance, tw_vulkan_api *api);
tw_status tw_vulkan_find_device_functions(VkDevice device, tw_vulkan_api *api);

/* Turns a function's result into a status and a message. Only a negative result is a failure. */
tw_status tw_vulkan_check(VkResult result, const char *function);
/* The failure for a machine on which the loader finds no device. */
tw_status tw_vulkan_advise_driver(void);

/* The address of a struct that is tagged with its type. */
#define TW_VK_NEW(type, ...) (&(type){.sType = TW_TAG_OF_##type, __VA_ARGS__})
