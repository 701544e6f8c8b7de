/* Times work by replaying a graph of it, since launches from the host would hide a short kernel's time. */
#include "gpu/cuda/context.h"

enum { MAX_CALLS = 32, REPLAYS = 3 };
static const double REPLAY_SECONDS = 500e-6; /* long beside the events' resolution and a graph's start */

typedef struct timer {
    tw_status (*work)(void *context, void *stream);
    void *context;
    CUstream stream;
    CUevent start, end;
} timer;

static tw_status record(const timer *clock, int calls, CUgraphExec *replay) {
    TW_TRY(TW_CU(cuStreamBeginCapture_v2, clock->stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    tw_status status = TW_OK;
    for (int i = 0; i < calls && status == TW_OK; i++) status = clock->work(clock->context, clock->stream);
    CUgraph graph = NULL;
    const CUresult ended = tw_cu.cuStreamEndCapture(clock->stream, &graph);
    if (status == TW_OK) status = tw_cuda_check(ended, "cuStreamEndCapture");
    if (status == TW_OK) status = TW_CU(cuGraphInstantiateWithFlags, replay, graph, 0);
    if (graph) tw_cu.cuGraphDestroy(graph);
    return status;
}

/* The first replay warms up, and keeps the GPU busy while the host queues the others. */
static tw_status play(const timer *clock, CUgraphExec replay, int times, float *milliseconds) {
    TW_TRY(TW_CU(cuGraphLaunch, replay, clock->stream));
    TW_TRY(TW_CU(cuEventRecord, clock->start, clock->stream));
    for (int i = 0; i < times; i++) TW_TRY(TW_CU(cuGraphLaunch, replay, clock->stream));
    TW_TRY(TW_CU(cuEventRecord, clock->end, clock->stream));
    TW_TRY(TW_CU(cuStreamSynchronize, clock->stream));
    return TW_CU(cuEventElapsedTime, milliseconds, clock->start, clock->end);
}

static tw_status time_calls(const timer *clock, int calls, int replays, double *seconds) {
    CUgraphExec replay;
    float milliseconds = 0;
    TW_TRY(record(clock, calls, &replay));
    const tw_status status = play(clock, replay, replays, &milliseconds);
    tw_cu.cuGraphExecDestroy(replay);
    *seconds = 1e-3 * milliseconds / (calls * replays);
    return status;
}

static tw_status measure(timer *clock, double *seconds) {
    TW_TRY(TW_CU(cuStreamCreate, &clock->stream, CU_STREAM_NON_BLOCKING));
    TW_TRY(TW_CU(cuEventCreate, &clock->start, 0));
    TW_TRY(TW_CU(cuEventCreate, &clock->end, 0));
    TW_TRY(time_calls(clock, 1, 1, seconds));
    const int calls =
        *seconds * MAX_CALLS <= REPLAY_SECONDS ? MAX_CALLS : 1 + (int)(REPLAY_SECONDS / *seconds);
    return time_calls(clock, calls, REPLAYS, seconds);
}

tw_status tw_cuda_time(tw_device *device, tw_status (*work)(void *context, void *stream), void *context,
                       double *seconds) {
    TW_CUDA_VISIT(device);
    timer clock = {.work = work, .context = context};
    const tw_status status = measure(&clock, seconds);
    if (clock.end) tw_cu.cuEventDestroy_v2(clock.end);
    if (clock.start) tw_cu.cuEventDestroy_v2(clock.start);
    if (clock.stream) tw_cu.cuStreamDestroy_v2(clock.stream);
    return status;
}
