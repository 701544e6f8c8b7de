/* The calls of POSIX that we use and MinGW-w64 lacks or has wrong. The build includes this file in every
 * other. They have names of ours, so that the static library clashes with nobody else's. */
#pragma once
#include <stddef.h>

#define stpcpy tw_stpcpy
#define stpncpy tw_stpncpy
#define strndup tw_strndup
#define strcasestr tw_strcasestr
#define setenv tw_setenv
#define sysconf tw_sysconf

char *stpcpy(char *to, const char *from);
char *stpncpy(char *to, const char *from, size_t size);
char *strndup(const char *text, size_t most);
char *strcasestr(const char *text, const char *part);
/* An empty value removes the variable. */
int setenv(const char *name, const char *value, int overwrites);

enum { _SC_PAGESIZE, _SC_NPROCESSORS_ONLN };
long sysconf(int name);

/* MinGW-w64's fesetenv() leaves SSE's register as it is, and it lacks the two calls of C23. */
#define fegetenv tw_fegetenv
#define fesetenv tw_fesetenv
#define fegetmode tw_fegetmode
#define fesetmode tw_fesetmode

typedef struct {
    unsigned sse;
    unsigned short x87;
} femode_t;

int fegetmode(femode_t *modes);
int fesetmode(const femode_t *modes);

/* MinGW-w64's allocates, and crashes if that fails. <pthread.h> declares ours. */
#define pthread_once tw_pthread_once

/* Windows has no such signal, and its signal() declines this number quietly. */
#define SIGXFSZ 13
