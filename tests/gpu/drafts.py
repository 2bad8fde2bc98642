"""Draft layers and draft models: the bits that they leave alone, and what they cost."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import speed
from programs import as_prompts

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"
SPLITS = ((), ("--ranks", 2), ("--ranks", 2, "--stages", 2))


def check_drafts(programs, _):
    check_bits(programs)
    check_cost(programs)


def check_bits(programs):
    model = FIXTURES / "qwen3.5-moe"
    request = ("--random-weights", "--dtype", "bfloat16", "--max-new-tokens", 64, "--ignore-eos")
    # At this temperature the random draws decide, so that even a random layer is sometimes right.
    sampling = ("--temperature", 50, "--seed", 7, *as_prompts([range(150), [5]]))
    kinds = (("--draft", "mtp"), ("--draft-model", FIXTURES / "qwen3.5"), ("--draft-model", model))
    cases = [("--draft", "none"), *((*kind, "--draft-tokens", 3, *split) for kind in kinds for split in SPLITS)]
    with ThreadPoolExecutor(5) as pool:
        plain, *drafted = pool.map(lambda case: programs.lines("generate", model, *request, *sampling, *case), cases)
    for case, lines in zip(cases[1:], drafted, strict=True):
        is_same = [line["logits_digest"] for line in lines] == [line["logits_digest"] for line in plain]
        accepted, proposed = (sum(line[key] for line in lines) for key in ("accepted_tokens", "drafted_tokens"))
        # A model that drafts for itself computes its own bits.
        hits = accepted == proposed > 0 if model in case else accepted > 0
        name = " ".join(word.name if isinstance(word, Path) else str(word) for word in case)
        programs.expect(is_same and hits, f"{name}: the plain digests: {is_same}; {accepted} of {proposed} accepted")

    pattern = "--gtest_filter=Drafters/DraftLayer.*"
    source = {"LOCKSTEP_TEST_DEVICE": "cuda", "LOCKSTEP_TEST_SOURCE": str(FIXTURES.parents[1])}
    done = programs.run(programs.build / "tests/test_runtime", "--gtest_brief=1", pattern, **source)
    programs.expect(done.returncode == 0, f"draft layers against their reference: {done.stdout[-1500:].strip()}")


def check_cost(programs):
    """Random weights guess wrong, which costs as much as to guess right."""

    def seconds_and_drafts(*options):
        result = speed.bench(programs, "qwen3.5-27b", "--new-tokens", 128, "--repeats", 1, "--context", 4096, *options)
        steps = result["new_tokens"] - 1 - result["accepted_tokens"]
        return result["tokens_per_step"] / speed.rate(result), result["drafted_tokens"] / steps

    plain, _ = seconds_and_drafts("--draft", "none")
    three, drafted = seconds_and_drafts("--draft", "mtp", "--draft-tokens", 3)
    figures = f"{three * 1e3:.2f} ms, {three / plain:.3f} times a plain one of {plain * 1e3:.2f} ms"
    programs.expect(three <= 1.25 * plain and drafted > 2.9, f"qwen3.5-27b, a step with three drafts: {figures}")
    missing, drafted = seconds_and_drafts("--draft", "mtp")
    figures = f"{missing / plain:.3f} times a plain one, with {drafted:.2f} drafts a step"
    programs.expect(missing <= 1.03 * plain, f"qwen3.5-27b, a step where guesses miss: {figures}")
