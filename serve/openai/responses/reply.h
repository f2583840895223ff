/* Private to serve/openai/: a chat's one choice as a response, whole or as events. */
#ifndef TRELLIS_SERVE_OPENAI_RESPONSES_REPLY_H
#define TRELLIS_SERVE_OPENAI_RESPONSES_REPLY_H

#include "serve/openai/choice.h"

/* Appends JSON on one line. */
void responses_write_whole(struct buffer *out, const struct completion *c);

/* Gives on_event each event that is new since the choice's mark, and moves the mark. Call it after
 * each token, and with the choice's finish at the last. Every event opens with {"type":"NAME". */
void responses_send_events(struct completion_choice *choice);

#endif
