"""A half-done batch of each released format is finished. Each fixture was written by the program of
its version, and lacks the request "last"."""

import shutil

import numpy as np
from support import launch
from support.batches import Batch
from support.quantized import entry
from support.raw_tensors import read_safetensors, write_safetensors

FIXTURES = launch.ROOT / "tests" / "fixtures"
TEMPLATE = ("--chat-template", FIXTURES / "batch-v1" / "template.jinja")
FP8 = ("--kv-cache-dtype", "fp8")


def half_done(folder, name):
    batch = Batch(folder, [], shutil.copytree(launch.ROOT / "model" / "builtin", folder / "model"))
    shutil.copytree(FIXTURES / name, folder, dirs_exist_ok=True)
    for config in folder.glob("*config.json"):
        config.replace(batch.model / config.name)
    return batch


def finish(batch, *flags):
    """The counts, once the old answers are seen to be there, byte for byte."""
    lines = batch.output.read_bytes().splitlines(keepends=True)
    summary = batch.run(*flags)
    assert all(line in batch.output.read_bytes() for line in lines if b'"choices"' in line)
    assert batch.count_lines() == summary["requests"] and batch.answers()["last"][0]["text"]
    assert batch.run(*flags)["resumed_from"] == summary["completed"]
    return summary["resumed_from"], summary["completed"], summary["failed"]


def test_version_1(tmp_path):
    batch = half_done(tmp_path, "batch-v1")
    assert "was bf16, is int8" in batch.refusal(*TEMPLATE, "--quantization", "int8")
    assert "chat template (was" in batch.refusal()
    assert "sampling defaults" in batch.refusal(*TEMPLATE, "--generation-config", "none")
    assert finish(batch, *TEMPLATE) == (2, 3, 3)


def test_version_1_without_its_record(tmp_path):
    batch = half_done(tmp_path, "batch-v1-fp8")
    batch.record.unlink()
    assert "could say which" in batch.refusal(*FP8)
    assert finish(batch, *FP8, "--max-model-len", 32) == (2, 5, 3)
    assert finish(batch, *FP8, *TEMPLATE) == (5, 7, 1)


def test_version_1_with_the_remedies_that_its_failures_ask_for(tmp_path):
    """It has an fp8 cache with no scales, a context of 32, no template, and a generation config
    whose keys that release passed over."""
    batch = half_done(tmp_path, "batch-v1-fp8")
    assert "KV cache type (was fp8" in batch.refusal()
    assert finish(batch, *FP8, *TEMPLATE, "--max-model-len", 64) == (2, 7, 1)
    assert set(batch.answers()) == {"a", "chat", "long", 7, "no url", "half", "b", "last"}


def test_version_1_of_a_model_whose_generation_config_is_now_refused(tmp_path):
    batch = half_done(tmp_path, "batch-v1-refused-config")
    assert "--generation-config none" in batch.refusal()
    assert finish(batch, "--generation-config", "none") == (1, 2, 0)


def test_version_1_of_a_model_with_keys_that_are_now_refused(tmp_path):
    batch = half_done(tmp_path, "batch-v1-refused-keys")
    assert "--ignore-unsupported-keys" in batch.refusal()
    assert finish(batch, "--ignore-unsupported-keys") == (1, 2, 0)
    assert batch.answers()["last"] == batch.answers()["a"]


def test_version_2(tmp_path):
    batch = half_done(tmp_path, "batch-v2")
    assert "chat template (was" in batch.refusal(*FP8)
    assert finish(batch, *FP8, *TEMPLATE) == (3, 4, 1)


def store_as_fp8(path):
    """Gives the layers' matrices e4m3 codes, cut from their own bits, and a scale each."""
    tensors = read_safetensors(path)
    for name in [name for name in tensors if name.endswith("_proj.weight")]:
        bits = np.frombuffer(tensors[name]["data"], "<u2")
        sizes = np.clip((bits & 0x7FFF).astype(int) // 16 - 8 * 114, 0, 0x7E)
        codes = (bits >> 8 & 0x80 | sizes).astype("u1")
        tensors[name] |= {"dtype": "F8_E4M3", "data": codes.tobytes()}
        tensors[f"{name}_scale"] = entry("F32", np.array([1 / 61], "<f4"))
    write_safetensors(path, tensors)


def test_version_1_of_an_fp8_checkpoint_which_that_release_widened(tmp_path):
    batch = half_done(tmp_path, "batch-v1-fp8-weights")
    store_as_fp8(batch.model / "model.safetensors")
    assert "was bf16, is int8" in batch.refusal("--quantization", "int8")
    assert finish(batch) == (1, 2, 0)
    assert batch.answers()["last"] == batch.answers()["a"]
