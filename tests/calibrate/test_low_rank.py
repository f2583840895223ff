"""calibrate --low-rank-out: its method against NumPy, its widths, its layouts and its refusals."""

import json

import numpy as np
import pytest
from support import low_rank, product
from support import reference_llama as reference
from support.low_rank import WINDOW, calibrate, layers_of

N_WINDOWS, HEAD_DIM, READERS = 24, 10, 3
LAYERS = [{"k_head_ranks": [3, 5, 7], "v_joint_rank": 12}, {}, {"k_head_ranks": [4, 4, 10]}]


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    return low_rank.write_toy(tmp_path_factory.mktemp("toy"))


@pytest.fixture(scope="module")
def windows(toy):
    bos, *ids = product.result("tokenize", toy, "--prompt-file", toy.folder / "text.txt")["ids"]
    return [[bos, *ids[first : first + WINDOW - 1]] for first in range(0, len(ids), WINDOW - 1)]


@pytest.fixture(scope="module")
def made(toy, tmp_path_factory):
    """The profile's path, and the command's result."""
    folder = tmp_path_factory.mktemp("made")
    given = ("--ranks-from", low_rank.write_profile(folder / "given.json", LAYERS))
    return folder / "p.json", calibrate(toy, folder / "p.json", *given, n_windows=N_WINDOWS)


def exact_readers(toy, runs, head):
    """The mean of u u^T over all pairs of positions past the sink, and the sink's attention."""
    frequencies, metric, sink = reference.rope_frequencies(toy.config), 0, []
    for seen in runs:
        low, high = np.split(seen["q"][1:, head * READERS : (head + 1) * READERS], 2, axis=-1)
        gaps = np.arange(1, WINDOW)[:, None] - np.arange(WINDOW)
        turned = (low + 1j * high)[:, :, None] * np.exp(1j * gaps[:, None, :, None] * frequencies)
        u = np.concatenate([turned.real, turned.imag], axis=-1)
        scores = (u * seen["k"][:, head]).sum(-1) / HEAD_DIM**0.5
        p = np.exp(reference.log_softmax(np.where(gaps[:, None] < 0, -np.inf, scores)))
        weighted = (u * np.sqrt(p)[..., None])[:, :, 1:].reshape(-1, HEAD_DIM)
        metric = metric + weighted.T @ weighted
        sink.append(p[..., 0].mean())
    return metric, np.mean(sink)


def output_metric(toy, layer, heads):
    by_head = toy.tensors[f"model.layers.{layer}.self_attn.o_proj.weight"].astype("f8")
    by_head = by_head.reshape(len(by_head), -1, READERS, HEAD_DIM)[:, heads]
    blocks = np.einsum("ohri,ohrj->hij", by_head, by_head)
    return np.einsum("hg,hij->higj", np.eye(len(heads)), blocks).reshape(len(heads) * HEAD_DIM, -1)


def test_the_factors_leave_the_least_weighted_error(toy, windows, made):
    runs = [low_rank.forward(toy, ids)[1] for ids in windows[:N_WINDOWS]]
    units = low_rank.read_factors(made[0])
    assert len(units) == 7
    for (layer, side, begin, end), unit in units.items():
        seen, heads = [run[layer] for run in runs], list(range(begin, end))
        metrics, sinks = zip(*(exact_readers(toy, seen, head) for head in heads), strict=True)
        metric = metrics[0] if side == "k" else output_metric(toy, layer, heads)
        y = np.stack([run[side][:, heads].reshape(WINDOW, -1) for run in seen])
        mean = y[:, 1:].mean(axis=(0, 1))
        rest, first = (y[:, 1:] - mean).reshape(-1, len(mean)), y[:, 0] - mean
        odds = np.mean(sinks) / (1 - np.mean(sinks))
        covariance = rest.T @ rest / len(rest) + odds * first.T @ first / len(first)

        width, n = unit["down"].shape
        root = np.linalg.cholesky(metric).T
        values = np.linalg.eigvalsh(root @ covariance @ root.T)
        miss = root @ (np.eye(n) - unit["up"].T @ unit["down"])
        # The command samples the queries and the keys that this test averages exactly.
        assert np.trace(miss @ covariance @ miss.T) <= 1.03 * values[: n - width].sum() + 1e-6
        np.testing.assert_allclose(unit["mean"], mean, atol=2e-3)
        np.testing.assert_allclose(unit["down"] @ unit["up"].T, np.eye(width), atol=1e-4)
        peaks = np.abs((y - mean) @ unit["down"].T).max(axis=(0, 1))
        assert (peaks <= unit["peaks"]).all() and (unit["peaks"] < 10 * peaks).all()


def test_the_report_is_what_the_factors_do_to_the_text_that_follows(toy, windows, made):
    path, found = made
    units, kl, losses = low_rank.read_factors(path), [], []
    for ids in [*windows[N_WINDOWS : N_WINDOWS + 6], windows[N_WINDOWS + 6][:16]]:
        both = [reference.log_softmax(low_rank.forward(toy, ids[:-1], u)[0]) for u in (None, units)]
        kl += list((np.exp(both[0]) * (both[0] - both[1])).sum(axis=1))
        losses.append([-logprobs[np.arange(len(ids) - 1), ids[1:]] for logprobs in both])
    assert (found["tokens"], found["held_out_tokens"]) == (N_WINDOWS * WINDOW, len(kl))
    assert found["kl"] == pytest.approx(np.mean(kl), rel=0.01) and found["kl"] > 0.01
    want = np.exp(np.concatenate(losses, axis=1).mean(axis=1))
    np.testing.assert_allclose([found["dense_perplexity"], found["perplexity"]], want, rtol=2e-3)
    assert [layer.get("k_head_ranks") for layer in layers_of(path)] == [[3, 5, 7], None, [4, 4, 10]]
    # Two bytes a channel, and an odd width takes one channel more.
    assert found["kv_bytes_per_token"] == 2 * (18 + 12 + 60 + 18 + 30)
    assert found["dense_kv_bytes_per_token"] == 2 * 180


def test_the_baseline_is_an_svd_of_the_weights_at_even_widths(toy, tmp_path):
    calibrate(
        toy, tmp_path / "p.json", "--low-rank-method", "svd", "--keep-k", 0.5, "--keep-v", 0.5
    )
    units = low_rank.read_factors(tmp_path / "p.json")
    assert len(units) == 18
    for (layer, side, head, _), unit in units.items():
        rows = toy.tensors[f"model.layers.{layer}.self_attn.{side}_proj.weight"].astype("f8")
        left = np.linalg.svd(rows[head * HEAD_DIM : (head + 1) * HEAD_DIM])[0][:, :5]
        np.testing.assert_allclose(unit["up"].T @ unit["down"], left @ left.T, atol=1e-5)
        assert not unit["mean"].any()


@pytest.mark.parametrize("family", ["qwen2", "qwen3"])
def test_the_baseline_loses_nothing_of_weights_of_low_rank(tmp_path, family):
    """Neither a bias nor the gains of a key norm may leave the space that it keeps."""
    rng = np.random.default_rng(3)

    def lower_ranks(tensors):
        for layer in range(3):
            at = f"model.layers.{layer}.self_attn"
            for side in "kv":
                rows = tensors[f"{at}.{side}_proj.weight"].reshape(3, HEAD_DIM, -1)
                rows[:, 5:] = rows[:, :5]
            biases = {"q_proj.bias": 90, "k_proj.bias": 30, "v_proj.bias": 30}
            norms = {"q_norm.weight": HEAD_DIM, "k_norm.weight": HEAD_DIM}
            for name, size in (biases if family == "qwen2" else norms).items():
                tensors[f"{at}.{name}"] = rng.uniform(-2, 2, size).astype("<f4")

    names = {"model_type": family, "architectures": [f"{family.title()}ForCausalLM"]}
    toy = low_rank.write_toy(tmp_path / "toy", lower_ranks, **names)
    flags = ("--low-rank-method", "svd", "--keep-k", 0.5, "--keep-v", 0.5, "--latent-dtype", 16)
    found = calibrate(toy, tmp_path / "p.json", *flags)
    assert (found["keep_k"], found["keep_v"]) == (0.5, 0.5) and found["kl"] < 1e-4


def test_a_renamed_profile_keeps_its_factors(toy, tmp_path):
    calibrate(toy, tmp_path / "p.json")
    factors = low_rank.factors_path((tmp_path / "p.json").rename(tmp_path / "kept.json"))
    before = factors.read_bytes()
    flags = ("--text", toy.folder / "text.txt", "--low-rank-out", tmp_path / "p.json")
    product.assert_names(product.refusal("calibrate", toy, *flags), factors, "remove it")
    assert factors.read_bytes() == before


def test_the_factors_may_not_replace_the_scales_that_are_read(toy, tmp_path):
    profile, text = tmp_path / "p.json", ("--text", toy.folder / "text.txt", "--max-tokens", 100)
    profile.write_text("{}")  # with an old profile there, its factors may otherwise be replaced
    scales = tmp_path / "p.factors.safetensors"
    product.run("calibrate", toy, *text, "--kv-scales-out", scales)
    before = scales.read_bytes()
    flags = ("--kv-scales", scales, "--low-rank-out", profile)
    said = product.refusal("calibrate", toy, *text, *flags)
    product.assert_names(said, scales, "the factors would replace")
    assert scales.read_bytes() == before and profile.read_text() == "{}"


def test_width_goes_to_the_layers_that_the_output_feels(tmp_path):
    def mute_layer_1(tensors):
        tensors["model.layers.1.self_attn.o_proj.weight"] *= 2.0**-10

    toy = low_rank.write_toy(tmp_path / "toy", mute_layer_1)
    found = calibrate(toy, tmp_path / "p.json", "--keep-k", 0.74, "--keep-v", 0.5)
    first, muted, last = layers_of(tmp_path / "p.json")
    assert muted["k_head_ranks"] == muted["v_group_ranks"] == [2, 2, 2]
    assert "k_head_ranks" not in first and "k_head_ranks" not in last
    assert found["keep_k"] == pytest.approx(66 / 90) and 43 / 90 < found["keep_v"] <= 0.5


@pytest.mark.parametrize(
    "flags, layouts",
    [
        (("--keep-v", 0.6), [(2, "--tp", 2), (4, "--tp", 2), (4, "--pp", 4)]),
        (("--keep-v", 0.5, "--v-group-heads", 3, "--quantization", "int8"), [(3, "--tp", 3)]),
    ],
)
def test_every_layout_writes_the_same_files(toy, tmp_path, flags, layouts):
    def outcome(*more, ranks=None):
        found = calibrate(toy, tmp_path / "p.json", *flags, *more, ranks=ranks) | {"tp": None}
        return found, [path.read_bytes() for path in sorted(tmp_path.iterdir())]

    want = outcome()
    assert outcome("--max-num-batched-tokens", 7, "--threads", 2) == want
    for ranks, *layout in layouts:
        assert outcome(*layout, ranks=ranks) == want


def test_ranks_without_heads_and_sliding_windows_calibrate_alike(tmp_path):
    shape = {"num_attention_heads": 2, "num_key_value_heads": 1, "sliding_window": 9}
    family = {"model_type": "mistral", "architectures": ["MistralForCausalLM"]}
    toy = low_rank.write_toy(tmp_path / "toy", **shape, **family)
    for name, ranks in [("one", None), ("three", 3)]:
        calibrate(toy, tmp_path / f"{name}.json", "--keep-v", 0.5, ranks=ranks)
    one, three = (low_rank.factors_path(tmp_path / f"{name}.json") for name in ("one", "three"))
    assert one.read_bytes() == three.read_bytes()


def test_scales_made_alongside_are_those_made_alone(toy, tmp_path):
    both, alone = tmp_path / "both.json", tmp_path / "alone.json"
    flags = ("calibrate", toy, "--text", toy.folder / "text.txt", "--max-tokens", 100)
    product.run(*flags, "--kv-scales-out", alone)
    done = product.run(*flags, "--kv-scales-out", both, "--low-rank-out", tmp_path / "p.json")
    assert json.loads(both.read_text()) == json.loads(alone.read_text())
    product.assert_names(done.stdout, "dense parts in fp8", "bytes per token", "KL", "perplexity")
    assert "few to calibrate on" in done.stderr and "saturated" not in done.stderr


def test_a_profile_holds_names_and_none_of_the_users_paths(toy, made):
    text = made[0].read_text()
    profile = json.loads(text)
    assert profile["base_model"] == toy.folder.name and "/" not in text
    assert profile["calibration"]["dataset"] == "text.txt"


def test_the_default_keeps_three_quarters_of_the_keys(toy, tmp_path):
    assert 0.7 < calibrate(toy, tmp_path / "p.json")["keep_k"] <= 0.75


def test_keeping_everything_changes_nothing(toy, tmp_path):
    found = calibrate(toy, tmp_path / "p.json", "--keep-k", 1)
    assert layers_of(tmp_path / "p.json") == [{"layer_idx": index} for index in range(3)]
    assert found["kl"] < 1e-12 and found["perplexity"] == found["dense_perplexity"]


def test_mistakes_are_refused_and_write_nothing(toy, made, tmp_path):
    text, out = ("--text", toy.folder / "text.txt"), ("--low-rank-out", tmp_path / "p.json")
    (toy.folder / "short.txt").write_text("a")
    for flags, named in [
        (out, "--text"),
        ((*out, "--text", toy.folder / "short.txt"), "too short"),
        ((*text, "--keep-k", 0.5), "--low-rank-out"),
        ((*text, *out, "--keep-v", 0.5, "--v-group-heads", 2), "3 KV heads"),
        ((*text, *out, "--ranks-from", made[0], "--keep-k", 0.5), "drop --keep-k"),
        ((*text, *out, "--ranks-from", made[0], "--kv-profile", "other"), '"given"'),
        ((*text, *out, "--kv-scales-format", "single"), "--kv-scales-out"),
        ((*text, *out, "--kv-low-rank", made[0]), "--ranks-from"),
        ((*text, *out, "--load-format", "dummy"), "need no factors"),
        ((*text, *out, "--kv-scales-out", out[1]), "different names"),
        ((*text, *out, "--kv-scales", tmp_path / "none.json"), "none.json"),
        ((*text, "--low-rank-out", tmp_path / "no/such.json"), "no/such.json"),
    ]:
        product.assert_names(product.refusal("calibrate", toy, *flags), named)
    assert "too short" in product.refusal(
        "calibrate", toy, *out, "--text", toy.folder / "short.txt", ranks=2
    )
    assert not list(tmp_path.iterdir())
