#include "tests/fuzz/jinja_grammar.h"

enum { MAX_DEPTH = 14 };

/* A rule's alternatives lie between semicolons, and $X stands for the rule X. The first alternative
 * is taken once the choices or the depth run out, so it must lead to no loop. */
/* NOLINTBEGIN(bugprone-suspicious-missing-comma) */
static const char *const rules[128] = {
    /* Statements. */
    ['S'] = "{{ $E }};$S$S;$S$S$S; \xC3\xA9\n;{% set $V = $E %};{% set ns.$V = $E %};"
            "{% set $V, $V = $E %};{% set $V %}$S{% endset %};"
            "{% if $E %}$S{% elif $E %}$S{% else %}$S{% endif %};{% for $V in $E %}$B{% endfor %};"
            "{% for $V, $V in $E if $E %}$B{% else %}$S{% endfor %};"
            "{% for $V in range(500) %}{% set ns.a = $E %}{% endfor %};"
            "{% macro m(a=$E, b=$E) %}$S{% endmacro %};{% call(a) m($A) %}$S{% endcall %};"
            "{% filter $F($A) %}$S{% endfilter %};{% with $V = $E %}$S{% endwith %}",
    /* A loop's body. */
    ['B'] = "$S;$S{% if $E %}{% break %}{% endif %}$S;$S{% continue %};{% set ns.$V = loop %}$S",
    /* Expressions. */
    ['E'] = "$L;$L;$V;ns.$V;($E $O $E);($E $O $E);(-$E);(not $E);($E if $E else $E);($E if $E);"
            "($E|$F);($E|$F);($E|$F($A));($E is $T);($E is $T($E));($E).$M();($E).$M($A);"
            "($E).$K;($E)[$E];($E)[$E:$E];($E)[::$E];($E)[$E:$E:$E];[$E];[$E, $E];($E, $E);"
            "({$E: $E, $E: $E});$G($A);($E)($A);($E|map('$F', $A));($E|select('$T', $A));"
            "($E|list);loop.$K",
    /* Arguments. */
    ['A'] = ";$E;$E;$E, $E;$E, $E, $E;$K=$E;$E, $K=$E;*$E;**$E",
    ['V'] = "a;b",
    ['L'] = "text;numbers;schema;people;ns;m;loop;none;true;missing;0;1;2;-1;3;64;9999;0.5;1e308;"
            "(1e308*9);('nan'|float);9223372036854775807;(-9223372036854775807-1);'';' ';'l';"
            "'\xC3\xA9';'a\\r\\n\\x00<\xC3\x9F\xC4\xB0\xF0\x9F\x99\x82';'%s%r';'%03d';'%.2f';"
            "'{}{0}{a}';'%d %b';'pet.kind';'age';'ceil';'1_0';[];();{};range(12);(text|safe)",
    ['O'] = "+;-;*;/;//;%;**;~;==;!=;<;>=;in;not in;and;or",
    ['F'] = "abs;capitalize;default;dictsort;escape;first;float;format;indent;int;items;join;last;"
            "length;list;lower;map;max;min;reject;rejectattr;replace;reverse;round;safe;select;"
            "selectattr;sort;string;sum;title;tojson;trim;unique;upper",
    ['T'] = "defined;none;boolean;integer;float;number;string;mapping;iterable;sequence;callable;"
            "odd;even;divisibleby;eq;ne;lt;ge;in;sameas;lower;upper",
    ['M'] = "capitalize;count;endswith;find;format;index;isalnum;islower;join;lower;lstrip;"
            "partition;removeprefix;removesuffix;replace;rfind;rsplit;rstrip;split;splitlines;"
            "startswith;strip;title;upper;copy;get;items;keys;values;cycle",
    ['K'] = "a;b;attribute;default;indent;separators;sort_keys;ensure_ascii;reverse;start;index;"
            "revindex0;last;length;previtem;nextitem;cycle;depth;items;name",
    ['G'] = "m;caller;range;dict;namespace;strftime_now",
};
/* NOLINTEND(bugprone-suspicious-missing-comma) */

static struct span choose(const char *rule, size_t choice)
{
    size_t n = 1;
    for (const char *c = rule; *c; c++)
        n += *c == ';';
    for (choice %= n; choice > 0; choice--)
        rule += strcspn(rule, ";") + 1;
    return (struct span){rule, strcspn(rule, ";")};
}

static void expand(struct buffer *out, uint8_t name, struct span *choices, int32_t depth)
{
    uint8_t choice = 0;
    if (choices->size > 0 && depth < MAX_DEPTH) {
        choice = (uint8_t)choices->data[0];
        *choices = span_part(*choices, 1, choices->size);
    }
    struct span text = choose(rules[name], choice);
    for (size_t at = 0; at < text.size; at++)
        if (text.data[at] == '$')
            expand(out, (uint8_t)text.data[++at], choices, depth + 1);
        else
            buffer_append(out, text.data + at, 1);
}

void jinja_grammar_expand(struct buffer *out, struct span choices)
{
    buffer_format(out, "%s",
                  "{% set ns = namespace(a=text, b=numbers) %}{% set a, b = people, 2 %}"
                  "{% macro m(a=1) %}{{ a }}{% endmacro %}");
    while (choices.size > 0)
        expand(out, 'S', &choices, 0);
}
