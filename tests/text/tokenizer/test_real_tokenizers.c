/* Published tokenizers under $TRELLIS_TEST_DATA, against results from tokenizers and sentencepiece.
 */
#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "tests/text/toy.h"

static struct buffer read_data(const char *folder, const char *name)
{
    char path[256];
    snprintf(path, sizeof path, "checkpoints/%s/%s", folder, name);
    struct error err;
    struct buffer bytes = {0};
    REQUIRE_OK(file_read_all(&bytes, test_data_path(path), 1 << 26, &err), &err);
    return bytes;
}

static struct tokenizer *open_real(const char *folder, bool with_config)
{
    struct buffer json = read_data(folder, "tokenizer.json");
    struct buffer config = read_data(folder, "tokenizer_config.json");
    struct error err;
    struct tokenizer *t = NULL;
    struct tokenizer_files files = {.json = json,
                                    .config = with_config ? config : (struct buffer){0}};
    REQUIRE_OK(tokenizer_open_files(&t, &files, folder, &err), &err);
    buffer_close(&json);
    buffer_close(&config);
    return t;
}

/* The record's member `text_key` encodes to `ids_key`, which decodes to `decoded_key`. */
static void check_record(struct tokenizer *t, struct buffer line, const char *text_key,
                         const char *ids_key, const char *decoded_key)
{
    struct error err;
    json_t *record = NULL;
    REQUIRE_OK(json_parse(&record, line.data, line.size, "case", &err), &err);
    const json_t *text = json_member(record, text_key), *want = json_member(record, ids_key);
    REQUIRE(text && want);
    struct id_list ids = {0};
    REQUIRE_OK(
        tokenizer_encode(&ids, t, json_string_value(text), json_string_length(text), false, &err),
        &err);

    bool same = (size_t)ids.n == json_array_size(want);
    struct buffer decoded = {0};
    struct detokenizer stream = detokenizer_start(t, true);
    for (int32_t i = 0; same && i < ids.n; i++) {
        same = ids.ids[i] == json_number_value(json_array_get(want, (size_t)i));
        detokenizer_push(&decoded, &stream, ids.ids[i]);
    }
    detokenizer_finish(&decoded, &stream);
    CHECK_MSG(same, "the ids of %s", json_brief(text).text);
    json_t *got = json_stringn(decoded.data, decoded.size);
    CHECK_MSG(json_equal(got, json_member(record, decoded_key)), "%s came back as %s",
              json_brief(text).text, json_brief(got).text);
    json_decref(got);
    json_decref(record);
    buffer_close(&decoded);
    id_list_close(&ids);
}

static void check_cases(struct tokenizer *t, struct buffer cases, const char *decoded_key,
                        int32_t n_wikitext_tokens)
{
    int32_t n_cases = 0;
    for (char *rest = cases.data; rest && *rest; n_cases++) {
        char *line = strsep(&rest, "\n");
        check_record(t, (struct buffer){.data = line, .size = strlen(line)}, "text", "ids",
                     decoded_key);
    }
    CHECK(n_cases > 46);
    buffer_close(&cases);

    struct buffer text = read_data("wikitext-2", "test.txt");
    struct error err;
    struct id_list ids = {0};
    REQUIRE_OK(tokenizer_encode(&ids, t, text.data, text.size, false, &err), &err);
    CHECK_MSG(ids.n == n_wikitext_tokens, "WikiText has %d tokens", ids.n);
    id_list_close(&ids);
    buffer_close(&text);
}

static struct tokenizer *open_and_check(const char *folder, int32_t n_wikitext_tokens)
{
    struct tokenizer *t = open_real(folder, true);
    check_cases(t, read_data(folder, "tokenize_cases.jsonl"), "decoded", n_wikitext_tokens);
    return t;
}

static struct tokenizer *check_sentencepiece(const char *folder, struct buffer config,
                                             int32_t n_wikitext_tokens)
{
    struct tokenizer_files files = {.model = read_data(folder, "tokenizer.model"),
                                    .config = config};
    struct error err;
    struct tokenizer *t = NULL;
    REQUIRE_OK(tokenizer_open_files(&t, &files, folder, &err), &err);
    buffer_close(&files.model);
    buffer_close(&files.config);
    check_cases(t, read_data(folder, "spm_cases.jsonl"), "text", n_wikitext_tokens);
    return t;
}

static void test_llama_2_by_sentencepiece(void)
{
    struct tokenizer *t =
        check_sentencepiece("llama-2-7b", read_data("llama-2-7b", "tokenizer_config.json"), 341468);
    CHECK(tokenizer_size(t) == 32000 && tokenizer_eos_id(t) == 2);
    CHECK_IDS(t, "a</s>a", "1 263 2 29874"); /* "legacy" is false */
    tokenizer_close(t);
}

static void test_mistral_by_sentencepiece(void)
{
    struct tokenizer *t = check_sentencepiece("mistral-7b-v0.3", (struct buffer){0}, 334660);
    CHECK_IDS(t, "[INST]a[/INST]", "1 3 1032 4");
    CHECK_DECODES(t, "1001 944 941", false, "\u6B6A");
    tokenizer_close(t);
}

/* The tokenizers library knows nothing of "legacy": false, which tells only after a token. */
static void test_llama_2(void)
{
    struct tokenizer *t = open_real("llama-2-7b", false);
    check_cases(t, read_data("llama-2-7b", "tokenize_cases.jsonl"), "decoded", 341468);
    tokenizer_close(t);
    t = open_real("llama-2-7b", true);
    check_cases(t, read_data("llama-2-7b", "spm_cases.jsonl"), "text", 341468);
    CHECK(tokenizer_size(t) == 32000 && tokenizer_eos_id(t) == 2);
    CHECK_IDS(t, "a</s>a", "1 263 2 29874");
    tokenizer_close(t);
}

static void test_llama_3(void)
{
    struct tokenizer *t = open_and_check("llama-3-8b", 289076);
    CHECK(tokenizer_size(t) == 128256 && tokenizer_eos_id(t) == 128001);
    CHECK_IDS(t, "<|start_header_id|>", "128000 128006");
    CHECK_DECODES(t, "15722 103", false, "\u6B6A");
    CHECK_DECODES(t, "15722", false, "\uFFFD");
    tokenizer_close(t);
}

static void test_qwen_3(void)
{
    struct tokenizer *t = open_and_check("qwen3-8b", 299078);
    CHECK_IDS(t, "<think><|im_end|>", "151667 151645");
    CHECK_DECODES(t, "151667 151645", false, "<think>");
    tokenizer_close(t);
}

static void test_smollm_2(void)
{
    struct tokenizer *t = open_and_check("smollm2-finetune", 304978);
    struct error err;
    struct id_list ids = {0};
    CHECK_REFUSED(tokenizer_encode(&ids, t, "a\004b", 3, false, &err), &err, "byte 0x04");
    id_list_close(&ids);
    tokenizer_close(t);
}

static void test_stories_260k(void)
{
    struct tokenizer *t = open_real("stories260K", true);
    struct buffer expected = read_data("stories260K", "expected.json");
    check_record(t, expected, "greedy_text", "greedy_ids", "greedy_text");
    CHECK_IDS(t, "", "1");
    CHECK_DECODES(t, "233 176 173", false, "\u6B6A");
    CHECK_DECODES(t, "233", false, "\uFFFD");
    buffer_close(&expected);
    tokenizer_close(t);
}

TEST_MAIN(TEST(test_llama_2), TEST(test_llama_3), TEST(test_qwen_3), TEST(test_smollm_2),
          TEST(test_stories_260k), TEST(test_llama_2_by_sentencepiece),
          TEST(test_mistral_by_sentencepiece))
