"""The scores of a prompt's tokens, as evaluations ask for them."""

import json
import tempfile
import unittest
from pathlib import Path

from programs import FIXTURES, generate, json_lines, run, serving

PATH = "/v1/completions"
PROMPT = "The quick brown fox"
CHAT = {"messages": [{"role": "user", "content": PROMPT}]}
ECHO = {"prompt": PROMPT, "echo": True, "logprobs": 2, "max_tokens": 0, "temperature": 0}
server = None


def setUpModule():
    global server
    server = unittest.enterModuleContext(serving("--ranks", 3))


def post(body, to=None):
    status, reply = (to or server).fetch("POST", "/v1/chat/completions" if "messages" in body else PATH, body)
    assert status == 200, reply
    return reply


def choice(**fields):
    return post(ECHO | fields)["choices"][0]


class Scores(unittest.TestCase):
    def test_they_are_those_of_transformers(self):
        cases = json.loads((FIXTURES / "llama/reference.json").read_text())["cases"]
        reply = post(ECHO | {"prompt": [case["prompt_tokens"] + case["tokens"] for case in cases]})
        for case, found in zip(cases, reply["choices"], strict=True):
            scores = found["logprobs"]["token_logprobs"][len(case["prompt_tokens"]) :]
            for score, expected in zip(scores, case["logprobs"], strict=True):
                self.assertAlmostEqual(score, expected, delta=1e-4)

    def test_an_echo_has_the_prompts_tokens_before_the_answers(self):
        alone, answer, both = choice(), choice(echo=False, max_tokens=3), choice(max_tokens=3)
        self.assertEqual(
            (alone["text"], alone["finish_reason"], both["text"]), (PROMPT, "length", PROMPT + answer["text"])
        )
        for name in ("tokens", "token_logprobs", "top_logprobs"):
            self.assertEqual(both["logprobs"][name], alone["logprobs"][name] + answer["logprobs"][name])
        scores = alone["logprobs"]
        self.assertEqual(
            (scores["tokens"][0], scores["token_logprobs"][0], scores["top_logprobs"][0]), ("<s>", None, None)
        )
        for token, offset in list(zip(scores["tokens"], scores["text_offset"], strict=True))[2:]:
            self.assertEqual(PROMPT[offset : offset + len(token)], token)
        self.assertEqual(both["logprobs"]["text_offset"][-3], len(PROMPT))

    def test_a_stream_adds_up_to_the_whole(self):
        for tokens in (0, 3):
            events = post(ECHO | {"stream": True, "max_tokens": tokens}).split("\n\n")[:-2]
            parts = [json.loads(event.removeprefix("data: "))["choices"][0]["logprobs"] for event in events]
            for name, expected in choice(max_tokens=tokens)["logprobs"].items():
                self.assertEqual([item for part in parts if part for item in part[name]], expected)

    def test_token_ids_are_echoed_as_text(self):
        ids = choice(return_token_ids=True)["prompt_token_ids"]
        found = choice(prompt=ids[1:], logprobs=None)
        self.assertEqual((found["text"].strip(), found["logprobs"]), (PROMPT, None))

    def test_vllms_field_and_the_command_give_the_same_bits(self):
        (line,) = generate("--prompt", PROMPT, "--prompt-logprobs", "--max-new-tokens", 0)
        found = choice(prompt_logprobs=1)
        self.assertEqual(found["logprobs"]["token_logprobs"], line["prompt_logprobs"])
        self.assertIsNone(found["prompt_logprobs"][0])
        for at, token in list(enumerate(line["prompt_tokens"]))[1:]:
            scores = found["prompt_logprobs"][at]
            self.assertEqual(scores[str(token)]["logprob"], line["prompt_logprobs"][at])
            self.assertEqual([score["rank"] for score in scores.values() if score["rank"]], [1])
        reply = post(CHAT | {"prompt_logprobs": 0, "max_tokens": 1})
        self.assertEqual(len(reply["prompt_logprobs"]), reply["usage"]["prompt_tokens"])

    def test_a_crash_in_the_middle_repeats_no_score(self):
        with serving("--max-sequences", 2, "--inject", "rank=0,step=2,site=logits,fault=crash") as other:
            self.assertEqual(post(ECHO, other)["choices"], post(ECHO)["choices"])
            self.assertEqual(other.metric("prompt_tokens_total"), post(ECHO)["usage"]["prompt_tokens"])


class Verify(unittest.TestCase):
    def difference(self, lines):
        with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as file:
            Path(file.name).write_text("\n".join(map(json.dumps, lines)))
            outcome = run("verify", file.name, "--json")
        self.assertIn(outcome.returncode, (0, 3), outcome.stderr)
        (report,) = json_lines(outcome)
        self.assertEqual((report["skipped"], report["changes"]), (0, []))
        return report["difference"]

    def test_saved_calls_are_made_again_with_their_scores(self):
        bodies = [CHAT | {"n": 2, "max_tokens": 9, "logprobs": True}, CHAT | {"guided_regex": "[a-z]{9}"}, ECHO]
        calls = [{"request": body, "response": post(body | {"return_token_ids": True})} for body in bodies]
        self.assertIsNone(self.difference(calls))
        calls[2]["response"]["choices"][0]["logprobs"]["token_logprobs"][3] += 1e-9
        self.assertEqual(self.difference(calls)["id"], calls[2]["response"]["id"])
        calls[0]["response"]["choices"][1]["token_ids"][0] += 1
        self.assertEqual([self.difference(calls)[key] for key in ("place", "sequence", "token")], ["line 1", 1, 0])

    def test_a_changed_seed_in_a_batchs_choices_is_named(self):
        with tempfile.TemporaryDirectory() as folder:
            source, output = Path(folder, "in.jsonl"), Path(folder, "out.jsonl")
            body = CHAT | {"max_tokens": 3, "temperature": 0, "return_token_ids": True}
            source.write_text(json.dumps({"custom_id": "a", "body": body}))
            self.assertEqual(run("batch", "--input", source, "--output", output).returncode, 0)
            line = json.loads(output.read_text())
        self.assertIsNone(self.difference([line]))
        line["response"]["body"]["choices"][0]["seed"] += 1
        self.assertIn("In its choices", self.difference([line])["message"])

    def test_a_changed_score_of_a_prompt_is_named(self):
        lines = generate("--prompt", PROMPT, "--prompt-logprobs", "--max-new-tokens", 0, "--num-return-sequences", 2)
        self.assertIsNone(self.difference(lines))
        lines[1]["prompt_logprobs"][2] += 1e-9
        self.assertIn("prompt's log-probability at index 2", self.difference(lines)["message"])
