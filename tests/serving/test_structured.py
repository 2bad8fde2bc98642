"""Structured output, by every API and command that offers it."""

import json
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal

import anthropic
import jsonschema
import openai
import pydantic
from programs import FIXTURES, PATIENCE, generate, run, serving
from schemas import BOOLEAN, INTEGER, SCHEMAS, list_of, record
from scripted_model import FUNCTIONS, LAST_REASONING, QUESTION, serving_script

MESSAGES = [{"role": "user", "content": QUESTION}]
SAMPLED = {"temperature": 1, "seed": 1}
SHORT = record(z=BOOLEAN, a=list_of(INTEGER | {"minimum": 10, "maximum": 99}, minItems=3, maxItems=3))
server = None


class Reading(pydantic.BaseModel):
    unit: Literal["°C", "K"]
    degrees: int = pydantic.Field(ge=-50, le=50)


class Report(pydantic.BaseModel):
    readings: list[Reading] = pydantic.Field(min_length=1, max_length=2)
    town: str | None = pydantic.Field(max_length=5)


def setUpModule():
    global server
    server = unittest.enterModuleContext(serving())


def schema_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}


def chat(to=None, **options):
    return (to or server).client.chat.completions.create(**{"model": "llama", "messages": MESSAGES} | SAMPLED | options)


def closing_bias():
    """A model with random weights would hardly ever end a string or a list."""
    vocabulary = json.loads((FIXTURES / "llama/tokenizer.json").read_text())["model"]["vocab"]
    closing = {'"', "]", "}", ",", "@", "</s>", "<0x22>", "<0x5D>", "<0x7D>", "<0x2C>", "<0x40>"}
    return {str(vocabulary[token]): 5 for token in closing & vocabulary.keys()}


class Formats(unittest.TestCase):
    def test_a_thousand_sampled_answers_fit_their_fifty_schemas(self):
        options = {"n": 20, "max_tokens": 400, "temperature": 3, "top_p": 1, "logit_bias": closing_bias()}
        with ThreadPoolExecutor(4) as pool:
            replies = list(pool.map(lambda schema: chat(response_format=schema_format(schema), **options), SCHEMAS))
        self.assertEqual(sum(len(reply.choices) for reply in replies), 1000)
        for schema, reply in zip(SCHEMAS, replies, strict=True):
            answers = [choice.message.content for choice in reply.choices if choice.finish_reason == "stop"]
            with self.subTest(schema):
                self.assertGreaterEqual(len(answers), 10)
                for answer in answers:
                    jsonschema.validate(json.loads(answer), schema)

    def test_the_official_clients_parse_answers_into_their_types(self):
        asked = {"model": "llama", "messages": MESSAGES, "response_format": Report} | SAMPLED
        parsed = server.client.chat.completions.parse(**asked).choices[0].message.parsed
        self.assertIsInstance(parsed, Report)
        with server.client.chat.completions.stream(**asked) as stream:
            self.assertEqual(stream.get_final_completion().choices[0].message.parsed, parsed)
        response = server.client.responses.parse(
            model="llama", input=QUESTION, text_format=Report, temperature=1, extra_body={"seed": 1}
        )
        self.assertEqual(response.output_parsed, parsed)
        with anthropic.Anthropic(base_url=server.url, api_key="none", timeout=PATIENCE) as client:
            output = {"format": {"type": "json_schema", "schema": Report.model_json_schema()}}
            message = client.messages.create(
                model="llama", messages=MESSAGES, max_tokens=400, extra_body={"output_config": output} | SAMPLED
            )
        self.assertEqual(Report.model_validate_json(message.content[0].text), parsed)

    def test_an_object_a_pattern_or_a_choice(self):
        reply = chat(response_format={"type": "json_object"}, logit_bias=closing_bias())
        self.assertIsInstance(json.loads(reply.choices[0].message.content), dict)
        for body in ({"structured_outputs": {"regex": r" \d{4}"}}, {"guided_regex": r" \d{4}"}):
            self.assertRegex(chat(extra_body=body).choices[0].message.content, r"\A \d{4}\Z")
        choices = ["ja", "ja, gern", "いいえ"]
        reply = server.client.completions.create(
            model="llama", prompt="a", n=40, temperature=9, seed=1, max_tokens=20, extra_body={"guided_choice": choices}
        )
        self.assertEqual({choice.text for choice in reply.choices}, set(choices))

    def test_what_cannot_be_enforced_gets_400_with_the_reason(self):
        cases = [
            ({"response_format": schema_format(record(a={"not": {}}))}, '"not" at #/properties/a'),
            ({"response_format": schema_format({"description": "a" * 300_000})}, "may have 256.0 KiB"),
            ({"response_format": {"type": "json_schema"}}, "response_format.json_schema must be"),
            ({"guided_regex": "(a"}, "response_format cannot be honoured"),
            ({"guided_choice": []}, "a list of strings"),
            ({"guided_regex": "a", "response_format": {"type": "json_object"}}, "one format"),
            ({"guided_regex": "a", "ignore_eos": True}, "ignore-eos"),
            ({"structured_outputs": {"grammar": "root ::= a"}}, "structured_outputs.grammar is not"),
        ]
        for body, reason in cases:
            with self.subTest(reason), self.assertRaises(openai.BadRequestError) as caught:
                chat(stream=True, extra_body=body)
            self.assertIn(reason, caught.exception.body["message"])

    def test_drafts_a_split_and_a_crash_change_no_bit(self):
        call = {"response_format": schema_format(list_of(SHORT, minItems=4, maxItems=4)), "temperature": 0}
        call |= {"extra_body": {"return_token_ids": True}}
        with serving("--ranks", 2, "--draft", "lookup", "--inject", "rank=1,step=9,site=logits,fault=crash") as other:
            self.assertEqual(chat(other, **call).choices, chat(**call).choices)


class Reasoner(unittest.TestCase):
    """Left to itself, this model calls the clock for "東京" and 24 hours."""

    @classmethod
    def setUpClass(cls):
        cls.server = cls.enterClassContext(serving_script())

    def message(self, **options):
        return chat(self.server, model="script", temperature=0, **options).choices[0].message

    def test_reasoning_is_free_and_the_content_fits(self):
        message = self.message(response_format=schema_format({"const": [1]}))
        self.assertEqual((message.reasoning_content, message.content), (LAST_REASONING, "[1]"))

    def test_a_strict_tool_gets_arguments_that_fit(self):
        function = FUNCTIONS[0] | {"strict": True, "parameters": record(zone={"const": "Oslo"})}
        for choice in ("auto", "required"):
            message = self.message(
                tools=[{"type": "function", "function": function}], tool_choice=choice, parallel_tool_calls=False
            )
            self.assertEqual([json.loads(call.function.arguments) for call in message.tool_calls], [{"zone": "Oslo"}])


class Commands(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.schema = self.folder / "schema.json"
        self.schema.write_text(json.dumps(SHORT))

    def verify(self, file):
        outcome = run("verify", file, "--ranks", 2)
        self.assertEqual(outcome.returncode, 0, outcome.stderr)

    def test_generate_keeps_the_order_of_properties_however_the_file_was_saved(self):
        arguments = ("--prompt", "a", "--json-schema", self.schema, "--temperature", 1, "--seed", 1)
        (line,) = generate(*arguments)
        self.assertEqual(list(json.loads(line["text"])), ["z", "a"])
        self.schema.write_text(json.dumps(SHORT, indent=2), encoding="utf-16", newline="\r\n")
        self.assertEqual(generate(*arguments)[0]["lockstep"], line["lockstep"])
        (self.folder / "line.json").write_text(json.dumps(line))
        self.verify(self.folder / "line.json")

    def test_a_batch_has_a_schema_and_a_record_may_have_its_own_format(self):
        body = {"messages": MESSAGES, "response_format": schema_format({"const": 5})}
        records = [{"prompt": "a"}, {"prompt": "a", "guided_choice": ["no"]}, {"custom_id": "c", "body": body}]
        (self.folder / "in.jsonl").write_text("\n".join(map(json.dumps, records)))
        output = self.folder / "out.jsonl"
        outcome = run("batch", "--input", self.folder / "in.jsonl", "--output", output, "--json-schema", self.schema)
        self.assertEqual(outcome.returncode, 0, outcome.stderr)
        first, second, third = (json.loads(line)["response"] for line in output.read_bytes().splitlines())
        jsonschema.validate(json.loads(first), SHORT)
        self.assertEqual((second, json.loads(third["body"]["choices"][0]["message"]["content"])), ("no", 5))
        self.verify(output)
