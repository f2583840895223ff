"""The server on two simulated GPUs."""

from support import product, serving, simulated

PROMPT = [0, *range(260, 277)]


def test_seeded_samples_are_those_of_one_gpu_and_survive_the_prefix_cache():
    flags = ("--prompt-ids", product.id_list(PROMPT), "--max-tokens", 3, "--ignore-eos")
    flags += ("--temperature", 4, "--seed", 5)
    want = product.result("generate", "builtin", *flags, device="cuda", runner=simulated.run)
    body = {"prompt": PROMPT, "max_tokens": 3, "ignore_eos": True, "temperature": 4, "seed": 5}
    body |= {"echo": True, "logprobs": 1, "n": 2, "return_token_ids": True}
    sizes = ("--max-num-seqs", 2, "--max-model-len", 32)
    with serving.serve(*sizes, "--tp", 2, ranks=2, device="cuda") as server:
        first, second = server.complete(**body)["choices"]
        assert server.complete(**body)["choices"] == [first, second]
        assert server.metrics()["prefix_cache_hit_tokens_total"] == 3 * 16
        assert "cuda:0" in server.log() and "cuda:1" in server.log()
    assert first["token_ids"] == want["ids"] != second["token_ids"]
    assert first["logprobs"]["token_logprobs"][len(PROMPT) :] == want["logprobs"]
