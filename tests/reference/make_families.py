"""Writes a tiny checkpoint of every model family with transformers, and what transformers makes of it.

Beside each is forced.json: a random sequence, the float32 log-probability of each of its tokens, and how far from those
transformers itself is in the 16-bit types (root mean square, or with experts the median).
The checkpoints of GPT-2 and Llama, which also have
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
DELTA_NET = LLAMA_LIKE | {
    "num_hidden_layers": 4,
    "head_dim": 24,
    "layer_types": ["linear_attention", "linear_attention", "full_attention", "linear_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 20,
    "linear_value_head_dim": 12,
}
QWEN_EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 36}
GEMMA = LLAMA_LIKE | {"head_dim": 24, "sliding_window": 21, "pad_token_id": 0}
GEMMA_4 = GEMMA | {
    "layer_types": ["sliding_attention", "sliding_attention", "full_attention"],
    "final_logit_softcapping": 3.0,
    "hidden_size_per_layer_input": 0,
    "global_head_dim": 40,
}
VISION = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "patch_size": 2}
QWEN_VISION = {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 1, "out_hidden_size": 40}
QWEN_VISION |= {"patch_size": 2, "num_position_embeddings": 4}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}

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
    "granitemoe": tf.GraniteMoeConfig(
        **LLAMA_LIKE,
        num_local_experts=5,
        num_experts_per_tok=2,
        embedding_multiplier=3.3,
        attention_multiplier=0.21,
        residual_multiplier=0.71,
        logits_scaling=1.7,
    ),
    "qwen3-moe": tf.Qwen3MoeConfig(**LLAMA_LIKE, **QWEN_EXPERTS, head_dim=20, mlp_only_layers=[1]),
    "mixtral": tf.MixtralConfig(**LLAMA_LIKE, num_local_experts=4, sliding_window=70),
    "qwen3.5": tf.Qwen3_5Config(text_config=DELTA_NET, vision_config=QWEN_VISION),
    "qwen3.5-moe": tf.Qwen3_5MoeConfig(
        text_config=DELTA_NET | QWEN_EXPERTS | {"shared_expert_intermediate_size": 36}, vision_config=QWEN_VISION
    ),
    "qwen3-next": tf.Qwen3NextConfig(**DELTA_NET, **QWEN_EXPERTS, shared_expert_intermediate_size=36),
    "gemma3": tf.Gemma3Config(
        text_config=GEMMA
        | {
            "sliding_window_pattern": 2,
            "query_pre_attn_scalar": 50,
            "rope_scaling": {"rope_type": "linear", "factor": 8.0},
        },
        vision_config=VISION | {"image_size": 4},
        mm_tokens_per_image=4,
    ),
    "gemma4": tf.Gemma4Config(
        text_config=GEMMA_4 | {"global_head_dim": 512, "attention_k_eq_v": True, "num_global_key_value_heads": 1},
        vision_config=VISION | {"num_key_value_heads": 1, "head_dim": 8, "position_embedding_size": 4},
    ),
    "gemma4-moe": tf.Gemma4TextConfig(
        **GEMMA_4, enable_moe_block=True, num_experts=6, top_k_experts=2, moe_intermediate_size=36
    ),
    "gemma4-small": tf.Gemma4TextConfig(
        **GEMMA_4
        | {
            "num_hidden_layers": 5,
            "layer_types": ["sliding_attention", "full_attention"] * 2 + ["full_attention"],
            "hidden_size_per_layer_input": 12,
        },
        vocab_size_per_layer_input=203,
        num_kv_shared_layers=3,
        use_double_wide_mlp=True,
    ),
    "gpt-oss": tf.GptOssConfig(
        **LLAMA_LIKE,
        head_dim=16,
        num_local_experts=5,
        num_experts_per_tok=2,
        sliding_window=21,
        rope_parameters=YARN | {"truncate": False, "rope_theta": 150000.0},
    ),
    "mistral3": tf.Mistral3Config(
        text_config=LLAMA_LIKE
        | {
            "model_type": "ministral3",
            "head_dim": 16,
            "rope_parameters": YARN
            | {"rope_theta": 1e6, "mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.4},
        },
        vision_config=VISION | {"model_type": "pixtral", "image_size": 4, "head_dim": 8},
        tie_word_embeddings=False,
    ),
    "ministral": tf.MinistralConfig(
        **LLAMA_LIKE,
        head_dim=16,
        sliding_window=21,
        layer_types=["sliding_attention", "full_attention", "sliding_attention"],
    ),
    "phi3": tf.Phi3Config(
        **LLAMA_LIKE | {"hidden_size": 72, "num_attention_heads": 6},
        pad_token_id=0,
        original_max_position_embeddings=32,
        partial_rotary_factor=0.5,
        rope_scaling={"type": "longrope", "short_factor": [1.0, 1.1, 1.2], "long_factor": [1.5, 3.0, 9.0]},
    ),
    "smollm3": tf.SmolLM3Config(**LLAMA_LIKE, pad_token_id=0, no_rope_layer_interval=2),
    "glm4-moe": tf.Glm4MoeConfig(
        **LLAMA_LIKE,
        head_dim=24,
        attention_bias=True,
        use_qk_norm=True,
        n_routed_experts=6,
        num_experts_per_tok=2,
        moe_intermediate_size=36,
        routed_scaling_factor=1.5,
    ),
}

# transformers saves every key. These fixtures keep only the ones listed, and so test what the absent ones mean.
KEPT_KEYS = {"granite-defaults": {"model_type", "mlp_bias", *LLAMA_LIKE} - {"num_key_value_heads"}}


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


# Means other than the usual. A state then lasts for many tokens, and Gemma 4's unscaled scores stay moderate.
MEANS = {"A_log": -1.0, "dt_bias": -1.0}
GEMMA_4_MEANS = {"q_norm.weight": 0.1}


def auto_class(config: Any) -> Any:
    return tf.AutoModelForImageTextToText if hasattr(config, "vision_config") else tf.AutoModelForCausalLM


def randomise(name: str, tensor: torch.Tensor, model_type: str) -> None:
    means = GEMMA_4_MEANS if model_type.startswith("gemma4") else MEANS
    mean = next((value for ending, value in means.items() if name.endswith(ending)), None)
    if name.endswith("gate_up_proj_bias"):
        tensor.normal_(0, 4)  # so that some gates and values are clamped
    elif tensor.dim() == 1:
        tensor.normal_(mean or (0 if name.endswith("bias") else 1), 0.15)
    else:
        tensor.normal_(0, tensor.shape[-1 if tensor.dim() == 3 else 1] ** -0.5)


def random_model(config: Any) -> Any:
    """No bias is 0 and no norm weight is 1."""
    torch.manual_seed(0)
    model = auto_class(config).from_config(config, dtype=torch.float32)
    learned = ("layer_scalar", "e_score_correction_bias")
    buffers = [(name, buffer) for name, buffer in model.named_buffers() if name.endswith(learned)]
    for name, tensor in [*model.named_parameters(), *buffers]:
        randomise(name, tensor, config.model_type)
    return model


def write_checkpoint(config: Any, folder: Path) -> None:
    """Stored as bfloat16, so that every type starts from the same weights."""
    random_model(config).bfloat16().save_pretrained(folder)
    if kept := KEPT_KEYS.get(folder.name):
        saved = json.loads((folder / "config.json").read_text())
        write_json(folder / "config.json", {key: value for key, value in saved.items() if key in kept})


def token_logprobs(model: Any, tokens: list[int]) -> torch.Tensor:
    """Of each token after the first, given those before it."""
    ids = torch.tensor([tokens])
    logits: torch.Tensor = model(ids, attention_mask=torch.ones_like(ids)).logits[0, :-1]
    return logits.double().log_softmax(-1).gather(1, ids[0, 1:, None]).flatten()


def forced_logprobs(folder: Path, dtype: torch.dtype, tokens: list[int]) -> torch.Tensor:
    config = tf.AutoConfig.from_pretrained(folder)
    # Experts are computed one by one: the grouped kernels need aligned sizes.
    model = auto_class(config).from_pretrained(folder, dtype=dtype, experts_implementation="eager")
    return token_logprobs(model.eval(), tokens)


def has_experts(folder: Path) -> bool:
    config = tf.AutoConfig.from_pretrained(folder).get_text_config()
    return any(getattr(config, key, None) for key in ("num_experts_per_tok", "top_k_experts"))


def write_reference(folder: Path) -> None:
    tokens = random.Random(1).choices(range(200), k=LENGTH)
    exact = forced_logprobs(folder, torch.float32, tokens)
    by_median = has_experts(folder)

    def distance(dtype: str) -> float:
        errors = (forced_logprobs(folder, getattr(torch, dtype), tokens) - exact).abs()
        return float(errors.median() if by_median else errors.square().mean().sqrt())

    logprobs = [round(value, 6) for value in exact.tolist()]
    reference = {"tokens": tokens, "logprobs": logprobs, "distances": {n: distance(n) for n in ("bfloat16", "float16")}}
    write_json(folder / "forced.json", reference | ({"by_median": True} if by_median else {}))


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
