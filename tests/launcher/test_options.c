#include <string.h>

#include "launcher/args/prompt.h"
#include "launcher/commands.h"
#include "launcher/flags.h"
#include "tests/support/check.h"

static struct options o;
static struct error err;

#define PARSE(...) options_parse(&o, (char *[]){__VA_ARGS__, NULL}, &err)

static void test_values_follow_a_space_or_an_equals_sign(void)
{
    REQUIRE_OK(PARSE("generate", "--prompt=a=b", "m", "--tensor-parallel-size", "2", "--top-p=0.5",
                     "--seed", "-9223372036854775807", "--stop", "--json", "--stop=x",
                     "--kv-cache-dtype", "fp8"),
               &err);
    CHECK(strcmp(o.command->name, "generate") == 0 && strcmp(o.job.model.name, "m") == 0);
    CHECK(strcmp(o.prompt, "a=b") == 0 && o.job.layout.tp == 2 && o.top_p == 0.5);
    CHECK(o.seed == -INT64_MAX && o.job.model.kv_cache == KV_FP8 && o.max_tokens == 128 && !o.json);
    CHECK(o.stop.n == 2 && strcmp(o.stop.strings[0], "--json") == 0);
}

static void test_two_dashes_end_the_flags(void)
{
    REQUIRE_OK(PARSE("pack", "--bits=16", "--", "-in", "--out"), &err);
    CHECK(o.bits == 16 && strcmp(o.job.model.name, "-in") == 0 && strcmp(o.out, "--out") == 0);
}

static void test_mistyped_words_get_a_suggestion(void)
{
    CHECK_REFUSED(PARSE("genrate"), &err, "\"genrate\"", "did you mean generate?");
    CHECK_REFUSED(PARSE("generate", "m", "--max_tokens=3"), &err, "did you mean --max-tokens?");
    CHECK_REFUSED(PARSE("generate", "m", "--temp", "1"), &err, "did you mean --temperature?");
    CHECK_REFUSED(PARSE("plan", "m", "--pipeline-paralel-size"), &err, "--pipeline-parallel-size?");
    CHECK_REFUSED(PARSE("generate", "m", "--frobnicate"), &err, "--help lists");
    CHECK_REFUSED(PARSE("verify", "m", "--tp", "2"), &err, "--tp does not apply to verify");
    CHECK_REFUSED(PARSE("--prompt", "a", "generate"), &err, "goes first");
}

static void test_bad_values_are_named_with_what_would_do(void)
{
    CHECK_REFUSED(PARSE("generate", "m", "--tp", "0"), &err, "--tp is \"0\"", "from 1");
    CHECK_REFUSED(PARSE("generate", "m", "--tp", "2x"), &err, "\"2x\"", "whole number");
    CHECK_REFUSED(PARSE("generate", "m", "--tp="), &err, "--tp is \"\"");
    CHECK_REFUSED(PARSE("generate", "m", "--max-tokens", "4294967297"), &err, "2147483647");
    CHECK_REFUSED(PARSE("generate", "m", "--seed", "9223372036854775808"), &err, "--seed");
    CHECK_REFUSED(PARSE("generate", "m", "--temperature", "nan"), &err, "\"nan\"");
    CHECK_REFUSED(PARSE("generate", "m", "--top-p", "0,9"), &err, "\"0,9\"");
    CHECK_REFUSED(PARSE("generate", "m", "--device", "tpu"), &err, "auto, cpu or cuda");
    CHECK_REFUSED(PARSE("generate", "m", "--json=no"), &err, "takes no value");
    CHECK_REFUSED(PARSE("generate", "m", "--prompt"), &err, "needs a value");
    CHECK_REFUSED(PARSE("generate", "m", "--prompt=a", "--prompt=b"), &err, "twice");
    CHECK_REFUSED(PARSE("generate", "m", "--stop="), &err, "empty");
    CHECK_REFUSED(PARSE("generate", "m", "--logits-out", ""), &err, "--logits-out is empty");
}

static void test_operands_are_counted(void)
{
    CHECK_REFUSED(PARSE("pack", "m"), &err, "pack MODEL OUT");
    CHECK_REFUSED(PARSE("generate", "m", "--prompt", "two", "words"), &err, "\"words\"",
                  "--prompt");
    CHECK_REFUSED(PARSE("pack", "a", "b", "c"), &err, "\"c\"");
    CHECK_REFUSED(PARSE("generate", ""), &err, "empty");
    CHECK(PARSE("pack", "--help") && o.help);
}

static bool one_command_takes(const struct flag *a, const struct flag *b)
{
    for (const struct command *c = commands; c->name; c++) {
        unsigned groups = c->flag_groups | FLAGS_ALWAYS;
        if (groups & a->group && groups & b->group)
            return true;
    }
    return false;
}

static void test_no_flag_shadows_another(void)
{
    for (const struct flag *a = flags; a->name; a++)
        for (const struct flag *b = a + 1; b->name; b++)
            REQUIRE(!one_command_takes(a, b) ||
                    (strcmp(a->name, b->name) != 0 && a->offset != b->offset));
}

static bool reads_as_1_20_3(const char *text)
{
    struct id_list ids = {0};
    bool ok = prompt_read(&ids, &(struct conversation){0}, NULL,
                          &(struct options){.prompt_ids = text}, &err) &&
              ids.n == 3 && ids.ids[0] == 1 && ids.ids[1] == 20 && ids.ids[2] == 3;
    id_list_close(&ids);
    return ok;
}

static void test_prompt_ids_are_read_as_people_paste_them(void)
{
    CHECK(reads_as_1_20_3("1,20,3") && reads_as_1_20_3(" [1, 20, 3]\n") &&
          reads_as_1_20_3("1 20 3"));
    CHECK_REFUSED(reads_as_1_20_3("1,,3"), &err, "\",3\"");
    CHECK_REFUSED(reads_as_1_20_3("1,-20"), &err, "\"-20\"");
    CHECK_REFUSED(reads_as_1_20_3("1.5"), &err, "\".5\"");
    CHECK_REFUSED(reads_as_1_20_3("4294967297"), &err, "4294967297");
    CHECK_REFUSED(reads_as_1_20_3(""), &err, "1,2,3");
}

TEST_MAIN(TEST(test_values_follow_a_space_or_an_equals_sign), TEST(test_two_dashes_end_the_flags),
          TEST(test_mistyped_words_get_a_suggestion),
          TEST(test_bad_values_are_named_with_what_would_do), TEST(test_operands_are_counted),
          TEST(test_no_flag_shadows_another), TEST(test_prompt_ids_are_read_as_people_paste_them))
