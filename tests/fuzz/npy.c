/* Whatever the bytes, the .npy reader either says why not, or gives an array that lies inside them. */
#include <stdlib.h>

#include "../../cli/npy.h"

static int complaints;

void complain(const char *format, ...) {
    (void)format;
    complaints++;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    FILE *file = fmemopen((void *)data, size, "rb");
    if (!file) return 0;
    array x = {0};
    complaints = 0;
    const bool read = npy_read(file, "fuzz.npy", size % 4 ? TW_NONE : TW_BF16, &x);
    if (complaints != !read) abort();
    if (read) {
        size_t last = 0;
        for (int i = 0; i < x.tensor.rank; i++) last += (size_t)(x.shape[i] - 1) * (size_t)x.strides[i];
        if (x.size > size || (x.size && (last + 1) * tw_type_size(x.tensor.type) != x.size)) abort();
    }
    release_host(&x);
    fclose(file);
    return 0;
}
