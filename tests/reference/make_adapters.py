"""Writes small LoRA adapters for some of the family fixtures with PEFT, and what PEFT makes of them.

Each is named after its base. Beside it is expected.json: a random sequence, and its float32 log-probabilities.

Usage: python tests/reference/make_adapters.py
"""

import random
import shutil
from typing import Any

import peft
import torch
import transformers as tf
from fixture_files import FIXTURES, write_json
from make_families import token_logprobs

LENGTH = 60
ADAPTERS: dict[str, dict[str, Any]] = {
    # Biases, a multiplier on updates, a tied head, and ranks and scales that differ within a layer and between layers.
    "granite": {
        "r": 4,
        "lora_alpha": 6,
        "target_modules": ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj", "lm_head"],
        "rank_pattern": {"k_proj": 3, r"^model\.layers\.1\..*\.v_proj": 18},
        "alpha_pattern": {"layers.2.mlp.up_proj": 1, "up_proj": 9},
    },
    # A piece without an adapter between two that have one, a gate without its partner, and a layer with none.
    "mistral": {
        "r": 5,
        "lora_alpha": 3,
        "use_rslora": True,
        "target_modules": ["q_proj", "v_proj", "gate_proj"],
        "layers_to_transform": [0, 2],
    },
    # Fused and transposed.
    "gpt2": {
        "r": 2,
        "lora_alpha": 4,
        "target_modules": ["c_attn", "c_proj", "c_fc"],
        "fan_in_fan_out": True,
        "layers_to_transform": [0, 1],
    },
    # Linear layers outside the layers.
    "opt-350m-layout": {"r": 3, "lora_alpha": 3, "target_modules": ["project_in", "project_out", "fc1"]},
}


def load_base(family: str) -> Any:
    return tf.AutoModelForCausalLM.from_pretrained(FIXTURES / family, dtype=torch.float32)


def write_adapter(family: str) -> None:
    folder = FIXTURES / "adapters" / family
    shutil.rmtree(folder, ignore_errors=True)
    torch.manual_seed(0)
    model = peft.get_peft_model(load_base(family), peft.LoraConfig(task_type="CAUSAL_LM", **ADAPTERS[family]))
    for name, parameter in model.named_parameters():
        if "lora_" in name:
            parameter.normal_(0, 0.5 * parameter.shape[1] ** -0.5)
    model.peft_config["default"].base_model_name_or_path = f"tests/fixtures/{family}"
    model.bfloat16().save_pretrained(folder, save_embedding_layers="lm_head" in ADAPTERS[family]["target_modules"])
    (folder / "README.md").unlink()

    saved = peft.PeftModel.from_pretrained(load_base(family), folder).eval()
    tokens = random.Random(3).choices(range(200), k=LENGTH)
    logprobs = [round(value, 6) for value in token_logprobs(saved, tokens).tolist()]
    write_json(folder / "expected.json", {"tokens": tokens, "logprobs": logprobs})


def main() -> None:
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    for family in ADAPTERS:
        write_adapter(family)


if __name__ == "__main__":
    main()
