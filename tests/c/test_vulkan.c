/* The Vulkan driver on a real device, behind a loader that counts its calls, edits its answers and makes them
 * fail. Each test has a process of its own, under the validation layer, which must stay silent. */
#include <stdatomic.h>

#include "core/files.h"
#include "drivers/allocations.h"
#include "drivers/mock_vulkan.h"
#include "gpu/module.h"
#include "gpu/vulkan/context.h"

#define IS(function) (strcmp(call->name, #function) == 0)
#define POINTER(index) ((void *)call->arguments[index])

enum { MIB = 1 << 20 };

static mock_hooks *hooks;
static PFN_vkVoidFunction (*find_function)(VkInstance instance, const char *name);
static atomic_int devices_made, objects, allocations, submissions, dispatches, submitted_dispatches,
    pipelines, barriers;
static size_t cache_bytes_given, cache_bytes_taken;

static void count(mock_call *call) {
    if (call->result < VK_SUCCESS) return;
    const bool makes = tw_starts_with(call->name, "vkCreate") || IS(vkAllocateMemory);
    const bool destroys = (tw_starts_with(call->name, "vkDestroy") || IS(vkFreeMemory)) && call->arguments[1];
    objects += makes - destroys;
    allocations += IS(vkAllocateMemory) - (IS(vkFreeMemory) && destroys);
    devices_made += IS(vkCreateDevice);
    pipelines += IS(vkCreateComputePipelines);
    dispatches += IS(vkCmdDispatch);
    barriers += IS(vkCmdPipelineBarrier);
    submissions += IS(vkQueueSubmit);
    if (IS(vkQueueSubmit)) submitted_dispatches = dispatches;
    if (IS(vkGetPipelineCacheData)) cache_bytes_given = *(size_t *)POINTER(2);
    if (IS(vkCreatePipelineCache))
        cache_bytes_taken = ((VkPipelineCacheCreateInfo *)POINTER(1))->initialDataSize;
}

static tw_device *find(void) {
    tw_device *device;
    OK(tw_device_find("vulkan", &device));
    return device;
}

#define VECTOR(buffer, length)                                                                               \
    &(tw_tensor) {                                                                                           \
        .data = (buffer), .type = TW_F32, .rank = 1, .shape = (int64_t[]) { length }                         \
    }

/* y[0] = y[0] / 2 + x, so that the result shows each launch's argument and the order of the last ones; and
 * y[1] += x. */
static tw_status add(tw_device *device, void *y, float x) {
    return tw_kernel(&(tw_kernel_args){.source =
                                           "FN void add(SHARED u8 *shared, scalar x, tensor y) {\n"
                                           "    store_f32(y, 0, load_f32(y, 0) * 0.5f + scalar_f32(x));\n"
                                           "    store_f32(y, 1, load_f32(y, 1) + scalar_f32(x));\n"
                                           "}",
                                       .name = "add",
                                       .inputs = &(tw_input){.name = "x", .scalar = tw_f32(x)},
                                       .input_count = 1,
                                       .outputs = &(tw_input){.name = "y", .tensor = VECTOR(y, 2)},
                                       .output_count = 1,
                                       .threads = 1,
                                       .blocks = {1},
                                       .device = device});
}

static void *two_zeros(tw_device *device) {
    void *y;
    OK(tw_allocate(device, NULL, 2 * sizeof(float), &y));
    OK(tw_upload(device, NULL, y, 0, (float[2]){0}, 2 * sizeof(float)));
    return y;
}

static float total_in(tw_device *device, void *y) {
    float total;
    OK(tw_download(device, NULL, &total, y, sizeof total, sizeof total));
    return total;
}

/* ---- Finding devices ---- */

static void listing_makes_no_device(void) {
    find();
    assert_status(tw_device_find("vulkan:63", &(tw_device *){0}), TW_ERR_NO_DEVICE, "there is no vulkan:63");
    assert_int_equal(devices_made, 0);
    OK(tw_synchronize(find(), NULL));
    assert_int_equal(devices_made, 1);
}

/* Devices that exist only as answers. The handle of each is its row. */
static const struct imagined {
    const char *name;
    VkPhysicalDeviceType type;
    uint32_t version;
    tw_features lacks;
    uint32_t least_lanes, most_lanes;
} imagined[] = {
    {"Soft", VK_PHYSICAL_DEVICE_TYPE_CPU, VK_API_VERSION_1_3, TW_FEATURE(shaderFloat64), 128, 128},
    {"Narrow", VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU, VK_API_VERSION_1_2, TW_FEATURE(shaderBFloat16Type), 8,
     16},
    {"Old", VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU, VK_API_VERSION_1_2 - (1 << 12)},
    {"Poor", VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU, VK_API_VERSION_1_3,
     TW_FEATURE(shaderInt64) | TW_FEATURE(shaderInt8)},
    {"Wide", VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU, VK_API_VERSION_1_3, 0, 32, 64},
};

static void imagine_basics(const struct imagined *gpu, VkPhysicalDeviceProperties *basic) {
    *basic = (VkPhysicalDeviceProperties){
        .apiVersion = gpu->version,
        .deviceType = gpu->type,
        .limits = {.maxComputeWorkGroupInvocations = 1024, .maxComputeWorkGroupSize = {1024}}};
    snprintf(basic->deviceName, sizeof basic->deviceName, "%s", gpu->name);
}

#define IF_IT_IS(type, ...)                                                                                  \
    if (at->sType == TW_TAG_OF_##type) *(type *)at = *TW_VK_NEW(type, .pNext = at->pNext, __VA_ARGS__)

static void imagine_properties(const struct imagined *gpu, VkPhysicalDeviceProperties2 *all) {
    imagine_basics(gpu, &all->properties);
    for (tw_feature_block *at = (void *)all->pNext; at; at = (void *)at->pNext) {
        IF_IT_IS(VkPhysicalDeviceSubgroupProperties, .subgroupSize = gpu->most_lanes, .supportedStages = ~0u,
                 .supportedOperations = ~0u);
        IF_IT_IS(VkPhysicalDeviceSubgroupSizeControlProperties, gpu->least_lanes, gpu->most_lanes, 32, ~0u);
        IF_IT_IS(VkPhysicalDeviceShaderSMBuiltinsPropertiesNV, .shaderSMCount = 77);
        IF_IT_IS(VkPhysicalDeviceMaintenance3Properties, .maxMemoryAllocationSize = UINT64_MAX);
        IF_IT_IS(VkPhysicalDeviceMaintenance4Properties, .maxBufferSize = 1024 * MIB);
        IF_IT_IS(VkPhysicalDeviceFloatControlsProperties, .shaderDenormPreserveFloat16 = true,
                 .shaderDenormPreserveFloat32 = true);
    }
}

static void imagine_features(const struct imagined *gpu, tw_feature_block *chain) {
    tw_feature_request owned;
    tw_request_features(TW_ALL_FEATURES & ~gpu->lacks, &owned);
    for (tw_feature_block *at = chain; at; at = (void *)at->pNext)
        for (const tw_feature_block *from = owned.chain; from; from = from->pNext)
            if (from->sType == at->sType) memcpy(at->at, from->at, sizeof at->at);
}

static uint32_t imagine_extensions(VkExtensionProperties *list) {
    static const char *const others[] = {"VK_NV_shader_sm_builtins", "VK_KHR_maintenance4"};
    uint32_t count = 0;
    for (int bit = 0; bit < TW_FEATURE_COUNT + (int)TW_COUNT(others); bit++) {
        const char *name =
            bit < TW_FEATURE_COUNT ? tw_feature_extension(bit) : others[bit - TW_FEATURE_COUNT];
        if (name) snprintf(list[count++].extensionName, sizeof list->extensionName, "%s", name);
    }
    return count;
}

static uint32_t imagine_shapes(VkCooperativeMatrixPropertiesKHR *list) {
    enum {
        F16 = VK_COMPONENT_TYPE_FLOAT16_KHR,
        F32 = VK_COMPONENT_TYPE_FLOAT32_KHR,
        BF16 = VK_COMPONENT_TYPE_BFLOAT16_KHR,
        I8 = VK_COMPONENT_TYPE_SINT8_KHR,
        I32 = VK_COMPONENT_TYPE_SINT32_KHR,
        PLANE = VK_SCOPE_SUBGROUP_KHR
    };
    static const VkCooperativeMatrixPropertiesKHR shapes[] = {
        {.MSize = 16, 8, 8, F16, F16, F32, F32, false, PLANE},
        {.MSize = 16, 8, 16, F16, F16, F32, F32, false, PLANE},
        {.MSize = 16, 16, 16, F16, F16, F16, F16, false, PLANE},
        {.MSize = 32, 32, 16, F16, F16, F32, F32, false, PLANE},
        {.MSize = 16, 16, 32, F16, F16, F32, F32, false, PLANE - 1},
        {.MSize = 16, 16, 16, BF16, BF16, F32, F32, false, PLANE},
        {.MSize = 16, 16, 64, I8, I8, I32, I32, true, PLANE},
        {.MSize = 8, 8, 32, I8, I8, I32, I32, false, PLANE}};
    memcpy(list, shapes, sizeof shapes);
    return TW_COUNT(shapes);
}

static bool imagine(mock_call *call) {
    const struct imagined *gpu = POINTER(0);
    if (IS(vkEnumeratePhysicalDevices)) {
        *(uint32_t *)POINTER(1) = TW_COUNT(imagined);
        for (size_t i = 0; i < TW_COUNT(imagined); i++) ((const void **)POINTER(2))[i] = &imagined[i];
    }
    if (IS(vkGetPhysicalDeviceProperties)) imagine_basics(gpu, POINTER(1));
    if (IS(vkGetPhysicalDeviceProperties2)) imagine_properties(gpu, POINTER(1));
    if (IS(vkGetPhysicalDeviceFeatures2)) imagine_features(gpu, POINTER(1));
    if (IS(vkEnumerateDeviceExtensionProperties)) *(uint32_t *)POINTER(2) = imagine_extensions(POINTER(3));
    if (IS(vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR))
        *(uint32_t *)POINTER(1) = imagine_shapes(POINTER(2));
    if (IS(vkGetPhysicalDeviceQueueFamilyProperties)) {
        *(uint32_t *)POINTER(1) = 2;
        memcpy(POINTER(2), (VkQueueFamilyProperties[2]){[1].queueFlags = VK_QUEUE_COMPUTE_BIT},
               2 * sizeof(VkQueueFamilyProperties));
    }
    return true;
}

static const tw_vulkan_gpu *described_as(const char *name, const char *description) {
    tw_device *device;
    OK(tw_device_find(name, &device));
    assert_string_equal(tw_device_description(device), description);
    return (tw_vulkan_gpu *)device;
}

static void gpus_come_first_and_say_what_they_have_or_lack(void) {
    hooks->before = imagine;
    assert_status(tw_device_find("vulkan:0", &(tw_device *){0}), TW_ERR_NO_DEVICE,
                  "Old has Vulkan 1.1; 1.2 or later");
    assert_status(tw_device_find("vulkan:1", &(tw_device *){0}), TW_ERR_NO_DEVICE,
                  "Poor lacks features of Vulkan that kernels need: shaderInt64 shaderInt8");

    const tw_vulkan_gpu *wide =
        described_as("vulkan:2", "Wide, Vulkan 1.3, subgroups of 32, matrices of f16 bf16 i8");
    const tw_unit units[] = {{TW_MATRIX, TW_F16, 2048, 16, 8, 16},
                             {TW_MATRIX, TW_BF16, 2048, 16, 16, 16},
                             {TW_MATRIX, TW_I8, 4096, 8, 8, 32}};
    const tw_unit *first = wide->gpu.chip.units;
    while (first->kind != TW_MATRIX) first++;
    assert_memory_equal(first, units, sizeof units);
    assert_true(wide->gpu.chip.processors == 77 && wide->queue_family == 1 && !wide->ops.time);
    assert_int_equal(wide->largest_allocation, 1024 * MIB);
    assert_true(wide->target.f32.keeps_subnormals &&
                !wide->target.f16.keeps_subnormals); /* f16 is tied to f64 */

    const tw_vulkan_gpu *narrow =
        described_as("vulkan:3", "Narrow, Vulkan 1.2, subgroups of 16, matrices of f16 i8");
    assert_true(narrow->gpu.chip.plane_size == 16 && narrow->gpu.chip.max_threads == 32 * 16);
    assert_false(narrow->features & TW_FEATURE(shaderBFloat16CooperativeMatrix));

    const tw_vulkan_gpu *soft = described_as("vulkan:4", "Soft, Vulkan 1.3");
    assert_true(soft->gpu.chip.plane_size == 32 && soft->target.plane_size == 0 && !soft->gpu.chip.has_f64);
    assert_false(soft->features & (TW_FEATURE(cooperativeMatrix) | TW_FEATURE(subgroupSizeControl)));
}

/* ---- Launches ---- */

static void launches_keep_their_order_and_arguments(void) {
    enum { LAUNCHES = 5000 };
    tw_device *device = find();
    void *y = two_zeros(device);
    float want[2] = {0}, result[2];
    for (int i = 0; i < LAUNCHES; i++) {
        OK(add(device, y, (float)i));
        want[0] = want[0] * 0.5f + (float)i, want[1] += (float)i;
    }
    OK(tw_download(device, NULL, result, y, 0, sizeof result));
    assert_memory_equal(result, want, sizeof result);
}

static bool skip_commands(mock_call *call) {
    dispatches += IS(vkCmdDispatch);
    return tw_starts_with(call->name, "vkCmd");
}

/* Without the cost of recording, so that launches follow closely on any driver. */
static void launches_share_submissions_and_the_last_starts_by_itself(void) {
    tw_device *device = find();
    void *y = two_zeros(device);
    hooks->before = skip_commands;
    int shared = 0;
    for (int round = 0; round < 50; round++) {
        const int before = submissions;
        for (int i = 0; i < 20; i++) OK(add(device, y, 1));
        for (int waits = 0; submitted_dispatches < dispatches && waits < 10000; waits++) usleep(1000);
        assert_int_equal(submitted_dispatches, dispatches);
        shared += submissions - before < 15;
    }
    assert_true(shared > 0);
}

static void *add_often(void *device) {
    void *y = two_zeros(device);
    for (int round = 1; round <= 10; round++) {
        for (int i = 0; i < 20; i++) OK(add(device, y, 1));
        assert_true(total_in(device, y) == 20 * round);
        tw_release(device, NULL, two_zeros(device));
    }
    return NULL;
}

static void threads_share_a_device(void) {
    pthread_t threads[4];
    for (size_t i = 0; i < TW_COUNT(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, add_often, find()), 0);
    for (size_t i = 0; i < TW_COUNT(threads); i++) pthread_join(threads[i], NULL);
}

static void build_and_keep(void) {
    OK(add(find(), two_zeros(find()), 1));
    assert_true(pipelines == 1 && cache_bytes_taken == 0 && cache_bytes_given > 0);
}

static void load_what_was_kept(void) {
    OK(add(find(), two_zeros(find()), 1));
    assert_true(pipelines == 1 && cache_bytes_taken > 0 && cache_bytes_given == 0);
}

static void a_pipeline_is_built_once_and_kept_on_disk(void) {
    OK(tw_cache_clear(TW_CACHE_KERNELS));
    in_new_process(build_and_keep);
    in_new_process(load_what_was_kept);
}

static void a_kernel_past_a_limit_is_refused_by_name(void) {
    static const char source[] = "#define SHARED_BYTES 1024\n#include \"dialect.h\"\n"
                                 "KERNEL(64, 1) f(GLOBAL u8 *x, GLOBAL u8 *y) {\n"
                                 "    SHARED_ARENA(shared);\n"
                                 "    shared[thread_id()] = *x, sync_block(), *y = shared[1];\n}";
    tw_gpu *gpu = (tw_gpu *)find();
    const tw_module *module;
    gpu->chip.max_threads = 32, gpu->chip.shared_per_block = 512, gpu->chip.argument_bytes = 8;
    assert_status(tw_get_module(gpu, source, "f", &module), TW_ERR_UNSUPPORTED,
                  "64 threads in a block, and vulkan:0 allows 32");
    gpu->chip.max_threads = 64;
    assert_status(tw_get_module(gpu, source, "f", &module), TW_ERR_UNSUPPORTED,
                  "1024 bytes of shared memory, and vulkan:0 allows 512");
    gpu->chip.shared_per_block = 1024;
    assert_status(tw_get_module(gpu, source, "f", &module), TW_ERR_UNSUPPORTED,
                  "16 bytes of arguments, and vulkan:0 allows 8");
}

/* Gives the barriers that come before y = x + 1. The timer's stream keeps launches in one batch. */
static int barriers_before(void *y, void *x) {
    const int before = barriers;
    OK(tw_evaluate(&(tw_rows_args){"x + 1", .inputs = &(tw_input){"x", VECTOR(x, 2)}, .input_count = 1,
                                   .out = VECTOR(y, 2), .device = find(), .stream = &tw_timed_stream}));
    return barriers - before;
}

static void barriers_part_only_launches_whose_order_matters(void) {
    tw_device *device = find();
    void *a = two_zeros(device), *b = two_zeros(device), *c = two_zeros(device), *d = two_zeros(device);
    OK(tw_synchronize(device, NULL));
    assert_int_equal(barriers_before(b, a), 1);
    assert_int_equal(barriers_before(c, a), 0);
    assert_int_equal(barriers_before(d, b), 1); /* reads what the last but one wrote */
    assert_int_equal(barriers_before(b, a), 1); /* writes what was read */
    assert_int_equal(barriers_before(b, c), 1); /* writes what was written */
    assert_int_equal(barriers_before(d, a), 0);
    tw_release(device, NULL, a);
    OK(tw_allocate(device, NULL, 2 * sizeof(float), &a));
    assert_int_equal(barriers_before(a, c), 1); /* a new buffer, in memory that was read */
    assert_true(total_in(device, a) == 2 && total_in(device, d) == 1);
}

/* It may reach any buffer, by an address that an earlier kernel has left in a tensor. */
static void a_users_kernel_runs_alone(void) {
    tw_device *device = find();
    void *a = two_zeros(device), *b = two_zeros(device), *c = two_zeros(device), *d = two_zeros(device);
    barriers_before(b, a);
    const int before = barriers;
    OK(tw_kernel(&(tw_kernel_args){.source = "FN void idle(SHARED u8 *shared, tensor y) {}",
                                   .name = "idle",
                                   .outputs = &(tw_input){.name = "y", .tensor = VECTOR(c, 2)},
                                   .output_count = 1,
                                   .threads = 1,
                                   .blocks = {1},
                                   .device = device,
                                   .stream = &tw_timed_stream}));
    assert_int_equal(barriers - before, 1);
    assert_int_equal(barriers_before(d, a), 1);
    OK(tw_synchronize(device, NULL));
}

static tw_status add_one(void *y, void *stream) {
    (void)stream;
    return add(find(), y, 1);
}

static void the_device_times_work(void) {
    tw_device *device = find();
    void *y = two_zeros(device);
    double seconds;
    const double start = tw_seconds();
    OK(device->ops->time(device, add_one, y, &seconds));
    assert_true(seconds > 0 && seconds < tw_seconds() - start && total_in(device, y) >= 2);
}

/* ---- Memory ---- */

static void buffers_share_chunks_and_no_bytes(void) {
    enum { SLOTS = 40, LARGEST = 300000 };
    static char bytes[LARGEST], want[LARGEST];
    tw_device *device = find();
    void *buffers[SLOTS] = {0};
    size_t sizes[SLOTS] = {0};
    tw_release(device, NULL, two_zeros(device));
    const int before = allocations;
    for (unsigned turn = 0, random = 1; turn < 400 + SLOTS; turn++, random = random * 1103515245 + 12345) {
        const unsigned slot = turn < 400 ? (random >> 16) % SLOTS : turn - 400;
        memset(want, (int)slot, sizeof want);
        if (buffers[slot]) {
            OK(tw_download(device, NULL, bytes, buffers[slot], 0, sizes[slot]));
            assert_int_equal(memcmp(bytes, want, sizes[slot]), 0);
            tw_release(device, NULL, buffers[slot]);
        }
        if (turn >= 400) continue;
        sizes[slot] = 1 + (random >> 8) % LARGEST;
        OK(tw_allocate(device, NULL, sizes[slot], &buffers[slot]));
        OK(tw_upload(device, NULL, buffers[slot], 0, want, sizes[slot]));
    }
    OK(tw_allocate(device, NULL, 32 * MIB, buffers)); /* fits only if the gaps have joined again */
    assert_int_equal(allocations, before);
}

static void long_copies_arrive_whole(void) {
    enum { WORDS = 13 * MIB / 4 + 3 };
    static uint32_t sent[WORDS], received[WORDS];
    tw_device *device = find();
    void *buffer;
    for (uint32_t i = 0; i < WORDS; i++) sent[i] = i;
    OK(tw_allocate(device, NULL, sizeof sent + 3, &buffer));
    OK(tw_upload(device, NULL, buffer, 3, sent, sizeof sent));
    OK(tw_download(device, NULL, received, buffer, 3, sizeof sent));
    assert_int_equal(memcmp(sent, received, sizeof sent), 0);
    assert_status(tw_upload(device, NULL, buffer, 4, sent, sizeof sent), TW_ERR_ARGUMENT,
                  "covers bytes 4 to");
}

static int most_allocations;

static bool limit_allocations(mock_call *call) {
    call->result = VK_ERROR_OUT_OF_DEVICE_MEMORY;
    return IS(vkAllocateMemory) && allocations >= most_allocations;
}

static void unused_chunks_go_back_to_the_driver(void) {
    tw_device *device = find();
    void *first, *second;
    OK(tw_synchronize(device, NULL));
    const int before = allocations;
    OK(tw_allocate(device, NULL, 600 * MIB, &first));
    OK(tw_allocate(device, NULL, 600 * MIB, &second));
    tw_release(device, NULL, first), tw_release(device, NULL, second);
    OK(tw_synchronize(device, NULL));
    assert_int_equal(allocations, before + 1);
    hooks->before = limit_allocations, most_allocations = allocations;
    OK(tw_allocate(device, NULL, 700 * MIB, &first));
    assert_status(tw_allocate(device, NULL, 1, &second), TW_ERR_NO_MEMORY,
                  "vulkan:0 could not allocate 1 bytes");
}

static void what_is_not_the_devices_is_refused(void) {
    tw_device *device = find();
    void *y;
    assert_status(add(device, (float[2]){0}, 1), TW_ERR_ARGUMENT,
                  "y: the buffer is not one that tw_allocate()");
    assert_status(tw_synchronize(device, &y), TW_ERR_ARGUMENT, "stream must be NULL on vulkan:0");
    assert_status(tw_allocate(device, NULL, (size_t)1 << 50, &y), TW_ERR_NO_MEMORY, "could not allocate");
    OK(tw_allocate(device, NULL, 7, &y));
    assert_status(add(device, y, 1), TW_ERR_SHAPE, "covers bytes 0 to 8 of a buffer that has 7");
    assert_status(tw_buffer_from_vulkan(device, 1, 8, &y), TW_ERR_ARGUMENT, "tw_device_from_vulkan() gave");
    assert_status(tw_close_vulkan(NULL), TW_ERR_ARGUMENT, "device is cpu");
}

/* ---- The caller's own device ---- */

typedef struct program {
    VkInstance instance;
    tw_vulkan_gpu own; /* for its table of functions, and to make regions */
    tw_feature_request request;
    VkDeviceQueueCreateInfo queue;
    VkDeviceCreateInfo info;
} program;

static void start_program(program *app, tw_features features) {
    static const float priority = 1;
    tw_vulkan_gpu *self = &app->own;
    *app = (program){0};
    OK(tw_start_vendor(&tw_vulkan_vendor));
    OK(tw_vulkan_create_instance(&app->instance));
    OK(tw_vulkan_find_instance_functions(app->instance, &self->api));
    OK(TW_VK(vkEnumeratePhysicalDevices, app->instance, &(uint32_t){1}, &self->physical));
    OK(tw_vulkan_choose_family(self, 0, UINT32_MAX));
    self->api.vkGetPhysicalDeviceMemoryProperties(self->physical, &self->memory);
    tw_request_features(features, &app->request);
    app->queue = *TW_VK_NEW(VkDeviceQueueCreateInfo, .queueFamilyIndex = self->queue_family, .queueCount = 1,
                            .pQueuePriorities = &priority);
    app->info =
        *TW_VK_NEW(VkDeviceCreateInfo, .pNext = app->request.chain[0].pNext, .queueCreateInfoCount = 1,
                   .pQueueCreateInfos = &app->queue, .pEnabledFeatures = (void *)app->request.chain[0].at);
    OK(TW_VK(vkCreateDevice, self->physical, &app->info, NULL, &self->device));
    OK(tw_vulkan_find_device_functions(self->device, &self->api));
    self->api.vkGetDeviceQueue(self->device, self->queue_family, 0, &self->queue);
}

static tw_status adopt(const program *app, uint32_t family, tw_device **device) {
    return tw_device_from_vulkan(app->instance, app->own.physical, app->own.device, &app->info, family,
                                 app->own.queue, device);
}

/* The validation layer names any object that is left. */
static void end_program(const program *app) {
    ((void (*)(VkDevice, const void *))find_function(app->instance, "vkDestroyDevice"))(app->own.device,
                                                                                        NULL);
}

static void submit_copy(tw_vulkan_gpu *self, VkCommandPool pool, const tw_region *from, const tw_region *to) {
    VkCommandBuffer commands;
    OK(TW_VK(vkAllocateCommandBuffers, self->device,
             TW_VK_NEW(VkCommandBufferAllocateInfo, .commandPool = pool, .commandBufferCount = 1),
             &commands));
    OK(TW_VK(vkBeginCommandBuffer, commands, TW_VK_NEW(VkCommandBufferBeginInfo)));
    self->api.vkCmdCopyBuffer(commands, from->buffer, to->buffer, 1, &(VkBufferCopy){.size = from->size});
    OK(TW_VK(vkEndCommandBuffer, commands));
    OK(TW_VK(vkQueueSubmit, self->queue, 1,
             TW_VK_NEW(VkSubmitInfo, .commandBufferCount = 1, .pCommandBuffers = &commands), 0));
}

static void a_program_mixes_its_own_work_with_products(void) {
    static program app;
    tw_vulkan_gpu *self = &app.own;
    tw_device *device;
    tw_region host, theirs;
    VkCommandPool pool;
    void *buffer, *again;
    const float before[8] = {1, 2, 3, 4}, after[8] = {1, 2, 3, 4, 7, 10, 15, 22};
    start_program(&app, TW_REQUIRED_FEATURES);
    OK(TW_VK_CREATE(vkCreateCommandPool, &pool,
                    TW_VK_NEW(VkCommandPoolCreateInfo, .queueFamilyIndex = self->queue_family)));
    OK(tw_make_region(self, TW_FOR_STAGING, sizeof before, &host));
    OK(tw_make_region(self, TW_FOR_TENSORS, sizeof before, &theirs));
    assert_status(adopt(&app, 99, &device), TW_ERR_ARGUMENT, "queue_family is 99");
    OK(adopt(&app, self->queue_family, &device));
    assert_false(((tw_gpu *)device)->chip.has_f64); /* which the program has not enabled */
    assert_status(tw_buffer_from_vulkan(device, theirs.buffer, MIB, &buffer), TW_ERR_ARGUMENT,
                  "size is 1048576");
    OK(tw_buffer_from_vulkan(device, theirs.buffer, sizeof before, &buffer));
    assert_status(tw_buffer_from_vulkan(device, theirs.buffer, 4, &again), TW_ERR_OVERLAP, "given before");

    memcpy(host.mapped, before, sizeof before);
    submit_copy(self, pool, &host, &theirs);
    const tw_tensor *a = MATRIX(buffer, 2, 2);
    tw_tensor out = *a;
    out.offset = 4 * sizeof(float);
    for (int i = 0; i < 3; i++) {
        OK(tw_matmul(&(tw_args){.a = a, .b = a, .out = &out, .device = device}));
        assert_int_equal(submitted_dispatches, dispatches);
    }
    submit_copy(self, pool, &theirs, &host);
    OK(tw_synchronize(device, NULL));
    OK(tw_close_vulkan(device));
    assert_memory_equal(host.mapped, after, sizeof after);

    assert_status(tw_matmul(&(tw_args){.a = a, .b = a, .out = &out, .device = device}), TW_ERR_NO_DEVICE,
                  "closed");
    tw_release(device, NULL, buffer);
    tw_destroy_region(self, &host), tw_destroy_region(self, &theirs);
    self->api.vkDestroyCommandPool(self->device, pool, NULL);
    end_program(&app);
}

static void a_feature_that_the_program_left_out_is_named(void) {
    static program app;
    start_program(&app, TW_REQUIRED_FEATURES & ~TW_FEATURE(timelineSemaphore));
    assert_status(adopt(&app, app.own.queue_family, &(tw_device *){0}), TW_ERR_NO_DEVICE,
                  "create_info does not enable them: timelineSemaphore");
    const tw_feature_block alias = {
        TW_TAG_OF_VkPhysicalDeviceTimelineSemaphoreFeatures, app.info.pNext, {true}};
    const VkDeviceCreateInfo info = {.pNext = &alias, .pEnabledFeatures = app.info.pEnabledFeatures};
    assert_int_equal(tw_enabled_features(&info), TW_REQUIRED_FEATURES);
}

/* ---- Failures ---- */

static int calls_until_failure;
static const char *failed_function;

static bool run_out_of_memory_once(mock_call *call) {
    if (!call->has_result || IS(vkQueueWaitIdle) || --calls_until_failure != 0) return false;
    failed_function = call->name;
    call->result = VK_ERROR_OUT_OF_HOST_MEMORY;
    return true;
}

static tw_status adopt_and_play(const program *app, tw_device **device) {
    if (!*device) TW_TRY(adopt(app, app->own.queue_family, device));
    return play(&scenes[0], *device);
}

/* On an adopted device, since that can be closed and its objects counted. */
static void a_failed_allocation_loses_nothing(void) {
    static program app;
    start_program(&app, TW_REQUIRED_FEATURES);
    const int before = objects;
    hooks->before = run_out_of_memory_once;
    for (int nth = 1; nth == 1 || failed_function; nth++) {
        tw_device *device = NULL;
        calls_until_failure = nth, failed_function = NULL;
        const tw_status status = adopt_and_play(&app, &device);
        calls_until_failure = 0;
        if (status == TW_ERR_DEVICE) {
            assert_true(!strcmp(failed_function, "vkQueueSubmit") ||
                        !strcmp(failed_function, "vkEndCommandBuffer"));
            assert_status(tw_close_vulkan(device), TW_ERR_DEVICE, "has lost work");
        } else {
            if (status != TW_OK) assert_status(status, TW_ERR_NO_MEMORY, failed_function);
            if (status != TW_OK) OK(adopt_and_play(&app, &device));
            assert_true(scene_result[0] == scenes[0].first);
            OK(tw_close_vulkan(device));
        }
        assert_int_equal(objects, before);
    }
    end_program(&app);
}

static void each_allocation_may_fail(void) { fail_each_allocation("vulkan"); }

static _Atomic enum { IN_SUBMITTING, IN_WAITING, WHEN_ASKED_AGAIN, BY_COUNTING_ALL } loss;

/* Waits that do not show the loss never succeed. */
static bool lose_device(mock_call *call) {
    const bool waits = IS(vkWaitSemaphores), counts = IS(vkGetSemaphoreCounterValue);
    static atomic_bool has_waited;
    if (waits) has_waited = true;
    call->result = VK_ERROR_DEVICE_LOST;
    if (IS(vkQueueSubmit)) return loss == IN_SUBMITTING;
    if (waits && loss != IN_WAITING) call->result = loss == BY_COUNTING_ALL ? VK_SUCCESS : VK_TIMEOUT;
    if (counts && loss == BY_COUNTING_ALL) call->result = VK_SUCCESS, *(uint64_t *)POINTER(2) = UINT64_MAX;
    return waits || (counts && has_waited);
}

static void lose_and_go_on(void) {
    tw_device *device = find();
    void *y = two_zeros(device);
    float result;
    OK(add(device, y, 1));
    OK(tw_synchronize(device, NULL));
    alarm(60);
    hooks->before = lose_device;
    for (int i = 0; i < 5; i++) add(device, y, 1);
    assert_status(tw_synchronize(device, NULL), TW_ERR_DEVICE, "the device was lost");
    hooks->before = NULL;
    assert_status(add(device, y, 1), TW_ERR_DEVICE, "vulkan:0 has lost work");
    assert_status(tw_download(device, NULL, &result, y, 0, sizeof result), TW_ERR_DEVICE,
                  "the device was lost");
    assert_status(tw_upload(device, NULL, y, 0, &result, sizeof result), TW_ERR_DEVICE,
                  "the device was lost");
    tw_release(device, NULL, y);
}

static void a_lost_device_is_an_error_from_then_on(void) {
    for (loss = IN_SUBMITTING; loss <= BY_COUNTING_ALL; loss++) in_new_process(lose_and_go_on);
}

static void *inherited;

static void be_refused(void) {
    tw_device *device = (tw_device *)((tw_vulkan_buffer *)inherited)->owner;
    assert_status(tw_device_find("vulkan", &(tw_device *){0}), TW_ERR_NO_DEVICE,
                  "forked after Vulkan had started");
    assert_status(add(device, inherited, 1), TW_ERR_NO_DEVICE, "forked after Vulkan had started");
    assert_status(tw_synchronize(device, NULL), TW_ERR_NO_DEVICE, "forked after Vulkan had started");
    tw_release(device, NULL, inherited);
}

static void a_forked_child_is_refused(void) {
    inherited = two_zeros(find());
    for (int i = 0; i < 10; i++) OK(add(find(), inherited, 1));
    in_new_process(be_refused);
    assert_true(total_in(find(), inherited) == 10);
}

/* ---- Running ---- */

static void run_alone(void **state) {
    char log[TW_MAX_PATH], path[TW_MAX_PATH];
    tw_text messages = {0};
    OK(tw_cache_path("validation.log", log));
    OK(tw_cache_path("vk_layer_settings.txt", path));
    tw_text settings =
        tw_format("khronos_validation.log_filename = %s\nkhronos_validation.report_flags = error,warn\n"
                  "khronos_validation.debug_action = VK_DBG_LAYER_ACTION_LOG_MSG\n",
                  log);
    OK(tw_publish_file(path, settings.data, settings.size));
    free(settings.data);
    remove(log);
    setenv("VK_LAYER_SETTINGS_PATH", path, 1);
    setenv("VK_INSTANCE_LAYERS", "VK_LAYER_KHRONOS_validation", 1);
    hooks->after = count;
    const int outcome = outcome_of(start_process((void (*)(void)) * state));
    if (access(log, F_OK) != 0) fail_msg("the validation layer did not run: install vulkan-validationlayers");
    OK(tw_read_file(log, &messages));
    if (messages.size) fail_msg("%s", messages.data);
    free(messages.data);
    assert_int_equal(outcome, 0);
}

#define ALONE(test)                                                                                          \
    { .name = #test, .test_func = run_alone, .initial_state = (void *)(test) }

int main(void) {
    const struct CMUnitTest tests[] = {
        ALONE(listing_makes_no_device),
        ALONE(gpus_come_first_and_say_what_they_have_or_lack),
        ALONE(launches_keep_their_order_and_arguments),
        ALONE(launches_share_submissions_and_the_last_starts_by_itself),
        ALONE(threads_share_a_device),
        ALONE(a_pipeline_is_built_once_and_kept_on_disk),
        ALONE(a_kernel_past_a_limit_is_refused_by_name),
        ALONE(barriers_part_only_launches_whose_order_matters),
        ALONE(a_users_kernel_runs_alone),
        ALONE(the_device_times_work),
        ALONE(buffers_share_chunks_and_no_bytes),
        ALONE(long_copies_arrive_whole),
        ALONE(unused_chunks_go_back_to_the_driver),
        ALONE(what_is_not_the_devices_is_refused),
        ALONE(a_program_mixes_its_own_work_with_products),
        ALONE(a_feature_that_the_program_left_out_is_named),
        ALONE(a_failed_allocation_loses_nothing),
        ALONE(each_allocation_may_fail),
        ALONE(a_lost_device_is_an_error_from_then_on),
        ALONE(a_forked_child_is_refused),
    };
    void *mock = dlopen(MOCK_LOADER, RTLD_NOW);
    hooks = dlsym(mock, "mock_vulkan");
    *(void **)&find_function = dlsym(mock, "vkGetInstanceProcAddr");
    return cmocka_run_group_tests(tests, make_cache_folder, remove_cache_folder);
}
