"""calibrate --low-rank-out on simulated GPUs."""

import numpy as np
import pytest
from support import low_rank, product, simulated


def test_gpus_find_the_cpus_factors_on_any_rank_count(tmp_path):
    shape = {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
    toy = low_rank.write_toy(tmp_path / "toy", hidden_size=32, intermediate_size=32, **shape)
    short = tmp_path / "short.txt"
    short.write_text((toy.folder / "text.txt").read_text()[:160])

    def calibrate(name, **options):
        path = tmp_path / f"{name}.json"
        flags = ("--text", short, "--keep-v", 0.5, "--v-group-heads", 2, "--latent-dtype", 16)
        found = product.result("calibrate", toy, *flags, "--low-rank-out", path, **options)
        return found["kl"], low_rank.factors_path(path).read_bytes(), low_rank.read_factors(path)

    on_gpus = {"device": "cuda", "runner": simulated.run}
    kl, stored, units = calibrate("one", **on_gpus)
    assert calibrate("two", ranks=2, **on_gpus)[:2] == (kl, stored)
    cpu_kl, _, cpu_units = calibrate("cpu")
    assert kl == pytest.approx(cpu_kl, rel=0.1) and units.keys() == cpu_units.keys()
    for key, unit in units.items():
        np.testing.assert_allclose(unit["mean"], cpu_units[key]["mean"], atol=5e-3)
