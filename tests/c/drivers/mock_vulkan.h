/* A stand-in for Vulkan's loader, which passes each call on to the real one. A test's hooks see them all. */
#pragma once
#include <stdbool.h>

#include "gpu/vulkan/api.h"

typedef struct mock_call {
    const char *name;
    bool has_result;
    uint64_t arguments[10]; /* of a 32-bit one, only the low half counts */
    VkResult result;
} mock_call;

typedef struct mock_hooks {
    bool (*before)(mock_call *call); /* returns whether it has answered in the driver's place */
    void (*after)(mock_call *call);  /* for calls that reached the driver */
} mock_hooks;

#pragma GCC visibility push(default)
extern mock_hooks mock_vulkan;
PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance, const char *name);
VkResult vkCreateInstance(const VkInstanceCreateInfo *info, const VkAllocationCallbacks *allocator,
                          VkInstance *instance);
#pragma GCC visibility pop
