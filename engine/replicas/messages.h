/* What rank 0 and a replica's leader tell each other: orders go out, and events come back. A
 * message is a run of either. All ranks have the same build, so structs travel as they lie in
 * memory. */
#ifndef TRELLIS_ENGINE_REPLICAS_MESSAGES_H
#define TRELLIS_ENGINE_REPLICAS_MESSAGES_H

#include "engine/replica.h"

/* Rank 0's record of a request. To a leader, its address is only the request's name. */
struct ticket;

/* A pause and a close cancel whatever is unfinished, and let the replica's other ranks out of
 * worker_serve(). A token table comes before the first grammar, and a request that has a grammar
 * has the latest. */
enum order_kind {
    ORDER_TOKEN_TABLE,
    ORDER_GRAMMAR,
    ORDER_ADD,
    ORDER_CANCEL,
    ORDER_PAUSE,
    ORDER_CLOSE
};

struct order {
    struct ticket *ticket;
    enum order_kind kind;
    int32_t n_cached; /* as for replica_add() */
    size_t n_bytes;   /* of the table or the grammar that follows it */
};

enum event_kind {
    EVENT_LOGITS, /* followed by the logits */
    EVENT_PROMPT_TOKEN,
    EVENT_TOKEN,
    EVENT_FINISH, /* with FINISH_GRAMMAR_FAILED, followed by a struct error */
    EVENT_STATUS, /* followed by a struct replica_status */
};

/* All but a status stand for a call of one of the request's callbacks. */
struct event {
    struct ticket *ticket;
    enum event_kind kind;
    int32_t number;            /* the callback's position, index or id */
    enum finish_reason finish; /* the request's, at that time */
    int32_t n_reused;
    bool has_scores; /* which follow it */
};

struct replica_status {
    struct engine_stats stats;
    struct saturation clipping;
    bool is_closed;
};

/* A leader's copy of a request. Its callbacks are rank 0's, and only tell which ones are set. */
struct request_copy {
    struct request request;
    struct id_list stop_ids;
    void *arrays; /* holds all that the request borrows */
};

/* What is left to read of a message. Each item in it is aligned for any of these types. */
struct reader {
    const char *next, *end;
};

static inline struct reader reader_of(const struct buffer *message)
{
    return (struct reader){message->data,
                           message->size ? message->data + message->size : message->data};
}

void message_put(struct buffer *message, const void *item, size_t n_bytes);
const void *message_take(struct reader *reader, size_t n_bytes);

void message_put_scores(struct buffer *message, const struct scores *scores);
void message_take_scores(struct scores *out, struct reader *reader);

/* A request follows its ORDER_ADD. Taking it replaces only the fields that a caller fills in. */
void message_put_request(struct buffer *message, const struct request *r);
void message_take_request(struct request_copy *copy, struct reader *reader);

void request_copy_close(struct request_copy *copy);

#endif
