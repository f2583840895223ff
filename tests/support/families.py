"""The tiny checkpoints that scripts/make_family_fixtures.py made with transformers."""

import json

import numpy as np
from support import launch, product
from support.reference_llama import relative_error

FOLDER = launch.ROOT / "tests" / "fixtures" / "families"
NAMES = sorted(path.name for path in FOLDER.iterdir() if path.is_dir())
PROMPT = json.loads((FOLDER / "prompt.json").read_text())

# Weights and cache are f16, as in tests/model/test_reference.py.
TOLERANCE = 0.004


def logits(model, *flags, **options):
    """Two chunks, and then two steps of one token. `model` is a name or a path."""
    steps = ("--max-num-batched-tokens", 11)
    found = product.generate(FOLDER / model, PROMPT[:-1], *steps, *flags, max_tokens=2, **options)
    return found["logits"]


def error_against_transformers(got, name):
    """The last row follows a generated token, which transformers was not given."""
    return relative_error(got[:-1], np.load(FOLDER / name / "logits.npy")[:-1])
