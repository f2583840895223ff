/* Usage: probe_grammar FOLDER CASES.json. The file has "cases", and may have "markers", which are
 * token ids. A case has a "schema", a "regex", "choices", a "lark" grammar or a whole "grammar" as
 * grammar_write() gives it, and "texts", each of which is a string or a list of ids. For each case
 * it prints {"error"}, or {"accepted"} with whether the masks let each text through to its end. */
#include <stdio.h>
#include <stdlib.h>

#include "base/file.h"
#include "base/json.h"
#include "base/memory.h"
#include "tests/text/folder.h"
#include "text/grammar/amend.h"
#include "text/grammar/grammar.h"
#include "text/grammar/matcher.h"
#include "text/grammar/token_table.h"

static void write_grammar(struct buffer *out, const json_t *c)
{
    const json_t *schema = json_member(c, "schema"), *regex = json_member(c, "regex");
    const json_t *choices = json_member(c, "choices"), *lark = json_member(c, "lark");
    json_t *all = json_pack("[o*]", schema  ? grammar_of_schema(schema, (struct schema_options){0})
                                    : regex ? grammar_of_regex(span_of_json(regex))
                                    : choices ? grammar_of_choices(choices)
                                    : lark    ? grammar_of_lark(span_of_json(lark))
                                              : NULL);
    if (json_array_size(all) > 0)
        grammar_write(out, all);
    else
        span_append(out, span_of_json(json_member(c, "grammar")));
    json_decref(all);
}

static bool follow(bool *accepts, const struct matcher *fresh, struct tokenizer *tokenizer,
                   const json_t *text, struct error *err)
{
    struct id_list ids = {0};
    for (size_t i = 0; i < json_array_size(text); i++)
        id_list_push(&ids, (int32_t)json_integer_value(json_array_get(text, i)));
    bool ok = json_is_array(text) || tokenizer_encode(&ids, tokenizer, span_of_json(text).data,
                                                      span_of_json(text).size, false, err);
    int32_t size = tokenizer_size(tokenizer);
    uint32_t *mask = memory_zeroed((size_t)matcher_mask_words(size), sizeof *mask);
    struct matcher *m = matcher_copy(fresh);
    *accepts = true;
    for (int32_t i = 0; ok && *accepts && i < ids.n; i++) {
        ok = matcher_mask(mask, m, size, err);
        *accepts = mask[ids.ids[i] / 32] >> ids.ids[i] % 32 & 1;
        ok = ok && (!*accepts || matcher_push(m, ids.ids[i], err));
    }
    *accepts = *accepts && matcher_accepts(m);
    matcher_close(m);
    free(mask);
    id_list_close(&ids);
    return ok;
}

static json_t *answer(const struct token_index *index, struct tokenizer *tokenizer, const json_t *c)
{
    struct buffer grammar = {0};
    struct matcher *m = NULL;
    struct error err;
    write_grammar(&grammar, c);
    const json_t *texts = json_member(c, "texts");
    json_t *accepted = json_array();
    bool ok = amend_schemas(&grammar, &err) && matcher_open(&m, index, grammar.data, &err);
    for (size_t i = 0; ok && i < json_array_size(texts); i++) {
        bool accepts = false;
        ok = follow(&accepts, m, tokenizer, json_array_get(texts, i), &err);
        json_array_append_new(accepted, json_boolean(accepts));
    }
    json_t *reply = ok ? json_pack("{s:O}", "accepted", accepted)
                       : json_pack("{s:o}", "error", json_text(err.message, strlen(err.message)));
    json_decref(accepted);
    matcher_close(m);
    buffer_close(&grammar);
    return reply;
}

int main(int argc, char **argv)
{
    struct error err = {.message = "give a folder and a file of cases"};
    struct tokenizer *tokenizer = NULL;
    struct token_index index = {0};
    struct buffer bytes = {0}, table = {0};
    struct id_list markers = {0};
    json_t *file = NULL, *results = json_array();
    bool ok = argc == 3 && folder_open_tokenizer(&tokenizer, argv[1], &err) &&
              file_read_all(&bytes, argv[2], SIZE_MAX, &err) &&
              (file = json_loadb(bytes.data, bytes.size, JSON_ALLOW_NUL, NULL));
    const json_t *given = json_member(file, "markers"), *cases = json_member(file, "cases");
    for (size_t i = 0; i < json_array_size(given); i++)
        id_list_push(&markers, (int32_t)json_integer_value(json_array_get(given, i)));
    if (ok)
        token_table_make(&table, tokenizer, tokenizer_size(tokenizer), &markers);
    ok = ok && token_index_open(&index, &table, &err);
    for (size_t i = 0; ok && i < json_array_size(cases); i++)
        json_array_append_new(results, answer(&index, tokenizer, json_array_get(cases, i)));
    if (ok)
        json_dumpf(results, stdout, JSON_COMPACT);
    else
        fprintf(stderr, "%s\n", err.message);
    json_decref(results);
    json_decref(file);
    token_index_close(&index);
    id_list_close(&markers);
    buffer_close(&table);
    buffer_close(&bytes);
    tokenizer_close(tokenizer);
    return !ok;
}
