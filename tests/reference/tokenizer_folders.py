"""Model folders in the styles that the families ship, and what transformers or SentencePiece makes of them."""

import io
import json
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import sentencepiece
from fixture_files import FIXTURES, write_json
from sentencepiece.sentencepiece_model_pb2 import ModelProto
from transformers import AutoTokenizer

Part = dict[str, Any]
Encoder = Callable[[str], list[int]]

VOCABULARIES = Path("vocabularies")  # Within the fixtures.


def write_vocabularies(model: Part, texts: list[str]) -> None:
    folder = FIXTURES / VOCABULARIES
    folder.mkdir(exist_ok=True)
    write_json(folder / "vocab.json", model["vocab"])
    (folder / "merges.txt").write_text("\n".join(["#version: 0.2", *model["merges"], ""]), encoding="utf-8")
    trained = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(  # With Llama's options.
        sentence_iterator=("".join(each for each in text if " " <= each < "\u0250") for text in texts),
        model_writer=trained,
        model_type="bpe",
        vocab_size=800,
        character_coverage=0.98,
        byte_fallback=True,
        split_digits=True,
        allow_whitespace_only_pieces=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        control_symbols=["[INST]"],
        user_defined_symbols=["[REF]"],
        minloglevel=2,
    )
    (folder / "tokenizer.model").write_bytes(trained.getvalue())


def token(content: str, **flags: Any) -> Part:
    return {"content": content, "lstrip": False, "rstrip": False, "single_word": False, "normalized": False} | flags


def listed(first_id: int, tokens: list[Part]) -> Part:
    return {"added_tokens_decoder": {str(first_id + index): each for index, each in enumerate(tokens)}}


def style(model_type: str, settings: Part | None = None, **others: Part) -> Part:
    """The small files of a folder, by name."""
    files = {"config": {"model_type": model_type}, "tokenizer_config": settings} | others
    return {f"{name}.json": content for name, content in files.items() if content is not None}


def byte_level_styles(vocabulary: Part) -> dict[str, Part]:
    size = len(vocabulary)
    end = token("</s>", normalized=True)
    opt = {"bos_token": end, "eos_token": end, "unk_token": end, "pad_token": token("<pad>", normalized=True)}
    typed = {name: each | {"__type": "AddedToken"} for name, each in opt.items()}
    chat = [token(text, special=True) for text in ("<|endoftext|>", "<|im_start|>") if text not in vocabulary]
    qwen = listed(size, [*chat, token("<think>", special=False), token("<tool>", special=False, rstrip=True)])
    qwen |= {"tokenizer_class": "Qwen2Tokenizer", "bos_token": None, "unk_token": None, "add_bos_token": False}
    return {
        "gpt2": style("gpt2"),
        "gpt-j": style("gptj", {"add_prefix_space": True}, added_tokens={"<tool>": size, "<think>": size + 1}),
        "opt": style("opt", typed | {"add_bos_token": True}, special_tokens_map=opt),
        "qwen2": style("qwen2", qwen | {"additional_special_tokens": ["<|im_start|>"]}),
        "qwen3": style("qwen3", special_tokens_map={"additional_special_tokens": ["<|im_start|>"]}),
    }


def sentencepiece_styles(size: int) -> dict[str, Part]:
    llama = {"tokenizer_class": "LlamaTokenizer", "add_bos_token": True}
    names = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"}
    early = {name: token(text, normalized=True) for name, text in names.items()}
    tuned = listed(0, [token(text, special=True) for text in names.values()])
    tuned["added_tokens_decoder"] |= {str(size): token("<|im_start|>", special=True, rstrip=True)}
    tuned["added_tokens_decoder"] |= {str(size + 1): token("<think>", special=False, normalized=True)}
    return {
        "llama 1": style("llama", llama, special_tokens_map=early, added_tokens={"<pad>": size}),
        "llama 2": style("llama", llama | names | {"legacy": False}),
        "llama, legacy": style("llama", llama | tuned | {"legacy": True, "add_eos_token": True}),
        "llama, no prefix": style("llama", llama | {"add_prefix_space": False, "add_bos_token": False}),
        "mistral, legacy": style("mistral", llama | names | tuned | {"legacy": True}),
        "mistral": style("mistral", llama | names | tuned | {"legacy": False}),
    }


def record(name: str, links: dict[str, Path], files: Part, texts: list[str], encode: Encoder | None = None) -> Part:
    """For each text its tokens, and what they decode to without the special ones if that is not the text."""
    with tempfile.TemporaryDirectory() as folder:
        for file, target in links.items():
            Path(folder, file).symlink_to(FIXTURES / target)
        for file, content in files.items():
            write_json(Path(folder, file), content)
        tokenizer = AutoTokenizer.from_pretrained(folder)
    cases = []
    for text in texts:
        tokens = (encode or tokenizer.encode)(text)
        decoded = tokenizer.decode(tokens, skip_special_tokens=True)
        cases.append([tokens] if decoded == text else [tokens, decoded])
    return {"name": name, "links": {file: str(path) for file, path in links.items()}, "files": files, "cases": cases}


def sentencepiece_encoder(model: Path, files: Part) -> Encoder:
    """SentencePiece itself, on each stretch between the tokens that it leaves to its caller."""
    settings = files["tokenizer_config.json"]
    proto = ModelProto.FromString(model.read_bytes())
    special = (ModelProto.SentencePiece.CONTROL, ModelProto.SentencePiece.UNKNOWN)
    added = {each.piece: index for index, each in enumerate(proto.pieces) if each.type in special}
    added |= files.get("added_tokens.json", {})
    listing = settings.get("added_tokens_decoder", {})
    added |= {each["content"]: int(index) for index, each in listing.items()}
    stripping = {each["content"] for each in listing.values() if each["rstrip"]}
    cuts = re.compile("({})".format("|".join(map(re.escape, sorted(added, key=len, reverse=True)))))
    with_prefix = sentencepiece.SentencePieceProcessor(model_proto=proto.SerializeToString())
    proto.normalizer_spec.add_dummy_prefix = False
    bare = sentencepiece.SentencePieceProcessor(model_proto=proto.SerializeToString())
    first = with_prefix if settings.get("add_prefix_space", True) else bare
    later = first if settings.get("legacy", True) else bare

    def encode(text: str) -> list[int]:
        opening, *rest = cuts.split(text)
        tokens = [bare.bos_id()] * settings["add_bos_token"] + first.encode(opening)
        for name, stretch in zip(rest[::2], rest[1::2], strict=True):
            kept = re.sub(r"^[^\S\x1c-\x1f]+", "", stretch) if name in stripping else stretch
            tokens += [added[name], *later.encode(kept)]
        return list(tokens + [bare.eos_id()] * settings.get("add_eos_token", False))

    return encode


def record_sentencepiece(model: Path, texts: list[str]) -> list[Part]:
    styles = sentencepiece_styles(len(sentencepiece.SentencePieceProcessor(str(FIXTURES / model))))
    return [
        record(name, {"tokenizer.model": model}, files, texts, sentencepiece_encoder(FIXTURES / model, files))
        for name, files in styles.items()
    ]


def record_folders(texts: list[str], snapshots: dict[str, Path], models: list[Path]) -> list[Part]:
    folders = []
    for source in [VOCABULARIES, *snapshots.values()]:
        vocabulary = json.loads((FIXTURES / source / "vocab.json").read_text(encoding="utf-8"))
        links = {file: source / file for file in ("vocab.json", "merges.txt")}
        folders += [record(name, links, files, texts) for name, files in byte_level_styles(vocabulary).items()]
    for model in [VOCABULARIES / "tokenizer.model", *(path.resolve() for path in models)]:
        folders += record_sentencepiece(model, texts)
    # As in Qwen 3, the settings list tokens that tokenizer.json lacks.
    later = listed(503, [token("<think>", special=False), token("<tool>", special=True, lstrip=True)])
    later |= {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|im_start|>", "add_bos_token": True}
    links = {"tokenizer.json": Path("gpt2/tokenizer.json")}
    return [*folders, record("later tokens", links, style("llama", later), texts)]
