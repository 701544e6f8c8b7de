/* The host's side of kernels/recode.c. */
#include "gpu/module.h"
#include "recode.h"

tw_status tw_gpu_recode(tw_device *device, const tw_recoding *job, void *from, void *to, void *stream) {
    enum { THREADS = 64, MOST_BLOCKS = 1 << 20 };
    tw_gpu *gpu = (tw_gpu *)device;
    const tw_module *module;
    TW_TRY(tw_get_module(gpu, "#define THREADS 64\n#include \"recode.c\"\n", "recode", &module));
    const tw_launch_shape shape = {
        .blocks = {tw_min(tw_ceil_div(count_items(job), THREADS), MOST_BLOCKS), 1, 1}, .threads = THREADS};
    const tw_argument arguments[] = {
        {job, sizeof *job, false}, {&from, sizeof from, true}, {&to, sizeof to, true}};
    return gpu->driver->launch(gpu, module->function, &shape, arguments, TW_COUNT(arguments), stream);
}

bool tw_gpu_prefers_tiles(const tw_device *device) { return ((const tw_gpu *)device)->chip.arch == 90; }
