#include <string.h>

#include "base/random.h"
#include "tests/support/check.h"
#include "text/stop_strings.h"

struct stream {
    struct buffer text;
    size_t n_settled;
};

static bool push(struct stream *s, const char *piece, const char *const *strings, int32_t n)
{
    buffer_append(&s->text, piece, strlen(piece));
    return stop_strings_scan(&s->text, &s->n_settled, strings, n);
}

static void test_a_possible_start_is_held_until_it_is_known(void)
{
    static const char *const strings[] = {"END", "\n\n"};
    struct stream s = {0};
    CHECK(!push(&s, "one E", strings, 2) && s.n_settled == 4);
    CHECK(!push(&s, "N", strings, 2) && s.n_settled == 4);
    CHECK(!push(&s, "E", strings, 2) && s.n_settled == 6);
    CHECK(!push(&s, "x\n", strings, 2) && s.n_settled == 8);
    CHECK(push(&s, "\nEND", strings, 2) && strcmp(s.text.data, "one ENEx") == 0);
    buffer_close(&s.text);
}

static void random_word(char *out, uint64_t seed, uint64_t index, uint64_t shortest)
{
    uint64_t bits = random_bits(seed, index), n = shortest + bits % 3;
    for (uint64_t i = 0; i < n; i++)
        out[i] = "ab"[bits >> (8 + i) & 1];
    out[n] = '\0';
}

/* Two letters make overlaps common. */
static void test_random_streams_stop_where_a_search_of_the_whole_text_does(void)
{
    for (uint64_t seed = 0; seed < 2000; seed++) {
        char first[8], second[8], piece[8];
        random_word(first, seed, 0, 3);
        random_word(second, seed, 1, 2);
        struct stream s = {0};
        struct buffer whole = {0};
        for (uint64_t i = 2; i < 20; i++) {
            random_word(piece, seed, i, 0);
            buffer_append(&whole, piece, strlen(piece));
            const char *a = strstr(whole.data, first), *b = strstr(whole.data, second);
            const char *match = a && (!b || a < b) ? a : b;
            size_t n_shown = s.n_settled;
            REQUIRE(push(&s, piece, (const char *[]){first, second}, 2) == (match != NULL));
            REQUIRE(s.n_settled >= n_shown);
            if (match) {
                REQUIRE(s.text.size == (size_t)(match - whole.data) && s.n_settled == s.text.size);
                break;
            }
        }
        buffer_close(&s.text);
        buffer_close(&whole);
    }
}

TEST_MAIN(TEST(test_a_possible_start_is_held_until_it_is_known),
          TEST(test_random_streams_stop_where_a_search_of_the_whole_text_does))
