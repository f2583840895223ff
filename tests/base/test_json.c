/* JSON and text as users' editors leave them. */
#include <string.h>

#include "base/encoding.h"
#include "base/json.h"
#include "tests/support/check.h"

#define BYTES(literal) literal, sizeof(literal) - 1

static struct error err;

static bool holds_a_of_7(const char *bytes, size_t n)
{
    json_t *json = NULL;
    int32_t a = 0;
    bool ok = json_parse(&json, bytes, n, "f.json", &err) &&
              json_get_i32(&a, json, "a", 0, 9, JSON_REQUIRED, &err) && a == 7;
    json_decref(json);
    return ok;
}

static void test_title_lines_are_passed_over(void)
{
    CHECK(holds_a_of_7(BYTES("some/path/scales.json\n\n{\"a\": 7}")));
    CHECK(holds_a_of_7(BYTES("\r\nScales, \"final\"\r\nsecond line\r\n  {\"a\": 7.0}\r\n")));
    CHECK(holds_a_of_7(BYTES("title\r{\"a\": 7}")));
    CHECK(holds_a_of_7(BYTES("```json\n{\"a\": 7}\n```\n")));
}

static void test_errors_count_the_title_among_the_lines(void)
{
    CHECK_REFUSED(holds_a_of_7(BYTES("title\n\n{\n\"a\": NaN}")), &err, "f.json, line 4", "NaN");
}

static void test_a_damaged_document_is_not_taken_for_a_title(void)
{
    CHECK_REFUSED(holds_a_of_7(BYTES("\"outer\":\n{\"a\": 7}")), &err, "line 1");
    CHECK_REFUSED(holds_a_of_7(BYTES("1\n2\n3\n4\n5\n{\"a\": 7}")), &err, "line 1");
    CHECK_REFUSED(holds_a_of_7(BYTES("{\"a\": 7}\n{\"a\": 8}")), &err, "line 2");
    CHECK_REFUSED(holds_a_of_7(BYTES("{\"a\": 7, \"a\": 7}")), &err, "duplicate");
    CHECK_REFUSED(holds_a_of_7(BYTES("only a title")), &err, "f.json");
    CHECK_REFUSED(holds_a_of_7(BYTES("")), &err, "f.json");
}

static void test_byte_order_marks_choose_the_encoding(void)
{
    CHECK(holds_a_of_7(BYTES("\xEF\xBB\xBF{\"a\":7}")));
    CHECK(holds_a_of_7(BYTES("\xFF\xFE{\0\"\0a\0\"\0:\0007\0}\0")));
    CHECK(holds_a_of_7(BYTES("\xFE\xFF\0{\0\"\0a\0\"\0:\0007\0}")));
}

static bool converts_to(const char *bytes, size_t n, const char *want, size_t n_want)
{
    struct buffer text = {0};
    bool ok = encoding_to_utf8(&text, bytes, n, "f.txt", &err) && text.size == n_want &&
              memcmp(text.data, want, n_want + 1) == 0;
    buffer_close(&text);
    return ok;
}

static void test_text_keeps_every_character(void)
{
    CHECK(converts_to(BYTES("a\0\0\0\r\n\0\xC3\xA9\n"), BYTES("a\0\0\0\r\n\0\xC3\xA9\n")));
    CHECK(converts_to(BYTES("+/v8 is no mark"), BYTES("+/v8 is no mark")));
    CHECK(converts_to(BYTES("\xFF\xFE\0\0h\0\0\0"), BYTES("h")));
    CHECK(converts_to(BYTES("\xFF\xFE\x3D\xD8\x00\xDE"), BYTES("\xF0\x9F\x98\x80")));
    CHECK(converts_to(BYTES("\xFF\xFE"), BYTES("")));
    CHECK(converts_to(BYTES(""), BYTES("")));

    enum { N = 5000 }; /* more than one block of the converter */
    static char wide[2 + 2 * N] = "\xFF\xFE", narrow[N + 1];
    for (int32_t i = 0; i < N; i++)
        wide[2 + 2 * i] = narrow[i] = (char)('a' + i % 26);
    CHECK(converts_to(wide, sizeof wide, narrow, N));
}

static void test_broken_text_is_refused_with_its_line(void)
{
    CHECK_REFUSED(converts_to(BYTES("a\ncaf\xE9!"), "", 0), &err, "f.txt, line 2", "0xE9", "UTF-8");
    CHECK_REFUSED(converts_to(BYTES("\xED\xA0\x80"), "", 0), &err, "0xED");
    CHECK_REFUSED(converts_to(BYTES("\xE2\x82"), "", 0), &err, "0xE2");
    CHECK_REFUSED(converts_to(BYTES("\xFF\xFE\n\0\x3D\xD8"), "", 0), &err, "line 2", "UTF-16");
}

static void test_utf16_with_no_mark_is_read_if_certain_and_else_refused(void)
{
    CHECK(holds_a_of_7(BYTES("{\0\"\0a\0\"\0:\0007\0}\0")));
    CHECK(holds_a_of_7(BYTES("\0{\0\"\0a\0\"\0:\0007\0}")));
    CHECK_REFUSED(converts_to(BYTES("\x1C\x20h\0i\0"), "", 0), &err, "f.txt, line 1", "UTF-16");
    CHECK(converts_to(BYTES("\xEF\xBB\xBFh\0i\0"), BYTES("h\0i\0")));
}

/* The lone surrogate must not take the line end after it along. */
static void test_a_file_may_be_cut_into_pieces_anywhere(void)
{
    static const char wide[] = "\xFF\xFEx\0\x3D\xD8\x00\xDE\x3D\xD8\n\0y\0z";
    for (size_t cut = 4; cut < sizeof wide - 1; cut++) {
        struct transcoder transcoder = {0};
        struct buffer text = {0};
        transcoder_feed(&text, &transcoder, wide, cut, false);
        transcoder_feed(&text, &transcoder, wide + cut, sizeof wide - 1 - cut, true);
        CHECK(strcmp(text.data, "x\xF0\x9F\x98\x80\xFF\ny\xFF") == 0);
        buffer_close(&text);
        transcoder_close(&transcoder);
    }
}

static void test_deep_nesting_is_refused(void)
{
    static char brackets[100000];
    memset(brackets, '[', sizeof brackets);
    CHECK_REFUSED(holds_a_of_7(brackets, sizeof brackets), &err, "f.json, line 1", "depth");
}

static void test_a_typed_parse_tells_integers_from_reals(void)
{
    json_t *json = NULL;
    REQUIRE_OK(json_parse_typed(&json, BYTES("title\n[1, 1.0]"), "f.json", &err), &err);
    CHECK(json_is_integer(json_array_get(json, 0)) && json_is_real(json_array_get(json, 1)));
    json_decref(json);
}

static void test_getters_name_the_key_and_the_value(void)
{
    json_t *json = NULL;
    REQUIRE_OK(json_parse(&json,
                          BYTES("{\"huge\": 1000000000000000000000000000000, \"half\": 0.5,"
                                " \"word\": \"3\", \"none\": null, \"nul\": \"a\\u0000b\"}"),
                          "f.json", &err),
               &err);
    int32_t n = 5;
    bool flag = false;
    const char *text = NULL;
    CHECK_REFUSED(json_get_i32(&n, json, "huge", 0, 9, JSON_OPTIONAL, &err), &err, "1e+30",
                  "0 to 9");
    CHECK_REFUSED(json_get_i32(&n, json, "half", 0, 9, JSON_OPTIONAL, &err), &err,
                  "\"half\" is 0.5");
    CHECK_REFUSED(json_get_i32(&n, json, "word", 0, 9, JSON_OPTIONAL, &err), &err, "\"3\"");
    CHECK_REFUSED(json_get_i32(&n, json, "none", 0, 9, JSON_REQUIRED, &err), &err, "missing");
    CHECK_REFUSED(json_get_bool(&flag, json, "half", JSON_OPTIONAL, &err), &err, "true or false");
    CHECK_REFUSED(json_get_string(&text, json, "nul", JSON_OPTIONAL, &err), &err, "a string");
    CHECK(json_get_i32(&n, json, "none", 0, 9, JSON_OPTIONAL, &err) && n == 5);
    json_decref(json);
}

static void test_any_bytes_become_a_valid_string(void)
{
    static const char want[] = "a\xEF\xBF\xBD\0\xC3\xA9\xEF\xBF\xBD";
    json_t *text = json_text(BYTES("a\xFF\0\xC3\xA9\xC3"));
    REQUIRE(json_string_length(text) == sizeof want - 1);
    CHECK(memcmp(json_string_value(text), want, sizeof want) == 0);
    json_decref(text);
}

/* The sanitizers would report a value that is released from the wrong kind of memory. */
static void test_a_parse_in_an_arena_leaves_other_values_on_the_heap(void)
{
    static const char text[] = "{\"list\": [1, \"two\", {\"three\": null}]}";
    struct arena arena = {0};
    const json_t *kept = NULL, *broken = NULL;
    json_t *plain = NULL;
    REQUIRE_OK(json_parse_in(&kept, &arena, BYTES(text), "f.json", &err), &err);
    CHECK_REFUSED(json_parse_in(&broken, &arena, BYTES("[1,\n2,]"), "f.json", &err), &err,
                  "f.json, line 2");
    REQUIRE_OK(json_parse(&plain, BYTES(text), "f.json", &err), &err);
    CHECK(json_equal(kept, plain));
    arena_close(&arena);
    CHECK(json_is_text(json_array_get(json_member(plain, "list"), 1), "two"));
    json_decref(plain);
}

TEST_MAIN(TEST(test_a_parse_in_an_arena_leaves_other_values_on_the_heap),
          TEST(test_title_lines_are_passed_over), TEST(test_errors_count_the_title_among_the_lines),
          TEST(test_a_damaged_document_is_not_taken_for_a_title),
          TEST(test_byte_order_marks_choose_the_encoding), TEST(test_text_keeps_every_character),
          TEST(test_broken_text_is_refused_with_its_line),
          TEST(test_utf16_with_no_mark_is_read_if_certain_and_else_refused),
          TEST(test_a_file_may_be_cut_into_pieces_anywhere), TEST(test_deep_nesting_is_refused),
          TEST(test_a_typed_parse_tells_integers_from_reals),
          TEST(test_getters_name_the_key_and_the_value), TEST(test_any_bytes_become_a_valid_string))
