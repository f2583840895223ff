"""Bad input gets one message, and exit code 2 on every rank."""

import json
import resource
import shutil

import numpy as np
import pytest
from support import launch, product, toy_llama
from support.product import assert_names, refusal

PROMPT = ("--prompt-ids", "1,2,3")
LAST_MATRIX = "model.layers.2.mlp.down_proj.weight"


@pytest.fixture
def toy(tmp_path):
    return toy_llama.write(tmp_path / "toy")


@pytest.fixture(scope="module")
def sound_pack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sound")
    toy = toy_llama.write(folder / "toy", intermediate_size=3000)
    assert product.result("pack", toy, folder / "pack", "--shard-mb", 1)["shards"] >= 3
    return folder / "pack"


@pytest.fixture
def pack(sound_pack, tmp_path):
    return shutil.copytree(sound_pack, tmp_path / "pack")


def edit_json(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))


def refused_by_both(pack, *flags, ranks):
    """The messages of generate and of verify."""
    return refusal("generate", pack, *PROMPT, *flags, ranks=ranks), refusal("verify", pack)


def test_a_truncated_shard(pack):
    shard = pack / "stage-001.bin"
    size = shard.stat().st_size
    shard.write_bytes(shard.read_bytes()[:1024])
    for message in refused_by_both(pack, "--pp", 3, ranks=3):
        assert_names(message, shard, 1024, size, "again")


def test_a_missing_shard(pack):
    (pack / "stage-001.bin").unlink()
    for message in refused_by_both(pack, ranks=2):
        assert_names(message, "stage-001.bin", "again")


def test_a_shard_altered_after_a_good_run(pack):
    """The good run leaves a stamp, which the change must void. Only one rank reads the byte."""
    product.run("generate", pack, *PROMPT, "--max-tokens", 1, ranks=2)
    data = bytearray((pack / "stage-001.bin").read_bytes())
    data[len(data) // 2] ^= 1
    (pack / "stage-001.bin").write_bytes(data)
    for message in refused_by_both(pack, ranks=2):
        assert_names(message, "stage-001.bin", "again")


def test_a_tensor_missing_from_a_pack(pack):
    edit_json(pack / "manifest.json", lambda m: m["tensors"].pop(LAST_MATRIX))
    for message in refused_by_both(pack, "--tp", 2, ranks=4):
        assert_names(message, LAST_MATRIX, pack, "again")


def test_a_pack_range_outside_its_file(pack):
    far = {"offset": 1 << 30}
    edit_json(pack / "manifest.json", lambda m: m["tensors"][LAST_MATRIX]["data"].update(far))
    for message in refused_by_both(pack, ranks=3):
        assert_names(message, "manifest.json", LAST_MATRIX, 1 << 30, "again")


def test_a_truncated_checkpoint(toy):
    path = toy.folder / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-100])
    assert_names(refusal("generate", toy, *PROMPT, ranks=2), path, "lm_head.weight", "again")


def test_an_untied_model_without_its_head(tmp_path):
    toy = toy_llama.write(tmp_path, tie_word_embeddings=True)
    toy_llama.write_config(tmp_path, tie_word_embeddings=False)
    assert_names(refusal("generate", toy, *PROMPT, "--pp", 2, ranks=2), toy, "lm_head.weight")


def test_a_weight_of_nan_that_only_one_rank_reads(toy):
    toy.tensors[LAST_MATRIX][-1, 5] = np.nan
    toy_llama.write_safetensors(toy.folder / "model.safetensors", toy.tensors, "bfloat16")
    assert_names(refusal("generate", toy, *PROMPT, ranks=3).lower(), "rank 2", LAST_MATRIX, "nan")


def test_an_unknown_rope_type(tmp_path):
    toy = toy_llama.write(tmp_path, rope_parameters={"rope_type": "spiral"})
    assert_names(refusal("generate", toy, *PROMPT, ranks=2), "config.json", "spiral")


@pytest.mark.parametrize(
    ("last_layer", "named"),
    [
        ([], ["lacks layer 2", "made for"]),
        ([[1, 0]], ["layer 2", "is 0,", "calibrate"]),
        ([[np.nan, 1]], ["line 14", "NaN", "correct"]),
    ],
)
def test_a_faulty_scale_file(toy, tmp_path, last_layer, named):
    path = toy_llama.write_scales(tmp_path / "scales.json", [[[1, 1], [1, 1], *last_layer]])
    message = refusal("generate", toy, *PROMPT, "--kv-scales", path, "--pp", 3, ranks=3)
    assert_names(message, path, *named)


def test_scales_for_a_cache_that_is_not_fp8(toy, tmp_path):
    path = toy_llama.write_scales(tmp_path / "scales.json", np.ones((1, 3, 2)))
    flags = ("--kv-scales", path, "--kv-cache-dtype", "bf16")
    assert_names(refusal("generate", toy, *PROMPT, *flags), path, "bf16")


@pytest.mark.parametrize("flags", [("--tp", 2), ("--pp", 4), ("--tp", 3, "--pp", 3)])
def test_an_impossible_layout(flags):
    assert_names(refusal("generate", "builtin", *PROMPT, *flags, ranks=3), *flags, "3 ranks")


def test_a_prompt_longer_than_the_context(tmp_path):
    path = tmp_path / "long.txt"
    path.write_text("the duck " * 600)
    n_tokens = len(product.result("tokenize", "builtin", "--prompt-file", path)["ids"])
    message = refusal("generate", "builtin", "--prompt-file", path, "--pp", 2, ranks=4)
    assert_names(message, path, n_tokens, 512, "--max-model-len")


@pytest.mark.parametrize(
    ("changes", "flags", "remedy"),
    [
        ({"hidden_size": 1 << 18, "intermediate_size": 1 << 18}, [], "more hosts"),
        ({"max_position_embeddings": 1 << 26}, ["--max-tokens", 1 << 26], "--max-model-len"),
    ],
)
def test_too_little_memory(tmp_path, changes, flags, remedy):
    toy = toy_llama.write_config(tmp_path, num_hidden_layers=4096, **changes)
    message = refusal("generate", toy, *PROMPT, "--load-format", "dummy", *flags, ranks=2)
    assert_names(message, toy, "TiB", "is free", remedy)


def test_one_rank_with_a_wrong_path(tmp_path):
    for rank in (0, 1, 3):
        toy_llama.write(tmp_path / f"model{rank}")
    message = refusal("generate", tmp_path / "model{rank}", *PROMPT, "--tp", 2, ranks=4)
    assert_names(message, "rank 2", tmp_path / "model2")


def test_copies_of_a_checkpoint_run_unless_they_differ_in_any_weight(tmp_path):
    copies = [toy_llama.write(tmp_path / f"model{rank}") for rank in (0, 1)]
    command = ("generate", tmp_path / "model{rank}", *PROMPT)
    product.run_recorded(*command, ranks=2)
    copies[1].tensors["model.layers.0.mlp.up_proj.weight"][-1, -1] *= 2
    toy_llama.write_safetensors(
        tmp_path / "model1/model.safetensors", copies[1].tensors, "bfloat16"
    )
    assert_names(refusal(*command, ranks=2), "rank 1", "different model")


def test_ranks_with_different_models_or_scales(toy, tmp_path):
    for rank in (0, 1):
        toy_llama.write(tmp_path / f"model{rank}", rope_theta=10000 + rank)
        toy_llama.write_scales(tmp_path / f"scales{rank}", np.full((1, 3, 2), 1.0 + rank))
    message = refusal("generate", tmp_path / "model{rank}", *PROMPT, ranks=2)
    assert_names(message, "rank 1", "different model")
    message = refusal("generate", toy, *PROMPT, "--kv-scales", tmp_path / "scales{rank}", ranks=2)
    assert_names(message, "rank 1", "different scale file")


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["generate", "builtin", "--promt", "a"], ["--promt", "--prompt?"]),
        (["generate", "builtin", "--prompt-ids", "1,512"], ["512", "vocabulary"]),
        (["pack", "builtin", "/dev/null/pack"], ["/dev/null"]),
    ],
)
def test_bad_usage_on_two_ranks(arguments, named):
    assert_names(refusal(*arguments, ranks=2), *named)


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["generate", "builtin"], ["--prompt"]),
        (["generate", "builtin", "--prompt", "a", *PROMPT], ["one prompt"]),
        (["generate", "builtin", "--prompt", "", "--no-bos"], ["empty"]),
        (["generate", "builtin", "--prompt", "caf\udce9"], ["--prompt", "UTF-8"]),
        (["generate", "builtin", "--prompt-file", "/no/such"], ["/no/such"]),
        (["generate", "builtin", *PROMPT, "--logits-out", "/no/such.npy"], ["/no/such.npy"]),
        (["generate", "/no/such", *PROMPT], ["/no/such"]),
        (["generate", "org/absent", *PROMPT], ["org/absent", "HF_HUB_OFFLINE"]),
        (["perplexity", "builtin"], ["--text"]),
        (["perplexity", "builtin", "--text", "/dev/null"], ["too short"]),
        (["perplexity", "builtin", "--text", "/dev/null", "--context", 513], ["513", "512"]),
        (["tokenize", "builtin", "--prompt-ids", 512], ["512"]),
        (["bench", "builtin", "--depth", 1], ["513", "512"]),
        (["bench", "builtin", "--prefill", 0, "--decode", 0], ["nothing to time"]),
        (["plan", "builtin", "--ranks", 6, "--tp", 4], ["--tp 4", "6 ranks"]),
        (["verify", launch.ROOT / "model" / "builtin"], ["not a pack"]),
    ],
)
def test_bad_usage(arguments, named):
    assert_names(refusal(*arguments), *named)


def test_ranks_with_different_commands():
    """The colon makes mpirun start two command lines."""
    first = [product.BINARY, *product.words(["generate", "builtin", *PROMPT])]
    second = ["-x", "LSAN_OPTIONS=detect_leaks=0", "-np", 1, product.BINARY, "plan", "builtin"]
    done = launch.run([*first, ":", *second], ranks=1)
    assert done.returncode == 2 and "different command" in done.stderr


def test_an_output_never_replaces_an_input(tmp_path):
    path = tmp_path / "prompt.txt"
    path.write_text("Once")
    message = refusal("generate", "builtin", "--prompt-file", path, "--logits-out", path)
    assert str(path) in message and path.read_text() == "Once"


def test_text_for_a_model_without_a_tokenizer(toy):
    assert_names(refusal("generate", toy, "--prompt", "a"), toy, "tokenizer.json")


def test_unconnected_slurm_tasks_write_nothing(tmp_path):
    env = {"SLURM_STEP_NUM_TASKS": 2, "SLURM_PROCID": 1}
    message = refusal("generate", "builtin", *PROMPT, "--logits-out", tmp_path / "out", env=env)
    assert "--mpi=pmix" in message and not list(tmp_path.iterdir())
    product.run("generate", "builtin", *PROMPT, "--max-tokens", 1, env={"SLURM_NTASKS": 2})


def test_a_cache_that_overflows_ends_a_pipeline_in_order(toy, tmp_path):
    toy.tensors["model.layers.0.self_attn.v_proj.weight"] *= 2**20
    toy_llama.write_safetensors(toy.folder / "model.safetensors", toy.tensors, "bfloat16")
    flags = ("--kv-cache-dtype", "f16", "--pp", 3, "--max-num-batched-tokens", 1)
    flags += ("--logits-out", tmp_path / "out.npy")
    assert "bf16" in refusal("generate", toy, *PROMPT, *flags, ranks=3, exit_code=1)
    assert list(tmp_path.iterdir()) == [toy.folder]


def test_a_full_disk_keeps_the_earlier_logits(tmp_path):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    path = tmp_path / "out.npy"
    path.write_text("earlier")
    command = ("generate", "builtin", *PROMPT, "--logits-out", path)
    assert_names(refusal(*command, exit_code=1, preexec_fn=limit_files), path)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "earlier"


def test_an_output_may_lie_beside_the_model_s_files_but_not_replace_one(tmp_path):
    toy = toy_llama.write(tmp_path)
    for name in "config.json", "model.safetensors":
        message = refusal("generate", toy, *PROMPT, "--logits-out", tmp_path / name)
        assert_names(message, name, "a file of the model")
    for _ in range(2):
        product.run("generate", toy, *PROMPT, "--logits-out", tmp_path / "logits.npy")
