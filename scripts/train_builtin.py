#!/usr/bin/env python3
"""Trains the built-in model and its tokenizer, and writes them as a Hugging Face checkpoint.

Needs torch 2.9 or later, transformers, tokenizers and safetensors. The seed fixes the text and
the first weights, but the trained bits also depend on the processor and the PyTorch version.
"""

import argparse
import itertools
import json
import time
from collections.abc import Iterator
from pathlib import Path

import torch
from builtin_corpus import stories
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import LlamaConfig, LlamaForCausalLM

BOS, EOS = "<s>", "</s>"
BOS_ID, EOS_ID = 0, 1
VOCABULARY = 512
CONTEXT = 512
WINDOWS_PER_STEP = 2

# The shapes are awkward on purpose: two ranks cannot split 9 heads, 3 KV heads or 5 layers evenly,
# and no width is a multiple of the int8 group of 64. transformers wants the head count to divide
# the hidden size, even when the head size is given.
CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "vocab_size": VOCABULARY,
    "hidden_size": 108,
    "intermediate_size": 200,
    "num_hidden_layers": 5,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "head_dim": 16,
    "hidden_act": "silu",
    "max_position_embeddings": CONTEXT,
    "rms_norm_eps": 1e-5,
    "rope_theta": 10000.0,
    "attention_bias": False,
    "mlp_bias": False,
    "tie_word_embeddings": True,
    "bos_token_id": BOS_ID,
    "eos_token_id": EOS_ID,
    "torch_dtype": "bfloat16",
}
TOKENIZER_CONFIG = {
    "tokenizer_class": "PreTrainedTokenizerFast",
    "bos_token": BOS,
    "eos_token": EOS,
    "model_max_length": CONTEXT,
    "clean_up_tokenization_spaces": False,
}


def train_tokenizer(seed: int) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        special_tokens=[BOS, EOS],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(itertools.islice(stories(seed), 4000), trainer)
    tokenizer.post_processor = processors.TemplateProcessing(
        single=f"{BOS} $A", pair=f"{BOS} $A {BOS} $B", special_tokens=[(BOS, BOS_ID)]
    )
    return tokenizer


def windows(tokenizer: Tokenizer, seed: int) -> Iterator[list[int]]:
    """Packs stories end to end. A window starts with a story, as every prompt does."""
    ids: list[int] = []
    for story in stories(seed):
        ids += [*tokenizer.encode(story).ids, EOS_ID]
        if len(ids) > CONTEXT:
            yield ids[: CONTEXT + 1]
            ids = []


def write_checkpoint(folder: Path, model: LlamaForCausalLM, tokenizer: Tokenizer) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    weights = {name: weight.detach().bfloat16() for name, weight in model.named_parameters()}
    save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})
    tokenizer.save(str(folder / "tokenizer.json"))
    for name, content in {
        "config.json": CONFIG,
        "generation_config.json": {"bos_token_id": BOS_ID, "eos_token_id": EOS_ID},
        "tokenizer_config.json": TOKENIZER_CONFIG,
    }.items():
        (folder / name).write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


def make_optimizers(model: LlamaForCausalLM) -> list[torch.optim.Optimizer]:
    """Muon takes the layers' matrices, where it needs fewer steps than Adam."""
    matrices = [weight for weight in model.model.layers.parameters() if weight.ndim == 2]
    others = [weight for weight in model.parameters() if all(weight is not m for m in matrices)]
    return [
        torch.optim.Muon(matrices, lr=0.006, weight_decay=0.05),
        torch.optim.AdamW(others, lr=0.004, betas=(0.9, 0.98), weight_decay=0.01),
    ]


def train(folder: Path, n_steps: int, seed: int) -> None:
    torch.manual_seed(seed)
    tokenizer = train_tokenizer(seed)
    model = LlamaForCausalLM(LlamaConfig.from_dict(dict(CONFIG))).float()
    optimizers = make_optimizers(model)

    def rate(step: int) -> float:
        return min((step + 1) / 30, 1.0, 2 * (1 - step / n_steps))

    schedules = [torch.optim.lr_scheduler.LambdaLR(each, rate) for each in optimizers]
    data = windows(tokenizer, seed)
    started = time.monotonic()
    for step in range(1, n_steps + 1):
        batch = torch.tensor(list(itertools.islice(data, WINDOWS_PER_STEP)))
        with torch.autocast("cpu", torch.bfloat16):
            logits = model(batch[:, :-1], use_cache=False).logits
        loss = torch.nn.functional.cross_entropy(
            logits.float().flatten(0, 1), batch[:, 1:].flatten()
        )
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        for optimizer, schedule in zip(optimizers, schedules, strict=True):
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
        if step % 100 == 0 or step == n_steps:
            seconds = time.monotonic() - started
            print(f"step {step}: loss {loss.item():.3f} after {seconds:.0f} s", flush=True)
            write_checkpoint(folder, model, tokenizer)


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains the built-in model.")
    default_folder = Path(__file__).resolve().parents[1] / "model" / "builtin"
    parser.add_argument("--out", type=Path, default=default_folder)
    parser.add_argument("--steps", type=int, default=1400)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int, default=1)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    train(args.out, args.steps, args.seed)


if __name__ == "__main__":
    main()
