"""`lockstep batch` on folders as users leave them."""

import json
import shutil
import signal
import tempfile
import unittest
from pathlib import Path

from programs import FIXTURES, PATIENCE, generate, json_lines, run, started, wait_until


class Batch(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.input, self.output = self.folder / "in put", self.folder / "out"
        self.input.mkdir()
        self.arguments = ["batch", "--json", "--input", self.input, "--output", self.output, "--max-new-tokens", 6]

    def write(self, name, content=None, **fields):
        (self.input / name).write_text(json.dumps(fields) if content is None else content, encoding="utf-8")

    def batch(self, *arguments, code=0, **options):
        """The counts: answered, skipped, failed."""
        outcome = run(*self.arguments, *arguments, **options)
        self.assertEqual(outcome.returncode, code, outcome.stderr)
        self.summary, self.notes = json_lines(outcome)[0], outcome.stderr
        return self.summary["answered"], self.summary["skipped"], self.summary["failed"]

    def results(self):
        return {file.stem: json.loads(file.read_bytes()) for file in self.output.glob("*.json")}

    def sequence(self, name):
        return self.results()[name]["lockstep"]["sequences"][0]

    def failures(self):
        return {file.name: json.loads(file.read_bytes()) for file in self.output.glob("errors/*.error.json")}

    def test_a_result_keeps_the_input_and_has_the_answer_of_generate(self):
        fields = {"id": "né 1", "prompt": "Grüße, 世界 🙂", "tags": [1, {"a": None}], "big": 10**30 + 1}
        self.write("a.json", **fields, response="old")
        sampling = ["--chat", "--temperature", 1, "--seed", 4, "--num-return-sequences", 2]
        self.assertEqual(self.batch(*sampling), (1, 0, 0))
        expected = generate("--prompt", fields["prompt"], "--max-new-tokens", 6, *sampling)
        result = self.results()["né 1"]
        about = result.pop("lockstep")
        self.assertEqual(result, fields | {"response": expected[0]["text"], "responses": [e["text"] for e in expected]})
        self.assertEqual([s["logits_digest"] for s in about["sequences"]], [e["logits_digest"] for e in expected])
        self.assertEqual((about["format"], about["displaced"]), (1, {"response": "old"}))
        self.assertIn(fields["prompt"].encode(), (self.output / "né 1.json").read_bytes())

    def test_every_ordinary_way_of_saving_gives_the_same_answer(self):
        prompt = "“Café” costs 5 €\r\n"
        encodings = ["utf-8", "utf-8-sig", "utf-16", "utf-32", "utf-16-be", "utf-32-be"]
        for number, encoding in enumerate(encodings):
            text = "\ufeff" if encoding.endswith("-be") else ""
            text += json.dumps({"id": number, "prompt": prompt}, ensure_ascii=False, indent="\t") + "\n"
            (self.input / f"{encoding}.json").write_text(text, encoding=encoding, newline="\r\n")
        self.write("UPPER.JSON", ID="upper", Prompt=prompt)
        self.write("notepad.json.txt", id=-1.5, prompt=prompt)
        self.write("list.json", json.dumps([{"id": name, "prompt": prompt} for name in "ab"], indent=2))
        self.write("lines.jsonl", "\r\n\r\n".join(json.dumps({"id": name, "prompt": prompt}) for name in "cd"))
        self.write("._hidden.json", "\0\5")
        self.write("notes.txt", "Not a prompt")
        self.assertEqual(self.batch(), (12, 0, 0))
        (expected,) = generate("--prompt", prompt, "--max-new-tokens", 6)
        self.assertEqual(set(self.results()), {*"012345abcd", "upper", "-1.5"})
        digests = {result["lockstep"]["sequences"][0]["logits_digest"] for result in self.results().values()}
        self.assertEqual(digests, {expected["logits_digest"]})

    def test_each_bad_record_fails_alone_with_its_reason(self):
        self.write("good.json", id=7, prompt="a")
        self.write("lines.jsonl", '{"id": "x", "prompt": "a"}\n{"id": "y", "pro\n{"id": "z", "prompt": "a"}')
        self.write("broken.json", '{"id": "b", "prompt": ')
        self.write("empty.json", "")
        self.write("long.json", id="long", prompt="word " * 2000)
        self.write("repeat.json", id="7", prompt="b")
        self.write("question.json", id="q", question="a")
        self.write("number.json", id="n", prompt=5)
        (self.input / "link.json").symlink_to("nowhere")
        (self.input / "western.json").write_text('{"id": "w", "prompt": "café"}', encoding="cp1252")
        self.write("setting.json", id="s", prompt="a", top_p=2)
        reasons = {
            "western.json": "not UTF-8",
            "setting.json": "top-p must be",
            "lines.jsonl.2": "not valid JSON",
            "broken.json": "not valid JSON",
            "empty.json": "empty",
            "long.json": "too long",
            "repeat.json": "good.json has it too",
            "question.json": "--prompt-field",
            "number.json": "must be a string",
            "link.json": "No such file",
        }
        self.assertEqual(self.batch(code=1), (3, 0, len(reasons)))
        self.assertEqual(set(self.results()), {"7", "x", "z"})
        for name, reason in reasons.items():
            self.assertIn(reason, self.failures()[name + ".error.json"]["error"])
        record = self.failures()["lines.jsonl.2.error.json"]
        self.assertEqual((record["format"], record["file"], record["place"]), (1, "lines.jsonl", "line 2"))

        self.write("broken.json", id="b", prompt="a")
        self.write("a-newcomer.json", id=7, prompt="c")  # It sorts first, and must not replace a finished result.
        self.assertEqual(self.batch(code=1), (1, 3, len(reasons)))
        self.assertNotIn("broken.json.error.json", self.failures())
        self.assertEqual(self.results()["7"]["prompt"], "a")

    def test_any_id_or_none_names_a_file_of_the_output_folder(self):
        self.write("escape.json", id="../escape", prompt="a")
        self.write("nameless.json", prompt="a")
        self.write("table.csv", "prompt\na\n")
        self.assertEqual(self.batch(), (3, 0, 0))
        self.assertEqual({name.partition("~")[0] for name in self.results()}, {"_._escape", "nameless", "table-1"})
        self.assertEqual({file.name for file in self.folder.iterdir()}, {"in put", "out"})
        self.assertEqual(self.batch(), (0, 3, 0))

    def test_a_rerun_answers_only_what_has_changed(self):
        for name in "abcd":
            self.write(f"{name}.json", id=name, prompt=name)
        self.assertEqual(self.batch(), (4, 0, 0))
        before = self.results()
        self.assertEqual(self.batch("--ranks", 2), (0, 4, 0))
        self.write("a.json", id="a", prompt="another")
        self.write("b.json", id="b", prompt="b", label="new")
        (self.output / "c.json").write_text('{"id": "c", "resp')
        (self.output / "c.json.123-4.tmp").write_text("{")
        self.assertEqual(self.batch(), (2, 2, 0))
        after = self.results()
        self.assertEqual((after["b"]["label"], after["b"]["response"]), ("new", before["b"]["response"]))
        self.assertEqual((after["c"], len(list(self.output.iterdir()))), (before["c"], 5))
        self.assertEqual(self.summary["replaced"], 2)
        self.assertEqual(json.loads((self.output / "replaced/a.json").read_bytes()), before["a"])
        self.assertEqual(self.batch("--kv-dtype", "fp8"), (4, 0, 0))
        self.assertEqual(self.batch("--repetition-penalty", 1.5), (4, 0, 0))
        self.assertEqual(self.batch("--repetition-penalty", 1.5, "--weights", "int8"), (4, 0, 0))

    def test_a_records_settings_win_over_the_options(self):
        self.write("a.json", id="a", prompt="a", max_tokens=9, temperature=1.5, seed=3)
        self.write("b.json", id="b", prompt="a", system="Be brief.")
        self.assertEqual(self.batch("--chat"), (2, 0, 0))
        (expected,) = generate("--chat", "--prompt", "a", "--max-new-tokens", 9, "--temperature", 1.5, "--seed", 3)
        self.assertEqual(self.sequence("a")["logits_digest"], expected["logits_digest"])
        self.assertGreater(self.sequence("b")["prompt_length"], self.sequence("a")["prompt_length"])
        self.write("c.json", id="c", prompt="a")
        self.assertEqual(self.batch("--chat", "--system", "Be brief."), (2, 1, 0))
        self.assertEqual(self.sequence("c"), self.sequence("b"))

    def test_a_chat_takes_all_the_room_that_there_is(self):
        self.write("a.json", id="a", prompt="a")
        self.arguments[-2:] = ["--chat", "--ignore-eos"]
        self.assertEqual(self.batch("--kv-tokens", 64), (1, 0, 0))
        self.assertEqual((self.summary["truncated"], self.sequence("a")["cut_by"]), (1, "lowered_context"))
        self.assertIn("1 answer is cut short", self.notes)
        self.assertEqual(self.batch("--kv-tokens", 64), (0, 1, 0))
        self.assertEqual(self.batch(), (1, 0, 0))
        whole = self.sequence("a")
        self.assertEqual((whole["prompt_length"] + whole["generated_length"], whole["cut_by"]), (512, "context"))

    def test_a_rerun_knows_a_result_that_displaced_pythons_nan(self):
        self.write("a.json", id="a", prompt="a", response=float("nan"))
        self.assertEqual(self.batch(), (1, 0, 0))
        self.assertEqual(self.batch(), (0, 1, 0))

    def test_a_model_that_is_saved_again_is_another_model(self):
        model = shutil.copytree(FIXTURES / "llama", self.folder / "model")
        self.write("a.json", id="a", prompt="a")
        self.assertEqual(self.batch(model=model), (1, 0, 0))
        (model / "train.log").write_text("step 1")
        self.assertEqual(self.batch(model=f"{model}/"), (0, 1, 0))
        shutil.copyfile(FIXTURES / "llama/model.safetensors", model / "model.safetensors")
        self.assertEqual(self.batch(model=model), (1, 0, 0))

    def test_a_newer_format_is_not_overwritten(self):
        self.write("a.json", id="a", prompt="a")
        self.output.mkdir()
        (self.output / "a.json").write_text('{"lockstep": {"format": 2}}')
        self.assertEqual(self.batch(code=1), (0, 0, 1))
        self.assertEqual(self.results(), {"a": {"lockstep": {"format": 2}}})

    def test_a_watch_follows_new_half_written_and_growing_files(self):
        with started(*self.arguments, "--watch") as process:
            self.write("half.json", '{"id": "half", "pro')
            wait_until(lambda: (self.output / "errors/half.json.error.json").exists())
            self.assertIn("Another batch", run(*self.arguments).stderr)
            self.write("half.json", id="half", prompt="a")
            for number in range(3):
                with (self.input / "log.jsonl").open("a") as log:
                    print(json.dumps({"id": number, "prompt": "a"}), file=log)
                wait_until((self.output / f"{number}.json").exists)
            wait_until(lambda: "half" in self.results() and not (self.output / "errors").exists())
            process.send_signal(signal.SIGINT)
            summary = json.loads(process.communicate(timeout=PATIENCE)[0])
        counts = {"total": 4, "answered": 4, "skipped": 0, "failed": 0, "remaining": 0, "truncated": 4, "replaced": 0}
        self.assertEqual(summary, counts)

    def test_a_pipe_is_input_too(self):
        self.arguments[3] = "/dev/stdin"
        self.assertEqual(self.batch(stdin='{"id": 1, "prompt": "a"}\nbroken\n', code=1), (1, 0, 1))

    def test_nan_fails_one_prompt_with_a_verdict(self):
        for name in "ab":
            self.write(f"{name}.json", id=name, prompt=name)
        drill = ["--max-sequences", 1, "--inject", "rank=0,step=0,site=layer.1.mlp.output,fault=nan"]
        self.assertEqual(self.batch(*drill, code=3), (1, 0, 1))
        self.assertEqual(self.batch(), (1, 1, 0))

    def test_what_would_fail_every_prompt_is_refused_without_records(self):
        self.write("a.json", id="a", prompt="a")
        cases = [
            (["--input", self.input, "--output", self.input], "must not be the input"),
            (["--input", self.input, "--output", self.input / "out.jsonl"], "must not lie in the input"),
            (["--input", self.folder / "missing", "--output", self.output], "No such file"),
            (["--input", self.input, "--output", self.input / "a.json"], "Cannot write results to"),
            (["--input", self.input, "--output", self.output, "--encoding", "runes"], "not known"),
            (["--input", self.input, "--output", self.output, "--chat"], "chat template"),
            (["--input", self.input, "--output", self.output, "--system", "s"], "needs --chat"),
            (["--input", self.input, "--output", self.output, "--eos-token-id", 99999], "outside the model's"),
        ]
        for arguments, cause in cases:
            outcome = run("batch", *arguments, model=FIXTURES / "gpt2")
            self.assertEqual((outcome.returncode, cause in outcome.stderr, self.failures()), (2, True, {}), cause)
