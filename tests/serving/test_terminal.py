"""Whatever a model, a host or a file says, a terminal only shows it."""

import json
import os
import pty
import re
import shutil
import socket
import struct
import subprocess
import tempfile
import unittest
from pathlib import Path

from programs import FIXTURES, PATIENCE, STATE, command_line, lockstep

# It would set the window's title, clear the screen by a C1 control, and turn the writing round.
STEERING = "\x1b]0;steered\x07\x9b2J\u202e"
OWN_SEQUENCES = re.compile("\r\x1b\\[K|\x1b\\[\\?7[lh]|\r(?=\n)")
CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class Screen(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.model = Path(shutil.copytree(FIXTURES / "llama", self.folder / "model"))

    def change(self, name, edit):
        content = json.loads((self.model / name).read_text())
        edit(content)
        (self.model / name).write_text(json.dumps(content))

    def generate(self, *arguments):
        return command_line("generate", "--prompt", "a", "--max-new-tokens", 2, *arguments, model=self.model)

    def check(self, line, code, shown="steered", typed="", **variables):
        """Runs a command with a pseudo-terminal for its results and its errors."""
        screen, device = pty.openpty()
        environment = os.environ | {"TERM": "xterm"} | variables
        with subprocess.Popen(line, stdin=subprocess.PIPE, stdout=device, stderr=device, env=environment) as process:
            os.close(device)
            process.stdin.write(typed.encode())
            process.stdin.close()
            written = b""
            with open(screen, "rb", buffering=0) as stream, self.assertRaises(OSError):  # once nobody holds the device
                while piece := stream.read(65536):
                    written += piece
            text = OWN_SEQUENCES.sub("", written.decode("utf-8"))
            self.assertEqual(process.wait(PATIENCE), code, ascii(text))
        self.assertIsNone(CONTROLS.search(text), ascii(text))
        self.assertIn(shown, text)

    def steer_the_answer(self):
        def rename(tokenizer):  # 214 starts the answer to "The ferry l".
            vocabulary = tokenizer["model"]["vocab"]
            vocabulary[STEERING] = vocabulary.pop(next(piece for piece in vocabulary if vocabulary[piece] == 214))

        self.change("tokenizer.json", rename)

    def test_the_pieces_of_an_answer(self):
        self.steer_the_answer()
        (self.model / "chat_template.jinja").write_text("{{ bos_token }}{{ messages[-1].content }}")
        for options in ([], ["--json"]):
            self.check(self.generate("--prompt", "The ferry l", *options), 0)
            self.check(command_line("chat", "--max-new-tokens", 1, *options, model=self.model), 0, typed="The ferry l")
        self.check(lockstep("tokenize", "--model", self.model, "--json"), 0, typed=STEERING)
        piped = subprocess.run(self.generate("--prompt", "The ferry l"), capture_output=True, check=True)
        self.assertIn(STEERING.encode(), piped.stdout)

    def test_names_in_a_config(self):
        self.change("config.json", lambda config: config.update(model_type=STEERING, architectures=[STEERING]))
        self.check(self.generate(), 2)
        self.check(command_line("plan", "--gpu-memory", "1GiB", model=self.model), 2)
        (self.folder / "a.json").write_text('{"id": 1, "prompt": "a"}')
        for code, *words in (
            (1, "doctor"),
            (1, "doctor", "--json"),
            (2, "bench"),
            (2, "start"),
            (2, "serve", "--port", 0),
            (2, "audit", "--prompt", "a"),
            (2, "batch", "--input", self.folder / "a.json", "--output", self.folder / "answers"),
        ):
            with self.subTest(words[0]):
                self.check(command_line(*words, model=self.model), code)

    def test_a_tokenizers_error(self):
        self.change("tokenizer.json", lambda tokenizer: tokenizer.update(normalizer={"type": STEERING}))
        self.check(self.generate(), 2)
        self.check(lockstep("tokenize", "--model", self.model), 2)

    def test_an_answer_of_a_detached_job(self):
        self.steer_the_answer()
        self.check(command_line("start", model=self.model), 0, shown="ready")
        self.addCleanup(subprocess.run, lockstep("stop"), capture_output=True, check=True)
        for options in ([], ["--json"]):
            self.check(lockstep("attach", "--prompt", "The ferry l", "--max-new-tokens", 1, *options), 0)

    def test_names_of_tensors_and_files(self):
        header = json.dumps({STEERING: {"dtype": "F32", "shape": [1], "data_offsets": [0, 8]}}).encode()
        (self.model / "model.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + bytes(8))
        self.check(self.generate(), 2)
        (self.model / "model.safetensors").unlink()
        (self.model / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"a": STEERING}}))
        self.check(self.generate(), 2)

    def test_a_templates_error(self):
        (self.model / "chat_template.jinja").write_text(f"{{{{ raise_exception('{STEERING}') }}}}", encoding="utf-8")
        self.check(self.generate("--chat"), 2)
        self.check(command_line("chat", model=self.model), 2, typed="a")

    def test_a_ranks_log_and_the_incident_that_keeps_it(self):
        (self.folder / "words").write_bytes(STEERING.encode() + b"\x9b\xff\n")
        (self.folder / "wrapper").write_text(f'cat {self.folder}/words; exec "$@"')
        fault = ["--verbose", "--incident-dir", self.folder, "--inject", "rank=0,step=0,site=logits,fault=crash"]
        self.check(self.generate(*fault), 3, LOCKSTEP_RANK_WRAPPER=f"sh {self.folder}/wrapper")
        (incident,) = self.folder.glob("*.incident.json")
        self.check(lockstep("explain", incident), 0)
        self.check(lockstep("explain", incident, "--json"), 0)
        self.check(["sh", "-c", '"$@" | cat', "sh", *lockstep("explain", incident)], 0)

    def test_a_batchs_ids_and_file_names(self):
        prompts = self.folder / "prompts"
        prompts.mkdir()
        for name in (STEERING + ".txt", STEERING + "\udcff.json", "a.json"):
            (prompts / name).write_text(json.dumps({"id": "\x9b2J\u202e", "prompt": "a"}))
        line = command_line("batch", "--input", prompts, "--output", self.folder / "answers", "--max-new-tokens", 1)
        self.check(line, 1, shown='The id "\\x9b2J\\u202e" is repeated')

    def test_a_list_of_jobs(self):
        entry = Path(STATE.name) / f"lockstep/jobs/0123abcd@{socket.gethostname()}/entry.json"
        for options in ([], ["--json"]):
            entry.parent.mkdir(parents=True)
            entry.write_text(json.dumps({"format": 1, "process_id": 0, "started": 1, "model": STEERING}))
            self.check(lockstep("jobs", *options), 0)

    def test_the_command_line(self):
        for words in ([STEERING], ["explain", "a", STEERING], ["plan", "--ranks", STEERING], ["hosts", STEERING]):
            self.check(lockstep(*words), 2)
