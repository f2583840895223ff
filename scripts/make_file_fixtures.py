#!/usr/bin/env python3
"""Writes tests/fixtures/files with torch, safetensors, sentencepiece and transformers.

One tiny Llama is saved in each form that torch.save has, and in each fp8 scheme. Two tiny
SentencePiece models come with the ids that sentencepiece and transformers give.
"""

import argparse
import io
import json
import random
import tempfile
from collections import OrderedDict
from pathlib import Path
from typing import Any

import sentencepiece
import torch
import transformers
from safetensors.torch import save_file
from sentencepiece import sentencepiece_model_pb2

Tensors = dict[str, torch.Tensor]

BLOCK = (12, 16)  # divides neither the tiles nor most of the matrices
VOCABULARY = "the a ranks rank tile tiles gather weights split then there other é naïve aaaa 12"
WORDS = VOCABULARY.split()
SPECIAL_TEXTS = [
    "<s>the rank</s>a tile",
    "the</s> a",
    "a[INST]the[/INST] rank",
    "the<new>rank <new> a",
    "a <|end|> the<pad>tile",
]


def write_json(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, ensure_ascii=False) + "\n", encoding="utf-8")


def make_model(folder: Path) -> Tensors:
    torch.manual_seed(1)
    config = {
        "model_type": "llama",
        "num_hidden_layers": 1,
        "hidden_size": 24,
        "intermediate_size": 40,
        "num_attention_heads": 2,
        "vocab_size": 35,
        "initializer_range": 0.2,
    }
    write_json(folder / "config.json", config)
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.from_pretrained(folder), dtype=torch.bfloat16
    )
    tensors: Tensors = model.state_dict()
    for values in tensors.values():
        if values.dim() == 1:
            values += torch.randn_like(values) / 4
    return tensors


def as_views(tensors: Tensors) -> Tensors:
    """The same values, as parts of one storage, transposed, and with gaps."""
    joined = torch.cat([values.flatten() for values in tensors.values()])
    parts = joined.split([values.numel() for values in tensors.values()])
    views: Tensors = OrderedDict()
    for (name, values), part in zip(tensors.items(), parts, strict=True):
        if "gate_proj" in name:
            views[name] = values.T.contiguous().T
        elif "k_proj" in name:
            views[name] = torch.cat([-values, values], dim=1)[:, values.shape[1] :]
        elif "v_proj" in name or "norm" in name:
            views[name] = torch.stack([-values, values], dim=-1)[..., 1]
        else:
            views[name] = torch.nn.Parameter(part.view(values.shape))
    views["model.layers.0.self_attn.rotary_emb.inv_freq"] = torch.ones(6)
    return views


def write_pytorch(folder: Path, tensors: Tensors) -> None:
    save_file(tensors, folder / "plain.safetensors")
    torch.save(tensors, folder / "plain.bin")
    torch.save(as_views(tensors), folder / "views.bin", pickle_protocol=4)
    torch.save(as_views(tensors), folder / "old.bin", _use_new_zipfile_serialization=False)
    half = {name: values.half() for name, values in tensors.items()}
    save_file(half, folder / "half.safetensors")
    names = list(half)
    torch.save({name: half[name] for name in names[:5]}, folder / "half-1.bin")
    torch.save({name: half[name].float() for name in names[5:]}, folder / "half-2.bin")
    torch.save({"model.norm.weight": torch.ones(24)._neg_view()}, folder / "negated.bin")
    torch.save({"epoch": 3, "state_dict": {}}, folder / "training.bin")
    torch.save(torch.nn.Identity(), folder / "module.bin")


def quantize(values: torch.Tensor, block: tuple[int, int]) -> tuple[torch.Tensor, ...]:
    """The fp8 codes, their scales, and the bf16 values that they stand for."""
    bands = values.float().split(block[0])
    tops = [[part.abs().max() for part in band.split(block[1], dim=1)] for band in bands]
    scales = (torch.tensor(tops) / 440).bfloat16()
    spread = scales.float().repeat_interleave(block[0], 0).repeat_interleave(block[1], 1)
    spread = spread[: values.shape[0], : values.shape[1]]
    codes = (values / spread).to(torch.float8_e4m3fn)
    return codes, scales, (codes.float() * spread).bfloat16()


def write_fp8(folder: Path, tensors: Tensors) -> None:
    for scheme, block in {"tensor": (999, 999), "channel": (1, 999), "block": BLOCK}.items():
        stored, meant = dict(tensors), dict(tensors)
        for name in [name for name in tensors if "_proj" in name]:
            stored[name], scales, meant[name] = quantize(tensors[name], block)
            if scheme == "tensor":
                stored[f"{name}_scale"] = scales.float().reshape(())
                stored[name.replace("weight", "input_scale")] = torch.tensor(0.5)
            elif scheme == "channel":
                stored[f"{name}_scale"] = scales
            else:
                stored[f"{name}_scale_inv"] = scales.float()
        save_file(stored, folder / f"fp8-{scheme}.safetensors")
        save_file(meant, folder / f"fp8-{scheme}-meant.safetensors")
    torch.save(stored, folder / "fp8-block.bin")


def train(**options: int) -> bytes:
    rng, out = random.Random(1), io.BytesIO()
    lines = [rng.choice([" ", "  ", "    "]).join(rng.choices(WORDS, k=8)) for _ in range(200)]
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines),
        model_writer=out,
        model_type="bpe",
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        control_symbols=["[INST]", "[/INST]"],
        user_defined_symbols=["<tool>"],
        minloglevel=2,
        **options,
    )
    return out.getvalue()


def plain_cases(model: bytes) -> list[dict[str, object]]:
    rng, library = random.Random(2), sentencepiece.SentencePieceProcessor(model_proto=model)
    parts = [*WORDS, *"aehrt", " ", " ", "   ", "\n", "歪", "🙂", "<tool>", "▁"]
    texts = ["".join(rng.choices(parts, k=rng.randrange(12))) for _ in range(60)]
    return [{"text": text, "ids": library.encode(text)} for text in texts]


def special_cases(model: bytes, files: dict[str, Any]) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as name:
        (Path(name) / "tokenizer.model").write_bytes(model)
        for file, content in files.items():
            write_json(Path(name) / file, content)
        tokenizer = transformers.LlamaTokenizer.from_pretrained(name)
    # transformers 5 leaves the mark out before a space; see docs/reference/tokenizers.md.
    legacy = files["tokenizer_config.json"]["legacy"]
    texts = [text for text in SPECIAL_TEXTS if not (legacy and ("> " in text or "] " in text))]
    cases = [{"text": text, "ids": tokenizer.encode(text)} for text in texts]
    return {"files": files, "eos_id": tokenizer.eos_token_id, "cases": cases}


def write_sentencepiece(folder: Path) -> None:
    tied = sentencepiece_model_pb2.ModelProto.FromString(
        train(vocab_size=80, add_dummy_prefix=False)
    )
    for piece in tied.pieces:
        piece.score //= 16
    usual = train(vocab_size=340, byte_fallback=True)
    for name, model in {"usual": usual, "tied": tied.SerializeToString()}.items():
        (folder / f"{name}.model").write_bytes(model)
        write_json(folder / f"{name}-cases.json", plain_cases(model))

    end = {"content": "<|end|>", "special": True, "lstrip": True, "rstrip": True}
    decoder = {"341": end, "340": {"content": "<new>", "special": False}}
    setups: list[dict[str, Any]] = [
        {"tokenizer_config.json": {"legacy": True, "add_bos_token": True}},
        {"tokenizer_config.json": {"legacy": False, "add_bos_token": False, "add_eos_token": True}},
        {
            "tokenizer_config.json": {
                "legacy": False,
                "add_bos_token": True,
                "add_prefix_space": False,
            }
        },
        {
            "tokenizer_config.json": {
                "legacy": False,
                "add_bos_token": True,
                "added_tokens_decoder": decoder,
                "eos_token": "<|end|>",
                "pad_token": "<pad>",
            }
        },
        {
            "tokenizer_config.json": {"legacy": False, "add_bos_token": True, "eos_token": "</s>"},
            "special_tokens_map.json": {"eos_token": "<pad>"},
            "added_tokens.json": {"<pad>": 341, "<new>": 340},
        },
    ]
    write_json(folder / "special-cases.json", [special_cases(usual, files) for files in setups])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    tensors = make_model(folder)
    write_pytorch(folder, tensors)
    write_fp8(folder, tensors)
    write_sentencepiece(folder)


if __name__ == "__main__":
    main()
