/* Files and texts that the tokenizer must refuse, naming the cause. */
#include <string.h>

#include "tests/text/toy.h"

#define REGEX(source)                                                                              \
    "`pre_tokenizer`:{`type`:`Split`,`behavior`:`Isolated`,`pattern`:{`Regex`:`" source "`}}"
#define TEMPLATE(single)                                                                           \
    "{`type`:`TemplateProcessing`,`special_tokens`:{`S`:{`ids`:[3]}},`single`:[" single "]}"
#define TEXT_A "{`Sequence`:{`id`:`A`}}"
#define AFTER_FUSE(step) "`decoder`:{`type`:`Sequence`,`decoders`:[{`type`:`Fuse`}," step "]}"

struct refusal {
    const char *members, *cause;
};

static void check_refused(struct toy toy, const char *file, const char *cause)
{
    struct error err;
    struct tokenizer *t = NULL;
    CHECK_REFUSED(toy_try(&t, toy, &err), &err, cause, file);
    CHECK(t == NULL);
    tokenizer_close(t);
}

static void check_sections(const struct refusal *cases, int32_t n)
{
    for (int32_t i = 0; i < n; i++)
        check_refused((struct toy){.sections = cases[i].members}, "toy/tokenizer.json",
                      cases[i].cause);
}

static void test_bad_models_are_refused(void)
{
    static const struct refusal cases[] = {
        {"`type`:`Unigram`", "Unigram"},
        {"`type`:`WordPiece`", "WordPiece"},
        {"`dropout`:0.1", "dropout"},
        {"`continuing_subword_prefix`:`##`", "continuing_subword_prefix"},
        {"`end_of_word_suffix`:`</w>`", "end_of_word_suffix"},
        {"`byte_fallback`:1", "byte_fallback"},
        {"`unk_token`:0", "unk_token"},
        {"`vocab`:[`a`]", "vocab"},
        {"`vocab`:{}", "vocab"},
        {"`vocab`:{`a`:-1}", "\"a\" is -1"},
        {"`vocab`:{`a`:1e30}", "\"a\" is 1e+30"},
        {"`vocab`:{`a`:2000000000}", "2000000000"},
        {"`vocab`:{`a`:0.5}", "0.5"},
        {"`vocab`:{`a`:`0`}", "whole number"},
        {"`vocab`:{`a`:0,`b`:0}", "both have the id 0"},
        {"`merges`:null", "merges"},
        {"`merges`:[`a z`]", "\"z\" is not in the vocabulary"},
        {"`merges`:[`b a`]", "\"ba\" is not in the vocabulary"},
        {"`merges`:[`ab`]", "merge \"ab\""},
        {"`merges`:[[`a`,1]]", "must be"},
        {"`merges`:[[`a`,`b`,`a`]]", "must be"},
    };
    for (int32_t i = 0; i < COUNT_OF(cases); i++)
        check_refused((struct toy){.model = cases[i].members}, "toy/tokenizer.json",
                      cases[i].cause);
}

static void test_unsupported_steps_are_refused_by_name(void)
{
    static const struct refusal cases[] = {
        {"`normalizer`:{`type`:`Sequence`,`normalizers`:[{`type`:`NFC`},{`type`:`Lowercase`}]}",
         "normalizer: step \"Lowercase\": not supported"},
        {"`pre_tokenizer`:{`type`:`Whitespace`}", "pre_tokenizer: step \"Whitespace\""},
        {"`post_processor`:{`type`:`RobertaProcessing`}", "RobertaProcessing"},
        {"`decoder`:{`type`:`WordPiece`}", "decoder: step \"WordPiece\""},
        {AFTER_FUSE("{`type`:`ByteFallback`}"), "step \"ByteFallback\": not supported after"},
        {AFTER_FUSE("{`type`:`Strip`,`content`:` `,`start`:0,`stop`:1}"), "\"stop\""},
        {"`post_processor`:{`type`:`Sequence`,`processors`:[" TEMPLATE(TEXT_A) "," TEMPLATE(
             TEXT_A) "]}",
         "second template"},
        {REGEX("\\\\bx"), "construct \\b"},
        {REGEX("\\\\C"), "construct \\C"},
        {REGEX("\\\\xC3"), "construct \\x"},
        {REGEX("[a-z&&b]"), "construct &&"},
        {REGEX("[[:alpha:]]"), "construct [:"},
        {REGEX("a{1,3}+"), "construct {1,3}+"},
        {REGEX("(?m:.)"), "construct (?m:"},
    };
    check_sections(cases, COUNT_OF(cases));
}

static void test_malformed_sections_are_refused(void)
{
    static const struct refusal cases[] = {
        {"`model`:null", "\"model\" is missing"},
        {"`normalizer`:`NFC`", "must be an object"},
        {"`normalizer`:{}", "\"type\" is missing"},
        {"`normalizer`:{`type`:`Sequence`}", "normalizers"},
        {"`normalizer`:{`type`:`Prepend`}", "prepend"},
        {"`normalizer`:{`type`:`Replace`,`pattern`:` `,`content`:``}", "pattern"},
        {"`pre_tokenizer`:{`type`:`Split`,`pattern`:{`String`:` `},`behavior`:`Odd`}", "Odd"},
        {"`pre_tokenizer`:{`type`:`Metaspace`,`replacement`:`ab`}", "one character"},
        {"`pre_tokenizer`:{`type`:`Metaspace`,`replacement`:`_`,`prepend_scheme`:`last`}", "last"},
        {REGEX("(a"), "pattern \"(a\""},
        {REGEX("[a\\\\"), "pattern"},
        {REGEX("\\\\p{L"), "pattern"},
        {"`added_tokens`:{}", "added_tokens"},
        {"`added_tokens`:[{`id`:1e12,`content`:`x`}]", "added_tokens[0]: \"id\""},
        {"`added_tokens`:[{`id`:3}]", "content"},
        {"`added_tokens`:[{`id`:3,`content`:``}]", "empty"},
        {"`added_tokens`:[{`id`:3,`content`:`x`},{`id`:4,`content`:`x`}]", "listed twice"},
        {"`model`:{`vocab`:{`a`:1},`merges`:[]},`added_tokens`:[{`id`:0,`content`:`x`}]",
         "not free"},
        {"`post_processor`:" TEMPLATE("{`SpecialToken`:{`id`:`S`}}," TEXT_A), "from 0 to 2"},
        {"`post_processor`:" TEMPLATE("{`SpecialToken`:{`id`:`T`}}," TEXT_A), "no ids for \"T\""},
        {"`post_processor`:" TEMPLATE(TEXT_A "," TEXT_A), "the text once"},
        {"`post_processor`:" TEMPLATE(""), "no place for the text"},
    };
    check_sections(cases, COUNT_OF(cases));
}

static void test_too_many_steps_are_refused(void)
{
    struct buffer sections = {0};
    buffer_format(&sections, "`normalizer`:{`type`:`Sequence`,`normalizers`:[");
    repeat_into(&sections, "{`type`:`NFC`},", 32);
    buffer_format(&sections, "{`type`:`NFC`}]}");
    check_refused((struct toy){.sections = sections.data}, "toy/tokenizer.json", "more than 32");
    buffer_close(&sections);
}

static void test_broken_files_are_named(void)
{
    const char *config = "toy/tokenizer_config.json";
    check_refused((struct toy){.config = "{`eos_token`:"}, config, "line 1");
    check_refused((struct toy){.config = "[]"}, config, "object");
    check_refused((struct toy){.config = "{`eos_token`:2}"}, config, "eos_token");
    struct error err;
    struct tokenizer *t = NULL;
    struct tokenizer_files none = {0};
    CHECK_REFUSED(tokenizer_open_files(&t, &none, "toy", &err), &err, "toy/tokenizer.json");
}

static void check_text_refused(struct toy toy, const char *text, const char *cause)
{
    struct error err;
    struct tokenizer *t = toy_open(toy);
    struct id_list ids = {0};
    id_list_push(&ids, 7);
    CHECK_REFUSED(tokenizer_encode(&ids, t, text, strlen(text), true, &err), &err, cause);
    CHECK(ids.n == 1);
    CHECK_IDS(t, "b", "1");
    id_list_close(&ids);
    tokenizer_close(t);
}

static void test_bad_texts_are_refused_and_add_no_ids(void)
{
    check_text_refused((struct toy){0}, "aé\xFF", "offset 3 (byte 0xFF)");
    check_text_refused((struct toy){0}, "ab\xE6\xAD", "offset 2");
    check_text_refused((struct toy){0}, "\xED\xA0\x80", "offset 0");
    check_text_refused((struct toy){.model = "`unk_token`:`<unk>`"}, "az", "no token for \"z\"");
    check_text_refused((struct toy){0}, "aéb", "(U+00E9)");
    check_text_refused((struct toy){.sections = REGEX("b|(a|aa)+$")},
                       "baaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaab",
                       "match limit");
}

#define TIMES_4(item) item "," item "," item "," item
#define TIMES_16(item) TIMES_4(TIMES_4(item))
#define SEQUENCE(section, list, steps) "`" section "`:{`type`:`Sequence`,`" list "`:[" steps "]}"
#define DOUBLE_A "{`type`:`Replace`,`pattern`:{`String`:`a`},`content`:`aa`}"

static void test_steps_that_multiply_a_text_are_refused(void)
{
    const char *cause = "over 64 times as long";
    check_refused((struct toy){.sections = SEQUENCE("decoder", "decoders", TIMES_16(DOUBLE_A))},
                  "toy/tokenizer.json", cause);
    check_text_refused(
        (struct toy){.sections = SEQUENCE("normalizer", "normalizers", TIMES_16(DOUBLE_A))}, "a",
        cause);
    struct toy respelled = {
        .model = "`unk_token`:`a`",
        .sections = SEQUENCE("pre_tokenizer", "pretokenizers",
                             TIMES_16("{`type`:`ByteLevel`,`add_prefix_space`:false}"))};
    check_text_refused(respelled, "é", cause);
    check_refused((struct toy){.sections = "`post_processor`:{`type`:`TemplateProcessing`,"
                                           "`special_tokens`:{`S`:{`ids`:[0," TIMES_16(
                                               "0") "]}},"
                                                    "`single`:[" TIMES_16(
                                                        "{`SpecialToken`:{`id`:`S`}}") "]}"},
                  "toy/tokenizer.json", "limit of 256 ids");
}

static void check_long_refused(const char *before, size_t n, const char *after, const char *cause)
{
    struct buffer sections = {0};
    repeat_into(&sections, before, 1);
    repeat_into(&sections, "a", n);
    repeat_into(&sections, after, 1);
    check_refused((struct toy){.sections = sections.data}, "toy/tokenizer.json", cause);
    buffer_close(&sections);
}

static void test_long_added_tokens_and_expressions_are_refused(void)
{
    check_long_refused("`added_tokens`:[{`id`:3,`content`:`", 2049, "`}]", "limit of 2048 bytes");
    check_long_refused("`normalizer`:{`type`:`Replace`,`content`:``,`pattern`:{`Regex`:`", 65537,
                       "`}}", "limit of 65536 bytes");
}

TEST_MAIN(TEST(test_bad_models_are_refused), TEST(test_unsupported_steps_are_refused_by_name),
          TEST(test_malformed_sections_are_refused), TEST(test_too_many_steps_are_refused),
          TEST(test_broken_files_are_named), TEST(test_bad_texts_are_refused_and_add_no_ids),
          TEST(test_steps_that_multiply_a_text_are_refused),
          TEST(test_long_added_tokens_and_expressions_are_refused))
