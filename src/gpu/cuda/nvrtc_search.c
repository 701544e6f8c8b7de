/* Where NVRTC may be: on the loader's path, in a toolkit, or among Python's packages. */
#include "gpu/cuda/nvrtc.h"

#include <dlfcn.h>
#include <stdio.h>

#include "gpu/packages.h"
#include "system/system.h"

static void *open_in_toolkit(const char *root, const char *name) {
    static const char *const folders[] = {TW_TOOLKIT_FOLDERS};
    void *library = NULL;
    for (size_t i = 0; i < TW_COUNT(folders) && !library; i++) library = tw_open_in(root, folders[i], name);
    return library;
}

void *tw_open_nvrtc(int major) {
    static const char *const folders[] = {"nvidia/cu13/lib", "nvidia/cuda_nvrtc/lib", "torch/lib"};
    char name[32];
    snprintf(name, sizeof name, TW_NVRTC_LIBRARY, major);
    const char *chosen = tw_setting("TILEWRIGHT_NVRTC_DIR");
    if (chosen) return tw_open_in(chosen, "", name);

    void *library = dlopen(name, RTLD_NOW);
    if (!library) library = tw_open_in_packages(folders, TW_COUNT(folders), name);
    if (!library) library = open_in_toolkit(tw_setting("CUDA_HOME"), name);
    if (!library) library = open_in_toolkit(tw_setting("CUDA_PATH"), name);
    if (!library) library = open_in_toolkit(tw_setting("CONDA_PREFIX"), name);
    for (const char *const *root = (const char *[]){TW_USUAL_TOOLKITS}; *root && !library; root++)
        library = open_in_toolkit(*root, name);
    return library;
}
