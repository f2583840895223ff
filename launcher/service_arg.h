/* From a model and FLAGS_REQUESTS to what `serve` and `batch` answer with. For rank 0. */
#ifndef TRELLIS_LAUNCHER_SERVICE_ARG_H
#define TRELLIS_LAUNCHER_SERVICE_ARG_H

#include "launcher/job.h"
#include "serve/service.h"

/* For a job's `prepare`: opens the tokenizer and the template, and sets the sampling defaults, the
 * stop ids and the limits. A model needs a tokenizer, but only its chat requests need a template.
 * Close the service even when this fails. */
MUST_CHECK bool service_open(struct service *s, struct limits *limits, const struct job *job,
                             struct error *err);
void service_close(struct service *s);

/* For a job's `run`: a new object of strings, which is equal for two jobs that give equal answers,
 * whatever their layouts and paths. Each key names one thing that can change an answer, in words
 * fit for a message ("model", "chat template", "KV cache"), and each value is a SHA-256 digest. */
MUST_CHECK bool service_digests(json_t **out, const struct service *s, const struct job *job,
                                struct error *err);

#endif
