/* The front end for users' kernels on every device. It parses one against the language's declarations, and
 * prints it again for the device's own compiler:
 *
 * - without macros, so that a user's constants touch nothing of the library's;
 * - with TW_USERS_PREFIX before each name of the user's, so that it clashes with nothing;
 * - with TW_EXTENT() round each array's size, for kernels/user/extents.h;
 * - with the library's name for each of the language's, which may depend on the arguments' types;
 * - if any of those takes shared memory of its own, with `tw_room` as every function's first parameter. */
#pragma once
#include "core/text.h"

#define TW_USERS_PREFIX "tw_my_"

typedef struct tw_checked {
    tw_text includes, code; /* the caller frees both */
    bool takes_room;
    tw_type tile_type; /* TW_NONE unless it uses tiles */
} tw_checked;

/* `source` is kernels/user/names.h and then the kernel. Errors are as for tw_translate(). Unless
 * `variable_bytes` is 0, all the kernel's variables together must fit it. */
tw_status tw_check_kernel(const char *source, bool has_f64, int variable_bytes, tw_checked *checked,
                          tw_text *log);
