/* The decoders, and streaming through them. */
#include "tests/text/toy.h"

#define BAD "\uFFFD"

static const struct toy sentencepiece = {
    "<s>|▁|▁a|b|<0xE6>|<0xAD>|<0xAA>|<0x20>|<0xZZ>",
    .sections = "`added_tokens`:[{`id`:0,`content`:`<s>`,`special`:true},{`id`:9,`content`:`<t>`}],"
                "`decoder`:{`type`:`Sequence`,`decoders`:["
                "{`type`:`Replace`,`pattern`:{`String`:`▁`},`content`:` `},{`type`:`ByteFallback`},"
                "{`type`:`Fuse`},{`type`:`Strip`,`content`:` `,`start`:1,`stop`:0}]}"};

/* The bytes: " a", E6 AD, AA, ED A0 80, C0 80, F4 90, F0 9F 98, 80 0A, E0 80. */
static const struct toy byte_level = {"Ġa|æŃ|ª|íłĢ|ÀĢ|ôĲ|ðŁĺ|ĢĊ|àĢ",
                                      .sections = "`added_tokens`:[{`id`:9,`content`:`é Ġ`}],"
                                                  "`decoder`:{`type`:`ByteLevel`}"};

static void test_only_one_leading_space_is_dropped(void)
{
    struct tokenizer *t = toy_open(sentencepiece);
    CHECK_DECODES(t, "0 2 3 2", false, "ab a");
    CHECK_DECODES(t, "1 2", false, " a");
    CHECK_DECODES(t, "7 3 8", false, "b<0xZZ>");
    CHECK_DECODES(t, "0 2", true, "<s> a");
    tokenizer_close(t);
}

static void test_special_and_unknown_ids_add_nothing(void)
{
    struct tokenizer *t = toy_open(sentencepiece);
    CHECK_DECODES(t, "-1 10 2147483647 2 0 9", false, "a<t>");
    CHECK_DECODES(t, "4 0 5 99 6", false, "歪");
    tokenizer_close(t);
    t = toy_open((struct toy){.model = "`vocab`:{`a`:0,`b`:2}"});
    CHECK_DECODES(t, "1 0 1 2", true, "a b"); /* with no decoder, spaces join the tokens */
    tokenizer_close(t);
}

static void test_a_split_character_is_held_until_whole(void)
{
    struct tokenizer *t = toy_open(sentencepiece);
    struct buffer text = {0};
    struct detokenizer stream = detokenizer_start(t, false);
    static const int32_t ids[] = {4, 5, 6, 2, 4};
    static const char *const so_far[] = {"", "", "歪", "歪 a", "歪 a"};
    for (int32_t i = 0; i < COUNT_OF(ids); i++) {
        detokenizer_push(&text, &stream, ids[i]);
        CHECK_TEXT(&text, so_far[i]);
    }
    detokenizer_finish(&text, &stream);
    detokenizer_finish(&text, &stream);
    CHECK_TEXT(&text, "歪 a" BAD);
    CHECK_DECODES(t, "4 5 3 6", false, BAD BAD "b" BAD);
    buffer_close(&text);
    tokenizer_close(t);
}

static void test_byte_level_output_is_always_valid(void)
{
    struct tokenizer *t = toy_open(byte_level);
    CHECK_DECODES(t, "0 1 2 6 7", false, " a歪😀\n");
    CHECK_DECODES(t, "1 0 1 1 2 6", false, BAD " a" BAD "歪" BAD);
    CHECK_DECODES(t, "3", false, BAD BAD BAD);
    CHECK_DECODES(t, "4 5 8", false, BAD BAD BAD BAD BAD BAD);
    CHECK_DECODES(t, "9", false, "é Ġ");
    tokenizer_close(t);
}

static void check_decoder(const char *sections, const char *ids, const char *want)
{
    struct tokenizer *t = toy_open((struct toy){"▁▁a▁|▁b", .sections = sections});
    CHECK_DECODES(t, ids, false, want);
    tokenizer_close(t);
}

static void test_metaspace_and_strip_work_on_each_token(void)
{
    check_decoder("`decoder`:{`type`:`Metaspace`,`replacement`:`▁`}", "0 1 0", "a b  a ");
    check_decoder("`decoder`:{`type`:`Metaspace`,`replacement`:`▁`,`prepend_scheme`:`never`}",
                  "1 1", " b b");
    check_decoder("`decoder`:{`type`:`Strip`,`content`:`▁`,`start`:1,`stop`:2}", "0 1", "▁ab");
}

TEST_MAIN(TEST(test_only_one_leading_space_is_dropped),
          TEST(test_special_and_unknown_ids_add_nothing),
          TEST(test_a_split_character_is_held_until_whole),
          TEST(test_byte_level_output_is_always_valid),
          TEST(test_metaspace_and_strip_work_on_each_token))
