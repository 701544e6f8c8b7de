#include "gpu/launch.h"

#include <stdlib.h>

static tw_status spill(const tw_gpu *gpu, size_t bytes, tw_text *text) {
    if (!gpu->driver->can_spill)
        return tw_fail(TW_ERR_UNSUPPORTED,
                       "the kernel's arguments take %zu bytes, and the driver of %s allows %d: "
                       "pass fewer inputs, or install a later driver",
                       bytes, gpu->device.name, gpu->chip.argument_bytes);
    char *rest = text->data;
    *text = tw_format("#define SPILLS\n%s", rest);
    free(rest);
    return tw_text_status(text);
}

tw_status tw_compile_text(tw_gpu *gpu, tw_text *text, const char *entry, size_t argument_bytes,
                          tw_launch_shape *shape, const tw_module **module) {
    shape->spills = argument_bytes > (size_t)gpu->chip.argument_bytes;
    tw_status status = tw_text_status(text);
    if (status == TW_OK && shape->spills) status = spill(gpu, argument_bytes, text);
    if (status == TW_OK) status = tw_get_module(gpu, text->data, entry, module);
    free(text->data);
    *text = (tw_text){0};
    return status;
}

tw_status tw_compile_file(tw_gpu *gpu, tw_text *defines, const char *file, size_t argument_bytes,
                          tw_launch_shape *shape, const tw_module **module) {
    const char *slash = strrchr(file, '/');
    tw_print(defines, "#define PLANE_SIZE %d\n#include \"%s.c\"\n", gpu->chip.plane_size, file);
    return tw_compile_text(gpu, defines, slash ? slash + 1 : file, argument_bytes, shape, module);
}

/* Some drivers run larger blocks than they admit to, so a kernel's limit only explains a failure. */
tw_status tw_launch(tw_gpu *gpu, const tw_module *module, const tw_launch_shape *shape,
                    const tw_arguments *arguments, void *stream) {
    if (!tw_has_blocks(shape)) return TW_OK;
    tw_launch_shape whole = *shape;
    if (module->shared_bytes) whole.shared_bytes = module->shared_bytes;
    const tw_status status = gpu->driver->launch(gpu, module->function, &whole, arguments, stream);
    if (status != TW_ERR_DEVICE || shape->threads <= module->max_threads) return status;
    return tw_fail(TW_ERR_UNSUPPORTED, "a block has %d threads, and %s allows this kernel %d: %s",
                   shape->threads, gpu->device.name, module->max_threads, tw_last_error());
}
