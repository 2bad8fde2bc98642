"""Full-size GGUF files of a Llama shape with random weights, for measuring speed and memory. It needs only numpy.

Usage: python tests/gpu/gguf_files.py CONFIG.json FILE.gguf [Q4_K_M|TYPE]
"""

import functools
import json
import struct
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

ALIGNMENT = 32
NOISE_BYTES = 2**23


@dataclass(frozen=True)
class TensorType:
    id: int
    block_weights: int
    block_bytes: int
    # The bytes at which a block's float16 factors start, and values that give random codes a mean of about 0.
    factors: dict[int, float]
    spread: float  # Of the weights that they give.


TYPES = {
    "F32": TensorType(0, 1, 4, {}, 1),
    "F16": TensorType(1, 1, 2, {}, 1),
    "BF16": TensorType(30, 1, 2, {}, 1),
    "Q4_0": TensorType(2, 32, 18, {0: 1}, 4.6),
    "Q4_1": TensorType(3, 32, 20, {0: 1, 2: -7.5}, 4.6),
    "Q5_0": TensorType(6, 32, 22, {0: 1}, 9.2),
    "Q5_1": TensorType(7, 32, 24, {0: 1, 2: -15.5}, 9.2),
    "Q8_0": TensorType(8, 32, 34, {0: 1}, 74),
    "Q4_K": TensorType(12, 256, 144, {0: 1, 2: 7.5}, 258),
    "Q5_K": TensorType(13, 256, 176, {0: 1, 2: 15.5}, 527),
    "Q6_K": TensorType(14, 256, 210, {208: 1}, 1366),
    "IQ4_NL": TensorType(20, 32, 18, {0: 1}, 67),
    "IQ4_XS": TensorType(23, 256, 136, {0: 1}, 1245),
    "MXFP4": TensorType(39, 32, 17, {}, 2.9),
}

# What llama.cpp stores where a row is not whole superblocks.
FALLBACKS = {"Q4_K": "Q5_0", "Q5_K": "Q5_1", "Q6_K": "Q8_0", "IQ4_XS": "IQ4_NL"}


@functools.cache
def noise(name: str, spread: float) -> memoryview:
    """Whole blocks, whose weights have about this standard deviation."""
    kind, generator = TYPES[name], np.random.default_rng(0)
    count = NOISE_BYTES // kind.block_bytes
    if kind.block_weights == 1:
        values = generator.standard_normal(count, dtype=np.float32) * np.float32(spread)
        plain: NDArray[Any] = values.view(np.uint16)[1::2] if name == "BF16" else values.astype(f"f{kind.block_bytes}")
        return memoryview(plain.tobytes())
    blocks = generator.integers(0, 256, (count, kind.block_bytes), dtype=np.uint8)
    scales = spread / kind.spread * generator.choice([-1, 1], (count, 1)) * generator.uniform(0.8, 1.2, (count, 1))
    for start, factor in kind.factors.items():
        blocks[:, start : start + 2] = (scales * factor).astype(np.float16).view(np.uint8)
    if name == "MXFP4":
        blocks[:, :1] = 127 + np.round(np.log2(np.abs(scales)))
    return memoryview(blocks.tobytes())


def q4_k_m_type(module: str, layer: int, config: dict[str, Any]) -> str:
    """The type that llama-quantize gives a matrix. A tied embedding counts as the output."""
    layers = config["num_hidden_layers"]
    has_more_bits = layer < layers // 8 or layer >= 7 * layers // 8 or (layer - layers // 8) % 3 == 2
    if module == "output" or (module in ("attn_v", "ffn_down") and has_more_bits):
        return "Q6_K"
    is_70b = layers == 80 and config.get("num_key_value_heads") not in (None, config["num_attention_heads"])
    return "Q5_K" if module == "attn_v" and is_70b else "Q4_K"


def text(value: str) -> bytes:
    return struct.pack("<Q", len(value)) + value.encode()


def entry(key: str, value: float | str) -> bytes:
    if isinstance(value, str):
        return text(key) + struct.pack("<I", 8) + text(value)
    return text(key) + (struct.pack("<If", 6, value) if isinstance(value, float) else struct.pack("<II", 4, value))


def write_llama(config: dict[str, Any], path: Path, mix: str = "Q4_K_M") -> None:
    """`config` is a config.json, and `mix` is Q4_K_M or one of TYPES. The file has no tokenizer and no RoPE scaling."""
    hidden, mlp, heads = config["hidden_size"], config["intermediate_size"], config["num_attention_heads"]
    kv_heads, head = config.get("num_key_value_heads") or heads, config.get("head_dim") or hidden // heads
    keys = {
        "general.architecture": "llama",
        "llama.vocab_size": config["vocab_size"],
        "llama.block_count": config["num_hidden_layers"],
        "llama.context_length": config["max_position_embeddings"],
        "llama.embedding_length": hidden,
        "llama.feed_forward_length": mlp,
        "llama.attention.head_count": heads,
        "llama.attention.head_count_kv": kv_heads,
        "llama.attention.key_length": head,
        "llama.attention.value_length": head,
        "llama.attention.layer_norm_rms_epsilon": float(config.get("rms_norm_eps", 1e-6)),
        "llama.rope.dimension_count": head,
        "llama.rope.freq_base": float((config.get("rope_parameters") or config).get("rope_theta", 10000)),
        "tokenizer.ggml.model": "none",
    }

    tensors: list[tuple[str, list[int], str]] = []  # With the innermost dimension first.

    def add_matrix(name: str, module: str, layer: int, outputs: int, inputs: int) -> None:
        kind = q4_k_m_type(module, layer, config) if mix == "Q4_K_M" else mix
        while inputs % TYPES[kind].block_weights:
            kind = FALLBACKS.get(kind, "F16")
        tensors.append((name, [inputs, outputs], kind))

    is_tied = config.get("tie_word_embeddings", False)
    add_matrix("token_embd", "output" if is_tied else "token_embd", 0, config["vocab_size"], hidden)
    if not is_tied:
        add_matrix("output", "output", 0, config["vocab_size"], hidden)
    tensors.append(("output_norm", [hidden], "F32"))
    shapes = {
        "attn_q": (heads * head, hidden),
        "attn_k": (kv_heads * head, hidden),
        "attn_v": (kv_heads * head, hidden),
        "attn_output": (hidden, heads * head),
        "ffn_gate": (mlp, hidden),
        "ffn_up": (mlp, hidden),
        "ffn_down": (hidden, mlp),
    }
    for layer in range(config["num_hidden_layers"]):
        tensors += [(f"blk.{layer}.{norm}", [hidden], "F32") for norm in ("attn_norm", "ffn_norm")]
        for module, shape in shapes.items():
            add_matrix(f"blk.{layer}.{module}", module, layer, *shape)
    write_file(path, keys, tensors)


def write_file(path: Path, keys: dict[str, Any], tensors: list[tuple[str, list[int], str]]) -> None:
    """Norm weights are 1. A matrix keeps the variance of its input, and is cut from one block of noise for its type."""
    sizes = [int(np.prod(shape)) // TYPES[kind].block_weights * TYPES[kind].block_bytes for _, shape, kind in tensors]
    header = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(keys)) + b"".join(map(entry, keys, keys.values()))
    offset = 0
    for (name, shape, kind), size in zip(tensors, sizes, strict=True):
        header += text(f"{name}.weight") + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, TYPES[kind].id, offset)
        offset += size + -size % ALIGNMENT

    generator = np.random.default_rng(1)
    with path.open("wb") as file:
        file.write(header + bytes(-len(header) % ALIGNMENT))
        for (_, shape, kind), size in zip(tensors, sizes, strict=True):
            if len(shape) == 1:
                file.write(np.ones(shape, np.float32).tobytes())
            else:
                source, block, left = noise(kind, shape[0] ** -0.5), TYPES[kind].block_bytes, size
                while left:
                    start = int(generator.integers(len(source) // block // 2)) * block
                    left -= file.write(source[start : start + left])
            file.write(bytes(-size % ALIGNMENT))


if __name__ == "__main__":
    write_llama(json.loads(Path(sys.argv[1]).read_text()), Path(sys.argv[2]), *sys.argv[3:])
