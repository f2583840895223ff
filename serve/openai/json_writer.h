/* Private to serve/openai/: JSON that is written piece by piece. A tree of a whole reply would take
 * ten times the room of its text. */
#ifndef TRELLIS_SERVE_OPENAI_JSON_WRITER_H
#define TRELLIS_SERVE_OPENAI_JSON_WRITER_H

#include <string.h>

#include "base/json.h"

/* Appends `lead` as it is, then the value, which it releases. */
static inline void write_value(struct buffer *out, const char *lead, json_t *value)
{
    buffer_append(out, lead, strlen(lead));
    json_format(out, value, JSON_COMPACT | JSON_ENCODE_ANY);
    json_decref(value);
}

/* Appends `lead` as it is, then an array of integers. */
static inline void write_integers(struct buffer *out, const char *lead, const int32_t *values,
                                  int32_t n)
{
    buffer_format(out, "%s[", lead);
    for (int32_t i = 0; i < n; i++)
        buffer_format(out, "%s%d", i > 0 ? "," : "", values[i]);
    buffer_append(out, "]", 1);
}

#endif
