#!/usr/bin/env python3
"""The planner's split against all others, on two hosts with a slow link between them, of which one has a slowed core.
The exit code is 1 if its split is more than 10% slower than the best, or its prediction more than 20% off.

Usage: splits.py [--delay MS] [--rate MBITS] PATH_OF_LOCKSTEP
The hosts are network namespaces, so it takes root. It also takes two cores that nothing else uses.
"""

import argparse
import collections
import contextlib
import fcntl
import json
import multiprocessing
import os
import select
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

LAYERS = 8
MODEL = {
    "model_type": "llama",
    "dtype": "bfloat16",
    "hidden_size": 1024,
    "intermediate_size": 4096,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": 16,
    "vocab_size": 16384,
    "max_position_embeddings": 1024,
}
SPLITS = [
    *(f"--split 1:{first},1:{LAYERS - first}" for first in range(1, LAYERS)),
    *(f"--stages 1 --shares {shares}" for shares in ("3,1", "2,1", "3,2", "1,1", "1,2")),
]
WORKLOADS = {
    "latency": "--batch 1 --prompt-tokens 8 --new-tokens 24",
    "throughput": "--batch 32 --prompt-tokens 2 --new-tokens 10",
}
TUNSETIFF, IFF_TUN_WITHOUT_HEADER = 0x400454CA, 0x1001


def ip(words):
    subprocess.run(["ip", *words.split()], check=True)


def add_host(stack, number):
    """Returns its namespace, and the far end of its one interface."""
    name = f"ls{os.getpid()}-{number}"
    ip(f"netns add {name}")
    stack.callback(ip, f"netns delete {name}")
    end = os.open("/dev/net/tun", os.O_RDWR)
    stack.callback(os.close, end)
    fcntl.ioctl(end, TUNSETIFF, struct.pack("16sH22x", name.encode(), IFF_TUN_WITHOUT_HEADER))
    ip(f"link set {name} netns {name}")
    ip(f"-n {name} address add 10.77.0.{number + 1}/24 dev {name}")
    ip(f"-n {name} link set {name} mtu 9000 up")
    ip(f"-n {name} link set lo up")
    return name, end


def carry_packets(ends, delay, bytes_per_second):
    """What netem does, which not every kernel has."""
    os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(2))
    on_the_way = [collections.deque(), collections.deque()]
    busy_until = [0.0, 0.0]
    while True:
        arrivals = [packets[0][0] for packets in on_the_way if packets]
        readable, _, _ = select.select(ends, [], [], max(0, min(arrivals) - time.monotonic()) if arrivals else None)
        now = time.monotonic()
        for side, packets in enumerate(on_the_way):
            if ends[side] in readable:
                packet = os.read(ends[side], 1 << 16)
                busy_until[side] = max(busy_until[side], now) + len(packet) / bytes_per_second
                packets.append((busy_until[side] + delay, packet))
            while packets and packets[0][0] <= now:
                os.write(ends[1 - side], packets.popleft()[1])


def take_half_of(core):
    """At an ordinary priority it would give way to a rank that has just woken."""
    os.sched_setaffinity(0, {core})
    os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
    while True:
        time.sleep(0.0004)
        end = time.monotonic() + 0.0004
        while time.monotonic() < end:
            pass


def start(stack, function, *arguments):
    process = multiprocessing.get_context("fork").Process(target=function, args=arguments)
    process.start()
    stack.callback(process.kill)


def compare(run, goal):
    def bench(split=""):
        return run("bench", f"--tune-for {goal} {WORKLOADS[goal]} {split}")

    def median(runs):
        return statistics.median(figures["decode_tokens_per_second"] for figures in runs)

    first = bench()
    plan = run("plan", f"--tune-for {goal}")
    layers, shares = [stage["layers"] for stage in plan["stages"]], [rank["share"] for rank in plan["ranks"]]
    print(f"For {goal}, the planner has chosen stages of {layers} layers, and the shares {shares}.")
    speeds = {}
    for split in SPLITS:
        figures = bench(split)
        speeds[split] = figures["decode_tokens_per_second"]
        print(f"  {split:26}{speeds[split]:7.1f} tokens/s, predicted {figures['predicted_tokens_per_second']:7.1f}")
    # The best of many runs is partly luck, so the two run again, in turns.
    winner = max(speeds, key=speeds.get)
    chosen, best = map(median, zip(*((bench(), bench(winner)) for _ in range(3)), strict=True))
    predicted = first["predicted_tokens_per_second"]
    print(f"  Chosen: {chosen:.1f} tokens/s, {chosen / best:.0%} of {winner}. Predicted: {predicted / chosen:.0%}.")
    return chosen >= 0.9 * best and abs(predicted - chosen) <= 0.2 * chosen


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--delay", type=float, default=2, help="in milliseconds, one way")
    parser.add_argument("--rate", type=float, default=100, help="in megabits a second")
    parser.add_argument("lockstep")
    given = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    cores = sorted(os.sched_getaffinity(0))[:2]
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        names, ends = zip(*(add_host(stack, number) for number in range(2)), strict=True)
        start(stack, carry_packets, ends, given.delay / 1e3, given.rate * 1e6 / 8)
        start(stack, take_half_of, cores[1])
        (folder / "config.json").write_text(json.dumps(MODEL))
        (folder / "hostfile").write_text(
            "".join(
                f'{name} slots=1 ssh=no wrapper="ip netns exec {name} taskset -c {core}"\n'
                for name, core in zip(names, cores, strict=True)
            )
        )
        os.environ["XDG_CACHE_HOME"] = str(folder)
        job = ["--json", "--device", "cpu", "--model", folder, "--random-weights", "--hostfile", folder / "hostfile"]

        def run(command, options):
            done = subprocess.run([given.lockstep, command, *job, *options.split()], capture_output=True, check=False)
            assert done.returncode == 0, done.stderr.decode()
            return json.loads(done.stdout)

        return [compare(run, goal) for goal in WORKLOADS] != [True, True]


if __name__ == "__main__":
    sys.exit(main())
