#!/usr/bin/env python3
"""Runs lm-evaluation-harness on `trellis-dist serve` and on transformers in f32, and compares.

The task is a small multiple-choice one, whose questions and answers a language model wrote. The
server's side uses its /tokenize and so adds no BOS, and transformers is told to add none either.
Needs lm_eval[api], torch, transformers and accelerate.
"""

import argparse
import json
import shlex
import statistics
import tempfile
from dataclasses import dataclass
from pathlib import Path

import servers

# A question, its right answer, and three wrong ones.
QUESTIONS = """\
What do bees make?|honey|paper money|glass|wool
Which planet is nearest to the Sun?|Mercury|Neptune|Mars|Saturn
What is frozen water called?|ice|steam|sand|fog
How many legs has a spider?|eight|six|four|ten
Which city is the capital of Portugal?|Lisbon|Porto|São Paulo|Madrid
Which gas do plants take in to make sugar?|carbon dioxide|helium|neon|pure oxygen
What is 7 times 8?|56|54|64|48
Which organ pumps blood?|the heart|the liver|the left lung|the skin
What does a thermometer measure?|temperature|speed|weight|the time of day
Which of these is a mammal?|a whale|a shark|a trout|an octopus
What colour do blue and yellow paint make?|green|purple|orange|black
Which metal is liquid in a warm room?|mercury|iron|copper|gold
In which direction does the Sun rise?|east|west|north|south
What is the French word for summer?|été|hiver|café|fenêtre
Which instrument has keys and strings?|a piano|a drum|a flute|a trumpet
How many minutes are in two hours?|120|60|100|200
What does a caterpillar become?|a butterfly|a spider|a small bird|a worm
Which is the largest ocean?|the Pacific|the Atlantic|the Arctic|the Indian
What pulls a dropped stone to the ground?|gravity|magnetism|the wind|friction
Which of these numbers is prime?|13|15|21|27
What is bread mostly made from?|flour|cheese|apples|salt
Where do penguins live in the wild?|Antarctica|the Sahara|Greenland|the Alps
What shape has three sides?|a triangle|a square|a circle|a hexagon
Which tool drives a nail?|a hammer|a saw|a paint brush|a ruler"""


@dataclass
class Scores:
    accuracy: float
    normalised_accuracy: float
    logprobs: list[float]  # of every choice of every question


def write_task(folder: Path) -> dict[str, object]:
    path = folder / "questions.jsonl"
    with path.open("w", encoding="utf-8") as file:
        for index, line in enumerate(QUESTIONS.splitlines()):
            question, right, *choices = line.split("|")
            choices.insert(index % 4, right)
            print(json.dumps({"q": question, "choices": choices, "right": index % 4}), file=file)
    return {
        "task": "quiz",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(path)}, "cache_dir": str(folder)},
        "test_split": "test",
        "fewshot_split": "test",
        "num_fewshot": 3,
        "output_type": "multiple_choice",
        "doc_to_text": "Question: {{q}}\nAnswer:",
        "doc_to_choice": "choices",
        "doc_to_target": "right",
        "metric_list": [{"metric": "acc"}, {"metric": "acc_norm"}],
    }


def evaluate(back_end: str, settings: dict[str, object]) -> Scores:
    # Imported late, so that --help needs no packages.
    import lm_eval

    with tempfile.TemporaryDirectory() as folder:
        found = lm_eval.simple_evaluate(
            back_end, settings, [write_task(Path(folder))], batch_size=4, bootstrap_iters=0
        )
    samples = sorted(found["samples"]["quiz"], key=lambda sample: sample["doc_id"])
    logprobs = [float(answer[0]) for sample in samples for answer in sample["filtered_resps"]]
    totals = found["results"]["quiz"]
    return Scores(totals["acc,none"], totals["acc_norm,none"], logprobs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a checkpoint's folder or hub name")
    parser.add_argument("--binary", default="build/trellis-dist", help="may follow mpirun -np N")
    parser.add_argument("--flags", default="", help="more flags for serve, in one argument")
    parser.add_argument("--tolerance", type=float, default=0.2, help="for a choice's logprob")
    args = parser.parse_args()

    command = [*shlex.split(args.binary), "serve", args.model, *shlex.split(args.flags)]
    with servers.running(command) as port:
        url = f"http://{servers.HOST}:{port}/v1/completions"
        remote = {"model": "m", "base_url": url, "tokenizer_backend": "remote", "num_concurrent": 4}
        ours = evaluate("local-completions", remote)
    local = {"pretrained": args.model, "dtype": "float32", "device": "cpu", "add_bos_token": False}
    theirs = evaluate("hf", local)

    for name, scores in [("trellis-dist", ours), ("transformers", theirs)]:
        print(f"{name}: acc {scores.accuracy:.4f}, acc_norm {scores.normalised_accuracy:.4f}")
    gaps = [abs(a - b) for a, b in zip(ours.logprobs, theirs.logprobs, strict=True)]
    print(
        f"{len(gaps)} logprobs, which average {statistics.mean(theirs.logprobs):.2f}, differ by "
        f"{statistics.mean(gaps):.4f} on average and {max(gaps):.4f} at most"
    )
    if max(gaps) > args.tolerance:
        raise SystemExit(f"that is more than the tolerance of {args.tolerance}")


if __name__ == "__main__":
    main()
