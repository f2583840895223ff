"""Replicas on simulated GPUs."""

from support import batches, product, simulated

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


def test_the_transport_is_chosen_for_the_replicas_that_a_batch_takes(tmp_path):
    """NCCL refuses two ranks on one GPU, but as replicas they exchange nothing."""
    batch = batches.Batch(tmp_path, [batches.request(str(i), [0], max_tokens=1) for i in range(8)])
    words = batch.words("--max-model-len", 16, "--max-num-seqs", 8, device="cuda")
    done = simulated.run([product.BINARY, *words], ranks=2, env={"GPUSIM_DEVICES": 1})
    assert done.returncode == 0 and "chose --dp 2" in done.stderr, done.stderr
    assert "host-staged" not in done.stderr
