"""int4 weights, from the command line: the documented bytes, and the same bits everywhere."""

import json
import shutil

import numpy as np
import pytest
from support import families, launch, product, reference_llama, toy_llama
from support.product import assert_names, assert_same_bits

FIXTURES = launch.ROOT / "tests" / "fixtures"
INT4 = ("--quantization", "int4")

# The toy whose `pack --bits 4` is fixtures/pack-v2-int4.
SPECK = {"num_hidden_layers": 1, "hidden_size": 20, "intermediate_size": 70, "vocab_size": 19}
SPECK |= {"num_attention_heads": 2, "num_key_value_heads": 1}


def pack(model, out, bits, *flags):
    product.run("pack", model, out, "--bits", bits, *flags)
    return out


def manifest_of(folder):
    return json.loads((folder / "manifest.json").read_text())


def blob(folder, entry, key, dtype):
    place = entry[key]
    data = (folder / manifest_of(folder)["shards"][place["shard"]]["file"]).read_bytes()
    return np.frombuffer(data[place["offset"] :][: place["bytes"]], dtype)


def read_int4(folder):
    """Name to (q as [row][group][64], f16 scales as [row][group]), by the documented offsets."""
    found = {}
    for name, entry in manifest_of(folder)["tensors"].items():
        if entry.get("bits") == 4:
            width = entry["padded_columns"]
            r, c = np.indices((entry["padded_rows"], width))
            b = c // 64 * 32 + c % 32
            at = 8 * width * (r // 16) + 64 * (b // 4) + 4 * (r % 16) + b % 4
            q = (blob(folder, entry, "data", "u1")[at] >> 4 * (c % 64 // 32) & 15) - 8
            scales = blob(folder, entry, "scales", "<f2")
            scales = scales[16 * (r // 16 * width // 64 + c // 64) + r % 16]
            found[name] = q.reshape(len(q), -1, 64), scales[:, ::64]
    return found


def groups_of(matrix):
    padded = np.pad(matrix, [(0, -matrix.shape[0] % 16), (0, -matrix.shape[1] % 64)])
    return padded.reshape(len(padded), -1, 64)


@np.errstate(invalid="ignore", divide="ignore")
def quantise(w):
    """docs/reference/pack-format.md, in f32. cumsum adds from left to right."""
    high, low = w.max(axis=-1), w.min(axis=-1)
    extreme = np.where(high >= -low, high, low)
    u = w / extreme[..., None]
    q = np.rint(u * np.arange(-7, -9, -0.25, "f4")[:, None, None, None]).clip(-8, 7)
    weighted = q * (np.float32(0.25) + np.abs(u))
    qu, qq = ((weighted * x).cumsum(axis=-1)[..., -1] for x in (u, q))
    step = np.take_along_axis(qu / qq, (qu * (qu / qq)).argmax(axis=0)[None], axis=0)[0]
    exact = np.nan_to_num(step * extreme)
    nearest = exact.astype("<f2")
    raised = (np.abs(exact) < 2.0**-20) & (np.abs(exact) > np.abs(nearest))
    scales = (nearest.view("<u2") + raised).view("<f2") + np.float16(0)
    return np.where(scales[..., None] == 0, 0, np.rint(w / scales[..., None]).clip(-8, 7)), scales


def rewrite(toy):
    toy_llama.write_safetensors(
        toy.folder / "model.safetensors", toy.tensors, toy.config["torch_dtype"]
    )


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    return toy_llama.write(tmp_path_factory.mktemp("toy"))


@pytest.fixture(scope="module")
def packs(toy, tmp_path_factory):
    return {bits: pack(toy, tmp_path_factory.mktemp("pack"), bits) for bits in (4, 8, 16)}


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
def test_a_pack_holds_the_documented_codes_and_scales(tmp_path, dtype):
    toy = toy_llama.write(tmp_path / "toy", num_hidden_layers=2, torch_dtype=dtype)
    # Rows of every size, down to those whose scale is subnormal or 0, and rows of ties. One layer
    # cannot hold both extremes.
    for layer, least in enumerate([-30, -8]):
        up = toy.tensors[f"model.layers.{layer}.mlp.up_proj.weight"]
        up *= np.exp2(np.arange(len(up), dtype="f4") % 22 + least)[:, None]
        up[:] = up.astype("f2") if dtype == "float16" else up
    up[0], up[1], up[2], up[3, :64] = 0, 1, -1, np.arange(64) % 33 / 2 - 8
    rewrite(toy)
    found = read_int4(pack(toy, tmp_path / "pack", 4))
    assert set(found) == {name for name in toy.tensors if "_proj" in name}
    for name, (q, scales) in found.items():
        want_q, want_scales = quantise(groups_of(toy.tensors[name]))
        assert scales.tobytes() == want_scales.tobytes(), name
        assert np.array_equal(q, want_q), name


def test_the_search_comes_close_to_the_best_of_all_scales(toy, packs):
    name = "model.layers.0.mlp.up_proj.weight"
    w, (q, scales) = toy.tensors[name][:, :64].astype("f8"), read_int4(packs[4])[name]
    largest = np.abs(w).max(axis=1, keepdims=True)

    def error(restored):
        return ((0.25 + np.abs(w) / largest) * (restored - w) ** 2).sum(axis=-1)

    reaches = np.arange(5, 11, 0.02)
    steps = largest / np.concatenate([reaches, -reaches])[:, None, None]
    best = error(np.rint(w / steps).clip(-8, 7) * steps).min(axis=0)
    assert error((q * scales[..., None].astype("f8"))[: len(w), 0]).sum() < 1.03 * best.sum()


def test_the_released_pack_computes_what_its_weights_say(tmp_path):
    toy, folder = toy_llama.write(tmp_path, **SPECK), FIXTURES / "pack-v2-int4"
    product.run("verify", folder)
    tensors = toy.tensors.copy()
    for name in ("model.embed_tokens.weight", "lm_head.weight"):
        tensors[name] = reference_llama.round_to_int8(tensors[name])
    for name, (q, scales) in read_int4(folder).items():
        n_rows, n_columns = tensors[name].shape
        tensors[name] = (q * scales[..., None]).reshape(len(q), -1)[:n_rows, :n_columns]
    got = product.generate(folder, toy.prompt(9))["logits"]
    errors = [
        reference_llama.relative_error(got, reference_llama.logits(toy.config, t, toy.prompt(9)))
        for t in (tensors, toy.tensors)
    ]
    # The reference rounds no activations.
    assert errors[0] < 0.03 and errors[1] > 3 * errors[0]


def test_every_way_to_an_int4_pack_gives_the_same_one(packs, tmp_path):
    for bits in (16, 4):
        assert manifest_of(pack(packs[bits], tmp_path / str(bits), 4)) == manifest_of(packs[4])
    assert {manifest_of(packs[bits])["version"] for bits in packs} == {3}


def test_a_pack_of_version_1_cannot_hold_int4(packs, tmp_path):
    manifest = manifest_of(packs[4]) | {"version": 1}
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    product.assert_names(product.refusal("plan", tmp_path), '"bits" is 4')


@pytest.mark.parametrize(("tp", "pp"), [(1, 1), (2, 1), (3, 1), (1, 2)])
def test_a_pack_and_quantising_on_load_give_the_same_bits(toy, packs, tp, pp):
    want = product.generate(packs[4], toy.prompt(19), max_tokens=3)["logits"]
    model = packs[16] if tp == 2 else toy
    flags = (*INT4, "--tp", tp, "--max-num-batched-tokens", 11)
    found = product.generate(model, toy.prompt(19), *flags, max_tokens=3, ranks=tp * pp)
    assert_same_bits(found["logits"], want)


def test_dummy_weights_keep_their_bits_when_gathers_quantise(tmp_path):
    toy = toy_llama.write_config(tmp_path, intermediate_size=256, tie_word_embeddings=True)
    flags = (toy.prompt(20), "--load-format", "dummy")
    alone = product.generate(pack(toy, tmp_path / "pack", 4, *flags[1:]), flags[0])
    split = product.generate(toy, *flags, *INT4, "--tp", 2, ranks=2)
    assert all(rank["mlp_rows"][1] % 64 == 0 for rank in split["ranks"])
    assert_same_bits(split["logits"], alone["logits"])
    q, scales = read_int4(tmp_path / "pack")["model.layers.0.self_attn.k_proj.weight"]
    weights = (q * scales[..., None]).reshape(len(q), -1)
    assert 0.015 < weights[:30, :84].std() < 0.025
    assert not weights[30:].any() and not weights[:, 84:].any()


@pytest.mark.parametrize("bits", [4, 8])
def test_routers_keep_16_bits_and_the_vocabulary_8(tmp_path, bits):
    folder = pack(families.FOLDER / "qwen3-moe", tmp_path, bits)
    kinds = {"mlp.gate.weight": None, "embed_tokens.weight": 8, "_proj.weight": bits}
    for suffix, want in kinds.items():
        entries = [e for name, e in manifest_of(folder)["tensors"].items() if name.endswith(suffix)]
        assert {entry.get("bits") for entry in entries} == {want}
    loaded = families.logits("qwen3-moe", "--quantization", f"int{bits}", "--tp", 2, ranks=2)
    assert_same_bits(loaded, families.logits(folder))


def test_plan_counts_the_bytes_that_the_pack_holds(toy, packs):
    want = sum(
        4 * e["shape"][0] if e["encoding"] == "raw" else e["data"]["bytes"] + e["scales"]["bytes"]
        for e in manifest_of(packs[4])["tensors"].values()
    )
    for model in [(toy, *INT4), (packs[4],)]:
        plan = product.result("plan", *model, "--ranks", 1)
        assert (plan["weights"], plan["ranks"][0]["weight_bytes"]) == ("int4", want)


def test_a_quantised_pack_is_not_quantised_again(packs, tmp_path):
    for held, asked in [(8, 4), (4, 8)]:
        flags = ("--prompt-ids", 1, "--quantization", f"int{asked}")
        message = product.refusal("generate", packs[held], *flags)
        assert_names(message, f"is int{held} already", f"int{asked}", "checkpoint")
    for asked in (8, 16):
        assert_names(product.refusal("pack", packs[4], tmp_path, "--bits", asked), "int4 already")


def test_a_diffusion_transformer_is_refused(tmp_path):
    message = product.refusal("pack", FIXTURES / "pack-v1-dit", tmp_path, "--bits", 4)
    assert_names(message, "diffusion transformer", "int4")


@pytest.mark.parametrize(("value", "cause"), [(np.nan, "NaN"), (2.0**20, "f16 scale of int4")])
def test_a_weight_that_no_scale_holds_is_named(tmp_path, value, cause):
    toy = toy_llama.write(tmp_path / "toy", **SPECK)
    toy.tensors["model.layers.0.mlp.up_proj.weight"][21, 3] = value
    rewrite(toy)
    message = product.refusal("pack", toy, tmp_path / "pack", "--bits", 4)
    assert_names(message, "up_proj", "row 21", cause)


def test_verify_finds_a_changed_nibble(tmp_path):
    folder = shutil.copytree(FIXTURES / "pack-v2-int4", tmp_path / "pack")
    name, shard = "model.layers.0.mlp.down_proj.weight", folder / "stage-000.bin"
    data, place = bytearray(shard.read_bytes()), manifest_of(folder)["tensors"][name]["data"]
    data[place["offset"] + place["bytes"] - 1] ^= 0x10
    shard.write_bytes(data)
    assert_names(product.refusal("verify", folder), "stage-000.bin", "SHA-256")
    assert_names(product.refusal("generate", folder, "--prompt-ids", 1), f"tile 1 of {name}")


def test_ranks_need_not_cut_a_real_model_between_groups(test_data, tmp_path):
    """Its MLP is 172 wide."""
    folder = pack(test_data / "checkpoints" / "stories260K", tmp_path, 4)
    alone = product.generate(folder, [1], max_tokens=24)
    assert alone["text"].strip().startswith("Once upon a time")
    for tp in (2, 3):
        found = product.generate(folder, [1], "--tp", tp, max_tokens=24, ranks=tp)
        assert_same_bits(found["logits"], alone["logits"])
