#!/usr/bin/env python3
"""Times how long after a fault in decode the terminal names it.

Usage: tests/job/recovery/latency.py PATH_OF_LOCKSTEP [--runs 20]
"""

import argparse
import math
import os
import random
import select
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MODEL = Path(__file__).resolve().parents[2] / "fixtures" / "llama"
RANKS = 3


def find_rank(root, rank):
    table = subprocess.check_output(["ps", "-ewwo", "pid=,ppid=,args="], text=True, errors="replace")
    rows = {int(own): (int(parent), line) for own, parent, line in (row.split(None, 2) for row in table.splitlines())}

    def descends(own):
        return own == root or (own in rows and descends(rows[own][0]))

    (found,) = (own for own, (_, line) in rows.items() if line.endswith(f" rank {rank}") and descends(own))
    return found


def time_fault(command, rank, blow, kind):
    """From the signal, or for a drill from the last token before it, to the verdict on standard error."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, bufsize=0) as job:
        job.stdout.read(1)
        if blow:
            process = find_rank(job.pid, rank)
            os.kill(process, blow)
        start, errors = time.monotonic(), b""
        while f"lockstep: {kind}: Rank {rank} ".encode() not in errors:
            for stream in select.select([job.stdout, job.stderr], [], [])[0]:
                news = stream.read(65536)
                if not news:
                    sys.exit(f"No such verdict came: {errors.decode()}")
                if stream is job.stderr:
                    errors += news
                elif not blow and news.strip():
                    start = time.monotonic()
        seconds = time.monotonic() - start
        job.communicate()
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("lockstep")
    parser.add_argument("--runs", type=int, default=20)
    options = parser.parse_args()
    faults = [
        ("stall drill", None, "stalled", 2),
        ("SIGSTOP", signal.SIGSTOP, "stalled", 2),
        ("SIGKILL", signal.SIGKILL, "exited", 0.5),
    ]
    missed = False
    with tempfile.TemporaryDirectory() as folder:
        job = [options.lockstep, "generate", "--model", MODEL, "--device", "cpu", "--ranks", RANKS, "--stages", 1]
        job += ["--prompt-ids", "1,5", "--ignore-eos", "--max-new-tokens", 500, "--incident-dir", folder]
        job += ["--stall-grace", 0.1, "--max-sequences", 1, "--num-return-sequences", 100]
        for name, blow, kind, goal in faults:
            times = []
            for run in range(options.runs):
                rank = run % RANKS
                drill = ["--inject", f"rank={rank},step={random.randint(5, 40)},site=layer.1.mlp.output,fault=stall"]
                times.append(time_fault([str(word) for word in job + ([] if blow else drill)], rank, blow, kind))
            high = sorted(times)[math.ceil(0.95 * len(times)) - 1]
            print(f"{name:12} median {statistics.median(times):.3f} s, 95th percentile {high:.3f} s (goal {goal} s)")
            missed = missed or high >= goal
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
