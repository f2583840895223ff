"""The template language: results recorded from transformers, refusals, and the limits."""

import json
import random
import re
from pathlib import Path

import pytest
from support.product import assert_names
from support.templates import render, render_all

RECORDED = json.loads((Path(__file__).parents[2] / "fixtures" / "jinja-cases.json").read_text())


def test_results_equal_those_of_transformers():
    results = render_all([(template, RECORDED["vars"]) for template in RECORDED["cases"]])
    want = {template: {"text": text} for template, text in RECORDED["cases"].items()}
    assert dict(zip(want, results, strict=True)) == want


REFUSALS = {
    "{% include 'x' %}": 'tag "include" is not supported',
    "{% for a in b recursive %}{% endfor %}": "recursive loops are not supported",
    "{{ 'a' | wordwrap }}": 'filter "wordwrap" is not supported',
    "{{ [1] | map('batch') }}": 'filter "batch" is not supported',
    "{{ 1 is escaped }}": 'test "escaped" is not supported',
    "{{ 'a'.zfill is defined }}": 'method "zfill" is not supported',
    "{{ cycler(1) }}": 'function "cycler" is not supported',
    "{{ '1' | int(base=2) }}": "int was given an argument that is not supported",
    "{{ '%5x' % 1 }}": 'format "%5x" is not supported',
    "{{ '{:>3}'.format(1) }}": "fields other than",
    "{{ strftime_now('%z') }}": 'time format "%z" is not supported',
    "{{ 2 ** 63 }}": "past 64 bits",
    "{{ [1] | select }}": "printing a generator",
    "{{ raise_exception('no ' ~ 1) }}": "refuses this conversation: no 1",
    "{{ nothing.a }}": '"nothing", which is undefined',
    "{{ [].append(1) }}": '"append", which is undefined',
    "{{ 'a' + none }}": "cannot apply + to a string and none",
    "{{ 1 // 0 }}": "division by zero",
    "{% set a, b = [1] %}": "cannot unpack",
    "{% set a = {} %}{% set a.b = 1 %}": "cannot set an attribute of a dict",
    "{% macro m() %}{% endmacro %}{{ m(1) }}": "at most 0 arguments",
    "{% if 1 %}{% endfor %}": "expected endif for the tag on line 3, but found endfor",
    "{% endif %}": "belongs to no open tag",
    "{% break %}": "inside a loop",
    "{{ 1 + }}": 'expected an expression, but found "}}"',
    "{{ 'a }}": "no closing quote",
    "{{ (1 }": "no closing }}",
    "{# a": "no closing #}",
    "{{ \u201ca\u201d }}": "U+201C",
}


def test_a_refusal_gives_the_cause_and_the_line():
    results = render_all([("a\r\n{{ 1 }}\n" + template, {}) for template in REFUSALS])
    for result, cause in zip(results, REFUSALS.values(), strict=True):
        assert_names(result.get("error", result), "line 3: ", cause)


def grown(start, step, n_times):
    """A template that leaves the result in ns.v."""
    return (
        f"{{% set ns = namespace(v={start}) %}}{{% for i in range({n_times}) %}}"
        f"{{% set ns.v = {step} %}}{{% endfor %}}"
    )


LIMITS = {
    "source": ("a" * (2**20 + 1), "1 MiB"),
    "brackets": ("{{ " + "(" * 5000 + "1" + ")" * 5000 + " }}", "100 levels"),
    "signs": ("{{ " + "-" * 5000 + "1 }}", "100 levels"),
    "tags": ("{% if 1 %}" * 5000, "100 levels"),
    "operators": ("{{ 1" + " + 1" * 5000 + " }}", "400 levels"),
    "recursion": ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "400 levels"),
    "deep value": (grown("[]", "[ns.v]", 5000) + "{{ ns.v | tojson }}", "400 levels"),
    "range": ("{{ range(10 ** 18) | length }}", "100000 items"),
    "string": ("{{ 'ab' * 10 ** 18 }}", "32 MiB"),
    "output": ("{% for i in range(99) %}{{ 'a' * 10 ** 6 }}{% endfor %}", "32 MiB"),
    "memory": (grown("[1]", "ns.v + ns.v", 99), "256 MiB"),
    "steps": (
        "{% set s = 'a' * 10 ** 7 %}{% for i in range(9999) %}{{ 'b' in s }}{% endfor %}",
        "50000000 steps",
    ),
    "loops": (
        "{% set r = range(9999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}",
        "50000000 steps",
    ),
}


@pytest.mark.parametrize("name", LIMITS)
def test_a_limit_is_named_when_it_is_passed(name):
    template, limit = LIMITS[name]
    assert_names(render(template)["error"], "limit of " + limit)


def test_work_grows_in_proportion():
    """Each of these would pass the limit on steps or memory if it were quadratic."""
    n = 50000
    cases = [
        (grown("''", "ns.v + 'ab' ~ 'c'", n) + "{{ (ns.v | length) // 3 }}", {}),
        (grown("[]", "ns.v + [i]", n) + "{{ ns.v | reverse | sort | unique | list | length }}", {}),
        (grown(f"range({n + 1})", "ns.v[1:]", n) + "{{ ns.v[0] }}", {}),
        (grown(0, "ns.v + d[i ~ '']", n) + "{{ ns.v }}", {"d": dict.fromkeys(range(n), 1)}),
    ]
    assert render_all(cases) == [{"text": str(n)}] * len(cases)


def test_a_damaged_template_renders_or_is_refused_with_a_line():
    rng = random.Random(1)
    templates = [re.findall(r"\w+|'[^']*'|\W", template) for template in RECORDED["cases"]]
    cases = []
    for _ in range(3000):
        words = list(rng.choice(templates))
        at = rng.randrange(len(words))
        words[at : at + rng.randrange(3)] = rng.sample(rng.choice(templates), rng.randrange(2))
        cases.append(("".join(words), RECORDED["vars"]))
    errors = [result["error"] for result in render_all(cases) if "error" in result]
    assert 0 < len(errors) < len(cases) and all(re.match(r"line \d+: ", e) for e in errors)
