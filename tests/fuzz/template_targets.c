/* Jinja, and the files and messages of a chat. */
#include <stdlib.h>

#include "base/random.h"
#include "launcher/args/prompt.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/jinja_grammar.h"
#include "text/jinja/jinja.h"

static json_t *jinja_cases(void)
{
    static json_t *cases;
    if (!cases)
        cases = project_json(FIXTURES "jinja-cases.json");
    return cases;
}

static bool render(struct jinja_output *out, const struct jinja *template)
{
    struct error err = {0};
    struct jinja_input input = {json_member(jinja_cases(), "vars")};
    bool ok = jinja_trace(out, template, &input, &err);
    EXPECT(ok ? is_utf8(span_of(&out->text)) : out->text.size == 0);
    return accepted(ok, &err);
}

/* A rendering leaves nothing behind in the template, so a second one is the same. */
static bool run_jinja(struct span input)
{
    struct error err = {0};
    struct jinja *template = NULL;
    struct jinja_output first = {0}, second = {0};
    if (!is_utf8(input))
        return false;
    if (!accepted(jinja_open(&template, input.data, input.size, &err), &err)) {
        EXPECT_OK(strncmp(err.message, "line ", 5) == 0, &err);
        return false;
    }
    bool ok = render(&first, template);
    EXPECT(!ok ||
           (render(&second, template) && span_equal(span_of(&first.text), span_of(&second.text))));
    jinja_output_close(&first);
    jinja_output_close(&second);
    jinja_close(template);
    return ok;
}

static void seed_jinja(struct corpus *seeds)
{
    const char *source;
    json_t *rendering;
    json_object_foreach (json_member(jinja_cases(), "cases"), source, rendering)
        corpus_add(seeds, span_of_text(source));
}

static bool run_jinja_grammar(struct span input)
{
    struct buffer source = {0};
    jinja_grammar_expand(&source, span_part(input, 0, (size_t)min_i64((int64_t)input.size, 256)));
    bool ok = run_jinja(span_of(&source));
    buffer_close(&source);
    return ok;
}

static void seed_jinja_grammar(struct corpus *seeds)
{
    for (uint64_t i = 0; i < 200; i++)
        corpus_add(seeds, (struct span){(char *)&(uint64_t){random_bits(0, i)}, sizeof(uint64_t)});
}

static struct tokenizer *builtin_tokenizer(void)
{
    static struct tokenizer *tokenizer;
    if (tokenizer)
        return tokenizer;
    struct error err;
    struct tokenizer_files files = {.json = project_file("model/builtin/tokenizer.json")};
    EXPECT_OK(tokenizer_open_files(&tokenizer, &files, "builtin", &err), &err);
    buffer_close(&files.json);
    return tokenizer;
}

/* A bundle of a model's files and a --messages file. */
static bool run_chat(struct span input)
{
    struct error err = {0};
    json_t *bundle = bundle_parse(input), *conversation = NULL;
    struct chat_files files = {.folder = "model",
                               .template_jinja = bundle_file(bundle, "template_jinja"),
                               .template_json = bundle_file(bundle, "template_json"),
                               .tokenizer_config = bundle_file(bundle, "config"),
                               .special_tokens = bundle_file(bundle, "special_tokens"),
                               .custom = bundle_file(bundle, "custom")};
    files.custom_path = files.custom.data ? "custom.jinja" : NULL;
    struct buffer messages = bundle_file(bundle, "messages"), prompt = {0};
    struct chat *chat = NULL;
    struct tokenizer *tokenizer = builtin_tokenizer();
    struct id_list ids = {0};
    bool ok = messages.data &&
              accepted(chat_open(&chat, &files, tokenizer, &err) &&
                           conversation_parse(&conversation, &messages, "messages", &err) &&
                           chat_encode(&ids, &prompt, chat, tokenizer, conversation, 0, &err),
                       &err);
    EXPECT(is_utf8(span_of(&prompt)));
    struct buffer *buffers[] = {
        &files.template_jinja,   &files.template_json,  &files.custom, &prompt,
        &files.tokenizer_config, &files.special_tokens, &messages};
    for (int32_t i = 0; i < COUNT_OF(buffers); i++)
        buffer_close(buffers[i]);
    id_list_close(&ids);
    chat_close(chat);
    json_decref(conversation);
    json_decref(bundle);
    return ok;
}

const struct target template_targets[] = {
    {"jinja", run_jinja, seed_jinja, "text/jinja/*.c", 4000},
    {"jinja_grammar", run_jinja_grammar, seed_jinja_grammar, "text/jinja/globals.c", 2000},
    {"chat", run_chat, NULL, "text/chat/*.c", 1000},
    {0},
};
