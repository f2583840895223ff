/* Whole toy tokenizers: merging, unknown characters, added tokens and what goes around a text. */
#include <string.h>

#include "base/random.h"
#include "tests/text/toy.h"

static void check_toy(struct toy toy, const char *text, const char *want)
{
    struct tokenizer *t = toy_open(toy);
    CHECK_IDS(t, text, want);
    CHECK_IDS(t, text, want); /* now with whatever the first call has remembered */
    tokenizer_close(t);
}

static void test_the_earliest_merge_wins_in_either_form(void)
{
    const char *tokens = "a|b|c|ab|bc|aa";
    check_toy((struct toy){tokens, .model = "`merges`:[`b c`,`a b`]"}, "abcab", "0 4 3");
    check_toy((struct toy){tokens, .model = "`merges`:[[`a`,`b`],[`b`,`c`]]"}, "abcbc", "3 2 4");
    check_toy((struct toy){tokens, .model = "`merges`:[`a a`]"}, "aaa", "5 0");
    check_toy((struct toy){tokens, .model = "`merges`:[`a b`,`b c`,`a b`]"}, "abc", "0 4");
    check_toy((struct toy){"a| |a ", .model = "`merges`:[[`a`,` `]]"}, "a a", "2 0");
}

static void test_ignore_merges_takes_a_known_piece_whole(void)
{
    check_toy((struct toy){.model = "`ignore_merges`:true"}, "ab", "2");
    check_toy((struct toy){.model = "`ignore_merges`:true"}, "aba", "0 1 0");
    check_toy((struct toy){.model = "`ignore_merges`:false"}, "ab", "0 1");
}

/* The definition of merging, in quadratic time. Each merge is {left, right, joined}. */
static int32_t merge_slowly(int32_t *ids, int32_t n, const int32_t (*merges)[3], int32_t n_merges)
{
    for (int32_t m = 0; m < n_merges; m++)
        for (int32_t i = 0; i + 1 < n; i++)
            if (ids[i] == merges[m][0] && ids[i + 1] == merges[m][1]) {
                ids[i] = merges[m][2];
                memmove(ids + i + 1, ids + i + 2, (size_t)(n - i - 2) * sizeof *ids);
                return merge_slowly(ids, n - 1, merges, n_merges);
            }
    return n;
}

/* Some merges come before the ones that make their parts, and some seams are never spanned. */
static void test_merging_matches_its_definition_on_random_texts(void)
{
    static const int32_t merges[][3] = {{3, 3, 6}, {1, 2, 5}, {4, 0, 8}, {0, 0, 3},
                                        {0, 1, 4}, {0, 5, 7}, {4, 2, 7}};
    struct tokenizer *t = toy_open(
        (struct toy){"a|b|c|aa|ab|bc|aaaa|abc|aba",
                     .model = "`merges`:[`aa aa`,`b c`,`ab a`,`a a`,`a b`,`a bc`,`ab c`]"});
    for (uint64_t seed = 0; seed < 500; seed++) {
        char text[40];
        int32_t want[40], n = 1 + (int32_t)(seed % 40);
        for (int32_t i = 0; i < n; i++) {
            text[i] = "aaabbc"[random_bits(seed, (uint64_t)i) % 6];
            want[i] = text[i] - 'a';
        }
        struct error err;
        struct id_list got = {0};
        REQUIRE_OK(tokenizer_encode(&got, t, text, (size_t)n, false, &err), &err);
        int32_t n_want = merge_slowly(want, n, merges, COUNT_OF(merges));
        CHECK_MSG(got.n == n_want && memcmp(got.ids, want, (size_t)n_want * sizeof *want) == 0,
                  "%.*s", n, text);
        id_list_close(&got);
    }
    tokenizer_close(t);
}

static void test_unknown_characters(void)
{
    const char *tokens = "<unk>|a|<0xC3>|<0xA9>";
    check_toy((struct toy){tokens, .model = "`unk_token`:`<unk>`"}, "aézaz", "1 0 0 1 0");
    check_toy((struct toy){tokens, .model = "`unk_token`:`<unk>`,`fuse_unk`:true"}, "aéza",
              "1 0 1");
    check_toy((struct toy){tokens, .model = "`unk_token`:`<unk>`,`byte_fallback`:true"}, "éèa",
              "2 3 0 1");
}

#define ADDED(members) "`added_tokens`:[{`id`:4,`content`:`<x>`," members "}]"

static void test_the_longest_added_token_wins(void)
{
    struct toy toy = {"a|b|<|>", .sections = "`added_tokens`:[{`id`:4,`content`:`<a`},"
                                             "{`id`:5,`content`:`<a>b`},{`id`:6,`content`:`b<`}]"};
    check_toy(toy, "<a>b<a>", "5 4 3");
    check_toy(toy, "b<a>b<", "6 0 3 6");
}

static void test_added_tokens_follow_their_flags(void)
{
    const char *tokens = "a| |?|\u2003", *model = "`unk_token`:`?`,`fuse_unk`:true";
    check_toy((struct toy){tokens, model, ADDED("`special`:true"), NULL}, "a <x> a", "0 1 4 1 0");
    check_toy((struct toy){tokens, model, ADDED("`lstrip`:true"), NULL}, "a\u2003 <x> a",
              "0 4 1 0");
    check_toy((struct toy){tokens, model, ADDED("`rstrip`:true"), NULL}, "a <x> \u2003a",
              "0 1 4 0");
    check_toy((struct toy){tokens, model, ADDED("`single_word`:true"), NULL}, "a<x> <x> <x>é",
              "0 2 1 4 1 2");
}

static void test_normalized_tokens_are_found_after_normalising(void)
{
#define NFKC "`normalizer`:{`type`:`NFKC`},"
    const char *tokens = "a|<|x|>";
    check_toy((struct toy){tokens, .sections = NFKC ADDED("`normalized`:true")}, "a<ｘ>", "0 4");
    check_toy((struct toy){tokens, .sections = NFKC ADDED("`normalized`:false")}, "<ｘ><x>",
              "1 2 3 4");
}

static void test_only_prepend_marks_the_stretch_after_an_added_token(void)
{
    const char *tokens = "▁|a|b|c";
    check_toy(
        (struct toy){tokens, .sections = "`normalizer`:{`type`:`Prepend`,`prepend`:`▁`}," ADDED(
                                 "`special`:true")},
        "a<x>b<x>", "0 1 4 0 2 4");
    check_toy((struct toy){tokens, .sections =
                                       "`pre_tokenizer`:{`type`:`Metaspace`,`replacement`:`▁`,"
                                       "`prepend_scheme`:`first`}," ADDED("`special`:true")},
              "a<x>b", "0 1 4 2");
}

static void test_added_tokens_are_numbered_after_the_vocabulary(void)
{
    struct tokenizer *t = toy_open((struct toy){
        .sections = "`added_tokens`:[{`id`:9,`content`:`<x>`},{`id`:10,`content`:`ab`}]"});
    CHECK_IDS(t, "<x>ab", "3 2");
    CHECK(tokenizer_size(t) == 4);
    tokenizer_close(t);
}

static void test_the_template_decides_what_goes_around_a_text(void)
{
    struct tokenizer *t = toy_open((struct toy){
        "a|<s>|</s>",
        .sections = "`truncation`:{`max_length`:1},`padding`:{`strategy`:{`Fixed`:9}},"
                    "`post_processor`:{`type`:`Sequence`,`processors`:[{`type`:`ByteLevel`},"
                    "{`type`:`TemplateProcessing`,`single`:[{`SpecialToken`:{`id`:`B`}},"
                    "{`Sequence`:{`id`:`A`}},{`SpecialToken`:{`id`:`E`}}],"
                    "`special_tokens`:{`B`:{`ids`:[1]},`E`:{`ids`:[2,2]}}}]}",
        .config = "{`add_bos_token`:false}"});
    CHECK_IDS(t, "aa", "1 0 0 2 2");
    CHECK_IDS(t, "", "1 2 2");
    struct error err;
    struct id_list ids = {0};
    REQUIRE_OK(tokenizer_encode(&ids, t, "a", 1, false, &err), &err);
    REQUIRE_OK(tokenizer_encode(&ids, t, NULL, 0, false, &err), &err);
    CHECK(ids.n == 1 && ids.ids[0] == 0);
    id_list_close(&ids);
    tokenizer_close(t);
    check_toy((struct toy){.config = "{`add_bos_token`:true,`bos_token`:`b`}"}, "a", "0");
}

static void test_the_config_names_the_end_token(void)
{
    static const struct {
        const char *config;
        int32_t id;
    } cases[] = {{NULL, -1},
                 {"{`eos_token`:null}", -1},
                 {"{`eos_token`:`?`}", -1},
                 {"{`eos_token`:`b`}", 1},
                 {"{`eos_token`:{`content`:`<x>`}}", 4}};
    for (int32_t i = 0; i < COUNT_OF(cases); i++) {
        struct tokenizer *t =
            toy_open((struct toy){"a|b|c|d", NULL, ADDED("`special`:true"), cases[i].config});
        CHECK_MSG(tokenizer_eos_id(t) == cases[i].id, "case %d", i);
        tokenizer_close(t);
    }
}

/* One piece of a million spaces: quadratic work anywhere would run into the test's time limit. */
static void test_a_long_run_of_one_character_is_merged(void)
{
    enum { N = 1000000 };
    struct tokenizer *t = toy_open(
        (struct toy){"Ġ|ĠĠ|ĠĠĠĠ|Ā", .model = "`merges`:[`Ġ Ġ`,`ĠĠ ĠĠ`]",
                     .sections = "`pre_tokenizer`:{`type`:`ByteLevel`,`add_prefix_space`:false}"});
    struct buffer text = {0};
    repeat_into(&text, " ", N + 1);
    buffer_append(&text, "\0", 1);
    struct error err;
    struct id_list ids = {0};
    REQUIRE_OK(tokenizer_encode(&ids, t, text.data, text.size, false, &err), &err);
    REQUIRE(ids.n == N / 4 + 2);
    CHECK(ids.ids[0] == 2 && ids.ids[N / 4] == 0 && ids.ids[N / 4 + 1] == 3);
    id_list_close(&ids);
    buffer_close(&text);
    tokenizer_close(t);
}

TEST_MAIN(TEST(test_the_earliest_merge_wins_in_either_form),
          TEST(test_ignore_merges_takes_a_known_piece_whole),
          TEST(test_merging_matches_its_definition_on_random_texts), TEST(test_unknown_characters),
          TEST(test_the_longest_added_token_wins), TEST(test_added_tokens_follow_their_flags),
          TEST(test_normalized_tokens_are_found_after_normalising),
          TEST(test_only_prepend_marks_the_stretch_after_an_added_token),
          TEST(test_added_tokens_are_numbered_after_the_vocabulary),
          TEST(test_the_template_decides_what_goes_around_a_text),
          TEST(test_the_config_names_the_end_token),
          TEST(test_a_long_run_of_one_character_is_merged))
