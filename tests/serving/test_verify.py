"""`lockstep verify` on answers that are sound, and on ones that were changed."""

import json
import shutil
import tempfile
import unittest
from pathlib import Path

from programs import FIXTURES, generate, json_lines, run

TWO_PLUS_TWO = ["--ranks", 4, "--stages", 2]
QUESTION = [{"role": "user", "content": "Why?"}]
RECORDS = [
    {"id": "greedy", "prompt": "The ferry l"},
    {"id": "a/b", "prompt": "Grüße", "temperature": 1.2, "n": 3, "frequency_penalty": 0.5, "logit_bias": {"7": 2}},
    {"id": "stopped", "prompt": "The ferry l", "stop": "en"},
    {"id": "chat", "messages": QUESTION, "system": "Be brief."},
    {"id": "failed"},
    {"custom_id": "openai", "url": "/v1/chat/completions", "body": {"messages": QUESTION, "n": 2}},
]


class Verify(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        source = cls.save(RECORDS)
        for output in ("answers.jsonl", "answers"):
            outcome = run("batch", "--input", source, "--output", cls.folder / output, "--max-new-tokens", 8)
            assert outcome.returncode == 1, outcome.stderr

    @classmethod
    def save(cls, lines):
        (cls.folder / "lines.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
        return cls.folder / "lines.jsonl"

    def results(self):
        return [json.loads(line) for line in (self.folder / "answers.jsonl").read_bytes().splitlines()]

    def verify(self, path, *arguments, code=0, **options):
        outcome = run("verify", path, "--json", *arguments, **options)
        self.assertEqual(outcome.returncode, code, outcome.stderr)
        self.notes = outcome.stderr
        return json_lines(outcome)[0] if outcome.stdout else None

    def difference(self, lines, *arguments):
        return self.verify(self.save(lines), *arguments, code=3)["difference"]

    def test_a_batch_of_one_rank_agrees_on_two_stages_of_two(self):
        for output, skipped in (("answers.jsonl", 1), ("answers", 0)):
            self.assertEqual(
                self.verify(self.folder / output, *TWO_PLUS_TWO),
                {"ok": True, "answers": 5, "agreed": 5, "skipped": skipped, "difference": None, "changes": []},
            )

    def test_the_first_record_with_a_changed_token_is_named(self):
        lines = self.results()
        lines[1]["lockstep"]["sequences"][2]["tokens"][0] += 1
        lines[3]["lockstep"]["sequences"][0]["tokens"][5] += 1
        found = self.difference(lines, *TWO_PLUS_TWO)
        self.assertEqual([found[key] for key in ("place", "id", "sequence", "token")], ["line 2", "a/b", 2, 0])
        self.assertIn('lines.jsonl, line 2 (id "a/b") differs in sequence 2', self.notes)

    def test_any_other_change_is_found_too(self):
        for number, path, cause in (
            (0, ["response"], "bytes of text"),
            (0, ["prompt"], "Its prompt had"),
            (1, ["responses", 1], "bytes of text"),
            (2, ["lockstep", "sequences", 0, "logits_digest"], "its logits have the digest"),
            (3, ["messages", 0, "content"], "other tokens"),
            (5, ["response", "body", "choices", 1, "message", "content"], "In its choices"),
        ):
            lines = self.results()
            parent = lines[number]
            for key in path[:-1]:
                parent = parent[key]
            parent[path[-1]] += "!"
            found = self.difference(lines)
            self.assertEqual((found["place"], cause in found["message"]), (f"line {number + 1}", True), found)

    def test_lines_of_generate_carry_their_options(self):
        job = ["--dtype", "bf16", "--weights", "int8", "--kv-dtype", "fp8", "--prompt", "The ferry l"]
        lines = generate(*job, "--temperature", 1, "--num-return-sequences", 3, "--ignore-eos", "--max-length", 20)
        lines += generate(*job, "--chat", "--ignore-eos", "--repetition-penalty", 1.3)
        self.assertEqual(self.verify(self.save(lines[1:]), *TWO_PLUS_TWO)["agreed"], 3)
        self.assertIn(
            "The number type was bfloat16", self.verify(self.save(lines), "--dtype", "fp32", code=3)["changes"][0]
        )
        lines[2]["tokens"][4] += 1
        found = self.difference(lines)
        self.assertEqual((found["place"], found["token"]), ("line 3", 4))
        lines[0]["logprobs"][1] *= 1 + 1e-15
        self.assertIn("log-probability at index 1", self.difference(lines)["message"])

    def test_a_template_that_renders_otherwise_needs_the_recorded_prompts(self):
        model = shutil.copytree(FIXTURES / "llama", self.folder / "model")
        (model / "chat_template.jinja").write_text("Another day. {{ messages[-1].content }}")
        report = self.verify(self.folder / "answers.jsonl", code=3, model=model)
        self.assertEqual((report["agreed"], "--recorded-prompts" in self.notes), (3, True))
        self.assertIn("digest of the model's files", report["changes"][0])
        self.assertTrue(self.verify(self.folder / "answers.jsonl", "--recorded-prompts", model=model)["ok"])

    def test_results_without_tokens_are_compared_by_text_and_digest(self):
        lines = self.results()[:3]
        for about in (line["lockstep"] for line in lines):
            for key in ("id", "build", "device", "dtype", "model_digest"):
                del about[key]
            for sequence in about["sequences"]:
                del sequence["tokens"]
        self.assertEqual(self.verify(self.save(lines))["agreed"], 3)

    def test_what_cannot_be_replayed_is_refused_with_the_cause(self):
        sound = self.results()[0]
        other, damaged, newer = (json.loads(json.dumps(sound)) for _ in range(3))
        other["lockstep"]["dtype"] = "float16"
        damaged["lockstep"]["sequences"][0]["tokens"] = "many"
        newer["lockstep"]["format"] = 2
        for lines, arguments, cause in (
            (RECORDS, [], "line 1: It is neither"),
            (self.results()[4:5], [], "holds no answer"),
            ([sound, other], [], "Verify them apart"),
            ([sound, damaged], [], "It is damaged"),
            ([newer], [], "newer Lockstep"),
            ([sound], ["--context", 10], "Raise --context"),
            ([sound], ["--model", ""], "The answers name"),
        ):
            self.verify(self.save(lines), *arguments, code=2)
            self.assertIn(cause, self.notes)
