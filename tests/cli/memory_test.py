"""A CPU rank's peak memory, loading included, against its plan.

Usage: memory_test.py PATH_OF_LOCKSTEP
"""

import json
import math
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from unittest import mock

LOCKSTEP = sys.argv[1]
WIDTH, VOCABULARY, CONTEXT = 2048, 512, 128

# A CPU rank does not touch its cache while loading, so a large one would hide an excess.
SMALL_CACHE = f"--context {CONTEXT} --kv-tokens {CONTEXT} --step-tokens 16 --max-sequences 1".split()


def write_wide_gpt2(folder):
    """One layer of zeros, in a sparse file. This family's matrices are transposed on loading, which takes most room."""
    sizes = {"n_embd": WIDTH, "n_head": 16, "n_layer": 1, "n_positions": CONTEXT, "vocab_size": VOCABULARY}
    (folder / "config.json").write_text(json.dumps({"model_type": "gpt2", **sizes}))
    shapes = {"wte.weight": [VOCABULARY, WIDTH], "wpe.weight": [CONTEXT, WIDTH]}
    for module, shape in {
        "h.0.ln_1": [WIDTH],
        "h.0.attn.c_attn": [WIDTH, 3 * WIDTH],
        "h.0.attn.c_proj": [WIDTH, WIDTH],
        "h.0.ln_2": [WIDTH],
        "h.0.mlp.c_fc": [WIDTH, 4 * WIDTH],
        "h.0.mlp.c_proj": [4 * WIDTH, WIDTH],
        "ln_f": [WIDTH],
    }.items():
        shapes |= {f"{module}.weight": shape, f"{module}.bias": shape[-1:]}
    entries, end = {}, 0
    for name, shape in shapes.items():
        begin, end = end, end + 2 * math.prod(shape)
        entries[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [begin, end]}
    header = json.dumps(entries).encode()
    with (folder / "model.safetensors").open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        file.truncate(file.tell() + end)


class PeakMemory(unittest.TestCase):
    def setUp(self):
        self.folder = self.enterContext(tempfile.TemporaryDirectory())
        self.enterContext(mock.patch.dict(os.environ, XDG_STATE_HOME=self.folder))

    def peak_bytes(self, *arguments):
        """Of the largest process that the command starts, which is its rank."""
        _, status, usage = os.wait4(os.posix_spawn(LOCKSTEP, [LOCKSTEP, *arguments], os.environ), 0)
        self.assertEqual(status, 0)
        return usage.ru_maxrss * 1024

    def test_loading_stays_within_the_plan(self):
        write_wide_gpt2(Path(self.folder))
        for options in ("--dtype float32", "--dtype bfloat16", "--weights int8"):
            with self.subTest(options):
                job = ["--model", self.folder, "--device", "cpu", "--json", *SMALL_CACHE, *options.split()]
                (rank,) = json.loads(subprocess.check_output([LOCKSTEP, "plan", *job]))["ranks"]
                planned = sum(rank[f"{part}_bytes"] for part in ("weight", "kv", "workspace", "overhead"))
                peak = self.peak_bytes("generate", *job, "--prompt-ids", "5,6", "--max-new-tokens", "2")
                self.assertGreater(peak, rank["weight_bytes"])
                self.assertLessEqual(peak, planned)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1], verbosity=2)
