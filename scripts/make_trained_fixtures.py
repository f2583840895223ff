#!/usr/bin/env python3
"""Records what transformers makes of our own texts with trained models from the hub.

Needs torch and transformers. For each model ORG/NAME, writes tests/fixtures/trained/NAME.json,
which holds token ids, rendered chats, the logprobs of passage.txt and a greedy reply, all in f32.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)

FOLDER = Path(__file__).resolve().parents[1] / "tests" / "fixtures" / "trained"
MAX_REPLY_TOKENS = 24

TEXTS = [
    "The ferry leaves at six, and we're told that it WON'T wait.",
    "  Two spaces lead,\ta tab follows,\n\n\nand three trail.   ",
    "Order 1234567 cost $8,090.25 on 2031-04-09 (about 3.5e-2 of the budget).",
    "for (int i = 0; i < n_rows; i++)\n    total += row[i]->weight; /* done */\n",
    "Caf\u00e9 and cafe\u0301, Stra\u00dfe, \u043c\u043e\u0441\u0442, \u6e21\u3057\u8239,"
    " \u062c\u0633\u0631, \u0928\u093e\u0935",
    "A boat \u26f4\ufe0f, a pilot \U0001f469\u200d\u2708\ufe0f and a no-break\u00a0space",
    "One text ends<|endoftext|>and another begins.",
]
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
CHATS = [
    QUESTION,
    [
        {"role": "system", "content": "You keep the timetable of a ferry."},
        {"role": "user", "content": "When is the first crossing?"},
        {"role": "assistant", "content": "At six.\n"},
        {"role": "user", "content": ' And the last one, on a "holiday"? \u26f4'},
    ],
]


def render(tokenizer: PreTrainedTokenizerBase, messages: list[dict[str, str]]) -> dict[str, Any]:
    options = {"add_generation_prompt": True, "return_dict": False}
    return {
        "messages": messages,
        "text": tokenizer.apply_chat_template(messages, tokenize=False, **options),
        "ids": tokenizer.apply_chat_template(messages, tokenize=True, **options),
    }


def score_passage(tokenizer: PreTrainedTokenizerBase, model: PreTrainedModel) -> dict[str, Any]:
    """Every token but the first has a logprob."""
    ids = tokenizer.encode((FOLDER / "passage.txt").read_text("utf-8"))
    tokens = torch.tensor(ids)
    logits = model(tokens[None], use_cache=False).logits[0, :-1].double()
    logprobs = logits.log_softmax(-1).gather(1, tokens[1:, None])[:, 0]
    return {
        "ids": ids,
        "logprobs": [round(logprob, 4) for logprob in logprobs.tolist()],
        "perplexity": round(logprobs.mean().neg().exp().item(), 5),
    }


def answer_question(tokenizer: PreTrainedTokenizerBase, model: PreTrainedModel) -> dict[str, Any]:
    """`least_margin` is the smallest lead of a chosen token's logit over the runner-up's."""
    prompt = torch.tensor([render(tokenizer, QUESTION)["ids"]])
    output = model.generate(
        prompt,
        attention_mask=torch.ones_like(prompt),
        do_sample=False,
        max_new_tokens=MAX_REPLY_TOKENS,
        output_logits=True,
        return_dict_in_generate=True,
    )
    ids = output.sequences[0, prompt.shape[1] :].tolist()
    best, second = torch.cat(output.logits).topk(2).values.T
    return {
        "messages": QUESTION,
        "ids": ids,
        "text": tokenizer.decode(ids, skip_special_tokens=True),
        "least_margin": round((best - second).min().item(), 4),
    }


def record(name: str) -> dict[str, Any]:
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    with torch.inference_mode():
        return {
            "model": name,
            "transformers": transformers.__version__,
            "texts": [{"text": text, "ids": tokenizer.encode(text)} for text in TEXTS],
            "chats": [render(tokenizer, messages) for messages in CHATS],
            "passage": score_passage(tokenizer, model),
            "reply": answer_question(tokenizer, model),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", metavar="ORG/NAME")
    for name in parser.parse_args().models:
        path = FOLDER / f"{name.rpartition('/')[2]}.json"
        path.write_text(json.dumps(record(name)) + "\n")
        print(path)


if __name__ == "__main__":
    main()
