/* Errors in the form that OpenAI clients read. */
#ifndef TRELLIS_SERVE_API_ERROR_H
#define TRELLIS_SERVE_API_ERROR_H

#include <jansson.h>

/* A new {"error": {"message", "type", "param", "code"}}. The message may hold any bytes. */
json_t *api_error(int status, const char *message);

#endif
