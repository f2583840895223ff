#include "text/tokenizer/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <stdlib.h>

#include "base/memory.h"
#include "base/range.h"
#include "text/tokenizer/steps.h"

/* Real patterns back through a run of spaces a few times, so the effort allowed for one search
 * grows with the text. A pattern that backtracks exponentially still stops. */
enum { BASE_EFFORT = 10000000, EFFORT_PER_BYTE = 16 };
enum { FIRST_STACK_BYTES = 32 << 10, MAX_STACK_BYTES = 64 << 20 };

struct pattern {
    pcre2_code *code;
    pcre2_match_data *match;
    pcre2_match_context *context;
    pcre2_jit_stack *stack; /* NULL where the system allows no JIT; the matches are the same */
    struct json_brief name;
};

struct pcre2_text {
    PCRE2_UCHAR text[160];
};

static struct pcre2_text describe(int code)
{
    struct pcre2_text out = {""};
    pcre2_get_error_message(code, out.text, sizeof out.text);
    return out;
}

static bool compile(struct pattern *pattern, struct span source, uint32_t options,
                    struct error *err)
{
    int problem = 0;
    PCRE2_SIZE offset = 0;
    pattern->code = pcre2_compile((PCRE2_SPTR)source.data, source.size, options | PCRE2_UTF,
                                  &problem, &offset, NULL);
    if (!pattern->code)
        return error_input(err, "%s", describe(problem).text);
    pattern->match = pcre2_match_data_create(1, NULL);
    pattern->context = pcre2_match_context_create(NULL);
    if (!pattern->match || !pattern->context)
        return error_runtime(err, "out of memory");
    pcre2_set_heap_limit(pattern->context, MAX_STACK_BYTES >> 10);
    if (pcre2_jit_compile(pattern->code, PCRE2_JIT_COMPLETE) == 0)
        pattern->stack = pcre2_jit_stack_create(FIRST_STACK_BYTES, MAX_STACK_BYTES, NULL);
    pcre2_jit_stack_assign(pattern->context, NULL, pattern->stack);
    return true;
}

static bool open_pattern(struct pattern **out, struct span source, bool is_regex, struct error *err)
{
    struct pattern *pattern = memory_zeroed(1, sizeof *pattern);
    pattern->name = span_brief(source);
    struct buffer translated = {0};
    bool ok = is_regex
                  ? regex_translate(&translated, source, err) &&
                        compile(pattern, span_of(&translated), PCRE2_UCP | PCRE2_MULTILINE, err)
                  : compile(pattern, source, PCRE2_LITERAL, err);
    buffer_close(&translated);
    if (!ok) {
        error_prefix(err, "pattern %s", pattern->name.text);
        pattern_close(pattern);
    }
    *out = ok ? pattern : NULL;
    return ok;
}

bool pattern_open_literal(struct pattern **out, struct span text, struct error *err)
{
    return open_pattern(out, text, false, err);
}

bool pattern_open_regex(struct pattern **out, const char *source, struct error *err)
{
    return open_pattern(out, (struct span){source, strlen(source)}, true, err);
}

bool pattern_read(struct pattern **out, const json_t *step, struct error *err)
{
    const json_t *member = json_member(step, "pattern");
    const json_t *regex = json_member(member, "Regex");
    const json_t *source = regex ? regex : json_member(member, "String");
    if (!json_is_string(source))
        return error_input(err, "\"pattern\" is %s, but must hold a \"String\" or a \"Regex\"",
                           json_brief(member).text);
    return open_pattern(out, span_of_json(source), regex != NULL, err);
}

void pattern_close(struct pattern *pattern)
{
    if (!pattern)
        return;
    pcre2_jit_stack_free(pattern->stack);
    pcre2_match_context_free(pattern->context);
    pcre2_match_data_free(pattern->match);
    pcre2_code_free(pattern->code);
    free(pattern);
}

static bool search(struct pattern_scan *scan, struct pattern *pattern, size_t from,
                   struct error *err)
{
    int64_t effort = BASE_EFFORT + EFFORT_PER_BYTE * (int64_t)(scan->text.size - from);
    pcre2_set_match_limit(pattern->context, (uint32_t)min_i64(effort, UINT32_MAX));
    /* PCRE2's own check of the UTF-8 would read the rest of the text for every match. */
    int result = (pattern->stack ? pcre2_jit_match : pcre2_match)(
        pattern->code, (PCRE2_SPTR)scan->text.data, scan->text.size, from, PCRE2_NO_UTF_CHECK,
        pattern->match, pattern->context);
    scan->found = result >= 0;
    if (scan->found) {
        const PCRE2_SIZE *bounds = pcre2_get_ovector_pointer(pattern->match);
        scan->begin = bounds[0];
        scan->end = bounds[1];
    }
    return scan->found || result == PCRE2_ERROR_NOMATCH ||
           error_input(err, "the tokenizer's pattern %s cannot search this text: %s; shorten it",
                       pattern->name.text, describe(result).text);
}

bool pattern_next(struct pattern_scan *scan, struct pattern *pattern, struct error *err)
{
    bool after_match = scan->found;
    size_t from = scan->end;
    if (from == scan->text.size) {
        scan->found = false;
        return true;
    }
    if (!search(scan, pattern, from, err))
        return false;
    bool stuck = after_match && scan->found && scan->end == from;
    return !stuck || search(scan, pattern, span_after(scan->text, from), err);
}

bool pattern_replace(struct buffer *out, struct pattern *pattern, struct span text,
                     struct span content, size_t original_size, struct error *err)
{
    struct pattern_scan scan = {.text = text};
    for (size_t done = 0;; done = scan.end) {
        if (!pattern_next(&scan, pattern, err) || !span_check_size(span_of(out), err) ||
            !span_check_growth(out->size, original_size, err))
            return false;
        span_append(out, span_part(text, done, scan.found ? scan.begin : text.size));
        if (!scan.found)
            return true;
        span_append(out, content);
    }
}
