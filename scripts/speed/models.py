"""Packs and GGUF files of random weights, with a real model's shapes and tokenizer."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from rounds import run

GGUF_TYPES = {4: "Q4_0", 8: "Q8_0", 16: "BF16"}
BLOCK_WEIGHTS = 32


def random_rows(n_rows: int, n_columns: int, bits: int) -> np.ndarray:
    """The bytes of a matrix whose weights are at most 1/32 in size."""
    rng = np.random.default_rng(n_rows + n_columns)
    if bits == 16:
        signs_and_fractions = rng.integers(1 << 16, size=(n_rows, n_columns), dtype=np.uint16)
        return (signs_and_fractions & 0x807F | 0x3C00).view(np.uint8)
    shape = (n_rows, n_columns // BLOCK_WEIGHTS, 2 + BLOCK_WEIGHTS * bits // 8)
    blocks = rng.integers(256, size=shape, dtype=np.uint8)
    blocks[..., :2] = np.array([2.0 ** (-4 - bits)], np.float16).view(np.uint8)
    if bits == 8:
        codes = blocks[..., 2:]
        codes[codes == 0x80] = 0  # Q8_0 has no -128
    return blocks.reshape(n_rows, -1)


def add_tokenizer(writer: "gguf.GGUFWriter", folder: Path, vocab_size: int) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    added = {token["id"]: token["content"] for token in tokenizer["added_tokens"]}
    texts = {number: text for text, number in tokenizer["model"]["vocab"].items()} | added
    kinds = (gguf.TokenType.NORMAL, gguf.TokenType.CONTROL)
    merges = tokenizer["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("llama-bpe")
    writer.add_token_list([texts.get(i, f"<|unused {i}|>") for i in range(vocab_size)])
    writer.add_token_types([kinds[i in added] for i in range(vocab_size)])
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])


def finish_gguf(writer: "gguf.GGUFWriter") -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_gguf(path: Path, folder: Path, bits: int) -> None:
    c: dict[str, Any] = json.loads((folder / "config.json").read_text())
    if c["model_type"] != "llama" or not c.get("tie_word_embeddings"):
        raise SystemExit(f"{folder} is not a Llama with a tied head")
    dim, ffn_dim = c["hidden_size"], c["intermediate_size"]
    head_dim = dim // c["num_attention_heads"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(c["num_hidden_layers"])
    writer.add_context_length(c["max_position_embeddings"])
    writer.add_embedding_length(dim)
    writer.add_feed_forward_length(ffn_dim)
    writer.add_head_count(c["num_attention_heads"])
    writer.add_head_count_kv(c["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(c["rms_norm_eps"])
    add_tokenizer(writer, folder, c["vocab_size"])

    def add(name: str, n_rows: int, n_columns: int, bits: int) -> None:
        kind = gguf.GGMLQuantizationType[GGUF_TYPES[bits]]
        writer.add_tensor(f"{name}.weight", random_rows(n_rows, n_columns, bits), raw_dtype=kind)

    # As in our packs, the embedding has at least eight bits.
    add("token_embd", c["vocab_size"], dim, max(bits, 8))
    writer.add_tensor("output_norm.weight", np.ones(dim, np.float32))
    kv_dim = c["num_key_value_heads"] * head_dim
    shapes = {"attn_q": (dim, dim), "attn_k": (kv_dim, dim), "attn_v": (kv_dim, dim)}
    shapes |= {"attn_output": (dim, dim), "ffn_gate": (ffn_dim, dim), "ffn_up": (ffn_dim, dim)}
    shapes |= {"ffn_down": (dim, ffn_dim)}
    for layer in range(c["num_hidden_layers"]):
        for name in ("attn_norm", "ffn_norm"):
            writer.add_tensor(f"blk.{layer}.{name}.weight", np.ones(dim, np.float32))
        for name, shape in shapes.items():
            add(f"blk.{layer}.{name}", *shape, bits)
    finish_gguf(writer)


def write_config(folder: Path, config: dict[str, Any]) -> Path:
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    return folder


@dataclass(frozen=True)
class Model:
    """Files are made on first use, and kept in `work`."""

    name: str
    folder: Path  # with config.json and tokenizer.json
    work: Path
    binary: Path
    is_large: bool

    @property
    def repeats(self) -> int:
        """Timed runs of a short workload in one process."""
        return 1 if self.is_large else 3

    @property
    def config(self) -> dict[str, Any]:
        return dict(json.loads((self.folder / "config.json").read_text()))

    @property
    def n_layers(self) -> int:
        return int(self.config["num_hidden_layers"])

    @property
    def has_experts(self) -> bool:
        return False

    def source(self, bits: int) -> list[object]:
        """The arguments that give trellis-dist this model."""
        return [self.pack(bits)]

    def pack(self, bits: int) -> Path:
        path = self.work / f"{self.name}-{bits}"
        if not path.exists():
            run([self.binary, "pack", self.folder, path, "--bits", bits, "--load-format", "dummy"])
        return path

    def write_gguf(self, path: Path, bits: int) -> None:
        write_gguf(path, self.folder, bits)

    def gguf(self, bits: int) -> Path:
        path = self.work / f"{self.name}-{bits}.gguf"
        if not path.exists():
            self.write_gguf(path.with_suffix(".part"), bits)
            path.with_suffix(".part").rename(path)
        return path


class DummyModel(Model):
    """Needs no pack, and keeps the formats that its config declares."""

    def source(self, bits: int) -> list[object]:
        declares = "quantization_config" in self.config
        quantization = [] if declares or bits == 16 else ["--quantization", f"int{bits}"]
        return [self.folder, "--load-format", "dummy", *quantization]
