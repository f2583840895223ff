/* The turn that a request's body asks for: its format, its tools and its budget for reasoning. */
#ifndef TRELLIS_TEXT_REPLY_TURN_REQUEST_H
#define TRELLIS_TEXT_REPLY_TURN_REQUEST_H

#include "text/reply/turn.h"

/* What turn_request_read() reads of a chat beyond chat_fields and output_format_fields; ends with
 * NULL. */
extern const char *const turn_fields[];

/* It owns what its turn points to, but for the syntax and the prompt. */
struct turn_request {
    struct turn turn;
    bool names_function;   /* "tool_choice" does */
    struct buffer grammar; /* as turn_write_grammar() gives it */
    const char *field;     /* a constant: the member that the grammar stands for, or the first */
};

/* `syntax` is NULL for a plain prompt, which can ask only for a format. The body must come from
 * json_parse_typed() or json_loadb(). Close the request even when this fails. */
MUST_CHECK bool turn_request_read(struct turn_request *request, const json_t *body,
                                  const struct reply_syntax *syntax, const struct id_list *prompt,
                                  struct error *err);
void turn_request_close(struct turn_request *request);

/* Makes an error of its grammar name the field, and the remedy for a keyword. Yields false. */
bool turn_request_blame(const struct turn_request *request, struct error *err);

#endif
