"""The LiTo DiT and its samplers in f64 NumPy, with none of the product's shortcuts."""

import numpy as np

f32 = np.float32


def layer_norm(x, eps=1e-6):
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt(np.square(centred).mean(-1, keepdims=True) + eps)


def silu(x):
    return x / (1 + np.exp(-x))


def gelu(x):
    return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


class Reference:
    def __init__(self, tensors, n_heads):
        self.w = {name: values.astype(np.float64) for name, values in tensors.items()}
        self.n_heads = n_heads
        self.n_blocks = sum(name.endswith("scale_shift_table") for name in tensors)

    def lin(self, name, x):
        return x @ self.w[f"{name}.weight"].T + self.w.get(f"{name}.bias", 0)

    def affine_norm(self, name, x, eps):
        return layer_norm(x, eps) * self.w[f"{name}.weight"] + self.w[f"{name}.bias"]

    def rms(self, name, x):
        return self.w[f"{name}.scale"] * x / np.sqrt(np.square(x).mean(-1, keepdims=True) + 1e-8)

    def attend(self, name, q, k, v):
        q, k = self.rms(f"{name}.rmsnorm_q", q), self.rms(f"{name}.rmsnorm_k", k)
        q, k, v = (a.reshape(len(a), self.n_heads, -1).swapaxes(0, 1) for a in (q, k, v))
        scores = q @ k.swapaxes(1, 2) / np.sqrt(q.shape[-1])
        shares = np.exp(scores - scores.max(-1, keepdims=True))
        heads = shares / shares.sum(-1, keepdims=True) @ v
        return self.lin(f"{name}.linear_out", np.concatenate(heads, axis=-1))

    def block(self, name, x, y, m):
        shift1, scale1, gate1, shift2, scale2, gate2 = self.w[f"{name}.scale_shift_table"] + m
        qkv = self.lin(f"{name}.attn.linear_qkv", layer_norm(x) * (1 + scale1) + shift1)
        x = x + gate1 * self.attend(f"{name}.attn", *np.split(qkv, 3, -1))
        cross = f"{name}.cross_attn"
        q = self.lin(f"{cross}.linear_q", self.affine_norm(f"{cross}.layernorm_q", x, 1e-5))
        kv = self.lin(f"{cross}.linear_kv", self.affine_norm(f"{cross}.layernorm_kv", y, 1e-5))
        x = layer_norm(x + self.attend(cross, q, *np.split(kv, 2, -1)))
        u = x * (1 + scale2) + shift2
        hidden = silu(self.lin(f"{name}.mlp.w1", u)) * self.lin(f"{name}.mlp.w3", u)
        return x + gate2 * self.lin(f"{name}.mlp.w2", hidden)

    def velocity(self, z, t, cond):
        angles = (f32(t) * self.w["t_embedder.freq_bands"].astype(f32)).astype(np.float64)
        waves = np.concatenate([np.sin(angles), np.cos(angles)])
        e = self.lin("t_proj_linear2", silu(self.lin("t_proj_linear1", waves)))
        m = self.lin("t0_proj_linear", silu(e)).reshape(6, -1)
        y = self.lin("cond_embedder.y_proj.fc2", gelu(self.lin("cond_embedder.y_proj.fc1", cond)))
        x = self.affine_norm("z_proj_ln", self.lin("z_proj", z), 1e-6)
        x += self.lin("pos_proj", self.w["pos_mtx"])
        for index in range(self.n_blocks):
            x = self.block(f"blocks.{index}", x, y, m)
        hidden = silu(self.lin("final_layer.adaLN_linear1", e))
        shift, scale = np.split(self.lin("final_layer.adaLN_linear2", hidden), 2)
        return self.lin("final_layer.linear", layer_norm(x) * (1 + scale) + shift)

    def guided(self, z, t, cond, scale):
        v = self.velocity(z, t, cond)
        if scale <= 1:
            return v
        plain = self.velocity(z, t, np.tile(self.w["cond_embedder.y_embedding"], (len(cond), 1)))
        return plain + scale * (v - plain)

    def sample(self, z, cond, method, steps, scale):
        """Before de-normalising."""
        times = grid(method, steps)
        for begin, end in zip(times, times[1:], strict=False):
            h = float(end - begin)
            slope = self.guided(z, begin, cond, scale)
            if method != "euler":
                slope = (slope + self.guided(z + h * slope, end, cond, scale)) / 2
            z = z + h * slope
        return z


def grid(method, steps):
    i = np.arange(steps)
    if method.startswith("heun_"):
        return f32(1) - ((1 - i / (steps - 1)) ** float(method[5:])).astype(f32)
    start = f32(1e-4)
    step = float((f32(1) - start) / f32(steps - 1))
    return np.where(i < steps // 2, float(start) + step * i, 1 - step * (steps - 1 - i)).astype(f32)
