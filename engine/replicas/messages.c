#include "engine/replicas/messages.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

enum { ALIGNMENT = 8 };

static size_t padding_after(size_t n_bytes)
{
    return -n_bytes % ALIGNMENT;
}

void message_put(struct buffer *message, const void *item, size_t n_bytes)
{
    if (n_bytes == 0)
        return;
    buffer_append(message, item, n_bytes);
    buffer_append(message, (char[ALIGNMENT]){0}, padding_after(n_bytes));
}

const void *message_take(struct reader *reader, size_t n_bytes)
{
    const char *item = reader->next;
    reader->next += n_bytes + padding_after(n_bytes);
    assert(reader->next <= reader->end);
    return item;
}

void message_put_scores(struct buffer *message, const struct scores *scores)
{
    size_t n_top = (size_t)scores->n_top;
    message_put(message, scores, offsetof(struct scores, top_ids) + n_top * sizeof(int32_t));
    message_put(message, scores->top_logprobs, n_top * sizeof(double));
}

void message_take_scores(struct scores *out, struct reader *reader)
{
    memcpy(out, reader->next, offsetof(struct scores, top_ids));
    size_t n_top = (size_t)out->n_top;
    size_t head_bytes = offsetof(struct scores, top_ids) + n_top * sizeof(int32_t);
    memcpy(out, message_take(reader, head_bytes), head_bytes);
    memcpy(out->top_logprobs, message_take(reader, n_top * sizeof(double)), n_top * sizeof(double));
}

/* The fields that a request's caller fills in. */
enum { CALLERS_BYTES = offsetof(struct request, finish) };

struct request_head {
    int32_t n_stop_ids;
    size_t arrays_bytes;
};

void message_put_request(struct buffer *message, const struct request *r)
{
    const struct sampling *s = &r->sampling;
    struct id_list stop_ids = r->stop_ids ? *r->stop_ids : (struct id_list){0};
    struct buffer arrays = {0};
    message_put(&arrays, r->prompt, (size_t)r->n_prompt * sizeof *r->prompt);
    message_put(&arrays, stop_ids.ids, (size_t)stop_ids.n * sizeof *stop_ids.ids);
    message_put(&arrays, s->biases, (size_t)s->n_biases * sizeof *s->biases);
    message_put(&arrays, s->bans, (size_t)s->n_bans * sizeof *s->bans);
    message_put(&arrays, s->allowed, (size_t)s->n_allowed * sizeof *s->allowed);
    struct request_head head = {stop_ids.n, arrays.size};
    message_put(message, r, CALLERS_BYTES);
    message_put(message, &head, sizeof head);
    message_put(message, arrays.data, arrays.size);
    buffer_close(&arrays);
}

void message_take_request(struct request_copy *copy, struct reader *reader)
{
    memcpy(&copy->request, message_take(reader, CALLERS_BYTES), CALLERS_BYTES);
    struct request_head head = *(const struct request_head *)message_take(reader, sizeof head);
    copy->arrays = memory_resize(copy->arrays, head.arrays_bytes, 1);
    memcpy(copy->arrays, message_take(reader, head.arrays_bytes), head.arrays_bytes);
    struct reader arrays = {copy->arrays, (char *)copy->arrays + head.arrays_bytes};

    struct request *r = &copy->request;
    struct sampling *s = &r->sampling;
    r->prompt = message_take(&arrays, (size_t)r->n_prompt * sizeof *r->prompt);
    copy->stop_ids = (struct id_list){
        (int32_t *)message_take(&arrays, (size_t)head.n_stop_ids * sizeof(int32_t)),
        head.n_stop_ids};
    r->stop_ids = r->stop_ids ? &copy->stop_ids : NULL;
    s->biases = message_take(&arrays, (size_t)s->n_biases * sizeof *s->biases);
    s->bans = message_take(&arrays, (size_t)s->n_bans * sizeof *s->bans);
    const int32_t *allowed = message_take(&arrays, (size_t)s->n_allowed * sizeof *s->allowed);
    s->allowed = s->allowed ? allowed : NULL;
}

void request_copy_close(struct request_copy *copy)
{
    request_close(&copy->request);
    free(copy->arrays);
    *copy = (struct request_copy){0};
}
