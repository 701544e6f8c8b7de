#include "gpu/cuda/nvrtc.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "gpu/cuda/context.h"

typedef struct nvrtc {
    struct nvrtc_api {
        TW_NVRTC_FUNCTIONS(TW_SYMBOL_POINTER)
    } api;
    int major, minor;
    int archs[64], arch_count; /* no architectures until it is open */
} nvrtc;

/* The warnings left out are of the unused variables and dead code that any one blueprint leaves. */
#define OPTIONS "-std=c++20", "-default-device", "-diag-suppress=111,128,177,550", "--ptxas-options=-v"

enum { ARCH_OPTION_BYTES = 32 };

/* Only sm_90a has wgmma, and no later chip runs its code. */
static const char *arch_option(int arch, bool to_ptx, char option[ARCH_OPTION_BYTES]) {
    snprintf(option, ARCH_OPTION_BYTES, "-arch=%s_%d%s", to_ptx ? "compute" : "sm", arch,
             arch == 90 && !to_ptx ? "a" : "");
    return option;
}

/* NVRTC opens this companion by its bare name, which fails off the loader's path unless it is open. */
static void open_builtins(const nvrtc *compiler, void *library) {
    char folder[TW_MAX_PATH], path[TW_MAX_PATH + 64];
    if (!tw_library_folder(library, folder)) return;
    snprintf(path, sizeof path, "%s/" TW_NVRTC_BUILTINS, folder, compiler->major, compiler->minor);
    dlopen(path, RTLD_NOW);
}

static void open_compiler(nvrtc *compiler, int major) {
    void *library = tw_open_nvrtc(major);
    const struct nvrtc_api *api = &compiler->api;
    int count = 0;
    if (!library || tw_find_symbols(library, TW_NVRTC_FUNCTIONS(TW_SYMBOL_NAME), &compiler->api) ||
        api->nvrtcVersion(&compiler->major, &compiler->minor) || api->nvrtcGetNumSupportedArchs(&count) ||
        count > (int)TW_COUNT(compiler->archs) || api->nvrtcGetSupportedArchs(compiler->archs))
        return;
    open_builtins(compiler, library);
    compiler->arch_count = count;
}

static int arch_of(const tw_gpu *gpu) { return ((const tw_cuda_gpu *)gpu)->arch; }

/* A driver runs cubins of its own major version or older. */
static int newest_for(const tw_gpu *gpu) {
    return (int)tw_min(((const tw_cuda_gpu *)gpu)->driver_version / 1000, TW_NEWEST_NVRTC);
}

/* The chip's own architecture, if the compiler knows it. Or else the latest before it that began a
 * generation, whose PTX the driver compiles for any later chip. Or else 0. */
static int target_for(const nvrtc *compiler, int arch) {
    int target = 0;
    for (int i = 0; i < compiler->arch_count; i++) {
        const int known = compiler->archs[i];
        if (known > target && (known == arch || (known < arch && known % 10 == 0 && known >= 90)))
            target = known;
    }
    return target;
}

/* One that is missing is sought again each time: a package may have been imported or installed since. */
static const nvrtc *find_compiler(const tw_gpu *gpu) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static nvrtc compilers[TW_NEWEST_NVRTC - TW_OLDEST_NVRTC + 1];
    const nvrtc *found = NULL;
    int best = 0;
    pthread_mutex_lock(&lock);
    for (int major = newest_for(gpu); major >= TW_OLDEST_NVRTC && best != arch_of(gpu); major--) {
        nvrtc *compiler = &compilers[major - TW_OLDEST_NVRTC];
        if (!compiler->arch_count) open_compiler(compiler, major);
        const int target = target_for(compiler, arch_of(gpu));
        if (target > best) found = compiler, best = target;
    }
    pthread_mutex_unlock(&lock);
    return found;
}

static tw_status report_missing(const tw_gpu *gpu) {
    const char *folder = tw_setting("TILEWRIGHT_NVRTC_DIR");
    const bool chosen = folder != NULL, any = newest_for(gpu) == TW_NEWEST_NVRTC;
    return tw_fail(
        TW_ERR_NO_DEVICE,
        "a kernel is not in the cache, and no NVRTC %s that knows sm_%d was found%s%s: `pip install %s`, "
        "or install the CUDA toolkit, or set TILEWRIGHT_NVRTC_DIR to the folder that holds " TW_NVRTC_LIBRARY,
        any ? "12 or 13" : "12 (this driver is too old for 13)", arch_of(gpu), chosen ? " in " : "",
        chosen ? folder : "", any ? "nvidia-cuda-nvrtc" : "nvidia-cuda-nvrtc-cu12", newest_for(gpu));
}

void tw_nvrtc_identify(tw_gpu *gpu, tw_text *target, tw_text *compiler) {
    /* The compiler's version decides on PTX. */
    const char *options[] = {arch_option(arch_of(gpu), false, (char[ARCH_OPTION_BYTES]){0}), OPTIONS};
    for (size_t i = 0; i < TW_COUNT(options); i++) tw_print(target, "%s ", options[i]);
    const nvrtc *found = find_compiler(gpu);
    if (found) tw_print(compiler, "NVRTC %d.%d", found->major, found->minor);
}

/* Appends one of a program's products. */
static nvrtcResult fetch(nvrtcProgram program, nvrtcResult (*get_size)(nvrtcProgram, size_t *),
                         nvrtcResult (*get)(nvrtcProgram, char *), tw_text *text) {
    size_t size = 0;
    const nvrtcResult result = get_size(program, &size);
    if (result) return result;
    char *bytes = tw_extend(text, size);
    return bytes ? get(program, bytes) : TW_NVRTC_OUT_OF_MEMORY;
}

tw_status tw_nvrtc_compile(tw_gpu *gpu, const char *source, const char *entry, tw_text *binary,
                           tw_text *log) {
    (void)entry;
    const nvrtc *compiler = find_compiler(gpu);
    if (!compiler) return report_missing(gpu);
    const struct nvrtc_api *api = &compiler->api;
    const int target = target_for(compiler, arch_of(gpu));
    const bool to_ptx = target != arch_of(gpu);
    const char *options[] = {arch_option(target, to_ptx, (char[ARCH_OPTION_BYTES]){0}), OPTIONS};
    nvrtcProgram program;
    nvrtcResult result = api->nvrtcCreateProgram(&program, source, "kernel", 0, NULL, NULL);
    if (!result) {
        result = api->nvrtcCompileProgram(program, TW_COUNT(options), options);
        if (!fetch(program, api->nvrtcGetProgramLogSize, api->nvrtcGetProgramLog, log))
            log->size = strlen(log->data);
        if (!result)
            result = to_ptx ? fetch(program, api->nvrtcGetPTXSize, api->nvrtcGetPTX, binary)
                            : fetch(program, api->nvrtcGetCUBINSize, api->nvrtcGetCUBIN, binary);
        api->nvrtcDestroyProgram(&program);
    }
    if (!result) return TW_OK;
    return tw_fail(result == TW_NVRTC_OUT_OF_MEMORY ? TW_ERR_NO_MEMORY : TW_ERR_COMPILE,
                   "NVRTC %d.%d failed: %s", compiler->major, compiler->minor,
                   api->nvrtcGetErrorString(result));
}
