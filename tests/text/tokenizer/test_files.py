"""A tokenizer's files and settings, against what transformers 5 makes of them.

scripts/make_tokenizer_fixtures.py recorded its results.
"""

import json
import re
import shutil

import pytest
from support import launch, product, toy_llama
from support.product import assert_names, refusal

FIXTURES = launch.ROOT / "tests" / "fixtures"
PROBE = launch.BUILD / "tests" / "text_tokenizer_probe_tokenizer"


def read_fixture(name):
    return json.loads((FIXTURES / "tokenizers" / f"{name}.json").read_text("utf-8"))


RECORDED = read_fixture("cases")
TEXTS, SETUPS = RECORDED["texts"], RECORDED["setups"]


def write_json(path, content):
    path.write_text(json.dumps(content))


def change(path, **members):
    write_json(path, json.loads(path.read_text()) | members)


def write_setup(folder, name):
    setup = SETUPS[name]
    file = read_fixture(setup["base"]) | setup.get("sections", {})
    if setup.get("form") == "sentencepiece":
        shutil.copy(FIXTURES / "files" / "usual.model", folder / "tokenizer.model")
    elif setup.get("form") == "vocab":
        write_json(folder / "vocab.json", file["model"]["vocab"])
        lines = ["#version: 0.2", *map(" ".join, file["model"]["merges"])]
        (folder / "merges.txt").write_text("\n".join(lines) + "\n", "utf-8")
    else:
        write_json(folder / "tokenizer.json", file)
    for file_name, content in setup["files"].items():
        write_json(folder / file_name, content)
    return folder


def assert_tokenizes_as(folder, name):
    got = [product.result("tokenize", folder, "--prompt", text) for text in TEXTS]
    want = SETUPS[name]["want"]["results"]
    assert got == [{"ids": result["ids"], "text": result["text"]} for result in want]


@pytest.mark.parametrize("name", SETUPS)
def test_ids_and_text_are_those_of_transformers(tmp_path, name):
    assert_tokenizes_as(write_setup(tmp_path, name), name)


@pytest.mark.parametrize("name", SETUPS)
def test_the_same_tokens_are_special_and_end_a_reply(tmp_path, name):
    write_json(tmp_path / "texts.json", TEXTS)
    done = launch.run([PROBE, write_setup(tmp_path, name), tmp_path / "texts.json"])
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == SETUPS[name]["want"]


def test_a_setting_that_is_not_stated_leaves_the_file_to_decide(tmp_path):
    write_setup(tmp_path, "legacy false")
    change(tmp_path / "tokenizer_config.json", legacy=None)
    assert_tokenizes_as(tmp_path, "legacy with the generic class")


def test_llamas_class_finds_a_normalised_token_with_no_space_before_it(tmp_path):
    path = write_setup(tmp_path, "legacy false") / "tokenizer.json"
    tokens = json.loads(path.read_text())["added_tokens"]
    change(path, added_tokens=[token | {"normalized": True} for token in tokens])
    change(tmp_path / "tokenizer_config.json", legacy=None)
    assert_tokenizes_as(tmp_path, "legacy with the generic class")


def test_legacy_false_keeps_a_leading_space_as_sentencepiece_does(tmp_path):
    cases = json.loads((FIXTURES / "files" / "usual-cases.json").read_text("utf-8"))
    spaced = [case for case in cases if re.fullmatch(r" \w+( \w+)*", case["text"])]
    assert spaced
    write_setup(tmp_path, "legacy false")
    for case in spaced:
        assert product.result("tokenize", tmp_path, "--no-bos", "--prompt", case["text"]) == case


def test_a_class_drops_no_step_of_the_file(tmp_path):
    write_setup(tmp_path, "Punctuation Contiguous")
    config = tmp_path / "tokenizer_config.json"
    change(config, tokenizer_class="GPT2Tokenizer", add_prefix_space=False)
    assert_tokenizes_as(tmp_path, "Punctuation Contiguous")


@pytest.mark.parametrize(
    ("name", "n_ids"), [("tokens with no id", 306), ("legacy false", 340), ("a renamed piece", 340)]
)
def test_a_token_with_no_id_stays_text_if_the_model_has_no_row_for_it(tmp_path, name, n_ids):
    config = write_setup(tmp_path, name) / "tokenizer_config.json"
    change(config, pad_token="<pad>")
    change(tmp_path / "config.json", vocab_size=n_ids + 1)
    assert n_ids in product.result("tokenize", tmp_path, "--prompt", "<pad>")["ids"]
    change(tmp_path / "config.json", vocab_size=n_ids)
    found = product.result("tokenize", tmp_path, "--no-bos", "--prompt", "<pad>")
    assert max(found["ids"]) < n_ids and found["text"] == "<pad>"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_merges_as_an_editor_saves_them(tmp_path, encoding):
    path = write_setup(tmp_path, "vocab.json for Qwen2") / "merges.txt"
    path.write_bytes((path.read_text("utf-8") + "\n").replace("\n", " \r\n").encode(encoding))
    assert_tokenizes_as(tmp_path, "vocab.json for Qwen2")


def test_a_pack_keeps_vocab_and_merges(tmp_path):
    model = tmp_path / "model"
    model.mkdir()
    toy_llama.write(write_setup(model, "vocab.json for GPT-2"), vocab_size=306)
    product.run("pack", model, tmp_path / "pack")
    assert_tokenizes_as(tmp_path / "pack", "vocab.json for GPT-2")


def test_vocab_needs_its_merges_and_a_class(tmp_path):
    write_setup(tmp_path, "vocab.json for GPT-2")
    change(tmp_path / "tokenizer_config.json", tokenizer_class=None)
    assert_names(refusal("tokenize", tmp_path, "--prompt", "a"), "tokenizer_class", "GPT2Tokenizer")
    change(tmp_path / "tokenizer_config.json", tokenizer_class="GPT2Tokenizer")
    assert_tokenizes_as(tmp_path, "vocab.json for GPT-2")
    (tmp_path / "merges.txt").write_text("#version: 0.2\n")
    assert_names(refusal("tokenize", tmp_path, "--prompt", "a"), "merges.txt lists no merges")
    (tmp_path / "merges.txt").unlink()
    assert_names(refusal("tokenize", tmp_path, "--prompt", "a"), "no merges.txt")


IGNORE = "--ignore-unsupported-keys"


def test_a_pack_with_a_setting_that_we_lack_runs_as_advised(tmp_path):
    model = shutil.copytree(launch.ROOT / "model" / "builtin", tmp_path / "model")
    change(model / "tokenizer_config.json", split_special_tokens=True)
    product.run("pack", model, tmp_path / "pack", "--bits", 16)
    for command in "tokenize", "generate":
        assert_names(refusal(command, tmp_path / "pack", "--prompt", "Once"), IGNORE)
        want = product.run(command, "builtin", "--prompt", "Once").stdout
        assert product.run(command, tmp_path / "pack", "--prompt", "Once", IGNORE).stdout == want


@pytest.mark.parametrize(
    "key",
    [
        "split_special_tokens",
        "fast_tokenizer_files",
        "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output",
    ],
)
def test_settings_that_we_lack_are_refused_by_name(tmp_path, key):
    config = write_setup(tmp_path, "legacy false") / "tokenizer_config.json"
    change(config, **{key: True})
    assert_names(refusal("tokenize", tmp_path, "--prompt", "a"), config, key, IGNORE)
    change(config, **{key: False})
    assert_tokenizes_as(tmp_path, "legacy false")


def test_tekken_alone_is_refused_by_name(tmp_path):
    write_json(tmp_path / "tekken.json", {})
    assert_names(refusal("tokenize", tmp_path, "--prompt", "a"), "tekken.json", "save_pretrained")


def test_a_byte_with_no_token_is_not_left_out(tmp_path):
    path = write_setup(tmp_path, "legacy with bytes") / "tokenizer.json"
    file = json.loads(path.read_text())
    vocab = file["model"]["vocab"]
    vocab["unused"] = vocab.pop("\u0104")
    write_json(path, file)
    assert_names(refusal("tokenize", tmp_path, "--prompt", "a\x04b"), "byte 0x04")
    assert product.result("tokenize", tmp_path, "--prompt", "a\x05b")["text"] == "a\x05b"


def test_a_model_whose_tokenizer_is_refused_runs_on_ids_as_advised(tmp_path):
    toy_llama.write(tmp_path)
    write_json(tmp_path / "tokenizer.json", {"model": {"type": "WordPiece"}})
    assert_names(refusal("generate", tmp_path, "--prompt", "a"), "WordPiece", "--prompt-ids")
    (tmp_path / "tokenizer.json").unlink()
    assert product.generate(tmp_path, [1, 2])["logits"].std() > 0
