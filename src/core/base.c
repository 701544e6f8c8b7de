#include "core/base.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static _Thread_local char last_error[4096];

const char *tw_version(void) { return TW_VERSION; }

const char *tw_last_error(void) { return last_error; }

void tw_set_error(const char *format, ...) {
    char message[sizeof last_error];
    va_list values;
    va_start(values, format);
    vsnprintf(message, sizeof message, format, values);
    va_end(values);
    memcpy(last_error, message, strlen(message) + 1);
}

bool tw_is_logging(void) {
    const char *setting = getenv("TILEWRIGHT_LOG");
    return setting && strcmp(setting, "1") == 0;
}

void tw_log(const char *format, ...) {
    if (!tw_is_logging()) return;
    char line[1024];
    va_list values;
    va_start(values, format);
    vsnprintf(line, sizeof line, format, values);
    va_end(values);
    fprintf(stderr, "%s\n", line);
}

double tw_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}
