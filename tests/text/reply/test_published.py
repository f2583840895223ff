"""The published templates under $TRELLIS_TEST_DATA write replies that parse back to themselves."""

import os
import re

import pytest
from support import chats, replies
from support.replies import ARGUMENTS, BAR, FUNCTIONS, Model, read

THINK = "qwen3"
PARSERS = {
    "DeepSeek-V3": ("json", THINK),  # it cannot show tools, so the prompt asks for JSON lines
    "DeepSeek-V3.2": ("deepseek_v31", THINK),
    "GLM-4.5-Air": ("glm45", THINK),
    "GLM-5-FP8": ("glm45", THINK),
    "Kimi-K2.5": ("kimi_k2", THINK),
    "MiniMax-M2.5": ("minimax_m2", THINK),
    "MiniMax-M3": ("minimax_m3", "minimax_m3"),
    "Nemotron-3-Nano-30B-A3B-BF16": ("qwen3_coder", THINK),
    "Nemotron-3-Ultra-550B-A55B-BF16": ("qwen3_coder", THINK),
    "Qwen3-Next-80B-A3B": ("hermes", None),
    "Qwen3.5-35B-A3B": ("qwen3_coder", THINK),
    "Qwen3.6-27B-NVFP4": ("qwen3_coder", THINK),
    "Qwen3.8-2.4T-A95B": ("qwen3_coder", THINK),
    "gemma-3-27b-it": ("json", None),
    "gemma-4-26B-A4B": ("gemma4", "gemma4"),
    "gpt-oss-120b": ("openai", "openai_gptoss"),
    "llama-3-8b": ("json", None),
    "llama-3.1-8b-instruct": ("llama3_json", None),
    "llama-3.2-3b-instruct": ("llama3_json", None),
    "mistral-7b-v0.3": ("mistral", None),
    "mistral-nemo-instruct": ("mistral", None),
    "qwen2.5-7b-instruct": ("hermes", None),
    "qwen3-8b": ("hermes", THINK),
    "smollm2-finetune": ("json", None),
    "tinyllama-1.1b-chat": ("json", None),
}
STOP = re.compile(
    rf"(<\|(im_end|eot_id|call|return)\|>|</s>|<{BAR}end\W+of\W+sentence{BAR}>|\[e~\[|<end_of_turn>"
    r"|<turn\|>|<\|tool_response>).*",
    re.S,
)
TOOLS = [
    {"type": "function", "function": {"name": name, "description": "Does it.", **function}}
    for name, function in FUNCTIONS.items()
]


def folder_of(test_data, name):
    return next(test_data.glob(f"*/{name}/"))


def render(model, **message):
    """The prompt, and what the template writes after it for the assistant's message."""
    ask = chats.say("user", "Ask")
    body = {"tools": TOOLS, "chat_template_kwargs": {"enable_thinking": True}}
    cases = [
        {"body": body | {"messages": [ask]}},
        {
            "body": body
            | {"messages": [ask, {"role": "assistant", **message}], "add_generation_prompt": False}
        },
    ]
    prompt, whole = (r.get("error", r["text"]) for r in replies.run(model.folder, cases)["results"])
    # Some templates write an earlier turn without the marker that ends the prompt.
    for header in (f"<{BAR}Assistant{BAR}>", "<|assistant|>"):
        if header in whole and not whole.startswith(prompt):
            prompt = whole[: whole.index(header) + len(header)]
    prompt = os.path.commonprefix([prompt, whole])
    return prompt, STOP.sub("", whole[len(prompt) :])


def calls_of(*calls):
    return [chats.call(n, replies.dumps(a), f"call0000{i}") for i, (n, a) in enumerate(calls)]


def test_every_template_is_listed(test_data):
    folders = [*test_data.glob("checkpoints/*/"), *test_data.glob("configs/*/")]
    assert {f.name for f in folders if chats.published_template(f)} == set(PARSERS)


@pytest.mark.parametrize("markers", ["special", "added", "text"])
@pytest.mark.parametrize("name", PARSERS)
def test_a_rendered_reply_parses_back_and_fits_the_grammar(test_data, tmp_path, name, markers):
    template = chats.published_template(folder_of(test_data, name))
    model = Model(tmp_path, template, markers)
    found = replies.run(tmp_path)
    parser = found["tool_parser"]
    assert (parser, found["reasoning_parser"]) == PARSERS[name]

    calls = [("find", ARGUMENTS), ("wait", {})][: 1 if parser in ("openai", "llama3_json") else 2]
    wrong = [("find", ARGUMENTS | {"places": [{"code": "12", "floor": -3}]})]
    why = {"reasoning_content": "Why\nnot"}
    strict = {n: f | {"strict": True} for n, f in FUNCTIONS.items()}
    for message, turn in (
        (why | {"tool_calls": calls_of(*calls)}, {"functions": FUNCTIONS, "needs_call": True}),
        (why | {"content": "Look"}, {"functions": strict}),
        ({"content": "Look", "tool_calls": calls_of(*calls)}, {"functions": strict}),
    ):
        prompt, output = render(model, **message)
        is_both = "content" in message and "tool_calls" in message
        # These write text beside calls as a turn of its own, or as reasoning, or after the calls.
        if is_both and parser in ("llama3_json", "mistral", "openai", "gemma4"):
            continue
        want = [("reasoning", "Why\nnot")] * ("Why" in output)
        want += [("text", "Look")] * ("content" in message) + calls * ("tool_calls" in message)
        model = Model(tmp_path, template, markers, pieces=replies.slices(output, 5))
        cuts = [model.ids(output), *(model.ids(output, 5, shift) for shift in range(5))]
        for reply in model.replies(cuts, prompt=prompt, functions=FUNCTIONS):
            got = [(k, v.strip() if k == "text" else v) for k, v in read(reply)]
            assert got == want, output
        for reply in model.replies(cuts, prompt=prompt, follows=True, **turn):
            assert reply["accepted"] and read(reply)[-1][0] == want[-1][0], output
            assert [p for p in read(reply) if p in calls] == [p for p in want if p in calls]

    prompt, output = render(model, **why, tool_calls=calls_of(*wrong))
    assert model.accepts(output, prompt=prompt, functions=strict) == [False]


@pytest.mark.parametrize("name", ["qwen3-8b", "mistral-7b-v0.3", "llama-3-8b", "smollm2-finetune"])
def test_published_tokenizers_find_the_same_syntax(test_data, name):
    found = replies.run(folder_of(test_data, name))
    assert (found["tool_parser"], found["reasoning_parser"]) == PARSERS[name]


def test_deepseek_v3s_own_calls_parse_under_its_parsers_name(test_data, tmp_path):
    template = chats.published_template(folder_of(test_data, "DeepSeek-V3"))
    model = Model(tmp_path, template, "added", tool_parser="deepseek_v3")
    calls = [("find", ARGUMENTS), ("wait", {})]
    body = {"messages": [chats.say("user", "Ask"), chats.calling(*calls_of(*calls))]}
    whole = replies.run(tmp_path, [{"body": body}])["results"][0]["text"]
    output = STOP.sub("", whole.split(f"<{BAR}Assistant{BAR}>")[1])
    assert "```json" in output and model.parts(output, functions=FUNCTIONS) == calls
    assert model.accepts(output, functions=FUNCTIONS, needs_call=True) == [True]
