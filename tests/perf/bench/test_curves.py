"""bench's latency curves: writing, reading, steps and plots."""

import json
import shutil
import xml.etree.ElementTree as ElementTree

import numpy as np
import pytest
from support import product
from support.launch import ROOT

ONLY_READ = ("bench", "builtin", "--prefill", 0, "--decode", 0, "--compare")
needs_gnuplot = pytest.mark.skipif(not shutil.which("gnuplot"), reason="gnuplot is not installed")


def summary_of(path):
    (summary,) = product.result(*ONLY_READ, path)["curves"]
    return summary


def test_a_written_curve_reads_back_with_its_set_up(tmp_path):
    path = tmp_path / "curve.json"
    flags = ("--prefill", 0, "--decode", 20, "--depth", 250, "--seqs", 3, "--repeats", 3)
    flags += ("--kv-cache-dtype", "fp8", "--by-position", path)
    product.run("bench", "builtin", *flags, ranks=2)
    values, setup = (
        json.loads(path.read_text()),
        json.loads((tmp_path / "curve.json.setup.json").read_text()),
    )
    assert len(values) == 20 and min(values) > 0
    assert (setup["unit"], setup["first_position"]) == ("ms", 250)
    bench = setup["bench"]
    assert (bench["kv_cache_dtype"], bench["seqs"], bench["head_dim"]) == ("fp8", 3, 16)
    assert bench["ranks"][0]["q_heads"] == [0, 5] and "cpu" in bench["ranks"][0]["device"]
    summary = summary_of(path)
    assert summary["positions"] == [250, 270] and not summary["unit_is_assumed"]
    assert summary["median_ms"] == pytest.approx(np.median(values))


def test_a_version_1_curve_still_opens():
    summary = summary_of(ROOT / "tests/fixtures/curve-v1/curve.json")
    assert summary["positions"] == [100, 104] and not summary["unit_is_assumed"]


def test_a_curve_in_another_unit_is_refused(tmp_path):
    (tmp_path / "c.json").write_text("[1, 2]")
    (tmp_path / "c.json.setup.json").write_text('{"version": 1, "unit": "us", "first_position": 0}')
    product.assert_names(product.refusal(*ONLY_READ, tmp_path / "c.json"), "setup.json", '"us"')


def test_the_set_up_names_the_low_rank_file(tmp_path):
    folder = ROOT / "tests/fixtures/low-rank-v1"
    flags = ("--prefill", 0, "--decode", 2, "--kv-low-rank", folder / "profile.json")
    product.run("bench", folder / "model", *flags, "--by-position", tmp_path / "c.json")
    setup = json.loads((tmp_path / "c.json.setup.json").read_text())
    assert setup["kv_low_rank"] == str(folder / "profile.json")


POSITIONS = np.arange(300)


@pytest.mark.parametrize(
    "values, steps",
    [
        (1 + 0.2 * (POSITIONS >= 128) + 0.3 * (POSITIONS >= 200), [128, 200]),
        (1 + 0.04 * (POSITIONS >= 128), []),
        (1 + POSITIONS / 10, []),
        (1 + 1.0 * (POSITIONS == 126) + 0.2 * (POSITIONS >= 130), [130]),
        (np.ones(3), []),
        (2 - 1.0 * (POSITIONS >= 50) + 0.3 * (POSITIONS >= 200), [50, 200]),
    ],
    ids=["two steps", "too small", "a ramp", "a spike before a step", "short", "a fall"],
)
def test_steps_are_named_and_ramps_and_spikes_are_not(tmp_path, values, steps):
    path = tmp_path / "curve.json"
    noise = np.random.default_rng(0).uniform(-0.003, 0.003, len(values))
    path.write_text("A title\n" + json.dumps((values + noise).tolist()))
    assert [step["position"] for step in summary_of(path)["steps"]] == steps


def test_the_public_sample_has_one_step_at_640(test_data):
    path = test_data / "samples/flash-attn-latency-1024.json"
    summary = summary_of(path)
    assert [step["position"] for step in summary["steps"]] == [640]
    assert (summary["first_ms"], summary["median_ms"]) == pytest.approx((0.0434, 0.046))
    product.assert_names(product.run(*ONLY_READ, path).stdout, "assumed", "position 640")


@pytest.mark.parametrize(
    "text, named",
    [("[]", "array"), ('{"a": 1}', "array"), ('[1, "2"]', "entry 1"), ("[0]", "entry 0")],
)
def test_a_bad_curve_is_refused(tmp_path, text, named):
    (tmp_path / "curve.json").write_text(text)
    product.assert_names(product.refusal(*ONLY_READ, tmp_path / "curve.json"), "curve.json", named)


@needs_gnuplot
def test_a_files_name_stays_text_in_a_plot(tmp_path):
    name = "a'b\"c `touch ran` @x <&> e_1^2.json"
    (tmp_path / name).write_text("[1, 2, 3]")
    flags = ("--prefill", 0, "--decode", 4, "--by-position", "ours.json", "--compare", name)
    for picture in ("plot.svg", "plot.png"):
        product.run("bench", "builtin", *flags, "--plot", picture, cwd=tmp_path)
    shown = "".join(ElementTree.parse(tmp_path / "plot.svg").getroot().itertext())
    product.assert_names(shown, name, "ours.json")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    assert not (tmp_path / "ran").exists()


def test_a_plot_that_cannot_be_drawn_is_refused_before_the_benchmark(tmp_path):
    flags = ("bench", "builtin", "--by-position", tmp_path / "curve.json", "--plot")
    product.assert_names(product.refusal(*flags, tmp_path / "plot.pdf"), ".png or .svg")
    message = product.refusal(*flags, tmp_path / "plot.png", env={"PATH": tmp_path})
    product.assert_names(message, "gnuplot", "install")
    both = ("--by-position", tmp_path / "c.svg", "--plot", tmp_path / "c.svg")
    product.assert_names(product.refusal("bench", "builtin", *both), "different names")
    assert not list(tmp_path.iterdir())
