#pragma once

/* Opens the library `name` in one of some folders of Python's packages, or returns NULL. The packages are
 * those that the process has loaded a library from, and those of the environment that holds this program. */
void *tw_open_in_packages(const char *const *folders, int count, const char *name);
/* Opens `root``folder`/`name`. A root that is NULL or empty gives NULL. */
void *tw_open_in(const char *root, const char *folder, const char *name);
