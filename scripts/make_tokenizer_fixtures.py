#!/usr/bin/env python3
"""Writes tests/fixtures/tokenizers with tokenizers, sentencepiece and transformers 5.

Two tiny tokenizers are set up in the ways that checkpoints have them, and each setup is recorded
with what AutoTokenizer makes of some texts.
"""

import argparse
import json
import random
import shutil
import tempfile
from pathlib import Path
from typing import Any, cast

import tokenizers
import transformers

Json = dict[str, Any]

SENTENCEPIECE = Path(__file__).parents[1] / "tests" / "fixtures" / "files" / "usual.model"
WORDS = [
    "the",
    "rank",
    "tiles",
    "Rank",
    "theRank",
    "it's",
    "café",
    "12",
    "a+b",
    "(a)",
    "a!!",
    "«a»",
]
TEXTS = [
    "<s>the rank</s>a tile",
    "the</s> a  12\n\n3",
    "theRank it's a+b!! «a» cafe\u0301…a\u2e4ea",
    "a <new> the<end> a<img>rank<pad>",
    "<|endoftext|>the[INST]tiles",
]
MARK = "▁"
PREPEND = {"type": "Prepend", "prepend": MARK}
REPLACE = {"type": "Replace", "pattern": {"String": " "}, "content": MARK}
BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
LLAMA = {"tokenizer_class": "LlamaTokenizer"}
GENERIC = {"tokenizer_class": "PreTrainedTokenizerFast"}


def added(content: str, **flags: bool) -> Json:
    plain = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return {"content": content, "special": True} | plain | flags


def make_marked() -> Json:
    """SentencePiece's model in the form that Llama 2's tokenizer.json has."""
    with tempfile.TemporaryDirectory() as name:
        shutil.copy(SENTENCEPIECE, Path(name) / "tokenizer.model")
        tokenizer = transformers.LlamaTokenizer.from_pretrained(name, add_bos_token=True)
    file: Json = json.loads(tokenizer.backend_tokenizer.to_str())
    file["normalizer"] = {"type": "Sequence", "normalizers": [PREPEND, REPLACE]}
    file["pre_tokenizer"] = None
    file["added_tokens"] = file["added_tokens"][:3]
    return file


def make_bytes() -> Json:
    """Its merges cross every boundary that a pre-tokeniser might draw inside a word."""
    rng, tokenizer = random.Random(1), tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(False, use_regex=False)
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=306,
        special_tokens=["<|endoftext|>"],
        initial_alphabet=tokenizers.pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    words = [rng.choice(["", " "]) + rng.choice([*WORDS, "…a", "a\u2e4e"]) for _ in range(999)]
    tokenizer.train_from_iterator(words, trainer)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    file: Json = json.loads(tokenizer.to_str())
    return file


def setup(base: str, config: Json, model_type: str = "llama", **more: str | Json) -> Json:
    """`more` has "sections" that replace the base's, other "files", or the "form" to save it in."""
    files = {"tokenizer_config.json": config, "config.json": {"model_type": model_type}}
    return {"base": base} | more | {"files": files | cast(Json, more.get("files", {}))}


def before_byte_level(step: Json) -> Json:
    steps = [step, BYTE_LEVEL | {"use_regex": False}]
    return {"pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}}


def step_setups() -> Json:
    behaviors = ["Contiguous", "Isolated", "Removed", "MergedWithPrevious", "MergedWithNext"]
    return {
        f"Punctuation {behavior}": setup(
            "bytes",
            GENERIC,
            sections=before_byte_level({"type": "Punctuation", "behavior": behavior}),
        )
        for behavior in behaviors
    }


def class_setups() -> Json:
    first = {"type": "Metaspace", "replacement": MARK, "prepend_scheme": "first", "split": False}
    newer = {"normalizer": None, "pre_tokenizer": first}
    return {
        "legacy false": setup("marked", LLAMA | {"legacy": False}),
        "Code Llama": setup("marked", {"tokenizer_class": "CodeLlamaTokenizer", "legacy": False}),
        "legacy true": setup("marked", LLAMA | {"legacy": True}, sections=newer),
        "no prefix space": setup("marked", LLAMA | {"legacy": True, "add_prefix_space": False}),
        "class in config.json": setup(
            "marked",
            {"legacy": False},
            files={"config.json": {"model_type": "llama", "tokenizer_class": "LlamaTokenizerFast"}},
        ),
        "legacy with the generic class": setup("marked", GENERIC | {"legacy": False}),
        "legacy for Mistral": setup("marked", LLAMA | {"legacy": False}, "mistral"),
        "legacy with bytes": setup("bytes", LLAMA | {"legacy": False}),
        "prefix space for GPT-2": setup(
            "bytes", {"tokenizer_class": "GPT2TokenizerFast", "add_prefix_space": True}
        ),
        "BOS flag beside tokenizer.json": setup("marked", GENERIC | {"add_bos_token": False}),
    }


def split(regex: str, behavior: str = "Isolated") -> Json:
    pattern = {"Regex": regex}
    return {
        "type": "Split",
        "pattern": pattern,
        "behavior": behavior,
        "invert": behavior == "Removed",
    }


def cased_words(ending: str, digits: str) -> str:
    """The pattern of o200k and of Tekken, which start a word at a capital."""
    lead, upper = r"[^\r\n\p{L}\p{N}]?", r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
    lower = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
    words = [f"{lead}{upper}*{lower}+{ending}", f"{lead}{upper}+{lower}*{ending}", digits]
    return "|".join([*words, r" ?[^\s\p{L}\p{N}]+[\r\n/]*", r"\s*[\r\n]+|\s+(?!\S)|\s+"])


def family_setups() -> Json:
    """Each has a setting that its model type must heed or pass over."""
    o200k = cased_words("(?i:'s|'t|'re|'ve|'m|'ll|'d)?", r"\p{N}{1,3}")
    gemma = split(" ", "MergedWithPrevious") | {"pattern": {"String": " "}}
    decoders = [
        {"type": "Replace", "pattern": {"String": MARK}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
    ]
    spaced = {"add_prefix_space": True}
    return {
        "gpt-oss": setup("bytes", GENERIC, "gpt_oss", sections=before_byte_level(split(o200k))),
        "MiniMax-M2": setup(
            "bytes",
            {"tokenizer_class": "GPT2Tokenizer"} | spaced,
            "minimax_m2",
            sections=before_byte_level(split(o200k, "Removed")) | {"normalizer": {"type": "NFC"}},
        ),
        "MiMo": setup("bytes", {"tokenizer_class": "Qwen2Tokenizer"} | spaced, "mimo_v2_flash"),
        "GLM-4": setup("bytes", {"tokenizer_class": "GPT2Tokenizer"} | spaced, "glm4_moe"),
        "Mistral 3": setup("marked", LLAMA | {"legacy": False}, "mistral3"),
        "Ministral 3": setup(
            "bytes",
            LLAMA,
            "ministral3",
            sections=before_byte_level(split(cased_words("", r"\p{N}"))),
        ),
        "Gemma 4": setup(
            "marked",
            {"tokenizer_class": "GemmaTokenizer", "bos_token": "<s>", "eos_token": "</s>"}
            | {"pad_token": "<pad>", "mask_token": "<end>", "image_token": "<img>"},
            "gemma4",
            sections={
                "normalizer": REPLACE,
                "pre_tokenizer": gemma,
                "decoder": {"type": "Sequence", "decoders": decoders},
            },
        ),
    }


def token_setups() -> Json:
    lists = {"additional_special_tokens": ["<end>", "<new>"], "eos_token": "<end>"}
    decoder = {
        "added_tokens_decoder": {"306": added("<new>", special=False), "307": added("<end>")}
    }
    older = {"added_tokens.json": {"<new>": 306, "<end>": 307, "<img>": 308}}
    stripping = {"added_tokens_decoder": {"2": added("</s>", rstrip=True, special=False)}}
    return {
        "tokens with no id": setup(
            "bytes",
            GENERIC
            | {"pad_token": "<pad>", "image_token": "<img>", "extra_special_tokens": ["<new>"]},
        ),
        "extra tokens by name": setup("bytes", GENERIC | {"extra_special_tokens": {"a": "<img>"}}),
        "a named token of the vocabulary": setup("bytes", GENERIC | {"eos_token": "rank"}),
        "flags of the config": setup("marked", GENERIC | stripping),
        "normalized tokens": setup(
            "marked",
            LLAMA | {"legacy": False, "added_tokens_decoder": {"1": added("<s>", normalized=True)}},
        ),
        "listed tokens keep their flags": setup("bytes", GENERIC | lists | decoder),
        "named tokens are special": setup("bytes", GENERIC | decoder | {"eos_token": "<new>"}),
        "added_tokens.json": setup("bytes", GENERIC | lists, files=older),
        "vocab.json for Qwen2": setup("bytes", lists | decoder, "qwen2", form="vocab"),
        "vocab.json for Qwen3": setup("bytes", lists, "qwen3", form="vocab", files=older),
        "vocab.json for GPT-2": setup(
            "bytes", {"tokenizer_class": "GPT2Tokenizer", "add_bos_token": True}, form="vocab"
        ),
        "a renamed piece": setup(
            "marked",
            LLAMA | {"add_bos_token": True, "added_tokens_decoder": {"4": added("<end>")}},
            "mistral",
            form="sentencepiece",
        ),
    }


def write_setup(folder: Path, case: Json, bases: Json) -> None:
    file = bases[case["base"]] | case.get("sections", {})
    files = dict(case["files"])
    if case.get("form") == "sentencepiece":
        shutil.copy(SENTENCEPIECE, folder / "tokenizer.model")
    elif case.get("form") == "vocab":
        files["vocab.json"] = file["model"]["vocab"]
        lines = ["#version: 0.2", *map(" ".join, file["model"]["merges"])]
        (folder / "merges.txt").write_text("\n".join(lines) + "\n", encoding="utf-8")
    else:
        files["tokenizer.json"] = file
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content), encoding="utf-8")


def results_of(tokenizer: transformers.TokenizersBackend, texts: list[str]) -> Json:
    results = [
        {
            "ids": ids,
            "text": tokenizer.decode(ids),
            "reply": tokenizer.decode(ids, skip_special_tokens=True),
        }
        for ids in map(tokenizer.encode, texts)
    ]
    eos_id = tokenizer.eos_token_id
    return {"eos_id": -1 if eos_id is None else eos_id, "results": results}


def record(case: Json, bases: Json) -> Json:
    with tempfile.TemporaryDirectory() as name:
        write_setup(Path(name), case, bases)
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    return case | {"want": results_of(tokenizer, TEXTS)}


def record_mistral_regex(bases: Json) -> Json:
    """transformers mends only a vocabulary of over 100,000 tokens, so it is shown a padded one."""
    sections = before_byte_level(split(r" ?\S+"))
    case = setup("bytes", GENERIC | {"fix_mistral_regex": True}, "mistral", sections=sections)
    padded = json.loads(json.dumps(bases["bytes"]))
    padded["model"]["vocab"] |= {f"pad{i}": i for i in range(306, 100_001)}
    return record(case, {"bytes": padded})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    bases = {"marked": make_marked(), "bytes": make_bytes()}
    setups = step_setups() | class_setups() | family_setups() | token_setups()
    cases = {name: record(case, bases) for name, case in setups.items()}
    cases["fix_mistral_regex"] = record_mistral_regex(bases)
    for name, content in (bases | {"cases": {"texts": TEXTS, "setups": cases}}).items():
        text = json.dumps(content, ensure_ascii=False, separators=(",", ":"))
        (folder / f"{name}.json").write_text(text + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
