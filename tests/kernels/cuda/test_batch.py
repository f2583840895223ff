"""`batch` on simulated GPUs."""

from support import batches, launch, product, simulated
from support.batches import Batch, request

ON_GPUS = {"device": "cuda", "runner": simulated.run}
SMALL = ("--max-model-len", 32, "--kv-cache-tokens", 128, "--max-num-seqs", 3)
WILD = {"temperature": 8, "max_tokens": 3, "ignore_eos": True, "logprobs": 1}
REQUESTS = [
    request("one", [0, 291], seed=1, **WILD),
    request("two", [0, 291], seed=2, top_p=0.9, **WILD),
    request("unseeded", [0, 45, 310], **WILD),
]


def test_seeded_sampling_on_two_gpus_continues_that_of_one(tmp_path):
    want = Batch(tmp_path / "one", REQUESTS)
    want.run(*SMALL, **ON_GPUS)
    assert len({choices[0]["text"] for choices in want.answers().values()}) == 3

    batch = Batch(tmp_path / "two", REQUESTS)
    batch.output.write_bytes(want.output.read_bytes().splitlines(keepends=True)[0])
    summary = batch.run(*SMALL, "--tp", 2, ranks=2, **ON_GPUS)
    assert summary["resumed_from"] == 1 and len(summary["ranks"]) == 2
    assert all(rank["device"].startswith("cuda") for rank in summary["ranks"])
    assert batch.answers() == want.answers()

    # `auto` finds no GPU here, which shows only once the device is open.
    batch.write([*REQUESTS, request("more")])
    no_gpu = {"CUDA_VISIBLE_DEVICES": ""}
    done = launch.run([product.BINARY, *batch.words(*SMALL, device="auto")], env=no_gpu)
    assert done.returncode == 2 and "device (was cuda, is cpu)" in done.stderr
    assert batches.answers(batch.output) == want.answers()
