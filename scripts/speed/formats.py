"""One model's shapes in the formats of published checkpoints, each with one of ours to meet."""

from dataclasses import dataclass
from typing import Any

from speed.models import DummyModel, Model, write_config
from speed.workloads import Workload

Group = dict[str, Any]


def group(layout: str, kind: str, bits: int, strategy: str, **more: object) -> Group:
    """An entry of compressed-tensors' config_groups, which can declare every format."""
    weights = {"type": kind, "num_bits": bits, "strategy": strategy, **more}
    return {"format": f"{layout}-quantized", "weights": weights}


def int4(size: int, **more: object) -> Group:
    return group("pack", "int", 4, "group", group_size=size, **more)


W8A8 = group("int", "int", 8, "channel")
BLOCK_FP8 = group("float", "float", 8, "block", block_structure=[128, 128])
MXFP4 = group("mxfp4-pack", "float", 4, "group", group_size=32)
NVFP4 = group("nvfp4-pack", "float", 4, "tensor_group", group_size=16)


@dataclass(frozen=True)
class FormatRow:
    """The head has 8 bits, as under our int8 and int4, so that the layers' format is what differs.
    Most publishers leave it in bf16."""

    name: str
    group: Group
    phase: str
    rival_bits: int
    target: float = 0
    has_bf16_head: bool = False

    @property
    def label(self) -> str:
        rival = "bf16" if self.rival_bits == 16 else f"int{self.rival_bits}"
        head = ", bf16 head" if self.has_bf16_head else ""
        return f"{self.phase.capitalize()} against {rival}: {self.name}{head}"

    @property
    def workload(self) -> Workload:
        return Workload(self.rival_bits, prefill=256).only(self.phase)

    def model(self, plain: Model, index: int) -> Model:
        groups = {"layers": self.group | {"targets": ["Linear"]}}
        groups |= {} if self.has_bf16_head else {"head": W8A8 | {"targets": ["lm_head"]}}
        scheme = {"quant_method": "compressed-tensors", "config_groups": groups}
        config = plain.config | {"quantization_config": scheme}
        config["tie_word_embeddings"] = self.has_bf16_head
        folder = write_config(plain.work / f"format-{index}", config)
        return DummyModel(self.label, folder, plain.work, plain.binary, plain.is_large)


FORMAT_ROWS = [
    FormatRow("fp8 by block", BLOCK_FP8, "decode", 8, 0.85),
    FormatRow("fp8 by channel", group("float", "float", 8, "channel"), "decode", 8, 0.85),
    FormatRow("fp8 by tensor", group("float", "float", 8, "tensor"), "decode", 8, 0.85),
    FormatRow("W8A8", W8A8, "decode", 8, 0.85),
    FormatRow("fp8 by block", BLOCK_FP8, "decode", 8, has_bf16_head=True),
    FormatRow("MXFP4", MXFP4, "decode", 4, 0.8),
    FormatRow("NVFP4", NVFP4, "decode", 4, 0.8),
    FormatRow("W4A16, groups of 32", int4(32), "decode", 4, 0.8),
    FormatRow("W4A16 and GPTQ, groups of 128", int4(128), "decode", 4, 0.8),
    FormatRow("AWQ, with zero points", int4(128, symmetric=False), "decode", 4, 0.8),
    FormatRow("GPTQ, with act-order", int4(128, symmetric=False, actorder=True), "decode", 4, 0.8),
    FormatRow("W4A16 and GPTQ, groups of 128", int4(128), "decode", 4, has_bf16_head=True),
    FormatRow("fp8 by block", BLOCK_FP8, "prefill", 16),
    FormatRow("MXFP4", MXFP4, "prefill", 4),
    FormatRow("NVFP4", NVFP4, "prefill", 4),
    FormatRow("AWQ, with zero points", int4(128, symmetric=False), "prefill", 4),
]
