/* What generate asks of its output: the format that its flags give, and what a conversation's file
 * says of formats, tools and reasoning. */
#ifndef TRELLIS_LAUNCHER_ARGS_FORMAT_H
#define TRELLIS_LAUNCHER_ARGS_FORMAT_H

#include "launcher/args/prompt.h"
#include "text/grammar/compiler.h"
#include "text/reply/turn_request.h"

struct format {
    struct reply_syntax *syntax; /* NULL for a plain prompt */
    struct turn_request asked;
    struct buffer token_table;
    struct grammar_source grammar;
};

bool format_is_given(const struct options *o);

/* Borrows the prompt. Close the format even when this fails. */
MUST_CHECK bool format_read(struct format *f, const struct conversation *conversation,
                            const struct id_list *prompt, const struct model *model,
                            const struct options *o, struct error *err);
void format_close(struct format *f);

#endif
