/* Text encodings, JSON as people save it, and .npy files. */
#include <math.h>
#include <stdlib.h>

#include "base/encoding.h"
#include "base/npy.h"
#include "tests/fuzz/fuzz.h"

/* With a byte-order mark. */
static struct buffer utf16_of(struct span text)
{
    struct buffer out = buffer_of(span_of_text("\xFF\xFE"));
    for (size_t at = 0; at < text.size; at = span_after(text, at)) {
        int32_t code = span_code(text, at), high = code - 0x10000;
        uint16_t units[] = {high < 0 ? code : 0xD800 + high / 1024, 0xDC00 + code % 1024};
        buffer_append(&out, units, high < 0 ? 2 : 4);
    }
    return out;
}

static bool run_encoding(struct span input)
{
    struct error err = {0};
    struct buffer text = {0}, again = {0};
    bool ok = accepted(encoding_to_utf8(&text, input.data, input.size, "input", &err), &err);
    EXPECT(!ok || (text.data && is_utf8(span_of(&text))));
    bool may_be_wide = input.size > 0 && memchr(input.data, 0, input.size);
    if (ok && is_utf8(input) && !may_be_wide &&
        !span_starts_with(input, span_of_text("\xEF\xBB\xBF")))
        EXPECT(span_equal(span_of(&text), input));

    /* A NUL after the mark of UTF-16 makes the mark of UTF-32. */
    if (ok && text.data[0] != '\0') {
        struct buffer wide = utf16_of(span_of(&text));
        EXPECT_OK(encoding_to_utf8(&again, wide.data, wide.size, "input", &err), &err);
        EXPECT(span_equal(span_of(&again), span_of(&text)));
        buffer_close(&wide);
    }
    buffer_close(&text);
    buffer_close(&again);
    return ok;
}

/* What jansson takes as it stands is taken with the same value. */
static bool run_json(struct span input)
{
    struct error err = {0};
    json_t *ours = NULL;
    json_t *plain =
        json_loadb(input.data, input.size, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, NULL);
    bool ok = accepted(json_parse_typed(&ours, input.data, input.size, "input", &err), &err);
    EXPECT(!plain || memchr(input.data, 0, input.size) || json_equal(plain, ours));
    EXPECT(!ok || is_utf8(span_of_text(json_brief(ours).text)));
    json_t *text = json_text(input.data, input.size);
    EXPECT(text && (json_string_length(text) == input.size) == is_utf8(input));
    json_decref(text);
    json_decref(plain);
    json_decref(ours);
    return ok;
}

static void seed_texts(struct corpus *seeds)
{
    static const char *const texts[] = {
        "{\"a\": [1, 2.5e3, null],\r\n \"\xC3\xA9\": \"\xF0\x9F\x99\x82\\u0000\"}",
        "\xEF\xBB\xBF[true]", "Title\n\n```json\n{\"k\": {}}\n```\n",
        "version https://git-lfs.github.com/spec/v1\n"};
    for (int32_t i = 0; i < COUNT_OF(texts); i++) {
        struct buffer wide = utf16_of(span_of_text(texts[i]));
        corpus_add(seeds, span_of_text(texts[i]));
        corpus_add(seeds, span_of(&wide));
        corpus_add(seeds, span_part(span_of(&wide), 2, wide.size));
        buffer_close(&wide);
    }
    corpus_add(seeds, (struct span){"\0\0\xFE\xFF\0\0\0[\0\0\0]", 12});
}

static bool run_npy(struct span input)
{
    struct error err = {0};
    struct array array;
    struct f32_matrix matrix = {0};
    if (!accepted(npy_parse(&array, input.data, input.size, &err), &err))
        return false;
    EXPECT((const char *)array.values + array_bytes(&array) == input.data + input.size);
    bool ok = accepted(array_to_matrix(&matrix, &array, &err), &err);
    for (int32_t i = 0; i < matrix.n_rows * matrix.n_columns; i++)
        EXPECT(isfinite(matrix.values[i]));
    free(matrix.values);
    return ok;
}

static void seed_npy(struct corpus *seeds)
{
    static const char header[] = "{'descr': '>f2', 'fortran_order': True, 'shape': (1, 2, 3), }\n";
    struct buffer file = {0};
    buffer_append(&file, "\x93NUMPY\2\0", 8);
    buffer_append(&file, &(uint32_t){sizeof header - 1}, sizeof(uint32_t));
    buffer_format(&file, "%s0123456789ab", header);
    corpus_add(seeds, span_of(&file));
    buffer_close(&file);
    corpus_add_files(seeds, FIXTURES "families/llama2/logits.npy");
}

const struct target base_targets[] = {
    {"npy", run_npy, seed_npy, "base/npy_parse.c", 2000},
    {"encoding", run_encoding, seed_texts, "base/encoding.c", 2000},
    {"json", run_json, seed_texts, "base/json.c", 2000},
    {0},
};
