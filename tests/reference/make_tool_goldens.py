"""Records the hashes of transformers' renderings of published templates, for bodies of /v1/chat/completions with tools.

Usage: python tests/reference/make_tool_goldens.py FOLDER_OF_PUBLISHED_TEMPLATES
"""

import copy
import hashlib
import json
import sys
from pathlib import Path
from typing import Any

from fixture_files import FIXTURES, write_json
from make_template_goldens import FOLLOW_UP, PRELUDE, QUESTION, SYSTEM, render
from transformers import AutoTokenizer

SPECIAL_TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}

# Keys are out of alphabetical order on purpose.
PROPERTIES = {
    "zone": {"type": "string", "description": 'A city, like "東京"', "enum": ["東京", "Lima"]},
    "offset": {"type": "number", "minimum": -12.5, "maximum": 1e3, "default": 0},
    "days": {"type": "array", "items": {"type": "integer"}, "description": "Which"},
    "style": {"type": "object", "properties": {"short": {"type": "boolean"}}, "required": ["short"]},
    "note": {"anyOf": [{"type": "string"}, {"type": "null"}], "default": None},
}
SCHEMA = {"type": "object", "properties": PROPERTIES, "required": ["zone"], "additionalProperties": False}
TOOLS = [
    {"type": "function", "function": {"name": "clock", "description": "The time <now>\n", "parameters": SCHEMA}},
    {
        "type": "function",
        "function": {"name": "date", "description": "", "parameters": {"type": "object", "properties": {}}},
    },
]
ARGUMENTS = {"zone": "東京", "offset": 1.50, "days": [1, 2], "style": {"short": True}, "note": 'a\n "b"'}


def call(call_id: str, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}


def result(call_id: str) -> dict[str, Any]:
    return {"role": "tool", "tool_call_id": call_id, "content": '{"time": "22:00"}'}


CALLS = [call("aaaaaaaa1", "clock", ARGUMENTS), call("aaaaaaaa2", "date", {})]
ONE = [{"role": "assistant", "content": None, "tool_calls": CALLS[:1]}, result("aaaaaaaa1")]
TWO = [
    {"role": "assistant", "content": "Let me look.", "reasoning_content": "Two are needed.", "tool_calls": CALLS},
    result("aaaaaaaa1"),
    result("aaaaaaaa2") | {"name": "date"},
]
ANSWER = {"role": "assistant", "content": "It's late.", "reasoning_content": "Nine hours ahead."}
BODIES: list[dict[str, Any]] = [
    {"messages": [QUESTION], "tools": TOOLS},
    {"messages": [SYSTEM, QUESTION, *ONE], "tools": TOOLS},
    {"messages": [QUESTION, *TWO], "tools": TOOLS, "chat_template_kwargs": {"enable_thinking": True}},
    {"messages": [SYSTEM, QUESTION, *ONE, ANSWER, FOLLOW_UP], "tools": TOOLS},
    {"messages": [QUESTION, ANSWER, FOLLOW_UP], "chat_template_kwargs": {"enable_thinking": False}},
    {"messages": [QUESTION], "chat_template_kwargs": {"thinking": True, "reasoning_effort": "low"}},
]


def digest(tokenizer: Any, template: str, body: dict[str, Any]) -> str | None:
    """As servers do, it gives null content as empty, and arguments as objects unless the template fails on those."""
    as_sent = [message | {"content": message["content"] or ""} for message in body["messages"]]
    parsed = copy.deepcopy(as_sent)
    for function in (each["function"] for message in parsed for each in message.get("tool_calls", [])):
        function["arguments"] = json.loads(function["arguments"])
    variables = {"tools": body.get("tools"), "add_generation_prompt": True} | body.get("chat_template_kwargs", {})
    texts = (render(tokenizer, template, variables | {"messages": messages}) for messages in (parsed, as_sent))
    return next((hashlib.sha256(text.encode()).hexdigest()[:16] for text in texts if text is not None), None)


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    tokenizer = AutoTokenizer.from_pretrained(FIXTURES / "llama", **SPECIAL_TOKENS)
    folder = Path(sys.argv[1])
    published = {
        str(file.relative_to(folder)): [digest(tokenizer, PRELUDE + file.read_text("utf-8"), body) for body in BODIES]
        for file in sorted(folder.rglob("*.jinja"))
    }
    goldens = {"bodies": BODIES, "special_tokens": SPECIAL_TOKENS, "prelude": PRELUDE, "published": published}
    write_json(FIXTURES / "reference/tool_templates.json", goldens)


if __name__ == "__main__":
    main()
