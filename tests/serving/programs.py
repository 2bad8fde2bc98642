"""Runs `lockstep` on the test model, as a user would."""

import atexit
import contextlib
import http.client
import json
import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import openai
from prometheus_client.parser import text_string_to_metric_families

FIXTURES = Path(__file__).resolve().parent.parent / "fixtures"
PATIENCE = 300  # seconds, which only a broken program reaches
END_TOKEN = 2

# The clients must reach the test's own server directly, and no key of the user's must reach that.
os.environ["no_proxy"] = "*"
os.environ.pop("LOCKSTEP_API_KEY", None)
os.environ.pop("OPENAI_API_KEY", None)

# Incident files stay out of the user's state folder.
STATE = tempfile.TemporaryDirectory()
os.environ["XDG_STATE_HOME"] = STATE.name
atexit.register(STATE.cleanup)


def lockstep(*words):
    return [os.environ["LOCKSTEP_PROGRAM"], *(str(word) for word in words)]


def command_line(command, *arguments, model=FIXTURES / "llama"):
    return lockstep(command, "--model", model, "--device", "cpu", *arguments)


def run(*arguments, stdin="", **options):
    line = command_line(*arguments, **options)
    return subprocess.run(line, input=stdin, capture_output=True, encoding="utf-8", timeout=PATIENCE, check=False)


def json_lines(outcome):
    return [json.loads(line) for line in outcome.stdout.split("\n") if line]


def generate(*arguments):
    """What `lockstep generate` answers, which the other commands must match."""
    outcome = run("generate", "--json", *arguments)
    assert outcome.returncode == 0, outcome.stderr
    return json_lines(outcome)


@contextlib.contextmanager
def started(*arguments, model=FIXTURES / "llama", **options):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"} | options
    with subprocess.Popen(command_line(*arguments, model=model), **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "The condition never held."
        time.sleep(0.02)


def family_of(process_id):
    """The process and its descendants, each with its command line."""
    table = subprocess.check_output(["ps", "-ewwo", "pid=,ppid=,args="], text=True, errors="replace")
    rows = [row.split(None, 2) for row in table.splitlines()]
    family = {process_id: "lockstep"}
    while found := {int(own): line for own, parent, line in rows if int(parent) in family and int(own) not in family}:
        family |= found
    return family


class Server:
    """A `lockstep serve` on a free port of the loopback interface."""

    def __init__(self, process, key):
        self.process = process
        self.url = json.loads(process.stdout.readline())["url"]
        self.port = int(self.url.rpartition(":")[2])
        # The private flag makes the client check every reply against its types.
        self.client = openai.OpenAI(
            base_url=self.url + "/v1", api_key=key, max_retries=0, timeout=PATIENCE, _strict_response_validation=True
        )

    def send(self, method, path, body=None, headers=None):
        """Returns the connection, with the response unread."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        data = json.dumps(body) if isinstance(body, dict) else body
        connection.request(method, path, data, {"Content-Type": "application/json"} | (headers or {}))
        return connection

    def fetch(self, *arguments, **options):
        with contextlib.closing(self.send(*arguments, **options)) as connection:
            response = connection.getresponse()
            text = response.read().decode()
        return response.status, json.loads(text) if response.getheader("Content-Type") == "application/json" else text

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.fetch("GET", "/metrics")[1])
        samples = [sample for family in families for sample in family.samples if sample.name == "lockstep_" + name]
        return next((sample.value for sample in samples if sample.labels == labels), None)

    def wait_until_idle(self):
        wait_until(lambda: self.metric("open_sequences") == 0 and self.metric("kv_cache_used_tokens") == 0)

    def rank(self, number):
        (found,) = (own for own, line in family_of(self.process.pid).items() if f" rank {number}" in line)
        return found

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        return self.process.wait(PATIENCE)


@contextlib.contextmanager
def serving(*arguments, key=None, **options):
    environment = os.environ | ({"LOCKSTEP_API_KEY": key} if key else {})
    with started("serve", "--json", "--port", 0, *arguments, env=environment, **options) as process:
        server = Server(process, key or "none")
        with server.client:
            yield server
        server.stop()
