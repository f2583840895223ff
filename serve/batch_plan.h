/* Which lines of a batch are left to run. It keeps a few digests for each line, and no text. */
#ifndef TRELLIS_SERVE_BATCH_PLAN_H
#define TRELLIS_SERVE_BATCH_PLAN_H

#include "serve/batch_output.h"

struct batch_item {
    struct batch_key key;
    uint64_t digest; /* as batch_input_parse() gives it */
    int64_t line;
    int64_t first_line; /* of its id, if it repeats one; else 0 */
    bool owns_id, is_in_part, is_done;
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
    int64_t n_requests, n_done, n_failed; /* of the part; the failed ones are among the done */
};

/* Reads the whole input, and refuses one in which no line is a request. This and the next call give
 * way to a request to stop. */
MUST_CHECK bool batch_plan_open(struct batch_plan *plan, struct batch_input *in,
                                struct batch_part part, struct error *err);

/* Reads the output, and leaves only the part's unfinished items, in the order of their lines.
 * Refuses if a finished request was edited, or if the output belongs to other requests. */
MUST_CHECK bool batch_plan_subtract(struct batch_plan *plan, struct batch_output *out,
                                    bool is_known, const char *input_path, struct error *err);
void batch_plan_close(struct batch_plan *plan);

#endif
