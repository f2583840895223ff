"""Quantises a checkpoint with the libraries that publishers use, and decodes it with them again.

Needs torch, transformers, compressed-tensors, nvidia-modelopt, auto-gptq, autoawq and gguf. All run
on a CPU, and each is imported only when its format is asked for.
"""

import importlib
import importlib.util
import json
import re
import shutil
import sys
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest import mock

import torch
from safetensors.torch import load_file, save_file

Tensors = dict[str, torch.Tensor]
WEIGHTS = "model.safetensors"
PROJECTIONS = r"_proj$"


@dataclass(frozen=True)
class Module:
    name: str
    weight: torch.Tensor
    model: Tensors
    config: dict[str, Any]


@dataclass(frozen=True)
class Quantizer:
    config: dict[str, Any]  # for "quantization_config"

    # From a module to the tensors that are stored under it, and the f32 matrix that the library
    # decodes from them.
    apply: Callable[[Module], tuple[Tensors, torch.Tensor]]


def import_alone(name: str) -> ModuleType:
    """Imports a module without running its packages' __init__.py, which may need a GPU."""
    parts = name.split(".")
    for package in (".".join(parts[:n]) for n in range(1, len(parts))):
        if package not in sys.modules:
            spec = importlib.util.find_spec(package)
            if spec is None:
                raise ModuleNotFoundError(f"No module named {package!r}")
            sys.modules[package] = importlib.util.module_from_spec(spec)
    return importlib.import_module(name)


def block_extremes(weight: torch.Tensor, n_rows: int, n_columns: int) -> list[torch.Tensor]:
    padding = (0, -weight.shape[1] % n_columns, 0, -weight.shape[0] % n_rows)
    blocks = torch.nn.functional.pad(weight, padding).unflatten(1, (-1, n_columns))
    blocks = blocks.unflatten(0, (-1, n_rows))
    return [blocks.amin((1, 3)), blocks.amax((1, 3))]


def compressed_tensors(preset: str, **changes: object) -> Quantizer:
    """Rounds to nearest in one of the library's preset schemes, with changes to its weights."""
    from compressed_tensors.compressors import BaseCompressor
    from compressed_tensors.compressors.format import infer_module_format
    from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
    from compressed_tensors.quantization import QuantizationArgs, preset_name_to_scheme
    from compressed_tensors.quantization.lifecycle.forward import dequantize
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    scheme = preset_name_to_scheme(preset, ["Linear"])
    args = scheme.weights = QuantizationArgs(**scheme.weights.model_dump() | changes)
    scheme.format = infer_module_format(torch.nn.Linear, scheme)
    compressor = BaseCompressor.get_value_from_registry(scheme.format.value)

    def decode(stored: Tensors) -> torch.Tensor:
        """The library multiplies in the type of the scales, and its fp4 always in bf16."""
        scale = stored["weight_scale"]
        if "weight_global_scale" not in stored:
            wide = {"weight_scale": scale.float()} if scale.is_floating_point() else {}
            return compressor.decompress(stored | wide, scheme)["weight"].float()
        n_rows, n_bytes = stored["weight_packed"].shape
        codes = unpack_fp4_from_uint8(stored["weight_packed"], n_rows, 2 * n_bytes, torch.float32)
        divisor = stored["weight_global_scale"]
        return dequantize(codes, scale.float(), args=args, global_scale=divisor)

    def apply(module: Module) -> tuple[Tensors, torch.Tensor]:
        weight = module.weight
        block = args.block_structure or (1, args.group_size or weight.shape[1])
        extremes = block_extremes(weight, *block)
        state = {"weight": weight}
        if args.strategy == "tensor":
            extremes = [weight.amin(), weight.amax()]
        if args.strategy == "tensor_group":
            state["weight_global_scale"] = generate_gparam(weight.amin(), weight.amax())
        scale, zero = calculate_qparams(*extremes, args, state.get("weight_global_scale"))
        state |= {"weight_scale": scale, "weight_zero_point": zero}
        stored = compressor.compress(state, scheme)
        if scheme.input_activations and scheme.input_activations.dynamic is not True:
            name = "input_global_scale" if args.strategy == "tensor_group" else "input_scale"
            stored[name] = torch.ones(1)
        return stored, decode(stored)

    config = {"quant_method": "compressed-tensors", "format": scheme.format.value}
    config |= {"config_groups": {"group_0": scheme.model_dump(mode="json")}}
    return Quantizer(config | {"quantization_status": "compressed"}, apply)


def transformers_fp8(block: tuple[int, int], scale_fmt: str = "float") -> Quantizer:
    """The library takes only matrices of whole blocks."""
    from transformers import FineGrainedFP8Config
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize

    config = FineGrainedFP8Config(weight_block_size=block, scale_fmt=scale_fmt)
    owner = SimpleNamespace(quantization_config=config)

    def apply(module: Module) -> tuple[Tensors, torch.Tensor]:
        stored = Fp8Quantize(owner).convert({"weight": module.weight})
        codes, scales = stored["weight"], stored["weight_scale_inv"]
        return stored, Fp8Dequantize(owner)._dequantize_one(codes, scales, torch.float32)

    return Quantizer(config.to_dict(), apply)


def mimo_fp8(block: int) -> Quantizer:
    """As MiMo-V2-Flash is published. A layer with full attention had each KV head's keys and values
    quantised as one matrix, and the result was then cut in two, scales and all."""
    plain = compressed_tensors("FP8_BLOCK", block_structure=[block, block])

    def apply(module: Module) -> tuple[Tensors, torch.Tensor]:
        config, found = (
            module.config,
            re.fullmatch(r"(.*\.(\d+)\.self_attn\.)([kv])_proj", module.name),
        )
        if not found or config["layer_types"][int(found[2])] != "full_attention":
            stored, decoded = plain.apply(replace(module, weight=module.weight.float()))
            return {"weight": stored["weight"], "weight_scale_inv": stored["weight_scale"]}, decoded
        side, n_keys = "kv".index(found[3]), config["head_dim"]
        sides = [module.model[f"{found[1]}{name}_proj.weight"].float() for name in "kv"]
        pairs = zip(*(rows.chunk(config["num_key_value_heads"]) for rows in sides), strict=True)
        heads = [plain.apply(replace(module, weight=torch.cat(pair))) for pair in pairs]

        def own(parts: list[torch.Tensor], cut: int) -> torch.Tensor:
            return torch.cat([part.tensor_split([cut])[side] for part in parts])

        codes = own([head["weight"] for head, _ in heads], n_keys)
        scales = own([head["weight_scale"] for head, _ in heads], -(-n_keys // block))
        return {"weight": codes, "weight_scale_inv": scales}, own([x for _, x in heads], n_keys)

    return Quantizer({"quant_method": "fp8", "weight_block_size": [block, block]}, apply)


def modelopt_nvfp4() -> Quantizer:
    from modelopt.torch.quantization.qtensor import NVFP4QTensor

    def apply(module: Module) -> tuple[Tensors, torch.Tensor]:
        codes, scale, factor = NVFP4QTensor.quantize(module.weight, 16)
        stored = {"weight": codes._quantized_data, "weight_scale": scale}
        stored |= {"weight_scale_2": factor, "input_scale": torch.tensor(1.0)}
        scales = {"scale": scale, "double_scale": factor, "block_sizes": {-1: 16}}
        return stored, codes.dequantize(torch.float32, **scales)

    return Quantizer({"quant_method": "modelopt", "quant_algo": "NVFP4"}, apply)


def linear_of(weight: torch.Tensor) -> torch.nn.Linear:
    linear = torch.nn.Linear(weight.shape[1], weight.shape[0], bias=False)
    linear.weight.data = weight.clone()
    return linear


def gptq(
    group_size: int, sym: bool, desc_act: bool = False, version: str = "gptq", bits: int = 4
) -> Quantizer:
    """Calibrates on noise, which is the same for the matrices that share an input."""
    solver_type = import_alone("auto_gptq.quantization.gptq").GPTQ
    packer_type = import_alone("auto_gptq.nn_modules.qlinear.qlinear_cuda").QuantLinear

    def apply(module: Module) -> tuple[Tensors, torch.Tensor]:
        n_rows, n_columns = module.weight.shape
        product = re.sub(r"([qkv]|gate|up)_proj$", "", module.name)
        random = torch.Generator().manual_seed(zlib.crc32(product.encode()))
        solver = solver_type(linear := linear_of(module.weight))
        solver.quantizer.configure(bits, perchannel=True, sym=sym)
        solver.add_batch(torch.randn(8 * n_columns, n_columns, generator=random), None)
        with mock.patch("torch.cuda.synchronize"):
            found = solver.fasterquant(group_size=group_size, actorder=desc_act)
        packer = packer_type(bits, group_size, n_columns, n_rows, bias=False)
        packer.pack(linear, *found)
        stored = dict(packer.state_dict())
        if version == "gptq_v2":  # which stores zero points as they are, not less 1
            stored["qzeros"] = stored["qzeros"] + 0x11111111
        return stored, packer.float()(torch.eye(n_columns)).T

    config = {"quant_method": "gptq", "bits": bits, "group_size": group_size, "sym": sym}
    return Quantizer(config | {"desc_act": desc_act, "checkpoint_format": version}, apply)


def awq(group_size: int) -> Quantizer:
    """Rounds to nearest: AWQ's search changes the weights before this, and not the format."""
    packer_type = import_alone("awq.modules.linear.gemm").WQLinear_GEMM
    dequantize = import_alone("awq.utils.packing_utils").dequantize_gemm

    def apply(module: Module) -> tuple[Tensors, torch.Tensor]:
        weight = module.weight
        least, most = (x.T.contiguous() for x in block_extremes(weight, 1, group_size))
        scales = (most - least) / 14
        zeros = (-least / scales).round()
        packer = packer_type.from_linear(linear_of(weight), 4, group_size, False, scales, zeros)
        decoded = dequantize(packer.qweight, packer.qzeros, packer.scales.float(), 4, group_size)
        return dict(packer.state_dict()), decoded.T

    config = {"quant_method": "awq", "bits": 4, "group_size": group_size}
    return Quantizer(config | {"version": "gemm", "zero_point": True}, apply)


def gpt_oss_mxfp4() -> Quantizer:
    """For stacked experts, which are [experts][columns][rows]. gguf's bytes hold columns j and
    j + 16 of a block, where gpt-oss's hold 2j and 2j + 1."""
    from gguf import GGMLQuantizationType, quants
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    def apply(module: Module) -> tuple[Tensors, torch.Tensor]:
        rows = module.weight.mT.float().contiguous().numpy()
        made = quants.quantize(rows, GGMLQuantizationType.MXFP4)
        groups = torch.from_numpy(made).unflatten(-1, (-1, 17))
        codes = torch.cat([groups[..., 1:] & 15, groups[..., 1:] >> 4], -1)
        blocks, scales = codes[..., ::2] | codes[..., 1::2] << 4, groups[..., 0]
        decoded = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
        assert (decoded.mT.numpy() == quants.dequantize(made, GGMLQuantizationType.MXFP4)).all()
        return {"blocks": blocks, "scales": scales}, decoded

    return Quantizer({"quant_method": "mxfp4"}, apply)


def join_configs(choices: dict[str, Quantizer]) -> dict[str, Any]:
    """Only compressed-tensors can describe several formats in one checkpoint."""
    configs = [quantizer.config for quantizer in choices.values()]
    if len(configs) == 1:
        return configs[0]
    groups = {
        f"group_{i}": config["config_groups"]["group_0"] | {"targets": [f"re:.*{pattern}"]}
        for i, (pattern, config) in enumerate(zip(choices, configs, strict=True))
    }
    return configs[0] | {"format": "mixed-precision", "config_groups": groups}


def quantize_folder(source: Path, out: Path, twin: Path, choices: dict[str, Quantizer]) -> Tensors:
    """Quantises each module whose name one of the patterns finds, by the first such. Writes the
    result to `out`, and the same model in f32 to `twin`. Returns the decoded matrices."""
    plain, stored, decoded = load_file(source / WEIGHTS), {}, {}
    config = json.loads((source / "config.json").read_text())
    for name, tensor in plain.items():
        module = name.removesuffix(".weight")
        quantizer = next((q for key, q in choices.items() if re.search(key, module)), None)
        if quantizer is None:
            stored[name] = tensor
            continue
        parts, decoded[name] = quantizer.apply(Module(module, tensor, plain, config))
        separator = "_" if module == name else "."
        stored |= {f"{module}{separator}{part}": value for part, value in parts.items()}
    for folder, tensors in [(out, stored), (twin, plain | decoded)]:
        shutil.copytree(source, folder, ignore=shutil.ignore_patterns(WEIGHTS), dirs_exist_ok=True)
        save_file({name: t.contiguous() for name, t in tensors.items()}, folder / WEIGHTS)
    config["quantization_config"] = join_configs(choices)
    (out / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    return decoded
