#include "text/chat/control_tokens.h"

#include <stdlib.h>

#include "base/memory.h"
#include "text/tokenizer/pipeline.h"

/* Tokenizers also add words, runs of white space and single characters, which are only text. */
static bool is_words(struct span text)
{
    for (size_t at = 0; at < text.size; at = span_after(text, at)) {
        int32_t code = span_code(text, at);
        utf8proc_category_t category = utf8proc_category(code);
        bool is_in_word = category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NO;
        if (!is_in_word && code != ' ' && (code < '\t' || code > '\r'))
            return false;
    }
    return true;
}

static bool is_one_known_character(const struct added_token *token, const struct tokenizer *t)
{
    return span_after(token->content, 0) == token->content.size &&
           vocabulary_has(&t->model.vocabulary, token->id);
}

static bool is_between(struct span text, const char *open, const char *close)
{
    size_t n = strlen(open);
    return text.size > 2 * n && memcmp(text.data, open, n) == 0 &&
           memcmp(text.data + text.size - n, close, n) == 0;
}

/* The bars catch tokens that a template puts together, as in '<|' + role + '|>'. */
static bool is_markup(struct span text, struct span literals)
{
    return is_between(text, "<|", "|>") || is_between(text, "<\uFF5C", "\uFF5C>") ||
           (!is_words(text) && memmem(literals.data, literals.size, text.data, text.size));
}

/* A normaliser may put a space before a token's spelling. Whoever wrote that space in a text has no
 * part in the token. */
static size_t count_own_bytes(const struct added_token *token)
{
    struct span mark = {SPACE_MARK, strlen(SPACE_MARK)};
    bool has_lead = token->spelling.size > mark.size && span_starts_with(token->spelling, mark) &&
                    !span_starts_with(token->content, mark);
    return token->spelling.size - (has_lead ? mark.size : 0);
}

void control_tokens_add(struct control_tokens *controls, const struct tokenizer *tokenizer,
                        struct span literals, const json_t *listed)
{
    const struct added_tokens *added = &tokenizer->added;
    if (!controls->spelling_bytes)
        controls->spelling_bytes =
            memory_zeroed((size_t)added->size + 1, sizeof *controls->spelling_bytes);
    json_t *named = json_object();
    for (size_t i = 0; i < json_array_size(listed); i++)
        json_object_set_new(named, json_string_value(json_array_get(listed, i)), json_true());
    for (int32_t i = 0; i < added->n_tokens; i++) {
        const struct added_token *token = &added->tokens[i];
        struct span text = token->content;
        if (!is_one_known_character(token, tokenizer) &&
            (token->special || json_object_getn(named, text.data, text.size) ||
             is_markup(text, literals))) {
            controls->spelling_bytes[token->id] = (uint16_t)count_own_bytes(token);
            controls->some_are_normalized |= token->normalized;
        }
    }
    json_decref(named);
}

void control_tokens_close(struct control_tokens *controls)
{
    free(controls->spelling_bytes);
    *controls = (struct control_tokens){0};
}

bool control_tokens_next(struct added_scan *scan, const struct added_tokens *added,
                         const struct control_tokens *controls, const char *guard)
{
    for (bool has_passed = false;; has_passed = true) {
        struct added_scan before = *scan;
        added_tokens_next(scan, added);
        size_t n = guard && scan->id >= 0 ? controls->spelling_bytes[scan->id] : 0;
        size_t begin = scan->at - n;
        const char *guarded = n > 0 ? memchr(guard + begin, 1, n) : NULL;
        if (!guarded)
            return has_passed;

        /* The guarded bytes may only have lengthened a token that comes before them. */
        *scan = before;
        scan->at = begin;
        scan->text.size = (size_t)(guarded - guard);
        if (guarded > guard + begin)
            added_tokens_next(scan, added);
        scan->text = before.text;
        if (scan->at > begin)
            return true;
        scan->at = begin + 1;
    }
}

/* The unknown token and the byte tokens stand for text other than their spelling. */
static bool is_merged_control(int32_t id, const struct bpe *model,
                              const struct control_tokens *controls)
{
    if (controls->spelling_bytes[id] == 0 || id == model->unk_id)
        return false;
    for (int byte = 0; byte < 256; byte++)
        if (model->byte_ids[byte] == id)
            return false;
    return true;
}

bool control_tokens_respell(struct id_list *ids, int32_t first, struct tokenizer *tokenizer,
                            const struct control_tokens *controls, struct error *err)
{
    struct bpe *model = &tokenizer->model;
    while (first < ids->n && !is_merged_control(ids->ids[first], model, controls))
        first++;
    struct id_list rest = {0};
    for (int32_t i = first; i < ids->n; i++)
        id_list_push(&rest, ids->ids[i]);
    ids->n = first;
    bool ok = true;
    for (int32_t i = 0; ok && i < rest.n; i++) {
        if (!is_merged_control(rest.ids[i], model, controls)) {
            id_list_push(ids, rest.ids[i]);
            continue;
        }
        struct span spelling = model->vocabulary.spellings[rest.ids[i]];
        for (size_t at = 0; ok && at < spelling.size; at = span_after(spelling, at))
            ok = bpe_encode(ids, model, span_part(spelling, at, span_after(spelling, at)), err);
    }
    id_list_close(&rest);
    return ok;
}
