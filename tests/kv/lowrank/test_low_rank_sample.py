"""A public profile for LongChat-7B, which lists widths and has no factors."""

import json

import pytest
from support import product


def mixed_bytes(width):
    """A quarter of the channels at 4 bits and the rest at 3, in whole bytes, and two steps."""
    return -(-(width // 4 * 4 + (width - width // 4) * 3) // 8) + 4


@pytest.mark.parametrize("ranks, tp", [(1, 1), (2, 2), (3, 3), (4, 2)])
def test_a_plan_gives_each_ranks_true_bytes(test_data, ranks, tp):
    sample = test_data / "samples/lowrank-longchat-7b.json"
    layers = json.loads(sample.read_text())["profiles"]["balanced"]["layers"]
    model = test_data / "checkpoints/longchat-7b-v1.5-32k"
    done = product.run(
        "plan", model, "--ranks", ranks, "--tp", tp, "--kv-low-rank", sample, "--json"
    )
    assert "keeps 1.6% of V" in done.stderr
    planned = json.loads(done.stdout)["ranks"]
    assert len(planned) == ranks
    for rank in planned:
        widths = [
            width
            for layer in layers[slice(*rank["layers"])]
            for width in [*layer["k_head_ranks"][slice(*rank["kv_heads"])], layer["v_joint_rank"]]
        ]
        assert rank["kv_bytes_per_token"] == sum(map(mixed_bytes, widths))
