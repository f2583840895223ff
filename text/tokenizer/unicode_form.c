/* The Unicode normal forms, on utf8proc's tables.
 *
 * utf8proc_map() would normalise a text too, but it orders marks in quadratic time, and it looks up
 * every ASCII character. */
#include "text/tokenizer/normalizer.h"

#include <assert.h>
#include <stdlib.h>

#include "base/memory.h"

enum { MAX_DECOMPOSED = 32, CODE_BITS = 21, INDEX_BITS = 32 };

/* This jamo composes with nothing, but some utf8proc releases swallow it after a syllable. */
enum { HANGUL_T_BASE = 0x11A7 };

struct codes {
    int32_t *codes;
    size_t n, capacity;
};

static int32_t class_of(int32_t code)
{
    return utf8proc_get_property(code)->combining_class;
}

static int compare_keys(const void *a, const void *b)
{
    uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;
    return (left > right) - (left < right);
}

/* A stable sort by combining class. */
static void sort_marks(int32_t *marks, size_t n)
{
    uint64_t *keys = memory_zeroed(n, sizeof *keys);
    for (size_t i = 0; i < n; i++)
        keys[i] =
            ((uint64_t)class_of(marks[i]) << INDEX_BITS | i) << CODE_BITS | (uint32_t)marks[i];
    qsort(keys, n, sizeof *keys, compare_keys);
    for (size_t i = 0; i < n; i++)
        marks[i] = (int32_t)(keys[i] & ((1 << CODE_BITS) - 1));
    free(keys);
}

static void order_marks(struct codes *run)
{
    for (size_t begin = 0; begin < run->n; begin++) {
        size_t end = begin;
        while (end < run->n && class_of(run->codes[end]) != 0)
            end++;
        if (end - begin > 1)
            sort_marks(run->codes + begin, end - begin);
        begin = end;
    }
}

static void push_decomposed(struct codes *run, int32_t code, bool compat)
{
    if (run->n + MAX_DECOMPOSED > run->capacity) {
        run->capacity = 2 * run->capacity + MAX_DECOMPOSED;
        run->codes = memory_resize(run->codes, run->capacity, sizeof *run->codes);
    }
    int unused = 0;
    utf8proc_ssize_t n =
        utf8proc_decompose_char(code, run->codes + run->n, MAX_DECOMPOSED,
                                UTF8PROC_DECOMPOSE | (compat ? UTF8PROC_COMPAT : 0), &unused);
    assert(n > 0 && n < MAX_DECOMPOSED); /* utf8proc_reencode() needs a spare place */
    run->n += (size_t)n;
}

void unicode_form_apply(struct buffer *out, struct span text, struct unicode_form form)
{
    struct codes run = {0};
    for (size_t at = 0; at < text.size;) {
        /* ASCII stays as it is, but for a last character that marks may follow. */
        size_t plain = at;
        while (at + 1 < text.size && ((text.data[at] | text.data[at + 1]) & 0x80) == 0)
            at++;
        span_append(out, span_part(text, plain, at));

        run.n = 0;
        int32_t code = span_code(text, at);
        do {
            push_decomposed(&run, code, form.compat);
            at = span_after(text, at);
            code = at < text.size ? span_code(text, at) : 0;
        } while (code >= 0x80 && code != HANGUL_T_BASE);
        order_marks(&run);
        utf8proc_ssize_t n_bytes =
            utf8proc_reencode(run.codes, (utf8proc_ssize_t)run.n,
                              form.compose ? UTF8PROC_COMPOSE | UTF8PROC_STABLE : 0);
        assert(n_bytes > 0);
        buffer_append(out, run.codes, (size_t)n_bytes);
    }
    free(run.codes);
}
