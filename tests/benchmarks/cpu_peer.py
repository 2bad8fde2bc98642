#!/usr/bin/env python3
"""Times prefill and decode on the CPU in Lockstep and in llama.cpp, which read the same GGUF file of random weights.

The two take turns, and the medians count. Both get a thread for each core that this process may use, so `taskset` sets
the count. Needs numpy and gguf.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np


@dataclass(frozen=True)
class Shape:
    """A Llama whose head is tied to its embedding."""

    layers: int
    hidden: int
    heads: int
    kv_heads: int
    mlp: int
    vocabulary: int


@dataclass(frozen=True)
class Speed:
    """In tokens a second."""

    prefill: float
    decode: float


SHAPES = {
    "SmolLM2-135M": Shape(30, 576, 9, 3, 1536, 49152),
    "Llama-3.2-1B": Shape(16, 2048, 32, 8, 8192, 128256),
}
CONTEXT = 8192
FORMATS = ("BF16", "F16", "Q4_K_M", "Q8_0")


def write_gguf(shape: Shape, kind: gguf.GGMLQuantizationType, path: Path) -> None:
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(CONTEXT)
    writer.add_block_count(shape.layers)
    writer.add_embedding_length(shape.hidden)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_feed_forward_length(shape.mlp)
    writer.add_vocab_size(shape.vocabulary)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("no_vocab")

    def add_matrix(name: str, outputs: int, inputs: int) -> None:
        # The variance is kept, as in Lockstep's random weights. Rows repeat, since drawing them all would take long.
        rows = np.random.default_rng(0).uniform(-1, 1, (64, inputs)) * (3 / inputs) ** 0.5
        stored = gguf.quantize(rows.astype(np.float32), kind)
        writer.add_tensor(f"{name}.weight", np.resize(stored, (outputs, stored.shape[1])), raw_dtype=kind)

    def add_norm(name: str) -> None:
        writer.add_tensor(f"{name}.weight", np.ones(shape.hidden, np.float32))

    kv_width = shape.hidden // shape.heads * shape.kv_heads
    add_matrix("token_embd", shape.vocabulary, shape.hidden)
    add_norm("output_norm")
    for layer in range(shape.layers):
        for name in ("attn_norm", "ffn_norm"):
            add_norm(f"blk.{layer}.{name}")
        for name, outputs, inputs in (
            ("attn_q", shape.hidden, shape.hidden),
            ("attn_k", kv_width, shape.hidden),
            ("attn_v", kv_width, shape.hidden),
            ("attn_output", shape.hidden, shape.hidden),
            ("ffn_gate", shape.mlp, shape.hidden),
            ("ffn_up", shape.mlp, shape.hidden),
            ("ffn_down", shape.hidden, shape.mlp),
        ):
            add_matrix(f"blk.{layer}.{name}", outputs, inputs)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def output_of(*command: object) -> str:
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"{command[0]} ended with {done.returncode}: {done.stderr[-1500:]}")
    return done.stdout


def model_file(options: argparse.Namespace, folder: Path, shape: str, weights: str) -> Path:
    path = folder / f"{shape}-{weights}.gguf"
    if path.exists():
        return path
    unfinished = path.with_suffix(".part")
    if weights in ("BF16", "F16"):
        write_gguf(SHAPES[shape], gguf.GGMLQuantizationType[weights], unfinished)
    else:
        output_of(options.llama_cpp / "llama-quantize", model_file(options, folder, shape, "BF16"), unfinished, weights)
    return unfinished.rename(path)


def time_lockstep(options: argparse.Namespace, path: Path) -> Speed:
    model = ("--model", path, "--device", "cpu", "--ranks", 1)
    work = ("--prompt-tokens", options.prompt_tokens, "--new-tokens", options.new_tokens, "--repeats", options.repeats)
    figures = json.loads(output_of(options.lockstep, "bench", "--json", *model, *work))
    return Speed(options.prompt_tokens / figures["first_token_seconds"], figures["decode_tokens_per_second"])


def time_peer(options: argparse.Namespace, path: Path, threads: int) -> Speed:
    """Its decode starts from an empty cache, which is less work than Lockstep's after the prompt."""
    work = ("-p", options.prompt_tokens, "-n", options.new_tokens, "-r", options.repeats)
    program = options.llama_cpp / "llama-bench"
    prefill, decode = json.loads(output_of(program, "-m", path, "-t", threads, "-o", "json", *work))
    return Speed(statistics.median(prefill["samples_ts"]), statistics.median(decode["samples_ts"]))


def compare(options: argparse.Namespace, path: Path, threads: int) -> None:
    rounds = [(time_lockstep(options, path), time_peer(options, path, threads)) for _ in range(options.rounds)]
    for phase in ("prefill", "decode"):
        pairs = [(getattr(own, phase), getattr(peer, phase)) for own, peer in rounds]
        ours, theirs = (statistics.median(side) for side in zip(*pairs))
        ratios = [own / peer for own, peer in pairs]
        figures = f"{ours:10.1f}{theirs:11.1f}{ours / theirs:7.2f}  {min(ratios):.2f} to {max(ratios):.2f}"
        print(f"{path.stem + ', ' + phase:30}{figures}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llama_cpp", type=Path, help="the folder of llama-bench and llama-quantize")
    parser.add_argument("--lockstep", type=Path, default=Path("build/release/bin/lockstep"))
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=["BF16", "Q4_K_M"])
    parser.add_argument("--models", type=Path, help="a folder that keeps the GGUF files for the next run")
    parser.add_argument("--prompt-tokens", type=int, default=256)
    parser.add_argument("--new-tokens", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=5, help="turns that each program takes")
    parser.add_argument("--repeats", type=int, default=1, help="timed runs in a turn, after its warm-up")
    options = parser.parse_args()
    for program in (options.llama_cpp / "llama-bench", options.llama_cpp / "llama-quantize", options.lockstep):
        if not os.access(program, os.X_OK):
            parser.error(f"{program} is not a program")

    threads = len(os.sched_getaffinity(0))
    print(f"{threads} threads, {options.prompt_tokens} tokens in and {options.new_tokens} out, {options.rounds} rounds")
    print(f"{'Tokens a second':30}{'Lockstep':>10}{'llama.cpp':>11}{'Ratio':>7}  In single rounds")
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.models or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        for shape in options.shapes:
            for weights in options.formats:
                compare(options, model_file(options, folder, shape, weights), threads)


if __name__ == "__main__":
    main()
