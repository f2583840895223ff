"""The byte layouts of a trellis-webgpu-pack. The product describes each as a nesting of axes, and
the script that writes the packs as a formula for the offset."""

import dataclasses
import itertools

import numpy as np
import pytest
from dit_weights import SMALL, assert_holds, dit, expected, read, refusal, tensors_of
from support.product import assert_names

TENSORS = tensors_of(SMALL)
VALUES = expected(TENSORS, 8, all_f16=True)
PAIRS = itertools.product(dit.DATA_ORDERS, dit.SCALE_ORDERS)
LAYOUTS = [f"{data}-{scales}-{dit.CODES[n % 2]}" for n, (data, scales) in enumerate(PAIRS)]


def write(folder, layout, tensors=TENSORS, sizes=SMALL):
    return dit.write_pack(folder, sizes, layout, 150_000, lambda name, _: tensors[name])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_is_detected_and_decoded(tmp_path, layout):
    write(tmp_path, layout)
    found = read(tmp_path, heads=2)
    assert found["layout"] == layout
    assert_holds(found, SMALL, VALUES)
    for evidence in ("full groups", "column contrast", "scale correlation", "weight rms"):
        assert found["log"].count(evidence) == 4


@pytest.mark.parametrize("layout", ["A-S1-signed", "G-S2-offset", "H-S3-signed"])
def test_a_matrix_of_several_reads_may_have_its_scales_in_another_shard(tmp_path, layout):
    sizes = dataclasses.replace(SMALL, dim=72, ffn_dim=8500)
    tensors = tensors_of(sizes)
    gate = write(tmp_path, layout, tensors, sizes)["tensors"]["blocks.0.mlp.w1.weight"]
    assert gate["data"]["bytes"] > 1 << 20 and gate["data"]["shard"] != gate["scales"]["shard"]
    assert_holds(read(tmp_path, heads=2, layout=layout), sizes, expected(tensors, 8, True))


def test_alike_columns_stop_detection_and_a_given_layout_goes_on(tmp_path):
    sizes = dataclasses.replace(SMALL, dim=192, ffn_dim=256)  # padding would tell F from G
    tensors = tensors_of(sizes, lambda name, shape: dit.draw(name, shape, spread=0))
    write(tmp_path, "G-S1-offset", tensors, sizes)
    assert_names(refusal(tmp_path, heads=2), "undecided", "data orders F G,", "--layout")
    found = read(tmp_path, heads=2, layout="g-s1-OFFSET")
    assert found["layout"] == "G-S1-offset" and found["log"] == ""
    assert_holds(found, sizes, expected(tensors, 8, True))
    assert_names(refusal(tmp_path, heads=2, layout="G"), '"G"', "B-S2-signed")


def test_matrices_that_disagree_stop_detection(tmp_path, monkeypatch):
    encode = dit.encode
    monkeypatch.setattr(
        dit,
        "encode",
        lambda name, v, usual: encode(name, v, "D-S2-signed" if "w2" in name else usual),
    )
    write(tmp_path, "B-S2-signed")
    assert_names(refusal(tmp_path, heads=2), "undecided", "data orders B D,")


def test_an_order_outside_the_table_stops_detection(tmp_path, monkeypatch):
    shuffle = np.random.default_rng(0).permutation
    monkeypatch.setattr(dit, "data_offsets", lambda _, r, c: shuffle(r * c).reshape(r, c))
    write(tmp_path, "A-S1-signed")
    assert_names(refusal(tmp_path, heads=2), "undecided", "no known order")


def test_scales_that_mean_something_else_stop_detection(tmp_path):
    write(tmp_path, "F-S2-signed", {name: 127 * (v / v.std() / 20) for name, v in TENSORS.items()})
    assert_names(refusal(tmp_path, heads=2), "F-S2-signed fits", "rms of 6.")


def test_the_lowest_byte_is_kept_and_padding_is_cleared(tmp_path, monkeypatch):
    def quantise(matrix, filler, usual=dit.quantise):
        q, scales = usual(matrix)
        q[0, 0], scales[0, 0] = -128, 0.5
        q[len(matrix) :], q[:, matrix.shape[1] :], scales[len(matrix) :] = filler, filler, filler
        return q, scales

    found = []
    for filler in (0, 9):
        monkeypatch.setattr(dit, "quantise", lambda matrix, filler=filler: quantise(matrix, filler))
        write(tmp_path / str(filler), "J-S1-signed")
        found.append(read(tmp_path / str(filler), heads=2, layout="J-S1-signed"))
    assert found[0]["tiles"] == found[1]["tiles"]
    assert found[0]["values"]["blocks.0.mlp.w2.weight"][0] == -64


@pytest.mark.filterwarnings("ignore:overflow")
def test_an_infinite_scale_is_refused(tmp_path):
    name = "blocks.0.mlp.w3.weight"
    write(tmp_path, "B-S2-signed", TENSORS | {name: TENSORS[name] * 1e12})
    assert_names(refusal(tmp_path, heads=2), name, "infinity")
