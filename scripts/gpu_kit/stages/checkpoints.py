"""A tiny checkpoint of each family and each quantised format, against transformers' logits."""

import json
import math
from pathlib import Path

from gpu_kit import arrays, product
from gpu_kit.errors import require
from gpu_kit.machine import KIT
from gpu_kit.product import Launch
from gpu_kit.stage import Case, Stage

LIMIT_S = 180

AT_ONCE = 4
FOLDER = KIT / "share/checkpoints"
REHEARSED = ("families-gpt-oss", "quantized-nvfp4")

# Of the worst row, over the logits' RMS. The families are in f16. Quantised weights take their
# activations in bf16 if they are fp8, and otherwise in int8.
TOLERANCES = {"families-": 0.004, "quantized-fp8": 0.03, "quantized-": 0.08}

LAYOUTS = {
    "whole": Launch(),
    "tp2": Launch(2, ["--tp", 2, "--max-num-batched-tokens", 5]),
}


def check(case: Case, job: tuple[Path, Launch]) -> arrays.Rows:
    """The last row follows a generated token, which transformers was not given."""
    model, launch = job
    prompt = json.loads((FOLDER / "families/prompt.json").read_text())
    got = product.logits(case, product.generate_words(model, prompt[:-1], 2), launch)
    want = arrays.read(model / "logits.npy")
    worst = max(math.dist(*pair) for pair in zip(got[:-1], want[:-1], strict=True))
    error = worst / math.sqrt(math.fsum(math.hypot(*row) ** 2 for row in want) / len(want))
    most = next(value for start, value in TOLERANCES.items() if case.name.startswith(start))
    require(error < most, f"the logits are {error:.2%} from transformers', past {most:.1%}")
    return got


def run(stage: Stage) -> None:
    folders = sorted(path.parent for path in FOLDER.glob("*/*/logits.npy"))
    models = {f"{folder.parent.name}-{folder.name}": folder for folder in folders}
    names = stage.size(tuple(models), REHEARSED)
    require(names, f"{FOLDER} holds no checkpoint")
    jobs = {f"{name}-{way}": (models[name], LAYOUTS[way]) for name in names for way in LAYOUTS}
    found = stage.cases(check, jobs, AT_ONCE)
    n_alike = 0
    for name in names:
        runs = {key: found[key] for way in LAYOUTS if (key := f"{name}-{way}") in found}
        n_alike += stage.require_alike(runs, arrays.require_same_bits)
    headline = f"{n_alike} of {len(names)} checkpoints match transformers and keep their bits"
    stage.record({"checkpoints": len(models), "runs_alike": n_alike}, headline)
