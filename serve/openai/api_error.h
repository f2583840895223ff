/* Errors in the form that OpenAI clients read: {"error": {"message", "type", "param", "code"}}. */
#ifndef TRELLIS_SERVE_OPENAI_API_ERROR_H
#define TRELLIS_SERVE_OPENAI_API_ERROR_H

#include <jansson.h>

#include "base/error.h"

/* Why a request has no answer. */
struct api_failure {
    int status;
    const char *code; /* a constant, or NULL for the one that goes with the status, if any */
    char param[104];  /* the field at fault, or empty */
    struct error cause;
};

/* Fills a failure with a status and a message, and yields false. */
#define api_fail(f, its_status, ...)                                                               \
    (*(f) = (struct api_failure){its_status}, error_input(&(f)->cause, __VA_ARGS__))

/* Names the field at fault, and yields false: `return read(..., &f->cause) || api_blame(f, key)` */
bool api_blame(struct api_failure *failure, const char *param);

/* These give a new error object. A message may hold any bytes. */
json_t *api_failure_json(const struct api_failure *failure);
json_t *api_error(int status, const char *format, ...) PRINTF_LIKE(2, 3);

#endif
