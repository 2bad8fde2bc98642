#!/usr/bin/env python3
"""Replays, at small scale, five ways in which inference on several GPUs has failed users of other engines.

It prints each right result as it is seen, and fails if one is not. Ranks run on the CPU, and the hosts are two OpenSSH
servers on this computer. It needs no build folder, GPU or network.
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

sys.dont_write_bytecode = True

from small_models import FIXTURES, FULL_SIZE, bfloat16_llama, with_tokenizer, write_config
from ssh_hosts import running, ssh_hosts

PATIENCE = 600  # seconds, which only a hang reaches
GB = 10**9
CARD = 24 * GB
MEMORY_PARTS = ("weight_bytes", "kv_bytes", "workspace_bytes", "overhead_bytes")


class NotSeen(Exception):
    pass


def expect(held, result):
    if not held:
        raise NotSeen(result)
    print(f"   right: {result}", flush=True)


@dataclass
class Stage:
    program: str
    scratch: Path
    ssh_config: Path
    every_length: bool

    def command_line(self, command, model, *arguments):
        device = () if command == "plan" else ("--device", "cpu")
        return [str(word) for word in (self.program, command, "--model", model, "--json", *device, *arguments)]

    def run(self, *arguments, exit_code=0):
        """Returns the JSON lines."""
        line = self.command_line(*arguments)
        done = subprocess.run(line, capture_output=True, encoding="utf-8", timeout=PATIENCE, check=False)
        if done.returncode != exit_code:
            raise NotSeen(f"lockstep {arguments[0]} should end with {exit_code}, not {done.returncode}:\n{done.stderr}")
        return [json.loads(text) for text in done.stdout.split("\n") if text]

    def hosts(self, first, second):
        hostfile = self.scratch / f"hosts-{first}-{second}"
        hostfile.write_text(f"node-a slots={first}\nnode-b slots={second}\n")
        return "--hostfile", hostfile, "--ssh-config", self.ssh_config

    def plan(self, name, *arguments):
        model = write_config(self.scratch / name, FULL_SIZE[name])
        return self.run("plan", model, "--gpu-memory", "24GB", *arguments)[0]


def prompt(length, seed=0):
    generator = random.Random(seed)
    return "--prompt-ids", ",".join(str(generator.randrange(3, 200)) for _ in range(length))


def bits(sequences):
    return [(sequence["tokens"], sequence["logits_digest"]) for sequence in sequences]


def total_bytes(rank):
    return sum(rank[part] for part in MEMORY_PARTS)


def two_hosts(stage):
    """Two hosts answered a folder of prompts with scrambled text, or hung without a word."""
    prompts = stage.scratch / "prompts"
    prompts.mkdir()
    for number in range(12):
        record = {"id": f"q{number}", "prompt": "The ferry left " + "very " * number + "late."}
        (prompts / f"{number}.json").write_text(json.dumps(record))

    def answers(name, model, *arguments):
        output = stage.scratch / name
        lengths = ("--max-new-tokens", 128, "--ignore-eos")
        stage.run("batch", model, "--input", prompts, "--output", output, *lengths, *arguments)
        return {file.name: json.loads(file.read_text()) for file in output.glob("*.json")}

    for family in ("llama", "qwen2", "mistral"):
        model = (FIXTURES / family,)
        if family != "llama":
            model = (with_tokenizer(family, stage.scratch / family), "--random-weights")
        one = answers(f"{family}-one", *model, "--ranks", 1)
        four = answers(f"{family}-four", *model, *stage.hosts(2, 2))
        lengths = [answer["lockstep"]["sequences"][0]["generated_length"] for answer in four.values()]
        expect(
            four == one and lengths == [128] * 12 and all(answer["response"] for answer in four.values()),
            f"{family}: two hosts of two ranks finish all 12 files, 128 tokens each, with the answers of one rank",
        )

    drill = ("--inject", "rank=3,step=3,site=layer.3.mlp.output,fault=stall", "--stall-grace", 0, "--no-recover")
    folders = ("--input", prompts, "--output", stage.scratch / "stalled")
    verdict = stage.run("batch", FIXTURES / "llama", *folders, *stage.hosts(2, 2), *drill, exit_code=3)[-1]["verdict"]
    named = [verdict[key] for key in ("kind", "ranks", "step", "site")] == ["stalled", [3], 3, "layer.3.mlp.output"]
    expect(named and "node-b" in verdict["message"], f"a real stall is named: {verdict['message']}")


def sampling(stage):
    """Sampling from GPT-Neo on several GPUs froze once the text reached a certain length."""
    model = with_tokenizer("gpt-neo", stage.scratch / "gpt-neo")
    lengths = range(2, 2023) if stage.every_length else [*range(2, 129), 256, 512, 1024, 2022]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def sweep(ranks):
        options = ("--random-weights", "--dtype", "float32", "--ranks", ranks, "--port", 0)
        line = stage.command_line("serve", model, *options)
        with running(line, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
            first_line = server.stdout.readline()
            if not first_line:
                raise NotSeen(f"lockstep serve ended with {server.wait()}")
            url = json.loads(first_line)["url"] + "/v1/completions"

            def ask(length):
                body = {"prompt": [5], "max_tokens": length - 1, "min_tokens": min(50, length) - 1, "ignore_eos": True}
                body |= {"top_k": 50, "top_p": 1, "temperature": 1, "seed": length, "return_token_ids": True}
                request = urllib.request.Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
                with opener.open(request, timeout=PATIENCE) as response:
                    (choice,) = json.load(response)["choices"]
                return choice["token_ids"], choice["logits_digest"]

            with ThreadPoolExecutor(32) as clients:
                return list(clients.map(ask, reversed(lengths)))[::-1]

    two = sweep(2)
    ended = [1 + len(tokens) for tokens, _ in two] == list(lengths)
    expect(ended, f"on two ranks, top-k sampling ends at each of {len(lengths)} lengths from 2 to 2,022")
    sampled = len({tuple(tokens[:8]) for tokens, _ in two}) > len(lengths) // 2
    expect(sampled and two == sweep(1) == sweep(3), "one seed gives one text on 1, 2 and 3 ranks; other seeds differ")


def narrow_type(stage):
    """A model that was stored as bfloat16 and run as float16 repeated nonsense on two GPUs, and stopped at 1,024."""
    context = 1536
    model = bfloat16_llama(stage.scratch / "bfloat16", context)
    request = (*prompt(8), "--dtype", "float16", "--max-length", context, "--ignore-eos")
    one, two = (stage.run("generate", model, *request, "--ranks", ranks) for ranks in (1, 2))
    count = len(two[0]["tokens"])
    expect(
        bits(two) == bits(one) and 8 + count == context,
        f"two ranks give the bits of one for {count:,} tokens, to the end of the model's context",
    )

    model = bfloat16_llama(stage.scratch / "overflowing", context, mlp_gain=1024)
    request = (*prompt(8), "--max-new-tokens", 8, "--ignore-eos", "--ranks", 2)
    lines = stage.run("generate", model, *request, "--dtype", "float16", exit_code=3)
    verdict = lines[-1]["verdict"]
    expect(
        len(lines) == 1 and verdict["kind"] == "nonfinite",
        f"an overflow is reported, and no token is printed: {verdict['message']}",
    )
    expect(len(stage.run("generate", model, *request)[0]["tokens"]) == 8, "that model answers in its own bfloat16")


def uneven_hosts(stage):
    """A 70B model would not split over hosts of 6 and 4 GPUs, and an 8B model filled four cards, unexplained."""
    plan = stage.plan("llama-70b", *stage.hosts(6, 4))
    weights = [rank["weight_bytes"] / GB for rank in plan["ranks"]]
    fits = plan["fits"] and max(map(total_bytes, plan["ranks"])) <= CARD
    expect(
        fits and len(weights) == 10 and 13 < min(weights) and max(weights) < 15,
        f"Llama-3.1-70B fits 6 + 4 cards of 24 GB, with {min(weights):.1f} to {max(weights):.1f} GB of weights on each",
    )

    request = (FIXTURES / "llama", *prompt(20), "--max-new-tokens", 16, "--ignore-eos")
    ten = stage.run("generate", *request, *stage.hosts(6, 4))
    expect(bits(ten) == bits(stage.run("generate", *request, "--ranks", 1)), "6 + 4 ranks give the bits of one")

    plan = stage.plan("llama-8b", "--ranks", 4, "--context", 4096, "--kv-tokens", 4 * 4096)
    rank = max(plan["ranks"], key=total_bytes)
    asked = 4 * 4096 * 32 * 2 * (8 // 4) * 128 * 2  # tokens, layers, keys and values, heads, head size, bytes
    parts = ", ".join(f"{part.removesuffix('_bytes')} {rank[part] / GB:.2f}" for part in MEMORY_PARTS)
    expect(
        3.9 * GB < rank["weight_bytes"] < 4.2 * GB and asked <= rank["kv_bytes"] < 1.02 * asked,
        f"Llama-3.1-8B on four cards has a cache for the four contexts asked for. In GB a card: {parts}",
    )


def equal_rows(stage):
    """Four copies of a prompt in one batch got different answers, and GPT-J ran out of memory under that load."""
    for family in ("gpt2", "gpt-j", "opt"):
        request = (FIXTURES / family, "--dtype", "float16", "--temperature", 0, "--max-new-tokens", 16, "--ignore-eos")
        alone = stage.run("generate", *request, *prompt(370))
        rows = stage.run("generate", *request, *prompt(370) * 4)
        expect(bits(rows) == bits(alone) * 4, f"{family}: four copies of 370 tokens each give the bits of one alone")

    plan = stage.plan("gpt-j-6b", "--ranks", 1, "--dtype", "float16", "--context", 2048, "--kv-tokens", 4 * 2048)
    needed = total_bytes(plan["ranks"][0])
    expect(plan["fits"] and needed <= CARD, f"GPT-J-6B with four full contexts takes {needed / GB:.1f} of 24 GB")

    chats = [word for seed in range(12) for word in prompt(370, seed)]
    request = (FIXTURES / "gpt-j", "--dtype", "float16", "--temperature", 0, "--max-new-tokens", 64, *chats)
    request += ("--repetition-penalty", 1.13, "--eos-token-id", 198)  # A newline, in the real vocabulary.
    queued, roomy = (stage.run("generate", *request, "--kv-tokens", tokens) for tokens in (512, 8192))
    expect(
        len(queued) == 12 and bits(queued) == bits(roomy),
        "12 long prompts queue for a cache that holds one, and all get the answers that a large cache gives",
    )


def replay(stage):
    """Returns how many cases failed."""
    failed = 0
    for number, case in enumerate((two_hosts, sampling, narrow_type, uneven_hosts, equal_rows), start=1):
        print(f"{number}. {case.__doc__}", flush=True)
        try:
            case(stage)
        except (NotSeen, OSError, subprocess.TimeoutExpired) as error:
            print(f"   NOT SEEN: {error}", flush=True)
            failed += 1
    return failed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", nargs="?", default="lockstep", help="an installed lockstep (the one in PATH)")
    parser.add_argument("--every-length", action="store_true", help="sample at all 2,021 lengths, which takes long")
    arguments = parser.parse_args()
    program = shutil.which(arguments.program)
    if program is None:
        parser.error(f"{arguments.program} is not installed. Install a package, or name the program.")

    print(f"Against {os.path.realpath(program)}")
    with tempfile.TemporaryDirectory() as folder, ssh_hosts(Path(folder), ["node-a", "node-b"]) as ssh_config:
        os.environ.update(XDG_STATE_HOME=folder, XDG_CACHE_HOME=folder)
        failed = replay(Stage(program, Path(folder), ssh_config, arguments.every_length))
    print(f"{failed} of the five cases FAILED." if failed else "All five cases give the right result.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
