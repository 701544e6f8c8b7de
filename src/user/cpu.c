#include "user/cpu.h"

#include "cpu/isa/isa.h"
#include "cpu/threads/tasks.h"
#include "gpu/host/compiler.h"
#include "system/fiber.h"
#include "user/crew.h"

enum {
    ARENA_START = 1024, /* in a workspace */
    ARENA_BYTES = 1 << 20,
    LARGEST_FRAME = TW_FIBER_STACK / 2, /* the rest is for C's library and the program's signal handlers */
    TASKS_PER_THREAD = 64,              /* so that blocks of unequal length even out */
    WORK_OF_A_THREAD = 1 << 14          /* a guess, by which a large block looks for an interrupt each time */
};

/* ---- Compiling ---- */

/* The instruction sets are named, so that machines which share a cache folder tell their entries apart. */
static void print_options(const tw_gpu *gpu, const char *command, tw_text *text) {
    (void)gpu, (void)command;
    tw_print(text, "-fno-trapping-math -Wframe-larger-than=%d", LARGEST_FRAME);
    const tw_isa *set;
    for (int level = 0; (set = tw_isa_at(level)); level++) {
        if (strcmp(set->name, "avx2") == 0) tw_print(text, " -mavx2 -mfma -mf16c");
        if (strcmp(set->name, "avx512") == 0) tw_print(text, " -mavx512f -mavx512bw -mavx512dq -mavx512vl");
    }
}

static const tw_host_compiler compiler = {"a kernel on cpu", "TILEWRIGHT_CC", "cc -O3", print_options};

static void identify(tw_gpu *gpu, tw_text *target, tw_text *version) {
    tw_host_identify(&compiler, gpu, target, version);
}

static tw_status compile(tw_gpu *gpu, const char *source, const char *entry, tw_text *binary, tw_text *log) {
    return tw_host_compile(&compiler, gpu, source, entry, binary, log);
}

static tw_status load(tw_gpu *gpu, tw_text *binary, const char *entry, tw_module *module) {
    (void)gpu;
    TW_TRY(tw_check_isa_setting());
    return tw_host_load(&compiler, binary, entry, module);
}

/* ---- Launching ---- */

/* The first fault of a launch. Messages are by thread, so the caller words it. */
typedef struct fault {
    _Atomic tw_status status;
    tw_cpu_setting setting;
    tw_divergence divergence;
} fault;

typedef struct grid {
    const tw_cpu_kernel *kernel;
    tw_cpu_setting setting;
    int64_t blocks, blocks_per_task;
    fault *fault;
} grid;

static void run_blocks(const void *context, int64_t task, char *workspace) {
    const grid *work = context;
    const int64_t first = task * work->blocks_per_task;
    tw_cpu_setting at = work->setting;
    at.arena = (unsigned char *)workspace + ARENA_START;
    int64_t rest = first;
    for (int axis = 0; axis < 3; rest /= at.counts[axis++]) at.ids[axis] = (int)(rest % at.counts[axis]);
    for (int64_t left = tw_min(work->blocks_per_task, work->blocks - first); left > 0; left--) {
        if (work->fault->status || tw_must_stop(workspace, (int64_t)at.threads * WORK_OF_A_THREAD, NULL))
            return;
        tw_divergence divergence = {0};
        const tw_status status = tw_run_block(work->kernel, &at, &divergence);
        if (status && atomic_compare_exchange_strong(&work->fault->status, &(tw_status){TW_OK}, status))
            work->fault->setting = at, work->fault->divergence = divergence;
        for (int axis = 0; axis < 3 && ++at.ids[axis] == at.counts[axis]; axis++) at.ids[axis] = 0;
    }
}

static tw_status report(const fault *found) {
    static const char *const places[] = {[TW_AT_PLANE] = "waits for its plane",
                                         [TW_AT_BLOCK] = "waits in sync_block",
                                         [TW_AT_END] = "has returned"};
    if (found->status == TW_ERR_NO_MEMORY)
        return tw_check_allocation(NULL, "the stacks of a block's threads");
    const tw_divergence *both = &found->divergence;
    const int *block = found->setting.ids;
    return tw_fail(
        TW_ERR_DEVICE,
        "divergence: in block %d, %d, %d, thread %d %s while thread %d %s; all must come to the same "
        "barriers and shuffles",
        block[0], block[1], block[2], both->threads[1], places[both->places[1]], both->threads[0],
        places[both->places[0]]);
}

static tw_status launch(tw_gpu *gpu, void *function, const tw_launch_shape *shape,
                        const tw_arguments *arguments, void *stream) {
    (void)gpu, (void)stream;
    int threads;
    TW_TRY(tw_threads_in_use(&threads));
    fault found = {0};
    grid work = {function,
                 {.threads = shape->threads, .arguments = arguments->values},
                 .blocks = tw_product(3, shape->blocks),
                 .fault = &found};
    for (int axis = 0; axis < 3; axis++) work.setting.counts[axis] = (int)shape->blocks[axis];
    work.blocks_per_task = tw_ceil_div(work.blocks, (int64_t)threads * TASKS_PER_THREAD);
    TW_TRY(tw_run_tasks(threads, (work.blocks - 1) / work.blocks_per_task + 1, run_blocks, &work));
    return found.status ? report(&found) : TW_OK;
}

static const tw_driver driver = {.dialect = "cpu",
                                 .variable_bytes = LARGEST_FRAME,
                                 .identify = identify,
                                 .compile = compile,
                                 .load = load,
                                 .launch = launch};

tw_gpu tw_cpu_for_kernels = {.device.name = "cpu",
                             .driver = &driver,
                             .chip = {.max_threads = TW_MOST_BLOCK_THREADS,
                                      .shared_per_block = ARENA_BYTES,
                                      .argument_bytes = INT32_MAX,
                                      .has_f64 = true,
                                      .has_shuffles = true,
                                      .is_cpu = true,
                                      TW_ASSUMED_CHIP}};
