/* The table of the syntaxes in which models write, and a model's own choice from it. Detection, the
 * parser and the grammar all work from these rows. */
#ifndef TRELLIS_TEXT_REPLY_TABLE_H
#define TRELLIS_TEXT_REPLY_TABLE_H

#include "text/reply/pattern.h"
#include "text/reply/syntax.h"

/* The patterns of a row. Those that it lacks are NULL.
 *
 *   calls      CALLS_OPEN call {CALLS_BETWEEN call} CALLS_CLOSE
 *   call       (CALL_HEAD | CALL_OTHER_HEAD) arguments CALL_TAIL
 *   arguments  a JSON object | {(TAG_OPEN | TAG_OPEN_JSON) value TAG_CLOSE} TAGS_END
 *
 * White space may stand between these pieces, except inside a call's head or beside a value. */
enum slot {
    CALLS_OPEN,
    CALLS_BETWEEN,
    CALLS_CLOSE,
    CALL_HEAD,
    CALL_OTHER_HEAD,
    CALL_TAIL,
    TAG_OPEN,
    TAG_OPEN_JSON, /* for values other than strings, if the tag tells them apart */
    TAG_CLOSE,
    TAGS_END,
    STRING_QUOTE, /* arguments are JSON, but with this around raw strings and TAG_OPEN for keys */

    THINK_OPEN,
    THINK_CLOSE,
    THINK_SEPARATOR, /* the white space that is usual before the answer */

    /* A turn may be a series of messages, each with a header and ended by THINK_CLOSE. */
    MESSAGE_START,
    ANSWER_HEADER,
    N_SLOTS
};

enum { MAX_ROW_NAMES = 11 };

struct row {
    const char *names[MAX_ROW_NAMES]; /* as in vLLM; ends with NULL */
    const char *patterns[N_SLOTS];
    const char *hand_over; /* the token that ends a turn with calls, if that is not the usual one */
    const char *bare_key;  /* if a call is a JSON object with no marker, the key of its arguments */
    bool is_single;        /* the model knows only one call a turn */
    bool has_python_words; /* a tag may hold True, False or None */
    bool nests_tags;       /* objects and arrays are tags too, and not JSON */
};

/* Each ends with a row that has no name. Detection takes the first row that fits. */
extern const struct row call_rows[], reasoning_rows[];

/* The key of each item of an array, where tags nest. */
#define ITEM_KEY "item"

struct reply_syntax {
    const struct tokenizer *tokenizer;
    struct parser_names names;
    const struct row *calls;   /* NULL if it has none */
    char *patterns[N_SLOTS];   /* those of both rows, as marked text */
    struct id_list marker_ids; /* in the order of their marks */
    struct span spellings[64];
};

/* Either row may be NULL. */
struct reply_syntax *syntax_of_rows(const struct tokenizer *tokenizer, const struct row *calls,
                                    const struct row *reasoning);

/* Appends the mark of an id, and says whether it has one. */
bool syntax_mark(struct buffer *text, const struct reply_syntax *syntax, int32_t id);

static inline int32_t mark_index(const char *mark)
{
    return (uint8_t)mark[1] - 0x80;
}

#endif
