/* The patterns in which the table spells a syntax, and how they match a reply.
 *
 * Both are marked text: UTF-8 in which each added token of a marker is a mark, which is the byte
 * MARK and then 0x80 plus the token's place in the syntax's list. No text can hold a mark, so a
 * marker that is a token is told from the same letters in other tokens. */
#ifndef TRELLIS_TEXT_REPLY_PATTERN_H
#define TRELLIS_TEXT_REPLY_PATTERN_H

#include <jansson.h>

#include "text/tokenizer/span.h"

#define MARK "\xC0"

/* Every element matches a bounded number of bytes. All else in a pattern stands for itself. */
#define GAP "\1"   /* any white space, or none */
#define NAME "\2"  /* an offered function's name */
#define KEY "\3"   /* an argument's name, up to the pattern's next byte */
#define WORD "\4"  /* letters, digits, - and _ */
#define LINE "\5"  /* nothing, where only white space stands earlier in the line */
#define LOOSE "\6" /* opens a second alternative that models write, but that no grammar offers */
#define GROUP "\16"
#define OR "\17"
#define END_GROUP "\20"
#define EITHER(a, b) GROUP a OR b END_GROUP
#define MAYBE(a) EITHER(a, "")

enum { MAX_GAP_BYTES = 16, MAX_LOOSE_GAP_BYTES = 256, MAX_WORD_BYTES = 32, MAX_KEY_BYTES = 256 };

enum match { MATCH_NO, MATCH_YES, MATCH_MORE /* only more text can tell */ };

/* A place in a marked text that may grow, by whole characters. */
struct cursor {
    struct span text;
    size_t at;
    bool is_last, is_loose, is_line_start;
    json_t *functions;

    /* What the latest NAME and KEY matched. The key lasts until the text grows. */
    const char *name;
    struct span key;
};

/* Moves past the pattern if it matches here. NULL matches nowhere. Once the answer is MATCH_YES or
 * MATCH_NO, more text does not change it. */
enum match pattern_take(struct cursor *c, const char *pattern);

/* What follows the END_GROUP of the group that `inside` is in. */
const char *pattern_after_group(const char *inside);

static inline bool is_blank(char byte)
{
    return byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r';
}

static inline enum match cursor_ran_out(const struct cursor *c)
{
    return c->is_last ? MATCH_NO : MATCH_MORE;
}

/* False if the text ends with them. */
bool cursor_skip_blanks(struct cursor *c);

/* Moves past one character or mark, and gives it. */
struct span cursor_step(struct cursor *c);

#endif
