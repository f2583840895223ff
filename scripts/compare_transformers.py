#!/usr/bin/env python3
"""Compares the perplexity that trellis-dist reports with that of transformers in f32.

The text is tokenised once, without special tokens, and cut into consecutive windows of --context
tokens. If the tokenizer adds a BOS to prompts, a window is that BOS and one text token fewer. Every
token of a window but its first is scored. Needs torch and transformers.
"""

import argparse
import json
import math
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

VARIANTS = {
    "16-bit weights, 16-bit KV": [],
    "16-bit weights, fp8 KV": ["--kv-cache-dtype", "fp8"],
    "int8 weights, 16-bit KV": ["--quantization", "int8"],
    "int8 weights, fp8 KV": ["--quantization", "int8", "--kv-cache-dtype", "fp8"],
}


class ComparisonError(Exception):
    """A failure whose message is all that the user needs."""


@dataclass(frozen=True)
class Score:
    perplexity: float
    n_tokens: int


def cut_windows(ids: list[int], bos: list[int], context: int, max_windows: int) -> list[list[int]]:
    """`bos` is empty or one id. A window of a single token has nothing to score."""
    stride = context - len(bos)
    starts = range(0, len(ids), stride)[:max_windows]
    windows = [bos + ids[start : start + stride] for start in starts]
    return [window for window in windows if len(window) >= 2]


def score_transformers(args: argparse.Namespace) -> Score:
    # Imported late, so that --help and usage errors need neither package.
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    if args.threads:
        torch.set_num_threads(args.threads)
    # Text mode would rewrite line ends, and trellis-dist reads the bytes as they are.
    text = args.text.read_bytes().decode("utf-8")
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    ids = tokenizer.encode(text, add_special_tokens=False, verbose=False)
    adds_bos = tokenizer.encode("a")[0] == tokenizer.bos_token_id
    bos = [tokenizer.bos_token_id] if adds_bos else []
    windows = cut_windows(ids, bos, args.context, args.max_windows)
    if not windows:
        raise ComparisonError(f"{args.text} has no tokens to score; give a longer text")

    model = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32).eval()
    total = 0.0
    for number, window in enumerate(windows, 1):
        tokens = torch.tensor(window)
        with torch.inference_mode():
            logits = model(tokens[None], use_cache=False).logits[0, :-1]
            losses = torch.nn.functional.cross_entropy(logits, tokens[1:], reduction="none")
        total += losses.double().sum().item()
        print(f"transformers: window {number} of {len(windows)}", file=sys.stderr)
    n_tokens = sum(len(window) - 1 for window in windows)
    return Score(math.exp(total / n_tokens), n_tokens)


def score_trellis(args: argparse.Namespace, flags: list[str]) -> Score:
    command = [str(args.binary.resolve()), "perplexity", args.model, "--text", str(args.text)]
    command += ["--context", str(args.context), "--max-windows", str(args.max_windows)]
    command += ["--json", *flags, *(["--threads", str(args.threads)] if args.threads else [])]
    result = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    if result.returncode != 0:
        raise ComparisonError(f"{args.binary} exited with {result.returncode}; its reason is above")
    report = json.loads(result.stdout)
    return Score(report["perplexity"], report["tokens"])


def print_row(name: str, perplexity: str, difference: str) -> None:
    print(f"| {name:<25} | {perplexity:>10} | {difference:>10} |", flush=True)


def compare(args: argparse.Namespace) -> None:
    reference = score_transformers(args)
    scores = {}
    for name, flags in {} if args.reference_only else VARIANTS.items():
        scores[name] = score_trellis(args, flags)
        if scores[name].n_tokens != reference.n_tokens:
            raise ComparisonError(
                f"trellis-dist scored {scores[name].n_tokens} tokens and transformers "
                f"{reference.n_tokens}, so their perplexities cannot be compared"
            )

    print(f"{args.model}: {reference.n_tokens} tokens scored in windows of {args.context}\n")
    print_row("Run", "Perplexity", "Difference")
    print_row("-" * 25, "-" * 9 + ":", "-" * 9 + ":")
    print_row("transformers, f32", f"{reference.perplexity:.4f}", "")
    for name, score in scores.items():
        difference = score.perplexity / reference.perplexity - 1
        print_row(name, f"{score.perplexity:.4f}", f"{difference:+.3%}")


def parse_arguments(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """Adds the options for scoring to a parser."""
    default_binary = Path(__file__).resolve().parents[1] / "build" / "trellis-dist"
    parser.add_argument("--text", type=Path, required=True, help="a UTF-8 text file")
    parser.add_argument("--binary", type=Path, default=default_binary)
    parser.add_argument("--context", type=int, default=1024)
    parser.add_argument("--max-windows", type=int, default=16)
    parser.add_argument("--threads", type=int, help="for both programs")
    parser.add_argument("--reference-only", action="store_true", help="run only transformers")
    args = parser.parse_args()
    for name, least in {"context": 2, "max_windows": 1, "threads": 1}.items():
        value = getattr(args, name)
        if value is not None and value < least:
            parser.error(f"--{name.replace('_', '-')} is {value}, but must be at least {least}")
    if not args.text.is_file():
        parser.error(f"--text: {args.text} is not a file")
    if not args.reference_only and not args.binary.is_file():
        parser.error(f"{args.binary} does not exist; build it, or name it with --binary")
    return args


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a Hugging Face checkpoint folder or hub name")
    args = parse_arguments(parser)
    try:
        compare(args)
    except ModuleNotFoundError as error:
        sys.exit(f"error: {error}; run: pip install torch transformers")
    except UnicodeDecodeError as error:
        sys.exit(f"error: {args.text} is not UTF-8 at byte {error.start}")
    except (ComparisonError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
