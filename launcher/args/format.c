#include "launcher/args/format.h"

#include "base/file.h"
#include "base/json.h"
#include "text/grammar/token_table.h"

bool format_is_given(const struct options *o)
{
    return o->json_schema || o->response_format || o->structured_outputs;
}

static bool put_once(json_t *body, const char *key, json_t *value, struct error *err)
{
    bool is_new = !json_member(body, key);
    json_object_set_new(body, key, value);
    return is_new || error_input(err, "two formats are given; keep one");
}

static bool add_member(json_t *body, const char *key, const char *flag, const char *text,
                       struct error *err)
{
    json_t *value = NULL;
    return !text || (json_parse_typed(&value, text, strlen(text), flag, err) &&
                     put_once(body, key, value, err));
}

/* --json-schema takes a file, or the schema itself as llama.cpp's flag does. */
static bool add_schema(json_t *body, const char *given, struct error *err)
{
    struct buffer bytes = {0};
    json_t *schema = NULL;
    bool ok = given[strspn(given, " \t\r\n")] == '{'
                  ? json_parse_typed(&schema, given, strlen(given), "--json-schema", err)
                  : file_read_all(&bytes, given, 16 * (size_t)MAX_GRAMMAR_BYTES, err) &&
                        json_parse_typed(&schema, bytes.data, bytes.size, given, err);
    buffer_close(&bytes);
    return ok && put_once(body, "structured_outputs", json_pack("{s:o}", "json", schema), err);
}

bool format_read(struct format *f, const struct conversation *conversation,
                 const struct id_list *prompt, const struct model *model, const struct options *o,
                 struct error *err)
{
    json_t *body = conversation->body ? json_copy(conversation->body) : json_object();
    bool ok =
        add_member(body, "response_format", "--response-format", o->response_format, err) &&
        add_member(body, "structured_outputs", "--structured-outputs", o->structured_outputs,
                   err) &&
        (!o->json_schema || add_schema(body, o->json_schema, err)) &&
        (!conversation->chat || reply_syntax_open(&f->syntax, conversation->chat, model->tokenizer,
                                                  o->service.parsers, err)) &&
        turn_request_read(&f->asked, body, f->syntax, prompt, err);
    json_decref(body);
    if (!ok || f->asked.grammar.size == 0)
        return ok;
    if (f->asked.turn.format && !f->asked.turn.functions && format_is_given(o))
        f->asked.field = o->json_schema       ? "--json-schema"
                         : o->response_format ? "--response-format"
                                              : "--structured-outputs";
    token_table_make(&f->token_table, model->tokenizer, model->config.vocab_size,
                     f->syntax ? reply_syntax_marker_ids(f->syntax) : NULL);
    return grammar_source_make(&f->grammar, &f->asked.grammar, &f->token_table, (struct digest){0},
                               err) ||
           turn_request_blame(&f->asked, err);
}

void format_close(struct format *f)
{
    turn_request_close(&f->asked);
    reply_syntax_close(f->syntax);
    buffer_close(&f->token_table);
    *f = (struct format){0};
}
