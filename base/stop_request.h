/* SIGUSR1, as a request to stop at the next point from which the work can be resumed. */
#ifndef TRELLIS_BASE_STOP_REQUEST_H
#define TRELLIS_BASE_STOP_REQUEST_H

#include "base/error.h"

/* Catches SIGUSR1, which until then ends the process. */
void stop_request_listen(void);

/* Whether this process has had the signal. Other ranks may not have. */
bool stop_requested(void);

/* Lets a long read give way: fails as ERROR_STOPPED if this process has had the signal. */
MUST_CHECK bool stop_request_check(const char *being_read, struct error *err);

#endif
