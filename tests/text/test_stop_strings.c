#include <string.h>

#include "base/random.h"
#include "tests/support/check.h"
#include "text/stop_strings.h"

struct stream {
    struct stop_set set;
    struct stop_search search;
    struct buffer text;
    size_t n_settled;
};

static void stream_open(struct stream *s, const char *first, const char *second)
{
    *s = (struct stream){.search = {&s->set}};
    stop_set_add(&s->set, first);
    stop_set_add(&s->set, second);
}

static void stream_close(struct stream *s)
{
    stop_search_close(&s->search);
    stop_set_close(&s->set);
    buffer_close(&s->text);
}

static bool push(struct stream *s, const char *piece)
{
    buffer_append(&s->text, piece, strlen(piece));
    return stop_search_advance(&s->search, &s->text, &s->n_settled);
}

static void test_a_possible_start_is_held_until_it_is_known(void)
{
    struct stream s;
    stream_open(&s, "END", "\n\n");
    CHECK(!push(&s, "one E") && s.n_settled == 4);
    CHECK(!push(&s, "N") && s.n_settled == 4);
    CHECK(!push(&s, "E") && s.n_settled == 6);
    CHECK(!push(&s, "x\n") && s.n_settled == 8);
    CHECK(push(&s, "\nEND") && strcmp(s.text.data, "one ENEx") == 0);
    stream_close(&s);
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
        random_word(first, seed, 0, 3 + seed % 3);
        random_word(second, seed, 1, 2);
        struct stream s;
        stream_open(&s, first, second);
        struct buffer whole = {0};
        for (uint64_t i = 2; i < 20; i++) {
            random_word(piece, seed, i, 0);
            buffer_append(&whole, piece, strlen(piece));
            const char *a = strstr(whole.data, first), *b = strstr(whole.data, second);
            const char *match = a && (!b || a < b) ? a : b;
            size_t n_shown = s.n_settled;
            REQUIRE(push(&s, piece) == (match != NULL));
            REQUIRE(s.n_settled >= n_shown);
            if (match) {
                REQUIRE(s.text.size == (size_t)(match - whole.data) && s.n_settled == s.text.size);
                break;
            }
            size_t at = 0;
            while (strncmp(first, whole.data + at, whole.size - at) != 0 &&
                   strncmp(second, whole.data + at, whole.size - at) != 0)
                at++;
            REQUIRE(s.n_settled == at);
        }
        stream_close(&s);
        buffer_close(&whole);
    }
}

TEST_MAIN(TEST(test_a_possible_start_is_held_until_it_is_known),
          TEST(test_random_streams_stop_where_a_search_of_the_whole_text_does))
