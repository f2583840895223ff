/* Other ways to spell one conversation, for templates that cannot hold it as it came. */
#ifndef TRELLIS_TEXT_CHAT_ADAPT_H
#define TRELLIS_TEXT_CHAT_ADAPT_H

#include <jansson.h>

#include "base/buffer.h"
#include "text/tokenizer/span.h"

enum adaptation {
    ADAPT_DESCRIBE = 1 << 0,         /* the tools' description ends the first system message */
    ADAPT_DESCRIBE_AS_USER = 1 << 1, /* it begins the first user's message */
    ADAPT_FUNCTIONS = 1 << 2,        /* "function_call" and the role "function" become a tool's */
    ADAPT_DEVELOPER = 1 << 3,        /* the role "developer" becomes "system" */
    ADAPT_GATHER = 1 << 4,           /* all instructions become one system message at the start */
    ADAPT_FOLD = 1 << 5,           /* all instructions go to the start of the last user's message */
    ADAPT_SPLIT_TEXT = 1 << 6,     /* text that comes with calls gets a message before them */
    ADAPT_DEFER_TEXT = 1 << 7,     /* text beside calls joins the assistant's later text */
    ADAPT_SPLIT_CALLS = 1 << 8,    /* each call gets a message, which its result follows */
    ADAPT_PARSED = 1 << 9,         /* arguments that are the JSON text of an object are parsed */
    ADAPT_WRITE_RESULTS = 1 << 10, /* tools' results become text in users' messages */
    ADAPT_WRITE_CALLS = 1 << 11,   /* calls become lines of JSON in their message's text */
    ADAPT_UNPARSED = 1 << 12,      /* arguments that are no string become JSON text */
    ADAPT_EMPTY = 1 << 13,         /* absent content becomes "" */
    ADAPT_NULL = 1 << 14,          /* absent or empty content beside calls becomes none */
    ADAPT_SHORT_IDS = 1 << 15, /* calls' ids become nine letters or digits, as Mistral's must be */
    ADAPT_NAMED_IDS = 1 << 16, /* calls' ids become "functions.NAME:N", for Kimi's template,
                                * which writes no other name */
    ADAPT_PARTS = 1 << 17,     /* text becomes a list of one part; left to chat_trace() */
};

struct chat_turns {
    json_t *messages;
    struct id_list numbers; /* for each message, its place in the request */
};

/* Copies messages from chat_messages_read(), and applies the adaptations in the order above.
 * Returns those that changed something. Only the first two read `description`. */
unsigned chat_adapt(struct chat_turns *out, const json_t *messages, struct span description,
                    unsigned adaptations);
void chat_turns_close(struct chat_turns *turns);

#endif
