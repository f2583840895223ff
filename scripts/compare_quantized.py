#!/usr/bin/env python3
"""Has outside libraries quantise a model, and compares trellis-dist's perplexity on the result with
that of transformers in f32 on the weights that each library decodes.

The model is a folder with one model.safetensors. The text is scored as compare_transformers.py
scores it. Needs the libraries that quantizers.py names.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import compare_transformers as compare
import quantizers as q

LIMIT = 0.015

FORMATS: dict[str, Callable[[], q.Quantizer]] = {
    "fp8": partial(q.compressed_tensors, "FP8_BLOCK"),
    "w4a16": partial(q.compressed_tensors, "W4A16", group_size=32),
    "nvfp4": q.modelopt_nvfp4,
}


def scoring(args: argparse.Namespace, model: Path) -> argparse.Namespace:
    return argparse.Namespace(**vars(args) | {"model": str(model)})


def compare_format(args: argparse.Namespace, name: str) -> bool:
    """Prints the format's row, and says whether it is within the limit."""
    with tempfile.TemporaryDirectory() as scratch:
        out, twin = (args.keep or Path(scratch)) / name, Path(scratch) / "twin"
        q.quantize_folder(args.model, out, twin, {q.PROJECTIONS: FORMATS[name]()})
        reference = compare.score_transformers(scoring(args, twin))
        print(f"| {name} | {reference.n_tokens} | {reference.perplexity:.4f} |", end="", flush=True)
        if args.reference_only:
            print(" | |")
            return True
        score = compare.score_trellis(scoring(args, out), [])
    difference = score.perplexity / reference.perplexity - 1
    print(f" {score.perplexity:.4f} | {difference:+.2%} |", flush=True)
    return score.n_tokens == reference.n_tokens and abs(difference) <= LIMIT


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=list(FORMATS))
    parser.add_argument("--keep", type=Path, help="a folder for the quantised checkpoints")
    args = compare.parse_arguments(parser)
    print("| Format | Tokens | transformers | trellis-dist | Difference |\n|---|--:|--:|--:|--:|")
    try:
        missed = [name for name in args.formats if not compare_format(args, name)]
    except (compare.ComparisonError, OSError) as error:
        sys.exit(f"error: {error}")
    if missed:
        sys.exit(f"error: {', '.join(missed)} scored other tokens, or differ by over {LIMIT:.1%}")


if __name__ == "__main__":
    main()
