#include "serve/openai/logprobs.h"

#include <stdlib.h>

#include "base/memory.h"
#include "serve/openai/json_writer.h"
#include "text/tokenizer/spelling.h"

struct row {
    double *logprob, *top_logprobs;
    int32_t *top_ids;
};

static struct row row_at(const struct logprob_table *t, int32_t position)
{
    size_t row = (size_t)(position - t->positions.begin), n_top = (size_t)t->n_top;
    double *logprob = t->logprobs + row * (1 + n_top);
    return (struct row){logprob, logprob + 1, t->top_ids + row * n_top};
}

/* Room for every row is taken at once. What is never written is never resident. */
void logprob_table_set(struct logprob_table *t, int32_t position, const struct scores *scores)
{
    size_t n_rows = (size_t)range_size(t->positions), n_top = (size_t)t->n_top;
    if (!t->logprobs) {
        t->logprobs = memory_resize(NULL, n_rows * (1 + n_top), sizeof *t->logprobs);
        t->top_ids = memory_resize(NULL, n_rows * n_top, sizeof *t->top_ids);
    }
    struct row row = row_at(t, position);
    *row.logprob = scores->logprob;
    memcpy(row.top_logprobs, scores->top_logprobs, n_top * sizeof *row.top_logprobs);
    memcpy(row.top_ids, scores->top_ids, n_top * sizeof *row.top_ids);
}

void logprob_table_close(struct logprob_table *t)
{
    free(t->logprobs);
    free(t->top_ids);
    *t = (struct logprob_table){0};
}

/* Makes a list's entry for one position. */
typedef json_t *entry_maker(const struct logprob_table *t, int32_t position);

static void write_list(struct buffer *out, const char *lead, entry_maker *make,
                       const struct logprob_table *t, struct range positions)
{
    buffer_format(out, "%s[", lead);
    for (int32_t i = positions.begin; i < positions.end; i++)
        write_value(out, i > positions.begin ? "," : "", make(t, i));
    buffer_append(out, "]", 1);
}

static json_t *chat_token(const struct tokenizer *tokenizer, int32_t id, double logprob)
{
    return json_pack("{s:o, s:f, s:o}", "token", spelling_text(tokenizer, id), "logprob", logprob,
                     "bytes", spelling_bytes(tokenizer, id));
}

static json_t *chat_entry(const struct logprob_table *t, int32_t position)
{
    struct row row = row_at(t, position);
    json_t *entry = chat_token(t->tokenizer, t->tokens->ids[position], *row.logprob);
    json_t *top = json_array();
    for (int32_t k = 0; k < t->n_top; k++)
        json_array_append_new(top, chat_token(t->tokenizer, row.top_ids[k], row.top_logprobs[k]));
    json_object_set_new(entry, "top_logprobs", top);
    return entry;
}

void logprobs_write_chat(struct buffer *out, const struct logprob_table *t, struct range positions)
{
    write_list(out, "{\"content\":", chat_entry, t, positions);
    buffer_append(out, "}", 1);
}

static json_t *token_entry(const struct logprob_table *t, int32_t position)
{
    return spelling_exact(t->tokenizer, t->tokens->ids[position]);
}

static json_t *logprob_entry(const struct logprob_table *t, int32_t position)
{
    return position > 0 ? json_real(*row_at(t, position).logprob) : json_null();
}

static bool is_taken(const json_t *key, const json_t *top, const json_t *chosen)
{
    return json_equal(key, chosen) || json_object_get(top, json_string_value(key));
}

/* Distinct tokens may share a text, as "A" and the byte token <0x41> do. The chosen token always
 * has its plain key, so that its entry in `tokens` finds it. */
static json_t *free_key(const struct tokenizer *tokenizer, int32_t id, const json_t *top,
                        const json_t *chosen)
{
    json_t *key = spelling_exact(tokenizer, id);
    if (!is_taken(key, top, chosen))
        return key;
    json_decref(key);
    key = spelling_escaped(tokenizer, id);
    if (!is_taken(key, top, chosen))
        return key;
    json_decref(key);
    return json_sprintf("token_id:%d", id);
}

/* An entry of "top_logprobs": the likeliest tokens, then the chosen one if it is not among them. */
static json_t *top_entry(const struct logprob_table *t, int32_t position)
{
    if (position == 0)
        return json_null();
    struct row row = row_at(t, position);
    json_t *top = json_object(), *chosen = token_entry(t, position);
    for (int32_t k = 0; k < t->n_top; k++) {
        json_t *key = row.top_ids[k] == t->tokens->ids[position]
                          ? json_incref(chosen)
                          : free_key(t->tokenizer, row.top_ids[k], top, chosen);
        json_object_set_new(top, json_string_value(key), json_real(row.top_logprobs[k]));
        json_decref(key);
    }
    json_object_set_new(top, json_string_value(chosen), json_real(*row.logprob));
    json_decref(chosen);
    return top;
}

void logprobs_write_completion(struct buffer *out, const struct logprob_table *t,
                               struct range positions, const int32_t *offsets)
{
    write_list(out, "{\"tokens\":", token_entry, t, positions);
    write_list(out, ",\"token_logprobs\":", logprob_entry, t, positions);
    write_list(out, ",\"top_logprobs\":", top_entry, t, positions);
    write_integers(out, ",\"text_offset\":", offsets, range_size(positions));
    buffer_append(out, "}", 1);
}
