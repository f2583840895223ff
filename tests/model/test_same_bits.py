"""Logits keep every bit, whatever the ranks, transport, threads, chunks and neighbours."""

import functools
import itertools
import re

import numpy as np
import pytest
from support import product, toy_llama, two_hosts
from support.product import assert_same_bits

# Two or three ranks cut these heads and this MLP at multiples of 64, so gathers may quantise.
ALIGNED = {
    "num_hidden_layers": 2,
    "hidden_size": 64,
    "intermediate_size": 384,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "head_dim": 64,
}
MODELS = {  # config, prompt length
    "ragged": ({"head_dim": 72}, 37),
    "aligned": (ALIGNED, 270),
    "tied f16": ({"torch_dtype": "float16", "tie_word_embeddings": True}, 70),
    # Five ranks outnumber its heads, its layers and the tiles of every matrix.
    "speck": (
        {"num_hidden_layers": 1, "hidden_size": 10, "intermediate_size": 20, "vocab_size": 33}
        | {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 2},
        20,
    ),
}
PRECISIONS = ["16-bit", "16-bit, fp8 KV", "int8", "int8, fp8 KV"]
LAYOUTS = [(2, 1), (3, 1), (5, 1), (1, 2), (1, 3), (1, 5), (2, 2)]
N_GENERATED = 4


class Subject:
    """A model at one precision, and its logits on one rank, with one thread, in one chunk."""

    def __init__(self, folder, model, precision):
        changes, n_prompt = MODELS[model]
        self.toy = toy_llama.write(folder, **changes)
        self.prompt = self.toy.prompt(n_prompt)
        self.kv_flags = []
        if "fp8" in precision:
            counts = (self.toy.config[key] for key in ("num_key_value_heads", "num_hidden_layers"))
            path = toy_llama.write_scales(folder / "scales.json", toy_llama.unlike_scales(*counts))
            self.kv_flags = ["--kv-scales", path]
        self.flags = self.kv_flags + ["--quantization", "int8"] * ("int8" in precision)
        self.alone = self.run("--threads", 1)

    def run(self, *flags, prompt=None, **options):
        flags, prompt = (*self.flags, *flags), prompt or self.prompt
        return product.generate(self.toy, prompt, *flags, max_tokens=N_GENERATED, **options)

    def check(self, *flags, **options):
        """Returns the rank map."""
        found = self.run(*flags, **options)
        assert_same_bits(found["logits"], self.alone["logits"])
        return found["ranks"]


@pytest.fixture(scope="module")
def subject(tmp_path_factory):
    return functools.cache(lambda *key: Subject(tmp_path_factory.mktemp("model"), *key))


def layout_cases():
    """Every precision, layout and transport together. Threads and chunk sizes take turns."""
    cases = itertools.product(enumerate(PRECISIONS), enumerate(LAYOUTS), enumerate(["shm", "mpi"]))
    for (p, precision), (n, (tp, pp)), (t, transport) in cases:
        yield precision, tp, pp, transport, 1 + (p + t) % 2, [512, 13, 5, 16][(p + n + 2 * t) % 4]


@pytest.mark.parametrize("precision, tp, pp, transport, threads, chunk", list(layout_cases()))
def test_every_layout(subject, precision, tp, pp, transport, threads, chunk):
    flags = ("--tp", tp, "--pp", pp, "--transport", transport, "--threads", threads)
    flags += ("--max-num-batched-tokens", chunk)
    ranks = subject("ragged", precision).check(*flags, ranks=tp * pp)
    assert {rank["gathers_over"] for rank in ranks} == {transport if tp > 1 else None}
    assert {rank["sends_over"] for rank in ranks} == {transport if pp > 1 else None, None}
    assert all(f"{threads} thread" in rank["device"] for rank in ranks)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize(("chunk", "threads"), [(1, 2), (7, 1), (17, 3), (256, 2)])
def test_chunks_and_threads_past_a_segment_of_keys(subject, precision, chunk, threads):
    subject("aligned", precision).check("--max-num-batched-tokens", chunk, "--threads", threads)


@pytest.mark.parametrize(
    ("precision", "tp", "pp", "transport", "threads"),
    [
        ("int8", 2, 1, "shm", 2),
        ("int8", 3, 1, "mpi", 1),
        ("int8, fp8 KV", 2, 2, "mpi", 2),
        ("int8, fp8 KV", 3, 1, "shm", 1),
        ("16-bit, fp8 KV", 2, 1, "shm", 1),
    ],
)
def test_cuts_between_groups(subject, precision, tp, pp, transport, threads):
    flags = ("--tp", tp, "--transport", transport, "--threads", threads)
    flags += ("--max-num-batched-tokens", 133)
    ranks = subject("aligned", precision).check(*flags, ranks=tp * pp)
    assert all(rank["mlp_rows"][1] % 64 == 0 for rank in ranks)


@pytest.mark.parametrize("model", ["tied f16", "speck"])
@pytest.mark.parametrize(("precision", "tp", "pp"), [("int8", 5, 1), ("16-bit", 2, 3)])
def test_tied_heads_and_ranks_with_nothing_to_hold(subject, model, precision, tp, pp):
    subject(model, precision).check("--tp", tp, "--max-num-batched-tokens", 9, ranks=tp * pp)


@pytest.mark.parametrize(("tp", "pp"), [(1, 1), (2, 1), (1, 3), (2, 2)])
def test_steps_that_want_no_prompt_logits(subject, tp, pp):
    """Without --logits-out, most chunks have no outputs, and the last layer skips their rows."""
    s = subject("aligned", "int8, fp8 KV")
    flags = ("--prompt-ids", product.id_list(s.prompt), "--max-tokens", N_GENERATED, "--tp", tp)
    flags += ("--max-num-batched-tokens", 50)
    found = product.result("generate", s.toy, *s.flags, *flags, ranks=tp * pp)
    assert (found["ids"], found["logprobs"]) == (s.alone["ids"], s.alone["logprobs"])


@pytest.mark.parametrize(
    ("model", "precision", "tp", "pp", "flags"),
    [
        ("ragged", "16-bit", 1, 1, ["--threads", 2]),
        ("ragged", "16-bit, fp8 KV", 3, 1, ["--max-num-batched-tokens", 29, "--temperature", 1]),
        ("ragged", "int8", 1, 3, ["--max-num-seqs", 5, "--temperature", 0.8, "--top-p", 0.9]),
        ("aligned", "int8, fp8 KV", 2, 2, ["--max-num-seqs", 9, "--max-num-batched-tokens", 64]),
    ],
)
def test_alone_or_among_fifteen_others(subject, model, precision, tp, pp, flags):
    """A limit on sequences makes later ones reuse the pages of earlier ones."""
    s = subject(model, precision)
    prompts = [s.toy.prompt(1 + 7 * seed % 34, seed) for seed in range(1, 16)]
    prompts.insert(10, s.prompt)
    flags = [*flags, "--seed", 5]
    together = product.generate_together(
        s.toy, prompts, *s.flags, *flags, "--tp", tp, max_tokens=N_GENERATED, ranks=tp * pp
    )
    for index in (0, 4, 10, 15):
        assert_same_bits(together[index], s.run(*flags, prompt=prompts[index])["logits"])


@pytest.mark.parametrize(
    ("flags", "round_robin", "gathers_over", "sends_over"),
    [([], True, "shm", {"mpi", None}), (["--tp", 4], False, "mpi", {None})],
)
def test_two_hosts(subject, flags, round_robin, gathers_over, sends_over):
    placement = {"ranks_per_host": (2, 2), "round_robin": round_robin}
    ranks = subject("aligned", "int8, fp8 KV").check(*flags, runner=two_hosts.run, **placement)
    assert sorted(rank["host"] for rank in ranks) == ["n1", "n1", "n2", "n2"]
    assert {rank["gathers_over"] for rank in ranks} == {gathers_over}
    assert {rank["sends_over"] for rank in ranks} == sends_over


@pytest.mark.parametrize("model", ["ragged", "tied f16"])
@pytest.mark.parametrize(("precision", "bits"), [("16-bit", 16), ("int8", 8)])
def test_a_pack_is_its_checkpoint(subject, tmp_path, model, precision, bits):
    s = subject(model, precision)
    product.run("pack", s.toy, tmp_path / "pack", "--bits", bits, "--shard-mb", 1)
    found = product.generate(tmp_path / "pack", s.prompt, max_tokens=N_GENERATED, ranks=3)
    assert_same_bits(found["logits"], s.alone["logits"])


@pytest.mark.parametrize("model", ["ragged", "tied f16"])
@pytest.mark.parametrize("precision", PRECISIONS)
def test_every_instruction_set(subject, model, precision):
    for isa in instruction_sets():
        assert f"({isa}," in subject(model, precision).check("--cpu-isa", isa)[0]["device"]


@functools.cache
def instruction_sets():
    message = product.refusal("generate", "builtin", "--prompt", "a", "--cpu-isa", "none")
    return re.search("use auto, (portable.*)", message)[1].split(", ")


@pytest.mark.parametrize(
    ("name", "n_layers"),
    [
        ("samples/kv-scales-two-rank.json", 48),
        ("samples/kv-scales-llama2-70b.json", 80),
        ("kv-scales/ksana-llama2-7b.json", 32),
        ("kv-scales/ksana-qwen2-0.5b.json", 24),
        ("kv-scales/ksana-qwen2-1.5b.json", 28),
        ("kv-scales/sglang-llama3-8b.json", 32),
        ("kv-scales/sglang-llama3.1-8b-ones.json", 32),
        ("kv-scales/sglang-qwen2-1.5b.json", 28),
    ],
)
def test_published_scale_files_apply_at_any_layout(test_data, tmp_path, name, n_layers):
    heads = {"num_attention_heads": 8, "num_key_value_heads": 4}
    toy = toy_llama.write_config(tmp_path, num_hidden_layers=n_layers, **heads)

    def logits(*flags, **options):
        flags += ("--load-format", "dummy", "--kv-cache-dtype", "fp8")
        return product.generate(toy, toy.prompt(9), *flags, max_tokens=2, **options)["logits"]

    scales = ("--quantization-param-path", test_data / name)
    alone = logits(*scales)
    ones = toy_llama.write_scales(tmp_path / "ones.json", np.ones((1, n_layers, 2)))
    assert (alone == logits("--kv-scales", ones)).all() == name.endswith("ones.json")
    for tp, pp in [(2, 1), (3, 1), (1, 3), (2, 2)] if "samples" in name else [(2, 2)]:
        assert_same_bits(logits(*scales, "--tp", tp, ranks=tp * pp), alone)
