#include "base/stop_request.h"

#include <signal.h>
#include <stdatomic.h>
#include <stddef.h>

static atomic_bool requested;

static void on_signal(int number)
{
    (void)number;
    requested = true;
}

void stop_request_listen(void)
{
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_RESTART}, NULL);
}

bool stop_requested(void)
{
    return requested;
}

bool stop_request_check(const char *being_read, struct error *err)
{
    if (!requested)
        return true;
    error_fill(err, ERROR_STOPPED,
               "stopped on request while reading %s; run the same command to go on", being_read);
    return false;
}
