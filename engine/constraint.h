/* Holds a request to its grammar, with a mask for each row that chooses one of its tokens.
 *
 * A matcher's failures depend on the calls that it has had. So the request's own matcher makes one
 * mask and takes one token at each position, however the steps fall. A second one, the scout, runs
 * ahead over drafts, and a row that it has masked counts only if the first gives the same mask. */
#ifndef TRELLIS_ENGINE_CONSTRAINT_H
#define TRELLIS_ENGINE_CONSTRAINT_H

#include <pthread.h>
#include <stdatomic.h>

#include "engine/scheduler.h"
#include "text/grammar/compiler.h"

struct request;

/* Zeroed for a request without a grammar. */
struct constraint {
    struct compilation *compilation; /* which the replica holds for it */
    bool is_compiling;
    struct matcher *own, *scout;
    int32_t n_scouted; /* the tokens of the output that the scout has */

    /* For the next token, and then for the token after each draft of the latest step. */
    uint32_t *masks;
    bool has_next;
    int32_t n_masked_drafts, masked_at; /* the sequence had this many tokens at the time */

    bool is_at_end; /* no token can follow; the request's grammar_failure tells if that is bad */

    /* After a slow mask, the next is made on a thread of its own while other sequences run. */
    bool is_slow, has_thread;
    atomic_bool thread_is_done;
    pthread_t thread;
};

void constraint_close(struct constraint *c);

/* Gives masks to the rows of a batch whose steps before it have all landed. `sampling` is as
 * outputs_describe() left it. */
void constraints_mask(struct step *sampling, struct microbatch *batch, struct backend *b);

/* Drops the sequence's drafts from the first that the grammar rules out. */
void constraint_trim_drafts(struct request *r);

/* Whether the row that chose the request's next token had the right mask. */
bool constraint_confirms(struct request *r);

/* Follows the token that the sequence has just gained, and may reach the end. */
void constraint_push(struct request *r, int32_t id);

/* For a sequence with no step in flight: starts a thread on its next mask if the last was slow, and
 * tells whether it did. The request is then that thread's until constraint_rejoins() says so. */
bool constraint_goes_aside(struct request *r);
bool constraint_rejoins(struct constraint *c);

#endif
