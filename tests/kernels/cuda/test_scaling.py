"""bench --scaling and --profile on GPUs."""

import pytest
from support import product, simulated, toy_llama

ON_GPUS = {"device": "cuda", "runner": simulated.run}


def test_a_sweep_goes_on_past_a_layout_that_does_not_fit(tmp_path):
    toy = toy_llama.write(tmp_path, num_hidden_layers=2, intermediate_size=2000)
    weight_mib = product.result("plan", toy, "--ranks", 1)["ranks"][0]["weight_bytes"] / 2**20
    flags = ("--scaling", "--prefill", 2, "--decode", 2, "--repeats", 1)
    flags += ("--gpu-memory-utilization", 0.9 * weight_mib / 1024)
    env = {"GPUSIM_MEMORY_MB": 1024}
    result = product.result("bench", toy, *flags, ranks=2, env=env, **ON_GPUS)
    alone, *rows = result["rows"]
    assert not alone["fits"] and "--gpu-memory-utilization" in alone["reason"]
    assert result["baseline"] == "2x1" and rows[0]["decode_efficiency"] == 1
    assert rows[0]["logits_sha256"] == rows[1]["logits_sha256"]
    for row in rows:
        assert row["ranks"][0]["weight_bytes"] < row["memory_bytes"] < weight_mib * 2**20
        assert 0 < row["decode_communication_share"] < 1


def test_a_profile_times_every_op_and_changes_no_bit(tmp_path):
    toy = toy_llama.write(tmp_path, num_hidden_layers=1)
    plain, profiled = (
        product.generate(toy, toy.prompt(3), *flags, max_tokens=4, ranks=2, **ON_GPUS)
        for flags in ((), ("--profile",))
    )
    product.assert_same_bits(profiled["logits"], plain["logits"])
    limits, decode = (profiled["profile"][key] for key in ("limits", "decode"))
    ops = {op["op"]: op for op in decode["ops"]}
    assert ops["attend"]["calls"] == 2 * 3 and {"qkv", "head", "gather"} <= set(ops)
    assert min(op["seconds"] for op in ops.values()) > 0
    rate = decode["bytes"] / decode["seconds"]
    assert decode["bandwidth_share"] == pytest.approx(rate / limits["bytes_per_s"])
