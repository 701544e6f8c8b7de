#include "cpu/threads/cores.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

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
    return limit[0] > 0 && limit[1] > 0 ? tw_max(1, limit[0] / limit[1]) : TW_MAX_THREADS;
}

int tw_usable_cores(int64_t visible, const char *membership, const char *root) {
    int64_t cores = tw_max(1, tw_min(visible, TW_MAX_THREADS));
    FILE *file = fopen(membership, "re");
    if (!file) return (int)cores;
    /* A line is "id:controllers:group". Version 2 names no controller; version 1 mounts each on its own. */
    for (char line[PATH_MAX], folder[PATH_MAX]; fgets(line, sizeof line, file);) {
        char *group = line;
        strsep(&group, ":");
        const char *controllers = strsep(&group, ":");
        if (!group || (controllers[0] && !strstr(controllers, "cpu"))) continue;
        for (char *end = group + strcspn(group, "\n"); end; end = strrchr(group, '/')) {
            *end = 0;
            if (snprintf(folder, sizeof folder, "%s/%s%s", root, controllers, group) < PATH_MAX)
                cores = tw_min(cores, quota_of(folder));
        }
    }
    (void)fclose(file);
    return (int)cores;
}

tw_status tw_default_threads(int *threads) {
    const char *setting = getenv("TILEWRIGHT_NUM_THREADS");
    if (setting && setting[0]) {
        char *end;
        const long count = strtol(setting, &end, 10);
        if (*end || count < 1)
            return tw_fail(TW_ERR_ARGUMENT,
                           "TILEWRIGHT_NUM_THREADS is \"%.32s\"; it must be a whole number from 1", setting);
        *threads = (int)tw_min(count, TW_MAX_THREADS);
        return TW_OK;
    }
    cpu_set_t allowed;
    const bool has_mask = sched_getaffinity(0, sizeof allowed, &allowed) == 0;
    const int64_t visible = has_mask ? CPU_COUNT(&allowed) : sysconf(_SC_NPROCESSORS_ONLN);
    *threads = tw_usable_cores(visible, "/proc/self/cgroup", "/sys/fs/cgroup");
    return TW_OK;
}
