"""doctor times real ops on GPUs, and plan estimates from what it writes."""

from support import product, simulated


def test_plan_reads_the_hardware_of_simulated_gpus(tmp_path):
    path = tmp_path / "hardware.json"
    on_gpus = {"ranks": 2, "runner": simulated.run}
    hardware = product.result("doctor", "--hardware-out", path, **on_gpus)["hardware"]
    assert hardware["device"] == "cuda" and hardware["name"].startswith("cuda:0")
    flags = ("--ranks", 2, "--prefill", 8, "--decode", 8, "--hardware", path)
    layouts = product.result("plan", "builtin", *flags)["estimates"]["layouts"]
    assert [(row["tp"], row["fits"], row["decode_tok_s"] > 0) for row in layouts] == [
        (2, True, True),
        (1, True, True),
    ]
