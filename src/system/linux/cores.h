/* Which cores a process may use on Linux, and how many threads it can keep busy. */
#pragma once
#include "system/system.h"

/* The least of `visible` and the CPU quotas of the groups that the file `membership` (/proc/self/cgroup)
 * names under `root` (/sys/fs/cgroup) and of their ancestors, in whole cores. At least 1. */
int tw_usable_cores(int64_t visible, const char *membership, const char *root);
