"""Anthropic's Messages API, through the official client."""

import json
import unittest

import anthropic
from programs import PATIENCE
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

KEY = "sesame"
TOOLS = [{"name": f["name"], "description": f["description"], "input_schema": f["parameters"]} for f in FUNCTIONS]
MESSAGES = [{"role": "user", "content": QUESTION}]
PROMPT = {"model": "script", "system": "Be brief.", "messages": MESSAGES, "tools": TOOLS}
CALL = PROMPT | {"max_tokens": 100}
server = client = None


def connect(to, key=KEY):
    # The private flag makes the client check every reply against its types.
    options = {"max_retries": 0, "timeout": PATIENCE, "_strict_response_validation": True}
    return anthropic.Anthropic(base_url=to.url, api_key=key, **options)


def setUpModule():
    global server, client
    server = unittest.enterModuleContext(serving_script(key=KEY))
    client = unittest.enterModuleContext(connect(server))


def whole(**options):
    return client.messages.create(**CALL | options)


def streamed(**options):
    with client.messages.stream(**CALL | options) as stream:
        return stream.get_final_message()


def summary(message):
    def text_of(block):
        return json.dumps(block.input, ensure_ascii=False) if block.type == "tool_use" else getattr(block, block.type)

    return [(block.type, text_of(block)) for block in message.content], message.stop_reason


def input_tokens(message):
    return message.usage.input_tokens + message.usage.cache_read_input_tokens


def length_of(prompt):
    return server.fetch("POST", "/tokenize", {"prompt": prompt}, {"x-api-key": KEY})[1]["count"]


FIRST_TURN = [("thinking", REASONING), ("text", PREAMBLE), *(("tool_use", text) for text in ARGUMENTS)]


class Messages(unittest.TestCase):
    def expect(self, blocks, stop_reason, **options):
        for ask in (whole, streamed):
            with self.subTest(ask.__name__):
                self.assertEqual(summary(ask(**options)), (blocks, stop_reason))

    def test_a_whole_loop(self):
        for ask in (whole, streamed):
            with self.subTest(ask.__name__):
                first = ask()
                self.assertEqual(summary(first), (FIRST_TURN, "tool_use"))
                ids = [block.id for block in first.content if block.type == "tool_use"]
                results = [
                    {"type": "tool_result", "tool_use_id": ids[0], "content": [{"type": "text", "text": "12:00"}]},
                    {"type": "tool_result", "tool_use_id": ids[1], "content": "No such zone", "is_error": True},
                ]
                turns = [{"role": "assistant", "content": first.content}, {"role": "user", "content": results}]
                second = ask(messages=MESSAGES + turns)
                self.assertEqual(summary(second), ([("thinking", LAST_REASONING), ("text", ANSWER)], "end_turn"))
                expected = length_of(loop_prompt(ids, ["12:00", "Error: No such zone"]))
                counted = client.messages.count_tokens(**PROMPT | {"messages": MESSAGES + turns})
                self.assertEqual((input_tokens(second), counted.input_tokens), (expected, expected))
                self.assertGreater(second.usage.cache_read_input_tokens, 0)

    def test_a_stream_opens_with_the_prompts_length_and_closes_each_block(self):
        events = list(whole(stream=True))
        self.assertEqual(events[0].message.usage.input_tokens, input_tokens(whole()))
        frame = [(e.type, getattr(e, "index", None)) for e in events if e.type != "content_block_delta"]
        blocks = [(f"content_block_{edge}", index) for index in range(4) for edge in ("start", "stop")]
        self.assertEqual(frame, [("message_start", None), *blocks, ("message_delta", None), ("message_stop", None)])

    def test_each_choice_of_tool_is_honoured(self):
        self.expect([("tool_use", "{}")], "tool_use", tool_choice={"type": "any"})
        self.expect([("tool_use", '{"zone": "Oslo"}')], "tool_use", tool_choice={"type": "tool", "name": "clock"})
        self.expect([("thinking", LAST_REASONING), ("text", ANSWER)], "end_turn", tool_choice={"type": "none"})
        self.expect(FIRST_TURN[:3], "tool_use", tool_choice={"type": "auto", "disable_parallel_tool_use": True})

    def test_an_answer_says_why_it_ended(self):
        self.expect([("thinking", "Two")], "max_tokens", max_tokens=1)
        options = {"thinking": {"type": "disabled"}, "stop_sequences": ["never", "once"]}
        self.expect([("text", "At ")], "stop_sequence", **options)
        self.assertEqual([ask(**options).stop_sequence for ask in (whole, streamed)], ["once"] * 2)
        self.expect([("text", "")], "stop_sequence", **options | {"stop_sequences": ["At"]})

    def test_a_last_turn_of_the_assistant_is_continued(self):
        self.expect([("text", " quoted'")], "end_turn", messages=[*MESSAGES, {"role": "assistant", "content": "It: '"}])

    def test_a_call_as_a_coding_agent_sends_it(self):
        def block(text):
            return [{"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}]

        call = {
            "system": block("Be brief."),
            "messages": [{"role": "user", "content": block(QUESTION)}],
            "metadata": {"user_id": "a"},
            "thinking": {"type": "adaptive"},
            "output_config": {"effort": "high"},
            "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
            "betas": ["context-management-2025-06-27"],
        }
        message = client.beta.messages.create(**CALL | call)
        self.assertEqual((summary(message), input_tokens(message)), ((FIRST_TURN, "tool_use"), input_tokens(whole())))

    def test_errors_have_anthropics_form(self):
        picture = [{"role": "user", "content": [{"type": "image", "source": {}}]}]
        cases = {
            "max_tokens": {"max_tokens": None},
            "messages[0].content[0].type": {"messages": picture},
            "tools[0].type": {"tools": [{"type": "web_search_20250305", "name": "web_search"}]},
            "tools[0].strict": {"tools": [TOOLS[0] | {"strict": "yes"}]},
            "output_config.format.schema": {"output_config": {"format": {"type": "json_schema"}}},
            "tool_choice": {"tool_choice": {"type": "any"}, "thinking": {"type": "enabled", "budget_tokens": 1024}},
            "prompt is too long": {"system": "a" * 3000, "stream": True},
        }
        for words, body in cases.items():
            with self.subTest(words), self.assertRaises(anthropic.BadRequestError) as caught:
                whole(extra_body=body)
            error = caught.exception.body
            self.assertEqual((error["type"], error["error"]["type"]), ("error", "invalid_request_error"))
            self.assertIn(words, error["error"]["message"])
        self.assertRaisesRegex(anthropic.NotFoundError, "not_found_error", whole, model="other")
        with connect(server, key="wrong") as stranger, self.assertRaises(anthropic.AuthenticationError) as caught:
            stranger.messages.create(**CALL)
        self.assertEqual(caught.exception.body["type"], "error")

    def test_a_stream_that_fails_ends_with_an_error(self):
        drill = ["--inject", "rank=0,step=3,site=layer.0.mlp.output,fault=nan"]
        with serving_script(*drill) as broken, connect(broken) as other:
            events = other.messages.create(stream=True, **CALL)
            self.assertRaisesRegex(anthropic.APIStatusError, "api_error", list, events)
