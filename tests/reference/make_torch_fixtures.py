"""Has torch write the files in tests/fixtures/torch.

Usage: python tests/reference/make_torch_fixtures.py
"""

import os
import zipfile
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from fixture_files import FIXTURES, write_json
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM

FOLDER = FIXTURES / "torch"


class Code:
    """Calls a harmless function when Python unpickles it."""

    def __reduce__(self) -> tuple[Any, ...]:
        return os.getcwd, ()


def save(state: Any, path: Path, *, legacy: bool = False, protocol: int = 2) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.save(state, path, pickle_protocol=protocol, _use_new_zipfile_serialization=not legacy)


def repack(source: Path, target: Path, compression: int) -> None:
    """Every size and offset is written as it would be in a file beyond 4 GiB."""
    with (
        zipfile.ZipFile(source) as old,
        mock.patch("zipfile.ZIP64_LIMIT", 0),
        zipfile.ZipFile(target, "w") as new,
    ):
        for member in old.infolist():
            new.writestr(zipfile.ZipInfo(member.filename), old.read(member), compression)


def write_gpt2() -> None:
    """The head shares its storage with the embedding."""
    state = AutoModelForCausalLM.from_pretrained(FIXTURES / "gpt2").state_dict()
    save(state, FOLDER / "gpt2-zipped/pytorch_model.bin")
    files = {name: f"pytorch_model-0000{1 + ('.h.' in name)}-of-00002.bin" for name in state}
    for file in set(files.values()):
        save({name: state[name] for name in state if files[name] == file}, FOLDER / "gpt2-legacy" / file, legacy=True)
    write_json(FOLDER / "gpt2-legacy/pytorch_model.bin.index.json", {"metadata": {}, "weight_map": files})


def write_views() -> None:
    """Many views of one storage, with the same values as safetensors to compare with."""
    whole = torch.arange(200, dtype=torch.float32).reshape(40, 5)
    readable = {
        "whole": whole,
        "later rows": whole[3:6],
        "some columns": whole[1:4, 2:4],
        "transposed": whole.T,
        "one column": whole[:, 3],
        "repeated row": whole[2].expand(3, 5),
        "scalar": whole[7, 1],
        "empty": whole[:0],
        "parameter": torch.nn.Parameter(whole[:2] + 0.5),
        "half": whole[:3].half().T,
        "bfloat": whole[:3].bfloat16()[1:],
    }
    others = {"gaps": whole[::2, ::2], "mask": torch.ones(1, 1, 2, 2, dtype=torch.bool), "note": ["text", 1.5, 2**70]}
    state = readable | others
    save_file(
        {name: each.detach().clone().contiguous() for name, each in readable.items()}, FOLDER / "views.safetensors"
    )
    save(state, FOLDER / "views-zipped.bin")
    save(state, FOLDER / "views-legacy.bin", legacy=True)
    save(state, FOLDER / "views-protocol4.bin", protocol=4)
    repack(FOLDER / "views-zipped.bin", FOLDER / "views-zip64.bin", zipfile.ZIP_STORED)


def write_refused() -> None:
    weight = torch.ones(2)
    save({"weight": weight, "extra": Code()}, FOLDER / "code-zipped.bin")
    save({"weight": weight, "extra": Code()}, FOLDER / "code-legacy.bin", legacy=True)
    save([weight], FOLDER / "list.bin", legacy=True)
    save({"weight": torch._neg_view(weight)}, FOLDER / "negated.bin", legacy=True)
    repack(FOLDER / "code-zipped.bin", FOLDER / "compressed.bin", zipfile.ZIP_DEFLATED)


if __name__ == "__main__":
    write_gpt2()
    write_views()
    write_refused()
