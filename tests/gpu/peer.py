"""The decode speed of transformers, compiled with a static cache, on random weights."""

import statistics
import time

import torch
import transformers


class Clock(transformers.generation.BaseStreamer):
    """Notes when each token reaches the host. The first call brings the prompt."""

    def __init__(self):
        self.times = []

    def put(self, value):
        self.times.append(time.perf_counter())

    def end(self):
        pass


def decode_tokens_per_second(config, prompt_tokens=128, new_tokens=256):
    with torch.device("cuda"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    ids = torch.randint(1000, 100000, (1, prompt_tokens), device="cuda")

    def once():
        clock = Clock()
        model.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            max_new_tokens=new_tokens,
            min_new_tokens=new_tokens,
            do_sample=False,
            pad_token_id=0,
            cache_implementation="static",
            streamer=clock,
        )
        return (new_tokens - 1) / (clock.times[-1] - clock.times[1])

    once()  # compiles
    return statistics.median(once() for _ in range(3))
