"""The server's limits and guards, clients that misbehave, and jobs that fail."""

import contextlib
import gzip
import json
import math
import os
import re
import resource
import shutil
import signal
import socket
import struct
import tempfile
import unittest
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai
from programs import FIXTURES, PATIENCE, run, serving, wait_until

PATH = "/v1/completions"
SHORT = {"prompt": "a", "max_tokens": 2}
LONG = {"prompt": "a", "max_tokens": 500, "ignore_eos": True}


def short_call(server):
    return server.client.completions.create(model="llama", **SHORT)


def long_call(server, **options):
    """With one sequence in a step, it lasts far longer than any test waits."""
    return server.client.chat.completions.create(
        model="llama", messages=[{"role": "user", "content": "a"}], n=128, extra_body={"ignore_eos": True}, **options
    )


def full_pipe():
    """Both ends of a pipe that takes no further byte."""
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(writing, b"\n" * 4096)
    os.set_blocking(writing, True)
    return open(reading, "rb"), open(writing, "wb")


def peak_kib(process):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1])


class Limits(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.server = cls.enterClassContext(serving("--max-queue", 24, "--max-body", "64KiB"))

    def status(self, *arguments, **options):
        return self.server.fetch(*arguments, **options)[0]

    def exchange(self, data):
        """All that the server sends back for these bytes."""
        with socket.create_connection(("127.0.0.1", self.server.port), PATIENCE) as client:
            client.sendall(data)
            return client.makefile("rb").read()

    def test_a_long_body_gets_413_however_it_is_sent(self):
        body = json.dumps(SHORT).encode().ljust(65536)
        self.assertEqual(self.status("POST", PATH, body), 200)
        self.assertEqual(self.status("POST", PATH, iter([body[:9], body[9:]])), 200)
        for longer in (body + b" ", body * 100, iter([body, b" "])):
            self.assertEqual(self.status("POST", PATH, longer), 413)
        for name, compress in (("gzip", gzip.compress), ("deflate", zlib.compress)):
            for packed, status in ((compress(body), 200), (compress(body + b" "), 413), (compress(body)[:-9], 400)):
                self.assertEqual(self.status("POST", PATH, packed, {"Content-Encoding": name}), status)

    def test_one_connection_carries_calls_streams_and_refusals(self):
        with contextlib.closing(self.server.send("GET", "/health")) as connection:
            connection.getresponse().read()
            first = connection.sock
            for body, status in ((SHORT, 200), (SHORT | {"stream": True}, 200), ({}, 400), (SHORT, 200)):
                connection.request("POST", PATH, json.dumps(body), {"Content-Type": "application/json"})
                response = connection.getresponse()
                response.read()
                self.assertEqual((response.status, connection.sock), (status, first))

    def test_malformed_requests_get_an_error_and_harm_nothing(self):
        for body in (b"{", b"[]", b"[" * 5000, b'{"prompt": "\xff"}', b'{"prompt": "\\ud800"}', b""):
            self.assertEqual(self.status("POST", PATH, body), 400, body[:20])
        self.assertEqual(self.status("GET", PATH), 405)
        self.assertEqual(self.status("POST", "/health", SHORT), 405)
        self.assertEqual(self.status("GET", "/" + "a" * 8000), 404)
        self.assertIn(b" 411 ", self.exchange(b"POST /mii/a HTTP/1.1\r\nContent-Type: application/json\r\n\r\n"))
        self.assertIn(b" 431 ", self.exchange(b"GET /health HTTP/1.1\r\n" + b"A: b\r\n" * 20000 + b"\r\n"))
        self.assertIn(b"path_too_long", self.exchange(b"GET /" + b"a" * 9000 + b" HTTP/1.1\r\n\r\n"))
        for head in (b"NONSENSE", b"GET /health HTTP/1.1\r\nA: " + b"b" * 9000):
            self.assertIn(b"malformed_request", self.exchange(head + b"\r\n\r\n"))
        self.assertEqual(self.server.fetch("GET", "/health"), (200, {"status": "ok"}))

    def test_what_a_web_page_can_send_is_refused(self):
        self.assertEqual(self.status("POST", PATH, SHORT, {"Origin": "null"}), 403)
        self.assertEqual(self.status("OPTIONS", PATH, None, {"Origin": "http://page.example"}), 403)
        for host in ("page.example", "localhost.page.example", "127.0.0.1.page.example:80"):
            self.assertEqual(self.status("POST", PATH, SHORT, {"Host": host}), 403)
        for kind in ("text/plain", "multipart/form-data; boundary=a", "text/plain; application/json", ""):
            self.assertEqual(self.status("POST", PATH, SHORT, {"Content-Type": kind}), 415)
        for headers in ({"Host": "LocalHost:9"}, {"Host": "[::1]:9"}, {"Content-Type": "application/json; a=b"}):
            self.assertEqual(self.status("POST", PATH, SHORT, headers), 200)

    def test_a_refused_body_is_never_taken_for_a_request(self):
        inner = b"GET /health HTTP/1.1\r\n\r\n"
        outer = b"POST /mii/a HTTP/1.1\r\nOrigin: null\r\nContent-Length: %d\r\n\r\n" % len(inner)
        self.assertEqual(self.exchange(outer + inner).count(b"HTTP/1.1 "), 1)

    def test_idle_and_slow_connections_hold_nobody_up(self):
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
        slow_post = b"POST /mii/a HTTP/1.1\r\nContent-Type: application/json\r\nContent-Length: 9\r\n\r\n{"
        with contextlib.ExitStack() as stack:
            for start in [b"", b"GET /hea", slow_post] * 400:  # more than the server keeps
                last = stack.enter_context(socket.create_connection(("127.0.0.1", self.server.port)))
                last.sendall(start)
            self.assertEqual(self.status("GET", "/health"), 200)
            self.assertEqual(short_call(self.server).usage.prompt_tokens, 2)
            self.assertIsNone(self.server.metric("http_responses_total", status="408"), "Nobody had to time out.")

    def test_a_slow_reader_holds_only_its_place_in_the_queue(self):
        server = self.server
        server.wait_until_idle()
        finished = server.metric("sequences_total", reason="length") or 0
        body = {"messages": [{"role": "user", "content": "a"}], "n": 16, "max_tokens": 400, "ignore_eos": True}
        body |= {"stream": True, "logprobs": True, "top_logprobs": 20}  # far more than the sockets hold
        with contextlib.closing(server.send("POST", "/v1/chat/completions", body)) as slow:
            wait_until(lambda: server.metric("sequences_total", reason="length") == finished + 16)
            self.assertEqual(server.metric("open_sequences"), 16)
            self.assertEqual(len(server.client.completions.create(model="llama", n=8, **SHORT).choices), 8)
            with self.assertRaises(openai.RateLimitError) as caught:
                server.client.completions.create(model="llama", n=9, **SHORT)
            self.assertEqual(caught.exception.response.headers["Retry-After"], "1")
            self.assertEqual(self.status("POST", PATH, SHORT | {"n": 25}), 400)
            self.assertEqual(slow.getresponse().read().count(b"\n\n"), 16 * 401 + 1)

    def test_a_taken_port_is_refused(self):
        outcome = run("serve", "--port", self.server.port)
        self.assertEqual(outcome.returncode, 1)
        self.assertIn("Address already in use", outcome.stderr)


class Neighbours(unittest.TestCase):
    def test_a_call_of_many_sequences_leaves_a_turn_to_others(self):
        with serving("--max-sequences", 4) as server, long_call(server, stream=True):
            self.assertEqual(short_call(server).usage.prompt_tokens, 2)
            self.assertLess(server.metric("sequences_total", reason="length"), 100)

    def test_an_unread_standard_error_holds_up_neither_calls_nor_the_exit(self):
        reading, writing = full_pipe()
        drill = ["--inject", "rank=0,step=0,site=layer.1.mlp.output,fault=nan"]
        with reading, writing, serving("--verbose", *drill, stderr=writing) as server:
            self.assertRaises(openai.InternalServerError, short_call, server)  # Its verdict is written there.
            self.assertEqual(short_call(server).usage.prompt_tokens, 2)
            self.assertEqual(server.stop(), 128 + signal.SIGINT)

    @unittest.skipIf("LOCKSTEP_SANITIZED" in os.environ, "A sanitizer holds on to what is freed.")
    def test_a_whole_reply_takes_less_memory_than_its_text(self):
        body = {"messages": [{"role": "user", "content": "a"}], "n": 32, "max_tokens": 400, "ignore_eos": True}
        body |= {"logprobs": True, "top_logprobs": 20}
        with serving() as server:
            before = peak_kib(server.process)
            with contextlib.closing(server.send("POST", "/v1/chat/completions", body)) as connection:
                text = connection.getresponse().read()
            self.assertEqual([len(c["logprobs"]["content"]) for c in json.loads(text)["choices"]], [400] * 32)
            self.assertLess(peak_kib(server.process) - before, len(text) / 1024)


class Keys(unittest.TestCase):
    def test_any_address_but_loopback_needs_one(self):
        # Without a model nothing could be served, even if the check were missing.
        outcome = run("serve", "--host", "host.invalid", model="")
        self.assertEqual(outcome.returncode, 2)
        self.assertIn("needs an API key", outcome.stderr)

    def test_only_health_is_open_without_it(self):
        with serving("--served-model-name", "team/llama", key="secret") as server:
            self.assertEqual(short_call(server).model, "team/llama")
            for wrong in ("secre", "secrets", "Secret"):
                self.assertRaises(openai.AuthenticationError, server.client.with_options(api_key=wrong).models.list)
            self.assertEqual(server.fetch("GET", "/metrics")[0], 401)
            self.assertEqual(server.fetch("POST", "/mii/a", {"prompts": ["a"]})[0], 401)
            self.assertEqual(server.fetch("GET", "/health", None, {"Host": "server.example"})[0], 200)


class Endings(unittest.TestCase):
    def test_hanging_up_cancels_the_request_and_frees_its_cache(self):
        with serving("--max-sequences", 1) as server:
            for stream in (True, False):
                cancelled = server.metric("sequences_total", reason="cancelled") or 0
                with contextlib.closing(server.send("POST", PATH, LONG | {"n": 128, "stream": stream})):
                    wait_until(lambda: server.metric("kv_cache_used_tokens"))
                server.wait_until_idle()
                self.assertGreater(server.metric("sequences_total", reason="cancelled"), cancelled)
            self.assertEqual(short_call(server).usage.prompt_tokens, 2)

    def test_a_rank_that_dies_or_freezes_gives_everyone_the_verdict_and_ends_the_server(self):
        for blow, kind in ((signal.SIGKILL, "exited"), (signal.SIGSTOP, "stalled")):
            options = ["--ranks", 2, "--max-sequences", 1, "--stall-grace", 0, "--no-recover"]
            with self.subTest(kind), ThreadPoolExecutor() as pool, serving(*options) as server:
                stream = long_call(server, stream=True)
                waiting = pool.submit(long_call, server)
                wait_until(lambda server=server: server.metric("open_sequences") == 256)
                os.kill(server.rank(1), blow)
                self.assertRaisesRegex(openai.APIError, "Rank 1", list, stream)
                self.assertEqual((waiting.exception().status_code, waiting.exception().code), (503, kind))
                self.assertEqual(server.process.wait(PATIENCE), 3)
                verdict = json.loads(server.process.stdout.readline())["verdict"]
                self.assertEqual((verdict["kind"], verdict["ranks"]), (kind, [1]))

    def test_a_server_whose_restarts_are_used_up_exits(self):
        with serving("--restart-limit", 1) as server:
            os.kill(server.rank(0), signal.SIGKILL)
            wait_until(lambda: server.fetch("POST", PATH, SHORT)[0] == 200)
            os.kill(server.rank(0), signal.SIGKILL)
            self.assertEqual(server.process.wait(PATIENCE), 3)

    def test_a_stall_that_clears_loses_no_reply(self):
        with serving("--ranks", 2, "--stall-grace", PATIENCE) as server:
            expected = server.fetch("POST", PATH, SHORT | {"seed": 1})[1]["choices"]
            rank = server.rank(1)
            os.kill(rank, signal.SIGSTOP)
            with contextlib.closing(server.send("POST", PATH, SHORT | {"seed": 1})) as connection:
                wait_until(lambda: server.fetch("GET", "/health")[1]["status"] == "stalled")
                status, health = server.fetch("GET", "/health")
                self.assertEqual((status, health["verdict"]["ranks"], server.metric("healthy")), (503, [1], 0))
                self.assertRaisesRegex(openai.InternalServerError, "Rank 1", short_call, server)
                os.kill(rank, signal.SIGCONT)
                self.assertEqual(json.load(connection.getresponse())["choices"], expected)
            wait_until(lambda: server.fetch("GET", "/health")[0] == 200)

    def test_a_crash_loses_no_reply(self):
        with serving("--ranks", 2, "--inject", "rank=1,step=1,site=logits,fault=crash") as server:
            call = SHORT | {"seed": 1, "max_tokens": 6, "ignore_eos": True}
            status, disturbed = server.fetch("POST", PATH, call)
            self.assertEqual(status, 200)
            self.assertEqual(server.fetch("GET", "/health")[0], 200)
            self.assertEqual(server.fetch("POST", PATH, call)[1]["choices"], disturbed["choices"])

    def test_a_slow_rank_leaves_the_server_healthy(self):
        with serving("--ranks", 2, "--inject", "rank=1,step=0,site=logits,fault=slow") as server:
            self.assertEqual(server.fetch("POST", PATH, SHORT | {"max_tokens": 7, "ignore_eos": True})[0], 200)
            self.assertEqual(server.fetch("GET", "/health")[0], 200)

    def test_nan_fails_only_its_own_call(self):
        with serving("--inject", "rank=0,step=0,site=layer.1.mlp.output,fault=nan") as server:
            self.assertRaisesRegex(openai.InternalServerError, "Rank 0 .* had NaN", short_call, server)
            self.assertEqual(short_call(server).usage.prompt_tokens, 2)

    def test_a_model_that_gives_only_nan_is_not_healthy(self):
        model = Path(self.enterContext(tempfile.TemporaryDirectory())) / "llama"
        shutil.copytree(FIXTURES / "llama", model)
        with (model / "model.safetensors").open("r+b") as weights:
            header = json.loads(weights.read(int.from_bytes(weights.read(8), "little")))
            weights.seek(header["model.norm.weight"]["data_offsets"][0], os.SEEK_CUR)
            weights.write(struct.pack("<f", math.nan))
        with serving(model=model) as server:
            for _ in range(3):
                self.assertEqual(server.fetch("POST", PATH, SHORT)[1]["error"]["code"], "nonfinite")
            status, health = server.fetch("GET", "/health")
            self.assertEqual((status, health["status"], health["verdict"]["kind"]), (503, "failing", "nonfinite"))

    def test_sigterm_lets_open_calls_finish_and_refuses_new_ones(self):
        options = ["--shutdown-grace", PATIENCE, "--stall-grace", PATIENCE]
        with ThreadPoolExecutor() as pool, serving(*options) as server:
            rank = server.rank(0)
            os.kill(rank, signal.SIGSTOP)
            waiting = pool.submit(server.fetch, "POST", PATH, LONG)
            wait_until(lambda: server.metric("open_sequences") == 1)
            server.process.terminate()
            wait_until(lambda: server.fetch("GET", "/health") == (503, {"status": "stopped"}))
            self.assertRaisesRegex(openai.InternalServerError, "stopping", short_call, server)
            os.kill(rank, signal.SIGCONT)
            self.assertEqual(waiting.result()[1]["usage"]["completion_tokens"], LONG["max_tokens"])
            self.assertEqual(server.process.wait(PATIENCE), 128 + signal.SIGTERM)

    def test_open_streams_are_told_after_the_grace_at_ctrl_c_and_at_a_second_signal(self):
        term = signal.SIGTERM
        for grace, signals in ((0.1, [term]), (PATIENCE, [signal.SIGINT]), (PATIENCE, [term, term])):
            with self.subTest(signals), serving("--max-sequences", 1, "--shutdown-grace", grace) as server:
                stream = long_call(server, stream=True)
                server.process.send_signal(signals[0])
                for another in signals[1:]:
                    wait_until(lambda server=server: server.fetch("GET", "/health")[0] == 503)
                    server.process.send_signal(another)
                self.assertRaisesRegex(openai.APIError, "stopping", list, stream)
                self.assertEqual(server.process.wait(PATIENCE), 128 + signals[0])
