/* Private to serve/openai/: a completion as OpenAI's JSON. */
#ifndef TRELLIS_SERVE_OPENAI_REPLY_H
#define TRELLIS_SERVE_OPENAI_REPLY_H

#include "serve/openai/choice.h"

/* Writing appends JSON on one line. A chunk holds what is new in a choice, and moves its mark. */
void reply_write_whole(struct buffer *out, const struct completion *c);
void reply_write_chunk(struct buffer *out, struct completion_choice *choice);
void reply_write_usage_chunk(struct buffer *out, const struct completion *c);

#endif
