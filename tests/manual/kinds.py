"""Which of the manual's commands are run, and why each of the others is not. There is no default."""

import re

RUN = "is run"
GPU = "needs a GPU"
INSTALLS = "installs packages, or needs one that the tests do not install"
BUILD = "is the build itself, or its tests and linters"
SOAK = "is a soak, a benchmark or a fuzzer"
FOREIGN = "belongs to another product"

# The first pattern that matches the start of a simple command decides. A command is run if all its parts are.
KINDS = [
    (r"lockstep .*--device cuda|tests/gpu/", GPU),
    (r"lockstep |(printf|echo|mkdir|curl|export|cat) ", RUN),
    (
        r"(sudo )?(apt|apt-get|dpkg) |tar -xzf build/packages/|packaging/(setup|add-cuda)\.sh|python tests/reference/make_",
        INSTALLS,
    ),
    (r"packaging/(run|package)\.sh|cmake |\.ci/|clang-tidy-22 ", BUILD),
    (r"tests/(serving/|sanitizers/)?run\.sh|tests/package/|build/\w+/tests/test_", BUILD),
    (r"build/\w+/tests/(perplexity|bench|soak|growth)|tests/(benchmarks|fuzz)/", SOAK),
    (r"deepspeed ", FOREIGN),
]


def kind_of(command):
    """None for a command that nobody has classified."""
    if command.language == "python":
        return RUN
    if "compute-sanitizer" in command.text:
        return GPU
    kinds = [
        next((kind for pattern, kind in KINDS if re.match(pattern, " ".join(words) + " ")), None)
        for words in command.parts()
    ]
    return None if None in kinds else next((kind for kind in kinds if kind != RUN), RUN)
