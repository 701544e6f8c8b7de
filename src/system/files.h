/* Files, by paths in UTF-8. A call that returns false or -1 leaves the cause in errno. */
#pragma once
#include <fcntl.h>
#include <sys/types.h>

#include "system/system.h"

typedef struct tw_file_info {
    int64_t size;
    time_t modified;
    bool is_regular;
    bool is_private; /* it is this user's or root's, and not everyone may write it; on Windows, always */
} tw_file_info;

/* The last part of a path, which may be "". */
char *tw_file_name(const char *path);

bool tw_examine_file(const char *path, bool follows_link, tw_file_info *info);
bool tw_remove_file(const char *path);
/* Sets its date to now. */
void tw_touch_file(const char *path);
/* For this user alone. */
void tw_make_folder(const char *path);
/* Calls `visit` with the name of each entry, until it returns false. */
bool tw_list_folder(const char *path, bool (*visit)(void *context, const char *name), void *context);

/* As open(). The file is binary, and no child inherits it. */
int tw_open_file(const char *path, int flags, int mode);
/* As mkstemp(), likewise. Only if TW_HAS_SHELL. */
int tw_make_temporary(char *pattern);
/* As read() and write(), for any size. A write waits even on a descriptor that is non-blocking. */
ssize_t tw_read_some(int file, void *bytes, size_t size);
ssize_t tw_write_some(int file, const void *bytes, size_t size);
bool tw_sync_file(int file);

/* ---- Replacing a file ---- */

/* What a path leads to, past its symbolic links. */
typedef struct tw_destination {
    char path[TW_MAX_PATH];
    enum { TW_NO_FILE, TW_REGULAR_FILE, TW_STREAM, TW_OWN_DESCRIPTOR } kind;
    int flags;      /* with which a stream is opened */
    int descriptor; /* the program's own, which stays open */
} tw_destination;

/* Fails for a regular file that may not be written. */
bool tw_find_destination(const char *path, tw_destination *found);
/* Gives the open `file` at `path` the owner and rights of the one at `old`, as far as that is allowed. */
void tw_take_over_access(int file, const char *path, const char *old);
/* In one step, even if `to` exists. With `syncs`, it waits for the disk, and may cut `from` short. */
bool tw_rename_file(char *from, const char *to, bool syncs);
