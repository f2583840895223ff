"""Stories260K as the same function, with keys or values of another size."""

import json
import shutil

import numpy as np
from support import product, reference_llama
from support.raw_tensors import read_arrays, write_arrays

FP8 = ("--kv-cache-dtype", "fp8")
PROJECTIONS = {"keys": ("k_proj", "q_proj"), "values": ("v_proj", "o_proj")}


class Stories:
    def __init__(self, test_data):
        self.folder = test_data / "checkpoints" / "stories260K"
        expected = json.loads((self.folder / "expected.json").read_text())
        self.ids = expected["prompt_ids"] + expected["greedy_ids"]
        self.reference_perplexity = np.exp(expected["mean_nll"])  # of transformers, in f32

    def rescale(self, folder, side, power):
        """One projection is multiplied by 2^power, and the one that it meets is divided."""
        shutil.copytree(self.folder, folder, copy_function=shutil.copyfile)
        path = folder / "model.safetensors"
        factors = dict(zip(PROJECTIONS[side], (2.0**power, 2.0**-power), strict=True))
        tensors = read_arrays(path).items()
        write_arrays(path, {name: x * factors.get(name.split(".")[-2], 1) for name, x in tensors})
        return folder

    def logits(self, model, *flags, **options):
        return product.generate(model, self.ids[:-1], *flags, **options)["logits"]

    def perplexity(self, logits):
        logprobs = reference_llama.log_softmax(logits.astype("f8"))
        return np.exp(-logprobs[np.arange(len(logits)), self.ids[1:]].mean())
