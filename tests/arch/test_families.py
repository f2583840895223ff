"""Each model family against transformers, on every layout, and as a plan at real size."""

import json

import pytest
from support import families, product

LAYOUTS = [(2, 1, ()), (3, 64, ()), (2, 5, ("--pp", 2))]  # ranks, tokens in a step, flags


@pytest.mark.parametrize("name", families.NAMES)
def test_a_family_matches_transformers_with_the_same_bits_on_any_layout(name):
    alone = families.logits(name, "--threads", 2)
    assert families.error_against_transformers(alone, name) < families.TOLERANCE
    for ranks, chunk, flags in LAYOUTS:
        product.assert_same_bits(families.logits(name, *flags, ranks=ranks, chunk=chunk), alone)


@pytest.mark.parametrize(
    "name", ["gemma4-experts", "gpt-oss", "mimo-v2-flash", "qwen2", "qwen3-moe-mixed", "mixtral"]
)
def test_a_pack_has_the_bits_of_its_checkpoint(tmp_path, name):
    product.run("pack", families.FOLDER / name, tmp_path / "pack")
    product.run("verify", tmp_path / "pack")
    flags = ("--kv-cache-dtype", "fp8")
    want = families.logits(name, "--quantization", "int8", *flags)
    product.assert_same_bits(families.logits(tmp_path / "pack", *flags, ranks=3), want)


@pytest.mark.parametrize(
    "name, changes",
    [
        ("gemma3", {"query_pre_attn_scalar": 10}),
        ("gemma3", {"layer_types": None, "sliding_window_pattern": 3}),
        ("gemma3", {"rope_parameters": {"sliding_attention": {"rope_theta": 300.0}}}),
        ("gemma3", {"rope_parameters": {"full_attention": {"rope_theta": 300.0}}}),
        ("mistral", {"sliding_window": 6}),
        ("qwen2", {"layer_types": None, "max_window_layers": 0}),
        ("qwen2", {"layer_types": None, "use_sliding_window": False}),
        ("qwen2-yarn", {"rope_parameters": {"attention_factor": 1.0}}),
        ("qwen3-moe", {"rope_parameters": {"truncate": True}}),
        ("qwen3-moe", {"norm_topk_prob": True}),
        ("mixtral", {"num_experts_per_tok": 3}),
    ],
    ids=str,
)
def test_the_tolerance_would_not_hide_a_misread_setting(tmp_path, name, changes):
    got = families.logits(families.altered(tmp_path, name, changes))
    assert families.error_against_transformers(got, name) > 5 * families.TOLERANCE


@pytest.mark.parametrize(
    "name, changes, named",
    [
        ("qwen2", {"model_type": "llama", "use_sliding_window": False}, "_proj.bias"),
        ("gemma3", {"final_logit_softcapping": 30.0}, "final_logit_softcapping"),
        ("gemma3", {"attn_logit_softcapping": 50.0}, "attn_logit_softcapping"),
        ("gemma3", {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ("gemma3", {"hidden_activation": "gelu"}, "hidden_activation"),
        ("gemma3", {"sliding_window": None}, "sliding_window"),
        ("gemma3", {"rope_parameters": {"rope_theta": 5.0}}, "rope_parameters"),
        ("gemma3", {"rope_local_base_freq": 21.0}, "rope_local_base_freq"),
        ("qwen3", {"model_type": "llama"}, "_norm.weight"),
        ("qwen2", {"model_type": "gemma2"}, '"gemma2"'),
        ("qwen2", {"layer_types": ["full_attention", "linear_attention"]}, "linear_attention"),
        ("qwen2", {"layer_types": ["full_attention"]}, "all 2 layers"),
        ("qwen3", {"rope_parameters": {"rope_type": "longrope"}}, "longrope"),
        ("qwen3-moe", {"mlp_only_layers": [2]}, "mlp_only_layers"),
        ("qwen3-moe", {"decoder_sparse_step": 0}, "decoder_sparse_step"),
        ("mixtral", {"num_experts_per_tok": 5}, "num_experts_per_tok"),
        ("mixtral", {"hidden_act": "gelu"}, "gelu"),
        ("gemma4", {"hidden_size_per_layer_input": 256}, "hidden_size_per_layer_input"),
        ("gemma4", {"num_kv_shared_layers": 1}, "num_kv_shared_layers"),
        ("gemma4", {"use_bidirectional_attention": "all"}, "use_bidirectional_attention"),
        ("gemma4", {"per_layer_config": {"1": {"intermediate_size": 8}}}, "per_layer_config"),
        ("gemma4", {"per_layer_config": {"1": {"head_dim": 514}}}, "at most 512"),
        ("gemma4", {"per_layer_config": {"1": {"num_key_value_heads": 4}}}, "KV heads"),
        ("glm4-moe", {"n_group": 2, "topk_group": 1}, "n_group"),
        ("glm4-moe", {"topk_group": 1, "num_experts_per_tok": 4}, "topk_group"),
        ("glm4-moe", {"scoring_func": "softmax"}, "scoring_func"),
        ("glm4-moe", {"head_dim": 10}, "partial_rotary_factor"),
        ("gpt-oss", {"swiglu_alpha": 1.0}, "swiglu_alpha"),
        ("mimo-v2-flash", {"hybrid_layer_pattern": [0, 0, 0]}, "disagree at layer 1"),
        ("mimo-v2-flash", {"moe_layer_freq": [0, 1]}, "all 3 layers"),
        ("mimo-v2-flash", {"swa_num_attention_heads": 4}, "swa_num_attention_heads"),
        ("minimax-m2", {"shared_intermediate_size": 8}, "shared_intermediate_size"),
        ("mistral3", {"model_type": "mistral4"}, "mistral4"),
        ("qwen3", {"partial_rotary_factor": 0.6}, "partial_rotary_factor"),
    ],
    ids=str,
)
def test_what_is_not_implemented_is_refused_by_name(tmp_path, name, changes, named):
    model = families.altered(tmp_path, name, changes)
    product.assert_names(product.refusal("generate", model, "--prompt-ids", "1"), named)


def expected_bytes(config, rank, is_first, is_last):
    """A rank's 16-bit weights and cache, from the config and the ranges that the plan names."""

    def rows(key, size=1):
        begin, end = (size * n for n in rank[key])
        return (-(-end // 16) - begin // 16) * 16 if end > begin else 0

    dim, n_heads, kind = config["hidden_size"], config["num_attention_heads"], config["model_type"]
    head_dim = config.get("head_dim") or dim // n_heads
    kv_dim = config.get("num_key_value_heads", n_heads) * head_dim
    ffn_dim = config.get("moe_intermediate_size", config["intermediate_size"])
    n_experts = config.get("num_experts", config.get("num_local_experts", 0))
    padded = {n: -(-n // 64) * 64 for n in (dim, ffn_dim, n_heads * head_dim)}

    attention = (rows("q_heads", head_dim) + 2 * rows("kv_heads", head_dim)) * padded[dim]
    attention += rows("hidden_rows") * padded[n_heads * head_dim]
    mlp = 2 * rows("mlp_rows") * padded[dim] + rows("hidden_rows") * padded[ffn_dim]
    router = -(-n_experts // 16) * 16 * padded[dim]
    vectors = 2 * dim + (n_heads * head_dim + 2 * kv_dim) * (kind == "qwen2")
    vectors += 2 * head_dim * kind.startswith("qwen3")
    layer = 2 * (attention + max(n_experts, 1) * mlp + router) + 4 * vectors
    n_ends = is_first or is_last if config.get("tie_word_embeddings") else is_first + is_last
    n_layers = rank["layers"][1] - rank["layers"][0]
    weights = n_layers * layer + n_ends * 2 * rows("vocab_rows") * padded[dim] + is_last * 4 * dim
    return weights, n_layers * (rank["kv_heads"][1] - rank["kv_heads"][0]) * head_dim * 4


def check_plan(folder, n_ranks, *flags):
    config = json.loads((folder / "config.json").read_text())
    plan = product.result("plan", folder, "--ranks", n_ranks, *flags)
    assert len(plan["ranks"]) == n_ranks
    for rank in plan["ranks"]:
        want = expected_bytes(config, rank, rank["stage"] == 0, rank["stage"] == plan["pp"] - 1)
        assert (rank["weight_bytes"], rank["kv_bytes_per_token"]) == want, folder.name
    n_held = sum(
        (r["layers"][1] - r["layers"][0]) * len(range(*r["q_heads"])) for r in plan["ranks"]
    )
    assert n_held == config["num_hidden_layers"] * config["num_attention_heads"]


def test_plan_has_the_right_bytes_for_every_published_config(test_data):
    folders = sorted(path.parent for path in test_data.glob("checkpoints/*/config.json"))
    assert len(folders) > 20
    for folder in folders:
        if "quantization_config" in json.loads((folder / "config.json").read_text()):
            continue
        check_plan(folder, 1)
        check_plan(folder, 6, "--pp", 2)
    check_plan(test_data / "checkpoints/llama-3.1-405b", 64, "--ranks-per-host", 8)
    check_plan(test_data / "checkpoints/qwen3-235b-a22b", 16, "--tp", 8)
    for n_ranks in 3, 7:
        check_plan(test_data / "checkpoints/llama-3.1-70b-instruct", n_ranks)
        check_plan(test_data / "checkpoints/llama-2-70b", n_ranks, "--tp", 1)
