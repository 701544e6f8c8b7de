/* A bare name is looked for beside the program and in the system's folder, never in the current one. */
#pragma once

#define dlopen tw_dlopen
#define dlsym tw_dlsym
#define dlerror tw_dlerror

enum { RTLD_NOW, RTLD_LOCAL };

void *dlopen(const char *path, int flags);
void *dlsym(void *library, const char *name);
/* Why this thread's last dlopen() failed. */
char *dlerror(void);
