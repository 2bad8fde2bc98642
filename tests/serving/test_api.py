"""OpenAI's API through the official client, and MII's."""

import json
import math
import os
import unittest

import openai
from programs import END_TOKEN, FIXTURES, generate, serving

PROMPT = "The quick brown fox"
MESSAGES = [{"role": "user", "content": PROMPT}]
IDS = {"return_token_ids": True}
server = None


def setUpModule():
    global server
    server = unittest.enterModuleContext(serving("--ranks", 2))


def chat(**options):
    defaults = {"model": "llama", "messages": MESSAGES, "max_tokens": 12, "temperature": 0}
    return server.client.chat.completions.create(**defaults | options)


def complete(**options):
    defaults = {"model": "llama", "prompt": PROMPT, "max_tokens": 12, "temperature": 0}
    return server.client.completions.create(**defaults | options)


def completion_events(**options):
    """The client's types for completions forbid the null finish_reason that OpenAI itself streams."""
    body = {"prompt": PROMPT, "max_tokens": 12, "temperature": 0, "stream": True} | options
    with openai.OpenAI(base_url=server.url + "/v1", api_key="none") as client:
        return [chunk.choices[0] for chunk in client.completions.create(model="llama", **body)]


def tokens(**options):
    return complete(extra_body=IDS | options).choices[0].token_ids


class Completions(unittest.TestCase):
    def test_they_match_transformers(self):
        for case in json.loads((FIXTURES / "llama/reference.json").read_text())["cases"]:
            reply = complete(prompt=case["prompt"], max_tokens=32, logprobs=0, extra_body=IDS | {"ignore_eos": True})
            choice = reply.choices[0]
            self.assertEqual((choice.token_ids, choice.finish_reason), (case["tokens"], "length"))
            for found, expected in zip(choice.logprobs.token_logprobs, case["logprobs"], strict=True):
                self.assertAlmostEqual(found, expected, delta=1e-3)
            self.assertEqual(reply.usage.prompt_tokens, len(case["prompt_tokens"]))
            self.assertEqual(reply.usage.total_tokens, len(case["prompt_tokens"]) + 32)

    def test_choices_are_those_of_generate_in_order_of_prompt(self):
        options = ["--temperature", 0.9, "--top-p", 0.8, "--seed", 5, "--num-return-sequences", 2]
        expected = generate("--prompt", "a", "--prompt-ids", "5,17", "--max-new-tokens", 12, *options)
        reply = complete(prompt=["a", [5, 17]], temperature=0.9, top_p=0.8, seed=5, n=2)
        self.assertEqual([(c.index, c.text) for c in reply.choices], list(enumerate(e["text"] for e in expected)))
        self.assertEqual(reply.usage.prompt_tokens, len(expected[0]["prompt_tokens"]) + 2)
        self.assertEqual(reply.usage.completion_tokens, sum(len(e["tokens"]) for e in expected))

    def test_a_stream_adds_up_to_the_whole(self):
        whole = complete(logprobs=3).choices[0]
        events = completion_events(logprobs=3)
        self.assertEqual("".join(event.text for event in events), whole.text)
        self.assertEqual([top for e in events[:-1] for top in e.logprobs.top_logprobs], whole.logprobs.top_logprobs)
        self.assertEqual([event.finish_reason for event in events], [None] * 12 + ["length"])

    def test_a_stop_string_is_cut_out_streamed_or_not(self):
        text = complete(max_tokens=40).choices[0].text
        stop = text[len(text) // 2 :][:4]
        choice = complete(max_tokens=40, stop=stop).choices[0]
        self.assertEqual((choice.text, choice.finish_reason), (text.partition(stop)[0], "stop"))
        self.assertEqual("".join(e.text for e in completion_events(max_tokens=40, stop=[stop])), choice.text)

    def test_echo_puts_the_prompt_first(self):
        self.assertEqual(complete(echo=True).choices[0].text, PROMPT + complete().choices[0].text)

    def test_a_bias_forces_or_forbids_a_token(self):
        first = tokens()[0]
        self.assertNotIn(first, tokens(logit_bias={first: -100}))
        self.assertEqual(tokens(logit_bias={77: 100}), [77] * 12)
        self.assertEqual(tokens(logit_bias={END_TOKEN: 100}), [END_TOKEN])
        self.assertEqual(len(tokens(logit_bias={END_TOKEN: 100}, min_tokens=4)), 5)

    def test_a_frequency_penalty_grows_with_each_use_and_a_presence_penalty_does_not(self):
        options = {"max_tokens": 60, "logit_bias": {77: 100}}
        self.assertEqual(tokens(presence_penalty=2, **options), [77] * 60)
        self.assertNotEqual(tokens(presence_penalty=-2, max_tokens=60), tokens(max_tokens=60))
        uses = tokens(frequency_penalty=2, **options).count(77)
        self.assertAlmostEqual(uses, 100 / 2, delta=6)  # The model's own logits differ by less than 12.


class Chats(unittest.TestCase):
    def test_the_reply_is_that_of_generate(self):
        (expected,) = generate("--chat", "--prompt", PROMPT, "--max-new-tokens", 12)
        choice = chat(logprobs=True, top_logprobs=5, extra_body=IDS).choices[0]
        self.assertEqual((choice.message.role, choice.message.content), ("assistant", expected["text"]))
        self.assertEqual(choice.logits_digest, expected["logits_digest"])
        self.assertEqual([token.logprob for token in choice.logprobs.content], expected["logprobs"])
        for token in choice.logprobs.content:
            likeliest = [other.logprob for other in token.top_logprobs]
            self.assertEqual((len(likeliest), likeliest[0]), (5, token.logprob))
            self.assertEqual(likeliest, sorted(likeliest, reverse=True))
            self.assertLess(sum(map(math.exp, likeliest)), 1.0001)

    def test_bytes_join_up_where_a_token_is_part_of_a_character(self):
        vocabulary = json.loads((FIXTURES / "llama/tokenizer.json").read_text())["model"]["vocab"]
        (token,) = chat(max_tokens=1, logprobs=True, logit_bias={vocabulary["<0xE2>"]: 100}).choices[0].logprobs.content
        self.assertEqual((token.token, token.bytes), ("bytes:\\xe2", [0xE2]))

    def test_a_strictly_typed_client_reads_the_stream(self):
        options = {"n": 3, "temperature": 1, "seed": -7}
        whole = chat(**options)
        *chunks, last = chat(stream=True, stream_options={"include_usage": True}, **options)
        self.assertEqual((last.choices, last.usage.total_tokens), ([], whole.usage.total_tokens))
        self.assertEqual({(chunk.id, chunk.usage) for chunk in chunks}, {(last.id, None)})
        self.assertEqual(len({choice.message.content for choice in whole.choices}), 3)
        for choice in whole.choices:
            parts = [chunk.choices[0] for chunk in chunks if chunk.choices[0].index == choice.index]
            self.assertEqual([part.delta.role for part in parts], ["assistant"] + [None] * (len(parts) - 1))
            self.assertEqual([part.finish_reason for part in parts], [None] * (len(parts) - 1) + [choice.finish_reason])
            self.assertEqual("".join(part.delta.content or "" for part in parts), choice.message.content)

    def test_the_clients_stream_helper_gathers_each_token_once(self):
        options = {"model": "llama", "messages": MESSAGES, "max_tokens": 12, "temperature": 0, "logprobs": True}
        with server.client.chat.completions.stream(**options) as stream:
            stream.until_done()
            gathered = stream.current_completion_snapshot.choices[0]
        whole = chat(logprobs=True).choices[0]
        self.assertEqual(gathered.message.content, whole.message.content)
        self.assertEqual([t.logprob for t in gathered.logprobs.content], [t.logprob for t in whole.logprobs.content])

    def test_text_parts_and_max_completion_tokens_are_the_plain_forms(self):
        parts = [{"type": "text", "text": PROMPT[:7]}, {"type": "text", "text": PROMPT[7:]}]
        reply = chat(messages=[{"role": "user", "content": parts}], max_tokens=None, max_completion_tokens=12)
        self.assertEqual(reply.choices, chat().choices)

    def test_nulls_and_neutral_values_are_defaults(self):
        nulls = dict.fromkeys(["n", "stop", "top_p", "logprobs", "logit_bias", "stream_options", "temperature"])
        neutral = {"tools": [], "tool_choice": "none", "response_format": {"type": "text"}, "user": "me"}
        self.assertEqual(chat(seed=1, **nulls, **neutral).choices, chat(seed=1, temperature=1).choices)

    def test_the_default_length_is_what_the_context_leaves(self):
        self.assertEqual(chat(max_tokens=None, extra_body={"ignore_eos": True}).usage.total_tokens, 512)
        self.assertEqual(complete(max_tokens=None, extra_body={"ignore_eos": True}).usage.completion_tokens, 16)

    def test_the_next_turn_takes_a_reply_as_it_came_and_reuses_the_cache(self):
        history = [{"role": "developer", "content": "Be brief. " * 20}, *MESSAGES]
        first = chat(messages=history)
        second = chat(messages=[*history, first.choices[0].message.model_dump(), *MESSAGES])
        self.assertGreater(second.usage.prompt_tokens_details.cached_tokens, first.usage.prompt_tokens // 2)

    @unittest.skipUnless(os.geteuid() == 0, "Only root can call as other users.")
    def test_without_a_key_each_user_reuses_only_their_own_prefixes(self):
        body = {"model": "llama", "prompt": [77] * 40, "max_tokens": 1}

        def cached_tokens(user):
            os.seteuid(user)  # A socket belongs to the user who makes it.
            try:
                _, reply = server.fetch("POST", "/v1/completions", body)
            finally:
                os.seteuid(0)
            return reply["usage"]["prompt_tokens_details"]["cached_tokens"]

        self.assertEqual([cached_tokens(user) for user in (0, 1234, 1235, 1234, 0)], [0, 0, 0, 32, 32])


class Errors(unittest.TestCase):
    def test_a_bad_or_unsupported_field_gets_400_and_is_named(self):
        picture = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]
        cases = [
            (chat, "temperature", "hot"),
            (chat, "temperature", -1),
            (chat, "top_p", 1.5),
            (chat, "n", 0),
            (chat, "n", 1.5),
            (chat, "max_tokens", 10**30),
            (chat, "seed", "7"),
            (chat, "stop", [1]),
            (chat, "stream", "yes"),
            (chat, "top_logprobs", 21),
            (chat, "logit_bias", {"word": 1}),
            (chat, "messages", []),
            (chat, "messages", ["Hello"]),
            (chat, "messages", [{"role": "tool", "content": ""}]),
            (chat, "messages", [{"role": "user"}]),
            (chat, "messages", picture),
            (chat, "tools", [{"type": "function", "function": {"name": "f"}}]),
            (chat, "tool_choice", "required"),
            (chat, "response_format", {"type": "xml"}),
            (chat, "reasoning_effort", "high"),
            (chat, "temprature", 0),
            (complete, "prompt", None),
            (complete, "prompt", [1, "a"]),
            (complete, "suffix", "end"),
            (complete, "best_of", 3),
        ]
        for call, field, value in cases:
            with self.subTest(field=field, value=value):
                with self.assertRaises(openai.BadRequestError) as caught:
                    call(extra_body={field: value})
                self.assertTrue(caught.exception.param.startswith(field))
                self.assertIn(field, caught.exception.body["message"])

    def test_what_only_the_leader_can_refuse_gets_400_even_when_streamed(self):
        for stream in (False, True):
            with self.assertRaises(openai.BadRequestError) as caught:
                complete(prompt=["short", [5] * 512], stream=stream)
            self.assertEqual(caught.exception.code, "context_length_exceeded")
            self.assertRaisesRegex(openai.BadRequestError, "vocabulary", chat, logit_bias={499: 1}, stream=stream)
        server.wait_until_idle()

    def test_a_huge_prompt_is_refused_on_its_beginning(self):
        self.assertRaisesRegex(openai.BadRequestError, "too long: its .* far more", complete, prompt="世界" * 200_000)

    def test_only_the_served_model_is_there(self):
        (model,) = server.client.models.list()
        self.assertEqual(model.id, str(FIXTURES / "llama"))
        self.assertEqual(server.client.models.retrieve(model.id), model)
        self.assertEqual(chat(model=model.id).model, model.id)
        self.assertRaisesRegex(openai.NotFoundError, "not 'another'", chat, model="another")
        self.assertRaises(openai.NotFoundError, server.client.embeddings.create, model="llama", input="a")


class Mii(unittest.TestCase):
    def ask(self, **options):
        status, reply = server.fetch("POST", "/mii/any-deployment", {"prompts": [PROMPT]} | options)
        self.assertEqual(status, 200, reply)
        return reply[0]

    def test_each_prompt_gets_a_response(self):
        expected = generate("--prompt", "a", "--prompt", PROMPT, "--max-new-tokens", 8)
        body = {"prompts": ["a", PROMPT], "max_new_tokens": 8, "do_sample": False, "return_full_text": True}
        responses = [
            {
                "generated_text": prompt + answer["text"],
                "prompt_length": len(answer["prompt_tokens"]),
                "generated_length": len(answer["tokens"]),
                "finish_reason": answer["finish_reason"],
            }
            for prompt, answer in zip(body["prompts"], expected, strict=True)
        ]
        self.assertEqual(server.fetch("POST", "/mii/llama", body), (200, responses))

    def test_it_samples_with_top_p_by_default(self):
        (expected,) = generate("--prompt", PROMPT, "--max-new-tokens", 30, "--temperature=1", "--top-p=.9", "--seed=3")
        self.assertEqual(self.ask(max_new_tokens=30, seed=3)["generated_text"], expected["text"])

    def test_the_first_limit_applies_and_the_default_is_the_context(self):
        def length(**options):
            reply = self.ask(ignore_eos=True, **options)
            return reply["prompt_length"] + reply["generated_length"]

        self.assertEqual(length(), 512)
        self.assertEqual(length(max_length=30, max_new_tokens=100), 30)
        self.assertEqual(length(max_length=100, max_new_tokens=3), length(max_new_tokens=3))

    def test_stop_replaces_the_end_token(self):
        options = {"temperature": 50, "top_p": 1}
        seed, ended = next((s, r) for s in range(50) if (r := self.ask(seed=s, **options))["finish_reason"] == "stop")
        longer = self.ask(seed=seed, stop="never said", **options)
        self.assertGreater(longer["generated_length"], ended["generated_length"])

    def test_bad_calls_get_400(self):
        for options in ({"prompts": []}, {"stream": True}, {"max_length": 2}, {"num_beams": 2}):
            self.assertEqual(server.fetch("POST", "/mii/a", {"prompts": [PROMPT]} | options)[0], 400, options)
