"""The shapes of the language models that the stages run, all with random weights."""

import dataclasses
import json
import random
import shutil
from pathlib import Path

from gpu_kit.machine import KIT
from gpu_kit.report import Json
from gpu_kit.stage import Stage


@dataclasses.dataclass(frozen=True)
class Shape:
    """The fields are those of config.json, and the defaults are Llama 3.1 8B's."""

    hidden_size: int = 4096
    intermediate_size: int = 14336
    num_hidden_layers: int = 32
    num_attention_heads: int = 32
    num_key_value_heads: int = 8
    head_dim: int = 128
    vocab_size: int = 128256

    def config(self) -> Json:
        return dataclasses.asdict(self) | {
            "architectures": ["LlamaForCausalLM"],
            "model_type": "llama",
            "max_position_embeddings": 32768,
            "rms_norm_eps": 1e-5,
            "rope_theta": 500000.0,
            "tie_word_embeddings": False,
            "bos_token_id": 0,
            "eos_token_id": 1,
            "torch_dtype": "bfloat16",
        }

    def layer_weights(self) -> int:
        """In the matrices of all layers."""
        heads = 2 * (self.num_attention_heads + self.num_key_value_heads) * self.head_dim
        return self.num_hidden_layers * self.hidden_size * (heads + 3 * self.intermediate_size)

    def prompt(self, n_tokens: int, seed: int = 0) -> list[int]:
        return random.Random(seed).choices(range(2, self.vocab_size), k=n_tokens)


LLAMA_8B = Shape()
FEW_LAYERS = Shape(num_hidden_layers=3, vocab_size=2048)
NARROW = Shape(1024, 2048, 4, 8, 2, 128, 2048)
TOY = Shape(64, 128, 2, 4, 2, 32, 512)

AS_MIXTURE: Json = {"architectures": ["MixtralForCausalLM"], "model_type": "mixtral"}
AS_MIXTURE |= {"num_local_experts": 8, "num_experts_per_tok": 2}

# Values of quantization_config, which dummy weights follow.
SCHEMES: dict[str, Json] = {
    "nvfp4": {"quant_method": "modelopt", "quant_algo": "NVFP4"},
    "fp8": {"quant_method": "fp8", "weight_block_size": [128, 128]},
    "awq": {"quant_method": "awq", "bits": 4, "group_size": 128, "version": "gemm"},
}

# Random weights spread the probability so widely that, at the usual temperature, top-p sorts tens
# of thousands of tokens. At this one it costs under a tenth as much, as with a trained model.
PEAKED_TEMPERATURE = 0.25


def write(stage: Stage, shape: Shape, name: str = "model", more: Json | None = None) -> Path:
    """A folder for `--load-format dummy`. It has the built-in model's tokenizer."""
    folder = stage.scratch / name
    shutil.copytree(KIT / "share/tokenizer", folder)
    (folder / "config.json").write_text(json.dumps(shape.config() | (more or {})))
    return folder
