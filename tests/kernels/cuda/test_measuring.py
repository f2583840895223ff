"""The commands that measure, on simulated GPUs: calibrate, saturation, and latency curves."""

import json

import numpy as np
from support import product, simulated, toy_llama

ON_GPUS = {"device": "cuda", "runner": simulated.run}


def calibrate(folder, *flags, **options):
    """[rank][layer][key, value]."""
    (folder / "text.txt").write_text("Once upon a time, there was a little boy named Ben. " * 3)
    flags += ("--text", folder / "text.txt", "--context", 24, "--kv-scales-out", folder / "out")
    product.run("calibrate", "builtin", *flags, **options)
    ranks = json.loads((folder / "out").read_text())["kv_cache"]["scaling_factor"].values()
    return np.array([[[e["k_scale"], e["v_scale"]] for e in layers.values()] for layers in ranks])


def test_scales_are_the_cpus_within_rounding_and_the_same_on_any_layout(tmp_path):
    by_head = calibrate(tmp_path, ranks=3, **ON_GPUS)
    np.testing.assert_allclose(by_head, calibrate(tmp_path, ranks=3), rtol=0.01)
    assert (calibrate(tmp_path, "--pp", 2, ranks=2, **ON_GPUS) == by_head.max(axis=0)).all()


def test_saturation_is_named(tmp_path):
    scales = np.ones((3, 5, 2))
    scales[2, 4, 0] = 1e-5
    flags = ("--kv-scales", toy_llama.write_scales(tmp_path / "scales.json", scales))
    flags += ("--prompt-ids", "0,5", "--max-tokens", 4)
    log = product.run("generate", "builtin", *flags, ranks=2, **ON_GPUS).stderr
    product.assert_names(log, "saturated in 1 of 5 layers", "keys of layer 4, KV head 2")


def test_a_latency_curve_has_an_entry_for_each_position(tmp_path):
    flags = ("--prefill", 0, "--decode", 4, "--seqs", 2, "--repeats", 1)
    product.run("bench", "builtin", *flags, "--by-position", tmp_path / "c", ranks=2, **ON_GPUS)
    assert len(json.loads((tmp_path / "c").read_text())) == 4
    setup = json.loads((tmp_path / "c.setup.json").read_text())
    assert setup["bench"]["ranks"][0]["device"].startswith("cuda:0")


def test_gpus_take_larger_steps_than_the_cpu():
    flags = ("bench", "builtin", "--prefill", 0, "--decode", 1, "--seqs", 600, "--repeats", 1)
    on_gpu = product.result(*flags, device="auto", runner=simulated.run)
    assert on_gpu["max_num_batched_tokens"] == 600
    assert product.result(*flags)["max_num_batched_tokens"] == 512
