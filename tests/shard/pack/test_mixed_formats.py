"""A pack in which each product has a format of its own."""

import json
import shutil

import pytest
from support import product, toy_llama

PROMPT = list(range(1, 20))


def write_packs(folder, silenced=None):
    """One model at each width. The block whose last matrix is `silenced` adds nothing."""
    toy = toy_llama.write(folder / "model", torch_dtype="float16")
    for name, values in toy.tensors.items():
        values *= not (silenced and silenced in name)
    toy_llama.write_safetensors(toy.folder / "model.safetensors", toy.tensors, "float16")
    for bits in 16, 8, 4:
        product.run("pack", toy, folder / str(bits), "--bits", bits)


def mix(folder, base, other, part):
    """The pack of `base` bits, in which tensors whose names hold `part` have `other` bits."""
    mixed = shutil.copytree(folder / str(base), folder / f"{base}-{other}-{part}")
    manifest, donor = (
        json.loads((folder / str(bits) / "manifest.json").read_text()) for bits in (base, other)
    )
    (shard,) = donor["shards"]
    shutil.copy(folder / str(other) / shard["file"], mixed / "other.bin")
    manifest["shards"].append(shard | {"file": "other.bin"})
    for name, entry in donor["tensors"].items():
        if part in name:
            blobs = {"data", "scales", "digests"} & set(entry)
            manifest["tensors"][name] = entry | {key: entry[key] | {"shard": 1} for key in blobs}
    (mixed / "manifest.json").write_text(json.dumps(manifest))
    return mixed


def logits(model, *flags, **options):
    return product.generate(model, PROMPT, *flags, max_tokens=2, **options)["logits"]


def test_16_bit_attention_keeps_its_bits_beside_an_int4_mlp(tmp_path):
    write_packs(tmp_path, "down_proj")
    product.assert_same_bits(logits(mix(tmp_path, 16, 4, ".mlp.")), logits(tmp_path / "16"))


def test_an_int4_mlp_keeps_its_bits_beside_16_bit_attention(tmp_path):
    write_packs(tmp_path, "o_proj")
    product.assert_same_bits(logits(mix(tmp_path, 4, 16, ".self_attn.")), logits(tmp_path / "4"))


@pytest.fixture(scope="module")
def packs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packs")
    write_packs(folder)
    return folder


def test_one_layer_may_differ_on_any_layout_and_is_planned_at_its_own_size(packs):
    mixed = mix(packs, 16, 8, "layers.1.")
    product.run("verify", mixed)
    want = logits(mixed)
    assert (want != logits(packs / "16")).any() and (want != logits(packs / "8")).any()
    product.assert_same_bits(logits(mixed, ranks=3), want)
    product.assert_same_bits(logits(mixed, "--quantization", "int8"), logits(packs / "8"))

    def weight_bytes(model):
        return product.result("plan", model, "--ranks", 1)["ranks"][0]["weight_bytes"]

    opposite = mix(packs, 8, 16, "layers.1.")
    both = weight_bytes(packs / "16") + weight_bytes(packs / "8")
    assert weight_bytes(mixed) + weight_bytes(opposite) == both
    assert weight_bytes(packs / "8") < weight_bytes(mixed) < weight_bytes(packs / "16")


def test_two_formats_in_one_product_are_refused(packs):
    message = product.refusal("generate", mix(packs, 8, 4, "k_proj"), "--prompt-ids", 1)
    product.assert_names(message, "k_proj.weight is int4", "must be int8", "q_proj")


def test_a_quantised_matrix_is_not_quantised_again(packs):
    flags = ("--prompt-ids", 1, "--quantization", "int4")
    message = product.refusal("generate", mix(packs, 16, 8, "down_proj"), *flags)
    product.assert_names(message, "int8 already")


def test_16_bits_are_not_promised_of_a_pack_with_one_quantised_matrix(packs, tmp_path):
    message = product.refusal("pack", mix(packs, 16, 8, "o_proj"), tmp_path / "out", "--bits", 16)
    product.assert_names(message, "o_proj.weight is int8 already", "--bits 16")


def test_a_batch_is_not_continued_once_the_rest_of_its_pack_is_quantised(tmp_path):
    for bits in 16, 8:
        product.run("pack", "builtin", tmp_path / str(bits), "--bits", bits)
    line = {"custom_id": "a", "body": {"prompt": "Once", "max_tokens": 2}}
    (tmp_path / "in.jsonl").write_text(json.dumps(line))

    def begin(model):
        command = ("batch", model, "-i", tmp_path / "in.jsonl", "-o", f"{model}.jsonl")
        product.run(*command)
        return (*command, "--quantization", "int8")

    product.assert_names(product.refusal(*begin(mix(tmp_path, 8, 16, ".mlp."))), "weights")
    product.run(*begin(tmp_path / "8"))
