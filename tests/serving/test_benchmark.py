"""The benchmark for OpenAI-style servers drives this one, and accepts no answer of another length."""

import json
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from programs import PATIENCE, serving

BENCHMARK = Path(__file__).parents[1] / "benchmarks/openai_server.py"
CONFIG = {
    "model_type": "llama",
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "vocab_size": 1000,
    "max_position_embeddings": 1024,
}


class Benchmark(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        model = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        (model / "config.json").write_text(json.dumps(CONFIG))
        cls.server = cls.enterClassContext(serving("--random-weights", model=model))

    def benchmark(self, *arguments):
        command = [sys.executable, BENCHMARK, self.server.url, *arguments, "--scale", "8", "--repeats", "1"]
        return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=False)

    def test_every_kind_of_workload_gives_its_figures(self):
        figures = {
            "decode:3": {"tokens_per_second", "last_first_token_ms"},
            "first-token:2048": {"first_token_ms"},
            "job:32": {"tokens_per_second"},
            "arrivals:12": {"median_token_ms", "gap_99th_percentile_ms", "median_first_token_ms"},
            "shared-prefix:32": {"tokens_per_second"},
        }
        done = self.benchmark(*figures, "--stream-body", '{"logprobs": 0}')
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertEqual({row.pop("workload"): set(row) for row in map(json.loads, done.stdout.splitlines())}, figures)

    def test_an_answer_of_another_length_is_an_error(self):
        done = self.benchmark("job:8", "--body", '{"max_tokens": 40}')
        self.assertIn("does not have its 4 tokens", done.stderr)
        self.assertEqual(done.returncode, 1)
