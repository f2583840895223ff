"""Toy models whose replies go through probe_reply, and a writer for each syntax of calls."""

import json
import re

import pytest
from support import launch

PROBE = launch.BUILD / "tests" / "text_reply_probe_reply"
BAR, LOW = "\uff5c", "\u2581"
DSML, MINIMAX, QUOTE = f"{BAR}DSML{BAR}", "]<]minimax[>[", '<|"|>'

# What published tokenizers have as added tokens.
MARKER = re.compile(
    rf"<[|{BAR}][\w{LOW}\"]+[|{BAR}]?>|<\w+\|>|\[/?[A-Z_]{{4,}}\]|{DSML}|{re.escape(MINIMAX)}"
    r"|</?(?:minimax:|mm:)?(?:think|tool_call|arg_key|arg_value)>|\]~b\]|\[e~\["
)
PLAIN_TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}</s>{% endfor %}assistant: "


def run(folder, cases=(), **names):
    done = launch.run([PROBE, folder], stdin=json.dumps({"cases": list(cases), **names}))
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    if any("libllguidance.so" in r.get("error", "") for r in found.get("results", ())):
        pytest.skip("libllguidance.so was not found; run scripts/setup")
    return found


def spell(piece):
    """Bytes as a byte-level vocabulary writes them."""
    hidden = [*range(33), *range(127, 161), 173]
    return "".join(chr(256 + hidden.index(b)) if b in hidden else chr(b) for b in piece)


class Model:
    """Its ids are the bytes, then the pieces, then the markers. `markers` are "special" tokens,
    "added" ones, or "text", and are those that `spelt` holds."""

    def __init__(
        self, folder, template=PLAIN_TEMPLATE, markers="text", spelt="", pieces=(), **names
    ):
        self.folder, self.names = folder, names
        found = set() if markers == "text" else set(MARKER.findall(template + spelt))
        self.markers = sorted(found | {"<s>", "</s>"})
        longer = sorted({p for p in pieces if len(p) > 1} - {m.encode() for m in self.markers})
        self.pieces = {p: i for i, p in enumerate([bytes([b]) for b in range(256)] + longer)}
        self.marker_ids = {m: len(self.pieces) + i for i, m in enumerate(self.markers)}
        level = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": False}
        vocab = {spell(piece): i for piece, i in self.pieces.items()}
        tokenizer = {
            "model": {"type": "BPE", "vocab": vocab, "merges": []},
            "pre_tokenizer": level,
            "decoder": level,
            "added_tokens": [
                {"id": i, "content": m, "normalized": False}
                | {"special": markers == "special" or m in ("<s>", "</s>")}
                for m, i in self.marker_ids.items()
            ],
        }
        folder.mkdir(exist_ok=True)
        (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
        (folder / "tokenizer_config.json").write_text('{"bos_token": "<s>", "eos_token": "</s>"}')
        (folder / "chat_template.jinja").write_text(template, "utf-8")

    def ids(self, text, width=1, shift=0):
        """Between markers, a token has `width` bytes if there is such a piece."""
        ids = []
        for run_ in re.split("(" + "|".join(map(re.escape, self.markers)) + ")", text):
            if run_ in self.marker_ids:
                ids.append(self.marker_ids[run_])
                continue
            data = run_.encode()
            for at in range(-shift, len(data), width):
                piece = data[max(at, 0) : at + width]
                ids += [self.pieces[piece]] if piece in self.pieces else list(piece)
        return ids

    def turn(self, outputs=(), prompt="assistant: ", **turn):
        """Outputs and the prompt are texts or lists of ids."""
        given = [self.ids(x) if isinstance(x, str) else x for x in (prompt, *outputs)]
        case = {"prompt": given[0], "outputs": given[1:], **turn}
        return run(self.folder, [case], **self.names)["results"][0]

    def replies(self, outputs=(), **turn):
        found = self.turn(outputs, **turn)
        assert "error" not in found, (found["error"], found["grammar"])
        return found["replies"]

    def parts(self, output, **turn):
        return read(self.replies([output], **turn)[0])

    def accepts(self, *outputs, **turn):
        return [reply["accepted"] for reply in self.replies(outputs, follows=True, **turn)]


def read(reply):
    """Pairs of a kind and its text, or of a function's name and its arguments."""
    return [(k, t if k in ("text", "reasoning") else json.loads(t)) for k, t in reply["parts"]]


def slices(text, width):
    data = text.encode()
    return {data[at : at + n] for at in range(len(data)) for n in range(2, width + 1)}


def function(properties, required=(), strict=None, **more):
    schema = {"type": "object", "properties": properties, "required": list(required), **more}
    return {"parameters": schema} | ({} if strict is None else {"strict": strict})


def dumps(value):
    return json.dumps(value, ensure_ascii=False)


def bare(value):
    return value if isinstance(value, str) else dumps(value)


def tags(arguments, form, write=bare):
    return "".join(form.format(k=key, v=write(value)) for key, value in arguments.items())


def nested_tags(value):
    if isinstance(value, list):
        return "".join(nested_tags({"item": item}) for item in value)
    form = MINIMAX + "<{k}>{v}" + MINIMAX + "</{k}>"
    return tags(value, form, nested_tags) if isinstance(value, dict) else bare(value)


def braces(value):
    if isinstance(value, dict):
        return "{" + ",".join(f"{k}:{braces(v)}" for k, v in sorted(value.items())) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(braces, value)) + "]"
    return QUOTE + value + QUOTE if isinstance(value, str) else dumps(value)


def dsml(prefix, block):
    def call(name, arguments):
        lines = "".join(
            f'<{prefix}parameter name="{k}" string="{dumps(isinstance(v, str))}">{bare(v)}'
            f"</{prefix}parameter>\n"
            for k, v in arguments.items()
        )
        return f'<{prefix}invoke name="{name}">\n{lines}</{prefix}invoke>'

    return f"<{prefix}{block}>\n", call, "\n", f"\n</{prefix}{block}>"


def deepseek(word):
    return f"<{BAR}{word.replace(' ', LOW)}{BAR}>"


def deepseek_calls(form):
    def call(name, arguments):
        inside = form.format(n=name, sep=deepseek("tool sep"), a=dumps(arguments))
        return deepseek("tool call begin") + inside + deepseek("tool call end")

    return deepseek("tool calls begin"), call, "", deepseek("tool calls end")


def each(write, between="\n"):
    return "", write, between, ""


# By parser: what opens the calls, a writer of one, what stands between two, and what closes them.
SYNTAXES = {
    "json": each(lambda n, a: dumps({"name": n, "arguments": a})),
    "llama3_json": each(lambda n, a: dumps({"name": n, "parameters": a}), "; "),
    "hermes": each(lambda n, a: f"<tool_call>\n{dumps({'name': n, 'arguments': a})}\n</tool_call>"),
    "mistral": each(lambda n, a: f"[TOOL_CALLS]{n}[ARGS]{dumps(a)}", ""),
    "qwen3_coder": each(
        lambda n, a: (
            f"<tool_call>\n<function={n}>\n"
            + tags(a, "<parameter={k}>\n{v}\n</parameter>\n")
            + "</function>\n</tool_call>"
        )
    ),
    "mimo": each(
        lambda n, a: (
            f"<tool_call>\n<function={n}>\n"
            + tags(a, "<parameter={k}>{v}</parameter>\n")
            + "</function>\n</tool_call>"
        ),
        "",
    ),
    "glm47": each(
        lambda n, a: (
            f"<tool_call>{n}"
            + tags(a, "<arg_key>{k}</arg_key><arg_value>{v}</arg_value>")
            + "</tool_call>"
        )
    ),
    "gemma4": each(lambda n, a: f"<|tool_call>call:{n}{braces(a)}<tool_call|>", ""),
    "deepseek_v3": deepseek_calls("function{sep}{n}\n```json\n{a}\n```"),
    "deepseek_v31": deepseek_calls("{n}{sep}{a}"),
    "deepseek_v32": dsml(DSML, "function_calls"),
    "deepseek_v4": dsml(DSML, "tool_calls"),
    "deepseek_v41": dsml(DSML + " ", "calls"),
    "kimi_k2": (
        "<|tool_calls_section_begin|>",
        lambda n, a: (
            f"<|tool_call_begin|>functions.{n}:0<|tool_call_argument_begin|>{dumps(a)}"
            "<|tool_call_end|>"
        ),
        "",
        "<|tool_calls_section_end|>",
    ),
    "minimax_m2": (
        "<minimax:tool_call>\n",
        lambda n, a: (
            f'<invoke name="{n}">\n'
            + tags(a, '<parameter name="{k}">{v}</parameter>\n')
            + "</invoke>"
        ),
        "\n",
        "\n</minimax:tool_call>",
    ),
    "minimax_m3": (
        MINIMAX + "<tool_call>\n",
        lambda n, a: f'{MINIMAX}<invoke name="{n}">{nested_tags(a)}{MINIMAX}</invoke>',
        "\n",
        f"\n{MINIMAX}</tool_call>",
    ),
}


def write_calls(parser, *calls):
    first, write, between, last = SYNTAXES[parser]
    return first + between.join(write(*call) for call in calls) + last


def model_of(folder, parser, markers, pieces=(), reasoning="qwen3"):
    spelt = write_calls(parser, ("f", {"k": "v"})) + "<think></think>"
    names = {"tool_parser": parser, "reasoning_parser": reasoning}
    return Model(folder, markers=markers, spelt=spelt, pieces=pieces, **names)


AWKWARD = 'a "b" \\ {c} <d>\n\t\u00e9\U0001f600 e '
PLACE = {
    "type": "object",
    "properties": {"code": {"type": "string"}, "floor": {"type": "integer", "minimum": 0}},
    "required": ["code"],
}
# The keys are in order, since one template sorts them.
FUNCTIONS = {
    "find": function(
        {
            "code": {"type": "string"},
            "count": {"type": "integer"},
            "exact": {"type": "boolean"},
            "limit": {"anyOf": [{"type": "number"}, {"type": "null"}]},
            "note": {"anyOf": [{"type": "string"}, {"type": "null"}]},
            "places": {"type": "array", "items": {"$ref": "#/$defs/Place"}},
            "unit": {"$ref": "#/$defs/Unit"},
        },
        ["code", "count"],
        **{"$defs": {"Place": PLACE, "Unit": {"enum": ["km", "7"], "type": "string"}}},
    ),
    "wait": function({}),
}
ARGUMENTS = {
    "code": "75001",
    "count": 75001,
    "exact": True,
    "limit": -2.5,
    "note": AWKWARD,
    "places": [{"code": "12", "floor": 3}, {"code": "true"}],
    "unit": "7",
}
