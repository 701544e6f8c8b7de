#include "system/linux/cores.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* ---- Affinity ---- */

/* When told to bind its threads, OpenMP divides the process's cores into places and confines each thread, the
 * main one too, to one of them. GNU's does that as soon as it is loaded, so its places are the only record of
 * the cores that the process was given. */
static bool is_openmp_told_to_bind(void) {
    return getenv("OMP_PROC_BIND") || getenv("OMP_PLACES") || getenv("GOMP_CPU_AFFINITY") ||
           getenv("KMP_AFFINITY");
}

/* If `cores` is one of this library's places, it becomes all of them. */
static void widen_to_places(void *library, cpu_set_t *cores) {
    int (*count_places)(void) = (int (*)(void))dlsym(library, "omp_get_num_places");
    int (*count_cores)(int) = (int (*)(int))dlsym(library, "omp_get_place_num_procs");
    void (*list_cores)(int, int *) = (void (*)(int, int *))dlsym(library, "omp_get_place_proc_ids");
    if (!count_places || !count_cores || !list_cores) return;
    cpu_set_t all = *cores;
    bool is_bound = false;
    for (int place = 0; place < count_places(); place++) {
        int numbers[CPU_SETSIZE];
        const int count = count_cores(place);
        if (count > CPU_SETSIZE) return;
        list_cores(place, numbers);
        cpu_set_t own;
        CPU_ZERO(&own);
        for (int i = 0; i < count; i++) CPU_SET(numbers[i], &own);
        is_bound |= CPU_EQUAL(&own, cores);
        CPU_OR(&all, &all, &own);
    }
    if (is_bound) *cores = all;
}

typedef struct library_search {
    int to_skip;
    char path[PATH_MAX];
} library_search;

/* Wheels bring their own libgomp, libomp or libiomp5, under names that they extend. */
static int find_openmp(struct dl_phdr_info *library, size_t size, void *context) {
    library_search *search = context;
    const char *name = strrchr(library->dlpi_name, '/');
    (void)size;
    if (!name || !strstr(name, "omp") || search->to_skip-- > 0) return false;
    (void)snprintf(search->path, sizeof search->path, "%s", library->dlpi_name);
    return true;
}

/* A library cannot safely be opened during the walk over them, so there is a walk for each. */
static void undo_openmp_binding(cpu_set_t *cores) {
    library_search search;
    for (int seen = 0; search.to_skip = seen, dl_iterate_phdr(find_openmp, &search); seen++) {
        void *library = dlopen(search.path, RTLD_LAZY | RTLD_NOLOAD);
        if (!library) continue;
        widen_to_places(library, cores);
        dlclose(library);
    }
}

/* The masks of the main thread and of this one, as they were before OpenMP bound either to a place. */
static bool find_allowed(cpu_set_t *cores) {
    const pid_t threads[] = {getpid(), 0};
    CPU_ZERO(cores);
    for (size_t i = 0; i < sizeof threads / sizeof *threads; i++) {
        cpu_set_t own;
        if (sched_getaffinity(threads[i], sizeof own, &own) != 0) continue;
        if (is_openmp_told_to_bind()) undo_openmp_binding(&own);
        CPU_OR(cores, cores, &own);
    }
    return CPU_COUNT(cores) > 0;
}

bool tw_allowed_cores(tw_cores *cores) {
    cpu_set_t allowed;
    _Static_assert(sizeof allowed == sizeof *cores, "tw_cores is a cpu_set_t");
    if (!find_allowed(&allowed)) return false;
    memcpy(cores, &allowed, sizeof allowed);
    return true;
}

/* ---- Quotas ---- */

static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

/* The first two numbers in a file; 0 for any that is not there. */
static void read_numbers(const char *folder, const char *name, int64_t numbers[2]) {
    char path[PATH_MAX], line[64], *rest = line;
    numbers[0] = numbers[1] = 0;
    FILE *file = snprintf(path, sizeof path, "%s/%s", folder, name) < PATH_MAX ? fopen(path, "re") : NULL;
    if (!file) return;
    if (fgets(line, sizeof line, file))
        for (int i = 0; i < 2; i++) numbers[i] = strtoll(rest, &rest, 10);
    (void)fclose(file);
}

/* Version 2 keeps the quota and its period in one file, and version 1 in two. */
static int64_t quota_of(const char *folder) {
    int64_t limit[2], period[2];
    read_numbers(folder, "cpu.max", limit);
    if (limit[0] <= 0) {
        read_numbers(folder, "cpu.cfs_quota_us", limit);
        read_numbers(folder, "cpu.cfs_period_us", period);
        limit[1] = period[0];
    }
    return limit[0] > 0 && limit[1] > 0 ? limit[0] / limit[1] : INT_MAX;
}

static int64_t within_quotas(int64_t cores, const char *membership, const char *root) {
    FILE *file = fopen(membership, "re");
    if (!file) return cores;
    /* A line is "id:controllers:group". Version 2 names no controller; version 1 mounts each on its own. */
    for (char line[PATH_MAX], folder[PATH_MAX]; fgets(line, sizeof line, file);) {
        char *group = line;
        strsep(&group, ":");
        const char *controllers = strsep(&group, ":");
        if (!group || (controllers[0] && !strstr(controllers, "cpu"))) continue;
        for (char *end = group + strcspn(group, "\n"); end; end = strrchr(group, '/')) {
            *end = 0;
            if (snprintf(folder, sizeof folder, "%s/%s%s", root, controllers, group) < PATH_MAX)
                cores = least(cores, quota_of(folder));
        }
    }
    (void)fclose(file);
    return cores;
}

int tw_usable_cores(int64_t visible, const char *membership, const char *root) {
    const int64_t cores = within_quotas(visible, membership, root);
    return cores > 1 ? (int)cores : 1;
}

int tw_count_cores(void) {
    cpu_set_t allowed;
    const int64_t visible = find_allowed(&allowed) ? CPU_COUNT(&allowed) : sysconf(_SC_NPROCESSORS_ONLN);
    return tw_usable_cores(visible, "/proc/self/cgroup", "/sys/fs/cgroup");
}
