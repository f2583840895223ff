#include "engine/ngrams.h"

#include <string.h>

#include "base/random.h"
#include "tests/support/check.h"

/* A letter is a token, and the guesser sees them one at a time. */
static void check_guess(const char *text, const char *want)
{
    struct ngrams g = {0};
    struct id_list tokens = {0};
    for (const char *c = text; *c; c++) {
        id_list_push(&tokens, *c);
        ngrams_update(&g, &tokens);
    }
    int32_t guesses[8], n = (int32_t)strlen(want);
    REQUIRE((ngrams_chance(&g, 0) > 0) == (n > 0));
    ngrams_guess(guesses, n, &g, &tokens);
    for (int32_t i = 0; i < n; i++)
        CHECK_MSG(guesses[i] == want[i], "%s goes on with %c at %d", text, guesses[i], i);
    ngrams_close(&g);
    id_list_close(&tokens);
}

static void test_the_longest_match_is_continued(void)
{
    check_guess("a", "");
    check_guess("abcb", "");
    check_guess("abcdeab", "cde");
    check_guess("xab1.ab2.xab", "1.ab");
    check_guess("ab1.ab2,ab", "2,");
    check_guess("abab", "ababa");
    check_guess("aaa", "aaaa");
}

/* After 1,000 tokens that are copies, or that are drawn from only four. */
static double chance_after(bool copies)
{
    struct ngrams g = {0};
    struct id_list tokens = {0};
    for (int32_t i = 0; i < 1000; i++) {
        id_list_push(&tokens, (int32_t)(random_bits(1, (uint64_t)(copies ? i % 300 : i)) % 4));
        ngrams_update(&g, &tokens);
    }
    double chance = ngrams_chance(&g, 0);
    ngrams_close(&g);
    id_list_close(&tokens);
    return chance;
}

static void test_the_chance_follows_how_often_guesses_have_held(void)
{
    CHECK(chance_after(true) > 0.97);
    CHECK(chance_after(false) > 0.1 && chance_after(false) < 0.45);
}

TEST_MAIN(TEST(test_the_longest_match_is_continued),
          TEST(test_the_chance_follows_how_often_guesses_have_held))
