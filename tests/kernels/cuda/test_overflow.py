"""On simulated GPUs too, a token that overflows fails its own request and no other."""

import pytest
from support import low_rank, overflow, product, simulated, toy_llama

ON_GPUS = {"device": "cuda", "runner": simulated.run}


@pytest.mark.parametrize(
    "cache, projection, size, weights, tp",
    [
        ("f16", "v", 2.0**17, "int8", 2),
        ("f16", "q", 2.0**20, "none", 1),
        ("bf16", "k", 2.0**127, "none", 1),
        ("fp8", "v", 2.0**127, "none", 1),
    ],
)
def test_dense_caches(tmp_path, cache, projection, size, weights, tp):
    toy = overflow.write_toy(tmp_path / "toy", projection, size, num_hidden_layers=2)
    flags = ("--kv-cache-dtype", cache, "--quantization", weights)
    overflow.check_only_the_bad_request_fails(tmp_path, toy, *flags, tp=tp, **ON_GPUS)


def test_mixed_latents(tmp_path):
    toy, flags = overflow.write_low_rank_toy(tmp_path / "toy", {"quant": low_rank.MIXED})
    overflow.check_only_the_bad_request_fails(tmp_path, toy, *flags, **ON_GPUS)


def test_the_remedy_for_an_input_that_overflows_f16_weights_works(tmp_path):
    toy = toy_llama.write(tmp_path, torch_dtype="float16", num_hidden_layers=1)
    toy.tensors["model.layers.0.post_attention_layernorm.weight"] *= 1024
    toy_llama.write_safetensors(tmp_path / "model.safetensors", toy.tensors, "float16")
    command = ["generate", toy, "--prompt-ids", "1,2", "--max-tokens", 1]
    failed = simulated.run([product.BINARY, *product.words(command, "cuda")])
    assert failed.returncode == 1 and "--quantization int8" in failed.stderr
    product.run(*command, "--quantization", "int8", **ON_GPUS)
