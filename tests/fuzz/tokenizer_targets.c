/* Tokenizers' files, their regular expressions, and the text that goes through them. */
#include <stdlib.h>

#include "tests/fuzz/fuzz.h"
#include "text/detokenizer.h"
#include "text/tokenizer/pattern.h"

static const char SAMPLE[] = " Once upon a time, ab  abab<s> 12345 h\xC3\xA9llo e\xCC\x81\n\n"
                             "\xE2\x96\x81\xE6\x97\xA5\xF0\x9F\x99\x82</s>\t\0it's ";

static struct buffer decode(const struct tokenizer *tokenizer, const struct id_list *ids,
                            bool keep_special)
{
    struct buffer text = {0};
    detokenize(&text, tokenizer, ids, keep_special);
    EXPECT(is_utf8(span_of(&text)));
    return text;
}

/* Any ids decode to valid UTF-8, even those that the tokenizer lacks. */
static void decode_any(const struct tokenizer *tokenizer, struct span bytes)
{
    struct id_list ids = {0};
    const uint8_t *at = (const uint8_t *)bytes.data;
    for (size_t i = 0; i + 1 < bytes.size && i < 256; i++)
        id_list_push(&ids, (at[i] | at[i + 1] << 8) % (tokenizer_size(tokenizer) + 2) - 1);
    struct buffer text = decode(tokenizer, &ids, bytes.size % 2);
    buffer_close(&text);
    id_list_close(&ids);
}

static void encode_any(struct tokenizer *tokenizer, struct span text)
{
    struct error err = {0};
    struct id_list ids = {0};
    if (!accepted(tokenizer_encode(&ids, tokenizer, text.data, text.size, true, &err), &err))
        EXPECT(ids.n == 0);
    for (int32_t i = 0; i < ids.n; i++)
        EXPECT(ids.ids[i] >= 0 && ids.ids[i] < tokenizer_size(tokenizer));
    struct buffer decoded = decode(tokenizer, &ids, true);
    buffer_close(&decoded);
    id_list_close(&ids);
}

static bool open_and_use(const struct tokenizer_files *files, struct span text)
{
    struct error err = {0};
    struct tokenizer *tokenizer = NULL;
    if (!accepted(tokenizer_open_files(&tokenizer, files, "model", &err), &err))
        return false;
    EXPECT(tokenizer_eos_id(tokenizer) < tokenizer_size(tokenizer));
    encode_any(tokenizer, (struct span){SAMPLE, sizeof SAMPLE - 1});
    encode_any(tokenizer, text);
    decode_any(tokenizer, (struct span){SAMPLE, sizeof SAMPLE - 1});
    tokenizer_close(tokenizer);
    return true;
}

static bool run_sentencepiece(struct span input)
{
    struct tokenizer_files files = {.model = {.data = (char *)input.data, .size = input.size}};
    return open_and_use(&files, span_of_text("the"));
}

static void seed_sentencepiece(struct corpus *seeds)
{
    corpus_add_files(seeds, FIXTURES "files/*.model");
}

/* A bundle of the files and a text. Without "json" or "vocab", there is a SentencePiece model. */
static bool run_tokenizer(struct span input)
{
    static struct buffer model;
    if (!model.data)
        model = project_file(FIXTURES "files/tied.model");
    json_t *bundle = bundle_parse(input);
    struct tokenizer_files files = {.json = bundle_file(bundle, "json"),
                                    .config = bundle_file(bundle, "config"),
                                    .special_tokens = bundle_file(bundle, "special_tokens"),
                                    .added_tokens = bundle_file(bundle, "added_tokens"),
                                    .vocab = bundle_file(bundle, "vocab"),
                                    .merges = bundle_file(bundle, "merges"),
                                    .model_config = bundle_file(bundle, "model_config")};
    if (!files.vocab.data)
        files.model = model;
    struct buffer text = bundle_file(bundle, "text");
    bool ok = bundle && open_and_use(&files, span_of(&text));
    struct buffer *buffers[] = {&files.json,         &files.config, &files.special_tokens,
                                &files.added_tokens, &files.vocab,  &files.merges,
                                &files.model_config, &text};
    for (int32_t i = 0; i < COUNT_OF(buffers); i++)
        buffer_close(buffers[i]);
    json_decref(bundle);
    return ok;
}

static bool round_trip(struct tokenizer *tokenizer, struct span text, bool is_lossless)
{
    struct error err = {0};
    struct id_list ids = {0};
    bool ok = accepted(tokenizer_encode(&ids, tokenizer, text.data, text.size, false, &err), &err);
    EXPECT(ok == is_utf8(text));
    struct buffer decoded = decode(tokenizer, &ids, true);
    EXPECT(!ok || !is_lossless || span_equal(span_of(&decoded), text));
    buffer_close(&decoded);
    id_list_close(&ids);
    decode_any(tokenizer, text);
    return ok;
}

static bool run_text(struct span input)
{
    static struct tokenizer *byte_level, *pieces;
    if (!byte_level) {
        struct error err;
        struct tokenizer_files a = {.json = project_file("model/builtin/tokenizer.json")};
        struct tokenizer_files b = {.model = project_file(FIXTURES "files/usual.model")};
        EXPECT_OK(tokenizer_open_files(&byte_level, &a, "builtin", &err), &err);
        EXPECT_OK(tokenizer_open_files(&pieces, &b, "usual", &err), &err);
        buffer_close(&a.json);
        buffer_close(&b.model);
    }
    /* SentencePiece reads U+2581 as a space, and puts a space after a control piece. */
    bool is_plain = !memmem(input.data, input.size, "\xE2\x96\x81", 3) &&
                    !memchr(input.data, '<', input.size) && !memchr(input.data, '[', input.size);
    round_trip(pieces, input, is_plain);
    return round_trip(byte_level, input, true);
}

static void seed_text(struct corpus *seeds)
{
    corpus_add(seeds, (struct span){SAMPLE, sizeof SAMPLE - 1});
    corpus_add(seeds, span_of_text("  The fox's  friend ran 3.14 km\r\n\xC2\xA0\xF0\x9F\x99\x82 "));
}

/* An expression, then a NUL and a text. Matches come in order, and split no character. */
static bool run_regex(struct span input)
{
    struct error err = {0};
    struct pattern *pattern = NULL;
    struct buffer copy = buffer_of(input);
    size_t n_source = strlen(copy.data);
    buffer_append(&copy, SAMPLE, sizeof SAMPLE - 1);
    bool ok = is_utf8(input) && n_source < input.size &&
              accepted(pattern_open_regex(&pattern, copy.data, &err), &err);
    struct pattern_scan scan = {.text = span_part(span_of(&copy), n_source + 1, copy.size)};
    for (size_t end = 0, n = 0;
         ok && accepted(pattern_next(&scan, pattern, &err), &err) && scan.found; end = scan.end) {
        EXPECT(end <= scan.begin && scan.begin <= scan.end && scan.end <= scan.text.size);
        EXPECT(is_utf8(span_part(scan.text, end, scan.begin)) && n++ <= scan.text.size);
        EXPECT(is_utf8(span_part(scan.text, scan.begin, scan.end)));
    }
    pattern_close(pattern);
    buffer_close(&copy);
    return ok;
}

static void seed_regex(struct corpus *seeds)
{
    static const char *const sources[] = {
        "(?i:'s|'ll)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}{1,3}|\\s+(?!\\S)|\\s+",
        "[\\h\\w\\x{e9}-\\x{ff}]{,2}?|(?<=a)b++|^\\W$|(?<n>.)\\k<n>|\\d*", "\\A[]\\[^-]\\z|(?m:.)"};
    for (int32_t i = 0; i < COUNT_OF(sources); i++)
        corpus_add(seeds, (struct span){sources[i], strlen(sources[i]) + 1});
}

const struct target tokenizer_targets[] = {
    {"sentencepiece", run_sentencepiece, seed_sentencepiece, "text/tokenizer/sentencepiece*.c",
     600},
    {"tokenizer", run_tokenizer, NULL, "text/tokenizer/*.c", 800},
    {"regex", run_regex, seed_regex, "text/tokenizer/regex_dialect.c", 1500},
    {"text", run_text, seed_text, "text/tokenizer/byte_level.c", 1000},
    {0},
};
