"""Without weights, each matrix gets the format that the config declares."""

import json
import shutil

import pytest
from support import launch, product, toy_llama

QUANTIZED = launch.ROOT / "tests" / "fixtures" / "quantized"
PROJECTIONS = ["q", "k", "v", "o", "gate", "up", "down"]
EVERY = {f"{layer}.{name}" for layer in (0, 1) for name in PROJECTIONS}
ATTENTION = {name for name in EVERY if len(name) == 3}
FIRST = {name for name in EVERY if name[0] == "0"}
DOWN = {"0.down", "1.down"}
FP8 = {"quant_method": "fp8"}
GPTQ = {"quant_method": "gptq", "bits": 4}
NVFP4 = {"quant_method": "modelopt", "quant_algo": "NVFP4"}


def compressed(targets=("Linear",), ignore=(), layout="pack-quantized", **weights):
    weights = {"type": "int", "num_bits": 4, "strategy": "group", "group_size": 32} | weights
    return {
        "quant_method": "compressed-tensors",
        "format": layout,
        "config_groups": {"group_0": {"targets": targets, "weights": weights}},
        "ignore": ignore,
    }


def write(folder, scheme):
    return toy_llama.write_config(folder, num_hidden_layers=2, quantization_config=scheme).folder


def entries(model, out, *flags):
    product.run("pack", model, out, *flags)
    return json.loads((out / "manifest.json").read_text())["tensors"]


def quantised(folder):
    """The code of each quantised matrix, by names such as "1.down" and "lm_head"."""
    found = {}
    for name, entry in entries(folder, folder / "pack", "--load-format", "dummy").items():
        parts = name.split(".")
        if "scales" in entry:
            key = f"{parts[2]}.{parts[4].removesuffix('_proj')}" if "layers" in parts else parts[0]
            found[key] = entry["dtype"]
    return found


@pytest.mark.parametrize("name", sorted(path.name for path in QUANTIZED.iterdir()))
def test_a_config_alone_gives_the_formats_of_its_checkpoint(tmp_path, name):
    """Only the type of the scales is a guess."""
    keys = ["encoding", "dtype", "scale_rows", "scale_columns", "zero_points", "factor"]

    def formats(*arguments):
        return {
            tensor: [entry.get(key) for key in keys] + ["column_order" in entry]
            for tensor, entry in entries(*arguments).items()
            if "digests" in entry
        }

    bare = shutil.copytree(QUANTIZED / name, tmp_path / "bare")
    (bare / "model.safetensors").unlink()
    declared = formats(bare, tmp_path / "declared", "--load-format", "dummy")
    assert declared == formats(QUANTIZED / name, tmp_path / "stored")


@pytest.mark.parametrize(
    ("scheme", "want"),
    [
        (FP8 | {"modules_to_not_convert": ["gate", "model.layers.1.m"]}, EVERY),
        (FP8 | {"modules_to_not_convert": ["model.layers.*.self_attn"]}, EVERY - ATTENTION),
        (FP8 | {"ignored_layers": ["model.layers.1.self_attn.o_proj"]}, EVERY - {"1.o"}),
        (FP8 | {"ignored_layers": ["1.mlp.up_proj"]}, EVERY - {"1.gate", "1.up"}),
        (NVFP4 | {"ignore": ["model.language_model.layers.1*", "mtp.layers.0*"]}, FIRST),
        (compressed(), EVERY | {"lm_head"}),
        (compressed(ignore=["language_model.lm_head", "vision.model.layers.0"]), EVERY),
        (compressed(ignore=["re:lm_", "re:down_proj", r"re:.*\.1\."]), FIRST),
        (compressed(targets=["re:.*down_proj$"]), DOWN),
        (GPTQ | {"lm_head": True, "dynamic": {r"-:.*\.1\.": {}}}, FIRST | {"lm_head"}),
        (GPTQ | {"modules_in_block_to_quantize": [["mlp.down_proj"]]}, DOWN),
    ],
)
def test_lists_of_modules_are_followed(tmp_path, scheme, want):
    assert set(quantised(write(tmp_path, scheme))) == want


def test_modelopt_may_mix_formats_in_a_file_of_its_own(tmp_path):
    folder = write(tmp_path, None)
    layers = {"model.layers.1.mlp": "W4A16_NVFP4", "model.layers.1.mlp.down_proj": "FP8"}
    layers = {name: {"quant_algo": algorithm} for name, algorithm in layers.items()}
    text = json.dumps(
        {"quantization": {"quant_algo": "MIXED_PRECISION", "quantized_layers": layers}}
    )
    (folder / "hf_quant_config.json").write_text(text)
    assert quantised(folder) == {"1.gate": "fp4", "1.up": "fp4", "1.down": "fp8"}
    assert (folder / "pack" / "hf_quant_config.json").read_text() == text
    for model in folder, folder / "pack":
        assert product.result("plan", model, "--ranks", 1)["weights"] == "bf16 + nvfp4 + fp8"


def test_quantization_overrules_the_config(tmp_path):
    plans = [
        product.result("plan", write(tmp_path / name, scheme), "--quantization", "int8")
        for name, scheme in [("plain", None), ("gptq", GPTQ)]
    ]
    assert plans[1]["weights"] == "int8" and plans[1]["ranks"] == plans[0]["ranks"]


def test_dummy_weights_with_column_orders_keep_their_bits_on_any_layout(tmp_path):
    folder = write(tmp_path, GPTQ | {"desc_act": True, "sym": False, "group_size": 32})
    one, three = (
        product.generate(folder, [1, 2, 3], "--load-format", "dummy", ranks=ranks)["logits"]
        for ranks in (None, 3)
    )
    product.assert_same_bits(three, one)


@pytest.mark.parametrize(
    ("scheme", "words"),
    [
        ({"quant_method": "bitsandbytes", "load_in_4bit": True}, ["bitsandbytes"]),
        (GPTQ | {"bits": 3}, ['"bits" is 3']),
        (GPTQ | {"dynamic": {"+:.*": {"bits": 2}}}, ["dynamic", '"bits" is 2']),
        (GPTQ | {"checkpoint_format": "marlin"}, ["marlin"]),
        (GPTQ | {"is_marlin_format": True}, ["is_marlin_format"]),
        (GPTQ | {"group_size": 96}, ['"group_size" is 96']),
        (GPTQ | {"bits": 8, "group_size": 16}, ['"group_size" is 16']),
        ({"quant_method": "awq", "version": "GEMV"}, ["GEMV"]),
        (NVFP4 | {"quant_algo": "W4A8_AWQ"}, ["W4A8_AWQ"]),
        (NVFP4 | {"group_size": 32}, ['"group_size" is 32']),
        (NVFP4 | {"ignore": "lm_head"}, ["ignore", "list"]),
        (compressed(layout="marlin-24"), ["marlin-24"]),
        (compressed() | {"sparsity_config": {"format": "sparse-24-bitmask"}}, ["sparsity_config"]),
        (compressed() | {"transform_config": {"config_groups": {}}}, ["transform_config"]),
        (compressed(ignore=["re:(mlp"]), ["re:(mlp", "not a regular expression"]),
        (compressed(ignore=[r"re:(.*)*\d{9}"]), ["steps"]),
        (compressed(ignore=["v_proj"]), ["v_proj", "q_proj", "one product"]),
    ],
)
def test_what_cannot_run_is_refused_by_name(tmp_path, scheme, words):
    product.assert_names(product.refusal("plan", write(tmp_path, scheme)), *words)


def test_ranks_whose_configs_list_other_modules_do_not_run_together(tmp_path):
    for rank, module in enumerate(["o_proj", "down_proj"]):
        write(tmp_path / str(rank), FP8 | {"modules_to_not_convert": [module]})
    flags = ("--load-format", "dummy", "--prompt-ids", 1)
    message = product.refusal("generate", tmp_path / "{rank}", *flags, ranks=2)
    assert "copy the model there again" in message
