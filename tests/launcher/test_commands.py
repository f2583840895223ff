"""What each command prints, as scripts and people rely on it."""

import json
import re
import shutil
import subprocess

import numpy as np
import pytest
from support import launch, product, reference_llama, toy_llama
from support.chats import BUILTIN
from support.mock_hub import MockHub
from support.product import assert_names

STORY = ("generate", "builtin", "--prompt", "Once upon a time")


@pytest.fixture(scope="module")
def story():
    return product.result(*STORY, "--max-tokens", 30)


def test_the_bare_command_shows_the_ranks_and_a_story(story):
    out = product.run("--device", "cpu", ranks=2).stdout
    assert re.findall(r"^rank (\d) .* heads (\S+), KV heads (\S+),", out, re.M) == [
        ("0", "0-4", "0-1"),
        ("1", "5-8", "1-2"),
    ]
    assert_names(out, "Once upon a time" + story["text"], "--help")


def test_generate_reports_a_logprob_for_each_id(story):
    assert story["prompt_ids"] == product.result("tokenize", *STORY[1:])["ids"]
    assert len(story["ids"]) == 30 and story["finish_reason"] == "length"
    assert story["text"].startswith(", there was a ")
    logits = product.generate("builtin", story["prompt_ids"], max_tokens=30)["logits"]
    assert logits.dtype == "<f4" and logits.shape == (len(story["prompt_ids"]) + 29, 512)
    rows = reference_llama.log_softmax(logits[-30:].astype("f8"))
    assert story["logprobs"] == pytest.approx(rows[range(30), story["ids"]], abs=1e-6)


def test_text_goes_to_standard_output_once(story):
    assert product.run(*STORY, "--max-tokens=30", ranks=3).stdout == story["text"] + "\n"
    done = product.run(*STORY, "--max-tokens=30", "--echo", "--quiet")
    assert (done.stdout, done.stderr) == (f"Once upon a time{story['text']}\n", "")


def test_only_rank_0_reads_standard_input(story):
    flags = ("--prompt-file", "-", "--max-tokens", 30)
    found = product.result("generate", "builtin", *flags, stdin="Once upon a time", ranks=2)
    assert found["ids"] == story["ids"]


def test_a_stop_string_may_span_tokens_and_is_never_shown(story):
    stop = story["text"][10:24]
    flags = ("--stop", "never said", "--stop", stop)
    found = product.result(*STORY, *flags)
    assert (found["text"], found["finish_reason"]) == (story["text"][:10], "stop")
    assert product.run(*STORY, *flags).stdout == story["text"][:10] + "\n"
    held = product.run(*STORY, "--max-tokens", 30, "--stop", story["text"][-3:] + "\a")
    assert held.stdout == story["text"] + "\n"


def test_a_story_ends_at_its_stop_id_unless_that_is_ignored():
    ended = product.result(*STORY, "--max-tokens", 300)
    assert ended["finish_reason"] == "stop" and ended["ids"][-1] == 1 and "<" not in ended["text"]
    longer = product.result(*STORY, "--max-tokens", 300, "--ignore-eos")
    assert len(longer["ids"]) == 300 and longer["ids"][: len(ended["ids"])] == ended["ids"]


@pytest.mark.parametrize(
    ("n_prompt", "asked", "given"), [(3, 0, 0), (3, 2**31 - 1, 13), (15, 9, 1), (16, 9, 1)]
)
def test_the_context_bounds_the_text(n_prompt, asked, given):
    found = product.generate("builtin", [7] * n_prompt, "--max-model-len", 16, max_tokens=asked)
    assert len(found["ids"]) == given and found["finish_reason"] == "length"
    assert len(found["logits"]) == n_prompt + max(given - 1, 0)


def test_sampling_follows_the_seed_and_the_model_s_settings(tmp_path, story):
    def ids(model, *flags):
        return product.result("generate", model, *STORY[2:], "--max-tokens", 30, *flags)["ids"]

    hot = ids("builtin", "--temperature", 2, "--top-k", 20)
    assert story["ids"] != hot != ids("builtin", "--temperature", 2, "--top-k", 20, "--seed", 1)
    model = shutil.copytree(BUILTIN, tmp_path / "model")
    (model / "generation_config.json").write_text('{"do_sample":true,"temperature":2,"top_k":20}')
    assert ids(model) == hot
    assert ids(model, "--temperature", 0) == ids(model, "--top-p", 0.001) == story["ids"]


def test_broken_characters_and_ids_past_the_tokenizer_give_valid_json(tmp_path):
    """Random weights emit stray bytes, and many models pad their vocabulary."""
    toy = toy_llama.write(tmp_path, vocab_size=700)
    shutil.copy(BUILTIN / "tokenizer.json", tmp_path)
    command = ("generate", toy, "--prompt", "\u6b6a", "--temperature", 5, "--ignore-eos")
    found = product.result(*command)
    assert max(found["ids"]) >= 512 and "\ufffd" in found["text"]
    line = launch.command_line([product.BINARY, *product.words(command), "--quiet"])
    raw = subprocess.check_output(line)
    assert raw.decode() == found["text"] + "\n"


def test_a_model_without_a_tokenizer_prints_ids(tmp_path):
    command = ("generate", toy_llama.write(tmp_path), "--prompt-ids", "1,2", "--max-tokens", 3)
    assert product.run(*command).stdout == product.id_list(product.result(*command)["ids"]) + "\n"


def test_the_log_names_the_source_of_the_scales(tmp_path):
    def run(*flags):
        done = product.run(*STORY, "--max-tokens", 5, "--json", *flags)
        return done.stderr, json.loads(done.stdout)["logprobs"]

    unlike = np.linspace(0.9, 1, 20).reshape(2, 5, 2)
    paths = [toy_llama.write_scales(tmp_path / f"{x}", x * unlike) for x in (0.05, 1e3)]
    (log, fine), (_, coarse) = (run("--kv-scales", path) for path in paths)
    assert_names(log, paths[0], "2 ranks", "do not map onto 3 KV heads")
    assert fine != coarse


def test_tokenize_needs_only_a_tokenizer(tmp_path):
    shutil.copy(BUILTIN / "tokenizer.json", tmp_path)
    text = 'a "duck"\\\n\u6b6a'
    found = product.result("tokenize", tmp_path, "--prompt", text, "--no-bos")
    assert found["text"] == text
    listed = product.run("tokenize", tmp_path, "--prompt", text).stdout
    assert listed == product.id_list([0, *found["ids"]]) + "\n"
    decoded = product.run("tokenize", tmp_path, "--prompt-ids", product.id_list(found["ids"]))
    assert decoded.stdout == text + "\n"


def test_a_pack_is_written_once_verified_and_run(tmp_path):
    pack = tmp_path / 'a "pack"'
    written = product.result("pack", "builtin", pack, ranks=2)
    assert product.result("verify", pack) == written and written["pack"] == str(pack)
    assert "--overwrite" in product.refusal("pack", "builtin", pack)
    assert "int8" in product.refusal("pack", pack, tmp_path / "wide", "--bits", 16)
    from_pack = product.result("generate", pack / "manifest.json", *STORY[2:])
    assert from_pack["logprobs"] == product.result(*STORY, "--quantization", "int8")["logprobs"]


def test_plan_foretells_a_run_from_a_manifest_alone(tmp_path):
    product.run("pack", "builtin", tmp_path / "pack")
    flags = ("--pp", 2, "--kv-cache-dtype", "fp8")
    ran = product.generate(tmp_path / "pack", [1], *flags, ranks=4)["ranks"]
    for shard in tmp_path.glob("pack/*.bin"):
        shard.unlink()
    planned = product.result("plan", tmp_path / "pack", "--ranks", 4, *flags)["ranks"]
    keys = ["rank", "layers", "q_heads", "kv_heads", "shards", "weight_bytes", "kv_bytes_per_token"]
    assert [[r[key] for key in keys] for r in planned] == [[r[key] for key in keys] for r in ran]
    last = planned[1]
    assert (last["q_heads"], last["kv_heads"], last["layers"][1]) == ([5, 9], [1, 3], 5)
    assert last["kv_bytes_per_token"] == (5 - last["layers"][0]) * 2 * 2 * (16 + 1)
    assert last["shards"] == ["stage-000.bin"]


def test_plan_says_whether_a_config_fits(tmp_path):
    sizes = {"hidden_size": 4096, "intermediate_size": 16384, "num_hidden_layers": 10}
    toy = toy_llama.write_config(tmp_path, **sizes)  # 3.8 GiB in bf16
    command = ("plan", toy, "--rank-memory-gib", 2.5)
    assert "does not fit" in product.run(*command, "--ranks", 1).stdout
    assert product.result(*command, "--ranks", 2)["fits"]
    assert product.result(*command, "--ranks", 1, "--quantization", "int8")["fits"]
    found = product.result(*command, "--ranks", 8, "--ranks-per-host", 4)
    assert (found["tp"], found["pp"]) == (4, 2)


def test_bench_reports_medians_and_its_set_up(tmp_path):
    sizes = {"prefill": 20, "decode": 6, "seqs": 3, "depth": 9, "repeats": 3}
    flags = [f"--{name}={value}" for name, value in sizes.items()]
    curve = tmp_path / "curve.json"
    found = product.result("bench", "builtin", *flags, "--by-position", curve, "--pp", 2, ranks=2)
    assert {name: found[name] for name in sizes} == sizes and found["pp"] == 2
    for phase in ("prefill", "decode"):
        assert found[f"{phase}_tok_s"] == sorted(found[f"{phase}_runs_tok_s"])[1] > 0
    steps = json.loads(curve.read_text())
    assert len(steps) == 6 and min(steps) > 0


def test_bench_says_how_it_chose_tokens_and_plan_takes_no_such_flag():
    work = ("bench", "builtin", "--prefill", 0, "--decode", 2, "--repeats", 1)
    assert "; greedy; " in product.run(*work).stdout
    assert "; temperature 1, top-p 1, top-k 5, min-p 0; " in product.run(*work, "--top-k", 5).stdout
    message = product.refusal("plan", "builtin", "--hardware", "h100", "--temperature", 1)
    assert "--temperature does not apply to plan" in message


def test_help_and_version_are_printed_once():
    assert product.run("--version", ranks=2).stdout.count("arithmetic version") == 1
    overview = product.run("--help").stdout
    for command in ("generate", "perplexity", "tokenize", "pack", "verify", "plan", "bench"):
        assert f"  {command} " in overview
        assert product.run(command, "--help").stdout.startswith(f"Usage: trellis-dist {command} ")


def test_a_hub_model_is_downloaded_once_for_a_job(tmp_path, story):
    command = ("generate", "org/tiny", *STORY[2:], "--max-tokens", 30)
    with MockHub() as hub:
        hub.publish("org/tiny", BUILTIN)
        env = hub.environment(tmp_path)
        product.run("plan", "org/tiny", "--ranks", 2, env=env)
        product.run("tokenize", "org/tiny", "--prompt", "a", env=env)
        assert "model.safetensors" not in hub.downloads()
        assert product.result(*command, ranks=3, env=env)["ids"] == story["ids"]
        assert sorted(hub.downloads()) == sorted(path.name for path in BUILTIN.iterdir())
        assert "org/other" in product.refusal("generate", "org/other", *STORY[2:], ranks=2, env=env)
    assert product.result(*command, ranks=2, env={"HF_HOME": tmp_path})["ids"] == story["ids"]


def test_a_closed_pipe_is_an_error_and_not_a_signal():
    line = [product.BINARY, *product.words(["generate", "builtin", "--prompt-file", "-"])]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(line, **pipes) as job:
        job.stdout.close()
        job.stdin.close()
        log = job.stderr.read().decode()
    assert_names(log, "warning: standard input is empty", "cannot write to standard output")
    assert job.returncode == 1


def test_text_for_a_closed_standard_output_does_not_land_in_another_file(tmp_path):
    line = [product.BINARY, *product.words(STORY), "--logits-out", tmp_path / "out.npy"]
    done = launch.run(["sh", "-c", '"$@" >&-', "sh", *line])
    assert done.returncode == 1 and "cannot write to standard output" in done.stderr
    assert not list(tmp_path.iterdir())
