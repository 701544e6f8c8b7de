/* Translating, loading and launching kernels.
 *
 * A binary is a header, the SPIR-V module, its tables, and then the driver's pipeline cache for that module
 * alone, which the first load() adds. */
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/digest.h"
#include "core/files.h"
#include "gpu/source.h"
#include "gpu/vulkan/context.h"

typedef struct header {
    tw_shader shader;
    uint64_t module_size;
} header;

typedef struct pipeline {
    VkPipeline handle;
    tw_shader shader;
    tw_region tables;
    struct pipeline *next;
} pipeline;

/* All kernels share one layout, and one descriptor of the ring of arguments. */
typedef struct tw_pipelines {
    VkDescriptorSetLayout set_layout;
    VkPipelineLayout layout;
    VkDescriptorPool pool;
    VkDescriptorSet set;
    _Atomic(pipeline *) first;
} tw_pipelines;

static void print_rules(const char *name, tw_float_rules rules, tw_text *text) {
    if (!rules.exists) return;
    tw_print(text, " %s%s%s%s", name, rules.keeps_specials ? "+specials" : "",
             rules.keeps_subnormals ? "+subnormals" : "", rules.rounds_to_even ? "+even" : "");
}

static void identify(tw_gpu *gpu, tw_text *target, tw_text *compiler) {
    const tw_vulkan_gpu *self = (tw_vulkan_gpu *)gpu;
    tw_print(target, "%s:", gpu->device.description);
    print_rules("f16", self->target.f16, target);
    print_rules("f32", self->target.f32, target);
    print_rules("f64", self->target.f64, target);
    for (int bit = 0; bit < TW_FEATURE_COUNT; bit++)
        if ((self->features & ~TW_REQUIRED_FEATURES) >> bit & 1)
            tw_print(target, " %s", tw_feature_name(bit));
    tw_print(compiler, "%s, translator %s", self->compiler, tw_translator_digest);
}

static tw_status check_limit(const tw_gpu *gpu, const char *entry, const char *what, int wanted, int limit) {
    if (wanted <= limit) return TW_OK;
    return tw_fail(TW_ERR_UNSUPPORTED, "kernel %s has %d %s, and %s allows %d", entry, wanted, what,
                   gpu->device.name, limit);
}

static tw_status compile(tw_gpu *gpu, const char *source, const char *entry, tw_text *binary, tw_text *log) {
    header head;
    tw_text module = {0};
    memset(&head, 0, sizeof head); /* its padding goes to disk */
    tw_status status =
        tw_translate(source, entry, &((tw_vulkan_gpu *)gpu)->target, &head.shader, &module, log);
    if (status == TW_OK) status = tw_text_status(&module);
    if (status == TW_OK) {
        head.module_size = module.size - (size_t)head.shader.table_bytes;
        tw_append(binary, &head, sizeof head);
        tw_append(binary, module.data, module.size);
    }
    free(module.data);
    return status;
}

/* For spirv-val and spirv-dis. */
static tw_status dump_module(const char *entry, const char *module, size_t size) {
    const char *folder = getenv("TILEWRIGHT_SPIRV_DIR");
    if (!folder || !*folder) return TW_OK;
    char digits[TW_DIGEST_DIGITS + 1] = "", path[TW_MAX_PATH];
    tw_write_digest(tw_mix(0, module, size), digits);
    snprintf(path, sizeof path, "%s/%.100s-%.12s.spv", folder, entry, digits);
    return tw_publish_file(path, module, size);
}

static tw_status create_pipeline(tw_vulkan_gpu *self, const header *head, const char *module,
                                 VkPipelineCache cache, VkPipeline *made) {
    VkComputePipelineCreateInfo *info =
        TW_VK_NEW(VkComputePipelineCreateInfo, .layout = self->pipelines->layout,
                  .stage = *TW_VK_NEW(VkPipelineShaderStageCreateInfo, .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                                      .pName = "main"));
    const void *size = TW_VK_NEW(VkPipelineShaderStageRequiredSubgroupSizeCreateInfo,
                                 .requiredSubgroupSize = (uint32_t)self->target.plane_size);
    if (head->shader.uses_planes && self->requires_plane_size) info->stage.pNext = size;
    if (head->shader.uses_planes && self->target.plane_size &&
        head->shader.threads % self->target.plane_size == 0)
        info->stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
    TW_TRY(TW_VK_CREATE(vkCreateShaderModule, &info->stage.module,
                        TW_VK_NEW(VkShaderModuleCreateInfo, .codeSize = head->module_size,
                                  .pCode = (const uint32_t *)module)));
    const tw_status status = TW_VK_CREATE(vkCreateComputePipelines, made, cache, 1, info);
    self->api.vkDestroyShaderModule(self->device, info->stage.module, NULL);
    return status;
}

/* A failure only leaves the next process more to do. */
static void append_cache(const tw_vulkan_gpu *self, VkPipelineCache cache, tw_text *binary) {
    const size_t before = binary->size;
    size_t size;
    if (self->api.vkGetPipelineCacheData(self->device, cache, &size, NULL)) return;
    char *data = tw_extend(binary, size);
    const bool is_whole = data && !self->api.vkGetPipelineCacheData(self->device, cache, &size, data);
    binary->size = is_whole ? before + size : before;
}

static tw_status build(tw_vulkan_gpu *self, const header *head, const char *entry, tw_text *binary,
                       VkPipeline *made) {
    const char *module = binary->data + sizeof *head;
    const size_t translated = head->module_size + (size_t)head->shader.table_bytes;
    const size_t cached = binary->size - sizeof *head - translated;
    const double start = tw_seconds();
    VkPipelineCache cache;
    TW_TRY(dump_module(entry, module, head->module_size));
    TW_TRY(TW_VK_CREATE(vkCreatePipelineCache, &cache,
                        TW_VK_NEW(VkPipelineCacheCreateInfo, .initialDataSize = cached,
                                  .pInitialData = module + translated)));
    const tw_status status = create_pipeline(self, head, module, cache, made);
    if (status == TW_OK && !cached) {
        append_cache(self, cache, binary);
        tw_log("build the pipeline of %s for %s in %.2f s", entry, self->gpu.device.name,
               tw_seconds() - start);
    }
    self->api.vkDestroyPipelineCache(self->device, cache, NULL);
    return status;
}

static tw_status load_tables(tw_vulkan_gpu *self, const header *head, const tw_text *binary,
                             tw_region *made) {
    const size_t size = (size_t)head->shader.table_bytes;
    if (size == 0) return TW_OK;
    TW_TRY(tw_make_region(self, TW_FOR_TABLES, size, made));
    memcpy(made->mapped, binary->data + sizeof *head + head->module_size, size);
    return TW_OK;
}

static tw_status load(tw_gpu *gpu, tw_text *binary, const char *entry, tw_module *module) {
    tw_vulkan_gpu *self = (tw_vulkan_gpu *)gpu;
    header head = {0};
    if (binary->size >= sizeof head) memcpy(&head, binary->data, sizeof head);
    if (!head.module_size || head.module_size + (size_t)head.shader.table_bytes > binary->size - sizeof head)
        return tw_fail(TW_ERR_FILE, "the binary of kernel %s is cut short", entry);
    const tw_shader *shader = &head.shader;
    TW_TRY(check_limit(gpu, entry, "threads in a block", shader->threads, gpu->chip.max_threads));
    TW_TRY(
        check_limit(gpu, entry, "bytes of shared memory", shader->shared_bytes, gpu->chip.shared_per_block));
    TW_TRY(check_limit(gpu, entry, "bytes of arguments", shader->argument_bytes, gpu->chip.argument_bytes));
    TW_TRY(tw_vulkan_open(self, NULL));
    pipeline *made = calloc(1, sizeof *made);
    TW_TRY(tw_check_allocation(made, "a kernel"));
    tw_status status = load_tables(self, &head, binary, &made->tables);
    if (status == TW_OK) status = build(self, &head, entry, binary, &made->handle);
    if (status != TW_OK) tw_destroy_region(self, &made->tables), free(made);
    TW_TRY(status);
    made->shader = *shader;
    made->next = atomic_exchange(&self->pipelines->first, made);
    module->function = made;
    return TW_OK;
}

static size_t room_of(const tw_arguments *arguments, int index) {
    return (arguments->sizes[index] + 7) / 8 * 8;
}

static const tw_vulkan_buffer *buffer_of(const tw_arguments *arguments, int index) {
    return arguments->buffers >> index & 1 ? *(void **)arguments->values[index] : NULL;
}

static void find_reach(const tw_arguments *arguments, tw_reach *found) {
    found->count = 0;
    if (arguments->may_stray) {
        found->stretches[found->count++] = (struct tw_stretch){0, UINT64_MAX, true};
        return;
    }
    for (int i = 0; i < arguments->count; i++) {
        const tw_vulkan_buffer *buffer = buffer_of(arguments, i);
        if (!buffer) continue;
        found->stretches[found->count++] = (struct tw_stretch){
            buffer->address, buffer->address + buffer->size, !(arguments->read_only >> i & 1)};
    }
}

/* Those words that the kernel reads. The ring may be the device's memory, which is slow to read and is best
 * written in order. */
static void write_arguments(const tw_shader *shader, const tw_arguments *arguments, uint32_t *to) {
    const uint32_t *end = to + shader->read_count;
    size_t word = 0;
    for (int i = 0; i < arguments->count; i++) {
        const tw_vulkan_buffer *buffer = buffer_of(arguments, i);
        const char *from = buffer ? (const void *)&buffer->address : arguments->values[i];
        const size_t size = arguments->sizes[i];
        for (size_t at = 0; at < room_of(arguments, i) && to < end; at += 4, word++) {
            if (!(shader->read_words[word / 64] >> word % 64 & 1)) continue;
            uint32_t value = 0;
            if (at + 4 <= size)
                memcpy(&value, from + at, 4);
            else if (at < size)
                memcpy(&value, from + at, size - at);
            *to++ = value;
        }
    }
}

/* Vulkan promises 65535 blocks along each axis, and only axis 0 may have more. */
static void dispatch(const tw_vulkan_gpu *self, VkCommandBuffer commands, const pipeline *kernel,
                     const int64_t blocks[3]) {
    const int64_t longest = self->limits.maxComputeWorkGroupCount[0];
    for (int64_t first = 0; first < blocks[0]; first += longest) {
        const tw_grid_part part = {(uint32_t)first, (uint32_t)blocks[0], kernel->tables.address};
        self->api.vkCmdPushConstants(commands, self->pipelines->layout, VK_SHADER_STAGE_COMPUTE_BIT, 0,
                                     sizeof part, &part);
        self->api.vkCmdDispatch(commands, (uint32_t)tw_min(blocks[0] - first, longest), (uint32_t)blocks[1],
                                (uint32_t)blocks[2]);
    }
}

static tw_status launch(tw_gpu *gpu, void *function, const tw_launch_shape *shape,
                        const tw_arguments *arguments, void *stream) {
    tw_vulkan_gpu *self = (tw_vulkan_gpu *)gpu;
    const pipeline *kernel = function;
    TW_TRY(tw_vulkan_open(self, stream));
    for (int axis = 1; axis < 3; axis++)
        if (shape->blocks[axis] > self->limits.maxComputeWorkGroupCount[axis])
            return tw_fail(
                TW_ERR_UNSUPPORTED, "the grid has %" PRId64 " blocks along axis %d, and %s allows %u",
                shape->blocks[axis], axis, gpu->device.name, self->limits.maxComputeWorkGroupCount[axis]);
    tw_reach reach;
    find_reach(arguments, &reach);
    tw_recording place;
    TW_TRY(tw_begin_command(self, &reach, 4 * (size_t)kernel->shader.read_count, &place));
    write_arguments(&kernel->shader, arguments, (uint32_t *)place.arguments);
    self->api.vkCmdBindPipeline(place.commands, VK_PIPELINE_BIND_POINT_COMPUTE, kernel->handle);
    self->api.vkCmdBindDescriptorSets(place.commands, VK_PIPELINE_BIND_POINT_COMPUTE, self->pipelines->layout,
                                      0, 1, &self->pipelines->set, 1, &place.offset);
    dispatch(self, place.commands, kernel, shape->blocks);
    return tw_end_command(self, stream ? TW_SUBMIT_WITH_LATER_WORK : TW_SUBMIT_SOON, NULL);
}

const tw_driver tw_vulkan_driver = {.dialect = "vulkan",
                                    .wants_constants = true,
                                    .identify = identify,
                                    .compile = compile,
                                    .load = load,
                                    .launch = launch};

tw_status tw_open_pipelines(tw_vulkan_gpu *self) {
    const VkDescriptorType uniform = VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER_DYNAMIC;
    const VkDescriptorSetLayoutBinding binding = {0, uniform, 1, VK_SHADER_STAGE_COMPUTE_BIT};
    const VkPushConstantRange constants = {VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(tw_grid_part)};
    const VkDescriptorPoolSize pool_size = {uniform, 1};
    const VkDescriptorBufferInfo ring = {tw_argument_ring(self), 0,
                                         (VkDeviceSize)self->gpu.chip.argument_bytes};
    tw_pipelines *all = self->pipelines = calloc(1, sizeof *all);
    TW_TRY(tw_check_allocation(all, "a device"));
    TW_TRY(
        TW_VK_CREATE(vkCreateDescriptorSetLayout, &all->set_layout,
                     TW_VK_NEW(VkDescriptorSetLayoutCreateInfo, .bindingCount = 1, .pBindings = &binding)));
    TW_TRY(TW_VK_CREATE(vkCreatePipelineLayout, &all->layout,
                        TW_VK_NEW(VkPipelineLayoutCreateInfo, .setLayoutCount = 1,
                                  .pSetLayouts = &all->set_layout, .pushConstantRangeCount = 1,
                                  .pPushConstantRanges = &constants)));
    TW_TRY(TW_VK_CREATE(
        vkCreateDescriptorPool, &all->pool,
        TW_VK_NEW(VkDescriptorPoolCreateInfo, .maxSets = 1, .poolSizeCount = 1, .pPoolSizes = &pool_size)));
    TW_TRY(TW_VK(vkAllocateDescriptorSets, self->device,
                 TW_VK_NEW(VkDescriptorSetAllocateInfo, .descriptorPool = all->pool, .descriptorSetCount = 1,
                           .pSetLayouts = &all->set_layout),
                 &all->set));
    self->api.vkUpdateDescriptorSets(self->device, 1,
                                     TW_VK_NEW(VkWriteDescriptorSet, .dstSet = all->set, .descriptorCount = 1,
                                               .descriptorType = uniform, .pBufferInfo = &ring),
                                     0, NULL);
    return TW_OK;
}

/* A module outlives its device, and still points to its struct. */
void tw_close_pipelines(tw_vulkan_gpu *self) {
    tw_pipelines *all = self->pipelines;
    for (pipeline *at = all->first; at; at = at->next) {
        self->api.vkDestroyPipeline(self->device, at->handle, NULL);
        tw_destroy_region(self, &at->tables);
    }
    self->api.vkDestroyDescriptorPool(self->device, all->pool, NULL);
    self->api.vkDestroyPipelineLayout(self->device, all->layout, NULL);
    self->api.vkDestroyDescriptorSetLayout(self->device, all->set_layout, NULL);
    free(all);
}
