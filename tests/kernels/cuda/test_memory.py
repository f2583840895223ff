"""--gpu-memory-utilization sizes the cache, and plan knows what a job allocates."""

import json
import re
import shutil

import pytest
from support import batches, drafting, launch, low_rank, product, simulated, toy_dit, toy_llama

GPU_MIB = 1024
UNITS = {"KiB": 2**-10, "MiB": 1}


def run(*arguments, mib, exit_code=0, ranks=None):
    """Allows the job so many MiB of one GPU."""
    flags = ["--device", "cuda", "--gpu-memory-utilization", mib / GPU_MIB, "--json"]
    env = {"GPUSIM_DEVICES": 1, "GPUSIM_MEMORY_MB": GPU_MIB}
    done = simulated.run([product.BINARY, *arguments, *flags], ranks=ranks, env=env)
    assert done.returncode == exit_code, done.stderr
    return done


def refusal(*arguments, **options):
    (message,) = simulated.logged(run(*arguments, exit_code=2, **options), "error")
    return message


def mib_after(words, message):
    number, unit = re.search(rf"{words} ([\d.]+) (\w+)", message).groups()
    return float(number) * UNITS[unit]


@pytest.mark.parametrize("ranks, share", [(None, 0.5), (2, 0.25)])
def test_too_little_for_one_sequence_names_the_flag(ranks, share):
    message = refusal("generate", "builtin", "--prompt-ids", 0, mib=0.5, ranks=ranks)
    assert "raise --gpu-memory-utilization" in message
    assert mib_after("and", message) == share


def test_perplexity_runs_fewer_windows_at_once_with_the_same_result(tmp_path):
    text = tmp_path / "text.txt"
    text.write_text("The ferry left at dawn, and the old keeper watched it go. " * 20)
    command = ["perplexity", "builtin", "--text", text, "--context", 3, "--max-windows", 12]
    command += ["--max-num-batched-tokens", 8]
    roomy = run(*command, mib=GPU_MIB)
    assert "fewer sequences" not in roomy.stderr

    # A window takes one page of 15 KiB. Sizes are printed to a tenth of a MiB, so the room is
    # somewhere from 0 to 0.1 MiB above the least that will do.
    tight = run(*command, mib=mib_after("needs", refusal(*command, mib=0.01)) + 0.05)
    assert re.search(r"room to cache \d+ of 192 tokens, so fewer sequences", tight.stderr)
    assert json.loads(tight.stdout) == json.loads(roomy.stdout)


def test_bench_is_refused_unless_all_its_sequences_fit():
    command = ["bench", "builtin", "--prefill", 0, "--decode", 512, "--max-num-batched-tokens", 8]
    for_one = mib_after("needs", refusal(*command, mib=0.01))
    message = refusal(*command, "--seqs", 8, mib=for_one + 1)
    assert mib_after("KV cache", message) == pytest.approx(8 * 512 * 960 / 2**20, abs=0.06)


def allocated(done):
    return [rank["allocated_bytes"] for rank in json.loads(done.stdout)["ranks"]]


# At the whole of the GPU, the simulator itself refuses a job that overruns.
@pytest.mark.parametrize("ranks, mib", [(None, 64), (2, 64), (None, GPU_MIB)])
def test_scratch_that_outweighs_the_cache_stays_within_the_share(tmp_path, ranks, mib):
    """A page takes 1 KiB of cache, and 4.5 KiB of scratch when its sequences may share it."""
    heads = {"num_attention_heads": 64, "num_key_value_heads": 1, "head_dim": 16}
    toy = toy_llama.write(tmp_path / "toy", num_hidden_layers=1, vocab_size=512, **heads)
    shutil.copy(launch.ROOT / "model/builtin/tokenizer.json", toy.folder)
    batch = batches.Batch(tmp_path, [batches.request("one", [3, 4], max_tokens=2)], toy)
    limits = ["--max-model-len", 65536, "--max-num-seqs", 256, "--max-num-batched-tokens", 256]
    done = run(*batch.words(*limits, device="cuda"), mib=mib, ranks=ranks)
    assert batch.answers()["one"][0]["finish_reason"] == "length"
    assert "room to cache" in done.stderr
    assert 0.95 * mib * 2**20 < sum(allocated(done)) <= mib * 2**20


def test_stages_with_other_kinds_of_layer_agree_on_how_to_divide_memory(tmp_path):
    """The first stage has only windowed layers, and the second has the one full layer."""
    model = drafting.write_windowed(tmp_path / "model", window=1024, full_layers=(4,))
    batch = batches.Batch(tmp_path, [batches.request("one", [3, 4], max_tokens=2)], model)
    limits = ["--max-model-len", 16384, "--max-num-batched-tokens", 64, "--pp", 2]
    done = run(*batch.words(*limits, device="cuda"), mib=128, ranks=2)
    assert batch.answers()["one"][0]["finish_reason"] == "length"
    found = re.search(r"holds (\d+) tokens, and (\d+) in those layers", done.stderr)
    n_full, n_window = map(int, found.groups())
    assert n_window / n_full == pytest.approx(0.2 + 0.8 * 1040 / 16384, rel=0.01)
    assert 0.95 * 64 * 2**20 < max(allocated(done)) <= 64 * 2**20


EXPERTS = {"model_type": "mixtral", "architectures": ["MixtralForCausalLM"]}
EXPERTS |= {"num_local_experts": 4, "num_experts_per_tok": 2}


def assert_covers(planned, taken, margin):
    for plan_bytes, job_bytes in zip(planned, taken, strict=True):
        assert job_bytes <= plan_bytes < (1 + margin) * job_bytes


def compare_with_plan(model, device, layout, *flags):
    """A CPU's plan also counts the transports' boxes, which are not the back end's."""
    flags = [*flags, "--tp", layout[0], "--pp", layout[1], "--threads", 2]
    flags += ["--max-num-seqs", 3, "--max-model-len", 40]
    work = ["--prefill", 0, "--decode", 1, "--depth", 39, "--seqs", 3, "--repeats", 1]
    ranks = layout[0] * layout[1]
    options = {"ranks": ranks, "device": device, "runner": simulated.run}
    job = product.run("bench", model, *flags, *work, "--json", **options)
    plan = product.result("plan", model, *flags, "--device", device)
    planned = [rank["memory_bytes"] for rank in plan["ranks"]]
    assert_covers(planned, allocated(job), 0.5 if device == "cpu" and ranks > 1 else 0.04)


@pytest.mark.parametrize("device", ["cuda", "cpu"])
@pytest.mark.parametrize("layout", [(1, 1), (2, 2)])
@pytest.mark.parametrize("changes", [{"attention_bias": True}, EXPERTS], ids=["biases", "experts"])
def test_plan_covers_what_each_rank_allocates(tmp_path, device, layout, changes):
    toy = toy_llama.write_config(tmp_path, **changes)
    compare_with_plan(toy, device, layout, "--load-format", "dummy", "--quantization", "int8")


@pytest.mark.parametrize("device", ["cuda", "cpu"])
def test_plan_covers_a_low_rank_cache(tmp_path, device):
    toy = low_rank.write_toy(tmp_path / "toy")
    low_rank.calibrate(toy, tmp_path / "profile.json", "--keep-v", 0.5)
    compare_with_plan(toy, device, (1, 1), "--kv-low-rank", tmp_path / "profile.json")


def test_a_dit_is_refused_just_below_what_it_allocates(tmp_path):
    sizes = toy_dit.Sizes(dim=144, blocks=2, ffn_dim=72, tokens=33, latent_dim=20, cond_dim=40)
    words = toy_dit.write(tmp_path, sizes, n_heads=2).words(tmp_path / "out.npy", "--steps", 2)
    (taken,) = allocated(run(*words, mib=GPU_MIB))
    assert "raise --gpu-memory-utilization" in refusal(*words, mib=(taken - 1) / 2**20)
    assert allocated(run(*words, mib=1.01 * taken / 2**20)) == [taken]
