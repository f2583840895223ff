#include "tests/text/toy.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

static struct buffer unquote(char *text)
{
    for (char *c = text; (c = strchr(c, '`'));)
        *c = '"';
    return (struct buffer){.data = text, .size = strlen(text)};
}

json_t *toy_json(const char *members)
{
    struct buffer text = unquote(string_format("{%s}", members ? members : ""));
    struct error err;
    json_t *object = NULL;
    bool ok = json_parse(&object, text.data, text.size, members, &err);
    buffer_close(&text);
    REQUIRE_OK(ok, &err);
    return object;
}

bool toy_try(struct tokenizer **out, struct toy toy, struct error *err)
{
    json_t *vocab = json_object();
    char *tokens = string_copy(toy.tokens ? toy.tokens : "a|b|ab"), *rest = tokens;
    for (int32_t id = 0; rest; id++)
        json_object_set_new(vocab, strsep(&rest, "|"), json_integer(id));
    free(tokens);
    json_t *model = json_pack("{s:s, s:o, s:[]}", "type", "BPE", "vocab", vocab, "merges");
    json_object_update_new(model, toy_json(toy.model));
    json_t *file = json_pack("{s:o}", "model", model);
    json_object_update_new(file, toy_json(toy.sections));

    struct buffer json = unquote(json_dumps(file, 0)), config = {0};
    if (toy.config)
        config = unquote(string_copy(toy.config));
    struct tokenizer_files files = {.json = json, .config = config};
    bool ok = tokenizer_open_files(out, &files, "toy", err);
    json_decref(file);
    buffer_close(&json);
    buffer_close(&config);
    return ok;
}

struct tokenizer *toy_open(struct toy toy)
{
    struct error err;
    struct tokenizer *tokenizer = NULL;
    REQUIRE_OK(toy_try(&tokenizer, toy, &err), &err);
    return tokenizer;
}

void check_text_at(const char *file, int line, const struct buffer *got, const char *want)
{
    const char *text = got->data ? got->data : "";
    check_at(file, line, got->size == strlen(want) && strcmp(text, want) == 0,
             "got \"%s\", expected \"%s\"", text, want);
}

void check_ids_at(const char *file, int line, struct tokenizer *tokenizer, const char *text,
                  const char *want)
{
    struct error err;
    struct id_list ids = {0};
    struct buffer got = {0};
    REQUIRE_OK(tokenizer_encode(&ids, tokenizer, text, strlen(text), true, &err), &err);
    for (int32_t i = 0; i < ids.n; i++)
        buffer_format(&got, "%s%d", i ? " " : "", ids.ids[i]);
    check_text_at(file, line, &got, want);
    buffer_close(&got);
    id_list_close(&ids);
}

void check_decodes_at(const char *file, int line, const struct tokenizer *tokenizer,
                      const char *ids, bool keep_special, const char *want)
{
    struct buffer got = {0};
    struct detokenizer stream = detokenizer_start(tokenizer, keep_special);
    for (char *end = NULL; *ids; ids = end)
        detokenizer_push(&got, &stream, (int32_t)strtol(ids, &end, 10));
    detokenizer_finish(&got, &stream);
    check_text_at(file, line, &got, want);
    buffer_close(&got);
}

void repeat_into(struct buffer *out, const char *text, size_t n_times)
{
    for (size_t i = 0; i < n_times; i++)
        buffer_append(out, text, strlen(text));
}
