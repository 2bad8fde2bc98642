#!/usr/bin/env python3
"""Shrinks a trained model to about 4 bits a weight, for a GPU host that cannot download one.

Usage: small_copy.py HUB_NAME FILE
"""

import lzma
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers

STEP_IN_DEVIATIONS = 0.26


def shrink(name, file):
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    arrays = {}
    with tempfile.TemporaryDirectory() as folder:
        model.config.save_pretrained(folder)
        transformers.AutoTokenizer.from_pretrained(name).save_pretrained(folder)
        for path in Path(folder).iterdir():
            arrays[f"file:{path.name}"] = np.frombuffer(lzma.compress(path.read_bytes()), np.uint8)
    for key, parameter in model.named_parameters():
        values = parameter.detach().numpy()
        if values.ndim == 1:
            arrays[f"values:{key}"] = values
            continue
        centre = values.mean(0)
        step = np.maximum(values.std(0) * STEP_IN_DEVIATIONS, np.abs(values - centre).max(0) / 127)
        arrays[f"values:{key}"] = np.round((values - centre) / step).astype(np.int8)
        arrays[f"scale:{key}"] = np.stack([centre, step])
    np.savez_compressed(file, **arrays)


def restore(file, folder):
    arrays = np.load(file)
    folder.mkdir()
    for key in arrays.files:
        if key.startswith("file:"):
            (folder / key.removeprefix("file:")).write_bytes(lzma.decompress(arrays[key].tobytes()))
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.from_pretrained(folder))
    for key, parameter in model.named_parameters():
        centre, step = arrays.get(f"scale:{key}", (0, 1))
        parameter.data.copy_(torch.from_numpy(arrays[f"values:{key}"] * step + centre))
    model.save_pretrained(folder)


if __name__ == "__main__":
    shrink(*sys.argv[1:])
