"""The same bits on 1 to 3 ranks, for any chunk size or batch, with graphs and without."""

import hashlib
import json
from pathlib import Path

from gpu_kit import arrays, models, product
from gpu_kit.errors import require
from gpu_kit.product import Launch
from gpu_kit.report import Json
from gpu_kit.stage import Case, Stage

LIMIT_S = 180

# Jobs that run side by side also disturb each other's timing, which must not show in a result.
AT_ONCE = 4
PRECISIONS = {"bf16": (), "int8": ("--quantization", "int8", "--kv-cache-dtype", "fp8")}
CHUNK = "--max-num-batched-tokens"
BUILTIN_PROMPT = [0, *range(260, 278)]


def check_layouts(stage: Stage, model: Path, shape: models.Shape, precision: str) -> int:
    # The real prompt spans three of attention's segments, and its chunks reach each linear kernel.
    prompt = shape.prompt(stage.size(600, 14))
    words = product.generate_words(model, prompt, stage.size(12, 4))
    words += [*product.DUMMY, *PRECISIONS[precision]]
    launches = {
        "whole": Launch(),
        "eager": Launch(flags=[CHUNK, stage.size(100, 9), "--no-cuda-graphs"]),
        "chunk1": Launch(flags=[CHUNK, 1]),
        "tp2": Launch(2, ["--tp", 2, CHUNK, stage.size(250, 13)]),
        "tp3": Launch(3, ["--tp", 3, CHUNK, stage.size(48, 5)]),
        "pp2": Launch(2, ["--pp", 2, CHUNK, stage.size(19, 3)]),
    }
    found = stage.cases(
        lambda case, launch: product.logits(case, words, launch),
        {f"{precision}-{name}": launch for name, launch in launches.items()},
        AT_ONCE,
    )
    return stage.require_alike(found, arrays.require_same_bits)


def check_scheme(stage: Stage, shape: models.Shape, scheme: str) -> int:
    """Weights that run as stored. The chunks reach `few` and their larger and smaller blocks."""
    model = models.write(stage, shape, scheme, {"quantization_config": models.SCHEMES[scheme]})
    words = product.generate_words(model, shape.prompt(stage.size(600, 14)), stage.size(12, 2))
    launches = {
        f"{scheme}-whole": Launch(),
        f"{scheme}-chunk7": Launch(flags=[CHUNK, 7]),
        f"{scheme}-tp3": Launch(3, ["--tp", 3, CHUNK, stage.size(64, 5)]),
    }
    found = stage.cases(
        lambda case, launch: product.logits(case, [*words, *product.DUMMY], launch),
        launches,
        AT_ONCE,
    )
    return stage.require_alike(found, arrays.require_same_bits)


def require_same_answers(got: Json, want: Json) -> None:
    differing = [name for name in want if got[name] != want[name]]
    require(not differing, f"{len(differing)} of {len(want)} answers differ: {differing[:5]}")


def check_batches(stage: Stage, model: Path, shape: models.Shape) -> int:
    """Prompts and answers differ in length, so steps of many sizes mix prefill with decode."""
    n_requests, longest = stage.size((160, 300), (4, 6))
    requests = stage.scratch / "requests.jsonl"
    with requests.open("w") as file:
        for i in range(n_requests):
            body: Json = {"prompt": shape.prompt(1 + 37 * i % longest, seed=i), "seed": i}
            body |= {"max_tokens": stage.size(24, 2) + i % 3, "temperature": i % 2, "logprobs": 1}
            body |= {"ignore_eos": True, "return_token_ids": True}
            line = {"custom_id": str(i), "url": "/v1/completions", "body": body}
            print(json.dumps(line), file=file)

    def answer(case: Case, flags: product.Words) -> Json:
        output = stage.scratch / f"{case.name}.jsonl"
        words = ["batch", model, *product.DUMMY, "-i", requests, "-o", output]
        product.result(case, [*words, "--max-model-len", 512, *flags])
        lines = [json.loads(line) for line in output.read_text().splitlines()]
        errors = [line["error"] for line in lines if line["error"]]
        require(not errors, f"{len(errors)} requests failed: {errors[:1]}")
        require(len(lines) == n_requests, f"{len(lines)} of {n_requests} requests were answered")
        return {line["custom_id"]: line["response"]["body"]["choices"] for line in lines}

    n_alike = 0
    for precision, flags in PRECISIONS.items():
        sizes = stage.size([1, 24, n_requests], [1, n_requests])
        runs = {f"{precision}-batch{n}": [*flags, "--max-num-seqs", n] for n in sizes}
        n_alike += stage.require_alike(stage.cases(answer, runs, AT_ONCE), require_same_answers)
    return n_alike


def run(stage: Stage) -> None:
    with stage.case("builtin") as case:
        logits = product.logits(case, product.generate_words("builtin", BUILTIN_PROMPT, 1))
        digest = hashlib.sha256(arrays.to_bytes(logits)).hexdigest()
        stage.record({"builtin_logits_sha256": digest}, f"builtin's logits: {digest[:16]}")
    shape = stage.size(models.FEW_LAYERS, models.TOY)
    model = models.write(stage, shape)
    n_alike = sum(check_layouts(stage, model, shape, precision) for precision in PRECISIONS)
    schemes = stage.size(list(models.SCHEMES), ["nvfp4"])
    n_alike += sum(check_scheme(stage, shape, scheme) for scheme in schemes)
    n_alike += check_batches(stage, model, shape)
    stage.record({"runs_alike": n_alike}, f"{n_alike} runs match their reference")
