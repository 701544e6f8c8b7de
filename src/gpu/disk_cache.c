/* An entry is the file <kernel>-<compiler>.kernel: a header, the compiler's log, and the binary. */
#include "gpu/disk_cache.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "core/digest.h"
#include "core/files.h"

enum { DIGITS = TW_DIGEST_DIGITS, KEY_LENGTH = 2 * DIGITS + 1, ABANDONED_SECONDS = 3600 };

typedef struct header {
    char checksum[DIGITS]; /* of the kernel's key and of all that follows this field */
    uint64_t log_size;
} header;

/* It is part of every key, so no release ever reads another's entries. */
static const char format[] = "tilewright " TW_VERSION ", kernel format 1";

static tw_digest mix_text(tw_digest sum, const char *text) { return tw_mix(sum, text, strlen(text) + 1); }

static tw_digest start_digest(const char *text) { return mix_text(mix_text(0, format), text); }

tw_kernel_key tw_make_kernel_key(tw_gpu *gpu, const char *source, const char *entry) {
    tw_kernel_key key = {0};
    tw_text target = {0}, compiler = {0};
    if (gpu->driver->identify) gpu->driver->identify(gpu, &target, &compiler);
    if (target.data && !target.out_of_memory && !compiler.out_of_memory) {
        tw_write_digest(mix_text(mix_text(start_digest(target.data), entry), source), key.kernel);
        if (compiler.data) tw_write_digest(start_digest(compiler.data), key.compiler);
    }
    free(target.data);
    free(compiler.data);
    return key;
}

static void compute_checksum(const tw_kernel_key *key, const tw_text *file, char digits[DIGITS]) {
    tw_write_digest(tw_mix(start_digest(key->kernel), file->data + DIGITS, file->size - DIGITS), digits);
}

static tw_status entry_path(const tw_kernel_key *key, char path[TW_MAX_PATH]) {
    char name[KEY_LENGTH + sizeof TW_KERNEL_SUFFIX];
    snprintf(name, sizeof name, "%s-%s%s", key->kernel, key->compiler, TW_KERNEL_SUFFIX);
    return tw_cache_path(name, path);
}

/* ---- Reading ---- */

typedef struct request {
    const tw_kernel_key *key;
    tw_text *binary, *log;
    bool found;
} request;

static void unpack(request *wanted, const tw_text *file) {
    header head;
    char checksum[DIGITS];
    if (file->size < sizeof head) return;
    memcpy(&head, file->data, sizeof head);
    compute_checksum(wanted->key, file, checksum);
    const size_t rest = file->size - sizeof head;
    if (memcmp(checksum, head.checksum, DIGITS) != 0 || head.log_size > rest) return;
    tw_append(wanted->log, file->data + sizeof head, head.log_size);
    tw_append(wanted->binary, file->data + sizeof head + head.log_size, rest - head.log_size);
    wanted->found = !wanted->log->out_of_memory && !wanted->binary->out_of_memory;
}

/* An entry is code that will be run, so nobody else may have been able to write it. */
static bool is_trusted(const tw_file_info *info) {
    return info->is_regular && info->is_private && info->size <= TW_KERNEL_CACHE_BYTES;
}

static tw_status try_entry(void *context, const char *path, const tw_file_info *info) {
    request *wanted = context;
    if (wanted->found || strncmp(tw_file_name(path), wanted->key->kernel, DIGITS) != 0 || !is_trusted(info))
        return TW_OK;
    tw_text file = {0};
    if (tw_read_file(path, &file) == TW_OK) unpack(wanted, &file);
    free(file.data);
    if (wanted->found) tw_touch_file(path); /* its date is that of its last use */
    return TW_OK;
}

bool tw_fetch_kernel(const tw_kernel_key *key, tw_text *binary, tw_text *log) {
    request wanted = {key, binary, log, false};
    char path[TW_MAX_PATH];
    tw_file_info info;
    if (!*key->kernel) return false;
    if (!*key->compiler)
        tw_visit_cache(TW_KERNEL_SUFFIX, try_entry, &wanted);
    else if (entry_path(key, path) == TW_OK && tw_examine_file(path, true, &info))
        try_entry(&wanted, path, &info);
    return wanted.found;
}

/* ---- Writing, and making room ---- */

/* The folder may be one that the user keeps other files in. */
static bool is_ours(const char *path) {
    const char *name = tw_file_name(path);
    return strspn(name, "0123456789abcdef-") == KEY_LENGTH &&
           strncmp(name + KEY_LENGTH, TW_KERNEL_SUFFIX, strlen(TW_KERNEL_SUFFIX)) == 0;
}

static tw_status remove_if_abandoned(void *context, const char *path, const tw_file_info *info) {
    (void)context;
    if (is_ours(path) && info->modified < time(NULL) - ABANDONED_SECONDS) tw_remove_file(path);
    return TW_OK;
}

typedef struct listed {
    time_t used;
    int64_t size;
    tw_kernel_key key;
} listed;

static tw_status list_entry(void *list, const char *path, const tw_file_info *info) {
    if (!is_ours(path)) return TW_OK;
    listed entry = {.used = info->modified, .size = info->size};
    memcpy(entry.key.kernel, tw_file_name(path), DIGITS);
    memcpy(entry.key.compiler, tw_file_name(path) + DIGITS + 1, DIGITS);
    tw_append(list, &entry, sizeof entry);
    return TW_OK;
}

static int latest_first(const void *first, const void *second) {
    const listed *a = first, *b = second;
    return (a->used < b->used) - (a->used > b->used);
}

static void make_room(size_t wanted) {
    tw_visit_cache(TW_PARTIAL_SUFFIX, remove_if_abandoned, NULL);
    tw_text list = {0};
    tw_visit_cache(TW_KERNEL_SUFFIX, list_entry, &list);
    listed *entries = (listed *)list.data;
    const size_t count = list.size / sizeof(listed);
    if (count) qsort(entries, count, sizeof *entries, latest_first);
    int64_t room = TW_KERNEL_CACHE_BYTES - (int64_t)wanted;
    for (size_t i = 0; i < count; i++) {
        char path[TW_MAX_PATH];
        if (room >= 0) room -= entries[i].size;
        if (room < 0 && entry_path(&entries[i].key, path) == TW_OK) tw_remove_file(path);
    }
    free(list.data);
}

static tw_status publish(const tw_kernel_key *key, tw_text *file) {
    char path[TW_MAX_PATH];
    TW_TRY(tw_text_status(file));
    TW_TRY(entry_path(key, path));
    compute_checksum(key, file, file->data);
    make_room(file->size);
    return tw_publish_file(path, file->data, file->size);
}

void tw_store_kernel(const tw_kernel_key *key, const tw_text *binary, const tw_text *log) {
    if (!*key->kernel || !*key->compiler) return;
    tw_text file = {0};
    tw_append(&file, &(header){.log_size = log->size}, sizeof(header));
    tw_append(&file, log->data, log->size);
    tw_append(&file, binary->data, binary->size);
    if (publish(key, &file) != TW_OK) tw_log("cache: a kernel was not kept: %s", tw_last_error());
    free(file.data);
}
