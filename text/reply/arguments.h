/* Turns a call's arguments into a JSON object as they arrive, whether they are JSON or tags. */
#ifndef TRELLIS_TEXT_REPLY_ARGUMENTS_H
#define TRELLIS_TEXT_REPLY_ARGUMENTS_H

#include "text/reply/json_reader.h"

struct arguments {
    struct buffer json; /* only grows */

    const struct reply_syntax *syntax;
    const json_t *root;
    struct json_reader reader;
    struct buffer skipped; /* what the reader has made of the present tag's text */

    /* The object of the arguments, then each tag that is open. */
    struct level {
        const json_t *schema;
        unsigned kinds;
        enum { LEVEL_NEW, LEVEL_JSON, LEVEL_STRING, LEVEL_SCALAR, LEVEL_OBJECT, LEVEL_ARRAY } state;
        size_t begin; /* of its text */
        bool has_items;
    } * levels;
    size_t n_levels, capacity;
};

/* Borrows the function's schema. */
void arguments_open(struct arguments *a, const struct reply_syntax *syntax, const json_t *schema);
void arguments_close(struct arguments *a);

/* MATCH_YES once they are whole. After MATCH_NO, the cursor is near the fault. */
enum match arguments_read(struct arguments *a, struct cursor *c);

#endif
