"""Quantised models from a mock hub, which are judged before their weights are downloaded."""

import json

import pytest
from support import launch, product
from support.hub_client import INDEX, NAME, WEIGHTS
from support.raw_tensors import read_safetensors, write_safetensors

QUANTIZED = launch.ROOT / "tests" / "fixtures" / "quantized"
SCALES = "model.layers.0.mlp.down_proj.scales"
DUPLICATES = ["original/model.safetensors", "metal/model.bin", "consolidated.safetensors"]
TOKENIZER = {"tokenizer.json": (launch.ROOT / "model" / "builtin" / "tokenizer.json").read_bytes()}


def files_of(scratch, name, is_split, change=lambda tensors: None):
    """Once it is split, all that lies beside a matrix's codes is in a file of its own."""
    tensors = read_safetensors(QUANTIZED / name / WEIGHTS)
    change(tensors)
    homes = dict.fromkeys(tensors, WEIGHTS)
    files = TOKENIZER | {"config.json": (QUANTIZED / name / "config.json").read_bytes()}
    if is_split:
        homes = {n: "a.safetensors" if n.endswith("weight") else "b.safetensors" for n in tensors}
        files[INDEX] = json.dumps({"weight_map": homes}).encode()
    for home in set(homes.values()):
        own = {n: entry for n, entry in tensors.items() if homes[n] == home}
        files[home] = write_safetensors(scratch / home, own, padding="-" * 5000).read_bytes()
    return files


def whole_downloads(hub):
    return {r.file for r in hub.requests if r.method == "GET" and "Range" not in r.headers}


def packed(model, out, **options):
    product.run("pack", model, out, **options)
    return (out / "stage-000.bin").read_bytes()


@pytest.mark.parametrize("name", ["gptq-act-order", "nvfp4-modelopt-experts"])
def test_a_model_arrives_with_its_scales_and_settings_and_no_duplicates(hub, tmp_path, name):
    files = files_of(tmp_path, name, True)
    files |= {path.name: path.read_bytes() for path in QUANTIZED.glob(f"{name}/hf_quant*")}
    hub.publish(NAME, files | dict.fromkeys(DUPLICATES, b"the same weights"))
    got = packed(NAME, tmp_path / "got", env=hub.environment(tmp_path))
    assert got == packed(QUANTIZED / name, tmp_path / "want")
    assert set(hub.downloads()) == set(files)
    plan = product.result("plan", NAME, "--ranks", 2, env=hub.environment(tmp_path))
    assert [rank["shards"] for rank in plan["ranks"]] == [["a.safetensors", "b.safetensors"]] * 2


def test_modelopts_file_is_judged_before_the_weights(hub, tmp_path):
    files = {path.name: path.read_bytes() for path in (launch.ROOT / "model" / "builtin").iterdir()}
    settings = json.dumps({"quantization": {"quant_algo": "W4A8_AWQ"}}).encode()
    hub.publish(NAME, files | {"hf_quant_config.json": settings})
    message = product.refusal("pack", NAME, tmp_path / "pack", env=hub.environment(tmp_path))
    product.assert_names(message, "hf_quant_config.json", "W4A8_AWQ")
    assert WEIGHTS not in hub.downloads()


def transpose_scales(tensors):
    tensors[SCALES]["shape"].reverse()


@pytest.mark.parametrize("ignores_range", [False, True])
@pytest.mark.parametrize("is_split", [False, True])
def test_an_unknown_shape_of_scales_is_refused_by_the_headers(
    hub, tmp_path, is_split, ignores_range
):
    hub.publish(NAME, files_of(tmp_path, "gptq", is_split, transpose_scales))
    hub.ignores_range = ignores_range
    message = product.refusal("pack", NAME, tmp_path / "pack", env=hub.environment(tmp_path))
    product.assert_names(message, SCALES, "shape")
    assert not any(name.endswith(".safetensors") for name in whole_downloads(hub))
    assert not list(tmp_path.glob("hub/*/snapshots/*/*.safetensors"))


def test_a_server_that_refuses_ranges_still_serves_the_model(hub, tmp_path):
    hub.publish(NAME, files_of(tmp_path, "gptq", False))
    hub.fault = lambda request: "Range" in request.headers and (416, {})
    got = packed(NAME, tmp_path / "got", env=hub.environment(tmp_path))
    assert got == packed(QUANTIZED / "gptq", tmp_path / "want")
