"""The command line of scripts/synthetic_dit.py. tests/shard reads the packs that it writes."""

import hashlib
import json
import sys

from support.launch import ROOT, run

SCRIPT = [sys.executable, ROOT / "scripts/synthetic_dit.py"]
SIZES = ["--dim", 24, "--blocks", 11, "--ffn-dim", 40, "--tokens", 5, "--cond-dim", 8]


def test_it_writes_the_shards_that_it_lists_and_replaces_nothing(tmp_path):
    assert run([*SCRIPT, tmp_path, *SIZES, "--shard-bytes", 100_000]).returncode == 0
    again = run([*SCRIPT, tmp_path, *SIZES, "--seed", 1])
    assert again.returncode == 2 and "in the way" in again.stderr
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    assert manifest["tensors"]["blocks.10.mlp.w1.weight"]["shape"] == [40, 24]
    assert len(manifest["shards"]) > 1
    for shard in manifest["shards"]:
        content = (tmp_path / shard["file"]).read_bytes()
        assert len(content) == shard["bytes"] <= 100_000
        assert hashlib.sha256(content).hexdigest() == shard["sha256"]


def test_an_unknown_layout_is_refused(tmp_path):
    done = run([*SCRIPT, tmp_path / "p", *SIZES, "--layout", "Z-S1-signed"])
    assert done.returncode == 2 and "Z-S1-signed" in done.stderr
    assert not (tmp_path / "p").exists()
