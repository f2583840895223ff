"""The tiny checkpoints that scripts/make_family_fixtures.py made with transformers."""

import json
import shutil
import string

import numpy as np
from support import launch, low_rank, product, raw_tensors
from support.reference_llama import relative_error

FOLDER = launch.ROOT / "tests" / "fixtures" / "families"
NAMES = sorted(path.name for path in FOLDER.iterdir() if path.is_dir())
PROMPT = json.loads((FOLDER / "prompt.json").read_text())

# Weights and cache are f16, as in tests/model/test_reference.py.
TOLERANCE = 0.004


def logits(model, *flags, chunk=11, **options):
    """By default two chunks, and then two steps of one token. `model` is a name or a path."""
    steps = ("--max-num-batched-tokens", chunk)
    found = product.generate(FOLDER / model, PROMPT[:-1], *steps, *flags, max_tokens=2, **options)
    return found["logits"]


def error_against_transformers(got, name):
    """The last row follows a generated token, which transformers was not given."""
    return relative_error(got[:-1], np.load(FOLDER / name / "logits.npy")[:-1])


def rewritten(folder, name, edit):
    """A copy in which `edit` has changed the text model's settings."""
    path = shutil.copytree(FOLDER / name, folder / name) / "config.json"
    config = json.loads(path.read_text())
    edit(config.get("text_config", config))
    path.write_text(json.dumps(config))
    return folder / name


def altered(folder, name, changes):
    """A copy with these settings. Those under "rope_parameters" join the ones that are there."""

    def edit(config):
        rope = config["rope_parameters"] | changes.get("rope_parameters", {})
        config |= changes | {"rope_parameters": rope}

    return rewritten(folder, name, edit)


def with_tensors(folder, name, ending, change):
    """A copy in which the text model's tensors whose names have this ending are changed."""
    path = shutil.copytree(FOLDER / name, folder / name) / "model.safetensors"
    arrays = raw_tensors.read_arrays(path)
    chosen = [key for key in arrays if key.endswith(ending) and "vision" not in key]
    assert chosen
    changed = {key: change(arrays[key]).astype(arrays[key].dtype) for key in chosen}
    raw_tensors.write_arrays(path, arrays | changed)
    return folder / name


def calibrate_at_full_width(folder, name, **options):
    """A low-rank profile that drops nothing, made on a copy that has a tokenizer of letters."""
    model, letters = shutil.copytree(FOLDER / name, folder), list(string.ascii_lowercase)
    tokenizer = json.loads((launch.ROOT / "model/builtin/tokenizer.json").read_text())
    tokenizer |= {"added_tokens": [], "post_processor": None}
    tokenizer["model"] |= {"vocab": {c: i for i, c in enumerate(letters)}, "merges": []}
    (model / "tokenizer.json").write_text(json.dumps(tokenizer))
    (model / "text.txt").write_text("".join(np.random.default_rng(0).choice(letters, 400)))

    config = json.loads((model / "config.json").read_text())
    head_dim = config.get("head_dim", config["hidden_size"] // config["num_attention_heads"])
    whole = {"k_head_ranks": [head_dim] * 2, "v_joint_rank": 2 * head_dim}
    given = low_rank.write_profile(folder / "given.json", [whole] * config["num_hidden_layers"])
    flags = ("--text", model / "text.txt", "--context", 40, "--ranks-from", given)
    product.run("calibrate", model, *flags, "--low-rank-out", folder / "profile.json", **options)
    return folder / "profile.json"
