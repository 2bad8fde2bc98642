"""Runs Lockstep's programs for the GPU checks, and keeps the tally."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import torch


def vendor_library_folders():
    """PyTorch's wheels carry NCCL and cuBLAS, which a bare GPU host may have nowhere else."""
    return [str(folder) for folder in (Path(torch.__file__).parents[1] / "nvidia").glob("*/lib")]


@dataclass
class Programs:
    build: Path
    scratch: Path
    results: list = field(default_factory=list)

    def environment(self, **extra):
        folders = [str(self.build / "lib"), os.environ.get("LD_LIBRARY_PATH", ""), *vendor_library_folders()]
        return {
            **os.environ,
            "LD_LIBRARY_PATH": ":".join(filter(None, folders)),
            "XDG_STATE_HOME": str(self.scratch),
            "XDG_CACHE_HOME": str(self.scratch / "cache"),
            **extra,
        }

    def run(self, program, *arguments, timeout=240, **environment):
        command = [str(word) for word in (program, *arguments)]
        try:
            return subprocess.run(
                command,
                env=self.environment(**environment),
                capture_output=True,
                text=True,
                timeout=timeout,
                check=False,
            )
        except subprocess.TimeoutExpired as late:
            return subprocess.CompletedProcess(
                command, 124, (late.stdout or b"").decode(), (late.stderr or b"").decode()
            )

    def lockstep(self, command, model, *arguments, **options):
        program = self.build / "bin/lockstep"
        return self.run(program, command, "--model", model, "--device", "cuda", "--json", *arguments, **options)

    def lines(self, command, model, *arguments, **options):
        """The JSON lines of a command that must succeed."""
        done = self.lockstep(command, model, *arguments, **options)
        if done.returncode != 0:
            raise RuntimeError(f"lockstep {command} ended with {done.returncode}: {done.stderr[-1500:]}")
        return [json.loads(line) for line in done.stdout.splitlines()]

    def expect(self, passed, description):
        self.results.append(passed)
        print("ok    " if passed else "FAILED", description, file=sys.stdout, flush=True)


def as_prompts(prompts):
    return [word for ids in prompts for word in ("--prompt-ids", ",".join(map(str, ids)))]
