"""Writes a tiny checkpoint of every model family with transformers, and what transformers makes of it.

Beside each is forced.json: a random sequence, the float32 log-probability of each of its tokens, and how far from those
transformers itself is in the 16-bit types (root mean square). The checkpoints of GPT-2 and Llama, which also have
tokenizers, come from make_fixtures.py. reference/variants.json has the log-probabilities of those checkpoints with
other keys in their config.json.

Usage: python tests/reference/make_families.py [FIXTURE...]

Given names from CONFIGS, it writes only those fixtures. Otherwise it rewrites them all, and the variants.
"""

import json
import random
import shutil
import sys
import tempfile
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
    "granite": tf.GraniteConfig(
        **LLAMA_LIKE,
        embedding_multiplier=3.3,
        attention_multiplier=0.21,
        residual_multiplier=0.71,
        logits_scaling=1.7,
        attention_bias=True,
        mlp_bias=True,
        tie_word_embeddings=True,
    ),
    "granite-defaults": tf.GraniteConfig(**LLAMA_LIKE | {"num_key_value_heads": None}, mlp_bias=True),
}

# transformers saves every key. These fixtures keep only the ones listed, and so test what the absent ones mean.
KEPT_KEYS = {"granite-defaults": {"model_type", "mlp_bias", *LLAMA_LIKE} - {"num_key_value_heads"}}

YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}


def in_version_4(**scaling: Any) -> dict[str, Any]:
    return {"rope_parameters": None, "rope_theta": 5000.0, "rope_scaling": scaling}


def in_version_5(**parameters: Any) -> dict[str, Any]:
    return {"rope_parameters": {"rope_theta": 5000.0} | parameters}


VARIANT_LENGTH = 40
VARIANTS: list[tuple[str, dict[str, Any]]] = [
    *((name, {"activation_function": "gelu"}) for name in ("gpt2", "gpt-neo", "gpt-j", "opt")),
    *(("opt", {"activation_function": name}) for name in ("quick_gelu", "relu2", "gelu_accurate", "linear")),
    *(("mistral", {"hidden_act": name}) for name in ("gelu", "gelu_python", "gelu_python_tanh", "quick_gelu", "relu2")),
    ("llama", in_version_4(type="linear", factor=2.5)),
    ("mistral", in_version_5(rope_type="linear", factor=8.0)),
    ("llama", in_version_4(type="dynamic", factor=2.0)),
    ("qwen2", in_version_5(rope_type="dynamic", factor=2.0)),
    ("qwen2", in_version_4(type="yarn", factor=4.0, original_max_position_embeddings=128)),
    ("qwen3", in_version_4(type="yarn", factor=3.0)),
    ("qwen3", in_version_5(**YARN) | {"original_max_position_embeddings": 32}),
    *(
        ("qwen3", in_version_5(**YARN | keys))
        for keys in (
            {},
            {"factor": None},
            {"attention_factor": 1.5},
            {"beta_fast": 8.0, "beta_slow": 2.0},
            {"beta_fast": 4.0, "beta_slow": 4.0, "truncate": False},
            {"mscale": 2.0, "mscale_all_dim": 0.5},
            {"mscale": 2.0, "mscale_all_dim": 0},
            {"truncate": False},
            {"truncate": None},
        )
    ),
    ("mistral", in_version_5(rope_type="llama3", factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0)),
    ("gpt-j", {"tie_word_embeddings": True}),
    ("qwen3", {"tie_word_embeddings": True}),
]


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
    if kept := KEPT_KEYS.get(folder.name):
        saved = json.loads((folder / "config.json").read_text())
        write_json(folder / "config.json", {key: value for key, value in saved.items() if key in kept})


def token_logprobs(model: Any, tokens: list[int]) -> torch.Tensor:
    """Of each token after the first, given those before it."""
    ids = torch.tensor([tokens])
    logits: torch.Tensor = model(ids, attention_mask=torch.ones_like(ids)).logits[0, :-1]
    return logits.double().log_softmax(-1).gather(1, ids[0, 1:, None]).flatten()


def forced_logprobs(folder: Path, dtype: torch.dtype, tokens: list[int]) -> torch.Tensor:
    return token_logprobs(tf.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype).eval(), tokens)


def write_reference(folder: Path) -> None:
    tokens = random.Random(1).choices(range(200), k=LENGTH)
    exact = forced_logprobs(folder, torch.float32, tokens)
    distances = {
        name: float((forced_logprobs(folder, getattr(torch, name), tokens) - exact).square().mean().sqrt())
        for name in ("bfloat16", "float16")
    }
    logprobs = [round(value, 6) for value in exact.tolist()]
    write_json(folder / "forced.json", {"tokens": tokens, "logprobs": logprobs, "distances": distances})


def write_variants() -> None:
    tokens = random.Random(2).choices(range(200), k=VARIANT_LENGTH)
    variants = []
    for family, keys in VARIANTS:
        with tempfile.TemporaryDirectory() as folder:
            shutil.copy(FIXTURES / family / "model.safetensors", folder)
            config = json.loads((FIXTURES / family / "config.json").read_text())
            write_json(Path(folder, "config.json"), config | keys)
            logprobs = forced_logprobs(Path(folder), torch.float32, tokens).tolist()
        variants.append({"family": family, "keys": keys, "logprobs": [round(value, 6) for value in logprobs]})
    write_json(FIXTURES / "reference/variants.json", {"tokens": tokens, "variants": variants})


def main() -> None:
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    chosen = sys.argv[1:]
    for name in chosen or CONFIGS:
        write_checkpoint(CONFIGS[name], FIXTURES / name)
    for name in chosen or ("gpt2", "llama", *CONFIGS):
        write_reference(FIXTURES / name)
    if not chosen:
        write_variants()


if __name__ == "__main__":
    main()
