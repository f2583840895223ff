"""Replicas on simulated GPUs."""

from support import batches, simulated

REQUESTS = [
    batches.request(str(i), [0, 260 + i], max_tokens=2, logprobs=1, temperature=4 * (i % 2), seed=i)
    for i in range(3)
]


def test_two_replicas_of_two_gpus_give_the_answers_of_one_gpu(tmp_path):
    options = {"device": "cuda", "runner": simulated.run}
    flags = ("--max-model-len", 16, "--max-num-seqs", 4)
    alone, both = (batches.Batch(tmp_path / name, REQUESTS) for name in ("alone", "both"))
    alone.run(*flags, **options)
    ranks = both.run(*flags, "--dp", 2, ranks=4, **options)["ranks"]
    assert both.answers() == alone.answers()
    assert all(f"cuda:{i}" in rank["device"] for i, rank in enumerate(ranks))
    assert [(rank["replica"], rank["gathers_over"]) for rank in ranks] == [
        (i // 2, "nccl") for i in range(4)
    ]
