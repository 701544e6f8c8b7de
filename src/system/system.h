/* What differs between systems. The rest of the code is written to POSIX, and windows/include/ has the few
 * calls of it that MinGW-w64 lacks. Here is what POSIX leaves out or leaves open; paths are in files.h.
 * Nothing in this layer sets the library's error message. */
#pragma once
#include <fenv.h>
#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <time.h>

enum { TW_MAX_PATH = 4096 };

/* ---- Names ---- */

/* TW_CACHE_HOME is the variable that names the user's folder, and TW_CACHE_IN_HOME leads on to the cache.
 * TW_COARSE_CLOCK is the monotonic clock that is cheapest to read.
 * NVRTC's names are formats, of its major version and of both. */
#if defined(_WIN32)
#define TW_SYSTEM_NAME "Windows"
#define TW_HAS_SHELL false
#define TW_SEPARATORS "/\\"
#define TW_CACHE_HOME "LOCALAPPDATA"
#define TW_CACHE_IN_HOME "/tilewright"
#define TW_COARSE_CLOCK CLOCK_MONOTONIC
#define TW_VULKAN_LIBRARY "vulkan-1.dll"
#define TW_OPENCL_LIBRARY "OpenCL.dll"
#define TW_WGPU_LIBRARY "wgpu_native.dll"
#define TW_CUDA_LIBRARY "nvcuda.dll"
#define TW_NVRTC_LIBRARY "nvrtc64_%d0_0.dll"
#define TW_NVRTC_BUILTINS "nvrtc-builtins64_%d%d.dll"
#define TW_TOOLKIT_FOLDERS "/bin/x64", "/bin"
#define TW_USUAL_TOOLKITS NULL
#define TW_C_LIBRARIES ""
#else
#define TW_HAS_SHELL true
#define TW_SEPARATORS "/"
#define TW_CACHE_HOME "HOME"
#define TW_CUDA_LIBRARY "libcuda.so.1"
#define TW_NVRTC_LIBRARY "libnvrtc.so.%d"
#define TW_NVRTC_BUILTINS "libnvrtc-builtins.so.%d.%d"
#define TW_TOOLKIT_FOLDERS "/lib64", "/lib"
#define TW_USUAL_TOOLKITS "/usr/local/cuda", "/opt/cuda", NULL
#if defined(__APPLE__)
#define TW_SYSTEM_NAME "macOS"
#define TW_CACHE_IN_HOME "/Library/Caches/tilewright"
#define TW_COARSE_CLOCK CLOCK_MONOTONIC_RAW_APPROX
#define TW_VULKAN_LIBRARY "libvulkan.1.dylib"
#define TW_OPENCL_LIBRARY "/System/Library/Frameworks/OpenCL.framework/OpenCL"
#define TW_WGPU_LIBRARY "libwgpu_native.dylib"
#define TW_C_LIBRARIES "-lSystem"
#else
#define TW_SYSTEM_NAME "Linux"
#define TW_CACHE_IN_HOME "/.cache/tilewright"
#define TW_COARSE_CLOCK CLOCK_MONOTONIC_COARSE
#define TW_VULKAN_LIBRARY "libvulkan.so.1"
#define TW_OPENCL_LIBRARY "libOpenCL.so.1"
#define TW_WGPU_LIBRARY "libwgpu_native.so"
#define TW_C_LIBRARIES "-lm -lc -lgcc"
#endif
#endif

/* ---- The process ---- */

/* A variable of the environment that names a path or a command. NULL if it is unset or empty, or if the
 * program has more rights than whoever started it. The text lasts until this thread's next call. */
const char *tw_setting(const char *name);

/* As pthread_atfork(). True where there is no fork(). */
bool tw_at_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void));

/* Runs the shell with these arguments, and returns 0 or the errno for which it could not start. The exit
 * status is -1 if a signal ended it. Only if TW_HAS_SHELL. */
int tw_run_shell(char *const arguments[], int *exit_status);

/* ---- Libraries ---- */

/* The folder of a library that dlopen() has opened. */
bool tw_library_folder(void *library, char folder[TW_MAX_PATH]);
/* Whether this is the code or data of a loaded file. */
bool tw_is_in_loaded_file(const void *address);

/* Names Python's folders of packages that are in sight, each with its last slash, and some more than once. */
typedef void tw_folder_visitor(void *context, const char *folder, size_t length);
void tw_visit_package_folders(tw_folder_visitor *visit, void *context);

/* ---- Threads ---- */

typedef struct tw_cores {
    uint64_t mask[16];
} tw_cores;

/* The cores that the process was given. False if a new thread has those anyway, or the system cannot say. */
bool tw_allowed_cores(tw_cores *cores);
/* How many threads the process can keep busy, within its affinity and its quota. At least 1. */
int tw_count_cores(void);

/* Starts a thread that lasts as long as the process, and takes no signal but those of its own faults. It has
 * this thread's cores if `cores` is NULL. */
bool tw_start_thread(void *(*work)(void *context), void *context, const tw_cores *cores);

/* Rounding and the like, without the flags that arithmetic raises. */
#if defined(FE_DFL_MODE) || defined(_WIN32)
typedef femode_t tw_float_modes;
static inline void tw_get_float_modes(tw_float_modes *modes) { (void)fegetmode(modes); }
static inline void tw_set_float_modes(const tw_float_modes *modes) { (void)fesetmode(modes); }
#else
typedef fenv_t tw_float_modes;
static inline void tw_get_float_modes(tw_float_modes *modes) { (void)fegetenv(modes); }
static inline void tw_set_float_modes(const tw_float_modes *modes) {
    fexcept_t flags;
    (void)fegetexceptflag(&flags, FE_ALL_EXCEPT);
    (void)fesetenv(modes);
    (void)fesetexceptflag(&flags, FE_ALL_EXCEPT);
}
#endif

/* ---- Memory ---- */

/* Windows has no aligned memory that free() releases. */
void *tw_allocate_aligned(size_t alignment, size_t size);
void tw_free_aligned(void *memory);

/* Advice, which the system need not take. */
void tw_advise_huge_pages(void *memory, size_t size, bool is_wanted);

/* ---- The processor ---- */

/* The bytes of a core's data cache of level 1 or 2. At most 0 if the system cannot say. */
int64_t tw_system_cache_size(int level);

/* On x86-64: whether this process may use AMX's tiles, which it may have to ask for. */
bool tw_request_tiles(void);

/* On Arm, where only the system can tell. */
typedef enum tw_arm_feature { TW_ARM_DOTPROD, TW_ARM_I8MM, TW_ARM_BF16 } tw_arm_feature;
bool tw_has_arm_feature(tw_arm_feature feature);
