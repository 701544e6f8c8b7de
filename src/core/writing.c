/* Writing a whole file, so that a failure leaves the earlier one as it was. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "core/files.h"

/* A static function that returns false or -1 leaves the cause in errno. */

typedef struct contents {
    const void *parts[2];
    size_t sizes[2];
} contents;

static bool write_contents(int file, const contents *all) {
    for (size_t part = 0; part < TW_COUNT(all->parts); part++)
        for (size_t done = 0; done < all->sizes[part];) {
            const ssize_t written =
                tw_write_some(file, (const char *)all->parts[part] + done, all->sizes[part] - done);
            if (written < 0 && errno != EINTR) return false;
            if (written > 0) done += (size_t)written;
            if (done < all->sizes[part] && tw_is_stopped_by_signal()) return false;
        }
    return true;
}

static bool close_after(int file, bool succeeded) {
    const int cause = errno;
    if (close(file) != 0 && succeeded) return false;
    errno = cause;
    return succeeded;
}

/* ---- Replacing a regular file ---- */

/* Makes `path`.XXXXXX.part. Unlike mkstemp(), it lets the umask and the folder decide the mode. */
static int create_partial(const char *path, int mode, char partial[TW_MAX_PATH]) {
    enum { LONGEST_STEM = 200 }; /* which leaves room in a name for the rest */
    const int name = (int)(tw_file_name(path) - path);
    int stem = (int)tw_min((int64_t)strlen(path), name + LONGEST_STEM);
    while (stem > name && (path[stem] & 0xc0) == 0x80) stem--; /* some systems refuse part of a character */
    for (;;) {
        struct timespec now;
        clock_gettime(CLOCK_MONOTONIC, &now);
        const long tag = (now.tv_nsec + getpid()) & 0xffffff;
        if (snprintf(partial, TW_MAX_PATH, "%.*s.%06lx%s", stem, path, tag, TW_PARTIAL_SUFFIX) >=
            TW_MAX_PATH) {
            errno = ENAMETOOLONG;
            return -1;
        }
        const int file = tw_open_file(partial, O_WRONLY | O_CREAT | O_EXCL, mode);
        if (file >= 0 || errno != EEXIST) return file;
    }
}

/* The new file has the old one's owner and rights if it `inherits`, and otherwise `mode` less the umask. */
static bool replace(const char *path, const contents *all, bool inherits, int mode, bool syncs) {
    char partial[TW_MAX_PATH];
    const int file = create_partial(path, inherits ? 0600 : mode, partial);
    if (file < 0) return false;
    if (inherits) tw_take_over_access(file, partial, path);
    if (close_after(file, write_contents(file, all) && (!syncs || tw_sync_file(file))) &&
        tw_rename_file(partial, path, syncs))
        return true;
    const int cause = errno;
    tw_remove_file(partial);
    errno = cause;
    return false;
}

static bool write_file(const char *path, const contents *all) {
    tw_destination to;
    if (!tw_find_destination(path, &to)) return false;
    if (to.kind == TW_OWN_DESCRIPTOR) return write_contents(to.descriptor, all);
    if (to.kind != TW_STREAM) return replace(to.path, all, to.kind == TW_REGULAR_FILE, 0666, true);
    const int file = tw_open(to.path, to.flags);
    return file >= 0 && close_after(file, write_contents(file, all));
}

/* ---- The calls ---- */

tw_status tw_write_file(const char *path, const void *header, size_t header_size, const void *data,
                        size_t size) {
    TW_TRY(tw_require("path", path));
    if (header_size) TW_TRY(tw_require("header", header));
    if (size) TW_TRY(tw_require("data", data));
    const contents all = {{header, data}, {header_size, size}};
    return write_file(path, &all) ? TW_OK : tw_fail_on_file("write", path);
}

/* A failure shows when the file is opened. */
static void make_folders_above(const char *file) {
    char path[TW_MAX_PATH];
    snprintf(path, sizeof path, "%s", file);
    for (char *end = path + 1; *(end += strcspn(end, TW_SEPARATORS)); end++) {
        const char separator = *end;
        *end = 0;
        tw_make_folder(path);
        *end = separator;
    }
}

/* The cache's files have checksums and can be made again, so they are not worth a wait for the disk. */
tw_status tw_publish_file(const char *path, const void *bytes, size_t size) {
    make_folders_above(path);
    return replace(path, &(contents){{bytes}, {size}}, false, 0600, false) ? TW_OK
                                                                           : tw_fail_on_file("write", path);
}
