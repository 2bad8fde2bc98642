"""Records how transformers renders small templates of our own, and the hashes of its renderings of published ones.

Usage: python tests/reference/make_template_goldens.py FOLDER_OF_PUBLISHED_TEMPLATES
"""

import sys
from pathlib import Path
from typing import Any

from fixture_files import FIXTURES, write_json
from jinja2 import TemplateError
from transformers import AutoTokenizer

SYSTEM = {"role": "system", "content": " Answer briefly.\n"}
QUESTION = {"role": "user", "content": "Wie spät ist es in 東京? 🕰"}
ANSWER = {"role": "assistant", "content": "<think>\nNine hours ahead.\n</think>\n\nIt's noon."}
FOLLOW_UP = {"role": "user", "content": 'And in "Lima"?'}
CALL = {"type": "function", "function": {"name": "clock", "arguments": {"zone": "Perú", "format": "24h"}}}
CALLER = {"role": "assistant", "content": "", "tool_calls": [CALL]}
RESULT = {"role": "tool", "content": "22:00"}
PARAMETERS = {"type": "object", "properties": {"zone": {"type": "string", "default": None}}, "required": []}
TOOL = {"type": "function", "function": {"name": "clock", "description": "The time <now>", "parameters": PARAMETERS}}

COMMON = {"tools": None, "add_generation_prompt": True, "bos_token": "<s>", "eos_token": "</s>", "date_string": "today"}
CONVERSATIONS: list[dict[str, Any]] = [
    {"messages": [SYSTEM, QUESTION, ANSWER, FOLLOW_UP]},
    {"messages": [QUESTION]},
    {"messages": [QUESTION, ANSWER], "add_generation_prompt": False},
    {"messages": [QUESTION], "enable_thinking": False},
    {"messages": [SYSTEM, QUESTION, CALLER, RESULT, RESULT], "tools": [TOOL]},
    {"messages": [QUESTION, CALLER, RESULT], "tools": [TOOL, TOOL], "tools_in_user_message": False},
    {"messages": [QUESTION, CALLER], "builtin_tools": ["clock", "code_interpreter", "search"]},
    {"messages": [SYSTEM], "tools": [TOOL]},
]

# One a line, with ⏎ for a line break. Each is rendered with the first conversation.
SNIPPETS = Path(__file__).with_name("template_snippets.txt")

# It goes before each published template, so that no rendering holds the date.
PRELUDE = "{% macro strftime_now(format) %}today{% endmacro %}"


def render(tokenizer: Any, template: str, variables: dict[str, Any]) -> str | None:
    """None if it fails."""
    others = {name: value for name, value in variables.items() if name != "messages"}
    try:
        return str(
            tokenizer.apply_chat_template(variables["messages"], chat_template=template, tokenize=False, **others)
        )
    except (TemplateError, TypeError, ValueError, ZeroDivisionError, SyntaxError, LookupError):
        return None


def fnv1a(text: str | None) -> int | None:
    if text is None:
        return None
    state = 0xCBF29CE484222325
    for byte in text.encode():
        state = (state ^ byte) * 0x100000001B3 % 2**64
    return state


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    tokenizer = AutoTokenizer.from_pretrained(FIXTURES / "llama")
    conversations = [COMMON | conversation for conversation in CONVERSATIONS]
    templates = [line.replace("⏎", "\n") for line in SNIPPETS.read_text(encoding="utf-8").splitlines()] + [
        "a\r\nb\rc\r\n"
    ]
    snippets = [{"template": text, "text": render(tokenizer, text, conversations[0])} for text in templates]
    folder = Path(sys.argv[1])
    sources = {
        str(file.relative_to(folder)): PRELUDE + file.read_text(encoding="utf-8")
        for file in sorted(folder.rglob("*.jinja"))
    }
    published = {
        name: [fnv1a(render(tokenizer, source, each)) for each in conversations] for name, source in sources.items()
    }
    goldens = {"conversations": conversations, "snippets": snippets, "prelude": PRELUDE, "published": published}
    write_json(FIXTURES / "reference/templates.json", goldens)


if __name__ == "__main__":
    main()
