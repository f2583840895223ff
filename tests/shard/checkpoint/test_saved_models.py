"""What transformers, PEFT and PyTorch save gives their logits, or a refusal whose advice works.

scripts/make_saved_fixtures.py wrote the models.
"""

import json
import shutil

import numpy as np
import pytest
from support import families, product, quantized, toy_llama
from support.quantized import entry
from support.raw_tensors import read_safetensors, write_safetensors
from support.reference_llama import relative_error

SAVED = families.FOLDER.with_name("saved")
MODELS = sorted(path.parent.name for path in SAVED.glob("*/logits.npy"))
EDITS = json.loads((SAVED / "edits" / "edits.json").read_text())
WEIGHTS = "model.safetensors"


def assert_matches(folder, logits_path):
    got = families.logits(folder)
    assert relative_error(got[:-1], np.load(logits_path)[:-1]) < families.TOLERANCE
    return got


def assert_runs(folder):
    assert_matches(folder, folder / "logits.npy")


def set_keys(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def copy(tmp_path, folder, **changes):
    made = shutil.copytree(folder, tmp_path / folder.name)
    set_keys(made, **changes)
    return made


def refusal(folder):
    return product.refusal("generate", folder, "--prompt-ids", "1,2", "--max-tokens", 1)


def change_tensors(folder, change):
    write_safetensors(folder / WEIGHTS, change(read_safetensors(folder / WEIGHTS)))


@pytest.mark.parametrize("name", MODELS)
def test_a_saved_model_and_its_pack_match_transformers(tmp_path, name):
    got = assert_matches(SAVED / name, SAVED / name / "logits.npy")
    product.run("pack", SAVED / name, tmp_path / "pack", "--bits", 16)
    product.run("verify", tmp_path / "pack")
    product.assert_same_bits(families.logits(tmp_path / "pack"), got)


@pytest.mark.parametrize("name", ["mixtral-fused", "qwen3-moe-fused"])
def test_ranks_read_their_rows_of_fused_experts(name):
    product.assert_same_bits(families.logits(SAVED / name, ranks=2), families.logits(SAVED / name))


@pytest.mark.parametrize("block, scale_rows", [([5, 8], 8), (None, 2), (None, 1), ([8, 8], 5)])
def test_fused_fp8_experts(tmp_path, block, scale_rows):
    """Against a twin with the products. Blocks of 8 rows would lie across gate and up."""
    scheme = {"quant_method": "fp8", "weight_block_size": block}
    folder = copy(tmp_path, SAVED / "qwen3-moe-fused", quantization_config=scheme)
    twin = copy(tmp_path / "twin", SAVED / "qwen3-moe-fused")
    tensors = {}
    for path in folder.glob("*.safetensors"):
        tensors |= read_safetensors(path)
    name, rng = "model.layers.1.mlp.experts.gate_up_proj", np.random.default_rng(0)
    codes = rng.integers(8, 0x78, (3, 40, 12), "u1")
    scales = rng.uniform(1e-3, 4e-3, (3, scale_rows, 2 if block else 1)).astype("<f4")
    spread = scales.repeat(40 // scale_rows, 1).repeat(8 if block else 12, 2)[:, :, :12]
    values = np.ldexp(8 + codes % 8, codes.astype(int) // 8 - 10).astype("<f4") * spread

    fp8 = {name: entry("F8_E4M3", codes), f"{name}_scale_inv": entry("F32", scales)}
    fp8[f"{name}_activation_scale"] = entry("F32", np.ones(3, "<f4"))
    write_safetensors(folder / WEIGHTS, tensors | fp8)
    write_safetensors(twin / WEIGHTS, tensors | {name: entry("F16", values.astype("<f2"))})
    if scale_rows == 5:
        product.assert_names(refusal(folder), f"{name}_scale_inv", "[3, 5, 2]")
    else:
        got, want = quantized.decode(folder), quantized.decode(twin)
        assert got.keys() == want.keys()
        for key, (_, _, values) in got.items():
            assert (values.astype("<f2") == want[key][2]).all(), key


def test_fused_experts_of_another_shape_are_named(tmp_path):
    folder = copy(tmp_path, SAVED / "mixtral-fused", intermediate_size=16)
    product.assert_names(refusal(folder), "experts.down_proj", "[3, 12, 18]", "[3, 12, 16]")


@pytest.mark.parametrize("name", EDITS)
def test_an_edited_config_matches_transformers(tmp_path, name):
    family, changes = EDITS[name]
    folder = copy(tmp_path, families.FOLDER / family, **changes)
    assert_matches(folder, SAVED / "edits" / f"{name}.npy")


def test_added_yarn_keeps_the_base_of_the_default_parameters(tmp_path):
    folder = copy(tmp_path, families.FOLDER / "qwen2-yarn")
    yarn = json.loads((folder / "config.json").read_text())["rope_parameters"]
    default = {"rope_type": "default", "rope_theta": yarn.pop("rope_theta")}
    set_keys(folder, rope_parameters=default, rope_scaling=yarn)
    assert_runs(folder)


@pytest.mark.parametrize("keys", [{"dtype": "auto"}, {"dtype": None, "torch_dtype": "auto"}])
def test_a_dtype_of_auto_is_that_of_the_weights(tmp_path, keys):
    assert_runs(copy(tmp_path, SAVED / "ministral", **keys))
    toy = toy_llama.write(tmp_path / "bf16")
    want = families.logits(toy.folder)
    set_keys(toy.folder, **keys)
    product.assert_same_bits(families.logits(toy.folder), want)


@pytest.mark.parametrize("named", ["tuned/w.safetensors", "tuned.safetensors.index.json"])
def test_the_weights_that_the_config_names_win(tmp_path, named):
    folder = copy(tmp_path, families.FOLDER / "mistral", transformers_weights=named)
    product.assert_names(refusal(folder), named, "transformers_weights")
    tensors = read_safetensors(folder / WEIGHTS)
    (folder / "tuned").mkdir()
    write_safetensors(folder / "tuned" / "w.safetensors", tensors)
    index = {"weight_map": dict.fromkeys(tensors, "tuned/w.safetensors")}
    (folder / "tuned.safetensors.index.json").write_text(json.dumps(index))
    change_tensors(folder, lambda t: t | {"lm_head.weight": t["model.embed_tokens.weight"]})
    assert_runs(folder)
    product.run("pack", folder, tmp_path / "pack", "--bits", 16)
    assert_matches(tmp_path / "pack", folder / "logits.npy")


@pytest.mark.parametrize("named", ["../mistral/model.safetensors", "weights.bin", 3])
def test_named_weights_are_safetensors_inside_the_folder(tmp_path, named):
    folder = copy(tmp_path, families.FOLDER / "mistral", transformers_weights=named)
    product.assert_names(refusal(folder), named, "transformers_weights", "inside")


def test_an_adapter_is_never_passed_over(tmp_path):
    product.assert_names(refusal(SAVED / "peft-unmerged"), "lora_A", "merge_and_unload()")
    folder = copy(tmp_path, families.FOLDER / "mistral")
    (folder / "adapter_config.json").write_text('{"peft_type": "LORA"}')
    (folder / "adapter_model.safetensors").touch()
    product.assert_names(refusal(folder), "adapter_config.json", "merge_and_unload()", "remove")
    (folder / "adapter_config.json").unlink()
    assert_runs(folder)
    for name in [WEIGHTS, "config.json"]:
        (folder / name).unlink()
        product.assert_names(refusal(folder), "adapter_model.safetensors", "merge_and_unload()")


def test_an_unknown_prefix_is_named(tmp_path):
    folder = copy(tmp_path, families.FOLDER / "mistral")
    change_tensors(folder, lambda t: {f"policy.net.{name}": v for name, v in t.items()})
    product.assert_names(refusal(folder), '"policy.net."', "prefix")


def test_a_value_head_is_passed_over(tmp_path):
    folder = copy(tmp_path, families.FOLDER / "mistral")
    change_tensors(folder, lambda t: t | {"v_head.summary.weight": t["model.norm.weight"]})
    assert_runs(folder)


def test_an_untied_model_without_its_head_is_named(tmp_path):
    folder = copy(tmp_path, SAVED / "headless", tie_word_embeddings=False)
    product.assert_names(refusal(folder), "without its language-model head", "tie_word_embeddings")


@pytest.mark.parametrize(
    "model, usual, other, words",
    [
        ("ministral", WEIGHTS, "model.fp16.safetensors", "rename it"),
        ("qwen3-moe-fused", f"{WEIGHTS}.index.json", f"{WEIGHTS}.index.fp16.json", "rename it"),
        ("ministral", WEIGHTS, "shard-00001-model-00001-of-00001.safetensors", "distributed"),
        ("ministral", WEIGHTS, "consolidated.safetensors", "Mistral's own layout"),
    ],
)
def test_weights_under_another_name_get_their_own_advice(tmp_path, model, usual, other, words):
    folder = copy(tmp_path, SAVED / model)
    (folder / usual).rename(folder / other)
    product.assert_names(refusal(folder), other, words)


@pytest.mark.parametrize(
    "family, wrong, words, advised",
    [
        ("mistral", {"num_key_value_heads": None}, '"num_key_value_heads" to 2', [2]),
        ("mistral", {"vocab_size": 48}, '"vocab_size" to 50', [50]),
        ("mistral", {"dtype": "int8"}, "remove it", [None]),
        ("mistral", {"model_type": "llama"}, '"model_type" to "mistral"', ["mistral"]),
        ("llama2", {"attention_chunk_size": 4}, "attention_chunk_size", [None]),
        ("llama2", {"configuration_files": ["config.4.0.0.json"]}, "configuration_files", [None]),
        (
            "llama2",
            {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0}},
            'set it to "default"',
            [{"rope_type": "default", "factor": 2.0}],
        ),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_the_advice_for_a_config_leads_to_the_right_logits(tmp_path, family, wrong, words, advised):
    folder = copy(tmp_path, families.FOLDER / family, **wrong)
    product.assert_names(refusal(folder), words)
    set_keys(folder, **dict(zip(wrong, advised, strict=True)))
    assert_runs(folder)
