"""bench --scaling: its rows, its hash, its picture, and what it refuses."""

import hashlib
import json
import shutil
import xml.etree.ElementTree as ElementTree

import numpy as np
import pytest
from support import launch, product, toy_llama, two_hosts

PREFILL, DECODE, SEQS = 21, 3, 3
WORK = ("--scaling", "--prefill", PREFILL, "--decode", DECODE, "--seqs", SEQS, "--repeats", 2)
needs_gnuplot = pytest.mark.skipif(not shutil.which("gnuplot"), reason="gnuplot is not installed")


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    return toy_llama.write(tmp_path_factory.mktemp("toy"))


@pytest.fixture(scope="module")
def sweep(toy):
    return product.result("bench", toy, *WORK, ranks=4)


def column(result, key):
    return [row[key] for row in result["rows"]]


def split_mix(index):
    z = (index + 1) * 0x9E3779B97F4A7C15 % 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return z ^ z >> 31


def hash_of_generate(toy, *sampling, seed=0):
    ids = [split_mix(i) % toy.config["vocab_size"] for i in range(SEQS * PREFILL)]
    whole = hashlib.sha256()
    for i, prompt in enumerate(np.reshape(ids, (SEQS, PREFILL))):
        prefilled = product.generate(toy, prompt)["logits"][-1:]
        decoded = product.generate(
            toy, prompt[:1], *sampling, "--seed", seed + i, max_tokens=DECODE
        )
        whole.update(hashlib.sha256(prefilled.tobytes() + decoded["logits"].tobytes()).digest())
    return whole.hexdigest()


def test_every_row_has_the_hash_of_the_logits_that_generate_writes(toy, sweep):
    greedy = hash_of_generate(toy, "--temperature", 0)
    assert column(sweep, "layout") == ["1x1", "2x1", "1x2", "1x1x2", "4x1", "2x2", "1x4", "2x1x2"]
    assert column(sweep, "dp") == [1, 1, 1, 2, 1, 1, 1, 2]
    assert column(sweep, "n_ranks") == [len(ranks) for ranks in column(sweep, "ranks")]
    assert set(column(sweep, "logits_sha256")) == {greedy} and sweep["same_logits"]


def test_each_sequence_samples_as_generate_does_with_its_own_seed(toy, sweep):
    sampling = ("--temperature", 3, "--top-k", 40, "--top-p", 0.95, "--min-p", 0.5)
    found = product.result("bench", toy, *WORK, *sampling, "--seed", 7, ranks=2)
    keys = ("temperature", "top_k", "top_p", "min_p", "seed")
    assert [found[key] for key in keys] == [3, 40, 0.95, 0.5, 7]
    sampled = hash_of_generate(toy, *sampling, seed=7)
    assert set(column(found, "logits_sha256")) == {sampled}
    assert sampled not in column(sweep, "logits_sha256")


def test_the_models_own_settings_do_not_make_it_sample(tmp_path, sweep):
    eager = toy_llama.write(tmp_path)
    (tmp_path / "generation_config.json").write_text('{"do_sample": true, "temperature": 5}')
    found = product.result("bench", eager, *WORK)
    assert found["temperature"] == 0
    assert set(column(found, "logits_sha256")) == set(column(sweep, "logits_sha256"))


def test_figures_follow_from_the_runs_of_equal_ranks(sweep):
    assert sweep["baseline"] == "1x1" and sweep["complete"]
    assert len({rank["device"] for row in sweep["rows"] for rank in row["ranks"]}) == 1
    for phase in ("prefill", "decode"):
        rates = np.median(column(sweep, f"{phase}_runs_tok_s"), axis=1)
        assert np.shape(column(sweep, f"{phase}_runs_tok_s")) == (8, 2)
        efficiency = rates / rates[0] / column(sweep, "n_ranks")
        assert column(sweep, f"{phase}_efficiency") == pytest.approx(efficiency)
        alone, *shares = [r[f"{phase}_communication_share"] for r in sweep["rows"] if r["dp"] == 1]
        assert alone == 0 and all(0 < share < 1 for share in shares)


def test_memory_is_that_of_the_row_and_is_given_back(tmp_path):
    big = toy_llama.write_config(tmp_path, intermediate_size=2**16)
    flags = ("--load-format", "dummy", "--prefill", 0, "--decode", 1, "--repeats", 2)
    result = product.result("bench", big, "--scaling", "--layouts", "1x1,2x1", *flags, ranks=2)
    for row in result["rows"]:
        weight_bytes = max(rank["weight_bytes"] for rank in row["ranks"])
        assert weight_bytes <= row["memory_bytes"] < 1.1 * weight_bytes
        assert row["prefill_tok_s"] is None and row["prefill_efficiency"] is None
    (whole, half), (resident_whole, resident_half) = (
        column(result, key) for key in ("memory_bytes", "resident_bytes")
    )
    assert resident_whole - resident_half > 0.7 * (whole - half) > 0


def test_whole_hosts_come_first(toy):
    def on_two_hosts(arguments):
        return two_hosts.run(arguments, ranks_per_host=(2, 2), round_robin=True)

    result = product.result("bench", toy, *WORK, "--layouts", "2x1,1x3,2x2", runner=on_two_hosts)
    assert column(result, "n_hosts") == [1, 2, 2] and result["baseline"] == "2x1"
    assert [rank["host"] for rank in result["rows"][0]["ranks"]] == ["n1", "n1"]


def test_a_row_with_other_logits_is_named_after_the_table(tmp_path):
    toy_llama.write(tmp_path / "0")
    damaged = toy_llama.write(tmp_path / "1")
    damaged.tensors["model.layers.0.mlp.down_proj.weight"][7, 9] = 4
    toy_llama.write_safetensors(damaged.folder / "model.safetensors", damaged.tensors, "bfloat16")
    in_own_folder = ("sh", "-c", 'cd "$0/$OMPI_COMM_WORLD_RANK" && exec "$@"', tmp_path)
    command = [*in_own_folder, product.BINARY, *product.words(("bench", ".", *WORK))]
    env = {"XDG_CACHE_HOME": tmp_path / "cache"}
    assert "different model" in launch.run(command, 2, env=env).stderr
    # As if the disk had changed rank 1's copy after its digest was noted.
    first, second = (tmp_path / "cache/trellis-dist/digests").iterdir()
    shutil.copy(first, second)
    done = launch.run(command, 2, env=env)
    assert done.returncode == 1 and "layout 1x2, 1x1x2 differ from those of 1x1" in done.stderr
    hashes = [line.split()[-1] for line in done.stdout.splitlines()[1:4]]
    assert hashes[0] == hashes[1] != hashes[2]


@needs_gnuplot
def test_the_picture_shows_the_model_s_name_as_text(tmp_path):
    name = 'a"; system "touch x"; `touch y` @_{z}'
    toy_llama.write(tmp_path / name)
    product.run("bench", tmp_path / name, *WORK, "--plot", "s.svg", ranks=2, cwd=tmp_path)
    texts = [text.strip() for text in ElementTree.parse(tmp_path / "s.svg").getroot().itertext()]
    assert any(text.startswith(name) for text in texts)
    assert {"1x1", "2x1", "1x2", "1x1x2"} <= set(texts)
    assert {path.name for path in tmp_path.iterdir()} == {name, "s.svg"}


def test_a_plot_that_fails_loses_no_figure(toy, tmp_path):
    gnuplot = tmp_path / "gnuplot"
    gnuplot.write_text('#!/bin/sh\nwhile read -r line; do [ "$line" != END ] || exit 1; done\n')
    gnuplot.chmod(0o755)
    words = product.words(("bench", toy, *WORK, "--json", "--plot", tmp_path / "s.png"))
    done = launch.run([product.BINARY, *words], env={"PATH": tmp_path})
    assert done.returncode == 1 and "gnuplot failed" in done.stderr
    assert column(json.loads(done.stdout), "layout") == ["1x1"]
    assert not (tmp_path / "s.png").exists()


@pytest.mark.parametrize(
    "flags, named",
    [
        (("--layouts", "1x1"), "--scaling"),
        (("--scaling", "--tp", 1), "--layouts"),
        (("--scaling", "--dp", 1), "--dp fixes one"),
        (("--scaling", "--profile"), "--profile"),
        (("--scaling", "--warm-up", 1), "--warm-up"),
        (("--scaling", "--by-position", "c.json"), "--by-position"),
        (("--scaling", "--layouts", "1x1,1x2"), "only 1 rank"),
        (("--scaling", "--plot", "s.pdf"), ".svg"),
        (("--scaling", "--prefill", 100000), "context"),
    ],
)
def test_senseless_flags_are_refused(flags, named):
    assert named in product.refusal("bench", "builtin", *flags)


def test_a_model_that_fits_nowhere_is_refused(tmp_path):
    huge = toy_llama.write_config(
        tmp_path, hidden_size=2**14, intermediate_size=2**18, num_hidden_layers=200
    )
    message = product.refusal("bench", huge, "--load-format", "dummy", *WORK, ranks=2)
    product.assert_names(message, "fits in no layout", "of memory")


def test_a_refused_allocation_is_a_lack_of_memory(tmp_path):
    if b"__asan_init" in product.BINARY.read_bytes():
        pytest.skip("AddressSanitizer cannot start under a limit on addresses")
    big = toy_llama.write_config(tmp_path, hidden_size=2**10, intermediate_size=2**16)
    limited = ("prlimit", f"--as={2**29}", product.BINARY, "bench", big, "--load-format", "dummy")
    done = launch.run([*limited, *WORK, "--threads", 1, "--device", "cpu"])
    product.assert_names(done.stderr, "fits in no layout", "cannot allocate")


def test_a_model_s_name_is_not_taken_for_a_lack_of_memory():
    assert "fits" not in product.refusal("bench", "/no/test of memory", *WORK)
