/* Usage: probe_reply FOLDER. Standard input is {"tool_parser", "reasoning_parser", "cases"}, and
 * the output is {"error"} or {"tool_parser", "reasoning_parser", "results"}.
 *
 * A case with a "body" gives the "text" of that conversation. Any other is a turn, with "outputs"
 * that are lists of ids. Each output gives a reply and, if "follows" is set, whether the turn's
 * grammar accepts it. "n_walks" asks for that many random outputs that the grammar accepts. */
#include <stdio.h>
#include <stdlib.h>

#include "base/file.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/random.h"
#include "tests/text/folder.h"
#include "text/grammar/grammar.h"
#include "text/grammar/matcher.h"
#include "text/grammar/token_table.h"
#include "text/reply/parser.h"

struct model {
    struct tokenizer *tokenizer;
    struct chat *chat;
    struct reply_syntax *syntax;
    struct token_index index;
};

static struct id_list ids_of(const json_t *list)
{
    struct id_list ids = {0};
    for (size_t i = 0; i < json_array_size(list); i++)
        id_list_push(&ids, (int32_t)json_integer_value(json_array_get(list, i)));
    return ids;
}

static json_t *parts_of(const struct reply *reply)
{
    json_t *parts = json_array();
    for (const struct reply_part *p = reply->parts; p && p < reply->parts + reply->n_parts; p++)
        json_array_append_new(parts, json_pack("[s, s%]",
                                               p->kind == PART_CALL   ? p->name
                                               : p->kind == PART_TEXT ? "text"
                                                                      : "reasoning",
                                               p->text.data, p->text.size));
    return parts;
}

/* With "traces", the reply also lists its parts after each token. */
static json_t *parse(const struct model *m, const struct turn *turn, const json_t *c,
                     const struct id_list *ids)
{
    struct stop_set stops = {0};
    if (json_member(c, "stop"))
        stop_set_add(&stops, json_string_value(json_member(c, "stop")));
    struct continuation output;
    struct buffer prompt = {0};
    continuation_open(&output, &prompt, m->tokenizer, json_is_true(json_member(c, "keep_special")),
                      turn->prompt, &stops);
    struct reply_parser *parser = reply_parser_open(turn, &output);
    const struct reply *reply = reply_parser_reply(parser);
    json_t *trace = json_array();
    bool is_last = false;
    for (int32_t i = 0; !is_last && !reply->is_complete; i++) {
        int32_t id = i < ids->n ? ids->ids[i] : -1;
        is_last = continuation_push(&output, id, id < 0) || id < 0;
        reply_parser_push(parser, id, is_last);
        if (json_member(c, "traces"))
            json_array_append_new(trace, parts_of(reply));
    }
    json_t *result =
        json_pack("{s:o, s:o, s:i, s:b, s:s%}", "parts", parts_of(reply), "trace", trace,
                  "n_reasoning_tokens", reply->n_reasoning_tokens, "is_complete",
                  reply->is_complete, "text", output.text.data, output.text.size);
    reply_parser_close(parser);
    continuation_close(&output);
    stop_set_close(&stops);
    buffer_close(&prompt);
    return result;
}

static bool has(const uint32_t *mask, int32_t id)
{
    return mask[id / 32] >> id % 32 & 1;
}

/* Each token is also taken back once, as speculation would. */
static bool follow(json_t *result, struct matcher *matcher, int32_t size, const struct id_list *ids,
                   struct error *err)
{
    uint32_t *mask = memory_zeroed((size_t)matcher_mask_words(size), sizeof *mask);
    bool ok = true, fits = true;
    for (int32_t i = 0; ok && fits && i < ids->n; i++) {
        ok = matcher_mask(mask, matcher, size, err);
        fits = has(mask, ids->ids[i]);
        if (ok && fits && (ok = matcher_push(matcher, ids->ids[i], err))) {
            matcher_pop(matcher, 1);
            ok = matcher_push(matcher, ids->ids[i], err);
        }
    }
    json_object_set_new(result, "accepted", json_boolean(fits && matcher_accepts(matcher)));
    free(mask);
    return ok;
}

/* Favours the tokens past the single bytes, which end things. It may not finish. */
static bool walk(struct id_list *ids, struct matcher *matcher, int32_t size, uint64_t seed,
                 struct error *err)
{
    uint32_t *mask = memory_zeroed((size_t)matcher_mask_words(size), sizeof *mask);
    bool ok = true;
    for (uint64_t step = 0; ok && step < 1500; step++) {
        uint64_t bits = random_bits(seed, step);
        if (matcher_is_complete(matcher) || (matcher_accepts(matcher) && bits % 16 == 0))
            break;
        struct id_list allowed = {0};
        ok = matcher_mask(mask, matcher, size, err);
        for (int32_t id = size - 1; id >= 0 && !(id == 255 && allowed.n && bits & 48); id--)
            if (has(mask, id))
                id_list_push(&allowed, id);
        if (ok && allowed.n > 0)
            id_list_push(ids, allowed.ids[(bits >> 8) % (uint64_t)allowed.n]);
        ok = ok && (allowed.n > 0 ? matcher_push(matcher, ids->ids[ids->n - 1], err)
                                  : error_input(err, "the grammar has a dead end"));
        id_list_close(&allowed);
    }
    free(mask);
    return ok;
}

static bool compile(struct matcher **out, struct model *m, const char *grammar, struct error *err)
{
    struct buffer table = {0};
    if (!m->index.tokenizer)
        token_table_make(&table, m->tokenizer, tokenizer_size(m->tokenizer),
                         reply_syntax_marker_ids(m->syntax));
    bool ok = (m->index.tokenizer || token_index_open(&m->index, &table, err)) &&
              matcher_open(out, &m->index, grammar, err);
    buffer_close(&table);
    return ok;
}

static json_t *format_of(const json_t *c)
{
    const json_t *schema = json_member(c, "schema"), *regex = json_member(c, "regex");
    struct span text = {json_string_value(regex), json_string_length(regex)};
    return schema  ? grammar_of_schema(schema, (struct schema_options){0})
           : regex ? grammar_of_regex(text)
                   : NULL;
}

static bool run_turn(json_t *result, struct model *m, const json_t *c, struct error *err)
{
    struct id_list prompt = ids_of(json_member(c, "prompt"));
    const json_t *budget = json_member(c, "budget"), *outputs = json_member(c, "outputs");
    struct turn turn = {m->syntax,
                        &prompt,
                        budget ? (int32_t)json_integer_value(budget) : NO_THINKING_BUDGET,
                        json_member(c, "functions"),
                        json_is_true(json_member(c, "needs_call")),
                        json_is_true(json_member(c, "allows_one_call")),
                        format_of(c),
                        json_is_true(json_member(c, "is_continued"))};
    struct buffer grammar = {0};
    struct matcher *fresh = NULL;
    json_t *replies = json_array();
    size_t n_walks = (size_t)json_integer_value(json_member(c, "n_walks"));
    bool ok =
        turn_write_grammar(&grammar, &turn, err) &&
        (!grammar.data || !json_member(c, "follows") || compile(&fresh, m, grammar.data, err));
    for (size_t i = 0; ok && i < json_array_size(outputs) + n_walks; i++) {
        struct id_list ids = ids_of(json_array_get(outputs, i));
        struct matcher *matchers[] = {fresh ? matcher_copy(fresh) : NULL,
                                      fresh ? matcher_copy(fresh) : NULL};
        int32_t size = tokenizer_size(m->tokenizer);
        ok = i < json_array_size(outputs) || walk(&ids, matchers[0], size, i, err);
        json_t *reply = parse(m, &turn, c, &ids);
        ok = ok && (!fresh || follow(reply, matchers[1], size, &ids, err));
        json_array_append_new(replies, reply);
        matcher_close(matchers[0]);
        matcher_close(matchers[1]);
        id_list_close(&ids);
    }
    json_object_set_new(result, "replies", replies);
    json_object_set_new(result, "grammar", json_text(span_of(&grammar).data, grammar.size));
    matcher_close(fresh);
    buffer_close(&grammar);
    json_decref(turn.format);
    id_list_close(&prompt);
    return ok;
}

static json_t *answer(struct model *m, const json_t *c)
{
    struct error err;
    struct id_list ids = {0};
    struct buffer text = {0};
    const json_t *body = json_member(c, "body");
    json_t *result = json_object();
    if (!(body ? chat_encode(&ids, &text, m->chat, m->tokenizer, body, 0, &err)
               : run_turn(result, m, c, &err)))
        json_object_set_new(result, "error", json_text(err.message, strlen(err.message)));
    json_object_set_new(result, "text", json_text(span_of(&text).data, text.size));
    id_list_close(&ids);
    buffer_close(&text);
    return result;
}

int main(int argc, char **argv)
{
    json_t *input = json_loadf(stdin, JSON_ALLOW_NUL, NULL), *results = json_array();
    if (argc != 2 || !input)
        return 2;
    struct error err;
    struct model m = {0};
    struct chat_files files = {.folder = argv[1]};
    char *template = string_format("%s/chat_template.jinja", argv[1]);
    char *config = string_format("%s/tokenizer_config.json", argv[1]);
    struct parser_names names = {json_string_value(json_member(input, "tool_parser")),
                                 json_string_value(json_member(input, "reasoning_parser"))};
    bool ok =
        folder_open_tokenizer(&m.tokenizer, argv[1], &err) &&
        (!path_exists(template) ||
         file_read_all(&files.template_jinja, template, SIZE_MAX, &err)) &&
        (!path_exists(config) || file_read_all(&files.tokenizer_config, config, SIZE_MAX, &err)) &&
        chat_open(&m.chat, &files, m.tokenizer, &err) &&
        reply_syntax_open(&m.syntax, m.chat, m.tokenizer, names, &err);
    const json_t *cases = json_member(input, "cases");
    for (size_t i = 0; ok && i < json_array_size(cases); i++)
        json_array_append_new(results, answer(&m, json_array_get(cases, i)));
    if (ok)
        names = reply_syntax_names(m.syntax);
    json_t *output = ok ? json_pack("{s:s?, s:s?, s:O}", "tool_parser", names.tool_calls,
                                    "reasoning_parser", names.reasoning, "results", results)
                        : json_pack("{s:s}", "error", err.message);
    json_dumpf(output, stdout, JSON_COMPACT | JSON_ENSURE_ASCII);
    json_decref(output);
    json_decref(results);
    json_decref(input);
    token_index_close(&m.index);
    reply_syntax_close(m.syntax);
    chat_close(m.chat);
    tokenizer_close(m.tokenizer);
    buffer_close(&files.template_jinja);
    buffer_close(&files.tokenizer_config);
    free(template);
    free(config);
    return 0;
}
