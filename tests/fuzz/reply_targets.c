/* The parser of an assistant's replies. */
#include <stdlib.h>

#include "tests/fuzz/fuzz.h"
#include "text/reply/parser.h"
#include "text/reply/table.h"

enum { FIRST_PAIR_ID = 256, N_PAIR_BYTES = 96, N_SETTINGS = 3 };

static const char *const markers[] = {
    "<think>",      "</think>",     "<tool_call>", "</tool_call>",  "<arg_value>",
    "</arg_value>", "[TOOL_CALLS]", "｜DSML｜",    "]<]minimax[>[", "<|\"|>",
    "<|channel|>",  "<|message|>",  "<|end|>",     "<|tool_call>",  "<|python_tag|>"};

static const char FUNCTIONS[] =
    "{\"f\": {\"parameters\": {\"properties\": {\"s\": {\"type\": \"string\"}, \"n\": {\"type\": "
    "[\"integer\", \"null\"]}, \"o\": {\"$ref\": \"#\"}, \"l\": {\"type\": \"array\"}}}}, "
    "\"fg\": {\"parameters\": {}}}";

/* A token for each byte, and one for each pair of printable characters. Every other marker is
 * special. The tokenizer is only decoded with, so it needs no merges. */
static struct tokenizer *open_tokenizer(bool has_markers)
{
    json_t *vocab = json_object(), *added = json_array();
    for (int i = 0; i < FIRST_PAIR_ID + N_PAIR_BYTES * N_PAIR_BYTES; i++) {
        char text[8];
        int pair = i - FIRST_PAIR_ID;
        snprintf(text, sizeof text, i < FIRST_PAIR_ID ? "<0x%02X>" : "%c%c",
                 i < FIRST_PAIR_ID ? i : ' ' + pair / N_PAIR_BYTES, ' ' + pair % N_PAIR_BYTES);
        json_object_set_new(vocab, text, json_integer(i));
    }
    for (int32_t i = 0; has_markers && i < COUNT_OF(markers); i++)
        json_array_append_new(added,
                              json_pack("{s:i, s:s, s:b}", "id", (int)json_object_size(vocab) + i,
                                        "content", markers[i], "special", i % 2));
    json_t *file = json_pack("{s:{s:s, s:o, s:[], s:b}, s:o, s:{s:s}}", "model", "type", "BPE",
                             "vocab", vocab, "merges", "byte_fallback", true, "added_tokens", added,
                             "decoder", "type", "ByteFallback");
    struct tokenizer_files files = {0};
    struct tokenizer *tokenizer = NULL;
    struct error err;
    json_format(&files.json, file, JSON_COMPACT);
    EXPECT_OK(tokenizer_open_files(&tokenizer, &files, "pairs", &err), &err);
    buffer_close(&files.json);
    json_decref(file);
    return tokenizer;
}

static const struct row *row_at(const struct row *rows, uint8_t number)
{
    int n = 1;
    while (rows[n].names[0])
        n++;
    return &rows[number % n];
}

static struct id_list cut(struct span text, bool has_markers, bool joins_pairs)
{
    struct id_list ids = {0};
    int32_t waiting = -1;
    for (size_t at = 0; at < text.size;) {
        int32_t id = (uint8_t)text.data[at], k = 0;
        while (has_markers && k < COUNT_OF(markers) &&
               !span_starts_with(span_part(text, at, text.size), span_of_text(markers[k])))
            k++;
        bool is_marker = has_markers && k < COUNT_OF(markers);
        bool may_pair = joins_pairs && !is_marker && id >= ' ' && id < ' ' + N_PAIR_BYTES;
        at += is_marker ? strlen(markers[k]) : 1;
        if (may_pair && waiting >= 0)
            ids.ids[ids.n - 1] = FIRST_PAIR_ID + waiting * N_PAIR_BYTES + id - ' ';
        else
            id_list_push(&ids, is_marker ? FIRST_PAIR_ID + N_PAIR_BYTES * N_PAIR_BYTES + k : id);
        waiting = may_pair && waiting < 0 ? id - ' ' : -1;
    }
    return ids;
}

/* Appends what the reply has gained, as a stream would send it. */
static void send_news(struct buffer *stream, const struct reply *reply, int32_t *n_parts,
                      size_t *n_bytes)
{
    EXPECT(reply->n_parts >= *n_parts);
    for (int32_t i = max_i32(*n_parts - 1, 0); i < reply->n_parts; i++) {
        const struct reply_part *part = &reply->parts[i];
        if (i >= *n_parts) {
            buffer_format(stream, "\xFF%d%s:", part->kind, part->name ? part->name : "");
            *n_bytes = 0;
        }
        EXPECT(part->text.size >= *n_bytes && (part->text.size > 0 || part->kind == PART_CALL));
        struct span news = span_part(span_of(&part->text), *n_bytes, part->text.size);
        EXPECT(is_utf8(news));
        span_append(stream, news);
        *n_bytes = part->text.size;
    }
    *n_parts = reply->n_parts;
}

/* jansson refuses some valid JSON: large numbers, lone surrogates, NULs in keys and deep nests. */
static bool is_json_object(struct span text)
{
    json_error_t problem;
    json_t *value = json_loadb(text.data, text.size, JSON_ALLOW_NUL, &problem);
    enum json_error_code code = json_error_code(&problem);
    bool ok = value ? json_is_object(value)
                    : code == json_error_numeric_overflow || code == json_error_stack_overflow ||
                          code == json_error_null_byte_in_key || strstr(problem.text, "Unicode");
    json_decref(value);
    return ok;
}

/* Only a call that was given out before its end may be broken. */
static void check_whole(const struct reply *reply, const struct turn *turn, struct span text)
{
    int32_t n_calls = 0;
    for (int32_t i = 0; i < reply->n_parts; i++)
        if (reply->parts[i].kind == PART_CALL) {
            n_calls++;
            EXPECT(json_object_get(turn->functions, reply->parts[i].name));
            EXPECT(turn->needs_call || turn->format ||
                   is_json_object(span_of(&reply->parts[i].text)));
        }
    EXPECT(n_calls == reply->n_calls && (!reply->is_complete || turn->allows_one_call));
    if (n_calls == 0 && !turn->syntax->patterns[THINK_OPEN])
        EXPECT(reply->n_parts == (text.size > 0) &&
               (text.size == 0 || span_equal(span_of(&reply->parts[0].text), text)));
}

static struct buffer stream_reply(const struct turn *turn, struct id_list ids, bool keep_special,
                                  const struct stop_set *stops)
{
    struct continuation output;
    continuation_open(&output, NULL, turn->syntax->tokenizer, keep_special, turn->prompt, stops);
    struct reply_parser *parser = reply_parser_open(turn, &output);
    const struct reply *reply = reply_parser_reply(parser);
    struct buffer stream = {0}, whole = {0};
    int32_t n_parts = 0;
    size_t n_bytes = 0;
    bool is_last = false;
    for (int32_t i = 0; !is_last && !reply->is_complete; i++) {
        int32_t id = i < ids.n ? ids.ids[i] : -1;
        is_last = continuation_push(&output, id, id < 0) || id < 0;
        reply_parser_push(parser, id, is_last);
        send_news(&stream, reply, &n_parts, &n_bytes);
    }
    send_news(&whole, reply, &(int32_t){0}, &(size_t){0});
    EXPECT(span_equal(span_of(&stream), span_of(&whole)) && reply->n_reasoning_tokens <= ids.n);
    check_whole(reply, turn, span_of(&output.text));
    reply_parser_close(parser);
    continuation_close(&output);
    buffer_close(&whole);
    id_list_close(&ids);
    return stream;
}

/* The first bytes choose the two rows and the turn's settings, and the rest is the output. */
static bool run_reply(struct span input)
{
    static struct tokenizer *tokenizers[2];
    if (input.size < N_SETTINGS)
        return false;
    const uint8_t *settings = (const uint8_t *)input.data, bits = settings[2];
    bool has_markers = bits & 1;
    if (!tokenizers[has_markers])
        tokenizers[has_markers] = open_tokenizer(has_markers);
    struct reply_syntax *syntax =
        syntax_of_rows(tokenizers[has_markers], row_at(call_rows, settings[0]),
                       settings[1] < 128 ? row_at(reasoning_rows, settings[1]) : NULL);
    struct id_list prompt = {0};
    struct turn turn = {syntax,
                        &prompt,
                        NO_THINKING_BUDGET,
                        json_loads(FUNCTIONS, 0, NULL),
                        bits & 2,
                        bits & 4,
                        bits & 8 ? json_object() : NULL};
    struct stop_set stops = {0};
    if (bits & 16)
        stop_set_add(&stops, "><t");
    struct span text = span_part(input, N_SETTINGS, input.size);
    struct buffer by_bytes = stream_reply(&turn, cut(text, has_markers, false), bits & 32, &stops);
    struct buffer by_pairs = stream_reply(&turn, cut(text, has_markers, true), bits & 32, &stops);
    EXPECT(span_equal(span_of(&by_bytes), span_of(&by_pairs)));
    bool has_call = by_bytes.data && memmem(by_bytes.data, by_bytes.size,
                                            "\xFF"
                                            "2f",
                                            3);
    buffer_close(&by_bytes);
    buffer_close(&by_pairs);
    stop_set_close(&stops);
    json_decref(turn.functions);
    json_decref(turn.format);
    reply_syntax_close(syntax);
    return has_call;
}

/* Spells a pattern with the first alternative of each group. */
static void spell(struct buffer *out, const char *pattern, const char *key)
{
    for (const char *p = pattern; p && *p;) {
        if (*p == *KEY || *p == *NAME || *p == *WORD)
            buffer_format(out, "%s", *p == *KEY ? key : "f");
        else
            buffer_append(out, p, *p == '\n' || (uint8_t)*p >= ' ');
        p = *p == *OR ? pattern_after_group(p + 1) : p + 1;
    }
}

static void spell_arguments(struct buffer *out, const char *const *patterns)
{
    static const char *const members[][2] = {{"s", "a \"b\""}, {"n", "-12"}, {"l", "[1.5, \"x\"]"}};
    if (!patterns[TAGS_END])
        buffer_format(out, patterns[STRING_QUOTE] ? "{s:<|\"|>a<|\"|>,l:[1e3,{n:null}]}"
                                                  : "{\"s\": \"\\u00e9\\n\", \"l\": [-1.5e3, {}]}");
    for (int32_t i = 0; patterns[TAGS_END] && i < COUNT_OF(members); i++) {
        spell(out, patterns[TAG_OPEN], members[i][0]);
        buffer_format(out, "%s", members[i][1]);
        spell(out, patterns[TAG_CLOSE], members[i][0]);
    }
    spell(out, patterns[TAGS_END], NULL);
}

static void seed_reply(struct corpus *seeds)
{
    for (int i = 0; call_rows[i / 8].names[0]; i++) {
        const char *const *calls = call_rows[i / 8].patterns;
        const char *const *reasoning = row_at(reasoning_rows, (uint8_t)(i % 128))->patterns;
        struct buffer seed = {0};
        buffer_append(&seed, (uint8_t[]){i / 8, i % 4 ? i % 128 : 128, i * 13 % 64}, N_SETTINGS);
        spell(&seed, reasoning[THINK_OPEN], NULL);
        buffer_format(&seed, "Why ");
        spell(&seed, reasoning[THINK_CLOSE], NULL);
        spell(&seed, reasoning[MESSAGE_START], NULL);
        buffer_format(&seed, i % 3 ? "\n" : "So\n");
        spell(&seed, calls[CALLS_OPEN], NULL);
        for (int k = 0; k < 2; k++) {
            spell(&seed, calls[CALL_HEAD], NULL);
            spell_arguments(&seed, calls);
            spell(&seed, calls[CALL_TAIL], NULL);
            spell(&seed, calls[k == 0 ? CALLS_BETWEEN : CALLS_CLOSE], NULL);
        }
        corpus_add(seeds, span_of(&seed));
        buffer_close(&seed);
    }
}

const struct target reply_targets[] = {
    {"reply", run_reply, seed_reply, "text/reply/table.c", 4000},
    {0},
};
