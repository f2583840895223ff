/* Brings a request to stop from whichever rank got the signal to rank 0, in a job that rank 0
 * drives with posts and mail. */
#ifndef TRELLIS_COMM_STOP_H
#define TRELLIS_COMM_STOP_H

#include "comm/comm.h"

/* For no signal, SIGUSR1 (base/stop_request.h), and SIGTERM. */
enum stop_level { STOP_NOT_ASKED, STOP_SOON, STOP_NOW };

enum { SIGTERM_GRACE_S = 5 };

/* Every rank calls this. From then on comm_take() and mail_receive() pass requests on, and SIGTERM
 * counts as one. A process that still runs SIGTERM_GRACE_S later exits as ERROR_STOPPED. */
void comm_relay_stops(struct comm *comm);

/* For rank 0: the most urgent request so far. Does not wait. */
enum stop_level comm_stop_level(struct comm *comm);

#endif
