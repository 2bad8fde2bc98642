"""The speed and memory of the Llama-3.1-8B shape with quantised weights."""

import contextlib
import copy
import json
import statistics
import tempfile
from pathlib import Path

import checkpoints
import gguf_files
from loads import expect_planned_memory
from speed import rate

LLAMA_8B = checkpoints.FULL_SIZE["llama-8b"]
WHILE_LOADING = ("auto", "int4", "int8", "fp8")
BATCHES = (1, 8, 64, 256)

# Tokens a second at batch 1 on an H100. llama.cpp gives 264 with Q4_K_M.
LEAD_OVER_LLAMA_CPP = 1.25
LEAST_RATES = {"int4": 400, "Q4_K_M": LEAD_OVER_LLAMA_CPP * 264}

# Against bfloat16, for a batch of 256 and for prefill. Smaller batches may not be slower at all.
LEAST_SHARE = 0.85


@contextlib.contextmanager
def job_of(weights, config=LLAMA_8B):
    """The model and its options. A file lies in shared memory, so there is no disk to wait for."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        model = Path(folder) / weights
        if weights in WHILE_LOADING:
            config.save_pretrained(model)
            yield model, "--random-weights", "--weights", weights
        elif weights in checkpoints.PACKINGS:
            checkpoints.write_llama(config, model, weights)
            yield (model,)
        else:
            gguf_files.write_llama(config.to_dict(), model.with_suffix(".gguf"), weights)
            yield (model.with_suffix(".gguf"),)


def bench(programs, job, *options, **environment):
    (result,) = programs.lines("bench", *job, *options, **environment)
    return result


def curve(programs, weights, **environment):
    """Tokens a second: of decode in each batch, and of a 2,048-token prefill."""
    with job_of(weights) as job:
        rates = {
            batch: rate(bench(programs, job, "--batch", batch, "--repeats", 3 if batch == 1 else 1, **environment))
            for batch in BATCHES
        }
        prefill = bench(programs, job, "--prompt-tokens", 2048, "--new-tokens", 2, **environment)
    return rates | {"prefill": 2048 / prefill["first_token_seconds"]}


def describe(weights, rates):
    return f"{weights}: tok/s by batch " + ", ".join(f"{work}: {value:,.1f}" for work, value in rates.items())


def check_speed(programs, _):
    plain = curve(programs, "auto")
    print(f"       {describe('bfloat16', plain)}", flush=True)
    for weights in ("int4", "Q4_K_M", "int8"):
        rates = curve(programs, weights)
        least = {work: plain[work] * (LEAST_SHARE if work in (256, "prefill") else 1) for work in plain}
        least[1] = LEAST_RATES.get(weights, least[1])
        programs.expect(all(rates[work] >= least[work] for work in rates), describe(weights, rates))
    with job_of("AWQ") as job:
        print(f"       AWQ, with a 16-bit head: {rate(bench(programs, job)):.1f} tok/s", flush=True)


def llama_cpp_curve(programs, batched_bench):
    """The same as curve(), but without sampling. Each figure is the median of three, of which the first warms up."""

    def median(key, batch, prompt_tokens, new_tokens):
        sizes = ("-npp", prompt_tokens, "-ntg", new_tokens, "-npl", f"{batch},{batch},{batch}")
        settings = ("-c", batch * (prompt_tokens + 384), "-ub", 2048, "-ngl", 99, "-fa", "on")
        done = programs.run(batched_bench, "-m", model, *sizes, *settings, "--output-format", "jsonl")
        if done.returncode != 0:
            raise RuntimeError(done.stderr[-1500:])
        return statistics.median(json.loads(line)[key] for line in done.stdout.splitlines() if line)

    with job_of("Q4_K_M") as (model,):
        rates = {batch: median("speed_tg", batch, 128, 256) for batch in BATCHES}
        return rates | {"prefill": median("speed_pp", 1, 2048, 2)}


def check_llama_cpp(programs, options):
    theirs = llama_cpp_curve(programs, options.llama_cpp)
    with job_of("Q4_K_M") as job:
        lead = rate(bench(programs, job)) / theirs[1]
    programs.expect(lead >= LEAD_OVER_LLAMA_CPP, f"{lead:.2f} times, at batch 1, {describe('llama.cpp', theirs)}")


def time_portable(programs, _):
    for weights in ("int4", "auto", "Q4_K_M"):
        rates = curve(programs, weights, LOCKSTEP_CUDA_PORTABLE="1")
        print(f"       without Hopper's features, {describe(weights, rates)}", flush=True)


def time_gemms(programs, **environment):
    done = programs.run(programs.build / "tests/time_gemms", LOCKSTEP_TEST_DEVICE="cuda", **environment)
    if done.returncode != 0:
        raise RuntimeError(done.stderr[-1500:])
    return {line["layout"]: line["ms"] for line in map(json.loads, done.stdout.splitlines())}


def check_layouts(programs, _):
    """The rest of a step is the same for every layout, so its GEMMs alone are the stricter measure."""
    layouts = time_gemms(programs)
    plain = layouts["bfloat16"]
    for name, times in layouts.items():
        is_met = all(times[rows] <= plain[rows] for rows in times if int(rows) <= 64)
        is_met &= all(times[rows] * LEAST_SHARE <= plain[rows] for rows in ("256", "2048"))
        programs.expect(is_met, f"GEMMs of {name}, ms by rows: {times}")
    for name, times in time_gemms(programs, LOCKSTEP_CUDA_PORTABLE="1").items():
        print(f"       without Hopper's features, {name}: {times}", flush=True)


def check_memory(programs, _):
    """Every layout, in a third of the layers, where an error in the plan's fixed parts weighs more."""
    config = copy.deepcopy(LLAMA_8B)
    config.num_hidden_layers = 12
    block_types = ("Q4_0", "Q5_1", "Q8_0", "Q4_K_M", "Q5_K", "IQ4_NL", "IQ4_XS", "MXFP4")
    for weights in (*WHILE_LOADING[1:], *checkpoints.PACKINGS, *block_types):
        with job_of(weights, config) as job:
            expect_planned_memory(programs, job, 4)
    with job_of("int4") as job:
        expect_planned_memory(programs, (*job, "--kv-dtype", "fp8"), 4)
