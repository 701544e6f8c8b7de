/* NVIDIA's run-time compiler. A driver runs cubins of its own major version or older, so callers name the
 * newest that they can use. */
#pragma once
#include "core/text.h"

enum { TW_OLDEST_NVRTC = 12, TW_NEWEST_NVRTC = 13 };

/* As in tw_driver. */
void tw_nvrtc_identify(int arch, int newest, tw_text *target, tw_text *compiler);
tw_status tw_nvrtc_compile(int arch, int newest, const char *source, tw_text *binary, tw_text *log);

/* The handle of libnvrtc.so.`major`, or NULL. If TILEWRIGHT_NVRTC_DIR is set, it is sought there alone. */
void *tw_open_nvrtc(int major);

/* The part of its API that is used, which tests/c/drivers/vendor_headers.c holds against NVIDIA's header. */
#ifndef __NVRTC_H__
typedef unsigned nvrtcResult;
typedef void *nvrtcProgram;
#endif

enum { TW_NVRTC_OUT_OF_MEMORY = 1 };

#define TW_NVRTC_FUNCTIONS(X)                                                                                \
    X(nvrtcResult, nvrtcVersion, (int *, int *))                                                             \
    X(const char *, nvrtcGetErrorString, (nvrtcResult))                                                      \
    X(nvrtcResult, nvrtcGetNumSupportedArchs, (int *))                                                       \
    X(nvrtcResult, nvrtcGetSupportedArchs, (int *))                                                          \
    X(nvrtcResult, nvrtcCreateProgram,                                                                       \
      (nvrtcProgram *, const char *, const char *, int, const char *const *, const char *const *))           \
    X(nvrtcResult, nvrtcDestroyProgram, (nvrtcProgram *))                                                    \
    X(nvrtcResult, nvrtcCompileProgram, (nvrtcProgram, int, const char *const *))                            \
    X(nvrtcResult, nvrtcGetProgramLogSize, (nvrtcProgram, size_t *))                                         \
    X(nvrtcResult, nvrtcGetProgramLog, (nvrtcProgram, char *))                                               \
    X(nvrtcResult, nvrtcGetCUBINSize, (nvrtcProgram, size_t *))                                              \
    X(nvrtcResult, nvrtcGetCUBIN, (nvrtcProgram, char *))
