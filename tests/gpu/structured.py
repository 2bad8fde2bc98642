"""Structured output and the scores of prompts: their bits on any split, and what they cost."""

import collections
import json
import re
import shutil
from pathlib import Path

import checkpoints
import transformers
from programs import as_prompts
from speed import bench, rate
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

# With random weights an answer would never leave a free string, so every value here is short.
ITEM = {
    "name": {"type": "string", "maxLength": 24},
    "kind": {"enum": ["book", "tool", "plant"]},
    "count": {"type": "integer", "minimum": 0, "maximum": 999},
    "in_stock": {"type": "boolean"},
    "tags": {"type": "array", "items": {"type": "string", "maxLength": 12}, "maxItems": 3},
}
ENDLESS = {"type": "array", "items": {"type": "object", "properties": ITEM, "required": list(ITEM)}, "minItems": 100}


def write_tokenizer(folder, size):
    """Every byte, and the commonest words and signs of transformers' source. It has no merges, so it only decodes well."""
    stage = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    pieces = collections.Counter()
    for file in sorted(Path(transformers.__file__).parent.rglob("*.py")):
        pieces.update(re.findall(r" ?[A-Za-z_]{1,16}|\d{1,3}| ?[^\sA-Za-z\d]{1,4}\n?|\s{1,32}", file.read_text()))
    words = (stage.pre_tokenize_str(piece)[0][0] for piece, _ in pieces.most_common())
    specials = ["<unk>", "<s>", "</s>"]
    tokens = list(dict.fromkeys([*specials, *sorted(stage.alphabet()), *words]))
    tokens += [f"Ġword{number}" for number in range(size - len(tokens))]
    tokenizer = Tokenizer(models.BPE({token: number for number, token in enumerate(tokens[:size])}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = stage, decoders.ByteLevel()
    tokenizer.add_special_tokens(specials)
    tokenizer.save(str(folder / "tokenizer.json"))


def check_structured(programs, _):
    model = shutil.copytree(programs.scratch / "llama-8b", programs.scratch / "llama-8b-words")
    write_tokenizer(model, checkpoints.LLAMA_3["vocab_size"])
    schema = programs.scratch / "schema.json"
    schema.write_text(json.dumps(ENDLESS))

    job = ("--random-weights", "--json-schema", schema, "--max-new-tokens", 48, "--temperature", 1, "--seed", 7)
    prompts = checkpoints.prompts(range(1, 21))
    cases = [(prompts[:1], ()), (prompts, ("--draft", "lookup")), (prompts[:3], ("--ranks", 2, "--kv-tokens", 8192))]
    lines = [programs.lines("generate", model, *job, *as_prompts(some), *split)[0] for some, split in cases]
    digests = {line["logits_digest"] for line in lines}
    programs.expect(len(digests) == 1, f"a schema alone, among 20 and on 2 ranks: {digests}, {lines[0]['text']!r}")

    for sampling in ((), ("--temperature", 1)):
        options = ("--batch", 64, *sampling)
        plain, held = (rate(bench(programs, model.name, *options, *more)) for more in ((), ("--json-schema", schema)))
        programs.expect(
            held >= 0.95 * plain, f"batch 64 {sampling}: {held:.0f} tok/s with a schema, {plain:.0f} without"
        )


def check_scores(programs, _):
    """The scores of a text that was decoded are those that decoding gave."""
    model = (programs.scratch / "llama-1b", "--random-weights")
    (decoded,) = programs.lines("generate", *model, "--prompt-ids", 5, "--temperature", 1, "--ignore-eos")
    scoring = ("--prompt-logprobs", "--max-new-tokens", 0, *as_prompts([[5, *decoded["tokens"]]] * 2))
    for split in ((), ("--max-sequences", 7), ("--ranks", 3, "--stages", 2)):
        found = [line["prompt_logprobs"][1:] for line in programs.lines("generate", *model, *scoring, *split)]
        programs.expect(found == [decoded["logprobs"]] * 2, f"scores of {len(found[0])} tokens {split}")
