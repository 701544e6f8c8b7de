#include "gpu/packages.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/text.h"
#include "system/system.h"

void *tw_open_in(const char *root, const char *folder, const char *name) {
    char path[TW_MAX_PATH];
    if (!root || !*root || snprintf(path, sizeof path, "%s%s/%s", root, folder, name) >= TW_MAX_PATH)
        return NULL;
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

void *tw_open_in_packages(const char *const *folders, int count, const char *name) {
    tw_text roots = {0};
    tw_visit_package_folders(note_root, &roots);
    void *library = NULL;
    for (size_t at = 0; at < roots.size && !library; at += strlen(roots.data + at) + 1)
        for (int i = 0; i < count && !library; i++) library = tw_open_in(roots.data + at, folders[i], name);
    free(roots.data);
    return library;
}
