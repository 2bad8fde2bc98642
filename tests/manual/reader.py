"""Types a page's commands as its reader would, in a world where its example names exist.

Every model is the tiny Llama of tests/fixtures, except that a plan which the page shows gets the full-size config. The
hosts are those of with_example_cluster. The API's port is a free one, and ranks run on the CPU.
"""

import contextlib
import functools
import json
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

from pages import ASSIGNMENT, ROOT

PATIENCE = 300  # seconds, which only a broken program reaches
PROGRAMS = Path(os.environ["LOCKSTEP_PROGRAM"]).parent
CLUSTER = Path(os.environ["EXAMPLE_CLUSTER"])
HUB_MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2", "distilbert/distilgpt2"]
DRILL = "--ranks 2 --prompt Hello --inject rank=1,step=3,site=layer.1.mlp.output,fault=crash"

# The program gets further options, and an HTTP error fails. No other address can be called.
PRELUDE = """set -eo pipefail
lockstep() { command lockstep "$@" "${further[@]}"; }
curl() { command curl --disable --silent --show-error --fail --connect-to "::127.0.0.1:$port" "$@"; }
"""


@functools.cache
def help_of(*command):
    """None if there is no such program or command."""
    program = PROGRAMS / command[0]
    outcome = subprocess.run([program, *command[1:], "--help"], capture_output=True, text=True, check=False)
    return outcome.stdout if outcome.returncode == 0 and f"Usage: {' '.join(command)}" in outcome.stdout else None


def takes(command, option):
    return re.search(rf"(?<![\w-]){re.escape(option.replace('_', '-'))}(?![\w-])", help_of(*command) or "") is not None


@functools.cache
def tiny_model():
    """It never ends an answer by itself, so that every drill is reached."""
    folder = CLUSTER / "model"
    shutil.copytree(ROOT / "tests/fixtures/llama", folder)
    config = json.loads((folder / "config.json").read_text())
    settings = {"max_new_tokens": 8, "suppress_tokens": [config["eos_token_id"]]}
    (folder / "generation_config.json").write_text(json.dumps(settings))
    for name in HUB_MODELS:
        cached = CLUSTER / "huggingface/hub" / ("models--" + name.replace("/", "--"))
        shutil.copytree(folder, cached / "snapshots" / ("a" * 40))
        (cached / "refs").mkdir()
        (cached / "refs/main").write_text("a" * 40)
    return folder


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "The condition never held."
        time.sleep(0.05)


class Reader(contextlib.ExitStack):
    """A shell in an empty folder, which has only the hostfile and the prompts that the manual takes for granted."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.port = free_port()
        self.variables = []
        inherited = {name: value for name, value in os.environ.items() if not re.match("HF_|XDG_|LOCKSTEP_API", name)}
        self.environment = inherited | {
            "PATH": f"{PROGRAMS}:{os.environ['PATH']}",
            "HOME": str(folder),
            "HF_HOME": str(CLUSTER / "huggingface"),
            "HF_HUB_OFFLINE": "1",
            "no_proxy": "*",
        }
        tiny_model()
        (folder / "hosts").write_text("node-a slots=6\nnode-b slots=4\n")
        self.callback(self.stop_jobs)

    def stop_jobs(self):
        self.start("lockstep stop --all").communicate(timeout=PATIENCE)

    def further_options(self, words):
        command = words[:2]
        options = []
        if takes(command, "--ssh-config") and {"--hostfile", "--on"} & set(words):
            options += ["--ssh-config", CLUSTER / "ssh_config"]
        if takes(command, "--device") and not {"--device", "--gpu-memory"} & set(words):
            options += ["--device", "cpu"]
        if takes(command, "--stall-grace") and "--inject" in words and "--stall-grace" not in words:
            options += ["--stall-grace", 0]
        if {"serve", "--serve"} & set(words) and "--port" not in words:
            options += ["--port", self.port]
        return options

    def localised(self, command):
        text = re.sub(r"(--port |127\.0\.0\.1:)\d+", rf"\g<1>{self.port}", command.text)
        is_plan = "lockstep plan" in text and "--gpu-memory" in text
        text = re.sub(
            r"(?<=--model )(/\S+|M|MODEL)(?!\S)",
            lambda model: str(CLUSTER / "shapes" / Path(model[0]).name if is_plan else tiny_model()),
            text,
        )
        if "explain FILE" in text:
            text = text.replace("FILE", self.incident, 1)
        if "--input prompts" in text and not (self.folder / "prompts").exists():
            (self.folder / "prompts").mkdir()
            (self.folder / "prompts/sky.json").write_text('{"id": "sky", "prompt": "Why is the sky blue?"}')
        return text

    @functools.cached_property
    def incident(self):
        _, output = self.finish(self.start(f"lockstep generate --json --model {tiny_model()} {DRILL} 2>/dev/null"), "")
        return json.loads(output.splitlines()[-1])["incident"]

    def start(self, text, words=None):
        further = shlex.join(map(str, self.further_options(words or shlex.split(text))))
        script = "\n".join([PRELUDE, f"port={self.port} further=({further})", *self.variables, text])
        return self.spawn(["bash", "-c", script])

    def spawn(self, arguments):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        process = subprocess.Popen(
            arguments, cwd=self.folder, env=self.environment, start_new_session=True, errors="replace", **pipes
        )
        self.callback(self.interrupt, process)
        return process

    def interrupt(self, process):
        """Ctrl-C. Returns what it has still to say."""
        if process.poll() is not None:
            return ""
        os.killpg(process.pid, signal.SIGINT)
        return process.communicate(timeout=PATIENCE)[0]

    def type(self, command):
        """Returns the exit code and the output. A server or a follower is left running once it has shown that it works."""
        text = self.localised(command)
        if command.language == "python":
            process = self.spawn([sys.executable, "-c", text])
            return self.finish(process, "")
        words = next((words for words in command.parts() if words[0] == "lockstep"), [])
        process = self.start(text, words or ["lockstep"])
        if ASSIGNMENT.fullmatch(text.removeprefix("export ")) and [part[0] for part in command.parts()] in (
            [],
            ["export"],
        ):
            self.variables.append(text)
        follows = words[1:2] == ["attach"] and not {"--once", "--prompt"} & set(words)
        if words[1:2] == ["serve"] or follows:
            return self.await_line(process, "ready" if follows else f"http://127.0.0.1:{self.port}")
        return self.finish(process, "Hello\n")

    def finish(self, process, typed):
        output, _ = process.communicate(typed, timeout=PATIENCE)
        return process.returncode, output

    def await_line(self, process, text):
        output = ""
        for line in process.stdout:
            output += line
            if text in line:
                return 0, output
        return process.wait() or 1, output

    def leftovers(self):
        """The processes of jobs that still run, here or on the hosts."""
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if f"HF_HOME={CLUSTER}/".encode() in (process / "environ").read_bytes():
                    found.append(process.name)
        return found
