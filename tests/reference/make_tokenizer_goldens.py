"""Records the tokens of generated strings: by `tokenizers` for each pipeline, and by the originals for each folder.

Without arguments it writes the small set in tests/fixtures. docs/development.md describes a wider comparison.
"""

import argparse
import json
import random
from pathlib import Path
from typing import Any

from fixture_files import FIXTURES, write_json
from huggingface_hub import snapshot_download
from texts import PROMPTS
from tokenizer_folders import record_folders, write_vocabularies
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

Part = dict[str, Any]

WORDS = [word for prompt in PROMPTS[:-1] for word in prompt.split()]
SPACES = [" ", " ", " ", "  ", "    ", "\n", "\n\n", "\r\n", "\t", " \n ", *"\u00a0\u2003\u3000\u0085\u2028\u200b\x1c"]
ODDITIES = [
    *["'s", "'T", "'ll", "'RE", "’d", "1", "2024", "3.14159", "१२३", "½", "Ⅷ", "...", "--", "_", "?!", "aaaaaaa", "\0"],
    *["e\u0301", "a\u0323\u0307", "o\u0307\u0323", "\u1112\u1161\u11ab", "한글", "\u212b", "ﬁ", "ｆｕｌｌ", "ſ", "İ"],
    *["👩\u200d🚀", "🇳🇿", "❤\ufe0f", "\ufffd", "\ufeff", "▁", "▁▁x", "Ġ", "<0x41>", "ไก่", "שָׁלוֹם", "नमस्ते"],
    *["<s>", "</s>", "<s", "<|endoftext|>", "<|im_start|>", "<left>", "<right>", "<right>>", "solo", "two words"],
    *["<unk>", "<pad>", "[INST]", "[REF]", "<think>", "<tool>"],
]
SCRIPTS = [(0x20, 0x7E), (0xA0, 0x24F), (0x300, 0x52F), (0x5D0, 0x6FF), (0x900, 0x97F), (0x2000, 0x206F)]
SCRIPTS += [(0x3040, 0x30FF), (0x4E00, 0x9FA5), (0xAC00, 0xD7A3), (0x1F300, 0x1F64F)]


def generate_text(chance: random.Random) -> str:
    parts = []
    for _ in range(chance.randint(0, 12)):
        first, last = chance.choice(SCRIPTS)
        run = "".join(chr(chance.randint(first, last)) for _ in range(chance.randint(1, 3)))
        parts += chance.choices(
            [chance.choice(WORDS), chance.choice(SPACES), chance.choice(ODDITIES), run], [3, 4, 4, 1]
        )
    return "".join(parts)


def train(splitter: Any, texts: list[str], size: int, alphabet: list[str]) -> Part:
    """No text is cut into words here, so merges cross every boundary, and a wrong cut shows in the tokens."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = splitter
    limit = len(alphabet) or 120
    trainer = trainers.BpeTrainer(
        vocab_size=size, initial_alphabet=alphabet, limit_alphabet=limit, max_token_length=8, show_progress=False
    )
    tokenizer.train_from_iterator(texts, trainer)
    file: Part = json.loads(tokenizer.to_str())
    return file


def extend_vocabulary(file: Part, pieces: list[str]) -> None:
    vocabulary = file["model"]["vocab"]
    for piece in pieces:
        vocabulary.setdefault(piece, len(vocabulary))


def added_tokens(file: Part) -> list[Part]:
    plain = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    flags = {
        "<s>": {},
        "</s>": {},
        "<left>": {"lstrip": True},
        "<right>": {"rstrip": True},
        "<right>>": {"special": False},
        "solo": {"single_word": True, "special": False},
        "two words": {"normalized": True, "special": False},
    }
    extend_vocabulary(file, list(flags))
    return [{"id": file["model"]["vocab"][text], "content": text} | plain | own for text, own in flags.items()]


def make_bases() -> dict[str, Part]:
    chance = random.Random(1)
    texts = [generate_text(chance) for _ in range(1500)]
    byte_level = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    bases = {
        "bytes": train(byte_level, texts, 900, pre_tokenizers.ByteLevel.alphabet()),
        "characters": train(pre_tokenizers.Metaspace(split=False), texts, 600, []),
    }
    extend_vocabulary(bases["bytes"], ["aaaaaaa", "202", "'RE", "Ġlighthouse"])  # Only ignore_merges reaches some.
    extend_vocabulary(bases["characters"], ["<unk>", *(f"<0x{byte:02X}>" for byte in range(256))])
    bases["bytes"]["decoder"] = byte_level_step()
    bases["bytes"]["model"]["merges"] = [" ".join(pair) for pair in bases["bytes"]["model"]["merges"]]
    bases["characters"]["model"] |= {"unk_token": "<unk>", "fuse_unk": True, "byte_fallback": True}
    for file in bases.values():
        file["added_tokens"] = added_tokens(file)
    return bases


def byte_level_step(*, prefix: bool = False, regex: bool = True) -> Part:
    return {"type": "ByteLevel", "add_prefix_space": prefix, "trim_offsets": True, "use_regex": regex}


def metaspace(scheme: str, *, split: bool) -> Part:
    return {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": split}


def replace(old: str, new: str) -> Part:
    return {"type": "Replace", "pattern": {"String": old}, "content": new}


def then_bytes(step: Part, *, regex: bool = False) -> Part:
    return {"pre_tokenizer": {"type": "Sequence", "pretokenizers": [step, byte_level_step(regex=regex)]}}


def split(regex: str, behavior: str = "Isolated", *, invert: bool = False) -> Part:
    return then_bytes({"type": "Split", "pattern": {"Regex": regex}, "behavior": behavior, "invert": invert})


def surround(file: Part, layout: list[str]) -> Part:
    parts = [{"Sequence" if name == "A" else "SpecialToken": {"id": name, "type_id": 0}} for name in layout]
    special = {name: {"id": name, "ids": [file["model"]["vocab"][name]], "tokens": [name]} for name in ("<s>", "</s>")}
    template = {"type": "TemplateProcessing", "single": parts, "pair": parts, "special_tokens": special}
    return {"post_processor": {"type": "Sequence", "processors": [byte_level_step(), template]}}


def byte_level_variants(file: Part) -> dict[str, Part]:
    words = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    llama3 = split(words.replace("DIGITS", r"\p{N}{1,3}")) | {"model": {"ignore_merges": True}}
    return {
        "gpt2": {"pre_tokenizer": byte_level_step()},
        "prefix space": {"pre_tokenizer": byte_level_step(prefix=True)} | surround(file, ["<s>", "A", "</s>"]),
        "smollm": then_bytes({"type": "Digits", "individual_digits": True}, regex=True),
        "llama3": llama3 | surround(file, ["<s>", "A"]),
        "qwen": split(words.replace("DIGITS", r"\p{N}")) | {"normalizer": {"type": "NFC"}},
        "nfkc": then_bytes({"type": "Digits", "individual_digits": False}) | {"normalizer": {"type": "NFKC"}},
        "nfd": split(r"\S+", "Removed", invert=True) | {"normalizer": {"type": "NFD"}},
        "merged with previous": split(r"\s", "MergedWithPrevious"),
        "empty matches": split(r"\d*"),
    }


def character_variants(file: Part) -> dict[str, Part]:
    strip = {"type": "Strip", "content": " ", "start": 1, "stop": 0}
    decoders = [replace("▁", " "), {"type": "ByteFallback"}, {"type": "Fuse"}, strip]
    llama = surround(file, ["<s>", "A"]) | {"decoder": {"type": "Sequence", "decoders": decoders}}
    normalizer = {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"}, replace(" ", "▁")]}
    old_metaspace = {"type": "Metaspace", "replacement": "▁", "str_rep": "▁", "add_prefix_space": True}
    always = metaspace("always", split=True)
    return {
        "llama2": llama | {"normalizer": normalizer, "pre_tokenizer": None},
        "mistral": llama | {"pre_tokenizer": metaspace("first", split=False)},
        "old metaspace": llama | {"pre_tokenizer": old_metaspace},
        "fused unknowns": {"pre_tokenizer": always, "decoder": always, "model": {"byte_fallback": False}},
        "no decoder": {"model": {"byte_fallback": False, "fuse_unk": False}},
    }


def record(base: Part, changes: Part, texts: list[str]) -> list[list[Any]]:
    """For each text its tokens, and what they decode to if that is not the text."""
    tokenizer = Tokenizer.from_str(json.dumps(base | changes | {"model": base["model"] | changes.get("model", {})}))
    cases = []
    for text in texts:
        tokens = tokenizer.encode(text).ids
        decoded = tokenizer.decode(tokens, skip_special_tokens=False)
        cases.append([tokens] if decoded == text else [tokens, decoded])
    return cases


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--count", type=int, default=50, help="strings for each kind of tokenizer")
    parser.add_argument("--hub", action="append", default=[], help="also the tokenizer of this model")
    parser.add_argument("--sentencepiece", action="append", default=[], type=Path, help="also this tokenizer.model")
    parser.add_argument("--output", type=Path, default=FIXTURES / "reference/tokenizers.json")
    options = parser.parse_args()

    chance = random.Random(2)
    texts = ["", " ", "".join(ODDITIES), " ".join(ODDITIES)]
    texts += [generate_text(chance) for _ in range(options.count - len(texts))]
    bases = make_bases()
    variants = {"bytes": byte_level_variants(bases["bytes"]), "characters": character_variants(bases["characters"])}
    snapshots = {name: Path(snapshot_download(name, allow_patterns=["*.json", "merges.txt"])) for name in options.hub}
    for model, snapshot in snapshots.items():
        bases[model] = json.loads((snapshot / "tokenizer.json").read_text(encoding="utf-8"))
        variants[model] = {model: {}}
    recorded = [
        {"name": name, "base": base, "changes": changes, "cases": record(bases[base], changes, texts)}
        for base, of_base in variants.items()
        for name, changes in of_base.items()
    ]
    if options.output.is_relative_to(FIXTURES):
        write_vocabularies(bases["bytes"]["model"], [generate_text(chance) for _ in range(1500)])
    folders = record_folders(texts, snapshots, options.sentencepiece)
    write_json(options.output, {"bases": bases, "texts": texts, "variants": recorded, "folders": folders})


if __name__ == "__main__":
    main()
