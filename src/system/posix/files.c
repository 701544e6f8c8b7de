/* Files on Linux and macOS. */
#include "system/files.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

char *tw_file_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return (char *)(slash ? slash + 1 : path);
}

bool tw_examine_file(const char *path, bool follows_link, tw_file_info *info) {
    struct stat found;
    if ((follows_link ? stat(path, &found) : lstat(path, &found)) != 0) return false;
    const bool is_owned = found.st_uid == geteuid() || found.st_uid == 0;
    *info = (tw_file_info){found.st_size, found.st_mtime, S_ISREG(found.st_mode),
                           is_owned && !(found.st_mode & S_IWOTH)};
    return true;
}

bool tw_remove_file(const char *path) { return unlink(path) == 0; }
void tw_touch_file(const char *path) { utimensat(AT_FDCWD, path, NULL, 0); }
void tw_make_folder(const char *path) { mkdir(path, 0700); }

bool tw_list_folder(const char *path, bool (*visit)(void *context, const char *name), void *context) {
    DIR *listing = opendir(path);
    if (!listing) return false;
    for (const struct dirent *entry; (entry = readdir(listing)) && visit(context, entry->d_name);) {
    }
    closedir(listing);
    return true;
}

int tw_open_file(const char *path, int flags, int mode) {
    return open(path, flags | O_CLOEXEC | O_NOCTTY, mode);
}

int tw_make_temporary(char *pattern) { return mkostemp(pattern, O_CLOEXEC); }

/* macOS refuses more. */
static size_t at_once(size_t size) { return size < INT_MAX ? size : INT_MAX; }

ssize_t tw_read_some(int file, void *bytes, size_t size) { return read(file, bytes, at_once(size)); }

/* A descriptor that the program was handed may be non-blocking, and is shared, so it must stay so. */
ssize_t tw_write_some(int file, const void *bytes, size_t size) {
    for (;;) {
        const ssize_t written = write(file, bytes, at_once(size));
        if (written >= 0 || errno != EAGAIN) return written;
        if (poll(&(struct pollfd){.fd = file, .events = POLLOUT}, 1, -1) < 0) return -1;
    }
}

bool tw_sync_file(int file) {
#ifdef F_FULLFSYNC /* on macOS, fsync() does not wait for the drive; not every file system has this */
    if (fcntl(file, F_FULLFSYNC) == 0) return true;
#endif
    return fsync(file) == 0;
}

/* ---- What a path leads to ---- */

static bool fail_with(int cause) {
    errno = cause;
    return false;
}

/* /dev/stdout and /dev/fd/3 lead to such entries, which stand for files that are already open. */
static bool is_descriptor_entry(const struct stat *entry, const char *path) {
#ifdef __APPLE__
    return (void)entry, strncmp(path, "/dev/fd/", strlen("/dev/fd/")) == 0;
#else
    struct stat descriptors;
    (void)path;
    return S_ISLNK(entry->st_mode) && stat("/proc/self/fd", &descriptors) == 0 &&
           entry->st_dev == descriptors.st_dev;
#endif
}

/* Follows symbolic links until `path` is a descriptor's entry, is no link, or does not exist. */
static bool follow_links(char path[TW_MAX_PATH], bool *is_descriptor) {
    enum { MOST_LINKS = 40 };
    struct stat entry;
    for (int links = 0; lstat(path, &entry) == 0; links++) {
        *is_descriptor = is_descriptor_entry(&entry, path);
        if (*is_descriptor || !S_ISLNK(entry.st_mode)) break;
        if (links == MOST_LINKS) return fail_with(ELOOP);
        char target[TW_MAX_PATH];
        const ssize_t length = readlink(path, target, sizeof target);
        if (length < 0) return false;
        char *to = *target == '/' ? path : tw_file_name(path);
        if (to - path + length >= TW_MAX_PATH) return fail_with(ENAMETOOLONG);
        memcpy(to, target, (size_t)length);
        to[length] = 0;
    }
    return true;
}

/* Opening one of our own descriptors anew would lose its position, and cannot be done for a socket. */
static void describe_stream(const struct stat *info, bool is_descriptor, tw_destination *stream) {
    struct stat own;
    stream->descriptor = is_descriptor ? (int)strtol(tw_file_name(stream->path), NULL, 10) : -1;
    const bool is_own =
        fstat(stream->descriptor, &own) == 0 && own.st_dev == info->st_dev && own.st_ino == info->st_ino;
    stream->kind = is_own ? TW_OWN_DESCRIPTOR : TW_STREAM;
    stream->flags = O_WRONLY | (S_ISREG(info->st_mode) ? O_APPEND : 0);
}

bool tw_find_destination(const char *path, tw_destination *found) {
    bool is_descriptor = false;
    struct stat info;
    if (snprintf(found->path, TW_MAX_PATH, "%s", path) >= TW_MAX_PATH) return fail_with(ENAMETOOLONG);
    /* The system's own rules on following links come first. */
    const bool exists = stat(path, &info) == 0;
    if ((!exists && errno != ENOENT) || !follow_links(found->path, &is_descriptor)) return false;
    found->kind = exists ? TW_REGULAR_FILE : TW_NO_FILE;
    if (exists && (is_descriptor || !S_ISREG(info.st_mode))) describe_stream(&info, is_descriptor, found);
    return found->kind != TW_REGULAR_FILE || faccessat(AT_FDCWD, found->path, W_OK, AT_EACCESS) == 0;
}

/* ---- Replacing ---- */

/* Only root may give a file away, and some file systems have no modes, so these may fail. A group that the
 * file cannot keep does not pass its rights on to another. */
void tw_take_over_access(int file, const char *path, const char *old) {
    struct stat was;
    (void)path;
    if (stat(old, &was) != 0) return;
    const bool keeps_group = fchown(file, was.st_uid, was.st_gid) == 0 || fchown(file, -1, was.st_gid) == 0;
    const mode_t others = was.st_mode & S_IRWXO;
    fchmod(file, keeps_group ? was.st_mode & 0777 : (was.st_mode & S_IRWXU) | others << 3 | others);
}

/* Makes a rename last. It has been done either way, and some file systems cannot sync a folder. */
static void sync_folder_of(char *path) {
    *tw_file_name(path) = 0;
    const int folder = open(*path ? path : ".", O_RDONLY | O_CLOEXEC);
    if (folder < 0) return;
    fsync(folder);
    close(folder);
}

bool tw_rename_file(char *from, const char *to, bool syncs) {
    if (rename(from, to) != 0) return false;
    if (syncs) sync_folder_of(from);
    return true;
}
