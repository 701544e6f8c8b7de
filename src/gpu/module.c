#include "gpu/module.h"

#include <pthread.h>
#include <stdlib.h>

#include "core/stack.h"
#include "gpu/disk_cache.h"
#include "gpu/fork.h"
#include "gpu/language.h"

/* A kernel that was asked for. Slots are never freed; one whose build failed is tried again next time. */
typedef struct slot {
    struct slot *next;
    tw_gpu *gpu;
    pthread_mutex_t building;
    tw_module module; /* built once it has a log */
    const char *entry;
    char text[]; /* followed by the entry's name */
} slot;

enum { TABLE_BITS = 10 };

static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;
static slot *table[1 << TABLE_BITS];

/* Hashes 8 bytes at a time, since a user's kernel is looked up at every launch. */
static slot **bucket_of(const char *text) {
    uint64_t hash = 0, word;
    for (size_t left = strlen(text); left >= sizeof word; left -= sizeof word, text += sizeof word) {
        memcpy(&word, text, sizeof word);
        hash = (hash ^ word) * 0x9e3779b97f4a7c15u;
    }
    return &table[hash >> (64 - TABLE_BITS)];
}

static slot *new_slot(tw_gpu *gpu, const char *text, const char *entry, slot *next) {
    const size_t text_size = strlen(text) + 1, entry_size = strlen(entry) + 1;
    slot *made = malloc(sizeof *made + text_size + entry_size);
    if (!made) return NULL;
    *made = (slot){.next = next, .gpu = gpu, .building = PTHREAD_MUTEX_INITIALIZER};
    made->module.max_threads = gpu->chip.max_threads;
    made->module.text = memcpy(made->text, text, text_size);
    made->entry = memcpy(made->text + text_size, entry, entry_size);
    return made;
}

static slot *find_or_add(tw_gpu *gpu, const char *text, const char *entry) {
    slot **bucket = bucket_of(text);
    pthread_mutex_lock(&table_lock);
    slot *at = *bucket;
    while (at && (at->gpu != gpu || strcmp(at->text, text) != 0 || strcmp(at->entry, entry) != 0))
        at = at->next;
    if (!at) {
        at = new_slot(gpu, text, entry, *bucket);
        if (at) *bucket = at;
    }
    pthread_mutex_unlock(&table_lock);
    return at;
}

static tw_status compile(tw_gpu *gpu, const char *source, const char *entry, tw_text *binary, tw_text *log) {
    const double start = tw_seconds();
    const tw_status status = gpu->driver->compile(gpu, source, entry, binary, log);
    tw_append(log, "", 0);
    if (status == TW_ERR_COMPILE && log->size)
        return tw_fail(status, "kernel %s did not compile for %s:\n%s", entry, gpu->device.name, log->data);
    TW_TRY(status);
    TW_TRY(tw_text_status(binary));
    tw_log("compile %s for %s in %.2f s", entry, gpu->device.name, tw_seconds() - start);
    return tw_text_status(log);
}

/* Takes the binary from the disk cache, if `from_disk`, or else makes it and puts it there. */
static tw_status load(slot *kernel, const char *source, const tw_kernel_key *key, bool from_disk) {
    tw_gpu *gpu = kernel->gpu;
    tw_text binary = {0}, log = {0};
    tw_status status = TW_ERR_FILE;
    if (!from_disk)
        status = compile(gpu, source, kernel->entry, &binary, &log);
    else if (tw_fetch_kernel(key, &binary, &log))
        status = TW_OK;
    if (status == TW_OK) status = gpu->driver->load(gpu, &binary, kernel->entry, &kernel->module);
    if (status == TW_OK && !from_disk) tw_store_kernel(key, &binary, &log);
    free(binary.data);
    return tw_text_hand_over(status, &log, &kernel->module.log);
}

/* A cached binary that the driver refuses is replaced, like one that is damaged. */
static tw_status build(slot *kernel) {
    tw_text source = {0}, earlier_error = tw_format("%s", tw_last_error());
    tw_status status = tw_has_users_code(kernel->text)
                           ? tw_expand_users_source(kernel->gpu, kernel->entry, &kernel->module, &source)
                           : tw_expand_source(kernel->gpu, kernel->text, &source);
    if (status == TW_OK) {
        const tw_kernel_key key = tw_make_kernel_key(kernel->gpu, source.data, kernel->entry);
        if (load(kernel, source.data, &key, true) != TW_OK) status = load(kernel, source.data, &key, false);
    }
    if (status == TW_OK && earlier_error.data)
        tw_set_error("%s", earlier_error.data); /* the cache's faults are not the call's */
    free(earlier_error.data);
    free(source.data);
    return status;
}

typedef struct request {
    tw_gpu *gpu;
    const char *text, *entry;
    const tw_module **module;
} request;

static tw_status find_or_build(void *context) {
    const request *wanted = context;
    slot *kernel = find_or_add(wanted->gpu, wanted->text, wanted->entry);
    if (!kernel) return tw_fail(TW_ERR_NO_MEMORY, "out of host memory for kernel %s", wanted->entry);
    pthread_mutex_lock(&kernel->building);
    const tw_status status = kernel->module.log ? TW_OK : build(kernel);
    pthread_mutex_unlock(&kernel->building);
    if (status == TW_OK) *wanted->module = &kernel->module;
    return status;
}

tw_status tw_get_module(tw_gpu *gpu, const char *text, const char *entry, const tw_module **module) {
    if (!tw_enter_guard()) return tw_refuse_child();
    const tw_status status = tw_on_own_stack(find_or_build, &(request){gpu, text, entry, module});
    tw_leave_guard();
    return status;
}
