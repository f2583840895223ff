"""Some layers of gpt-oss, in the types of its checkpoint: MXFP4 experts, and bf16 otherwise."""

from pathlib import Path

import gguf
import numpy as np

from speed.models import BLOCK_WEIGHTS, DummyModel, Model, finish_gguf, random_rows, write_config

# The e8m0 code of 2^-7, which gives random codes an rms near 0.02, as our dummy weights have.
SCALE_CODE = 120


class GptOss(DummyModel):
    @classmethod
    def cut_from(cls, whole: Model, n_layers: int) -> "GptOss":
        """The vocabulary shrinks with the layers, so that the head keeps its share of the time."""
        config = whole.config
        vocab_size = config["vocab_size"] * n_layers // whole.n_layers // 64 * 64
        config |= {"num_hidden_layers": n_layers, "layer_types": config["layer_types"][:n_layers]}
        config |= {"vocab_size": vocab_size, "eos_token_id": 0, "pad_token_id": 0}
        name = f"{whole.name}-{n_layers}-layers"
        return cls(name, write_config(whole.work / name, config), whole.work, whole.binary, True)

    @property
    def has_experts(self) -> bool:
        return True

    def add_settings(self, writer: "gguf.GGUFWriter") -> None:
        c = self.config
        writer.add_block_count(self.n_layers)
        writer.add_context_length(c["max_position_embeddings"])
        writer.add_embedding_length(c["hidden_size"])
        writer.add_feed_forward_length(c["intermediate_size"])
        writer.add_expert_feed_forward_length(c["intermediate_size"])
        writer.add_expert_count(c["num_local_experts"])
        writer.add_expert_used_count(c["num_experts_per_tok"])
        writer.add_head_count(c["num_attention_heads"])
        writer.add_head_count_kv(c["num_key_value_heads"])
        writer.add_key_length(c["head_dim"])
        writer.add_value_length(c["head_dim"])
        writer.add_sliding_window(c["sliding_window"])
        writer.add_layer_norm_rms_eps(c["rms_norm_eps"])
        writer.add_rope_freq_base(c["rope_theta"])
        writer.add_tokenizer_model("none")
        writer.add_vocab_size(c["vocab_size"])

    def write_gguf(self, path: Path, bits: int) -> None:
        c = self.config
        dim, ffn_dim, n_experts = c["hidden_size"], c["intermediate_size"], c["num_local_experts"]
        n_heads = c["num_attention_heads"]
        q_dim, kv_dim = n_heads * c["head_dim"], c["num_key_value_heads"] * c["head_dim"]
        kinds, rng = gguf.GGMLQuantizationType, np.random.default_rng(0)
        writer = gguf.GGUFWriter(path, "gpt-oss")
        self.add_settings(writer)

        def add_small(name: str, *shape: int) -> None:
            writer.add_tensor(name, rng.uniform(-0.035, 0.035, shape).astype(np.float32))

        def add_bf16(name: str, n_rows: int, n_columns: int) -> None:
            writer.add_tensor(name, random_rows(n_rows, n_columns, 16), raw_dtype=kinds.BF16)

        def add_experts(name: str, n_rows: int, n_columns: int) -> None:
            shape = (n_experts, n_rows, n_columns // BLOCK_WEIGHTS, 1 + BLOCK_WEIGHTS // 2)
            blocks = rng.integers(256, size=shape, dtype=np.uint8)
            blocks[..., 0] = SCALE_CODE
            writer.add_tensor(name, blocks.reshape(n_experts, n_rows, -1), raw_dtype=kinds.MXFP4)

        add_bf16("token_embd.weight", c["vocab_size"], dim)
        add_bf16("output.weight", c["vocab_size"], dim)
        writer.add_tensor("output_norm.weight", np.ones(dim, np.float32))
        attention = {"q": (q_dim, dim), "k": (kv_dim, dim), "v": (kv_dim, dim)}
        attention |= {"output": (dim, q_dim)}
        experts = {"gate": (ffn_dim, dim), "up": (ffn_dim, dim), "down": (dim, ffn_dim)}
        for layer in (f"blk.{i}" for i in range(self.n_layers)):
            for name in ("attn_norm", "post_attention_norm"):
                writer.add_tensor(f"{layer}.{name}.weight", np.ones(dim, np.float32))
            for name, shape in attention.items():
                add_bf16(f"{layer}.attn_{name}.weight", *shape)
                add_small(f"{layer}.attn_{name}.bias", shape[0])
            add_small(f"{layer}.attn_sinks.weight", n_heads)
            add_small(f"{layer}.ffn_gate_inp.weight", n_experts, dim)  # the peers want f32 here
            add_small(f"{layer}.ffn_gate_inp.bias", n_experts)
            for name, shape in experts.items():
                add_experts(f"{layer}.ffn_{name}_exps.weight", *shape)
                add_small(f"{layer}.ffn_{name}_exps.bias", n_experts, shape[0])
        finish_gguf(writer)
