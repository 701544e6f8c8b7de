/* NumPy's .npy files, versions 1 to 3. */
#pragma once
#include "array.h"

/* NumPy saves the types that it lacks, such as bf16, as nameless bytes: `type` says what those are, and is
 * otherwise TW_NONE. `x` starts zeroed, and its `host` is the caller's to free, after a failure too. */
bool npy_read(FILE *file, const char *path, tw_type type, array *x);
/* `x` is row-major. If this fails, a file that was at `path` is as it was. */
bool npy_save(const char *path, const array *x);
