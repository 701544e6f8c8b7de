/* Where NVRTC may be: on the loader's path, in a toolkit, or among Python's packages. */
#include "gpu/cuda/nvrtc.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "system/system.h"

static void *open_in(const char *root, const char *folder, const char *name) {
    char path[TW_MAX_PATH];
    if (!root || snprintf(path, sizeof path, "%s%s/%s", root, folder, name) >= TW_MAX_PATH) return NULL;
    return dlopen(path, RTLD_NOW);
}

/* `roots` has each folder once, with its ending zero. */
static void note_root(void *roots, const char *folder, size_t length) {
    const tw_text *known = roots;
    for (size_t at = 0; at < known->size; at += strlen(known->data + at) + 1)
        if (tw_is_word(folder, length, known->data + at)) return;
    tw_append(roots, folder, length);
    tw_append(roots, "", 1);
}

static void *open_among_packages(const char *name) {
    static const char *const folders[] = {"nvidia/cu13/lib", "nvidia/cuda_nvrtc/lib", "torch/lib"};
    tw_text roots = {0};
    tw_visit_package_folders(note_root, &roots);
    void *library = NULL;
    for (size_t at = 0; at < roots.size && !library; at += strlen(roots.data + at) + 1)
        for (size_t i = 0; i < TW_COUNT(folders) && !library; i++)
            library = open_in(roots.data + at, folders[i], name);
    free(roots.data);
    return library;
}

static void *open_in_toolkit(const char *root, const char *name) {
    static const char *const folders[] = {TW_TOOLKIT_FOLDERS};
    void *library = NULL;
    for (size_t i = 0; i < TW_COUNT(folders) && !library; i++) library = open_in(root, folders[i], name);
    return library;
}

void *tw_open_nvrtc(int major) {
    char name[32];
    snprintf(name, sizeof name, TW_NVRTC_LIBRARY, major);
    const char *chosen = tw_setting("TILEWRIGHT_NVRTC_DIR");
    if (chosen) return open_in(chosen, "", name);

    void *library = dlopen(name, RTLD_NOW);
    if (!library) library = open_among_packages(name);
    if (!library) library = open_in_toolkit(tw_setting("CUDA_HOME"), name);
    if (!library) library = open_in_toolkit(tw_setting("CUDA_PATH"), name);
    if (!library) library = open_in_toolkit(tw_setting("CONDA_PREFIX"), name);
    for (const char *const *root = (const char *[]){TW_USUAL_TOOLKITS}; *root && !library; root++)
        library = open_in_toolkit(*root, name);
    return library;
}
