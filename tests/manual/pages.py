"""Finds the commands in the manual's pages."""

import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
SHELLS = {"sh", "bash", "shell", "console"}
DATA = {"", "text", "json", "cpp", "cmake"}
ASSIGNMENT = re.compile(r"\w+=.*", re.DOTALL)


@dataclass
class Command:
    text: str
    line: int
    language: str = "sh"
    shown: list[str] = field(default_factory=list)  # The output that the page gives.

    def parts(self):
        """The words of each simple command, without the variables that are set for it."""
        lexer = shlex.shlex(self.text.replace("\\\n", " "), posix=True, punctuation_chars="|&;")
        lexer.whitespace_split = True
        parts = [[]]
        for word in lexer:
            if set(word) <= set("|&;") and word:
                parts.append([])
            elif parts[-1] or not ASSIGNMENT.fullmatch(word):
                parts[-1].append(word)
        return [words for words in parts if words]


def blocks(text):
    """Each code block's first line number, language and lines."""
    for found in FENCE.finditer(text):
        lines = [line.removeprefix(found[1]) for line in found[3].splitlines()]
        yield text.count("\n", 0, found.start()) + 2, found[2], lines


def shell_commands(first_line, lines):
    prompted = any(line.startswith("$ ") for line in lines)
    commands = []
    for number, line in enumerate(lines, first_line):
        if commands and commands[-1].text.endswith("\\"):
            commands[-1].text += "\n" + line
        elif prompted and not line.startswith("$ "):
            commands[-1].shown.append(line)
        elif line.strip() and not line.startswith("#"):
            commands.append(Command(line.removeprefix("$ "), number))
    return commands


def commands_of(text):
    """In the order of the page. A block in a language that is not known here is an error."""
    commands = []
    for first_line, language, lines in blocks(text):
        if language in SHELLS or any(re.match(r"\$ |lockstep(-console)? [a-z-]", line) for line in lines):
            commands += shell_commands(first_line, lines)
        elif language == "python":
            commands.append(Command("\n".join(lines), first_line, language))
        elif language not in DATA:
            raise ValueError(f"Line {first_line}: tests/manual/pages.py does not know the language '{language}'.")
    return commands


def mentions_of(text):
    """The commands of Lockstep that stand in sentences and tables, which are often only a part of one."""
    prose = FENCE.sub(lambda block: "\n" * block[0].count("\n"), text)
    for span in re.finditer(r"`([^`]+)`", prose):
        if re.match(r"lockstep(-console)? ", span[1]):
            yield Command(" ".join(span[1].split()), prose.count("\n", 0, span.start()) + 1)


def matches(shown, output):
    """Whether the output has the lines that a page shows, in their order. `…` stands for anything."""
    # These depend on the moment or the computer, or on the model that stands in for the page's.
    unstable = re.compile(
        r"(?<=all-gather )[\d,]+|(?<=waited )\d+|\b[0-9a-f]{8,16}\b|(?<=^Columns )\S+(?=:)|(?<=^CPU: ).*"
    )
    remaining = iter(unstable.sub("#", " ".join(line.split())) for line in output.splitlines())
    for line in shown:
        wanted = unstable.sub("#", " ".join(line.split()))
        pattern = ".*".join(re.escape(part.strip()) for part in wanted.split("…"))
        if not any(re.fullmatch(pattern, candidate) for candidate in remaining):
            return False
    return True
