/* Between the system's ways and C's: text in UTF-16, and codes of errors. */
#pragma once
#define WIN32_LEAN_AND_MEAN
#include <errno.h>
#include <stdbool.h>
#include <stdlib.h>
#include <windows.h>

/* Sets errno from GetLastError(), and returns false. */
static inline bool fail_as_system(void) {
    static const struct {
        DWORD code;
        int cause;
    } known[] = {{ERROR_FILE_NOT_FOUND, ENOENT},
                 {ERROR_PATH_NOT_FOUND, ENOENT},
                 {ERROR_INVALID_DRIVE, ENOENT},
                 {ERROR_DIRECTORY, ENOTDIR},
                 {ERROR_INVALID_NAME, EINVAL},
                 {ERROR_ACCESS_DENIED, EACCES},
                 {ERROR_SHARING_VIOLATION, EBUSY},
                 {ERROR_USER_MAPPED_FILE, EBUSY},
                 {ERROR_DISK_FULL, ENOSPC},
                 {ERROR_NOT_ENOUGH_MEMORY, ENOMEM},
                 {ERROR_COMMITMENT_LIMIT, ENOMEM},
                 {ERROR_NO_UNICODE_TRANSLATION, EILSEQ},
                 {ERROR_FILENAME_EXCED_RANGE, ENAMETOOLONG},
                 {ERROR_INSUFFICIENT_BUFFER, ENAMETOOLONG}};
    const DWORD code = GetLastError();
    int cause = EIO;
    for (size_t i = 0; i < ARRAYSIZE(known); i++)
        if (known[i].code == code) cause = known[i].cause;
    errno = cause;
    return false;
}

/* For the caller to free. NULL after a failure, with errno set. */
static inline wchar_t *to_wide(const char *text) {
    const int count = MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, text, -1, NULL, 0);
    if (!count) return fail_as_system(), NULL;
    wchar_t *wide = malloc(count * sizeof *wide);
    if (wide) MultiByteToWideChar(CP_UTF8, 0, text, -1, wide, count);
    if (!wide) errno = ENOMEM;
    return wide;
}

static inline bool to_utf8(const wchar_t *wide, char *text, int capacity) {
    return WideCharToMultiByte(CP_UTF8, WC_ERR_INVALID_CHARS, wide, -1, text, capacity, NULL, NULL) ||
           fail_as_system();
}

/* The same as to_wide() for a path, which becomes absolute. Only a path that starts with \\?\ may be long. */
static inline wchar_t *to_wide_path(const char *path) {
    enum { ROOM = 6, LONGEST_PLAIN = MAX_PATH - 13 }; /* a folder's must leave room for a short name */
    if (!*path) return errno = ENOENT, NULL;
    wchar_t *given = to_wide(path);
    if (!given) return NULL;
    const DWORD count = GetFullPathNameW(given, 0, NULL, NULL);
    wchar_t *memory = count ? calloc(ROOM + count, sizeof *memory) : NULL;
    const DWORD length = memory ? GetFullPathNameW(given, count, memory, NULL) : 0;
    free(given);
    if (!length || length >= count) return free(memory), errno = count && !memory ? ENOMEM : EINVAL, NULL;
    const bool is_share = memory[0] == L'\\';
    if (length <= LONGEST_PLAIN || (is_share && (memory[2] == L'?' || memory[2] == L'.'))) return memory;
    const wchar_t *prefix = is_share ? L"\\\\?\\UNC" : L"\\\\?\\";
    memmove(memory + wcslen(prefix), memory + is_share, (length + 1 - is_share) * sizeof *memory);
    return memcpy(memory, prefix, wcslen(prefix) * sizeof *memory);
}
