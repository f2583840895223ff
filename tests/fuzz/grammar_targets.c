/* Grammars in GBNF. */
#include "tests/fuzz/fuzz.h"
#include "text/grammar/gbnf.h"

/* The Lark is text whose size is bounded by the grammar's, and a refusal writes none. */
static bool run_gbnf(struct span input)
{
    if (!is_utf8(input))
        return false;
    struct buffer lark = {0};
    struct error err = {0};
    bool ok = accepted(gbnf_to_lark(&lark, input, &err), &err);
    EXPECT(ok == span_starts_with(span_of(&lark), span_of_text("start: ")));
    EXPECT(gbnf_is_its_form(input) || !ok);
    EXPECT(lark.size <= 64 * input.size && is_utf8(span_of(&lark)));
    EXPECT(strlen(span_of(&lark).data) == lark.size);
    buffer_close(&lark);
    return ok;
}

static void seed_gbnf(struct corpus *seeds)
{
    corpus_add(seeds, span_of_text("root ::= (a-b | \"\\x41\\u00e9\xC3\xA9\\n\"){1,3} .? # c\n"
                                   "a-b ::= [^\\]a-z-]+ (\",\" a-b)? |\n"));
    corpus_add(seeds, span_of_text("root::=x*\r\nx ::= \"(\" root \")\" | [0-9] | \"ab\"{2,} x\n"));
}

const struct target grammar_targets[] = {
    {"gbnf", run_gbnf, seed_gbnf, "text/grammar/gbnf.c", 4000},
    {0},
};
