/* The members that a request and a generation_config.json share. One that is absent leaves its
 * setting as it was, and an error opens with the member's name. */
#ifndef TRELLIS_ENGINE_SAMPLING_JSON_H
#define TRELLIS_ENGINE_SAMPLING_JSON_H

#include <jansson.h>

#include "engine/sampler.h"
#include "text/stop_strings.h"

/* temperature, top_k, top_p and min_p. */
MUST_CHECK bool sampling_read_cuts(struct sampling *s, const json_t *object, struct error *err);

/* repetition_penalty, presence_penalty and frequency_penalty. */
MUST_CHECK bool sampling_read_penalties(struct sampling *s, const json_t *object,
                                        struct error *err);

/* Adds a string, or a list of them. */
MUST_CHECK bool stop_set_read(struct stop_set *stops, const json_t *object, const char *key,
                              struct error *err);

#endif
