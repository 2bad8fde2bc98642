"""HTTPS, with a certificate that the test makes."""

import http.client
import json
import socket
import ssl
import subprocess
import tempfile
import unittest
from pathlib import Path

from programs import PATIENCE, run, serving

BODY = {"prompt": "a", "max_tokens": 40, "ignore_eos": True, "temperature": 0}


def make_certificate(folder, name):
    files = (folder / f"{name}.crt", folder / f"{name}.key")
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -addext"
    words = [*request.split(), "subjectAltName=IP:127.0.0.1", "-out", files[0], "-keyout", files[1]]
    subprocess.run(words, check=True, capture_output=True)
    return files


class Tls(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        cls.certificate, cls.key = make_certificate(cls.folder, "own")
        cls.server = cls.enterClassContext(serving("--tls-cert", cls.certificate, "--tls-key", cls.key))
        cls.context = ssl.create_default_context(cafile=cls.certificate)

    def connect(self):
        return self.enterContext(socket.create_connection(("127.0.0.1", self.server.port), PATIENCE))

    def test_one_connection_carries_large_calls_and_streams(self):
        self.assertTrue(self.server.url.startswith("https://"))
        connection = http.client.HTTPSConnection("127.0.0.1", self.server.port, timeout=PATIENCE, context=self.context)
        self.addCleanup(connection.close)

        def call(**fields):
            connection.request(
                "POST", "/v1/completions", json.dumps(BODY | fields), {"Content-Type": "application/json"}
            )
            return connection.getresponse().read().decode()

        choices = json.loads(call(n=32, logprobs=20, user="a" * 200_000))["choices"]
        events = call(stream=True).split("\n\n")[:-2]
        streamed = "".join(json.loads(event.removeprefix("data: "))["choices"][0]["text"] for event in events)
        self.assertEqual([choice["text"] for choice in choices], [streamed] * 32)

    def test_plain_text_gets_no_answer_and_a_last_response_ends_in_order(self):
        silent, plain = self.connect(), self.connect()
        silent.sendall(b"\x16\x03")
        plain.sendall(b"GET /health HTTP/1.0\r\n\r\n")
        self.assertNotIn(b"HTTP", plain.recv(4096))
        with self.context.wrap_socket(
            self.connect(), server_hostname="127.0.0.1", suppress_ragged_eofs=False
        ) as secure:
            secure.sendall(b"GET /health HTTP/1.0\r\n\r\n")
            self.assertIn(b'"ok"', b"".join(iter(lambda: secure.recv(4096), b"")))

    def test_files_that_do_not_go_together_are_refused_before_the_launch(self):
        _, other_key = make_certificate(self.folder, "other")
        cases = [
            (("--tls-cert", self.certificate, "--tls-key", other_key), "private key"),
            (("--tls-cert", self.certificate), "private key"),
            (("--tls-cert", self.folder / "absent"), "Cannot read a certificate"),
            (("--tls-key", self.key), "needs tls-cert"),
        ]
        for arguments, message in cases:
            outcome = run("serve", "--port", 0, *arguments)
            self.assertEqual(outcome.returncode, 2, outcome.stderr)
            self.assertIn(message, outcome.stderr)
