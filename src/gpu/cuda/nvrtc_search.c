/* Where NVRTC may be: on the loader's path, in a toolkit, or among Python's packages. */
#include "gpu/cuda/nvrtc.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "gpu/packages.h"

void *tw_open_nvrtc(int major) {
    static const char *const folders[] = {"nvidia/cu13/lib", "nvidia/cuda_nvrtc/lib", "torch/lib"};
    char name[32];
    snprintf(name, sizeof name, "libnvrtc.so.%d", major);
    const char *chosen = secure_getenv("TILEWRIGHT_NVRTC_DIR");
    if (chosen && *chosen) return tw_open_in(chosen, "", name);

    void *library = dlopen(name, RTLD_NOW);
    if (!library) library = tw_open_in_packages(folders, TW_COUNT(folders), name);
    const char *toolkits[] = {secure_getenv("CUDA_HOME"), secure_getenv("CUDA_PATH"),
                              secure_getenv("CONDA_PREFIX"), "/usr/local/cuda", "/opt/cuda"};
    for (size_t i = 0; i < 2 * TW_COUNT(toolkits) && !library; i++)
        library = tw_open_in(toolkits[i / 2], i % 2 ? "/lib" : "/lib64", name);
    return library;
}
