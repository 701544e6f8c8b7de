/* Translating, loading and launching kernels. A binary is a tw_shader, a tw_wgsl_uses, the code and its
 * tables. */
#include <stdlib.h>

#include "gpu/language.h"
#include "gpu/source.h"
#include "gpu/webgpu/context.h"

typedef struct header {
    tw_shader shader;
    tw_wgsl_uses uses;
} header;

/* A kernel has one of these for each way in which its pointers have shared buffers. */
typedef struct pipeline {
    struct pipeline *next;
    uint8_t homes[TW_MEMORIES];
    WGPUComputePipeline handle;
    WGPUBindGroupLayout layout;
} pipeline;

typedef struct kernel {
    header head;
    const char *entry;
    bool is_users;
    tw_webgpu_buffer *tables;
    pipeline *pipelines;
    size_t code_size;
    char code[]; /* and then the tables */
} kernel;

static void identify(tw_gpu *gpu, tw_text *target, tw_text *compiler) {
    tw_print(target, "%s", gpu->device.description);
    tw_print(compiler, "%s, translator %s", ((tw_webgpu_gpu *)gpu)->compiler, tw_translator_digest);
}

static tw_status compile(tw_gpu *gpu, const char *source, const char *entry, tw_text *binary, tw_text *log) {
    (void)gpu;
    tw_shader shader;
    const size_t start = binary->size;
    tw_extend(binary, offsetof(header, uses));
    TW_TRY(tw_translate(source, entry, &tw_wgsl_target, &shader, binary, log));
    memcpy(binary->data + start, &shader, sizeof shader);
    return TW_OK;
}

static tw_status check_limit(const tw_gpu *gpu, const char *entry, const char *what, int64_t wanted,
                             const char *name, int64_t limit) {
    if (wanted <= limit) return TW_OK;
    return tw_fail(TW_ERR_UNSUPPORTED, "kernel %s has %" PRId64 " %s, and the %s of %s is %" PRId64, entry,
                   wanted, what, name, gpu->device.name, limit);
}

/* ---- Pipelines ---- */

/* Only users' kernels have their indices checked. It costs time, but a stray access could lose the device. */
static tw_status build(tw_webgpu_gpu *self, const kernel *of, const tw_text *text, pipeline *made) {
    WGPUShaderSourceWGSL source = {{NULL, WGPUSType_ShaderSourceWGSL}, {text->data, text->size}};
    const double start = tw_seconds();
    tw_webgpu_watch(self);
    WGPUShaderModule module = tw_wgpu.wgpuDeviceCreateShaderModuleTrusted(
        self->device, &(WGPUShaderModuleDescriptor){&source.chain},
        of->is_users ? WGPUShaderRuntimeChecks_BoundsChecks : 0);
    made->handle = tw_wgpu.wgpuDeviceCreateComputePipeline(
        self->device,
        &(WGPUComputePipelineDescriptor){.compute = {.module = module, .entryPoint = {"main", 4}}});
    const tw_status status = tw_webgpu_check(self, "build a kernel");
    tw_wgpu.wgpuShaderModuleRelease(module);
    if (status != TW_OK) tw_wgpu.wgpuComputePipelineRelease(made->handle);
    TW_TRY(status);
    made->layout = tw_wgpu.wgpuComputePipelineGetBindGroupLayout(made->handle, 0);
    tw_log("build the pipeline of %s for %s in %.2f s", of->entry, self->gpu.device.name,
           tw_seconds() - start);
    return TW_OK;
}

static tw_status find_pipeline(tw_webgpu_gpu *self, kernel *of, const uint8_t homes[TW_MEMORIES],
                               const pipeline **found) {
    for (*found = of->pipelines; *found; *found = (*found)->next)
        if (memcmp((*found)->homes, homes, TW_MEMORIES) == 0) return TW_OK;
    pipeline *made = malloc(sizeof *made);
    TW_TRY(tw_check_allocation(made, "a kernel"));
    tw_text text = {0};
    tw_append(&text, of->code, of->code_size);
    tw_link_wgsl(&of->head.shader, &of->head.uses, homes, &text);
    tw_status status = tw_text_status(&text);
    if (status == TW_OK) status = build(self, of, &text, made);
    free(text.data);
    if (status != TW_OK) free(made);
    TW_TRY(status);
    memcpy(made->homes, homes, TW_MEMORIES);
    made->next = of->pipelines;
    *found = of->pipelines = made;
    return TW_OK;
}

/* Builds the usual pipeline, in which no pointers share a buffer, unless the device cannot bind so many. */
static tw_status prepare(tw_webgpu_gpu *self, void *context) {
    kernel *made = context;
    const size_t size = (size_t)made->head.shader.table_bytes;
    if (size) TW_TRY(tw_webgpu_take_buffer(self, size, &made->tables));
    if (size) TW_TRY(tw_webgpu_write(self, made->tables->handle, 0, made->code + made->code_size, size));
    uint8_t homes[TW_MEMORIES];
    uint32_t bound = 0;
    for (int memory = 0; memory < TW_MEMORIES; memory++) {
        homes[memory] = (uint8_t)memory;
        bound += memory != TW_SHARED_MEMORY && tw_is_used(made->head.uses.of[memory]);
    }
    const pipeline *usual;
    return bound > self->limits.maxStorageBuffersPerShaderStage ? TW_OK
                                                                : find_pipeline(self, made, homes, &usual);
}

static tw_status load(tw_gpu *gpu, tw_text *binary, const char *entry, tw_module *module) {
    header head;
    const tw_shader *shader = &head.shader;
    if (binary->size > sizeof head) memcpy(&head, binary->data, sizeof head);
    if (binary->size <= sizeof head || (size_t)shader->table_bytes > binary->size - sizeof head)
        return tw_fail(TW_ERR_FILE, "the binary of kernel %s is cut short", entry);
    TW_TRY(check_limit(gpu, entry, "threads in a block", shader->threads, "maxComputeInvocationsPerWorkgroup",
                       gpu->chip.max_threads));
    TW_TRY(check_limit(gpu, entry, "bytes of shared memory", shader->shared_bytes,
                       "maxComputeWorkgroupStorageSize", gpu->chip.shared_per_block));
    TW_TRY(check_limit(gpu, entry, "bytes of arguments", shader->argument_bytes, "limit",
                       gpu->chip.argument_bytes));
    const size_t size = binary->size - sizeof head;
    kernel *made = malloc(sizeof *made + size);
    TW_TRY(tw_check_allocation(made, "a kernel"));
    *made = (kernel){head, entry, tw_has_users_code(module->text),
                     .code_size = size - (size_t)shader->table_bytes};
    memcpy(made->code, binary->data + sizeof head, size);
    const tw_status status = tw_webgpu_enter(&gpu->device, NULL, prepare, made);
    if (status == TW_OK)
        module->function = made;
    else
        tw_webgpu_drop_buffer(made->tables), free(made);
    return status;
}

/* ---- Launches ---- */

typedef struct launching {
    kernel *function;
    const int64_t *blocks;
    const tw_arguments *arguments;
    bool is_rehearsal;
} launching;

/* Also lists each pointer's buffer, by its memory. */
static void write_arguments(const tw_arguments *arguments, char *to, const tw_webgpu_buffer **buffers) {
    uint64_t memory = TW_FIRST_POINTER;
    for (int i = 0; i < arguments->count; to += (arguments->sizes[i++] + 7) / 8 * 8) {
        const bool is_pointer = arguments->buffers >> i & 1;
        if (is_pointer) buffers[memory] = *(void **)arguments->values[i];
        const uint64_t address = is_pointer && buffers[memory] ? memory << 32 : 0;
        memcpy(to, is_pointer ? &address : arguments->values[i], arguments->sizes[i]);
        memory += is_pointer;
    }
}

/* Binds each buffer once, from entries[1] on. Returns the number of entries. */
static int bind(const tw_webgpu_gpu *self, const kernel *of, const tw_webgpu_buffer *const *buffers,
                uint8_t homes[TW_MEMORIES], WGPUBindGroupEntry *entries) {
    int count = 1;
    for (int memory = 0; memory < TW_MEMORIES; memory++) {
        const tw_webgpu_buffer *buffer = buffers[memory] ? buffers[memory] : self->nothing;
        homes[memory] = (uint8_t)memory;
        if (memory == TW_SHARED_MEMORY || !tw_is_used(of->head.uses.of[memory])) continue;
        int at = 1;
        while (at < count && entries[at].buffer != buffer->handle) at++;
        if (at == count)
            entries[count++] = (WGPUBindGroupEntry){
                .binding = (uint32_t)memory, .buffer = buffer->handle, .size = buffer->capacity};
        homes[memory] = (uint8_t)entries[at].binding;
    }
    return count;
}

/* Only axis 0 of a grid may be longer than a dispatch. */
static tw_status record(tw_webgpu_gpu *self, void *context) {
    const launching *job = context;
    const int64_t *blocks = job->blocks, longest = self->limits.maxComputeWorkgroupsPerDimension;
    kernel *of = job->function;
    const tw_webgpu_buffer *buffers[TW_MEMORIES] = {[TW_TABLE_MEMORY] = of->tables};
    WGPUBindGroupEntry entries[TW_MEMORIES];
    uint8_t homes[TW_MEMORIES];
    const pipeline *chosen;
    tw_webgpu_uniforms *given = &self->latest;
    const size_t size = sizeof given->part + (size_t)tw_round_up(of->head.shader.argument_bytes, 16);
    if (!self->nothing) TW_TRY(tw_webgpu_take_buffer(self, 1, &self->nothing));
    memset(given, 0, size);
    write_arguments(job->arguments, given->arguments, buffers);
    const int count = bind(self, of, buffers, homes, entries);
    TW_TRY(check_limit(&self->gpu, of->entry, "buffers", count - 1, "maxStorageBuffersPerShaderStage",
                       self->limits.maxStorageBuffersPerShaderStage));
    TW_TRY(check_limit(&self->gpu, of->entry, "blocks along axis 1 or 2", tw_max(blocks[1], blocks[2]),
                       "maxComputeWorkgroupsPerDimension", longest));
    TW_TRY(find_pipeline(self, of, homes, &chosen));
    if (job->is_rehearsal) return TW_OK;
    for (int64_t first = 0; first < blocks[0]; first += longest) {
        const uint32_t part[3] = {(uint32_t)tw_min(blocks[0] - first, longest), (uint32_t)blocks[1],
                                  (uint32_t)blocks[2]};
        given->part = (tw_wgsl_part){(uint32_t)first, (uint32_t)blocks[0]};
        TW_TRY(tw_webgpu_dispatch(self, chosen->handle, chosen->layout, entries, count, given, size, part));
    }
    return TW_OK;
}

static tw_status launch(tw_gpu *gpu, void *function, const tw_launch_shape *shape,
                        const tw_arguments *arguments, void *stream) {
    launching job = {function, shape->blocks, arguments, stream == gpu->device.ops->rehearsal};
    return tw_webgpu_enter(&gpu->device, job.is_rehearsal ? NULL : stream, record, &job);
}

/* Its dialect is the translator's. */
const tw_driver tw_webgpu_driver = {.dialect = "vulkan",
                                    .wants_constants = true,
                                    .identify = identify,
                                    .compile = compile,
                                    .load = load,
                                    .launch = launch};
