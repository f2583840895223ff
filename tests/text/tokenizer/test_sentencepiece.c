/* tokenizer.model, against the ids that scripts/make_file_fixtures.py got from other programs. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/random.h"
#include "tests/text/toy.h"

static struct buffer read_fixture(const char *name)
{
    char path[128];
    snprintf(path, sizeof path, "fixtures/files/%s", name);
    struct buffer bytes = {0};
    struct error err;
    REQUIRE_OK(file_read_all(&bytes, fixture_path(path), SIZE_MAX, &err), &err);
    return bytes;
}

static json_t *read_cases(const char *name)
{
    struct buffer bytes = read_fixture(name);
    json_t *cases = json_loadb(bytes.data, bytes.size, 0, NULL);
    buffer_close(&bytes);
    REQUIRE(json_array_size(cases) > 0);
    return cases;
}

static struct buffer dump(const json_t *json)
{
    char *text = json_dumps(json, 0);
    return (struct buffer){.data = text, .size = text ? strlen(text) : 0};
}

/* `others` maps file names to their JSON, and `tail` adds fields to the model. */
static bool try_model(struct tokenizer **out, const char *name, const char *tail, size_t n_tail,
                      const json_t *others, struct error *err)
{
    struct tokenizer_files files = {
        .model = read_fixture(name),
        .config = dump(json_member(others, "tokenizer_config.json")),
        .special_tokens = dump(json_member(others, "special_tokens_map.json")),
        .added_tokens = dump(json_member(others, "added_tokens.json")),
    };
    buffer_append(&files.model, tail, n_tail);
    bool ok = tokenizer_open_files(out, &files, "toy", err);
    buffer_close(&files.model);
    free(files.config.data);
    free(files.special_tokens.data);
    free(files.added_tokens.data);
    return ok;
}

static struct tokenizer *open_model(const char *name, const json_t *others)
{
    struct tokenizer *t = NULL;
    struct error err;
    REQUIRE_OK(try_model(&t, name, "", 0, others, &err), &err);
    return t;
}

static void check_cases(struct tokenizer *t, const json_t *cases, bool add_special)
{
    for (size_t i = 0; i < json_array_size(cases); i++) {
        const json_t *record = json_array_get(cases, i), *text = json_member(record, "text");
        struct id_list ids = {0};
        struct error err;
        REQUIRE_OK(tokenizer_encode(&ids, t, json_string_value(text), json_string_length(text),
                                    add_special, &err),
                   &err);
        json_t *got = json_from_ids(ids.ids, ids.n);
        CHECK_MSG(json_equal(got, json_member(record, "ids")), "%s gave %s, not %s",
                  json_brief(text).text, json_brief(got).text,
                  json_brief(json_member(record, "ids")).text);
        json_decref(got);
        id_list_close(&ids);
    }
}

static void check_plain(const char *model, const char *cases_name)
{
    struct tokenizer *t = open_model(model, NULL);
    json_t *cases = read_cases(cases_name);
    check_cases(t, cases, false);
    json_decref(cases);
    tokenizer_close(t);
}

static void test_plain_text_gets_the_librarys_ids(void)
{
    check_plain("usual.model", "usual-cases.json");
}

static void test_equal_scores_merge_from_the_left_and_unknowns_fuse(void)
{
    check_plain("tied.model", "tied-cases.json");
}

static void test_special_tokens_act_as_in_transformers(void)
{
    json_t *setups = read_cases("special-cases.json"), *setup = NULL;
    size_t i = 0;
    json_array_foreach (setups, i, setup) {
        struct tokenizer *t = open_model("usual.model", json_member(setup, "files"));
        CHECK(tokenizer_eos_id(t) == json_integer_value(json_member(setup, "eos_id")));
        check_cases(t, json_member(setup, "cases"), true);
        tokenizer_close(t);
    }
    json_decref(setups);
}

static void test_added_tokens_keep_their_ids_across_a_gap(void)
{
    json_t *files = toy_json("`added_tokens.json`: {`<far>`: 400}");
    struct tokenizer *t = open_model("usual.model", files);
    CHECK_IDS(t, "<far>[INST]", "1 400 3");
    CHECK_DECODES(t, "1 400 3 5", false, "<far><tool>");
    tokenizer_close(t);
    json_decref(files);
}

static void test_tokens_that_contradict_the_model_are_refused(void)
{
    static const char *const cases[][2] = {
        {"`added_tokens.json`: {`<new>`: 7}", "belongs to another"},
        {"`added_tokens.json`: {`<a>`: 340, `<b>`: 340}", "belongs to another"},
        {"`added_tokens.json`: {`<s>`: 340}", "already has another"},
        {"`added_tokens.json`: {`<new>`: -1}", "toy/added_tokens.json"},
        {"`special_tokens_map.json`: {`eos_token`: 2}", "toy/special_tokens_map.json"},
        {"`tokenizer_config.json`: {`legacy`: `yes`}", "legacy"},
        {"`tokenizer_config.json`: {`added_tokens_decoder`: {`x`: `a`}}", "whole number"},
    };
    for (int32_t i = 0; i < COUNT_OF(cases); i++) {
        json_t *files = toy_json(cases[i][0]);
        struct tokenizer *t = NULL;
        struct error err;
        CHECK_REFUSED(try_model(&t, "usual.model", "", 0, files, &err), &err, cases[i][1]);
        json_decref(files);
    }
}

/* In a protocol buffer, a later field overrides an earlier one. */
static void test_other_kinds_of_model_are_refused_by_name(void)
{
    static const char *const cases[][2] = {
        {"\x12\2\x18\1", "unigram"},
        {"\x12\3\xC0\1\1", "treat_whitespace_as_suffix"},
        {"\x1A\x0D\x0A\x08nmt_nfkc\x12\1x", "nmt_nfkc"},
        {"\x1A\2\x20\1", "remove_extra_whitespaces"},
        {"\x2A\3\x12\1x", "denormalizer"},
        {"\x0A\5\x0A\1z\x18\5", "unused"},
        {"\x0A\3\x0A\1a", "listed twice"},
        {"\x0A\3\x0A\1\xFF", "bad UTF-8"},
        {"\x0A\x08\x0A\1z\x15\xFF\xFF\xFF\xFF", "finite"},
        {"\x0A\x7F", "cut short"},
    };
    struct tokenizer *t = NULL;
    struct error err;
    for (int32_t i = 0; i < COUNT_OF(cases); i++)
        CHECK_REFUSED(try_model(&t, "usual.model", cases[i][0], strlen(cases[i][0]), NULL, &err),
                      &err, "toy/tokenizer.model", cases[i][1]);
    struct tokenizer_files files = {.model = {.data = "IQ== 0\nIg== 1\n", .size = 14}};
    CHECK_REFUSED(tokenizer_open_files(&t, &files, "toy", &err), &err, "tiktoken");
}

static void test_a_cut_file_is_refused_and_a_damaged_one_does_no_harm(void)
{
    struct tokenizer_files files = {.model = read_fixture("tied.model")};
    struct tokenizer *t = NULL;
    struct error err;
    size_t size = files.model.size;
    REQUIRE(size > 0);
    for (files.model.size = 0; files.model.size < size; files.model.size++)
        CHECK_REFUSED(tokenizer_open_files(&t, &files, "toy", &err), &err, "cut short");
    for (uint64_t seed = 0; seed < 300; seed++) {
        char *byte = &files.model.data[random_mix(seed) % size], old = *byte;
        *byte = (char)(random_mix(seed) >> 32);
        struct id_list ids = {0};
        if (tokenizer_open_files(&t, &files, "toy", &err))
            CHECK(tokenizer_encode(&ids, t, "the ranks", 9, false, &err) && ids.n > 0);
        id_list_close(&ids);
        tokenizer_close(t);
        *byte = old;
    }
    buffer_close(&files.model);
}

static void test_tokenizer_json_takes_tokens_from_its_config(void)
{
    struct tokenizer *t = toy_open((struct toy){
        .tokens = "a|b",
        .config = "{`eos_token`: `<e>`, `added_tokens_decoder`: {`2`: {`content`: `<e>`}}}"});
    CHECK_IDS(t, "a<e>b", "0 2 1");
    CHECK(tokenizer_eos_id(t) == 2);
    tokenizer_close(t);
}

TEST_MAIN(TEST(test_plain_text_gets_the_librarys_ids),
          TEST(test_equal_scores_merge_from_the_left_and_unknowns_fuse),
          TEST(test_special_tokens_act_as_in_transformers),
          TEST(test_added_tokens_keep_their_ids_across_a_gap),
          TEST(test_tokens_that_contradict_the_model_are_refused),
          TEST(test_other_kinds_of_model_are_refused_by_name),
          TEST(test_a_cut_file_is_refused_and_a_damaged_one_does_no_harm),
          TEST(test_tokenizer_json_takes_tokens_from_its_config))
