/* What a physical device can do: its features, the translator's target and the planner's chip. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "gpu/vulkan/context.h"

enum { MOST_EXTENSIONS = 1024, MOST_SHAPES = 256, MOST_FAMILIES = 32, USUAL_PLANE_SIZE = 32 };

#define PLANE_FEATURES (TW_FEATURE(subgroupSizeControl) | TW_FEATURE(computeFullSubgroups))
#define VIEW_FEATURES                                                                                        \
    (TW_FEATURE(workgroupMemoryExplicitLayout) | TW_FEATURE(workgroupMemoryExplicitLayout8BitAccess) |       \
     TW_FEATURE(workgroupMemoryExplicitLayout16BitAccess))
#define MATRIX_FEATURES (TW_FEATURE(cooperativeMatrix) | TW_FEATURE(vulkanMemoryModel))
#define BF16_FEATURES (TW_FEATURE(shaderBFloat16Type) | TW_FEATURE(shaderBFloat16CooperativeMatrix))

/* All that Vulkan tells. A struct of an extension that the device lacks stays zero. */
typedef struct survey {
    VkExtensionProperties extensions[MOST_EXTENSIONS];
    uint32_t extension_count;
    VkCooperativeMatrixPropertiesKHR shapes[MOST_SHAPES];
    uint32_t shape_count;
    tw_features features;
    VkPhysicalDeviceProperties2 basic;
    VkPhysicalDeviceSubgroupProperties subgroups;
    VkPhysicalDeviceMaintenance3Properties allocations;
    VkPhysicalDeviceMaintenance4Properties buffers;
    VkPhysicalDeviceDriverProperties driver;
    VkPhysicalDeviceFloatControlsProperties floats;
    VkPhysicalDeviceSubgroupSizeControlProperties sizes;
    VkPhysicalDeviceShaderSMBuiltinsPropertiesNV nvidia;
    VkPhysicalDeviceShaderCoreProperties2AMD amd;
    VkPhysicalDeviceShaderCoreBuiltinsPropertiesARM arm;
} survey;

/* NULL stands for Vulkan 1.2 itself. */
static bool has_extension(const survey *facts, const char *name) {
    for (uint32_t i = 0; name && i < facts->extension_count; i++)
        if (strcmp(facts->extensions[i].extensionName, name) == 0) return true;
    return !name;
}

static bool has(const survey *facts, tw_features features) {
    return (facts->features & features) == features;
}

#define CHAIN(member, type, extension)                                                                       \
    if (has_extension(facts, extension))                                                                     \
    facts->member = *TW_VK_NEW(type, .pNext = facts->basic.pNext), facts->basic.pNext = &facts->member

static tw_status read_properties(tw_vulkan_gpu *self, survey *facts) {
    facts->basic.sType = TW_TAG_OF_VkPhysicalDeviceProperties2;
    self->api.vkGetPhysicalDeviceProperties(self->physical, &facts->basic.properties);
    const uint32_t version = facts->basic.properties.apiVersion;
    if (version < VK_API_VERSION_1_2)
        return tw_fail(TW_ERR_NO_DEVICE,
                       "%s has Vulkan 1.%u; 1.2 or later is needed, which a newer driver may have",
                       facts->basic.properties.deviceName, version >> 12 & 1023);
    facts->extension_count = MOST_EXTENSIONS;
    TW_TRY(TW_VK(vkEnumerateDeviceExtensionProperties, self->physical, NULL, &facts->extension_count,
                 facts->extensions));
    CHAIN(subgroups, VkPhysicalDeviceSubgroupProperties, NULL);
    CHAIN(allocations, VkPhysicalDeviceMaintenance3Properties, NULL);
    CHAIN(driver, VkPhysicalDeviceDriverProperties, NULL);
    CHAIN(floats, VkPhysicalDeviceFloatControlsProperties, NULL);
    CHAIN(buffers, VkPhysicalDeviceMaintenance4Properties, "VK_KHR_maintenance4");
    CHAIN(sizes, VkPhysicalDeviceSubgroupSizeControlProperties, "VK_EXT_subgroup_size_control");
    CHAIN(nvidia, VkPhysicalDeviceShaderSMBuiltinsPropertiesNV, "VK_NV_shader_sm_builtins");
    CHAIN(amd, VkPhysicalDeviceShaderCoreProperties2AMD, "VK_AMD_shader_core_properties2");
    CHAIN(arm, VkPhysicalDeviceShaderCoreBuiltinsPropertiesARM, "VK_ARM_shader_core_builtins");
    self->api.vkGetPhysicalDeviceProperties2(self->physical, &facts->basic);
    self->api.vkGetPhysicalDeviceMemoryProperties(self->physical, &self->memory);
    self->limits = facts->basic.properties.limits;
    self->largest_allocation = facts->allocations.maxMemoryAllocationSize;
    if (facts->buffers.maxBufferSize && facts->buffers.maxBufferSize < self->largest_allocation)
        self->largest_allocation = facts->buffers.maxBufferSize;
    return TW_OK;
}

static tw_status read_features(tw_vulkan_gpu *self, tw_features allowed, survey *facts) {
    tw_features known = 0;
    for (int bit = 0; bit < TW_FEATURE_COUNT; bit++)
        known |= (tw_features)has_extension(facts, tw_feature_extension(bit)) << bit;
    tw_feature_request request;
    tw_request_features(known, &request);
    self->api.vkGetPhysicalDeviceFeatures2(self->physical, (void *)request.chain);
    facts->features = tw_features_in_chain(request.chain) & allowed;
    if (has(facts, TW_REQUIRED_FEATURES)) return TW_OK;
    tw_set_error("%s lacks features of Vulkan that kernels need%s:", facts->basic.properties.deviceName,
                 self->is_adopted ? ", or create_info does not enable them" : "");
    for (int bit = 0; bit < TW_FEATURE_COUNT; bit++)
        if ((TW_REQUIRED_FEATURES & ~facts->features) >> bit & 1)
            tw_add_to_error(" %s", tw_feature_name(bit));
    return TW_ERR_NO_DEVICE;
}

static tw_status read_shapes(tw_vulkan_gpu *self, survey *facts) {
    if (!has(facts, MATRIX_FEATURES) || !self->api.vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR)
        return TW_OK;
    for (int i = 0; i < MOST_SHAPES; i++) facts->shapes[i].sType = TW_TAG_OF_VkCooperativeMatrixPropertiesKHR;
    facts->shape_count = MOST_SHAPES;
    return TW_VK(vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR, self->physical, &facts->shape_count,
                 facts->shapes);
}

/* ---- The target ---- */

/* Widths that a device cannot set apart have a rule only if all of them can. */
static void tie_widths(VkShaderFloatControlsIndependence independence, bool *half, bool *single, bool *wide) {
    if (independence != VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_ALL) *half = *wide = *half && *wide;
    if (independence == VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE)
        *half = *single = *wide = *half && *single;
}

#define RULES(bits)                                                                                          \
    (tw_float_rules) {                                                                                       \
        true, floats->shaderSignedZeroInfNanPreserveFloat##bits, floats->shaderDenormPreserveFloat##bits,    \
            floats->shaderRoundingModeRTEFloat##bits                                                         \
    }

static void choose_floats(const survey *facts, tw_target *target) {
    const VkPhysicalDeviceFloatControlsProperties *floats = &facts->floats;
    tw_float_rules *half = &target->f16, *single = &target->f32, *wide = &target->f64;
    *single = RULES(32);
    if (has(facts, TW_FEATURE(shaderFloat16))) *half = RULES(16);
    if (has(facts, TW_FEATURE(shaderFloat64))) *wide = RULES(64);
    tie_widths(floats->denormBehaviorIndependence, &half->keeps_subnormals, &single->keeps_subnormals,
               &wide->keeps_subnormals);
    tie_widths(floats->roundingModeIndependence, &half->rounds_to_even, &single->rounds_to_even,
               &wide->rounds_to_even);
}

/* Only subgroup size control makes sure that a subgroup has all the lanes that its size says. */
static void choose_planes(tw_vulkan_gpu *self, const survey *facts) {
    const VkFlags operations = VK_SUBGROUP_FEATURE_BASIC_BIT | VK_SUBGROUP_FEATURE_SHUFFLE_BIT;
    const bool can_require = facts->sizes.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT;
    const int64_t size = can_require ? tw_min(tw_max(USUAL_PLANE_SIZE, facts->sizes.minSubgroupSize),
                                              facts->sizes.maxSubgroupSize)
                                     : facts->subgroups.subgroupSize;
    if (!has(facts, PLANE_FEATURES) || !(facts->subgroups.supportedStages & VK_SHADER_STAGE_COMPUTE_BIT) ||
        (facts->subgroups.supportedOperations & operations) != operations || size < 4 || size > 64)
        return;
    self->target.plane_size = (int)size;
    /* Requiring a size limits a block's subgroups, so it is done only where there is a choice. */
    self->requires_plane_size = can_require && facts->sizes.minSubgroupSize != facts->sizes.maxSubgroupSize;
    self->features |= PLANE_FEATURES;
}

/* ---- The chip ---- */

/* Only vendors' extensions tell. Otherwise this is a guess from the kind of device. */
static int count_processors(const survey *facts) {
    const uint32_t told =
        facts->nvidia.shaderSMCount + facts->amd.activeComputeUnitCount + facts->arm.shaderCoreCount;
    const VkPhysicalDeviceType type = facts->basic.properties.deviceType;
    if (told) return (int)told;
    if (type == VK_PHYSICAL_DEVICE_TYPE_CPU) return (int)tw_max(sysconf(_SC_NPROCESSORS_ONLN), 1);
    return type == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU ? 32 : 8;
}

static void choose_chip(tw_vulkan_gpu *self, const survey *facts) {
    const VkPhysicalDeviceLimits *limits = &self->limits;
    const int plane_size = self->target.plane_size;
    int64_t threads =
        tw_min(tw_min(limits->maxComputeWorkGroupInvocations, limits->maxComputeWorkGroupSize[0]), 1024);
    if (self->requires_plane_size)
        threads = tw_min(threads, (int64_t)facts->sizes.maxComputeWorkgroupSubgroups * plane_size);
    tw_chip *chip = &self->gpu.chip;
    *chip =
        (tw_chip){TW_ASSUMED_CHIP,
                  .processors = count_processors(facts),
                  .max_threads = (int)threads,
                  .shared_per_block = (int)tw_min(limits->maxComputeSharedMemorySize, 1 << 20),
                  .argument_bytes = (int)tw_min(limits->maxUniformBufferRange, 4 * TW_MOST_ARGUMENT_WORDS),
                  .has_f64 = self->target.f64.exists,
                  .has_shuffles = plane_size > 0,
                  .is_cpu = facts->basic.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU};
    if (plane_size) chip->plane_size = plane_size;
    tw_guess_speeds(chip);
    /* Lavapipe 22.3 has this limit. Releases with cooperative matrices are taken to lack it, as 26.2 does. */
    if (strcmp(facts->driver.driverName, "llvmpipe") == 0 &&
        !has_extension(facts, "VK_KHR_cooperative_matrix"))
        chip->most_trips = 65535;
}

static const struct matrix_kind {
    tw_type type;
    int rate;
    VkComponentTypeKHR operands, sums;
    tw_features features;
} matrix_kinds[] = {
    {TW_F16, 2048, VK_COMPONENT_TYPE_FLOAT16_KHR, VK_COMPONENT_TYPE_FLOAT32_KHR, TW_FEATURE(shaderFloat16)},
    {TW_BF16, 2048, VK_COMPONENT_TYPE_BFLOAT16_KHR, VK_COMPONENT_TYPE_FLOAT32_KHR, BF16_FEATURES},
    {TW_I8, 4096, VK_COMPONENT_TYPE_SINT8_KHR, VK_COMPONENT_TYPE_SINT32_KHR},
    {TW_U8, 4096, VK_COMPONENT_TYPE_UINT8_KHR, VK_COMPONENT_TYPE_UINT32_KHR},
};

/* The largest shape whose sums divide 16 x 16. Its rate is 0 if there is none. */
static tw_unit find_unit(const survey *facts, const struct matrix_kind *kind) {
    tw_unit best = {0};
    for (const VkCooperativeMatrixPropertiesKHR *at = facts->shapes; at < facts->shapes + facts->shape_count;
         at++) {
        const tw_unit unit = {TW_MATRIX,      kind->type,     kind->rate,
                              (int)at->MSize, (int)at->NSize, (int)at->KSize};
        if (at->AType == kind->operands && at->BType == kind->operands && at->CType == kind->sums &&
            at->ResultType == kind->sums && at->scope == VK_SCOPE_SUBGROUP_KHR &&
            !at->saturatingAccumulation && unit.m * unit.n * unit.k > best.m * best.n * best.k &&
            16 % unit.m == 0 && 16 % unit.n == 0)
            best = unit;
    }
    return best;
}

static void choose_matrices(tw_vulkan_gpu *self, const survey *facts) {
    tw_unit *next = self->gpu.chip.units;
    while (next->rate) next++;
    for (const struct matrix_kind *kind = matrix_kinds; kind < matrix_kinds + TW_COUNT(matrix_kinds);
         kind++) {
        const tw_unit unit = find_unit(facts, kind);
        if (!unit.rate || !has(facts, kind->features)) continue;
        *next++ = unit;
        self->target.has_matrices = true;
        self->features |= MATRIX_FEATURES | kind->features;
    }
}

/* ---- The whole ---- */

static void describe(tw_vulkan_gpu *self, const survey *facts) {
    const VkPhysicalDeviceProperties *basic = &facts->basic.properties;
    char planes[32] = "", matrices[40] = "", *end = matrices, cache[2 * sizeof basic->pipelineCacheUUID + 1];
    if (self->target.plane_size)
        snprintf(planes, sizeof planes, ", subgroups of %d", self->target.plane_size);
    for (const tw_unit *unit = self->gpu.chip.units; unit->rate; unit++)
        if (unit->kind == TW_MATRIX)
            end = stpcpy(stpcpy(end, end == matrices ? ", matrices of " : " "), tw_type_name(unit->type));
    snprintf(self->gpu.device.description, sizeof self->gpu.device.description, "%.72s, Vulkan 1.%u%s%s",
             basic->deviceName, basic->apiVersion >> 12 & 1023, planes, matrices);
    for (size_t i = 0; i < sizeof basic->pipelineCacheUUID; i++)
        snprintf(cache + 2 * i, 3, "%02x", basic->pipelineCacheUUID[i]);
    snprintf(self->compiler, sizeof self->compiler, "%.60s %.100s, device %x:%x, version %x, pipelines %s",
             facts->driver.driverName, facts->driver.driverInfo, basic->vendorID, basic->deviceID,
             basic->driverVersion, cache);
}

static tw_status examine(tw_vulkan_gpu *self, tw_features allowed, survey *facts) {
    TW_TRY(read_properties(self, facts));
    TW_TRY(read_features(self, allowed, facts));
    TW_TRY(read_shapes(self, facts));
    self->features =
        facts->features & (TW_REQUIRED_FEATURES | TW_FEATURE(shaderFloat16) | TW_FEATURE(shaderFloat64));
    self->target.has_shared_views = has(facts, VIEW_FEATURES);
    if (self->target.has_shared_views) self->features |= VIEW_FEATURES;
    choose_floats(facts, &self->target);
    choose_planes(self, facts);
    choose_chip(self, facts);
    if (self->target.plane_size) choose_matrices(self, facts);
    describe(self, facts);
    return TW_OK;
}

tw_status tw_vulkan_examine(tw_vulkan_gpu *self, tw_features allowed) {
    survey *facts = calloc(1, sizeof *facts);
    TW_TRY(tw_check_allocation(facts, "a device"));
    const tw_status status = examine(self, allowed, facts);
    free(facts);
    return status;
}

tw_status tw_vulkan_choose_family(tw_vulkan_gpu *self, uint32_t first, uint32_t last) {
    VkQueueFamilyProperties families[MOST_FAMILIES];
    uint32_t count = MOST_FAMILIES;
    self->api.vkGetPhysicalDeviceQueueFamilyProperties(self->physical, &count, families);
    /* A family that cannot draw comes first: on one that can, NVIDIA gives blocks less shared memory. */
    for (int may_draw = 0; may_draw <= 1; may_draw++) {
        for (uint32_t i = first; i <= last && i < count; i++) {
            const VkFlags flags = families[i].queueFlags;
            if (!(flags & VK_QUEUE_COMPUTE_BIT) || (flags & VK_QUEUE_GRAPHICS_BIT && !may_draw)) continue;
            self->queue_family = i, self->timestamp_bits = families[i].timestampValidBits;
            return TW_OK;
        }
    }
    if (!self->is_adopted)
        return tw_fail(TW_ERR_NO_DEVICE, "%s has no queue that computes", self->gpu.device.description);
    return tw_fail(TW_ERR_ARGUMENT, "queue_family is %u; it must be one of the device's that computes",
                   first);
}
