#include "gpu/packages.h"

#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/text.h"

void *tw_open_in(const char *root, const char *folder, const char *name) {
    char path[PATH_MAX];
    if (!root || !*root || snprintf(path, sizeof path, "%s%s/%s", root, folder, name) >= PATH_MAX)
        return NULL;
    return dlopen(path, RTLD_NOW);
}

/* Adds the site-packages (or dist-packages) folder that a loaded library lies in, with its ending zero. */
static int note_package_root(struct dl_phdr_info *library, size_t size, void *roots) {
    static const char ending[] = "-packages/";
    const char *end = strstr(library->dlpi_name, ending);
    if (!end) return 0;
    size = (size_t)(end - library->dlpi_name) + strlen(ending);
    const tw_text *known = roots;
    if (known->data && memmem(known->data, known->size, library->dlpi_name, size)) return 0;
    tw_append(roots, library->dlpi_name, size);
    tw_append(roots, "", 1);
    return 0;
}

/* The same for the environment whose bin folder holds this program, which may have loaded no package. */
static void note_environment_roots(tw_text *roots) {
    static const char packages[] = "/../lib/python3*/site-packages/";
    char pattern[PATH_MAX + sizeof packages] = "";
    char *slash = readlink("/proc/self/exe", pattern, PATH_MAX) > 0 ? strrchr(pattern, '/') : NULL;
    if (!slash || slash - pattern < 4 || strncmp(slash - 4, "/bin", 4) != 0) return;
    memcpy(slash, packages, sizeof packages);
    glob_t found;
    if (glob(pattern, 0, NULL, &found) != 0) return;
    for (size_t i = 0; i < found.gl_pathc; i++)
        tw_append(roots, found.gl_pathv[i], strlen(found.gl_pathv[i]) + 1);
    globfree(&found);
}

void *tw_open_in_packages(const char *const *folders, int count, const char *name) {
    tw_text roots = {0};
    dl_iterate_phdr(note_package_root, &roots);
    note_environment_roots(&roots);
    void *library = NULL;
    for (size_t at = 0; at < roots.size && !library; at += strlen(roots.data + at) + 1)
        for (int i = 0; i < count && !library; i++) library = tw_open_in(roots.data + at, folders[i], name);
    free(roots.data);
    return library;
}
