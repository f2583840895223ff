/* From a model and FLAGS_REQUESTS to what `serve` and `batch` answer with. For rank 0. */
#ifndef TRELLIS_LAUNCHER_ARGS_SERVICE_ARG_H
#define TRELLIS_LAUNCHER_ARGS_SERVICE_ARG_H

#include "engine/start/job.h"
#include "serve/service.h"

/* For a job's `prepare`: opens the tokenizer and the template, and sets the sampling defaults, the
 * stop ids and the limits. A model needs a tokenizer, but only its chat requests need a template.
 * Close the service even when this fails. */
MUST_CHECK bool service_open(struct service *s, struct limits *limits, const struct job *job,
                             struct error *err);
void service_close(struct service *s);

#endif
