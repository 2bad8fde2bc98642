"""Published chat templates, given conversations as the API takes them, against transformers."""

import hashlib
import json
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

from programs import FIXTURES, PATIENCE, lockstep

TEMPLATES = FIXTURES.parents[2] / "shared/chat-templates"


class PublishedTemplates(unittest.TestCase):
    @unittest.skipUnless(TEMPLATES.exists(), "The published chat templates are not beside the checkout.")
    def test_they_render_tools_calls_and_reasoning_as_in_transformers(self):
        goldens = json.loads((FIXTURES / "reference/tool_templates.json").read_text(encoding="utf-8"))
        model = Path(self.enterContext(tempfile.TemporaryDirectory()))
        shutil.copy(FIXTURES / "gpt2/tokenizer.json", model)
        (model / "config.json").write_text("{}")
        (model / "tokenizer_config.json").write_text(json.dumps(goldens["special_tokens"]))
        command = lockstep("tokenize", "--model", model, "--messages", model / "body.json", "--json")
        for name, digests in goldens["published"].items():
            (model / "chat_template.jinja").write_bytes(goldens["prelude"].encode() + (TEMPLATES / name).read_bytes())
            for number, (body, expected) in enumerate(zip(goldens["bodies"], digests, strict=True)):
                (model / "body.json").write_text(json.dumps(body))
                outcome = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=PATIENCE, check=False)
                with self.subTest(name, body=number):
                    self.assertEqual(outcome.returncode, 0 if expected else 2, outcome.stderr)
                    if expected:
                        text = json.loads(outcome.stdout)["text"]
                        self.assertEqual(hashlib.sha256(text.encode()).hexdigest()[:16], expected, text)
