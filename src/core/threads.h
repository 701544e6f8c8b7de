/* The library's own threads. */
#pragma once
#include <pthread.h>
#include <stdbool.h>

/* Starts one that lasts as long as the process, and takes no signal but those of its own faults. */
bool tw_start_thread(void *(*work)(void *context), void *context, pthread_t *thread);
