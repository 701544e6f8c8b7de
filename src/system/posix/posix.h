/* What Linux and macOS each build on. */
#pragma once
#include "system/system.h"

/* As tw_start_thread(), with neither a name nor cores. The caller detaches it. */
bool tw_start_deaf_thread(void *(*work)(void *context), void *context, pthread_t *thread);
