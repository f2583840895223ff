"""Where fp8 scales come from: calibrate, and the checkpoint itself; and when they are too small."""

import json
import shutil

import numpy as np
import pytest
from support import product, reference_llama, toy_llama
from support.launch import ROOT

TEXT = "One day, a little duck went to the town and met a hungry boy. " * 12
N_HEADS, N_LAYERS, WINDOW = 3, 3, 40
FP8 = ("--kv-cache-dtype", "fp8")


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    """In f16, whose rounding leaves the peaks within a few thousandths of the reference's."""
    model = toy_llama.write(tmp_path_factory.mktemp("toy"), vocab_size=512, torch_dtype="float16")
    shutil.copy(ROOT / "model/builtin/tokenizer.json", model.folder)
    (model.folder / "text.txt").write_text(TEXT)
    return model


def calibrate(toy, path, *flags, **options):
    """The file's scales, as [rank][layer] of its entries."""
    flags += ("--text", toy.folder / "text.txt", "--context", WINDOW, "--max-tokens", 100)
    found = product.result("calibrate", toy, *flags, "--kv-scales-out", path, **options)
    assert found["tokens"] == 100
    document = json.loads(path.read_text())
    assert document["model_type"] == "llama" and document["kv_cache"]["dtype"] == "float8_e4m3fn"
    ranks = document["kv_cache"]["scaling_factor"]
    return [[ranks[str(r)][str(i)] for i in range(N_LAYERS)] for r in range(len(ranks))]


def as_array(ranks):
    return np.array([[[e["k_scale"], e["v_scale"]] for e in layers] for layers in ranks])


@pytest.fixture(scope="module")
def by_head(toy, tmp_path_factory):
    return as_array(calibrate(toy, tmp_path_factory.mktemp("out") / "scales.json", ranks=N_HEADS))


def test_a_scale_is_its_heads_peak_over_224(toy, by_head):
    bos, *ids = product.result("tokenize", toy, "--prompt", TEXT)["ids"]
    peaks = np.zeros((N_HEADS, N_LAYERS, 2))
    for window in (ids[:39], ids[39:78], ids[78:97]):
        reference_llama.logits(toy.config, toy.tensors, [bos, *window], peaks=peaks)
    np.testing.assert_allclose(by_head, peaks / 224, rtol=5e-3)


@pytest.mark.parametrize("ranks, tp", [(None, 1), (2, 1), (2, 2), (4, 2)])
def test_ranks_that_do_not_divide_the_heads_each_get_the_layers_largest(
    toy, by_head, tmp_path, ranks, tp
):
    path = tmp_path / "scales.json"
    scales = as_array(calibrate(toy, path, "--tp", tp, "--threads", 2, ranks=ranks))
    assert (scales == by_head.max(axis=0)).all() and len(scales) == tp
    used = product.run(
        "generate", toy, "--prompt", TEXT[:60], "--max-tokens", 2, "--kv-scales", path
    )
    assert str(path) in used.stderr and "warning" not in used.stderr


def test_the_single_form_has_one_number_for_keys_and_values(toy, by_head, tmp_path):
    ranks = calibrate(toy, tmp_path / "scales.json", "--kv-scales-format", "single", ranks=N_HEADS)
    assert (np.array(ranks) == by_head.max(axis=2)).all()


def test_a_short_text_gets_a_warning(toy, tmp_path):
    flags = ("--text", toy.folder / "text.txt", "--kv-scales-out", tmp_path / "scales.json")
    assert "few to calibrate on" in product.run("calibrate", toy, *flags).stderr


def test_mistakes_are_refused_and_write_nothing(toy, tmp_path):
    text, out = ("--text", toy.folder / "text.txt"), ("--kv-scales-out", tmp_path / "scales.json")
    for flags, named in [
        (text, "--kv-scales-out"),
        (out, "--text"),
        ((*text, *out, *FP8), "16-bit"),
        ((*text, "--kv-scales-out", text[1]), "replace the input"),
        ((*text, "--kv-scales-out", tmp_path / "no/such.json"), "no/such.json"),
    ]:
        product.assert_names(product.refusal("calibrate", toy, *flags, ranks=2), named)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("layout", [("--tp", 2), ("--pp", 2)])
def test_saturation_on_any_rank_is_named(toy, by_head, tmp_path, layout):
    scales = by_head.copy()
    scales[2, 0, 1] /= 20
    flags = ("--kv-scales", toy_llama.write_scales(tmp_path / "scales.json", scales), *layout)
    flags += ("--text", toy.folder / "text.txt", "--context", WINDOW, "--max-windows", 2)
    log = product.run("perplexity", toy, *flags, ranks=2).stderr
    product.assert_names(log, "saturated in 1 of 3 layers", "values of layer 0, KV head 2")


def with_scale_tensors(folder, tensors_of_layer, **config):
    model = toy_llama.write(folder, torch_dtype="float32", **config)
    extra = {
        f"model.layers.{layer}.self_attn.{name}": np.asarray(values, "<f4")
        for layer in range(N_LAYERS)
        for name, values in tensors_of_layer(layer).items()
    }
    toy_llama.write_safetensors(folder / "model.safetensors", model.tensors | extra, "float32")
    return model


# All different, and none is too small or too large for any token of the toy.
SCALES = np.linspace(0.02, 0.09, N_HEADS * N_LAYERS * 2, dtype="<f4").reshape(N_HEADS, N_LAYERS, 2)
KV_ONLY = {
    "quant_method": "compressed-tensors",
    "kv_cache_scheme": {"type": "float", "num_bits": 8},
}


@pytest.mark.parametrize(
    "names, scales, config",
    [
        (("k_scale", "v_scale"), SCALES, {"quantization_config": KV_ONLY}),
        (("k_proj.k_scale", "v_proj.v_scale"), SCALES[:1], {}),
        (("k_proj.output_scale", "v_proj.output_scale"), SCALES[1:2], {}),
        (("kv_scale",), SCALES[:1, :, [0, 0]], {}),
        (("k_scale",), SCALES[:1, :, [0, 0]], {}),
    ],
)
def test_a_checkpoints_scales_act_as_the_same_file_does(tmp_path, names, scales, config):
    shape = (N_HEADS, 1, 1) if len(scales) > 1 else ()
    model = with_scale_tensors(
        tmp_path / "model",
        lambda layer: {n: scales[:, layer, side].reshape(shape) for side, n in enumerate(names)},
        **config,
    )
    prompt, file = model.prompt(20), toy_llama.write_scales(tmp_path / "scales.json", scales)
    want = product.generate(model, prompt, "--kv-scales", file)["logits"]
    product.run("pack", model, tmp_path / "pack", "--bits", 16)
    product.run("verify", tmp_path / "pack")
    for source, ranks in [(model, None), (tmp_path / "pack", 2)]:
        product.assert_same_bits(
            product.generate(source, prompt, *FP8, ranks=ranks)["logits"], want
        )

    flags = ("--prompt-ids", 1, "--max-tokens", 1)
    assert "stored in the checkpoint" in product.run("generate", model, *flags, *FP8).stderr
    ones = toy_llama.write_scales(tmp_path / "ones.json", np.ones_like(scales))
    assert (product.generate(model, prompt, "--kv-scales", ones)["logits"] != want).any()


@pytest.mark.parametrize("scale", [2.0**-14, 2.0**12])
def test_a_checkpoints_scales_do_no_harm_where_they_do_not_fit(tmp_path, scale):
    model = with_scale_tensors(tmp_path, lambda layer: {"kv_scale": scale})
    prompt = model.prompt(20)
    want = reference_llama.logits(model.config, model.tensors, prompt, kv_scales="by token")
    got = product.generate(model, prompt, *FP8)["logits"]
    assert reference_llama.relative_error(got, want) < 0.05


@pytest.mark.parametrize(
    "tensors_of_layer, named",
    [
        (
            lambda layer: {"k_scale": [0.1, 0.0, 0.1][layer]},
            ["layers.1.self_attn.k_scale", "holds 0"],
        ),
        (lambda layer: {"v_scale": np.nan}, ["v_scale", "nan"]),
        (lambda layer: {"k_scale": [0.1, 0.2]}, ["k_scale", "3 KV heads"]),
        (lambda layer: {"k_scale": 0.1} if layer < 2 else {}, ["lacks layer 2", "--kv-scales"]),
    ],
)
def test_bad_scales_in_a_checkpoint_stop_only_an_fp8_run(tmp_path, tensors_of_layer, named):
    model = with_scale_tensors(tmp_path, tensors_of_layer)
    flags = ("generate", model, "--prompt-ids", 1, "--max-tokens", 1)
    product.run(*flags)
    product.assert_names(product.refusal(*flags, *FP8), tmp_path, *named)
