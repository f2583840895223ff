#include "text/tokenizer/decoder.h"

#include <ctype.h>
#include <stdlib.h>

#include "base/memory.h"
#include "text/tokenizer/byte_level.h"

/* A step that rewrites one token. Its texts are borrowed from the JSON. */
struct rewrite {
    enum { REWRITE_REPLACE, REWRITE_STRIP, REWRITE_BYTE_FALLBACK, REWRITE_BYTE_LEVEL } kind;
    struct pattern *pattern;
    struct span content;
    bool removes_in_opening; /* in a text's first token, matches are replaced by nothing */
    int32_t n_start, n_stop; /* the most to strip from each end */
};

struct chain {
    struct decoder *decoder;
    struct rewrite rewrites[MAX_STEPS];
    int32_t n_rewrites;
    enum { AT_TOKENS, AT_BYTES, AT_TEXT } stage; /* what a further step would see */
    bool opening_differs;
    bool spaced; /* with no decoder at all, spaces go between the tokens */
    struct buffer results[2];
};

static bool read_metaspace(struct chain *chain, struct rewrite *step, const json_t *json,
                           struct error *err)
{
    struct span mark = {0};
    enum prepend_scheme scheme = PREPEND_ALWAYS;
    if (!step_get_character(&mark, json, "replacement", err) ||
        !step_get_prepend_scheme(&scheme, json, err))
        return false;
    step->content = (struct span){" ", 1};
    step->removes_in_opening = scheme != PREPEND_NEVER;
    chain->opening_differs |= step->removes_in_opening;
    return pattern_open_literal(&step->pattern, mark, err);
}

static bool read_strip(struct rewrite *step, const json_t *json, struct error *err)
{
    step->kind = REWRITE_STRIP;
    return step_get_character(&step->content, json, "content", err) &&
           json_get_i32(&step->n_start, json, "start", 0, INT32_MAX, JSON_REQUIRED, err) &&
           json_get_i32(&step->n_stop, json, "stop", 0, INT32_MAX, JSON_REQUIRED, err);
}

static bool read_text_strip(struct decoder *decoder, const json_t *json, struct error *err)
{
    struct rewrite strip = {0};
    if (!read_strip(&strip, json, err))
        return false;
    if (strip.n_stop > 0 || decoder->stripped.size > 0)
        return error_input(err, "on the joined text, only one Strip with \"stop\" 0 is supported");
    span_append(&decoder->stripped, strip.content);
    decoder->n_stripped = strip.n_start;
    return true;
}

static bool read_step(void *section, const char *type, const json_t *json, struct error *err)
{
    struct chain *chain = section;
    if (strcmp(type, "Fuse") == 0) {
        chain->stage = AT_TEXT;
        return true;
    }
    if (strcmp(type, "Strip") == 0 && chain->stage == AT_TEXT)
        return read_text_strip(chain->decoder, json, err);
    if (chain->stage != AT_TOKENS)
        return error_input(err, "not supported after ByteFallback, ByteLevel or Fuse");
    struct rewrite *step = &chain->rewrites[chain->n_rewrites++];
    if (strcmp(type, "Replace") == 0)
        return pattern_read(&step->pattern, json, err) &&
               step_get_text(&step->content, json, "content", err);
    if (strcmp(type, "Metaspace") == 0)
        return read_metaspace(chain, step, json, err);
    if (strcmp(type, "Strip") == 0)
        return read_strip(step, json, err);
    if (strcmp(type, "ByteFallback") == 0) {
        step->kind = REWRITE_BYTE_FALLBACK;
        chain->stage = AT_BYTES;
        chain->decoder->byte_fallback = true;
        return true;
    }
    if (strcmp(type, "ByteLevel") == 0) {
        step->kind = REWRITE_BYTE_LEVEL;
        chain->stage = AT_TEXT;
        return true;
    }
    return step_refuse("ByteLevel, Metaspace, Replace, ByteFallback, Fuse and Strip", err);
}

static struct span strip_token(const struct rewrite *step, struct span token)
{
    size_t n = step->content.size;
    for (int32_t i = 0; i < step->n_start && span_starts_with(token, step->content); i++)
        token = span_part(token, n, token.size);
    for (int32_t i = 0; i < step->n_stop && token.size >= n; i++)
        if (span_equal(span_part(token, token.size - n, token.size), step->content))
            token.size -= n;
        else
            break;
    return token;
}

static void read_byte_token(struct buffer *out, struct span token)
{
    const char *text = token.data;
    if (token.size == 6 && memcmp(text, "<0x", 3) == 0 && isxdigit((uint8_t)text[3]) &&
        isxdigit((uint8_t)text[4]) && text[5] == '>')
        buffer_append(out, &(uint8_t){(uint8_t)strtol(text + 3, NULL, 16)}, 1);
    else
        span_append(out, token);
}

static bool append_token(struct buffer *out, struct chain *chain, struct span token, bool opening,
                         struct error *err)
{
    size_t original_size = token.size;
    for (int32_t i = 0; i < chain->n_rewrites; i++) {
        const struct rewrite *step = &chain->rewrites[i];
        struct buffer *result = &chain->results[i % 2];
        struct span content = step->content;
        buffer_truncate(result, 0);
        switch (step->kind) {
        case REWRITE_REPLACE:
            content.size = opening && step->removes_in_opening ? 0 : content.size;
            if (!pattern_replace(result, step->pattern, token, content, original_size, err))
                return false;
            break;
        case REWRITE_STRIP:
            span_append(result, strip_token(step, token));
            break;
        case REWRITE_BYTE_FALLBACK:
            read_byte_token(result, token);
            break;
        case REWRITE_BYTE_LEVEL:
            byte_level_read(result, token);
            break;
        }
        token = span_of(result);
    }
    if (chain->spaced && !opening)
        buffer_append(out, " ", 1);
    span_append(out, token);
    return span_check_size(span_of(out), err);
}

static bool fill_table(struct token_bytes *table, struct chain *chain, const struct span *spellings,
                       bool opening, struct error *err)
{
    int32_t size = chain->decoder->size;
    table->starts = memory_zeroed((size_t)size + 1, sizeof *table->starts);
    for (int32_t id = 0; id < size; id++) {
        if (spellings[id].data && !append_token(&table->bytes, chain, spellings[id], opening, err))
            return false;
        table->starts[id + 1] = (uint32_t)table->bytes.size;
    }
    return true;
}

bool decoder_read(struct decoder *decoder, const json_t *file, const struct vocabulary *vocabulary,
                  const struct added_tokens *added, struct error *err)
{
    *decoder = (struct decoder){.size = added->size};
    decoder->kinds = memory_zeroed((size_t)decoder->size, sizeof *decoder->kinds);
    struct span *spellings = memory_zeroed((size_t)decoder->size, sizeof *spellings);
    for (int32_t id = 0; id < vocabulary->size; id++) {
        spellings[id] = vocabulary->spellings[id];
        decoder->kinds[id] = spellings[id].data ? TOKEN_PLAIN : TOKEN_ABSENT;
    }
    for (int32_t i = 0; i < added->n_tokens; i++) {
        const struct added_token *token = &added->tokens[i];
        spellings[token->id] = token->spelling;
        decoder->kinds[token->id] = token->special ? TOKEN_SPECIAL : TOKEN_PLAIN;
    }

    bool spaced = !json_member(file, "decoder");
    struct chain chain = {.decoder = decoder, .spaced = spaced, .opening_differs = spaced};
    bool ok =
        steps_read(&chain, read_step, file, "decoder", "decoders", err) &&
        fill_table(&decoder->usual, &chain, spellings, false, err) &&
        (!chain.opening_differs || fill_table(&decoder->opening, &chain, spellings, true, err));
    for (int32_t i = 0; i < chain.n_rewrites; i++)
        pattern_close(chain.rewrites[i].pattern);
    buffer_close(&chain.results[0]);
    buffer_close(&chain.results[1]);
    free(spellings);
    return ok;
}

void decoder_close(struct decoder *decoder)
{
    free(decoder->kinds);
    free(decoder->usual.starts);
    free(decoder->opening.starts);
    buffer_close(&decoder->usual.bytes);
    buffer_close(&decoder->opening.bytes);
    buffer_close(&decoder->stripped);
    *decoder = (struct decoder){0};
}

struct span decoder_bytes(const struct decoder *decoder, int32_t id, bool opens_text)
{
    const struct token_bytes *table =
        opens_text && decoder->opening.starts ? &decoder->opening : &decoder->usual;
    return span_part(span_of(&table->bytes), table->starts[id], table->starts[id + 1]);
}
