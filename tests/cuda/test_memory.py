"""--gpu-memory-utilization sizes the cache."""

import json
import re

import pytest
from support import product, simulated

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
