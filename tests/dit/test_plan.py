"""plan says what each rank of a DiT holds, and a rank opens no other shard."""

import json
import shutil

import numpy as np
import pytest
from support import product, toy_dit
from support.toy_dit import Sizes, synthetic_dit


def shards_of(manifest, blocks):
    """Those of these blocks, or with None those of the tensors outside the blocks."""
    return {
        manifest["shards"][entry[blob]["shard"]]["file"]
        for name, entry in manifest["tensors"].items()
        if (int(name.split(".")[1]) if name.startswith("blocks.") else None) in blocks
        for blob in ("data", "scales")
        if blob in entry
    }


@pytest.fixture(params=["synthetic", "sample"])
def full_size(request, tmp_path):
    """A manifest with no shards."""
    if request.param == "sample":
        return request.getfixturevalue("test_data") / "samples" / "lito-dit-manifest.json"
    manifest = synthetic_dit.plan_manifest(Sizes())
    for shard in manifest["shards"]:
        shard["sha256"] = "0" * 64
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    return tmp_path / "manifest.json"


def test_stages_list_their_blocks_shards_and_bytes(full_size):
    manifest = json.loads(full_size.read_text())
    ranks = product.result("plan", full_size, "--ranks", 3, "--pp", 3)["ranks"]
    assert [rank["layers"] for rank in ranks] == [[18, 28], [0, 9], [9, 18]]
    for rank in ranks:
        blocks = range(*rank["layers"])
        needed, listed = shards_of(manifest, blocks), set(rank["shards"])
        assert needed <= listed <= needed | shards_of(manifest, [None])
        assert 0 < rank["weight_bytes"] - len(blocks) * 21_233_664 * 33 / 32 < 65e6
    text = product.run("plan", full_size, "--pp", 3).stdout
    product.assert_names(text, "layers 18-27", "stage-010.bin", "MiB")


def test_the_default_splits_passes_and_then_tokens(full_size):
    plans = {n: product.result("plan", full_size, "--ranks", n) for n in (2, 3, 4)}
    shares = {n: [(r["passes"], r["tokens"]) for r in plan["ranks"]] for n, plan in plans.items()}
    both = ["conditional", "unconditional"]
    assert shares[2] == [([name], [0, 8192]) for name in both]
    assert shares[3] == [(both, [0, 2736]), (both, [2736, 5472]), (both, [5472, 8192])]
    assert shares[4] == [([name], half) for name in both for half in ([0, 4096], [4096, 8192])]
    assert all(670e6 < rank["memory_bytes"] < 2e9 for rank in plans[2]["ranks"])
    assert not product.result("plan", full_size, "--ranks", 2, "--rank-memory-gib", 1)["fits"]


def test_flags_of_the_other_kind_of_model_are_refused(full_size):
    assert "DiT" in product.refusal("plan", full_size, "--kv-cache-dtype", "fp8")
    assert "DiT" in product.refusal("plan", "builtin", "--heads", 4)


def test_a_model_too_large_for_memory_is_refused_before_any_shard_is_opened(tmp_path):
    toy = toy_dit.write(tmp_path, n_cond=2)
    sizes = Sizes(dim=4096, blocks=1000, ffn_dim=65536, tokens=16, cond_dim=40)
    manifest = synthetic_dit.plan_manifest(sizes, 2**36)
    for shard in manifest["shards"]:
        shard["sha256"] = "0" * 64
    toy.path, toy.n_heads = tmp_path / "manifest.json", 32
    toy.path.write_text(json.dumps(manifest))
    message = product.refusal(*toy.words(tmp_path / "out.npy", "--layout", "B-S2-signed"))
    product.assert_names(message, "of memory on each rank", "--pp")


def test_each_stage_runs_with_only_the_shards_of_its_plan(tmp_path):
    sizes = Sizes(dim=256, blocks=3, ffn_dim=256, tokens=20, cond_dim=40)
    toy = toy_dit.write(tmp_path, n_cond=5)
    toy.path, toy.n_heads = tmp_path / "pack", 4
    manifest = synthetic_dit.write_pack(toy.path, sizes, "D-S3-offset", shard_bytes=400_000)
    want = toy.denoise("--steps", 2, "--layout", "D-S3-offset")["latent"]

    planned = product.result("plan", toy.path, "--pp", 3, "--heads", 4)["ranks"]
    for rank in planned:
        assert len(rank["shards"]) < len(manifest["shards"]) - 1
        (tmp_path / str(rank["rank"])).mkdir()
        for name in ["manifest.json", *rank["shards"]]:
            shutil.copy(toy.path / name, tmp_path / str(rank["rank"]))
    toy.path = tmp_path / "{rank}"
    words = toy.words(tmp_path / "latent.npy", "--steps", 2, "--pp", 3, "--json")
    done, records = product.run_recorded(*words, ranks=3)
    assert [record["exit_code"] for record in records] == [0] * 3, done.stderr
    assert [r["shards"] for r in json.loads(done.stdout)["ranks"]] == [r["shards"] for r in planned]
    product.assert_same_bits(np.load(tmp_path / "latent.npy"), want)


def test_ranks_that_share_the_hashing_refuse_an_altered_shard(tmp_path):
    toy = toy_dit.write(tmp_path)
    toy.path = tmp_path / "pack"
    synthetic_dit.write_pack(toy.path, toy_dit.ODD, shard_bytes=400_000)
    shard = toy.path / "stage-001.bin"
    shard.write_bytes(bytes([shard.read_bytes()[0] ^ 1]) + shard.read_bytes()[1:])
    words = toy.words(tmp_path / "latent.npy", "--layout", synthetic_dit.DEFAULT_LAYOUT)
    product.assert_names(product.refusal(*words, ranks=2), "rank 1", shard.name)
