/* Normalisers, pre-tokenisers and their patterns, one at a time. */
#include "base/memory.h"
#include "tests/text/toy.h"
#include "text/tokenizer/normalizer.h"
#include "text/tokenizer/pre_tokenizer.h"

#include <stdlib.h>

#define SPLIT(pattern, behavior) "{`type`:`Split`,`pattern`:" pattern ",`behavior`:" behavior "}"
#define DASH(behavior) SPLIT("{`String`:`-`}", behavior)
#define REGEX(source) SPLIT("{`Regex`:`" source "`}", "`Isolated`")
#define METASPACE(members) "{`type`:`Metaspace`,`replacement`:`▁`," members "}"

struct example {
    const char *step, *text, *want;
};

static json_t *file_with(const char *key, const char *step)
{
    char *members = string_format("`%s`:%s", key, step);
    json_t *file = toy_json(members);
    free(members);
    return file;
}

static void check_normalized(struct example example)
{
    struct error err;
    struct normalizer normalizer;
    json_t *file = file_with("normalizer", example.step);
    REQUIRE_OK(normalizer_read(&normalizer, file, &err), &err);
    json_decref(file);
    struct span text = {example.text, strlen(example.text)};
    REQUIRE_OK(normalizer_apply(&text, &normalizer, &err), &err);
    CHECK_MSG(span_equal(text, (struct span){example.want, strlen(example.want)}), "%s gave %s",
              example.step, span_brief(text).text);
    normalizer_close(&normalizer);
}

static bool list_piece(void *context, struct span piece, struct error *err)
{
    (void)err;
    struct buffer *list = context;
    buffer_append(list, "|", list->size > 0);
    span_append(list, piece);
    return true;
}

static void check_pieces(const struct example *examples, int32_t n)
{
    for (const struct example *example = examples; example < examples + n; example++) {
        struct error err;
        struct pre_tokenizer *p = NULL;
        json_t *file = file_with("pre_tokenizer", example->step);
        REQUIRE_OK(pre_tokenizer_open(&p, file, &err), &err);
        json_decref(file);
        struct buffer got = {0};
        struct span text = {example->text, strlen(example->text)};
        CHECK(pre_tokenizer_run(p, text, true, (struct piece_sink){list_piece, &got}, &err));
        CHECK_TEXT(&got, example->want);
        buffer_close(&got);
        pre_tokenizer_close(p);
    }
}

static void test_normalizers_rewrite_the_text(void)
{
    static const struct example examples[] = {
        {"{`type`:`Prepend`,`prepend`:`▁`}", "▁a", "▁▁a"},
        {"{`type`:`Prepend`,`prepend`:`▁`}", "", ""},
        {"{`type`:`Replace`,`pattern`:{`String`:`.`},`content`:`$0`}", "a.b.", "a$0b$0"},
        {"{`type`:`Replace`,`pattern`:{`Regex`:`x*`},`content`:`-`}", "aéxxc", "-a-é-c-"},
        {"{`type`:`Sequence`,`normalizers`:[{`type`:`Prepend`,`prepend`:` `},{`type`:`NFKC`},"
         "{`type`:`Replace`,`pattern`:{`String`:` `},`content`:`▁`}]}",
         "a\u00A0b", "▁a▁b"},
        {"{`type`:`NFC`}", "cafe\u0301 \uFB01 \u1100\u1161\u11A8", "caf\u00E9 \uFB01 \uAC01"},
        {"{`type`:`NFC`}", "\uAC00\u11A7 \u0958", "\uAC00\u11A7 \u0915\u093C"},
        {"{`type`:`NFD`}", "\u1E0B\u0323\u0300 \uFB01", "d\u0323\u0307\u0300 \uFB01"},
        {"{`type`:`NFKC`}", "\uFB01\u0301\u00B2",
         "f\u00ED"
         "2"},
        {"{`type`:`NFKD`}", "\uFB01\u00E9", "fie\u0301"},
    };
    for (int32_t i = 0; i < COUNT_OF(examples); i++)
        check_normalized(examples[i]);
}

static void test_a_long_run_of_marks_is_ordered(void)
{
    enum { N = 100000 };
    struct buffer text = {0}, want = {0};
    repeat_into(&text, "\u0301\u0323", N);
    repeat_into(&want, "\u0323", N);
    repeat_into(&want, "\u0301", N);
    check_normalized((struct example){"{`type`:`NFC`}", text.data, want.data});
    buffer_close(&text);
    buffer_close(&want);
}

static void test_split_follows_its_behavior(void)
{
    static const struct example examples[] = {
        {DASH("`Isolated`"), "-a--b-", "-|a|-|-|b|-"},
        {DASH("`Removed`"), "-a--b-", "a|b"},
        {DASH("`MergedWithPrevious`"), "-a--b-", "-|a-|-|b-"},
        {DASH("`MergedWithNext`"), "-a--b-", "-a|-|-b|-"},
        {DASH("`Contiguous`"), "-a--b-", "-|a|--|b|-"},
        {DASH("`Removed`,`invert`:true"), "-a--b", "-|-|-"},
        {DASH("`MergedWithNext`,`invert`:true"), "-a--b", "-|a-|-|b"},
        {REGEX("x*"), "aéxxc", "a|é|xx|c"},
    };
    check_pieces(examples, COUNT_OF(examples));
}

static void test_patterns_mean_what_they_do_in_oniguruma(void)
{
    static const struct example examples[] = {
        {REGEX("\\\\s+"), "a\u180E\u00A0\v\u2028b", "a\u180E|\u00A0\v\u2028|b"},
        {REGEX("[^\\\\s]+"), "a\u180E b", "a\u180E| |b"},
        {REGEX("\\\\S+"), "a\u180E b", "a\u180E| |b"},
        {REGEX("\\\\w+"), "e\u0301_1-b", "e\u0301_1|-|b"},
        {REGEX("\\\\h+"), "1f g", "1f| g"},
        {REGEX("a$|^b"), "xa\nbx", "x|a|\n|b|x"},
        {REGEX("[^(\\\\s|[.,-])]+"), "a.b-)c", "a|.|b|-)|c"},
        {REGEX("\\\\p{Han}+"), "中文。", "中文|。"},
        {REGEX("\\\\u00e9"), "aéb", "a|é|b"},
        {REGEX("(?i:'s)|\\\\p{N}{1,3}"), "I'S1234", "I|'S|123|4"},
    };
    check_pieces(examples, COUNT_OF(examples));
}

static void test_byte_level_and_digits(void)
{
    static const struct example examples[] = {
        {"{`type`:`ByteLevel`,`add_prefix_space`:false}", "It's  42é!\n", "It|'s|Ġ|Ġ42|Ã©|!|Ċ"},
        {"{`type`:`ByteLevel`,`add_prefix_space`:true}", "a b", "Ġa|Ġb"},
        {"{`type`:`ByteLevel`,`add_prefix_space`:true,`use_regex`:false}", " a b", "ĠaĠb"},
        {"{`type`:`ByteLevel`,`add_prefix_space`:false,`use_regex`:false}", "\x7F\u00AD", "ġÂŃ"},
        {"{`type`:`Digits`,`individual_digits`:true}", "a12½b", "a|1|2|½|b"},
        {"{`type`:`Digits`,`individual_digits`:false}", "a12½b", "a|12½|b"},
        {"{`type`:`Sequence`,`pretokenizers`:[{`type`:`Digits`,`individual_digits`:true},"
         "{`type`:`ByteLevel`,`add_prefix_space`:true}]}",
         "a 12", "Ġa|Ġ|Ġ1|Ġ2"},
    };
    check_pieces(examples, COUNT_OF(examples));
}

static void test_metaspace_follows_its_scheme(void)
{
#define AFTER_DASH(step) "{`type`:`Sequence`,`pretokenizers`:[" DASH("`Removed`") "," step "]}"
    static const struct example examples[] = {
        {METASPACE("`prepend_scheme`:`always`"), "a  b", "▁a|▁|▁b"},
        {METASPACE("`prepend_scheme`:`always`,`split`:false"), " a b", "▁a▁b"},
        {METASPACE("`prepend_scheme`:`never`"), "a b", "a|▁b"},
        {METASPACE("`add_prefix_space`:true"), "a b", "▁a|▁b"},
        {METASPACE("`add_prefix_space`:false"), "a b", "a|▁b"},
        {AFTER_DASH(METASPACE("`prepend_scheme`:`always`")), "a-b", "▁a|▁b"},
        {AFTER_DASH(METASPACE("`prepend_scheme`:`first`")), "a-b", "▁a|b"},
        {AFTER_DASH(METASPACE("`prepend_scheme`:`first`")), "-b", "b"},
    };
    check_pieces(examples, COUNT_OF(examples));
}

TEST_MAIN(TEST(test_normalizers_rewrite_the_text), TEST(test_a_long_run_of_marks_is_ordered),
          TEST(test_split_follows_its_behavior), TEST(test_patterns_mean_what_they_do_in_oniguruma),
          TEST(test_byte_level_and_digits), TEST(test_metaspace_follows_its_scheme))
