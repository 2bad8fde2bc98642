"""The test models, changed to resemble those of the field failures."""

import array
import json
import shutil
from pathlib import Path

FIXTURES = Path(__file__).resolve().parent.parent / "fixtures"

LLAMA_3 = {"model_type": "llama", "num_key_value_heads": 8, "vocab_size": 128256, "dtype": "bfloat16"}
LLAMA_3 |= {"max_position_embeddings": 131072}

# The sizes of public models, as far as planning reads them.
FULL_SIZE = {
    "llama-70b": LLAMA_3
    | {"num_hidden_layers": 80, "hidden_size": 8192, "num_attention_heads": 64, "intermediate_size": 28672},
    "llama-8b": LLAMA_3
    | {"num_hidden_layers": 32, "hidden_size": 4096, "num_attention_heads": 32, "intermediate_size": 14336},
    "gpt-j-6b": {"model_type": "gptj"},  # The family's defaults.
}


def config_of(family):
    return json.loads((FIXTURES / family / "config.json").read_text())


def write_config(folder, config):
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def with_tokenizer(family, folder):
    """The family's shape with the Llama fixture's tokenizer, for --random-weights."""
    write_config(folder, config_of(family) | {"vocab_size": config_of("llama")["vocab_size"]})
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(FIXTURES / "llama" / name, folder)
    return folder


def bfloat16_llama(folder, context, mlp_gain=1):
    """The Llama fixture, stored as bfloat16. The gain multiplies both inputs of layer 1's gated product."""
    write_config(folder, config_of("llama") | {"dtype": "bfloat16", "max_position_embeddings": context})
    stored = (FIXTURES / "llama/model.safetensors").read_bytes()
    start = 8 + int.from_bytes(stored[:8], "little")
    header, data = {}, b""
    for name, tensor in json.loads(stored[8:start]).items():
        if name == "__metadata__":
            continue
        begin, end = tensor["data_offsets"]
        gain = mlp_gain if ".1.mlp.gate_proj" in name or ".1.mlp.up_proj" in name else 1
        values = array.array("f", (gain * value for value in array.array("f", stored[start + begin : start + end])))
        upper_halves = array.array("H", values.tobytes())[1::2].tobytes()
        header[name] = tensor | {"dtype": "BF16", "data_offsets": [len(data), len(data) + len(upper_halves)]}
        data += upper_halves
    text = json.dumps(header).encode()
    (folder / "model.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + data)
    return folder
