/* Threads that stay out of the way of signals. */
#ifndef TRELLIS_BASE_THREAD_H
#define TRELLIS_BASE_THREAD_H

#include <pthread.h>

#include "base/error.h"

/* Starts a thread that has a stack of 8 MiB, and leaves all signals to the threads that were there
 * before. */
MUST_CHECK bool thread_start(pthread_t *thread, void *(*run)(void *), void *context,
                             struct error *err);

#endif
