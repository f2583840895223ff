"""Running with --kv-low-rank: its logits, its layouts, its plans, and files that do not fit."""

import json
import shlex
import shutil

import numpy as np
import pytest
from support import launch, low_rank, product
from support.low_rank import MIXED, calibrate, write_profile
from support.reference_llama import relative_error

FIXTURE = launch.ROOT / "tests/fixtures/low-rank-v1"
TYPES = {"16": {"latent_dtype": "16"}, "fp8": {"latent_dtype": "fp8"}, "mixed": {"quant": MIXED}}
FULL = {
    "heads": {"k_head_ranks": [10] * 3, "v_group_ranks": [10] * 3},
    "joint": {"k_head_ranks": [10] * 3, "v_joint_rank": 30},
}
REDUCED = {
    "heads": [{"k_head_ranks": [3, 10, 6], "v_group_ranks": [9, 1, 5]}, {}, FULL["heads"]],
    "joint": [{"v_joint_rank": 17}, {"k_head_ranks": [7, 2, 5]}, FULL["joint"]],
}


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    return low_rank.write_toy(tmp_path_factory.mktemp("toy"))


@pytest.fixture(scope="module")
def full(toy, tmp_path_factory):
    """Profiles of full width, whose factors serve every narrower one."""
    folder = tmp_path_factory.mktemp("full")
    for name, layer in FULL.items():
        given = write_profile(folder / "given.json", [layer] * 3)
        calibrate(toy, folder / f"{name}.json", "--ranks-from", given)
    return {name: folder / f"{name}.json" for name in FULL}


def with_layers(path, layers, extra=None):
    """The flags for a second profile in a copy of the file."""
    document = json.loads(path.read_text())
    listed = [{"layer_idx": index} | layer | (extra or {}) for index, layer in enumerate(layers)]
    document["profiles"]["second"] = {"layers": listed}
    path.with_suffix(".copy").write_text(json.dumps(document))
    return "--kv-low-rank", path.with_suffix(".copy"), "--kv-profile", "second"


def logits(model, prompt, *flags, **options):
    return product.generate(model, prompt, *flags, max_tokens=3, **options)["logits"]


@pytest.mark.parametrize("values", FULL)
def test_full_width_is_the_dense_cache_within_rounding(toy, full, values):
    prompt = toy.prompt(40)
    dense = product.generate(toy, prompt)["logits"]
    # f16 has 11 bits. The rotation of mixed latents must cancel too, whatever a part's length.
    eight_bits = {"quant": {"top_fraction": 0.3, "top_bits": 8, "bottom_bits": 8}}
    for extra, tolerance in [({}, 0.004), (eight_bits, 0.05)]:
        flags = with_layers(full[values], [FULL[values]] * 3, extra)
        assert relative_error(product.generate(toy, prompt, *flags)["logits"], dense) < tolerance


@pytest.mark.parametrize("values", FULL)
def test_narrower_widths_use_the_leading_vectors(toy, full, values):
    units = {}
    for (layer, side, begin, end), unit in low_rank.read_factors(full[values]).items():
        spec = REDUCED[values][layer]
        widths = spec.get("k_head_ranks") if side == "k" else spec.get("v_group_ranks")
        width = widths[begin] if widths else side == "v" and spec.get("v_joint_rank")
        if width:
            units[layer, side, begin, end] = unit | {n: unit[n][:width] for n in ("down", "up")}
    prompt = toy.prompt(40)
    got = product.generate(toy, prompt, *with_layers(full[values], REDUCED[values]))["logits"]
    assert relative_error(got, low_rank.forward(toy, prompt, units)[0]) < 0.004
    assert relative_error(got, low_rank.forward(toy, prompt)[0]) > 0.1


@pytest.mark.parametrize("values", FULL)
@pytest.mark.parametrize("latents", TYPES)
def test_every_layout_gives_the_same_bits(toy, full, values, latents):
    flags = with_layers(full[values], REDUCED[values], TYPES[latents])
    prompt = toy.prompt(37)
    want = logits(toy, prompt, *flags)
    stages = 2 if values == "heads" else 3
    for ranks, layout in [(2, "--tp"), (3, "--tp"), (stages, "--pp")]:
        product.assert_same_bits(logits(toy, prompt, *flags, layout, ranks, ranks=ranks), want)


def test_f16_that_gives_way_to_bf16_is_named(toy, full):
    run = ("generate", toy, "--prompt-ids", 1, "--max-tokens", 1, "--kv-cache-dtype", "f16")
    for latents, is_named in [("fp8", True), ("16", False)]:
        flags = with_layers(full["joint"], REDUCED["joint"], TYPES[latents])
        assert ("2 of 3 layers cache bf16" in product.run(*run, *flags).stderr) == is_named


def test_plan_and_calibrate_name_the_type_that_latents_leave(toy, tmp_path):
    keys_only = [{"k_head_ranks": [5] * 3} | TYPES["fp8"]] * 3
    some = write_profile(tmp_path / "some.json", [*keys_only[:2], {}])
    text = product.run("plan", toy, "--kv-low-rank", some).stdout
    product.assert_names(text, " f16 KV cache", "2 of 3 layers cache bf16")
    given = write_profile(tmp_path / "given.json", keys_only)
    assert product.result("plan", toy, "--kv-low-rank", given)["kv_cache_dtype"] == "bf16"
    assert calibrate(toy, tmp_path / "p.json", "--ranks-from", given)["kv_cache_dtype"] == "bf16"
    assert product.result("plan", toy)["kv_cache_dtype"] == "f16"


def refusal(model, profile, **options):
    flags = ("--prompt-ids", 1, "--max-tokens", 1, "--kv-low-rank", profile)
    return product.refusal("generate", model, *flags, **options)


def test_factors_serve_the_models_packs_and_no_other_model(toy, full, tmp_path):
    flags, prompt = ("--kv-low-rank", full["joint"]), toy.prompt(5)
    for bits in (16, 8):
        product.run("pack", toy, tmp_path / f"pack{bits}", "--bits", bits)
    product.assert_same_bits(
        logits(tmp_path / "pack16", prompt, *flags), logits(toy, prompt, *flags)
    )
    want = logits(toy, prompt, *flags, "--quantization", "int8")
    product.assert_same_bits(logits(tmp_path / "pack8", prompt, *flags), want)

    for tensor, what in [("post_attention_layernorm", "norms"), ("self_attn.v_proj", "weights")]:

        def tune(tensors, name=f"model.layers.2.{tensor}.weight"):
            tensors[name] *= 1.03

        other = low_rank.write_toy(tmp_path / what, tune)
        message = refusal(other, full["joint"])
        product.assert_names(message, "another model", f"{what} of layer 2", "--ranks-from")
    product.assert_names(refusal("builtin", full["joint"]), "3 layers", "has 5")


def test_missing_and_altered_factors_are_named(toy, full, tmp_path):
    profile = shutil.copy(full["heads"], tmp_path)
    factors = low_rank.factors_path(full["heads"])
    product.assert_names(refusal(toy, profile, ranks=2), "missing", tmp_path / factors.name)
    data = bytearray(factors.read_bytes())
    data[-100] ^= 1
    (tmp_path / factors.name).write_bytes(data)
    product.assert_names(refusal(toy, profile), "altered", tmp_path / factors.name)


def test_the_command_that_an_error_names_makes_the_factors(toy, tmp_path):
    given = write_profile(tmp_path / "it's $(here).json", REDUCED["joint"])
    _, *words = shlex.split(refusal(toy, given).split("make them with: ")[1])
    fill = {"TEXT": toy.folder / "text.txt", "NEW.json": tmp_path / "new.json"}
    product.run(*(fill.get(word, word) for word in words), "--max-tokens", 80)
    assert low_rank.layers_of(tmp_path / "new.json")[0]["v_joint_rank"] == 17

    document = json.loads((tmp_path / "new.json").read_text())
    document["profiles"]["given"]["layers"][0]["v_joint_rank"] = 18
    (tmp_path / "new.json").write_text(json.dumps(document))
    product.assert_names(refusal(toy, tmp_path / "new.json"), "17 vectors", "width is 18")


@pytest.mark.parametrize("name", ["calibrated", "mixed"])
def test_the_first_format_keeps_its_meaning(name):
    """The stored log-probabilities are those of the release that wrote the files."""
    stored = json.loads((FIXTURE / "expected.json").read_text())[name]
    flags = ("--kv-low-rank", FIXTURE / "profile.json", "--kv-profile", name)
    found = product.generate(FIXTURE / "model", [0, 18, 20], *flags, max_tokens=6)
    assert found["ids"] == stored["ids"]
    np.testing.assert_allclose(found["logprobs"], stored["logprobs"], atol=0.01)
