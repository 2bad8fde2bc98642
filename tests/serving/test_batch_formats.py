"""`lockstep batch` on the files that people have, with one JSON Lines file as its output."""

import csv
import io
import json
import signal
import subprocess
import tempfile
import unittest
from pathlib import Path

from openai.types import Completion
from openai.types.chat import ChatCompletion
from programs import PATIENCE, generate, json_lines, lockstep, run, serving, started, wait_until
from scripted_model import ARGUMENTS, QUESTION, TOOLS, write_model

PROMPTS = ["Why is the sky blue?", 'Say "hi", twice; then stop', "Grüße, 世界"]
SHORT = ["--max-new-tokens", 4]


def table(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def digests(lines):
    return [line["lockstep"]["sequences"][0]["logits_digest"] for line in lines]


class Formats(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.output = self.folder / "out/answers.jsonl"

    def write(self, name, content, encoding="utf-8"):
        """`content` is a text, or records for JSON Lines."""
        text = content if isinstance(content, str) else "".join(json.dumps(record) + "\n" for record in content)
        (self.folder / name).write_text(text, encoding=encoding, newline="")
        return self.folder / name

    def arguments(self, source):
        return ["batch", "--json", "--input", source, "--output", self.output, *SHORT]

    def batch(self, source, *arguments, code=0, **options):
        outcome = run(*self.arguments(source), *arguments, **options)
        self.assertEqual(outcome.returncode, code, outcome.stderr)
        (self.summary,) = json_lines(outcome)
        return self.lines()

    def lines(self):
        return [json.loads(line) for line in self.output.read_bytes().splitlines()]

    def test_every_format_gives_the_answers_of_generate_in_order(self):
        expected = generate(*SHORT, *(word for prompt in PROMPTS for word in ("--prompt", prompt)))
        rows = [["Topic", "Prompt"], *(["t", prompt] for prompt in PROMPTS)]
        for source in (
            self.write("a.jsonl", [{"prompt": prompt} for prompt in PROMPTS]),
            self.write("excel.csv", table(rows), "utf-8-sig"),
            self.write("german.csv", "sep=;\r\n" + table(rows, delimiter=";")),
            self.write("sheets.tsv", "\n".join("\t".join(row) for row in rows)),
            self.write("unicode.txt", table(rows, delimiter="\t"), "utf-16"),
            self.write("notepad.txt", "\r\n\r\n".join(PROMPTS)),
        ):
            with self.subTest(source.name):
                self.output = source.with_suffix(".out.jsonl")
                lines = self.batch(source)
                self.assertEqual(digests(lines), [line["logits_digest"] for line in expected])
                self.assertEqual([line["response"] for line in lines], [line["text"] for line in expected])
                self.assertEqual([line["lockstep"]["id"] for line in lines], ["1", "2", "3"])

    def test_openai_requests_may_have_tools_and_their_calls_verify(self):
        model = self.folder / "model"
        model.mkdir()
        write_model(model)
        body = {"messages": [{"role": "user", "content": QUESTION}], "tools": TOOLS, "max_tokens": 50}
        (line,) = self.batch(self.write("a.jsonl", [{"custom_id": "a", "body": body}]), model=model)
        calls = ChatCompletion.model_validate(line["response"]["body"]).choices[0].message.tool_calls
        self.assertEqual([call.function.arguments for call in calls], ARGUMENTS)
        verified = run("verify", self.output, model=model)
        self.assertEqual(verified.returncode, 0, verified.stderr)

    def test_a_pipe_is_told_its_format_and_a_table_its_columns(self):
        piped = self.batch("/dev/stdin", "--input-format", "lines", stdin="a\nb\n")
        source = self.write("a.csv", "n,system\nHumanEval/0,a\n007,b\n")
        (failed,) = self.batch(source, code=1)
        self.assertIn("--prompt-field", failed["error"]["message"])
        lines = self.batch(source, "--prompt-field", "system", "--id-field", "n")
        self.assertEqual(digests(lines), digests(piped))
        self.assertEqual([line["lockstep"]["id"] for line in lines], ["HumanEval/0", "007"])

    def test_messages_need_no_option_and_take_the_system_message(self):
        question = [{"role": "user", "content": "a"}]
        own = [{"role": "system", "content": "Own"}, *question]
        source = self.write(
            "a.jsonl", [{"messages": question}, {"messages": own}, {"prompt": question, "system": "Own"}]
        )
        plain, ours, all_ = (
            generate("--chat", "--prompt", "a", *SHORT, *system)[0]["logits_digest"]
            for system in ([], ["--system", "Own"], ["--system", "All"])
        )
        self.assertEqual(digests(self.batch(source)), [plain, ours, ours])
        self.assertEqual(digests(self.batch(source, "--chat", "--system", "All")), [all_, ours, ours])

    def test_openais_batch_file_gets_the_replies_of_the_api(self):
        common = {"model": "gpt", "max_tokens": 5, "seed": 3, "n": 2}
        calls = {
            "/v1/chat/completions": common | {"messages": [{"role": "user", "content": "a"}]},
            "/v1/completions": common | {"prompt": "a"},
            "/v1/embeddings": {"input": "a"},
        }
        records = [{"custom_id": url, "method": "POST", "url": url, "body": body} for url, body in calls.items()]
        source = self.write("a.jsonl", records)
        *answered, failed = self.batch(source, code=1)
        self.assertEqual((failed["custom_id"], failed["response"]), ("/v1/embeddings", None))
        self.assertIn("/v1/chat/completions or", failed["error"]["message"])
        with serving("--served-model-name", "gpt") as server:
            for line, kind in zip(answered, (ChatCompletion, Completion), strict=True):
                self.assertEqual((line["response"]["status_code"], line["error"]), (200, None))
                reply = server.fetch("POST", line["custom_id"], calls[line["custom_id"]])[1]
                self.assertEqual(line["response"]["body"]["choices"], reply["choices"])
                self.assertEqual(kind.model_validate(line["response"]["body"]).usage.completion_tokens, 10)
        before = self.output.read_bytes()
        self.batch(source, code=1)
        self.assertEqual((self.summary["skipped"], self.output.read_bytes()), (2, before))
        self.output.unlink()
        self.batch(source, "--ranks", 2, code=1)
        self.assertEqual(self.output.read_bytes(), before)

    def test_a_watch_keeps_the_file_in_order_and_to_itself(self):
        source = self.write("a.txt", "a\n")
        with started(*self.arguments(source), "--watch") as process:
            wait_until(self.output.exists)
            self.assertIn("Another batch", run(*self.arguments(source)).stderr)
            with source.open("a") as text:
                text.write("b\n")
            wait_until(lambda: [line["prompt"] for line in self.lines()] == ["a", "b"])
            process.send_signal(signal.SIGINT)
            process.communicate(timeout=PATIENCE)
        self.assertEqual(list(self.output.parent.iterdir()), [self.output])

    def test_a_running_job_answers_a_batch_and_a_chat_and_carries_on(self):
        def client(*words, stdin=""):
            line = lockstep(*words)
            return subprocess.run(line, input=stdin, capture_output=True, text=True, timeout=PATIENCE, check=False)

        source = self.write("a.txt", "\n".join(PROMPTS))
        self.batch(source)
        expected = self.output.read_bytes()
        self.output.unlink()
        job = json_lines(run("start", "--json", "--ranks", 2))[0]["job"]["id"]
        self.addCleanup(client, "stop", job)
        for answered in (3, 0):
            outcome = client(*self.arguments(source), "--job", job[:4])
            self.assertEqual(outcome.returncode, 0, outcome.stderr)
            self.assertEqual((json_lines(outcome)[0]["answered"], self.output.read_bytes()), (answered, expected))
        (reply,) = json_lines(client("chat", "--json", "--job", job, *SHORT, stdin="a\n"))
        self.assertEqual(reply["logits_digest"], generate("--chat", "--prompt", "a", *SHORT)[0]["logits_digest"])
        for words, cause in ((["--job", job, "--ranks", 1], "--ranks cannot go with"), (["--job", "x"], "no job x")):
            outcome = client(*self.arguments(source), *words)
            self.assertEqual((outcome.returncode, cause in outcome.stderr), (2, True), outcome.stderr)
        self.assertEqual(json_lines(client("jobs", "--json"))[0]["jobs"][0]["state"], "ready")
