"""Models with experts, recurrent layers and sliding windows, at their public sizes and with random weights."""

import json

import speed
from loads import expect_cached_prefix_pays, peak_bytes, planned_bytes, random_ids, serve
from programs import as_prompts

GEMMA_4 = {
    "model_type": "gemma4_text",
    "attention_k_eq_v": True,
    "sliding_window": 1024,
    "hidden_size_per_layer_input": 0,
    "final_logit_softcapping": 30.0,
}

# What is left out has its family's default.
SHAPES = {
    "qwen3.5-27b": {
        "model_type": "qwen3_5_text",
        "num_hidden_layers": 64,
        "hidden_size": 5120,
        "intermediate_size": 17408,
        "num_attention_heads": 24,
        "linear_num_value_heads": 48,
    },
    "qwen3.5-35b-a3b": {"model_type": "qwen3_5_moe_text"},
    "qwen3-30b-a3b": {"model_type": "qwen3_moe", "num_hidden_layers": 48, "head_dim": 128, "norm_topk_prob": True},
    "gemma-4-31b": GEMMA_4
    | {
        "num_hidden_layers": 60,
        "hidden_size": 5376,
        "intermediate_size": 21504,
        "num_attention_heads": 32,
        "num_key_value_heads": 16,
        "num_global_key_value_heads": 4,
    },
    "gpt-oss-20b": {
        "model_type": "gpt_oss",
        "num_hidden_layers": 24,
        "num_local_experts": 32,
        "quantization_config": {"quant_method": "mxfp4"},
    },
}

INT4 = ("--weights", "int4")
PREFILL = ("--prompt-tokens", 2048, "--new-tokens", 4, "--repeats", 5)
BATCH_64 = ("--batch", 64, "--step-tokens", 8192, "--repeats", 1)


def write_shapes(scratch):
    for name, config in SHAPES.items():
        (scratch / name).mkdir()
        (scratch / name / "config.json").write_text(json.dumps(config | {"dtype": "bfloat16"}))


def check_decode(programs, _):
    for share, model, *options in (
        (0.85, "qwen3.5-27b"),
        (0.65, "qwen3.5-27b", *INT4),
        (0.85, "gemma-4-31b"),
        (0.65, "gemma-4-31b", *INT4),
        (0.55, "qwen3.5-35b-a3b"),
        (0.55, "qwen3-30b-a3b"),
        (0.45, "gpt-oss-20b"),
    ):
        result = speed.bench(programs, model, "--repeats", 1, *options)
        programs.expect(result["floor_fraction"] >= share, f"{model} {options}: {speed.describe(result)}")


def time_batches(programs, _):
    for model in ("qwen3.5-27b", "qwen3-30b-a3b", "gpt-oss-20b"):
        for options in (BATCH_64, PREFILL):
            print(f"       {model} {options}: {speed.describe(speed.bench(programs, model, *options))}", flush=True)


def check_next_turn(programs, _):
    with serve(programs, model="qwen3.5-27b") as url:
        expect_cached_prefix_pays(programs, url)


def check_memory(programs, _):
    """A prompt of nearly the whole context, on what a 24 GiB card has."""
    job = (programs.scratch / "qwen3.5-27b", "--random-weights", *INT4, "--gpu-memory", "24GiB", "--context", 32768)
    planned = planned_bytes(programs, job)
    prompt = as_prompts([[token % 100 for token in random_ids(32000, 0)]])
    peak = peak_bytes(lambda: programs.lines("generate", *job, "--max-new-tokens", 8, "--ignore-eos", *prompt))
    figures = f"peak {peak / 2**20:.0f} MiB, {peak / planned - 1:+.1%} of the plan"
    programs.expect(0.97 * planned <= peak <= planned, f"qwen3.5-27b in 4 bits: {figures}")


def check_offload(programs, _):
    """Half of the experts lie in host memory."""
    job = (programs.scratch / "gpt-oss-20b", "--random-weights", "--context", 4096)
    capped = ("--gpu-memory", "10GiB", "--offload")
    request = ("--max-new-tokens", 8, "--ignore-eos", *as_prompts([random_ids(300, 0)]))
    digests = [programs.lines("generate", *job, *more, *request)[0]["logits_digest"] for more in ((), capped)]
    (plan,) = programs.lines("plan", *job, *capped)
    result = speed.bench(programs, "gpt-oss-20b", "--context", 4096, *capped, "--new-tokens", 32, "--repeats", 1)
    whole_layers = result["host_bytes_per_second"] / plan["ranks"][0]["host_bytes"]
    figures = f"{speed.describe(result)}; copying whole layers would allow {whole_layers:.1f} tok/s"
    programs.expect(digests[0] == digests[1] and speed.rate(result) > 3 * whole_layers, f"offloaded experts: {figures}")
