#!/usr/bin/env python3
"""How processor time and memory grow from the usual size of each file of a model to ten times that.

Usage: growth_files.py PATH_OF_LOCKSTEP
"""

import itertools
import json
import multiprocessing
import string
import struct
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path

from growth_service import FIXTURES, Cost, messages, run, write

Writer = Callable[[Path, int], None]
CONFIG = {"model_type": "llama", "num_hidden_layers": 1, "hidden_size": 2, "num_attention_heads": 1}
CONFIG |= {"intermediate_size": 2, "vocab_size": 2}


def tensors(count: int) -> dict[str, list[int]]:
    """The shapes of CONFIG's tensors, and of more that are listed and never used."""
    parts = [f"self_attn.{part}" for part in "qkvo"] + [f"mlp.{part}" for part in ("gate", "up", "down")]
    matrices = ["embed_tokens", "lm_head", *(f"layers.0.{part}_proj" for part in parts)]
    vectors = ["norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"]
    vectors += [f"vision_tower.{number}" for number in range(count)]
    return {f"{name}.weight": [2, 2] for name in matrices} | {f"{name}.weight": [2] for name in vectors}


def write_safetensors(file: Path, shapes: dict[str, list[int]]) -> None:
    header, end = {}, 0
    for name, shape in shapes.items():
        begin, end = end, end + 8 * len(shape)
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [begin, end]}
    text = json.dumps(header).encode()
    file.write_bytes(struct.pack("<Q", len(text)) + text + bytes(end))


def config_layers(folder: Path, count: int) -> None:
    write(folder / "config.json", CONFIG | {"num_hidden_layers": count})


def safetensors_tensors(folder: Path, count: int) -> None:
    config_layers(folder, 1)
    write_safetensors(folder / "model.safetensors", tensors(count))


def index_shards(folder: Path, count: int) -> None:
    config_layers(folder, 1)
    shapes = list(tensors(20 * count).items())
    for shard in range(count):
        write_safetensors(folder / f"{shard}.safetensors", dict(shapes[shard::count]))
    files = {name: f"{number % count}.safetensors" for number, (name, _) in enumerate(shapes)}
    write(folder / "model.safetensors.index.json", {"weight_map": files})


def torch_tensors(folder: Path, count: int) -> None:
    def text(words: str) -> bytes:
        return b"U" + bytes([len(words)]) + words.encode()

    def counts(*numbers: int) -> bytes:
        return b"(" + b"".join(b"K" + bytes([number]) for number in numbers) + b"t"

    config_layers(folder, 1)
    items = []
    with zipfile.ZipFile(folder / "pytorch_model.bin", "w") as archive:
        for key, (name, shape) in enumerate(tensors(count).items()):
            storage = text("storage") + b"ctorch\nFloatStorage\n" + text(str(key)) + text("cpu") + b"K\x04"
            view = b"K\x00" + counts(*shape) + counts(*[2, 1][-len(shape) :])
            items.append(text(name) + b"ctorch._utils\n_rebuild_tensor_v2\n((" + storage + b"tQ" + view + b"tRs")
            archive.writestr(f"model/data/{key}", bytes(16))
        archive.writestr("model/data.pkl", b"\x80\x02}" + b"".join(items) + b".")


def words() -> Iterator[str]:
    """Each is an earlier one and a letter."""
    for length in itertools.count(1):
        yield from map("".join, itertools.product(string.ascii_lowercase, repeat=length))


def vocabulary(count: int) -> tuple[dict[str, int], list[str]]:
    ids = dict(zip(words(), range(count), strict=False))
    return ids, [f"{word[:-1]} {word[-1]}" for word in ids if len(word) > 1]


def tokenizer_json_tokens(folder: Path, count: int) -> None:
    ids, merges = vocabulary(count)
    write(folder / "tokenizer.json", {"model": {"vocab": ids, "merges": merges}})


def vocab_json_tokens(folder: Path, count: int) -> None:
    ids, merges = vocabulary(count)
    write(folder / "vocab.json", ids)
    (folder / "merges.txt").write_text("\n".join(merges))


def tokenizer_model_tokens(folder: Path, count: int) -> None:
    def field(number: int, content: bytes) -> bytes:
        return bytes([number * 8 + 2, len(content)]) + content

    pieces = b"".join(field(1, field(1, word.encode())) for word in vocabulary(count)[0])
    (folder / "tokenizer.model").write_bytes(pieces + field(2, b"\x18\x02") + field(3, b"\x20\x00"))


def added_tokens(folder: Path, count: int) -> None:
    tokenizer_json_tokens(folder, 26)
    added = {26 + number: {"content": f"<|reserved_{number}|>", "special": True} for number in range(count)}
    write(folder / "tokenizer_config.json", {"added_tokens_decoder": added})


def text_bytes(folder: Path, size: int) -> None:
    (folder / "tokenizer.json").write_bytes((FIXTURES / "gpt2/tokenizer.json").read_bytes())
    (folder / "text").write_text("The ferry left at 6. " * (size // 21))


def template_messages(folder: Path, count: int, copies: int = 1) -> None:
    # An empty vocabulary gives no tokens, which leaves the template to be measured.
    write(folder / "tokenizer.json", {"model": {"vocab": {}, "merges": []}})
    (folder / "chat_template.jinja").write_text((FIXTURES / "llama/chat_template.jinja").read_text() * copies)
    write(folder / "tokenizer_config.json", {"bos_token": "<s>", "eos_token": "</s>"})
    write(folder / "messages.json", messages(count))


def template_bytes(folder: Path, size: int) -> None:
    template_messages(folder, 1, 1 + size // (FIXTURES / "llama/chat_template.jinja").stat().st_size)


def measure(case: Writer, size: int) -> Cost:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # A child's peak starts from its parent's, so the files are made elsewhere.
        writer = multiprocessing.Process(target=case, args=(folder, size))
        writer.start()
        writer.join()
        assert writer.exitcode == 0
        job = ["--model", folder, "--device", "cpu", "--context", 16]
        if case is config_layers:
            return run(0, "plan", *job)
        if (folder / "config.json").exists():
            return run(0, "generate", *job, "--prompt-ids", 1, "--max-new-tokens", 1)
        if (folder / "messages.json").exists():
            return run(0, "tokenize", "--model", folder, "--messages", folder / "messages.json")
        text = folder / "text"
        return run(0, "tokenize", "--model", folder, typed=text if text.exists() else write(text, "a"))


def main() -> None:
    usual_sizes: dict[Writer, int] = {
        config_layers: 80,
        safetensors_tensors: 1000,
        index_shards: 30,
        torch_tensors: 1000,
        tokenizer_json_tokens: 50_000,
        vocab_json_tokens: 50_000,
        tokenizer_model_tokens: 32_000,
        added_tokens: 1000,
        text_bytes: 100_000,
        template_messages: 500,
        template_bytes: 10_000,
    }
    for case, size in usual_sizes.items():
        (time, memory), (more_time, more_memory) = measure(case, size), measure(case, 10 * size)
        print(
            f"{case.__name__:24} {size:>8,}: {time:5.2f} s to {more_time:5.2f} s, "
            f"{memory / 1024:4.0f} MiB to {more_memory / 1024:4.0f} MiB",
            flush=True,
        )


if __name__ == "__main__":
    main()
