#include "text/grammar/token_table.h"

#include "text/tokenizer/pipeline.h"

/* llguidance takes a token that starts with this byte, which no UTF-8 has, as a named one. */
#define NAMED "\xFF"

static void start_table(struct buffer *table, uint32_t n_tokens)
{
    buffer_append(table, &n_tokens, sizeof n_tokens);
    for (uint32_t id = 0; id < n_tokens; id++)
        buffer_append(table, &(uint32_t){0}, sizeof(uint32_t));
}

static void set_next(struct buffer *table, uint32_t id, bool is_named, struct span bytes)
{
    buffer_append(table, NAMED, is_named);
    span_append(table, bytes);
    token_table_sizes(table)[id] = (uint32_t)bytes.size + is_named;
}

/* A plain token with that first byte is left empty, or it would pass for a named one's start. */
void token_table_make(struct buffer *table, const struct tokenizer *tokenizer, int32_t vocab_size,
                      const struct id_list *markers)
{
    start_table(table, (uint32_t)vocab_size + 1);
    for (int32_t id = 0; id < vocab_size; id++) {
        enum token_kind kind = decoder_kind(&tokenizer->decoder, id);
        if (kind == TOKEN_ABSENT)
            continue;
        struct span bytes = decoder_bytes(&tokenizer->decoder, id, false);
        if (!memchr(bytes.data, *NAMED, bytes.size))
            set_next(table, (uint32_t)id,
                     kind == TOKEN_SPECIAL || (markers && id_list_has(markers, id)), bytes);
    }
    set_next(table, (uint32_t)vocab_size, true, (struct span){"<end of text>", 13});
}

void token_table_thin(struct buffer *thin, const struct buffer *table)
{
    start_table(thin, token_table_count(table));
    const char *bytes = token_table_bytes(table);
    for (uint32_t id = 0; id < token_table_count(table); id++) {
        size_t size = token_table_sizes(table)[id];
        if (size == 1 || (size > 1 && *bytes == *NAMED))
            set_next(thin, id, false, (struct span){bytes, size});
        bytes += size;
    }
}
