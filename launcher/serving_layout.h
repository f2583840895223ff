/* The layout that `batch` and `serve` take where no flag gives one. */
#ifndef TRELLIS_LAUNCHER_SERVING_LAYOUT_H
#define TRELLIS_LAUNCHER_SERVING_LAYOUT_H

#include "serve/service.h"

/* For the `choose_layout` of a job whose limits are the service's. n_requests is 0 for a server. */
struct layout_choice serving_layout_choose(const struct job *job, struct rank_room room,
                                           const struct service_settings *settings,
                                           int64_t n_requests);

#endif
