"""The server's limits and guards, clients that misbehave, and jobs that fail."""

import contextlib
import json
import os
import signal
import socket
import unittest
from concurrent.futures import ThreadPoolExecutor

import openai
from programs import PATIENCE, run, serving, wait_until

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

    def test_malformed_requests_get_an_error_and_harm_nothing(self):
        for body in (b"{", b"[]", b"[" * 5000, b'{"prompt": "\xff"}', b'{"prompt": "\\ud800"}', b""):
            self.assertEqual(self.status("POST", PATH, body), 400, body[:20])
        self.assertEqual(self.status("GET", PATH), 405)
        self.assertEqual(self.status("POST", "/health", SHORT), 405)
        self.assertEqual(self.status("GET", "/" + "a" * 8000), 404)
        self.assertIn(b" 411 ", self.exchange(b"POST /mii/a HTTP/1.1\r\nContent-Type: application/json\r\n\r\n"))
        self.assertIn(b" 431 ", self.exchange(b"GET /health HTTP/1.1\r\n" + b"A: b\r\n" * 20000 + b"\r\n"))
        self.assertIn(b"path_too_long", self.exchange(b"GET /" + b"a" * 9000 + b" HTTP/1.1\r\n\r\n"))
        for head in (b"NONSENSE", b"GET /health HTTP/1.1\r\nRange: bytes=" + b"0-1," * 2000 + b"5-2"):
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

    def test_idle_connections_hold_nobody_up(self):
        with contextlib.ExitStack() as stack:
            for _ in range(100):
                stack.enter_context(socket.create_connection(("127.0.0.1", self.server.port)))
            self.assertEqual(short_call(self.server).usage.prompt_tokens, 2)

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

    def test_a_rank_that_dies_or_freezes_gives_everyone_the_verdict(self):
        for blow, kind in ((signal.SIGKILL, "exited"), (signal.SIGSTOP, "stalled")):
            options = ["--ranks", 2, "--max-sequences", 1, "--stall-grace", 0]
            with self.subTest(kind), ThreadPoolExecutor() as pool, serving(*options) as server:
                stream = long_call(server, stream=True)
                waiting = pool.submit(long_call, server)
                wait_until(lambda server=server: server.metric("open_sequences") == 256)
                os.kill(server.rank(1), blow)
                self.assertRaisesRegex(openai.APIError, "Rank 1", list, stream)
                self.assertEqual((waiting.exception().status_code, waiting.exception().code), (503, kind))
                wait_until(lambda server=server: server.fetch("GET", "/health")[1]["status"] == "failed")
                status, health = server.fetch("GET", "/health")
                self.assertEqual((status, health["verdict"]["kind"], health["verdict"]["ranks"]), (503, kind, [1]))
                self.assertRaisesRegex(openai.InternalServerError, "Rank 1", short_call, server)
                self.assertEqual(server.metric("healthy"), 0)
                self.assertEqual(server.stop(), 3)

    def test_a_stall_that_clears_loses_no_reply(self):
        with serving("--ranks", 2, "--stall-grace", PATIENCE) as server:
            expected = server.fetch("POST", PATH, SHORT | {"seed": 1})[1]["choices"]
            rank = server.rank(1)
            os.kill(rank, signal.SIGSTOP)
            with contextlib.closing(server.send("POST", PATH, SHORT | {"seed": 1})) as connection:
                wait_until(lambda: server.fetch("GET", "/health")[1]["status"] == "stalled")
                os.kill(rank, signal.SIGCONT)
                self.assertEqual(json.load(connection.getresponse())["choices"], expected)
            wait_until(lambda: server.fetch("GET", "/health")[0] == 200)

    def test_with_recover_a_crash_loses_no_reply(self):
        with serving("--ranks", 2, "--recover", "--inject", "rank=1,step=1,site=logits,fault=crash") as server:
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

    def test_stopping_the_server_tells_open_streams(self):
        with serving("--max-sequences", 1) as server:
            stream = long_call(server, stream=True)
            server.process.terminate()
            self.assertRaisesRegex(openai.APIError, "stopping", list, stream)
            self.assertEqual(server.process.wait(PATIENCE), 128 + signal.SIGTERM)
