/* The host's side of kernels/recode.c. */
#include "gpu/pass.h"
#include "gpu/planner/ops.h"
#include "shared/recode.h"

enum { MOST_THREADS = 64, MOST_BLOCKS = 1 << 20 };

static tw_status compile(tw_gpu *gpu, const tw_recoding *job, tw_launch_shape *shape,
                         const tw_module **module) {
    tw_text text = tw_format("#define THREADS %d\n", shape->threads);
    tw_define_codebooks(&text, job->scheme, job->scheme);
    if (gpu->driver->wants_constants) {
        tw_define_CODE(&text, "JOB_SCHEME", tw_scheme_code(&job->scheme));
        tw_define_NUMBER(&text, "PLAIN_TYPE", job->plain_type);
        tw_define_NUMBER(&text, "SOURCE_ORDER", job->source_order);
    }
    return tw_compile_file(gpu, &text, "recode", sizeof *job + 2 * sizeof(void *), shape, module);
}

tw_status tw_gpu_recode(tw_device *device, const tw_recoding *job, void *from, void *to, void *stream) {
    tw_gpu *gpu = (tw_gpu *)device;
    const tw_module *module;
    tw_launch_shape shape = {.blocks = {1, 1, 1},
                             .threads = (int)tw_min(MOST_THREADS, gpu->chip.max_threads)};
    TW_TRY(compile(gpu, job, &shape, &module));
    while (module->max_threads < shape.threads) {
        shape.threads = module->max_threads;
        TW_TRY(compile(gpu, job, &shape, &module));
    }
    shape.blocks[0] = tw_min(tw_ceil_div(count_items(job), shape.threads), MOST_BLOCKS);
    tw_arguments arguments;
    tw_start_arguments(&arguments, job, sizeof *job);
    tw_add_buffer(&arguments, &from);
    tw_add_buffer(&arguments, &to);
    return tw_launch(gpu, module, &shape, &arguments, stream);
}

bool tw_gpu_prefers_tiles(const tw_device *device) {
    return tw_unit_rate(&((const tw_gpu *)device)->chip, TW_WGMMA, TW_F16) > 0;
}
