/* The cache folder, which holds compiled kernels and tuning results, and whole-file reads and writes. */
#pragma once
#include "core/text.h"
#include "system/files.h"

/* The failure that errno describes, which is left as it is. `action` is a verb, such as "read". */
tw_status tw_fail_on_file(const char *action, const char *path);

/* A pipe can keep a call waiting for ever. After a system call that a signal may have cut short, this asks
 * the program whether to give up. It sets errno to EINTR. */
bool tw_is_stopped_by_signal(void);
/* open(), for a file that exists, tried again after a signal unless the program gives up. */
int tw_open(const char *path, int flags);

/* The path of `name` in the cache folder, or of the folder if `name` is "". The folder is
 * TILEWRIGHT_CACHE_DIR, or else tilewright/ in XDG_CACHE_HOME or the system's place for caches. TW_ERR_FILE
 * if there is none, or if it is not private: it belongs to neither this user nor root, or everyone may write
 * in it. Creates nothing. */
tw_status tw_cache_path(const char *name, char path[TW_MAX_PATH]);

/* Appends a file to `contents`. A file that does not exist is TW_OK, and leaves `contents->data`
 * as it was. */
tw_status tw_read_file(const char *path, tw_text *contents);

/* Replaces a cache file in one step, so that readers find the old one or the new, whole. Missing folders are
 * made, for this user alone. A process killed on the way leaves a file named `path`.XXXXXX.part. */
tw_status tw_publish_file(const char *path, const void *bytes, size_t size);

/* Calls `visit` for each regular file in the cache folder whose name starts with a digest and ends in
 * `suffix`, until one call fails. The user may keep other files there. */
typedef tw_status tw_file_visitor(void *context, const char *path, const tw_file_info *info);
tw_status tw_visit_cache(const char *suffix, tw_file_visitor *visit, void *context);

/* How the names of the cache's files end. */
#define TW_KERNEL_SUFFIX ".kernel"
#define TW_TUNING_SUFFIX ".tuning"
#define TW_PARTIAL_SUFFIX ".part"
