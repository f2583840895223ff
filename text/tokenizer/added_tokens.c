#include "text/tokenizer/added_tokens.h"

#include <unicode/uchar.h>

#include "base/range.h"

/* Each byte of a text may start a walk as long as the longest token. */
enum { MAX_SPELLING_BYTES = 2048 };

struct trie_node {
    struct trie_node *child, *sibling;
    const struct added_token *token; /* the token that ends here, if any */
    char byte;
};

static void trie_insert(struct added_tokens *added, const struct added_token *token)
{
    struct span text = token->spelling;
    if (text.size == 0)
        return;
    enum added_pass pass = token->normalized ? ADDED_NORMALIZED : ADDED_RAW;
    struct trie_node **link = &added->roots[pass][(uint8_t)text.data[0]], *node = NULL;
    for (size_t i = 0; i < text.size; i++, link = &node->child) {
        while (*link && (*link)->byte != text.data[i])
            link = &(*link)->sibling;
        if (!*link)
            *link = arena_take(&added->arena, 1, sizeof **link);
        node = *link;
        node->byte = text.data[i];
    }
    if (!node->token)
        node->token = token;
}

static const struct added_token *trie_longest(const struct trie_node *node, struct span text)
{
    const struct added_token *longest = NULL;
    for (size_t i = 0; i < text.size; i++, node = node->child) {
        while (node && node->byte != text.data[i])
            node = node->sibling;
        if (!node)
            break;
        longest = node->token ? node->token : longest;
    }
    return longest;
}

static bool read_fields(struct added_token *token, const json_t *json, struct error *err)
{
    token->id = -1;
    if (!json_get_i32(&token->id, json, "id", 0, MAX_TOKEN_ID, JSON_OPTIONAL, err) ||
        !step_get_text(&token->content, json, "content", err) ||
        !json_get_bool(&token->special, json, "special", JSON_OPTIONAL, err))
        return false;
    token->normalized = !token->special;
    return json_get_bool(&token->normalized, json, "normalized", JSON_OPTIONAL, err) &&
           json_get_bool(&token->lstrip, json, "lstrip", JSON_OPTIONAL, err) &&
           json_get_bool(&token->rstrip, json, "rstrip", JSON_OPTIONAL, err) &&
           json_get_bool(&token->single_word, json, "single_word", JSON_OPTIONAL, err);
}

struct reader {
    struct added_tokens *added;
    const struct vocabulary *vocabulary;
    struct normalizer *normalizer;
    json_t *seen; /* a set of contents */
    int32_t next_id;
};

static bool settle_id(struct reader *r, struct added_token *token, struct error *err)
{
    int32_t id = vocabulary_find(r->vocabulary, token->content);
    if (id < 0) {
        id = r->next_id;
        if (vocabulary_has(r->vocabulary, id) || id > MAX_TOKEN_ID)
            return error_input(err, "%s is not in the vocabulary, and the next id, %d, is not free",
                               span_brief(token->content).text, id);
    }
    r->next_id = max_i32(r->next_id, id + 1);
    r->added->size = max_i32(r->added->size, id + 1);
    r->added->n_renumbered += token->id >= 0 && id != token->id;
    token->id = id;
    return true;
}

static bool read_token(struct reader *r, const json_t *json, struct error *err)
{
    struct added_tokens *added = r->added;
    struct added_token *token = &added->tokens[added->n_tokens];
    if (!read_fields(token, json, err))
        return false;
    struct span text = token->content;
    if (text.size == 0 || json_object_get(r->seen, text.data))
        return error_input(err, "the content %s is %s; remove this entry", span_brief(text).text,
                           text.size ? "listed twice" : "empty");
    if (strlen(text.data) == text.size)
        json_object_set_new(r->seen, text.data, json_true());
    token->content.data = arena_copy(&added->arena, text.data, text.size);
    if (!settle_id(r, token, err) ||
        (token->normalized && !normalizer_apply(&text, r->normalizer, err)))
        return false;
    if (text.size > MAX_SPELLING_BYTES)
        return error_input(err, "the content %s is over the limit of %d bytes",
                           span_brief(text).text, MAX_SPELLING_BYTES);
    token->spelling = (struct span){arena_copy(&added->arena, text.data, text.size), text.size};
    trie_insert(added, token);
    added->n_tokens++;
    return true;
}

bool added_tokens_read(struct added_tokens *added, const json_t *file,
                       const struct vocabulary *vocabulary, struct normalizer *normalizer,
                       struct error *err)
{
    *added = (struct added_tokens){.size = vocabulary->size};
    const json_t *list = NULL;
    if (json_member(file, "added_tokens") && !step_get_array(&list, file, "added_tokens", err))
        return false;
    added->tokens = arena_take(&added->arena, json_array_size(list), sizeof *added->tokens);
    struct reader reader = {added, vocabulary, normalizer, json_object(), vocabulary->n_tokens};
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(list); i++)
        ok = read_token(&reader, json_array_get(list, i), err) ||
             error_prefix(err, "added_tokens[%zu]", i);
    json_decref(reader.seen);
    return ok;
}

void added_tokens_close(struct added_tokens *added)
{
    arena_close(&added->arena);
    *added = (struct added_tokens){0};
}

int32_t added_tokens_find(const struct added_tokens *added, struct span content)
{
    for (int32_t i = 0; i < added->n_tokens; i++)
        if (span_equal(added->tokens[i].content, content))
            return added->tokens[i].id;
    return -1;
}

/* A word character as Unicode defines it for regular expressions. */
static bool is_word(int32_t code)
{
    return u_isUAlphabetic(code) || u_hasBinaryProperty(code, UCHAR_JOIN_CONTROL) ||
           U_GET_GC_MASK(code) & (U_GC_M_MASK | U_GC_ND_MASK | U_GC_PC_MASK);
}

static bool touches_word(struct span text, size_t begin, size_t end)
{
    return (begin > 0 && is_word(span_code(text, span_before(text, begin)))) ||
           (end < text.size && is_word(span_code(text, end)));
}

static size_t strip_left(const struct added_scan *scan, size_t begin)
{
    struct span text = scan->text;
    while (begin > scan->done && u_isUWhiteSpace(span_code(text, span_before(text, begin))))
        begin = span_before(text, begin);
    return begin > scan->done ? begin : scan->done;
}

/* Tokens are also found inside stripped space, so its end is remembered, not sought each time. */
static size_t strip_right(struct added_scan *scan, size_t end)
{
    end = end > scan->blank_end ? end : scan->blank_end;
    while (end < scan->text.size && u_isUWhiteSpace(span_code(scan->text, end)))
        end = span_after(scan->text, end);
    scan->blank_end = end;
    return end;
}

void added_tokens_next(struct added_scan *scan, const struct added_tokens *added)
{
    struct span text = scan->text;
    for (size_t at = scan->at; at < text.size;) {
        const struct trie_node *root = added->roots[scan->pass][(uint8_t)text.data[at]];
        const struct added_token *token =
            root ? trie_longest(root, span_part(text, at, text.size)) : NULL;
        size_t begin = at;
        at += token ? token->spelling.size : 1;
        if (!token || (token->single_word && touches_word(text, begin, at)))
            continue;
        begin = token->lstrip ? strip_left(scan, begin) : begin;
        size_t end = token->rstrip ? strip_right(scan, at) : at;
        if (begin >= end)
            continue; /* the previous token has stripped all of this one */
        scan->stretch = span_part(text, scan->done, begin > scan->done ? begin : scan->done);
        scan->id = token->id;
        scan->at = at;
        scan->done = end;
        return;
    }
    scan->stretch = span_part(text, scan->done, text.size);
    scan->id = -1;
}
