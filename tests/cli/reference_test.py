"""The man pages and completions, against `--help` and in the shells.

Usage: reference_test.py PATH_OF_LOCKSTEP SHARE_FOLDER
"""

import re
import shutil
import subprocess
import sys
import unittest
from pathlib import Path

LOCKSTEP, SHARE = sys.argv[1], Path(sys.argv[2])
MANUAL = Path(__file__).resolve().parents[2] / "docs"

# What Readline does before it calls the function. `compopt` works only there, so it says what it was asked for.
BASH = r"""
source "$0"
compopt() { echo "<$2>"; }
COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
"_${1//-/_}" "$1" "${COMP_WORDS[-1]#=}" "${COMP_WORDS[-2]}"
printf '%s\n' "${COMPREPLY[@]}"
"""


def output(*words):
    done = subprocess.run(words, capture_output=True, encoding="utf-8", check=True, cwd=MANUAL.parent)
    assert not done.stderr, done.stderr
    return done.stdout


def options_of(command):
    return set(re.findall(r"^  (--[a-z-]+)", output(LOCKSTEP, command, "--help"), re.MULTILINE))


def in_bash(*words):
    return set(output("bash", "-uc", BASH, SHARE / "bash-completion/completions" / words[0], *words).split())


def in_fish(line):
    script = SHARE / "fish/vendor_completions.d/lockstep.fish"
    lines = output("fish", "--no-config", "-c", "source $argv[1]; complete -C $argv[2]", script, line).splitlines()
    return {each.split("\t")[0] for each in lines}


COMMANDS = set(re.findall(r"^  ([a-z]+)  ", output(LOCKSTEP, "--help"), re.MULTILINE))


class Reference(unittest.TestCase):
    def test_every_command_and_option_is_in_the_man_page_the_manual_and_bash(self):
        page = (SHARE / "man/man1/lockstep.1").read_text().replace("\\-", "-")
        manual = "".join(file.read_text(encoding="utf-8") for file in MANUAL.glob("*.md"))
        self.assertLess({"generate", "doctor"}, COMMANDS)
        self.assertEqual(in_bash("lockstep", ""), COMMANDS)
        for command in COMMANDS:
            self.assertIn(f'.SS "{command}', page)
            options = options_of(command)
            self.assertEqual(in_bash("lockstep", command, "--"), options)
            for option in options - {"--help"}:
                self.assertTrue(f".TP\n\\fB{option}\\fR" in page, option)
                self.assertTrue(re.search(option + "(?![a-z-])", manual), option)

    def test_bash_completes_values(self):
        for words, expected in (
            (["plan", "--device", "c"], {"cpu", "cuda"}),
            (["plan", "--dtype", "=", "b"], {"bfloat16"}),
            (["plan", "--draft", "="], {"auto", "none", "lookup", "mtp"}),
            (["plan", "--hostfile", "hosts", "--ssh_config", ""], {"<default>"}),
            (["plan", "--model", ""], {"<dirnames>"}),
            (["plan", "--ranks", ""], set()),
            (["plan", "--json", "--rec"], {"--recover", "--reconnect-grace"}),
            (["explain", "--json", ""], {"<default>"}),
            (["unknown", ""], set()),
        ):
            self.assertEqual(in_bash("lockstep", *words), expected, words)
        self.assertEqual(in_bash("lockstep-console", "--la"), {"--launch"})

    @unittest.skipUnless(shutil.which("fish"), "fish is not installed")
    def test_fish(self):
        self.assertEqual(in_fish("lockstep "), COMMANDS)
        self.assertEqual(in_fish("lockstep jobs --hostfile hosts --"), options_of("jobs"))
        self.assertEqual(in_fish("lockstep plan --device c"), {"cpu", "cuda"})
        self.assertEqual(in_fish("lockstep explain docs/verd"), {"docs/verdicts.md"})

    @unittest.skipUnless(shutil.which("zsh"), "zsh is not installed")
    def test_zsh_reads_its_scripts(self):
        for program in ("lockstep", "lockstep-console"):
            self.assertEqual(output("zsh", "-n", SHARE / f"zsh/vendor-completions/_{program}"), "")

    @unittest.skipUnless(shutil.which("groff"), "groff is not installed")
    def test_the_pages_are_set_without_warnings(self):
        for program in ("lockstep", "lockstep-console"):
            page = output("groff", "-man", "-ww", "-Tascii", "-P-cbou", SHARE / f"man/man1/{program}.1")
            self.assertIn("--stall-grace SECONDS", page)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1], verbosity=2)
