#include "core/sizes.h"

tw_status tw_adopt_resized(const char *name, const void *theirs, size_t their_size, void *ours, size_t size) {
    if (their_size == 0)
        return tw_fail(TW_ERR_ARGUMENT, "sizes does not give the size of %s; pass tw_header_sizes()", name);
    for (size_t i = size; i < their_size; i++)
        if (((const char *)theirs)[i])
            return tw_fail(TW_ERR_UNSUPPORTED,
                           "%s sets a field (at byte %zu) that tilewright %s lacks; install a later release",
                           name, i, TW_VERSION);
    memset(ours, 0, size);
    memcpy(ours, theirs, their_size < size ? their_size : size);
    return TW_OK;
}
