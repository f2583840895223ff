"""Every text file of a run, as editors save it, gives the clean files' result."""

import json
import shutil

import numpy as np
import pytest
from support import launch, product, toy_llama

FILES = launch.ROOT / "tests" / "fixtures" / "files"
SMALL_FILES = {
    "generation_config.json": {"eos_token_id": [2, 9]},
    "tokenizer_config.json": {"legacy": False},
    "special_tokens_map.json": {"bos_token": "[INST]"},
    "added_tokens.json": {"<é>": 340},
}
PROMPT = "the<é>a\r\n\n"
ENCODINGS = {
    "utf-8-sig": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16-be": lambda text: f"\ufeff{text}".encode("utf-16-be"),
}


def write_model(folder):
    toy_llama.write(folder, n_files=2, vocab_size=341)
    toy_llama.write_scales(folder / "scales.json", np.full((1, 3, 2), 0.05))
    shutil.copy(FILES / "usual.model", folder / "tokenizer.model")
    for name, content in SMALL_FILES.items():
        (folder / name).write_text(json.dumps(content, indent=1, ensure_ascii=False), "utf-8")
    (folder / "prompt.txt").write_bytes(PROMPT.encode())
    return folder


def logits(folder):
    flags = ["--kv-cache-dtype", "fp8", "--kv-scales", folder / "scales.json", "--max-tokens", 1]
    flags += ["--prompt-file", folder / "prompt.txt", "--logits-out", folder / "logits.npy"]
    assert str(folder / "scales.json") in product.run("generate", folder, *flags).stderr
    return np.load(folder / "logits.npy")


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return logits(write_model(tmp_path_factory.mktemp("clean")))


@pytest.mark.parametrize("encode", ENCODINGS.values(), ids=ENCODINGS)
def test_marks_titles_and_line_ends_change_nothing(tmp_path, clean, encode):
    for path in write_model(tmp_path).glob("*.json"):
        text = f"\n{path.name}\n\n{path.read_text('utf-8')}\n\n"
        path.write_bytes(encode(text.replace("\n", "\r\n")))
    (tmp_path / "prompt.txt").write_bytes(encode(PROMPT))
    product.assert_same_bits(logits(tmp_path), clean)


def test_the_scales_of_the_file_are_applied(tmp_path, clean):
    toy_llama.write_scales(write_model(tmp_path) / "scales.json", np.full((1, 3, 2), 1000))
    assert np.abs(logits(tmp_path) - clean).max() > 0.1


def test_a_pack_keeps_a_sentencepiece_model_and_its_added_tokens(tmp_path):
    folder = write_model(tmp_path / "model")
    product.run("pack", folder, tmp_path / "pack")
    want, got = (
        product.result("tokenize", model, "--prompt", PROMPT)
        for model in (folder, tmp_path / "pack")
    )
    assert got == want and got["ids"][0] == 3 and 340 in got["ids"]
    assert got["text"] == f"[INST] {PROMPT}"


@pytest.mark.parametrize("flag", ["--prompt-file", "--chat-template", "--kv-scales"])
def test_a_git_lfs_pointer_is_not_taken_for_its_file(tmp_path, flag):
    (tmp_path / "file").write_text("version https://git-lfs.github.com/spec/v1\n")
    prompt = [] if flag == "--prompt-file" else ["--prompt", "a"]
    flags = [*prompt, "--kv-cache-dtype", "fp8", flag, tmp_path / "file"]
    product.assert_names(product.refusal("generate", "builtin", *flags), "git lfs pull")


def test_a_folder_of_gguf_is_named(tmp_path):
    (tmp_path / "q4.gguf").write_bytes(b"GGUF\3\0\0\0")
    message = product.refusal("tokenize", tmp_path, "--prompt", "a")
    product.assert_names(message, "q4.gguf", "GGUF is not supported")
