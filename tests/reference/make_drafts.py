"""Writes seeded draft layers for some families' fixtures, and what they guess in float64. It needs only numpy.

transformers does not run these layers. So the models are written out here, and must first agree with what transformers
gave for the fixtures themselves.
"""

import json
import struct
from pathlib import Path

import numpy as np
from fixture_files import FIXTURES, write_json
from numpy.typing import NDArray

Array = NDArray[np.float64]
Tensors = dict[str, Array]

PROMPT_TOKENS = 45
NEW_TOKENS = 24
DRAFT_TOKENS = 3
FAVOURED = (7, 8, 9)  # With a bias for these, a random layer's guesses are often right.
FREQUENCY_PENALTY = 0.25


def read_tensors(path: Path) -> Tensors:
    data = path.read_bytes()
    (size,) = struct.unpack("<Q", data[:8])
    header = json.loads(data[8 : 8 + size])
    header.pop("__metadata__", None)
    tensors = {}
    for name, entry in header.items():
        begin, end = (8 + size + offset for offset in entry["data_offsets"])
        bits = np.frombuffer(data[begin:end], "<u2").astype(np.uint32) << 16
        tensors[name] = bits.view(np.float32).astype(np.float64).reshape(entry["shape"])
    return tensors


def write_tensors(path: Path, tensors: Tensors) -> None:
    header, data = {}, b""
    for name, values in tensors.items():
        bits = (values.astype(np.float32).view(np.uint32) >> 16).astype("<u2").tobytes()
        header[name] = {"dtype": "BF16", "shape": values.shape, "data_offsets": [len(data), len(data) + len(bits)]}
        data += bits
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def under(tensors: Tensors, prefix: str) -> Tensors:
    return {name.removeprefix(prefix): values for name, values in tensors.items() if name.startswith(prefix)}


def sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


def log_sum_exp(x: Array) -> Array:
    return np.asarray(np.logaddexp.reduce(x, axis=-1, keepdims=True))


def linear(w: Tensors, name: str, x: Array) -> Array:
    return x @ w[f"{name}.weight"].T + w.get(f"{name}.bias", 0)


def mlp(w: Tensors, x: Array) -> Array:
    gate = linear(w, "gate_proj", x)
    return linear(w, "down_proj", gate * sigmoid(gate) * linear(w, "up_proj", x))


class Model:
    def __init__(self, family: str) -> None:
        config = json.loads((FIXTURES / family / "config.json").read_text())
        self.config = config.get("text_config", config)
        self.is_qwen = family.startswith("qwen")
        self.layers = self.config["num_hidden_layers"]
        stored = read_tensors(FIXTURES / family / "model.safetensors")
        self.head = stored["lm_head.weight"]
        self.w = under(stored, "model.language_model." if self.is_qwen else "model.")
        if self.is_qwen:
            self.draft_prefix = "mtp.layers.0."
            self.draft_ends = ["mtp.pre_fc_norm_embedding", "mtp.pre_fc_norm_hidden", "mtp.norm", "mtp.fc"]
        else:
            self.draft_prefix = f"model.layers.{self.layers}."
            self.draft_ends = [self.draft_prefix + name for name in ("enorm", "hnorm", "shared_head.norm", "eh_proj")]

    def rms(self, x: Array) -> Array:
        return np.asarray(x / np.sqrt((x * x).mean(-1, keepdims=True) + self.config["rms_norm_eps"]))

    def norm(self, w: Tensors, name: str, x: Array) -> Array:
        return self.rms(x) * (w[f"{name}.weight"] + self.is_qwen)

    def rotate(self, x: Array) -> Array:
        rope = self.config["rope_parameters"]
        pairs = int(x.shape[-1] * rope["partial_rotary_factor"]) // 2
        angles = np.arange(len(x))[:, None, None] * rope["rope_theta"] ** (-np.arange(pairs) / pairs)
        low, high, rest = np.split(x, [pairs, 2 * pairs], axis=-1)
        cos, sin = np.cos(angles), np.sin(angles)
        return np.concatenate([low * cos - high * sin, high * cos + low * sin, rest], axis=-1)

    def attention(self, w: Tensors, x: Array) -> Array:
        heads, size = self.config["num_attention_heads"], self.config["head_dim"]
        q, gate = np.split(linear(w, "q_proj", x).reshape(len(x), heads, -1), [size], axis=-1)
        k, v = (linear(w, name, x).reshape(len(x), -1, size) for name in ("k_proj", "v_proj"))
        q, k = self.rotate(self.norm(w, "q_norm", q)), self.rotate(self.norm(w, "k_norm", k))
        k, v = (each.repeat(heads // each.shape[1], axis=1) for each in (k, v))
        scores = np.einsum("qhd,khd->hqk", q, k) / np.sqrt(size) + np.triu(np.full((len(x), len(x)), -np.inf), 1)
        out = np.einsum("hqk,khd->qhd", np.exp(scores - log_sum_exp(scores)), v)
        return linear(w, "o_proj", (out * sigmoid(gate) if self.is_qwen else out).reshape(len(x), -1))

    def delta_net(self, w: Tensors, x: Array) -> Array:
        heads, key_heads = self.config["linear_num_value_heads"], self.config["linear_num_key_heads"]
        size = self.config["linear_key_head_dim"]
        padded = np.pad(linear(w, "in_proj_qkv", x), ((3, 0), (0, 0)))
        mixed = np.sum([padded[tap : tap + len(x)] * w["conv1d.weight"][:, 0, tap] for tap in range(4)], axis=0)
        q, k, v = np.split(mixed * sigmoid(mixed), [key_heads * size, 2 * key_heads * size], axis=-1)
        q, k = (each.reshape(len(x), key_heads, size).repeat(heads // key_heads, axis=1) for each in (q, k))
        q, k = (each / np.sqrt((each * each).sum(-1, keepdims=True) + 1e-6) for each in (q, k))
        v, z = v.reshape(len(x), heads, -1), linear(w, "in_proj_z", x).reshape(len(x), heads, -1)
        beta = sigmoid(linear(w, "in_proj_b", x))
        decay = np.exp(-np.exp(w["A_log"]) * np.logaddexp(0, linear(w, "in_proj_a", x) + w["dt_bias"]))
        state, out = np.zeros((heads, size, v.shape[-1])), np.zeros_like(v)
        for t in range(len(x)):
            state *= decay[t, :, None, None]
            state += np.einsum("hk,hv->hkv", k[t], beta[t, :, None] * (v[t] - np.einsum("hkv,hk->hv", state, k[t])))
            out[t] = np.einsum("hkv,hk->hv", state, q[t]) / np.sqrt(size)
        return linear(w, "out_proj", (self.rms(out) * w["norm.weight"] * z * sigmoid(z)).reshape(len(x), -1))

    def experts(self, w: Tensors, x: Array) -> Array:
        logits = linear(w, "gate", x)
        scores = np.exp(logits) if self.is_qwen else sigmoid(logits)
        ranks = np.argsort(np.argsort(-scores - w.get("gate.e_score_correction_bias", 0), axis=-1), axis=-1)
        weights = np.where(ranks < self.config["num_experts_per_tok"], scores, 0)
        weights *= self.config.get("routed_scaling_factor", 1) / weights.sum(-1, keepdims=True)
        if self.is_qwen:
            out = mlp(under(w, "shared_expert."), x) * sigmoid(linear(w, "shared_expert_gate", x))
        else:
            out = mlp(under(w, "shared_experts."), x)
        for expert in range(logits.shape[-1]):
            out += weights[:, expert, None] * mlp(under(w, f"experts.{expert}."), x)
        return out

    def layer(self, w: Tensors, x: Array) -> Array:
        normed = self.norm(w, "input_layernorm", x)
        recurrent = under(w, "linear_attn.")
        x = x + (self.delta_net(recurrent, normed) if recurrent else self.attention(under(w, "self_attn."), normed))
        feed_forward = self.experts if "mlp.gate.weight" in w else mlp
        return x + feed_forward(under(w, "mlp."), self.norm(w, "post_attention_layernorm", x))

    def states(self, tokens: list[int]) -> Array:
        x = self.w["embed_tokens.weight"][tokens]
        for index in range(self.layers):
            x = self.layer(under(self.w, f"layers.{index}."), x)
        return self.norm(self.w, "norm", x)

    def draft_states(self, w: Tensors, next_tokens: list[int], states: Array) -> Array:
        of_embedding, of_state, of_result, projection = self.draft_ends
        embedded = self.w["embed_tokens.weight"][next_tokens]
        joined = np.concatenate([self.norm(w, of_embedding, embedded), self.norm(w, of_state, states)], axis=-1)
        return self.norm(w, of_result, self.layer(under(w, self.draft_prefix), linear(w, projection, joined)))

    def random_draft_layer(self) -> Tensors:
        """With the shapes of layer 2, which has attention in every fixture."""
        hidden = self.config["hidden_size"]
        shapes = {self.draft_prefix + name: values.shape for name, values in under(self.w, "layers.2.").items()}
        shapes |= {f"{name}.weight": (hidden,) for name in self.draft_ends[:3]}
        shapes[f"{self.draft_ends[3]}.weight"] = (hidden, 2 * hidden)
        random = np.random.RandomState(1)
        return {
            name: random.normal("norm" in name and not self.is_qwen, shape[1] ** -0.5 if shape[1:] else 0.3, shape)
            for name, shape in shapes.items()
        }


def check_against_transformers(model: Model, family: str) -> None:
    forced = json.loads((FIXTURES / family / "forced.json").read_text())
    tokens = forced["tokens"]
    logits = model.states(tokens[:-1]) @ model.head.T
    logprobs = (logits - log_sum_exp(logits))[np.arange(len(logits)), tokens[1:]]
    np.testing.assert_allclose(logprobs, forced["logprobs"], atol=1e-3)


def choose(logits: Array, answer: list[int]) -> int:
    return max(FAVOURED, key=lambda token: logits[token] - FREQUENCY_PENALTY * answer.count(token))


def guesses_after(model: Model, draft: Tensors, tokens: list[int]) -> list[dict[str, float]]:
    """Each later guess takes the layer's own last state for the model's."""
    states, next_tokens, guesses = model.states(tokens[:-1]), tokens[1:], []
    for _ in range(DRAFT_TOKENS):
        state = model.draft_states(draft, next_tokens, states)[-1]
        logits = model.head @ state
        token = choose(logits, next_tokens[PROMPT_TOKENS - 1 :])
        guesses.append({"token": token, "best_logit": logits.max(), "log_sum_exp": log_sum_exp(logits)[0]})
        states, next_tokens = np.vstack([states, state]), [*next_tokens, token]
    return guesses


def write_fixture(family: str) -> None:
    model = Model(family)
    check_against_transformers(model, family)
    file = FIXTURES / "drafts" / f"{family}.safetensors"
    file.parent.mkdir(exist_ok=True)
    write_tensors(file, model.random_draft_layer())
    draft = read_tensors(file)

    prompt = np.random.RandomState(2).randint(0, 200, PROMPT_TOKENS).tolist()
    answer: list[int] = []
    guesses = []
    for _ in range(NEW_TOKENS):
        answer.append(choose(model.head @ model.states(prompt + answer)[-1], answer))
        guesses.append(guesses_after(model, draft, prompt + answer))
    request = {"prompt": prompt, "favoured": FAVOURED, "frequency_penalty": FREQUENCY_PENALTY}
    write_json(file.with_name(f"{family}.json"), request | {"answer": answer, "guesses": guesses})


if __name__ == "__main__":
    for name in ("qwen3.5", "qwen3.5-moe", "glm4-moe"):
        write_fixture(name)
