"""GBNF becomes Lark of the same language, as llguidance's masks show it."""

import itertools
import json
import random
import resource
import string

import pytest
from support import chats, launch, product

JSON = r"""
root ::= value
value ::= (object | list | text | number | "true" | "false" | "null") gap
object ::= "{" gap (pair ("," gap pair)*)? "}"
pair ::= text gap ":" gap value
list ::= "[" gap (value ("," gap value)*)? "]"
text ::= "\"" chars "\""
CHARS
char ::= [^"\\\x00-\x1f] | "\\" (["\\/bfnrt] | "u" [0-9a-fA-F]{4})
number ::= "-"? ("0" | [1-9] [0-9]*) ("." [0-9]+)? ([eE] [+-]? [0-9]+)?
gap ::= [ \t\n]{0,20}
"""


@pytest.fixture
def convert(tmp_path):
    def run(*grammars):
        path = tmp_path / "grammars.json"
        path.write_text(json.dumps(grammars))
        done = launch.run([launch.BUILD / "tests/text_grammar_probe_gbnf", path])
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return run


@pytest.fixture
def follow(convert, tmp_path):
    """For each grammar, those of the texts that it lets through."""
    if not (launch.BUILD / "private-lib/libllguidance.so").exists():
        pytest.skip("needs llguidance; run scripts/setup")

    def run(grammars, texts, model=chats.BUILTIN):
        converted = convert(*grammars)
        assert [found for found in converted if "error" in found] == []
        path = tmp_path / "cases.json"
        cases = [{"lark": found["lark"], "texts": texts} for found in converted]
        path.write_text(json.dumps({"cases": cases}))
        done = launch.run([launch.BUILD / "tests/text_grammar_probe_grammar", model, path])
        assert done.returncode == 0, done.stderr
        results = json.loads(done.stdout)
        assert [(g, r) for g, r in zip(grammars, results, strict=True) if "error" in r] == []
        return [set(itertools.compress(texts, found["accepted"])) for found in results]

    return run


@pytest.mark.parametrize(
    ("rules", "valid", "invalid"),
    [
        (r'"\x41\u00e9\U0001F600\n\t\"\\\[\0"', ['A\u00e9\U0001f600\n\t"\\[\0'], ["A"]),
        ('"/#\x7f\u4e2d\n" # "b"', ["/#\x7f\u4e2d\n"], ["/"]),
        (r"[-a-c\]/&&~^[]+", ["-b]/&~^["], ["", "d", "\\"]),
        (r"[a\-c] [+-]", ["--", "c+"], ["b+", "a,"]),
        (
            "[^a-y\\n] [\u3041-\u3096]",
            ["z\u3042", "\U0001f600\u3042"],
            ["a\u3042", "\n\u3042", "zz"],
        ),
        (". [^]", ["\n\n", "\U0001f600\0"], ["\u00e9", "abc"]),
        (
            '"ab"{2} "c"{ 1 , } "d"{,2} "e"{0}',
            ["ababc", "ababccdd"],
            ["abbc", "ababcddd", "ababce"],
        ),
        ('"a"{2}+?', ["", "aaaa"], ["aaa"]),
        ('| "a" ( | "b") ()', ["", "a", "ab"], ["b"]),
        ('""', [""], ["a"]),
        ('\r\n "a" # one\r\n | "b"\r\n "c" |\r\n', ["a", "bc", ""], ["b"]),
        ('A-b a-B start 1_ A-b ::= "1" a-B ::= "2"\nstart\n::= "3"\n1_::="4"', ["1234"], ["1134"]),
        ('word word "a"\nword ::= [a-z]+', ["aaa", "xyza"], ["aa", "xyz"]),
        ('("ab" | "a") "bc" | "abcd"', ["abc", "abbc", "abcd"], ["ab"]),
        ('"a"\nunused ::= "(" unused ")" | ""', ["a"], ["()"]),
    ],
)
def test_each_construct_with_and_without_recursion(follow, rules, valid, invalid):
    nested = f'root ::= "(" root ")" | inner\ninner ::= {rules}'
    assert follow([f"root ::= {rules}", nested], valid + invalid) == [set(valid)] * 2


MAX_LENGTH = 5
NAMES = ["root", "x", "y"]


def join(firsts, seconds):
    return {a + b for a in firsts for b in seconds if len(a + b) <= MAX_LENGTH}


def random_expression(rng, names, depth):
    """Its GBNF, and a function from the rules' short texts to its own."""
    kind = rng.choice(["text", "class", "name", "name"] + ["sequence", "choice", "repeat"] * depth)
    if kind == "name" and names:
        name = rng.choice(names)
        return name, lambda known: known[name]
    if kind in ("text", "name"):
        text = "".join(rng.choices("ab", k=rng.randrange(4)))
        return f'"{text}"', lambda _: {text}
    if kind == "class":
        source, chars = rng.choice([("[ab]", "ab"), ("[^a]", "b"), (".", "ab")])
        return source, lambda _: set(chars)
    (first, f), (second, g) = (random_expression(rng, names, depth - 1) for _ in range(2))
    if kind == "sequence":
        return f"({first} {second})", lambda known: join(f(known), g(known))
    if kind == "choice":
        return f"({first} | {second})", lambda known: f(known) | g(known)
    signs = {"?": (0, 1), "*": (0, 9), "+": (1, 9), "{2}": (2, 2), "{1,3}": (1, 3), "{2,}": (2, 9)}
    sign, (low, high) = rng.choice(list(signs.items()))

    def repeated(known):
        powers = itertools.accumulate([f(known)] * high, join, initial={""})
        return set().union(*list(powers)[low:])

    return first + sign, repeated


def random_grammar(rng):
    """Its GBNF, and its short texts, found as the least fixed point of its rules."""
    is_recursive = rng.random() < 0.7
    rules = {
        name: [random_expression(rng, NAMES if is_recursive else NAMES[i + 1 :], 3)]
        + [random_expression(rng, [], 1)]
        for i, name in enumerate(NAMES)
    }
    known, before = {name: set() for name in NAMES}, None
    while known != before:
        before = known
        known = {name: a(before) | b(before) for name, ((_, a), (_, b)) in rules.items()}
    source = "\n".join(f"{name} ::= {a} | {b}" for name, ((a, _), (b, _)) in rules.items())
    return source, known["root"]


def test_random_grammars_keep_their_languages(follow):
    rng = random.Random(1)
    grammars, languages = zip(*(random_grammar(rng) for _ in range(400)), strict=True)
    texts = ["".join(t) for n in range(MAX_LENGTH + 1) for t in itertools.product("ab", repeat=n)]
    for grammar, want, got in zip(grammars, languages, follow(grammars, texts), strict=True):
        assert got == want, grammar


@pytest.mark.parametrize("model", ["smollm2-finetune", "llama-3-8b"])
def test_json_with_long_strings_stays_within_the_limits_of_a_real_vocabulary(
    follow, test_data, model
):
    story = 'The "quick" fox of \u6771\u4eac \U0001f600 jumps over 12 lazy dogs.\n' * 12
    value = {"story": story, "more": [[-1.5e-9, True, None, {}]] * 20}
    valid = [json.dumps(value, ensure_ascii=False), json.dumps(value["more"], indent=2)]
    forms = ["char*", "char{0,2000}", "(char chars)?"]
    grammars = [JSON.replace("CHARS", f"chars ::= {form}") for form in forms]
    texts = [*valid, '{"a": 01}', '["\n"]', "[1,]"]
    assert follow(grammars, texts, test_data / "checkpoints" / model) == [set(valid)] * 3


def test_a_choice_of_many_characters_stays_within_those_limits(follow, test_data):
    letters = " | ".join(f'"{c}"' for c in string.ascii_letters)
    grammar = f'root ::= (letter | [0-9] | " " | "(" root ")")*\nletter ::= {letters}'
    text = "The fox (a quick one) jumps over 12 lazy dogs"
    assert follow([grammar], [text, text + ")"], test_data / "checkpoints/llama-3-8b") == [{text}]


def test_a_long_chain_of_choices_keeps_its_language(follow):
    chain = "".join(f'r{i} ::= r{i + 1} | "{i % 10}"\n' for i in range(60))
    grammar = f'root ::= "(" root ")" | r0\n{chain}r60 ::= "a"'
    assert follow([grammar], ["(a)", "7", "aa", ""]) == [{"(a)", "7"}]


def test_a_rule_that_ends_in_itself_may_go_round_many_times(follow):
    grammar = 'root ::= "(" root ")" | list\nlist ::= [a-z] ("," list)?'
    text = "(" + ",".join("a" * 3000) + ")"
    assert follow([grammar], [text]) == [{text}]


@pytest.mark.parametrize(
    ("rest", "named"),
    [
        ("a ::= missing", '"missing" is not defined'),
        ('root ::= "b"', '"root" is defined twice'),
        ('a ::= "b" a', '"a" can never end'),
        ('a ::= "b\n\n', '" is never closed'),
        ("a ::= [b-", "[ is never closed"),
        ('a ::= ("b"\nc ::= "d"', "( is never closed"),
        ('a ::= "b")', ") closes no group"),
        ("a ::= []", "empty"),
        ("a ::= [z-a]", "backwards"),
        (r"a ::= [\d]", "unknown escape"),
        ('a ::= "\\', "unknown escape"),
        (r'a ::= "\u12"', "4 hexadecimal digits"),
        (r'a ::= "\uD800"', "D800"),
        (r'a ::= "\UFFFFFFFF"', "FFFFFFFF"),
        ('a ::= "b"{3,2}', "M <= N"),
        ('a ::= "b"{}', "M <= N"),
        ('a ::= "b"{99999999999999999999}', "1000000"),
        ("a ::= * 'b'", '"*"'),
        ("a ::= \u201cb\u201d", '"\u201c"'),
        ("a ::= <think>", "Lark"),
        ("a ::= " + "(" * 100_000, "100 deep"),
    ],
    ids=lambda text: text[:30],
)
def test_a_mistake_is_named_with_its_line(convert, rest, named):
    [found] = convert('root ::= "a" # one\n\n' + rest)
    product.assert_names(found["error"], "line 3 ", named)


def test_a_grammar_needs_a_root(convert):
    assert '"root"' in convert('Root ::= "a"')[0]["error"]


def test_gbnf_is_told_from_lark(convert):
    gbnf = ['root ::= "a"', '\ufeff# start: x\n\n my-rule\n ::= "a"']
    lark = ['start: "::="', '# root ::= x\nstart: "a"', "%llguidance {}", "start::_ : x", ""]
    assert [found["is_gbnf"] for found in convert(*gbnf, *lark)] == [True] * 2 + [False] * 5


def test_large_grammars_take_little_time_and_grow_by_a_bounded_factor(convert):
    n = 100_000
    grammars = [
        "root ::= r0\n"
        + "".join(f"r{i} ::= r{i + 1} r{i + 1}\n" for i in range(n))
        + f"r{n} ::= .",
        'root ::= "a" root' + "?" * n,
        "root ::= " + '("a" "b" ' * 100 + '"c" ' * n + "root" + ")?" * 100,
        "root ::= " + "root | " * n + "# a\n" * n,
    ]
    before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
    for grammar, found in zip(grammars, convert(*grammars), strict=True):
        assert len(found["lark"]) < 30 * len(grammar)
    assert resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before < 20
