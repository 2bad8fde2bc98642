"""OpenAI's Responses API, through the official client."""

import itertools
import json
import unittest

import openai
from scripted_model import (
    ANSWER,
    ARGUMENTS,
    FUNCTIONS,
    LAST_REASONING,
    PREAMBLE,
    QUESTION,
    REASONING,
    loop_prompt,
    serving_script,
)

TOOLS = [{"type": "function", "strict": False} | function for function in FUNCTIONS]
CALL = {"model": "script", "instructions": "Be brief.", "input": QUESTION, "tools": TOOLS}
server = None


def setUpModule():
    global server
    server = unittest.enterModuleContext(serving_script())


def whole(**options):
    return server.client.responses.create(**CALL | options)


def streamed(**options):
    with server.client.responses.stream(**CALL | options) as stream:
        return stream.get_final_response()


def text_of(item):
    return item.arguments if item.type == "function_call" else item.content[0].text


def summary(response):
    return [(item.type, text_of(item)) for item in response.output]


def length_of(prompt):
    return server.fetch("POST", "/tokenize", {"prompt": prompt})[1]["count"]


FIRST_TURN = [("reasoning", REASONING), ("message", PREAMBLE), *(("function_call", text) for text in ARGUMENTS)]


class Responses(unittest.TestCase):
    def test_a_whole_loop(self):
        for ask in (whole, streamed):
            with self.subTest(ask.__name__):
                first = ask()
                self.assertEqual((summary(first), first.status), (FIRST_TURN, "completed"))
                ids = [item.call_id for item in first.output if item.type == "function_call"]
                results = [{"type": "function_call_output", "call_id": id, "output": "12:00"} for id in ids]
                second = ask(input=[{"role": "user", "content": QUESTION}, *first.output, *results])
                self.assertEqual(summary(second), [("reasoning", LAST_REASONING), ("message", ANSWER)])
                self.assertEqual(second.output_text, ANSWER)
                self.assertEqual(second.usage.input_tokens, length_of(loop_prompt(ids, ["12:00"] * 2)))

    def test_events_are_numbered_nested_and_add_up(self):
        events = list(whole(stream=True))
        self.assertEqual([event.sequence_number for event in events], list(range(len(events))))

        def item(text_type, has_part=True):
            text = [f"{text_type}.delta", f"{text_type}.done"]
            inner = ["content_part.added", *text, "content_part.done"] if has_part else text
            return ["output_item.added", *inner, "output_item.done"]

        items = item("reasoning_text") + item("output_text") + item("function_call_arguments", has_part=False) * 2
        names = [name.removeprefix("response.") for name, _ in itertools.groupby(event.type for event in events)]
        self.assertEqual(names, ["created", "in_progress", *items, "completed"])
        for done in events[-1].response.output:
            deltas = [event.delta for event in events if event.type.endswith(".delta") and event.item_id == done.id]
            self.assertEqual("".join(deltas), text_of(done))

    def test_an_answer_at_its_limit_is_incomplete(self):
        last = list(whole(max_output_tokens=1, stream=True))[-1]
        self.assertEqual(last.type, "response.incomplete")
        for response in (last.response, whole(max_output_tokens=1)):
            self.assertEqual((response.status, response.incomplete_details.reason), ("incomplete", "max_output_tokens"))
            self.assertEqual((summary(response), response.output[0].status), ([("reasoning", "Two")], "incomplete"))

    def test_the_choice_of_tool_and_the_effort_are_honoured(self):
        named = whole(tool_choice={"type": "function", "name": "clock"})
        self.assertEqual(summary(named), [("function_call", '{"zone": "Oslo"}')])
        self.assertEqual(whole(tool_choice="none").output_text, ANSWER)
        self.assertEqual(summary(whole(reasoning={"effort": "none"})), [("message", "At once.")])

    def test_a_call_as_a_coding_agent_sends_it(self):
        def message(role, text):
            return {"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]}

        response = whole(
            input=[message("developer", "No network."), message("user", QUESTION)],
            tool_choice="auto",
            parallel_tool_calls=False,
            reasoning={"summary": "auto"},
            store=False,
            include=["reasoning.encrypted_content"],
            prompt_cache_key="a",
        )
        self.assertEqual(summary(response), FIRST_TURN[:3])
        joined = whole(instructions="Be brief.\n\nNo network.")
        self.assertEqual(response.usage.input_tokens, joined.usage.input_tokens)

    def test_what_cannot_be_honoured_gets_400_and_is_named(self):
        cases = {
            "previous_response_id": {"previous_response_id": "resp_1"},
            "background": {"background": True},
            "truncation": {"truncation": "auto"},
            "text.format.schema": {"text": {"format": {"type": "json_schema"}}},
            "tools[0].type": {"tools": [{"type": "web_search"}]},
            "tools[0].strict": {"tools": [TOOLS[0] | {"strict": "yes"}]},
            "input": {"input": []},
            "input[0].type": {"input": [{"type": "item_reference", "id": "a"}]},
            "input[0].content[0].type": {"input": [{"role": "user", "content": [{"type": "input_image"}]}]},
        }
        for field, body in cases.items():
            with self.subTest(field), self.assertRaises(openai.BadRequestError) as caught:
                whole(extra_body=body)
            self.assertEqual(caught.exception.param, field)

    def test_a_stream_that_fails_ends_with_a_failed_response(self):
        with serving_script("--inject", "rank=0,step=3,site=layer.0.mlp.output,fault=nan") as broken:
            _, text = broken.fetch("POST", "/v1/responses", CALL | {"stream": True})
        last = json.loads(text.strip().rpartition("data: ")[2])
        self.assertEqual((last["type"], last["response"]["error"]["code"]), ("response.failed", "server_error"))
