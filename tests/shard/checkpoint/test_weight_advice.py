"""The advice in the refusal of a checkpoint or a pack leads to a run that works."""

import re
import shutil

import pytest
from support import launch, product, toy_llama

FILES = launch.ROOT / "tests" / "fixtures" / "files"
PROMPT = [1, 2, 3]


def refusal(model):
    return product.refusal("generate", model, "--prompt-ids", "1,2", "--max-tokens", 1)


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("plain.safetensors", "model.fp16.safetensors"),
        ("plain.safetensors", "pytorch_model.bin"),
        ("plain.bin", "model.safetensors"),
        ("plain.bin", "pytorch_model.fp16.bin"),
        ("plain.bin", "model.bin"),
        ("plain.bin", "model.pt"),
        ("plain.bin", "model.pth"),
    ],
)
def test_weights_under_another_name(tmp_path, file, name):
    shutil.copy(FILES / "config.json", tmp_path)
    shutil.copy(FILES / file, tmp_path / name)
    advised = re.search(r"rename it to ([\w.]+)", refusal(tmp_path))[1]
    (tmp_path / name).rename(tmp_path / advised)
    assert len(product.generate(tmp_path, PROMPT)["ids"]) == 1


@pytest.mark.parametrize("key", ["vocab_size", "num_key_value_heads"])
def test_a_size_that_the_weights_contradict(tmp_path, key):
    toy_llama.write(tmp_path)
    toy_llama.write_config(tmp_path, **{key: 9})
    advised = re.search(rf'set "{key}" to (\d+)', refusal(tmp_path))[1]
    assert int(advised) == toy_llama.CONFIG[key]


def test_a_pack_without_its_manifest_is_not_taken_for_a_checkpoint(tmp_path):
    product.run("pack", "builtin", tmp_path)
    (tmp_path / "manifest.json").unlink()
    product.assert_names(refusal(tmp_path), "manifest.json", "copy the pack again")


@pytest.mark.parametrize("name", ["chat_template.jinja", "chat_template_tool_use.jinja"])
def test_a_template_that_was_dropped_into_a_pack(tmp_path, name):
    toy, pack = toy_llama.write(tmp_path / "toy"), tmp_path / "pack"
    product.run("pack", toy, pack)
    (pack / name).write_text("mine")
    message = product.refusal("pack", pack, tmp_path / "copy")
    assert f"{pack / name} is not part of the pack" in message

    place = toy.folder / re.search(r"move it into the checkpoint as (\S+)", message)[1]
    place.parent.mkdir(exist_ok=True)
    (pack / name).rename(place)
    product.run("pack", toy, pack, "--overwrite")
    product.run("pack", pack, tmp_path / "copy")
    assert (tmp_path / "copy" / name).read_text() == "mine"
