"""Prints the processor time that `lockstep tokenize` takes for awkward texts of 0.8 MB and 8 MB, less its start-up.

Usage: python tests/reference/time_tokenizers.py LOCKSTEP_PROGRAM MODEL...
"""

import resource
import subprocess
import sys

from texts import STORY

UNITS = {"prose": STORY + "\n", "one word": "lighthouse", "spaces": " ", "digits": "7", "marks": "\u0307\u0323"}
SIZES = (800_000, 8_000_000)


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def seconds_for(program: str, model: str, text: bytes) -> float:
    before = children_seconds()
    subprocess.run([program, "tokenize", "--model", model], input=text, stdout=subprocess.DEVNULL, check=True)
    return children_seconds() - before


def main() -> None:
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    program, *models = sys.argv[1:]
    for model in models:
        start_up = min(seconds_for(program, model, b"x") for _ in range(3))
        print(f"{model}: starts in {start_up:.2f} s")
        for name, unit in UNITS.items():
            texts = (unit.encode() * (size // len(unit.encode())) + b"x" for size in SIZES)
            short, long = (seconds_for(program, model, text) - start_up for text in texts)
            print(f"  {name:10}{short:6.2f} s {long:6.2f} s {long / short:5.1f} times", flush=True)


if __name__ == "__main__":
    main()
