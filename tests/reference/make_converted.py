"""Has llama.cpp's own converter write tiny GGUF models of the newer families, and notes what transformers makes of them.

Every matrix is made of blocks that Q8_0 holds exactly, so the original is the reference for the quantised file.

Usage: python tests/reference/make_converted.py LLAMA_CPP_SOURCE
"""

import importlib
import random
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from fixture_files import FIXTURES, write_json
from make_families import CONFIGS, forced_logprobs, random_model

FOLDER = FIXTURES / "converted"
LENGTH = 150
BLOCK = 32
SIZES = {"hidden_size": 32, "intermediate_size": 32, "moe_intermediate_size": 32, "shared_expert_intermediate_size": 32}
DELTA_NET = {"linear_value_head_dim": 32, "head_dim": 8}

# What differs from the family's other fixture, mostly because GGUF cannot say it.
CHANGES: dict[str, dict[str, Any]] = {
    "granitemoe": {},
    "qwen3-moe": {"mlp_only_layers": [], "norm_topk_prob": True},
    "mixtral": {"sliding_window": None},
    "qwen3.5": DELTA_NET,
    "qwen3.5-moe": DELTA_NET,
    "qwen3-next": DELTA_NET,
    "gemma3": {"num_hidden_layers": 6, "layer_types": None, "sliding_window_pattern": 6, "query_pre_attn_scalar": 24},
    "gemma4": {"per_layer_config": {"2": {"head_dim": 64, "num_key_value_heads": 1}}},
    "gemma4-moe": {},
    "gemma4-small": {"hidden_size_per_layer_input": 32},
    "gpt-oss": {},
    "mistral3": {},
    "phi3": {"hidden_size": 96, "num_attention_heads": 8},
    "smollm3": {},
    "glm4-moe": {},
}


def changed_config(name: str) -> Any:
    keys = CONFIGS[name].to_dict()
    text = keys.get("text_config", keys)
    text |= {key: size for key, size in SIZES.items() if text.get(key)} | CHANGES[name]
    return type(CONFIGS[name]).from_dict(keys)


def fit_to_q8_0(model: Any) -> None:
    """Each block becomes whole multiples of a power of two, of which the largest is 127."""
    for name, parameter in model.named_parameters():
        is_transposed = model.config.model_type == "gpt_oss" and name.endswith("_proj")
        matrix = parameter.transpose(-1, -2) if is_transposed else parameter
        if matrix.dim() < 2 or matrix.shape[-1] % BLOCK != 0 or name.endswith("bias"):
            continue
        scale = 2 ** (matrix.abs().max() / 127).log2().floor()
        codes = (matrix / scale).round().clamp(-127, 127)
        codes[..., ::BLOCK] = 127 * torch.where(codes[..., ::BLOCK] < 0, -1, 1)
        matrix.copy_(codes * scale)


def convert(folder: Path, target: Path) -> None:
    """Without a vocabulary. Gemma's converter still counts the tokens."""
    base = importlib.import_module("conversion.base")
    prepare = base.TextModel.prepare_metadata

    def prepare_without_vocabulary(self: Any, vocab_only: bool) -> None:
        self.set_vocab = lambda: self.gguf_writer.add_tokenizer_model("none")
        prepare(self, vocab_only)

    write_json(folder / "tokenizer.json", {"model": {"vocab": list(range(203))}, "added_tokens": []})
    options = ["--no-mtp"] if target.stem.startswith(("qwen3.5", "qwen3-next")) else []
    sys.argv[1:] = [str(folder), "--outtype", "q8_0", "--model-name", target.stem, "--outfile", str(target), *options]
    base.TextModel.prepare_metadata = prepare_without_vocabulary
    importlib.import_module("convert_hf_to_gguf").main()
    base.TextModel.prepare_metadata = prepare


def main() -> None:
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    sys.path[:0] = [sys.argv[1], str(Path(sys.argv[1], "gguf-py"))]
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    tokens = random.Random(1).choices(range(200), k=LENGTH)
    for name in CHANGES:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch, name)
            model = random_model(changed_config(name))
            fit_to_q8_0(model)
            model.bfloat16().save_pretrained(folder)
            logprobs = [round(value, 6) for value in forced_logprobs(folder, torch.float32, tokens).tolist()]
            write_json(FOLDER / f"{name}.json", {"tokens": tokens, "logprobs": logprobs})
            convert(folder, FOLDER / f"{name}.gguf")


if __name__ == "__main__":
    main()
