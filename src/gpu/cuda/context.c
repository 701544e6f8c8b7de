#include "gpu/cuda/context.h"

#include "core/stack.h"

tw_cuda_api tw_cu;

tw_status tw_cuda_check(CUresult result, const char *function) {
    if (!result) return TW_OK;
    const char *meaning = NULL;
    tw_cu.cuGetErrorString(result, &meaning);
    return tw_fail(result == CUDA_ERROR_OUT_OF_MEMORY ? TW_ERR_NO_MEMORY : TW_ERR_DEVICE,
                   "CUDA's %s failed with error %u: %s", function, result, meaning ? meaning : "unknown");
}

static tw_status open_driver(void) {
    static const char advice[] = "install NVIDIA's driver, release 525 or later";
    void *library = dlopen(TW_CUDA_LIBRARY, RTLD_NOW);
    if (!library) return tw_fail(TW_ERR_NO_DEVICE, "there is no CUDA driver (%s): %s", dlerror(), advice);
    const char *missing = tw_find_symbols(library, TW_CUDA_FUNCTIONS(TW_SYMBOL_NAME), &tw_cu);
    if (missing)
        return tw_fail(TW_ERR_NO_DEVICE, "the CUDA driver is too old to have %s: %s", missing, advice);

    const CUresult result = tw_cu.cuInit(0);
    if (result == CUDA_ERROR_STUB_LIBRARY)
        return tw_fail(TW_ERR_NO_DEVICE,
                       "libcuda.so.1 is the toolkit's stub, which only serves linking: %s, "
                       "and keep the stubs folder out of LD_LIBRARY_PATH",
                       advice);
    if (result == CUDA_ERROR_NO_DEVICE)
        return tw_fail(TW_ERR_NO_DEVICE,
                       "the CUDA driver sees no GPU: check nvidia-smi and CUDA_VISIBLE_DEVICES");
    return tw_cuda_check(result, "cuInit");
}

tw_vendor tw_cuda_vendor = {.name = "CUDA", .start = open_driver};

typedef struct retaining {
    tw_cuda_gpu *cuda;
    CUresult result;
} retaining;

/* Threads that race here get the same context, which is never released. */
static tw_status retain(void *context) {
    retaining *call = context;
    CUcontext primary;
    call->result = tw_cu.cuDevicePrimaryCtxRetain(&primary, call->cuda->handle);
    if (!call->result) call->cuda->context = primary;
    return TW_OK;
}

static CUresult retain_context(tw_cuda_gpu *cuda) {
    retaining call = {cuda, CUDA_ERROR_OUT_OF_MEMORY};
    (void)tw_on_own_stack(retain, &call);
    return call.result;
}

static _Thread_local const tw_cuda_gpu *visited;

CUresult tw_cuda_enter(tw_cuda_gpu *cuda, tw_cuda_visit *visit) {
    *visit = (tw_cuda_visit){.outer = visited, .capture_mode = CU_STREAM_CAPTURE_MODE_RELAXED};
    if (visited == cuda) return 0;
    if (cuda->is_offline || tw_is_inherited(&tw_cuda_vendor)) return CUDA_ERROR_NO_DEVICE;
    CUresult result = cuda->context ? 0 : retain_context(cuda);
    CUcontext own = cuda->context, current = NULL;
    if (!result) result = tw_cu.cuCtxGetCurrent(&current);
    if (!result && current != own) result = tw_cu.cuCtxPushCurrent_v2(own);
    if (result) return result;
    visit->entered = true;
    visit->pushed = current != own;
    tw_cu.cuThreadExchangeStreamCaptureMode(&visit->capture_mode);
    visited = cuda;
    return 0;
}

void tw_cuda_leave(tw_cuda_visit *visit) {
    if (!visit->entered) return;
    visited = visit->outer;
    tw_cu.cuThreadExchangeStreamCaptureMode(&visit->capture_mode);
    if (visit->pushed) tw_cu.cuCtxPopCurrent_v2(&(CUcontext){0});
}

tw_status tw_cuda_enter_or_fail(tw_cuda_gpu *cuda, tw_cuda_visit *visit) {
    const CUresult result = tw_cuda_enter(cuda, visit);
    if (!result) return TW_OK;
    if (cuda->is_offline)
        return tw_fail(TW_ERR_UNSUPPORTED, "%s only plans and compiles: it has no memory and runs nothing",
                       cuda->gpu.device.name);
    TW_TRY(tw_check_not_inherited(&tw_cuda_vendor));
    return tw_cuda_check(result, "primary context");
}
