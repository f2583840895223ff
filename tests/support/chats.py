"""Messages in OpenAI's form, and tokenizers with a chat template to pass them through."""

import json
from pathlib import Path

from support import launch, product

BUILTIN = Path(__file__).parents[2] / "model" / "builtin"
FIRST_ADDED = 512


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def call(name, arguments, call_id="call_1"):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def calling(*calls, content=None):
    return say("assistant", content, tool_calls=list(calls))


def result(content, call_id="call_1", **more):
    return say("tool", content, tool_call_id=call_id, **more)


def added(content, **flags):
    return {"content": content, "special": False, "normalized": False, **flags}


def make_model(folder, template, tokens=(), config=None, **sections):
    """The built-in tokenizer with more added tokens, which take the ids from FIRST_ADDED on."""
    tokenizer = json.loads((BUILTIN / "tokenizer.json").read_text()) | sections
    tokenizer["added_tokens"] += [{"id": FIRST_ADDED + i, **t} for i, t in enumerate(tokens)]
    config = {"bos_token": "<s>", "eos_token": "</s>"} if config is None else config
    folder.mkdir(exist_ok=True)
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    (folder / "chat_template.jinja").write_text(template, "utf-8")
    return folder


def attempt(model, messages, *flags, **fields):
    """{"ids", "text"} or {"error"}."""
    words = [product.BINARY, "tokenize", model, "--messages", "-", "--json", *flags]
    done = launch.run(words, stdin=json.dumps({"messages": messages, **fields}))
    assert done.returncode in (0, 2), done.stderr
    return json.loads(done.stdout) if done.returncode == 0 else {"error": done.stderr}


def encode(model, messages, *flags, **fields):
    found = attempt(model, messages, *flags, **fields)
    assert "error" not in found, found["error"]
    return found


def plain_ids(model, text):
    return product.result("tokenize", model, "--prompt", text, "--no-bos")["ids"]


def decode(model, ids):
    return product.result("tokenize", model, "--prompt-ids", product.id_list(ids))["text"]


def published_template(folder):
    """None if the model has none."""
    if (folder / "chat_template.jinja").exists():
        return (folder / "chat_template.jinja").read_text("utf-8")
    config = folder / "tokenizer_config.json"
    return json.loads(config.read_text("utf-8")).get("chat_template") if config.exists() else None
