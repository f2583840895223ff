"""A small model for the mock hub, and a client that fetches it through probe_hub."""

import json
import random
from pathlib import Path

from support import launch
from support.mock_hub import file_hash

PROBE = launch.BUILD / "tests" / "shard_hub_probe_hub"
NAME = "org/tiny"
WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
CONFIG = {"config.json": b'{"model_type": "llama"}', "generation_config.json": b"{}"}
TOKENIZER = {
    "tokenizer.json": b'{"model": {}}',
    "tokenizer_config.json": b"{}",  # one blob with generation_config.json
    "tokenizer.model": b"pieces",
    "chat_template.jinja": b"",
}
MODEL = {**CONFIG, **TOKENIZER, WEIGHTS: random.Random(1).randbytes(1_500_000)}
UNWANTED = {
    name: name.encode()
    for name in ["pytorch_model.bin", "onnx/a.onnx", "consolidated.safetensors", "original/a.model"]
}
WEIGHTS_HASH = file_hash(WEIGHTS, MODEL[WEIGHTS])
TOKEN = "hf_sesame"
BUSY = (503, {"Retry-After": 0})  # which keeps the waits between attempts short


class Client:
    def __init__(self, hub, home):
        self.hub, self.home = hub, home
        self.cache = home / "hub" / "models--org--tiny"
        self.blob = self.cache / "blobs" / WEIGHTS_HASH
        self.partial = self.blob.with_suffix(".incomplete")

    def run(self, name=NAME, needs="ctw", preexec_fn=None, **env):
        env = {**self.hub.environment(self.home), **env}
        run = launch.run([PROBE, name, needs], env=env, preexec_fn=preexec_fn, timeout=120)
        assert TOKEN not in run.stdout + run.stderr
        self.log = run.stderr
        return run

    def fetch(self, *arguments, **env):
        """The files of the snapshot, by name."""
        run = self.run(*arguments, **env)
        assert run.returncode == 0, run.stderr
        self.folder = Path(run.stdout.strip())
        files = [path for path in self.folder.rglob("*") if path.is_file()]
        return {str(path.relative_to(self.folder)): path.read_bytes() for path in files}

    def refusal(self, *arguments, exit_code=2, **env):
        run = self.run(*arguments, **env)
        assert run.returncode == exit_code, run.stderr
        return run.stderr

    def fetch_beyond_config(self, *arguments, **env):
        return {
            name: data for name, data in self.fetch(*arguments, **env).items() if name not in CONFIG
        }

    def leave_partial(self, data):
        self.partial.parent.mkdir(parents=True)
        self.partial.write_bytes(data)

    def ranges(self):
        """The Range header of each download of the weights."""
        downloads = [r for r in self.hub.requests if r.at_store and r.file == WEIGHTS]
        return [request.headers.get("Range") for request in downloads]


def index_of(*shards):
    return json.dumps({"weight_map": {f"t{i}": name for i, name in enumerate(shards)}}).encode()
