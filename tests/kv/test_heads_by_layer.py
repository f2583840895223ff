"""fp8 scales in MiMo-V2-Flash, whose windowed layers have twice the KV heads of its full ones."""

import json
import re
import shutil

import numpy as np
import pytest
from support import families, launch, product, raw_tensors

DUMMY = ("--load-format", "dummy")
PROMPT = list(range(3, 23))
NARROW = {
    "hidden_size": 64,
    "intermediate_size": 64,
    "moe_intermediate_size": 16,
    "n_routed_experts": 16,
    "num_attention_heads": 8,
    "swa_num_attention_heads": 8,
    "vocab_size": 512,
}


def write_json(path, content):
    path.write_text(json.dumps(content))
    return path


def times(path, folder, rank, layer, key, factor):
    """A copy of a scale file in which one scale is changed."""
    document = json.loads(path.read_text())
    document["kv_cache"]["scaling_factor"][str(rank)][str(layer)][key] *= factor
    return write_json(folder / "changed.json", document)


def worst_clipping(log):
    """The side, the layer, the KV head, and how many times too large its peak is."""
    pattern = r"the (\w+) of layer (\d+), KV head (\d+), which are clipped at (\S+) times"
    side, layer, head, excess = re.findall(pattern, log)[-1]
    return side, int(layer), int(head), float(excess)


@pytest.fixture
def narrow(test_data, tmp_path):
    """The published layers, KV heads and head sizes."""
    config = json.loads((test_data / "configs/MiMo-V2-Flash/config.json").read_text()) | NARROW
    (tmp_path / "model").mkdir()
    return write_json(tmp_path / "model/config.json", config).parent


@pytest.fixture
def sample(test_data):
    return test_data / "samples/kv-scales-two-rank.json"


def test_the_two_rank_sample_runs_on_two_ranks_with_the_bits_of_one(narrow, sample, tmp_path):
    def logits(scales, ranks):
        flags = (*DUMMY, "--kv-scales", scales)
        return product.generate(narrow, PROMPT, *flags, max_tokens=3, ranks=ranks)["logits"]

    got = logits(sample, 2)
    assert np.isfinite(got).all()
    product.assert_same_bits(got, logits(sample, None))
    assert (got != logits(times(sample, tmp_path, 1, 47, "v_scale", 1.3), 2)).any()


@pytest.mark.parametrize(
    "rank, layer, side, heads",
    [(0, 5, "keys", range(2)), (1, 47, "values", range(2, 4)), (1, 46, "keys", range(4, 8))],
)
def test_a_ranks_scale_goes_to_its_half_of_that_layers_heads(
    narrow, sample, tmp_path, rank, layer, side, heads
):
    scales = times(sample, tmp_path, rank, layer, f"{side[0]}_scale", 1e-9)
    flags = ("--prompt-ids", product.id_list(PROMPT), "--max-tokens", 1, "--kv-scales", scales)
    worst = worst_clipping(product.run("generate", narrow, *DUMMY, *flags, ranks=2).stderr)
    assert worst[:2] == (side, layer) and worst[2] in heads


def test_calibrate_gives_each_rank_the_peak_of_its_own_heads(tmp_path):
    """Layer 0 has two KV heads, and its peaks do not depend on the cache."""
    config = json.loads((families.FOLDER / "mimo-v2-flash/config.json").read_text())
    config |= {"num_attention_heads": 8, "num_key_value_heads": 2, "vocab_size": 512}
    write_json(tmp_path / "config.json", config)
    shutil.copy(launch.ROOT / "model/builtin/tokenizer.json", tmp_path)
    (tmp_path / "text.txt").write_text("One day, a little duck went to the town and met a boy.")
    flags, path = (tmp_path, *DUMMY, "--text", tmp_path / "text.txt"), tmp_path / "scales.json"
    product.run("calibrate", *flags, "--kv-scales-out", path, ranks=2)

    def log(scales):
        text = ("--prompt-file", tmp_path / "text.txt", "--max-tokens", 1)
        return product.run("generate", tmp_path, *DUMMY, *text, "--kv-scales", scales).stderr

    assert "clipped" not in log(path)
    for rank in range(2):
        worst = worst_clipping(log(times(path, tmp_path, rank, 0, "v_scale", 1 / 200)))
        assert worst == ("values", 0, rank, 100)


def test_a_checkpoint_may_hold_a_scale_for_each_of_a_layers_own_heads(tmp_path):
    """The layers have 1, 2 and 1 KV heads."""
    by_layer = [[0.02], [0.03, 0.07], [0.05]]

    def logits(name, scales):
        model = shutil.copytree(families.FOLDER / "mimo-v2-flash", tmp_path / name)
        arrays = raw_tensors.read_arrays(model / "model.safetensors")
        for layer, values in enumerate(scales):
            arrays[f"model.layers.{layer}.self_attn.kv_scale"] = np.array(values, "<f4")
        raw_tensors.write_arrays(model / "model.safetensors", arrays)
        return families.logits(model, "--kv-cache-dtype", "fp8")

    want = logits("stored", by_layer)
    assert (logits("swapped", [by_layer[0], by_layer[1][::-1], by_layer[2]]) != want).any()
    with pytest.raises(AssertionError, match="one for each of 1 KV heads"):
        logits("too many", [by_layer[1]] * 3)
