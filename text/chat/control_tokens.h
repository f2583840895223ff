/* Control tokens, which give a conversation its structure, and how guarded text is kept from
 * becoming one. A guard has a byte for each byte of a text, which is 1 where that is guarded. */
#ifndef TRELLIS_TEXT_CHAT_CONTROL_TOKENS_H
#define TRELLIS_TEXT_CHAT_CONTROL_TOKENS_H

#include <jansson.h>

#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/tokenizer.h"

struct control_tokens {
    uint16_t *spelling_bytes; /* by id, less a leading space; 0 if it is no control token */
    bool some_are_normalized;
};

/* Marks the special tokens, and the other added tokens that are markup: those of the form <|...|>,
 * those that `literals` spells, and those in the array `listed`, which may be NULL. A zeroed set is
 * ready, and further calls add to it. */
void control_tokens_add(struct control_tokens *controls, const struct tokenizer *tokenizer,
                        struct span literals, const json_t *listed);
void control_tokens_close(struct control_tokens *controls);

/* As added_tokens_next(), but passes over each control token with a guarded byte, and says whether
 * there was one. `guard` may be NULL. */
bool control_tokens_next(struct added_scan *scan, const struct added_tokens *added,
                         const struct control_tokens *controls, const char *guard);

/* Where merging has made a control token, from ids[first] on, spells it out in characters. */
MUST_CHECK bool control_tokens_respell(struct id_list *ids, int32_t first,
                                       struct tokenizer *tokenizer,
                                       const struct control_tokens *controls, struct error *err);

#endif
