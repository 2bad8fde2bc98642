#!/usr/bin/env python3
"""Checks and times the CUDA back end on this computer's GPU. It needs PyTorch and transformers, and no network."""

import argparse
import itertools
import json
import random
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import architectures
import backends
import checkpoints
import cluster
import drafts
import hosts
import loads
import quantised
import small_copy
import speed
import structured
import torch
from programs import Programs, as_prompts

SOURCE = Path(__file__).resolve().parents[2]
FAMILIES = sorted(file.parent for file in SOURCE.glob("tests/fixtures/*/forced.json"))
TYPES = ("float32", "bfloat16", "float16")
SAMPLED = ("--temperature", 1, "--seed", 7, "--ignore-eos")


def in_parallel(function, cases):
    with ThreadPoolExecutor(6) as pool:
        return list(pool.map(function, cases))


def run_tests(programs, name, pattern, **environment):
    program = programs.build / "tests" / name
    done = programs.run(
        program,
        "--gtest_brief=1",
        f"--gtest_filter={pattern}",
        LOCKSTEP_TEST_DEVICE="cuda",
        LOCKSTEP_TEST_SOURCE=str(SOURCE),
        **environment,
    )
    summary = re.sub(r"(?m)^(Running main.*|.*: Skipped\n.*|\[====.*|)\n", "", done.stdout)
    programs.expect(
        done.returncode == 0, f"{name} {pattern} {environment or ''}\n{summary[-2500:]}{done.stderr[-600:]}"
    )


def check_kernels(programs, _):
    # The card as it is, then with the shared memory of the smallest, then also with the SMs of an RTX 3060.
    portable = {"LOCKSTEP_CUDA_PORTABLE": "1"}
    cards = [{}, portable, portable | {"LOCKSTEP_CUDA_MULTIPROCESSORS": "28"}]

    def run(case):
        card, shard = case
        run_tests(programs, "test_kernels", "*", **card, GTEST_TOTAL_SHARDS="3", GTEST_SHARD_INDEX=str(shard))

    in_parallel(run, itertools.product(cards, range(3)))


def check_families(programs, _):
    suites = [
        ("test_model", "Each/*Family.*:Families.*:*TiedHead*"),
        ("test_model", "Quantised/Family.*:Each/GgufModel.*:Each/ConvertedModel.*"),
        (
            "test_runtime",
            "Speculation*:Exactness.*:Resume*:ModelSettings*:Stops*:PaddedHead*:Scoring*:*/PlanningAhead*",
        ),
        ("test_runtime", "Exactness/EveryFamily.*"),
    ]
    in_parallel(lambda suite: run_tests(programs, *suite), suites)
    done = programs.run(programs.build / "bin/lockstep", "selftest", "--device", "cuda")
    programs.expect(done.returncode == 0, f"selftest: {(done.stdout + done.stderr)[-200:]!r}")


def check_full_size(programs, _):
    in_parallel(lambda shape: run_tests(programs, "test_model", f"Each/FullSize.*/{shape}"), range(8))
    run_tests(programs, "test_model", "Each/FullSize.*/0", LOCKSTEP_CUDA_PORTABLE="1")


def check_full_size_blocks(programs, _):
    cases = [*((shape, "0") for shape in range(9)), *((shape, "1") for shape in (0, 6, 8))]
    pattern = "Each/FullSizeBlocks.*/{}"
    in_parallel(
        lambda case: run_tests(programs, "test_model", pattern.format(case[0]), LOCKSTEP_CUDA_PORTABLE=case[1]), cases
    )


def check_reference(programs, _):
    """In float32 the bound is absolute. A 16-bit type may be 1.5 times as far from float32 as it is in transformers."""
    prompts = as_prompts(checkpoints.prompts([1, 7, 40, 300, 700]))

    def generate(case):
        return programs.lines("generate", case[0], "--dtype", case[1], "--max-new-tokens", 64, *SAMPLED, *prompts)

    cases = [(programs.scratch / family, dtype) for family in checkpoints.CONFIGS for dtype in TYPES]
    for (model, dtype), sequences in zip(cases, in_parallel(generate, cases), strict=True):
        exact = checkpoints.logprobs(model, "float32", sequences)
        error = (
            torch.tensor([value for sequence in sequences for value in sequence["logprobs"]], dtype=exact.dtype) - exact
        )
        if dtype == "float32":
            programs.expect(error.abs().max() < 1e-3, f"{model.name} float32: largest error {error.abs().max():.1e}")
            continue
        ours = error.square().mean().sqrt()
        theirs = (checkpoints.logprobs(model, dtype, sequences) - exact).square().mean().sqrt()
        programs.expect(ours <= 1.5 * theirs, f"{model.name} {dtype}: RMS error {ours:.1e}; transformers' {theirs:.1e}")


def check_exactness(programs, _):
    prompts = checkpoints.prompts([300, 1, 7, 250, *range(2, 19)])
    splits = {
        "alone": (prompts[:1], ()),
        "in a batch of 21": (prompts, ()),
        "one at a time, in chunks of 13": (prompts[:4], ("--max-sequences", 1, "--step-tokens", 13)),
        "with drafts": (prompts[:2], ("--draft", "lookup")),
        "on 2 ranks": (prompts, ("--ranks", 2)),
        "on 3 ranks": (prompts[:3], ("--ranks", 3)),
        "in 3 stages": (prompts, ("--ranks", 3, "--stages", 3)),
        "on 3 ranks in 2 stages": (prompts[:4], ("--ranks", 3, "--stages", 2)),
    }
    jobs = [
        ("llama", "bfloat16"),
        ("gpt2", "float16"),
        ("llama", "float32"),
        ("llama", "float16", "--weights", "int8"),
        ("llama", "bfloat16", "--weights", "int4", "--kv-dtype", "fp8"),
    ]
    for family, *dtype in jobs:

        def digests(split, family=family, dtype=dtype):
            options = ("--dtype", *dtype, "--max-new-tokens", 10, *SAMPLED, *as_prompts(split[0]), *split[1])
            return [line["logits_digest"] for line in programs.lines("generate", programs.scratch / family, *options)]

        results = dict(zip(splits, in_parallel(digests, splits.values()), strict=True))
        longest = results["in a batch of 21"]
        differing = [name for name, found in results.items() if not found or found != longest[: len(found)]]
        programs.expect(not differing, f"{family} {dtype}: {len(splits)} splits give {longest[0]} {differing or ''}")


def check_drawn_splits(programs, _):
    def compare(seed):
        draw = random.Random(seed)
        model, dtype, ranks = (FAMILIES[seed], TYPES[(seed + 1) % 3], (2, 3, 4, 5, 2, 3, 10, 4, 6)[seed % 9])
        prompts = [draw.choices(range(200), k=length) for length in (draw.choice([40, 300]), 1, 7)]
        stages = 1 if model.name == "gemma4-small" else draw.randint(1, min(ranks, 3))
        split = ("--ranks", ranks, "--stages", stages, "--step-tokens", draw.randint(100, 200))
        shares = ("--shares", ",".join(str(draw.randint(1, 3)) for _ in range(ranks)))
        options = ("--dtype", dtype, "--max-new-tokens", 4, *SAMPLED)
        alone = programs.lines("generate", model, *options, *as_prompts(prompts[:1]))[0]
        among = programs.lines("generate", model, *options, *as_prompts(prompts), *split, *shares)[0]
        programs.expect(alone["logits_digest"] == among["logits_digest"], f"{model.name} {dtype} {split} {shares}")

    in_parallel(compare, range(len(FAMILIES)))


def check_trained(programs, options):
    model = options.trained
    if model.is_file():
        model = programs.scratch / "trained"
        small_copy.restore(options.trained, model)
    prompt = (
        "--prompt",
        "The best way to learn a new language is",
        "--max-new-tokens",
        32,
        "--repetition-penalty",
        1.3,
    )
    for dtype in TYPES:
        (sequence,) = programs.lines("generate", model, "--dtype", dtype, *prompt)
        judged = checkpoints.logprobs(model, "float32", [sequence]).mean()
        programs.expect(judged > -3, f"trained {dtype}: {sequence['text']!r}; mean log-probability {judged:.2f}")


def names(done, kind, rank, step, site):
    verdict = json.loads(done.stdout.splitlines()[-1])["verdict"] if done.returncode == 3 else {}
    return [verdict.get(key) for key in ("kind", "ranks", "step", "site")] == [kind, [rank], step, site]


def check_drills(programs, _):
    """Step 0 is a prefill, launched kernel by kernel. Later steps replay a graph."""
    drills = [
        ("stall", "stalled", 1, 3, "layer.1.mlp.output", ("--ranks", 2)),
        ("stall", "stalled", 0, 4, "layer.2.mlp.hidden", ("--ranks", 1)),
        ("stall", "stalled", 0, 2, "layer.0.attention.heads", ("--ranks", 3, "--stages", 2)),
        ("crash", "exited", 1, 0, "layer.2.attention.output", ("--ranks", 2)),
        ("crash", "exited", 0, 2, "layer.0.attention.output", ("--ranks", 4, "--stages", 2)),
        ("corrupt", "diverged", 1, 2, "layer.1.mlp.hidden", ("--ranks", 2)),
        ("skip", "mismatch", 1, 3, "layer.1.attention.output", ("--ranks", 2)),
        ("skip", "mismatch", 0, 2, "logits", ("--ranks", 2)),
        ("skip", "mismatch", 0, 3, "layer.2.mlp.hidden", ("--ranks", 1)),
        ("nan", "nonfinite", 1, 2, "layer.1.attention.output", ("--ranks", 2)),
        ("nan", "nonfinite", 0, 0, "layer.2.mlp.output", ("--ranks", 2)),
    ]

    def run(drill):
        fault, _, rank, step, site, split = drill
        inject = ("--inject", f"rank={rank},step={step},site={site},fault={fault}", "--stall-grace", 0)
        request = ("--dtype", "bfloat16", "--prompt-ids", "5,17,9", "--ignore-eos", "--max-new-tokens", 16)
        return programs.lockstep("generate", programs.scratch / "llama", *request, *inject, *split, timeout=60)

    for (fault, kind, rank, step, site, _), done in zip(drills, in_parallel(run, drills), strict=True):
        programs.expect(names(done, kind, rank, step, site), f"{fault} drill: {done.stderr[:200]!r}")


def check_subtle_drills(programs, _):
    job = (programs.scratch / "llama", "--dtype", "bfloat16", "--prompt-ids", "5,17,9", "--ignore-eos", "--ranks", 2)
    drill = "rank=1,step=3,site=layer.1.mlp.output,fault="
    cases = [
        ("generate", "--max-new-tokens", 40, "--inject", drill + "slow"),
        ("audit", "--max-new-tokens", 5),
        ("audit", "--max-new-tokens", 5, "--inject", drill + "miscompute"),
        ("generate", "--max-new-tokens", 40, "--inject", drill + "crash", "--recover"),
        ("generate", "--max-new-tokens", 40),
    ]
    slow, sound, wrong, recovered, plain = in_parallel(lambda case: programs.lockstep(case[0], *job, *case[1:]), cases)
    programs.expect(slow.returncode == 0 and "slow: Rank 1" in slow.stderr, f"slow drill: {slow.stderr[:200]!r}")
    programs.expect(sound.returncode == 0, f"audit of a sound job: {sound.stdout[-200:]!r}")
    programs.expect(names(wrong, "diverged", 1, 3, "layer.1.mlp.output"), f"miscompute drill: {wrong.stderr[-400:]!r}")
    digests = [re.findall(r'"logits_digest": ?"(\w+)', done.stdout) for done in (recovered, plain)]
    programs.expect(digests[0] == digests[1] != [], f"recovery from a crash: {digests}")


def check_sanitizer(programs, _):
    cases = [
        ("memcheck", "llama", "bfloat16", 1),
        ("memcheck", "gpt2", "float32", 1),
        ("memcheck", "gpt2", "float16", 2),
        ("racecheck", "llama", "bfloat16", 1),
        ("racecheck", "gpt2", "float32", 1),
        ("memcheck", "llama", "bfloat16", 1, "--weights", "int8", "--step-tokens", 128),
        ("memcheck", "llama", "float16", 1, "--weights", "int4", "--kv-dtype", "fp8", "--step-tokens", 128),
        ("synccheck", "llama", "float16", 1),
        ("initcheck", "llama", "bfloat16", 1),
        *(
            ("memcheck", SOURCE / "tests/fixtures" / name, "bfloat16", 1)
            for name in ("gpt-j", "gpt-neo", "qwen3", "gemma4", "gemma4-moe", "gemma4-small", "gpt-oss", "qwen3.5-moe")
        ),
        ("racecheck", SOURCE / "tests/fixtures/qwen3.5-moe", "float16", 1, "--weights", "int4", "--step-tokens", 128),
    ]

    def run(case):
        tool, family, dtype, ranks, *extra = case
        # NCCL probes for features with calls that fail.
        scope = "--report-api-errors no" if ranks > 1 else ""
        request = (
            "--max-new-tokens",
            3,
            "--top-p",
            0.9,
            "--top-k",
            50,
            *SAMPLED,
            *as_prompts([list(range(5)), [7, 8] * 129, [9]]),
        )
        job = ("--dtype", dtype, "--ranks", ranks, "--stall-limit", 200, "--verbose", *(extra or ("--step-tokens", 32)))
        wrapper = f"compute-sanitizer --tool {tool} {scope}"
        done = programs.lockstep("generate", programs.scratch / family, *job, *request, LOCKSTEP_RANK_WRAPPER=wrapper)
        counts = re.findall(r"SUMMARY: (\d+) ", done.stderr)
        clean = done.returncode == 0 and counts == ["0"] * case[3]
        name = f"{case[0]}, {Path(case[1]).name} {case[2]} on {case[3]} ranks"
        programs.expect(clean, f"compute-sanitizer {name}: {counts} errors {'' if clean else done.stderr[:1500]}")

    in_parallel(run, cases)


PARTS = {
    "kernels": check_kernels,
    "families": check_families,
    "full-size": check_full_size,
    "full-size-blocks": check_full_size_blocks,
    "reference": check_reference,
    "exactness": check_exactness,
    "splits": check_drawn_splits,
    "structured": structured.check_structured,
    "scores": structured.check_scores,
    "drafts": drafts.check_drafts,
    "trained": check_trained,
    "drills": check_drills,
    "subtle-drills": check_subtle_drills,
    "sanitizer": check_sanitizer,
    "machine-code": backends.check_machine_code,
    "backends": backends.check_same_bits,
    "hosts": hosts.check_hosts,
    "links": cluster.check_links,
    "decay": cluster.check_decay,
    "cost-of-checks": cluster.check_cost_of_checks,
    "doctor": cluster.check_doctor,
    "memory": loads.check_memory,
    "serving": loads.check_serving,
    "throughput": loads.check_throughput,
    "workloads": loads.time_workloads,
    "neighbours": loads.check_neighbours,
    "decode": speed.check_decode,
    "prefill": speed.check_prefill,
    "long-prompts": speed.time_long_prompts,
    "steps": speed.check_steps,
    "start": speed.check_start,
    "offload": speed.check_offload,
    "portable-speed": speed.time_portable,
    "quantised-speed": quantised.check_speed,
    "quantised-portable": quantised.time_portable,
    "layouts": quantised.check_layouts,
    "quantised-memory": quantised.check_memory,
    "architectures-decode": architectures.check_decode,
    "architectures-batches": architectures.time_batches,
    "architectures-next-turn": architectures.check_next_turn,
    "architectures-memory": architectures.check_memory,
    "architectures-offload": architectures.check_offload,
    "llama-cpp": quantised.check_llama_cpp,
    "peer": speed.time_peer,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(PARTS)} (default: all)")
    parser.add_argument("--build", type=Path, default=Path("build/gpu"), help="a build folder, or pack.sh's, unpacked")
    parser.add_argument("--trained", type=Path, help="a trained model's folder, or a file from small_copy.py")
    parser.add_argument("--llama-cpp", type=Path, help="llama-batched-bench, from a CUDA build of llama.cpp")
    options = parser.parse_args()
    inputs = {"trained": options.trained, "llama-cpp": options.llama_cpp}
    possible = [name for name in PARTS if inputs.get(name, True)]
    parts = options.parts or possible
    if not set(parts) <= set(possible):
        parser.error("name only known parts, and give --trained or --llama-cpp with the part of that name")

    subprocess.run(["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"], check=True)
    with tempfile.TemporaryDirectory() as scratch:
        programs = Programs(options.build.resolve(), Path(scratch))
        for family in checkpoints.CONFIGS:
            checkpoints.write(family, programs.scratch / family)
        for name, config in checkpoints.FULL_SIZE.items():
            config.save_pretrained(programs.scratch / name)
        architectures.write_shapes(programs.scratch)
        for name in parts:
            start = time.monotonic()
            try:
                PARTS[name](programs, options)
            except (RuntimeError, ValueError, subprocess.CalledProcessError) as error:
                programs.expect(False, f"{name}: {error}")
            print(f"       ({name} took {time.monotonic() - start:.0f} s)", flush=True)
    passed = sum(map(bool, programs.results))
    print(f"{passed} passed, {len(programs.results) - passed} failed")
    return passed != len(programs.results)


if __name__ == "__main__":
    sys.exit(main())
