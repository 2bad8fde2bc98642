"""Writes a tiny checkpoint of every model family with transformers, and what transformers makes of it.

Beside each is forced.json: a random sequence, the float32 log-probability of each of its tokens, and how far from those
transformers itself is in the 16-bit types (root mean square). The checkpoints of GPT-2 and Llama, which also have
tokenizers, come from make_fixtures.py.

Usage: python tests/reference/make_families.py
"""

import random
from pathlib import Path
from typing import Any

import torch
import transformers as tf
from fixture_files import FIXTURES, write_json

LENGTH = 300
COMMON = {"vocab_size": 203, "bos_token_id": 1, "eos_token_id": 2}
LLAMA_LIKE = COMMON | {
    "hidden_size": 40,
    "intermediate_size": 56,
    "num_hidden_layers": 3,
    "max_position_embeddings": 512,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}
OPT = COMMON | {"hidden_size": 40, "ffn_dim": 56, "num_hidden_layers": 3, "num_attention_heads": 2}

# No size is a multiple of a tile, and every window is far shorter than the sequence.
CONFIGS = {
    "gpt-neo": tf.GPTNeoConfig(
        hidden_size=40,
        intermediate_size=56,
        num_layers=4,
        num_heads=2,
        attention_types=[[["global", "local"], 2]],
        window_size=4,
        **COMMON,
    ),
    "gpt-j": tf.GPTJConfig(n_embd=40, n_inner=56, n_layer=3, n_head=2, rotary_dim=12, n_positions=512, **COMMON),
    "opt": tf.OPTConfig(max_position_embeddings=512, **OPT),
    "opt-350m-layout": tf.OPTConfig(
        max_position_embeddings=512, do_layer_norm_before=False, word_embed_proj_dim=24, **OPT
    ),
    "mistral": tf.MistralConfig(**LLAMA_LIKE | {"num_attention_heads": 8}, head_dim=16, sliding_window=70),
    "qwen2": tf.Qwen2Config(
        **LLAMA_LIKE | {"hidden_size": 72},
        use_sliding_window=True,
        sliding_window=21,
        max_window_layers=1,
        tie_word_embeddings=True,
    ),
    "qwen3": tf.Qwen3Config(**LLAMA_LIKE, head_dim=36, rope_parameters={"rope_type": "default", "rope_theta": 1e6}),
}


def write_checkpoint(config: Any, folder: Path) -> None:
    """Stored as bfloat16, so that every type starts from the same weights. No bias is 0 and no norm weight is 1."""
    torch.manual_seed(0)
    model = tf.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    for name, parameter in model.named_parameters():
        if parameter.dim() == 1:
            parameter.normal_(0 if name.endswith("bias") else 1, 0.15)
        else:
            parameter.normal_(0, parameter.shape[1] ** -0.5)
    model.bfloat16().save_pretrained(folder)


def forced_logprobs(folder: Path, dtype: torch.dtype, tokens: list[int]) -> torch.Tensor:
    model = tf.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype).eval()
    ids = torch.tensor([tokens])
    logits: torch.Tensor = model(ids, attention_mask=torch.ones_like(ids)).logits[0, :-1]
    return logits.double().log_softmax(-1).gather(1, ids[0, 1:, None]).flatten()


def write_reference(folder: Path) -> None:
    tokens = random.Random(1).choices(range(200), k=LENGTH)
    exact = forced_logprobs(folder, torch.float32, tokens)
    distances = {
        name: float((forced_logprobs(folder, getattr(torch, name), tokens) - exact).square().mean().sqrt())
        for name in ("bfloat16", "float16")
    }
    logprobs = [round(value, 6) for value in exact.tolist()]
    write_json(folder / "forced.json", {"tokens": tokens, "logprobs": logprobs, "distances": distances})


def main() -> None:
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    for name, config in CONFIGS.items():
        write_checkpoint(config, FIXTURES / name)
    for name in ("gpt2", "llama", *CONFIGS):
        write_reference(FIXTURES / name)


if __name__ == "__main__":
    main()
