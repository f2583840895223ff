"""What ranks take from their host, and what happens when one is lost."""

import os
import resource
import subprocess

import pytest
from support import launch, product, toy_llama

ONE_TOKEN = ("--prompt-ids", 1, "--max-tokens", 1)
LLAMA_3_2_1B = {
    "num_hidden_layers": 16,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 64,
    "vocab_size": 128256,
    "max_position_embeddings": 131072,
    "tie_word_embeddings": True,
}


def measure(key, *arguments, ranks=None):
    done, records = product.run_recorded(*arguments, ranks=ranks)
    assert all(record["exit_code"] == 0 for record in records), done.stderr
    return [record[key] for record in records]


def test_each_of_two_ranks_holds_at_most_60_percent_of_the_weights(tmp_path):
    """The whole process counts, MPI included, and int8 makes that overhead weigh the most."""
    toy = toy_llama.write_config(tmp_path, **LLAMA_3_2_1B)
    command = ("generate", toy, *ONE_TOKEN, "--load-format", "dummy", "--quantization", "int8")
    (whole,) = measure("peak_bytes", *command)
    halves = measure("peak_bytes", *command, "--tp", 2, ranks=2)
    print(f"peak bytes: {whole} on one rank, {halves} on two")
    assert whole > 1.23e9 and max(halves) <= 0.6 * whole


def test_each_rank_reads_its_own_share_of_a_pack_in_large_pieces(tmp_path):
    sizes = {"hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 2}
    toy = toy_llama.write_config(tmp_path / "toy", **sizes)
    size = product.result("pack", toy, tmp_path / "pack", "--load-format", "dummy")["bytes"]
    _, idle = product.run_recorded("generate", "builtin", *ONE_TOKEN, ranks=2)
    _, busy = product.run_recorded("generate", tmp_path / "pack", *ONE_TOKEN, ranks=2)
    for before, after in zip(idle, busy, strict=True):
        assert 0.45 * size < after["read_bytes"] - before["read_bytes"] < 0.55 * size
        assert after["read_calls"] - before["read_calls"] < size / 65536


def test_prompt_logits_take_no_more_memory_past_a_step_of_128_rows(tmp_path):
    toy = toy_llama.write_config(tmp_path, vocab_size=128256, hidden_size=16)
    (tmp_path / "tokenizer.json").symlink_to(launch.ROOT / "model" / "builtin" / "tokenizer.json")
    (tmp_path / "text").write_text("the duck ate cake. " * 200)
    command = ("perplexity", toy, "--load-format", "dummy", "--text", tmp_path / "text")
    (short,), (long,) = (
        measure("peak_bytes", *command, "--max-windows", 1, "--context", n) for n in (150, 300)
    )
    assert long - short < 150 * 128256 * 4 / 4


def test_threads_follow_the_cores_that_mpirun_allows():
    def run(*binding):
        line = ["mpirun", *binding, "-x", "LSAN_OPTIONS=detect_leaks=0", "-np", 1, product.BINARY]
        return product.run("generate", "builtin", *ONE_TOKEN, program=line).stderr

    free, bound = run("--bind-to", "none"), run("--bind-to", "core")
    assert "1 thread)" in bound and "--bind-to" not in free
    assert "1 thread)" in free or "add --bind-to none" in bound


def children_s():
    """The processor time of those that have ended."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


@pytest.mark.parametrize(("ranks", "threads"), [(2, 1), (None, 2)])
def test_a_job_that_waits_often_gets_its_share_of_a_busy_core(ranks, threads):
    """In processor time. A yield in each wait would give the other program 20 to 50 times more."""
    one_cpu = ["taskset", "-c", min(os.sched_getaffinity(0))]
    work = ["bench", "builtin", "--prefill", 0, "--decode", 400, "--repeats", 1]
    words = [*one_cpu, product.BINARY, *product.words([*work, "--threads", threads])]
    spin = launch.command_line([*one_cpu, "sh", "-c", "while :; do :; done"])
    before_s = children_s()
    with subprocess.Popen(spin) as busy:
        try:
            done = launch.run(words, ranks)
            job_s = children_s() - before_s
        finally:
            busy.kill()
    assert done.returncode == 0, done.stderr
    busy_s = children_s() - before_s - job_s
    print(f"processor seconds: {job_s} for the job, {busy_s} for the other program")
    assert busy_s < 8 * job_s


def test_a_killed_job_leaves_no_partial_logits(tmp_path):
    try:
        os.close(os.open(tmp_path, os.O_WRONLY | os.O_TMPFILE))
    except OSError:
        pytest.skip("this file system has no unnamed files")
    endless = ["--max-model-len", 20000, "--max-tokens", 20000, "--ignore-eos"]
    command = ["generate", "builtin", "--prompt", "a", *endless, "--logits-out", tmp_path / "out"]
    line = launch.command_line([product.BINARY, *product.words(command)])
    with subprocess.Popen(line, stdout=subprocess.PIPE) as job:
        assert job.stdout.read(1)
        job.kill()
    assert not list(tmp_path.iterdir())
