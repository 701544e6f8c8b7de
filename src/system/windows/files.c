/* Files on Windows, whose calls with narrow paths take them in the program's code page. */
#include "system/files.h"

#include <io.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/utime.h>

#include "system/windows/win32.h"

/* Frees `memory` and keeps errno. */
static bool after_freeing(void *memory, bool succeeded) {
    const int cause = errno;
    free(memory);
    errno = cause;
    return succeeded;
}

char *tw_file_name(const char *path) {
    const char *name = path + strlen(path);
    while (name > path && !strchr("/\\:", name[-1])) name--;
    return (char *)name;
}

/* Opens a file or a folder to ask about it, in nobody's way. */
static HANDLE open_to_examine(const wchar_t *path, bool follows_link) {
    return CreateFileW(path, FILE_READ_ATTRIBUTES, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE,
                       NULL, OPEN_EXISTING,
                       FILE_FLAG_BACKUP_SEMANTICS | (follows_link ? 0 : FILE_FLAG_OPEN_REPARSE_POINT), NULL);
}

static bool examine(const wchar_t *path, bool follows_link, tw_file_info *info) {
    const int64_t ticks_a_second = 10000000, seconds_before_1970 = 11644473600;
    HANDLE file = open_to_examine(path, follows_link);
    if (file == INVALID_HANDLE_VALUE) return fail_as_system();
    BY_HANDLE_FILE_INFORMATION found;
    const bool knows = GetFileInformationByHandle(file, &found) || fail_as_system();
    CloseHandle(file);
    if (!knows) return false;
    const int64_t ticks =
        (int64_t)found.ftLastWriteTime.dwHighDateTime << 32 | found.ftLastWriteTime.dwLowDateTime;
    const DWORD irregular = FILE_ATTRIBUTE_DIRECTORY | (follows_link ? 0 : FILE_ATTRIBUTE_REPARSE_POINT);
    *info = (tw_file_info){.size = (int64_t)found.nFileSizeHigh << 32 | found.nFileSizeLow,
                           .modified = ticks / ticks_a_second - seconds_before_1970,
                           .is_regular = !(found.dwFileAttributes & irregular),
                           .is_private = true};
    return true;
}

bool tw_examine_file(const char *path, bool follows_link, tw_file_info *info) {
    wchar_t *wide = to_wide_path(path);
    return wide && after_freeing(wide, examine(wide, follows_link, info));
}

bool tw_remove_file(const char *path) {
    wchar_t *wide = to_wide_path(path);
    return wide && after_freeing(wide, DeleteFileW(wide) || fail_as_system());
}

void tw_touch_file(const char *path) {
    wchar_t *wide = to_wide_path(path);
    if (wide) _wutime64(wide, NULL);
    free(wide);
}

/* It has the rights of the folder above. */
void tw_make_folder(const char *path) {
    wchar_t *wide = to_wide_path(path);
    if (wide) CreateDirectoryW(wide, NULL);
    free(wide);
}

bool tw_list_folder(const char *path, bool (*visit)(void *context, const char *name), void *context) {
    char name[TW_MAX_PATH + sizeof "/*"];
    snprintf(name, sizeof name, "%s/*", path);
    wchar_t *pattern = to_wide_path(name);
    if (!pattern) return false;
    WIN32_FIND_DATAW entry;
    HANDLE listing = FindFirstFileW(pattern, &entry);
    if (!after_freeing(pattern, listing != INVALID_HANDLE_VALUE || fail_as_system())) return false;
    while ((!to_utf8(entry.cFileName, name, sizeof name) || visit(context, name)) &&
           FindNextFileW(listing, &entry)) {
    }
    FindClose(listing);
    return true;
}

int tw_open_file(const char *path, int flags, int mode) {
    wchar_t *wide = to_wide_path(path);
    if (!wide) return -1;
    const int file = _wopen(wide, flags | O_BINARY | O_NOINHERIT, mode & (S_IREAD | S_IWRITE));
    return after_freeing(wide, file >= 0) ? file : -1;
}

int tw_make_temporary(char *pattern) { return (void)pattern, errno = ENOSYS, -1; }

static unsigned at_once(size_t size) { return size < 1 << 30 ? (unsigned)size : 1 << 30; }

ssize_t tw_read_some(int file, void *bytes, size_t size) { return _read(file, bytes, at_once(size)); }
ssize_t tw_write_some(int file, const void *bytes, size_t size) { return _write(file, bytes, at_once(size)); }
bool tw_sync_file(int file) { return _commit(file) == 0; }

/* ---- Replacing ---- */

/* Some drives cannot name the file that a link leads to. A link is then refused, and not overwritten. */
static bool follow_link(const wchar_t *link, char target[TW_MAX_PATH]) {
    HANDLE file = open_to_examine(link, true);
    if (file == INVALID_HANDLE_VALUE) return fail_as_system();
    wchar_t wide[TW_MAX_PATH];
    const DWORD length = GetFinalPathNameByHandleW(file, wide, TW_MAX_PATH, 0);
    if (length >= TW_MAX_PATH) SetLastError(ERROR_FILENAME_EXCED_RANGE);
    const bool is_named =
        length && length < TW_MAX_PATH ? to_utf8(wide, target, TW_MAX_PATH) : fail_as_system();
    CloseHandle(file);
    return is_named;
}

/* The full paths of devices and pipes start with \\.\ */
static bool find_destination(const wchar_t *path, tw_destination *found) {
    found->kind = TW_STREAM, found->flags = O_WRONLY;
    if (wcsncmp(path, L"\\\\.\\", 4) == 0 && !wcsstr(path, L":\\")) return true;
    const DWORD attributes = GetFileAttributesW(path);
    found->kind = attributes == INVALID_FILE_ATTRIBUTES ? TW_NO_FILE : TW_REGULAR_FILE;
    if (found->kind == TW_NO_FILE) return fail_as_system() || errno == ENOENT;
    if (attributes & FILE_ATTRIBUTE_DIRECTORY) return errno = EISDIR, false;
    if (attributes & FILE_ATTRIBUTE_READONLY) return errno = EACCES, false;
    return !(attributes & FILE_ATTRIBUTE_REPARSE_POINT) || follow_link(path, found->path);
}

bool tw_find_destination(const char *path, tw_destination *found) {
    if (snprintf(found->path, TW_MAX_PATH, "%s", path) >= TW_MAX_PATH) return errno = ENAMETOOLONG, false;
    wchar_t *wide = to_wide_path(path);
    return wide && after_freeing(wide, find_destination(wide, found));
}

void tw_take_over_access(int file, const char *path, const char *old) {
    wchar_t *to = to_wide_path(path), *from = to_wide_path(old);
    DWORD size = 0;
    (void)file;
    if (to && from) GetFileSecurityW(from, DACL_SECURITY_INFORMATION, NULL, 0, &size);
    void *rights = size ? malloc(size) : NULL;
    if (rights && GetFileSecurityW(from, DACL_SECURITY_INFORMATION, rights, size, &size))
        SetFileSecurityW(to, DACL_SECURITY_INFORMATION, rights);
    free(rights), free(from), free(to);
}

/* An open file cannot be replaced. Scanners and other readers hold one briefly, so it is tried again. */
static bool move(const wchar_t *from, const wchar_t *to, bool syncs) {
    enum { LONGEST_PAUSE = 128 }; /* in milliseconds */
    for (DWORD pause = 1;; pause *= 2) {
        if (MoveFileExW(from, to, MOVEFILE_REPLACE_EXISTING | (syncs ? MOVEFILE_WRITE_THROUGH : 0)))
            return true;
        fail_as_system();
        if ((errno != EACCES && errno != EBUSY) || pause > LONGEST_PAUSE) return false;
        Sleep(pause);
    }
}

bool tw_rename_file(char *from, const char *to, bool syncs) {
    wchar_t *source = to_wide_path(from), *target = source ? to_wide_path(to) : NULL;
    return after_freeing(source, target && after_freeing(target, move(source, target, syncs)));
}
