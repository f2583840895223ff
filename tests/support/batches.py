"""Writes batch files, runs `batch` on them, and reads the results."""

import contextlib
import json
import random
import signal
import subprocess
import time
from pathlib import Path

from support import launch, product, simulated

WORDS = ["the", "a", "rank", "model", "token", "cache", "of", "and", "is", "page", "café"]
TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:"

# With these flags, ENDLESS outlasts any test.
ROOMY = ("--max-model-len", 100_000, "--kv-cache-tokens", 100_000)
ENDLESS = {"max_tokens": 99_000, "ignore_eos": True}

PATIENCE_S = 300  # only against a hang


def request(custom_id, prompt="The model", **fields):
    body = {"model": "m", "prompt": prompt, "max_tokens": 4, "temperature": 0} | fields
    return {"custom_id": custom_id, "method": "POST", "url": "/v1/completions", "body": body}


def chat(custom_id, content, **fields):
    body = {"messages": [{"role": "user", "content": content}], "max_tokens": 4} | fields
    return {"custom_id": custom_id, "method": "POST", "url": "/v1/chat/completions", "body": body}


def mixed(n, max_tokens=24):
    """Greedy, seeded and unseeded requests with logprobs, some of which share a prefix."""
    rng = random.Random(1)
    kinds = [{}, {"temperature": 0.9, "seed": 7, "top_p": 0.95}, {"temperature": 1.1}]
    return [
        request(
            f"r{i}",
            " ".join(WORDS * (i % 4 == 0) + rng.choices(WORDS, k=rng.randint(1, 8))),
            max_tokens=rng.randint(max_tokens // 2, max_tokens),
            logprobs=2,
            ignore_eos=True,
            **kinds[i % 3],
        )
        for i in range(n)
    ]


def read(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def answer_of(line):
    return line["error"] or line["response"]["body"]["choices"]


def answers(path):
    """Each id's choices, or its error. No id may come twice."""
    lines = [line for line in read(path) if line["custom_id"] is not None]
    found = {line["custom_id"]: answer_of(line) for line in lines}
    assert len(found) == len(lines)
    return found


def rank_pids(job):
    """By rank, for a job under mpirun."""
    tasks = Path(f"/proc/{job.pid}/task").iterdir()
    children = [int(pid) for task in tasks for pid in (task / "children").read_text().split()]

    def rank_of(pid):
        variables = Path(f"/proc/{pid}/environ").read_bytes()
        return int(variables.split(b"OMPI_COMM_WORLD_RANK=")[1].split(b"\0")[0])

    return sorted(children, key=rank_of)


class Batch:
    """An input and an output in one folder. A request that is a string is written as it is."""

    def __init__(self, folder, requests, model="builtin"):
        folder.mkdir(exist_ok=True)
        self.model, self.input, self.output = model, folder / "in.jsonl", folder / "out.jsonl"
        self.record = folder / "out.jsonl.settings"
        self.write(requests)

    def write(self, requests):
        lines = [r if isinstance(r, str) else json.dumps(r, ensure_ascii=False) for r in requests]
        self.input.write_bytes("\n".join([*lines, ""]).encode(errors="surrogateescape"))

    def words(self, *flags, device="cpu"):
        files = ["-i", self.input, "-o", self.output]
        return ["batch", self.model, *files, "--device", device, "--threads", 1, *flags]

    def run(self, *flags, device="cpu", **options):
        """The summary."""
        return product.result(*self.words(*flags, device=device), **options)

    def answers(self):
        return answers(self.output)

    def refusal(self, *flags, **options):
        """The message of a refusal that comes before the weights, and leaves the output alone."""
        before = self.output.read_bytes() if self.output.is_file() else None
        done = launch.run([product.BINARY, *self.words(*flags)], **options)
        assert done.returncode == 2 and done.stdout == "", done.stderr
        assert "rank 0 on" not in done.stderr
        assert before == (self.output.read_bytes() if self.output.is_file() else None)
        [message] = [line for line in done.stderr.splitlines() if "trellis-dist: error" in line]
        return message

    def count_lines(self):
        return self.output.read_bytes().count(b"\n") if self.output.exists() else 0

    def wait_for_lines(self, n, *jobs):
        deadline = time.monotonic() + PATIENCE_S
        while any(job.poll() is None for job in jobs) and self.count_lines() < n:
            assert time.monotonic() < deadline
            time.sleep(0.002)

    @contextlib.contextmanager
    def started(self, *flags, ranks=None, device="cpu"):
        line = launch.command_line(
            [product.BINARY, *self.words(*flags, device=device), "--json"], ranks
        )
        env = launch.environment()
        if device == "cuda":
            line = [simulated.WITH_GPUSIM, *line]
            env = launch.environment(
                {"TRELLIS_BUILD_DIR": launch.BUILD, "CUDA_VISIBLE_DEVICES": None}
            )
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(line, env=env, text=True, **pipes) as job:
            try:
                yield job
            finally:
                job.terminate()
                job.send_signal(signal.SIGCONT)
