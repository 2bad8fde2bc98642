"""Runs the commands of README.md and docs/*.md against the built programs."""

import json
import re
import tempfile
import unittest
from pathlib import Path

from kinds import BUILD, RUN, kind_of
from pages import PAGES, ROOT, Command, blocks, commands_of, matches, mentions_of
from reader import DRILL, PROGRAMS, Reader, help_of, takes, wait_until

SKY = "--model HuggingFaceTB/SmolLM2-135M-Instruct --chat --input prompts --output answers"

# What prints the JSON that a page shows, by the page and the example's first key.
JSON_SOURCES = {
    ("commands.md", "text"): "lockstep generate --model M --prompt Hello --json",
    ("commands.md", "verdict"): f"lockstep generate --model M {DRILL} --json || true",
    ("commands.md", "ok"): "lockstep doctor --json",
    ("commands.md", "hosts"): "lockstep hosts hosts --json",
    ("commands.md", "tokens"): "lockstep tokenize --model M --json",
    ("batch.md", "total"): f"lockstep batch {SKY} --json",
    ("batch.md", "id"): "cat answers/sky.json",
}


def expected_exit_code(command):
    return 3 if "--inject" in command.text and not re.search("--recover|fault=slow", command.text) else 0


def keys_of(value, path=""):
    if isinstance(value, list):
        return {key for item in value for key in keys_of(item, path)}
    if isinstance(value, dict):
        return {key for name, item in value.items() for key in {f"{path}.{name}"} | keys_of(item, f"{path}.{name}")}
    return set()


def unknown_words(words):
    """The command or options that the program does not have."""
    if not (PROGRAMS / words[0]).exists():
        return []  # This build has no console.
    has_command = words[0] == "lockstep" and len(words) > 1 and re.fullmatch("[a-z]+", words[1])
    command = words[:2] if has_command else words[:1]
    if help_of(*command) is None:
        return command
    options = [word.strip("[]").partition("=")[0] for word in words if re.match(r"\[?--\w", word)]
    return [option for option in options if not takes(command, option)]


class Manual(unittest.TestCase):
    def at(self, page, command):
        return self.subTest(f"{page.relative_to(ROOT)}:{command.line}: {command.text}")

    def test_every_command_is_run_or_has_a_reason_and_exists(self):
        for page in PAGES:
            for command in commands_of(page.read_text()):
                with self.at(page, command):
                    self.assertIsNotNone(kind_of(command), "Classify it in tests/manual/kinds.py.")
                    for words in command.parts() if command.language == "sh" else []:
                        for script in filter(re.compile(r"(tests|packaging|\.ci)/[\w./-]+$").match, words):
                            self.assertTrue((ROOT / script).exists(), script)

    def test_every_command_of_lockstep_has_its_options(self):
        for page in PAGES:
            text = page.read_text()
            for command in [*commands_of(text), *mentions_of(text)]:
                for words in command.parts() if command.language == "sh" else []:
                    words[0] = Path(words[0]).name
                    if words[0] in ("lockstep", "lockstep-console"):
                        with self.at(page, command):
                            self.assertEqual(unknown_words(words), [])

    def test_the_checks_can_fail(self):
        new, built, both = commands_of("```sh\nfrobnicate\ncmake --build . \\\n  -j2\necho a | frobnicate\n```")
        self.assertEqual([kind_of(new), kind_of(built), kind_of(both)], [None, BUILD, None])
        self.assertEqual(
            unknown_words(["lockstep", "plan", "--num_gpus", "1", "--gpu", "--port=1"]), ["--gpu", "--port"]
        )
        self.assertEqual(unknown_words(["lockstep", "launch"]), ["lockstep", "launch"])
        self.assertTrue(matches(["a  …  c", "…", "all-gather 374"], "a b c\nx\ny\nall-gather 1,057"))
        self.assertFalse(matches(["Rank 1 at step 3"], "Rank 1 at step 4"))
        self.assertFalse(matches(["b", "a"], "a\nb"))
        self.assertRaises(ValueError, commands_of, "```zsh\nls\n```")

    def read(self, page):
        with tempfile.TemporaryDirectory() as folder:
            with Reader(Path(folder)) as reader:
                digests = self.type_commands(page, reader)
                self.compare_json(page, reader)
            wait_until(lambda: not reader.leftovers())
        if page.name == "getting-started.md":  # It promises one digest on any split, and after a restart.
            self.assertEqual(digests, digests[:1] * 3)
            self.assertEqual(len(digests), 3)

    def type_commands(self, page, reader):
        digests = []
        for command in commands_of(page.read_text()):
            with self.at(page, command):
                if kind_of(command) != RUN:
                    self.skipTest(f"It {kind_of(command)}.")
                code, output = reader.type(command)
                self.assertEqual(code, expected_exit_code(command), output)
                self.assertTrue(matches(command.shown, output), f"The page shows other output than this:\n{output}")
                digests += re.findall(r'"logits_digest":"(\w+)"', output)
        return digests

    def compare_json(self, page, reader):
        """The keys are stable, and the values are examples."""
        for line, language, lines in blocks(page.read_text()):
            first_key = re.search(r'"(\w+)"', "".join(lines))
            source = language == "json" and first_key and JSON_SOURCES.get((page.name, first_key[1]))
            if not source:
                continue
            with self.at(page, Command(source, line)):
                _, output = reader.type(Command(source, line))
                printed, _ = json.JSONDecoder().raw_decode(
                    output[[*re.finditer("^{", output, re.MULTILINE)][-1].start() :]
                )
                self.assertEqual(keys_of(json.loads("".join(lines))), keys_of(printed))


for each in PAGES:
    setattr(Manual, "test_page_" + each.stem.lower().replace("-", "_"), lambda self, page=each: self.read(page))
