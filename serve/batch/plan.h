/* The lines of a batch, and which of them have results. It keeps a few digests for each line, and
 * no text. */
#ifndef TRELLIS_SERVE_BATCH_PLAN_H
#define TRELLIS_SERVE_BATCH_PLAN_H

#include "serve/batch/input.h"
#include "serve/batch/part.h"

struct batch_item {
    struct batch_key key;
    uint64_t digest; /* as batch_input_parse() gives it */
    int64_t line;
    int64_t first_line; /* of the line that owns its id, if that is another; else 0 */

    /* Of the lines with one id, the first with the strongest claim owns it. */
    enum { CLAIM_STRING, CLAIM_INTEGER, CLAIM_UNPARSED } claim;
    bool owns_id, is_in_part;
    bool has_result; /* as the last survey found */
};

/* What names the item's result: the request's digest, or for a line that owns no id, a digest of
 * that and of how many such lines came before. So neither depends on a line's number. */
static inline uint64_t batch_item_mark(const struct batch_item *item)
{
    return item->owns_id ? item->digest : item->key.words[1];
}

struct batch_plan {
    struct batch_item *items;
    int64_t n_items;
    bool is_by_key; /* the items are sorted by key, and not by line */
    struct batch_part part;
    int64_t n_requests; /* in the part */
};

/* Reads the whole input, and refuses one in which no line is a request. Gives way to a request to
 * stop. */
MUST_CHECK bool batch_plan_open(struct batch_plan *plan, struct batch_input *in,
                                struct batch_part part, struct error *err);
void batch_plan_close(struct batch_plan *plan);

/* The item that has the key of an id, or with a NULL key, that owns no id and has the mark. NULL if
 * there is none. Finding and sorting may move the items. */
struct batch_item *batch_plan_find(struct batch_plan *plan, const struct batch_key *key,
                                   uint64_t mark);
void batch_plan_sort_by_line(struct batch_plan *plan);

#endif
