#include "core/files.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/digest.h"
#include "core/interrupt.h"

tw_status tw_fail_on_file(const char *action, const char *path) {
    const int cause = errno;
    tw_set_error("cannot %s %s: %s", action, path, strerror(cause));
    errno = cause;
    return cause == ENOMEM ? TW_ERR_NO_MEMORY : cause == EINTR ? TW_ERR_INTERRUPTED : TW_ERR_FILE;
}

bool tw_is_stopped_by_signal(void) {
    const bool is_stopped = tw_check_interrupt() != TW_OK;
    errno = EINTR;
    return is_stopped;
}

int tw_open(const char *path, int flags) {
    for (;;) {
        const int file = tw_open_file(path, flags, 0);
        if (file >= 0 || errno != EINTR || tw_is_stopped_by_signal()) return file;
    }
}

static tw_status join(const char *head, const char *middle, const char *tail, char path[TW_MAX_PATH]) {
    if (snprintf(path, TW_MAX_PATH, "%s%s%s", head, middle, tail) < TW_MAX_PATH) return TW_OK;
    return tw_fail(TW_ERR_FILE, "the path %.100s... is longer than %d bytes", head, TW_MAX_PATH - 1);
}

static tw_status find_folder(char folder[TW_MAX_PATH]) {
    static const char *const places[][2] = {
        {"TILEWRIGHT_CACHE_DIR", ""}, {"XDG_CACHE_HOME", "/tilewright"}, {TW_CACHE_HOME, TW_CACHE_IN_HOME}};
    for (size_t i = 0; i < TW_COUNT(places); i++) {
        const char *root = tw_setting(places[i][0]);
        if (root) return join(root, places[i][1], "", folder);
    }
    return tw_fail(TW_ERR_FILE, "there is no cache folder: set TILEWRIGHT_CACHE_DIR or " TW_CACHE_HOME);
}

tw_status tw_cache_path(const char *name, char path[TW_MAX_PATH]) {
    char folder[TW_MAX_PATH];
    TW_TRY(find_folder(folder));
    tw_file_info info;
    if (tw_examine_file(folder, true, &info) && !info.is_private)
        return tw_fail(TW_ERR_FILE, "other users can write in the cache folder %s; it must be private",
                       folder);
    return join(folder, *name ? "/" : "", name, path);
}

tw_status tw_read_file(const char *path, tw_text *contents) {
    const int file = tw_open_file(path, O_RDONLY, 0);
    if (file < 0) return errno == ENOENT || errno == ENOTDIR ? TW_OK : tw_fail_on_file("read", path);
    char block[4096];
    ssize_t size;
    do {
        size = tw_read_some(file, block, sizeof block);
        if (size >= 0) tw_append(contents, block, (size_t)size);
    } while (size > 0 || (size < 0 && errno == EINTR));
    const tw_status status = size < 0 ? tw_fail_on_file("read", path) : tw_text_status(contents);
    close(file);
    return status;
}

static bool ends_in(const char *name, const char *suffix) {
    return strlen(name) >= strlen(suffix) && strcmp(name + strlen(name) - strlen(suffix), suffix) == 0;
}

typedef struct tour {
    const char *folder, *suffix;
    tw_file_visitor *visit;
    void *context;
    tw_status status;
} tour;

static bool visit_entry(void *context, const char *name) {
    tour *all = context;
    if (strspn(name, "0123456789abcdef") != TW_DIGEST_DIGITS || !ends_in(name, all->suffix)) return true;
    char path[TW_MAX_PATH];
    tw_file_info info;
    all->status = join(all->folder, "/", name, path);
    if (all->status == TW_OK && tw_examine_file(path, false, &info) && info.is_regular)
        all->status = all->visit(all->context, path, &info);
    return all->status == TW_OK;
}

tw_status tw_visit_cache(const char *suffix, tw_file_visitor *visit, void *context) {
    char folder[TW_MAX_PATH];
    TW_TRY(tw_cache_path("", folder));
    tour all = {folder, suffix, visit, context, TW_OK};
    if (tw_list_folder(folder, visit_entry, &all)) return all.status;
    return errno == ENOENT ? TW_OK : tw_fail_on_file("list", folder);
}
