"""Writes tiny GGUF models with the gguf package, and what transformers and tokenizers make of them.

Beside each model is NAME.json: a random sequence, the float32 log-probability of each of its tokens on the weights that
gguf.quants.dequantize gives, and a weighted sum of each of those tensors. tokenizers.json has one vocabulary, and the
ids that each family's original pipeline gives with it.

Usage: python tests/reference/make_gguf.py
"""

import json
import random
import shutil
from dataclasses import dataclass, field
from typing import Any

import gguf
import numpy as np
import torch
import transformers as tf
from fixture_files import FIXTURES, write_json
from make_families import token_logprobs
from make_fixtures import CHAT_TEMPLATE
from numpy.typing import NDArray
from sentencepiece.sentencepiece_model_pb2 import ModelProto
from texts import CORPUS, PROMPTS
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, trainers

FOLDER = FIXTURES / "gguf"
LENGTH = 150
Type = gguf.GGMLQuantizationType


@dataclass
class Fixture:
    config: Any
    outer: dict[str, str]  # The type of each matrix, by its name in the file.
    layers: dict[str, str]  # The same, with a type for each layer.
    keys: dict[str, Any] = field(default_factory=dict)  # Beyond the sizes, and without the architecture in front.
    files: int = 1


def sizes(hidden: int, heads: int, kv_heads: int, mlp: int, vocabulary: int = 203) -> dict[str, Any]:
    return {
        "hidden_size": hidden,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "intermediate_size": mlp,
        "vocab_size": vocabulary,
        "num_hidden_layers": 3,
        "max_position_embeddings": 512,
        "rms_norm_eps": 1e-5,
    }


def rope(**keys: Any) -> dict[str, Any]:
    return {"rope_theta": 5000.0} | keys


PIECES = ModelProto.FromString((FIXTURES / "vocabularies/tokenizer.model").read_bytes()).pieces
BYTE_LEVEL = json.loads((FIXTURES / "gpt2/tokenizer.json").read_text())
BYTE_LEVEL_SIZES = {"vocab_size": 503, "bos_token_id": 502, "eos_token_id": 502}

MODELS = {
    "llama": Fixture(
        tf.LlamaConfig(
            **sizes(256, 4, 2, 64),
            head_dim=8,
            tie_word_embeddings=True,
            rope_parameters=rope(
                rope_type="llama3",
                factor=8.0,
                low_freq_factor=1.0,
                high_freq_factor=4.0,
                original_max_position_embeddings=128,
            ),
        ),
        {"token_embd": "Q6_K"},
        {
            "attn_q": "Q4_K IQ4_XS Q5_K",
            "attn_k": "Q4_K Q6_K Q5_K",
            "attn_v": "Q6_K Q5_K Q5_K",
            "attn_output": "Q5_0 Q4_0 IQ4_NL",
            "ffn_gate": "Q4_K IQ4_XS Q4_K",
            "ffn_up": "Q4_K IQ4_XS Q5_K",
            "ffn_down": "Q4_0 MXFP4 Q4_1",
        },
        {"attention.key_length": 8, "attention.value_length": 8, "rope.dimension_count": 8},
    ),
    "granite": Fixture(
        tf.GraniteConfig(
            **sizes(32, 4, 2, 96, len(PIECES)),
            embedding_multiplier=3.3,
            attention_multiplier=0.21,
            residual_multiplier=0.71,
            logits_scaling=1.7,
            attention_bias=True,
            mlp_bias=True,
            rope_parameters=rope(rope_type="default"),
        ),
        {"token_embd": "Q4_1", "output": "Q5_1"},
        {
            "attn_q": "Q4_0 Q5_1 F32",
            "attn_k": "Q4_0 F16 BF16",
            "attn_v": "Q4_0 Q8_0 BF16",
            "attn_output": "Q4_1 Q5_0 Q8_0",
            "ffn_gate": "Q5_0 Q4_1 Q8_0",
            "ffn_up": "Q5_0 Q4_1 Q8_0",
            "ffn_down": "Q5_1 Q5_0 Q4_1",
        },
        {"embedding_scale": 3.3, "attention.scale": 0.21, "residual_scale": 0.71, "logit_scale": 1.7},
    ),
    "qwen2": Fixture(
        tf.Qwen2Config(
            **sizes(96, 4, 1, 32),
            rope_parameters=rope(rope_type="yarn", factor=4.0, original_max_position_embeddings=128, beta_fast=8.0),
        ),
        {"token_embd": "IQ4_NL", "output": "MXFP4"},
        {
            "attn_q": "MXFP4 IQ4_NL Q4_0",
            "attn_k": "MXFP4 IQ4_NL Q5_0",
            "attn_v": "MXFP4 IQ4_NL Q8_0",
            "attn_output": "IQ4_NL MXFP4 Q4_0",
            "ffn_gate": "MXFP4 IQ4_NL Q5_1",
            "ffn_up": "MXFP4 IQ4_NL Q5_1",
            "ffn_down": "IQ4_NL MXFP4 Q8_0",
        },
        {
            "rope.scaling.type": "yarn",
            "rope.scaling.factor": 4.0,
            "rope.scaling.original_context_length": 128,
            "rope.scaling.yarn_beta_fast": 8.0,
        },
        files=3,
    ),
    "qwen3": Fixture(
        tf.Qwen3Config(**sizes(32, 4, 2, 256), head_dim=12, rope_parameters=rope(rope_type="linear", factor=2.5)),
        {"token_embd": "BF16", "output": "Q8_0"},
        {
            "attn_q": "Q8_0 F16 Q4_0",
            "attn_k": "Q8_0 F16 Q4_0",
            "attn_v": "Q8_0 F16 Q4_0",
            "attn_output": "F16 BF16 F16",
            "ffn_gate": "Q4_0 Q4_0 Q4_0",
            "ffn_up": "Q4_0 Q4_0 Q4_0",
            "ffn_down": "Q4_K Q6_K IQ4_XS",
        },
        {"attention.key_length": 12, "rope.scaling.type": "linear", "rope.scaling.factor": 2.5},
    ),
    "gpt2": Fixture(
        tf.GPT2Config(n_embd=32, n_head=2, n_inner=96, n_layer=3, n_positions=512, **BYTE_LEVEL_SIZES),
        {"token_embd": "Q8_0", "position_embd": "F16"},
        {
            "attn_qkv": "Q8_0 F16 Q5_0",
            "attn_output": "F16 Q4_0 Q8_0",
            "ffn_up": "Q4_1 Q8_0 F16",
            "ffn_down": "Q5_1 BF16 Q4_0",
        },
    ),
}

# The gguf package cannot quantise to these. For each, the bytes of a block at which its float16 factors start, and
# their sizes relative to each other, such that random codes give weights around zero.
FACTORS = {
    Type.Q4_K: {0: 1.0, 2: 7.5},
    Type.Q5_K: {0: 1.0, 2: 15.5},
    Type.Q6_K: {208: 1.0},
    Type.IQ4_NL: {0: 1.0},
    Type.IQ4_XS: {0: 1.0},
}


def random_rows(generator: np.random.Generator, rows: int, inputs: int, kind: Type) -> NDArray[Any]:
    """As the file stores them. The weights keep the variance of their input."""
    spread = inputs**-0.5
    if kind not in FACTORS:
        return np.asarray(gguf.quantize(generator.normal(0, spread, (rows, inputs)).astype(np.float32), kind))
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = generator.integers(0, 256, (rows * inputs // weights, size), dtype=np.uint8)

    def set_factors(scale: float) -> None:
        for start, relative in FACTORS[kind].items():
            factors = scale * relative * generator.uniform(0.8, 1.2, (len(blocks), 1))
            blocks[:, start : start + 2] = factors.astype(np.float16).view(np.uint8)

    set_factors(1)
    set_factors(spread / gguf.dequantize(blocks, kind).std())
    return blocks.reshape(rows, -1)


def interleaved(rows: NDArray[Any], heads: int) -> NDArray[Any]:
    """The order in which llama.cpp keeps the rows of Llama's queries and keys."""
    return rows.reshape(heads, 2, len(rows) // heads // 2, -1).swapaxes(1, 2).reshape(rows.shape)


def add_sizes(writer: gguf.GGUFWriter, config: Any) -> None:
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_head_count(config.num_attention_heads)
    if config.model_type == "gpt2":
        writer.add_feed_forward_length(config.n_inner)
        writer.add_layer_norm_eps(config.layer_norm_epsilon)
        return
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])


def add_sentencepiece(writer: gguf.GGUFWriter) -> None:
    writer.add_tokenizer_model("llama")
    writer.add_tokenizer_pre("default")
    writer.add_token_list([piece.piece for piece in PIECES])
    writer.add_token_scores([piece.score for piece in PIECES])
    writer.add_token_types([piece.type for piece in PIECES])
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    writer.add_chat_template(CHAT_TEMPLATE)


def add_byte_level(writer: gguf.GGUFWriter) -> None:
    vocabulary = BYTE_LEVEL["model"]["vocab"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list([*sorted(vocabulary, key=vocabulary.get), "<|endoftext|>"])
    writer.add_token_types([gguf.TokenType.NORMAL] * len(vocabulary) + [gguf.TokenType.CONTROL])
    writer.add_token_merges([" ".join(pair) for pair in BYTE_LEVEL["model"]["merges"]])
    writer.add_bos_token_id(len(vocabulary))
    writer.add_eos_token_id(len(vocabulary))


def add_weights(writer: gguf.GGUFWriter, fixture: Fixture, model: Any) -> dict[str, float]:
    """Gives the file and the model the same random weights, and returns a weighted sum of each tensor."""
    config = fixture.config
    architecture = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == config.model_type)
    names = gguf.get_tensor_name_map(architecture, config.num_hidden_layers)
    generator = np.random.default_rng(0)
    sums = {}
    for name, parameter in model.named_parameters():
        stored_name = names.get_name(name, try_suffixes=(".weight", ".bias"))
        *layer, module, ending = stored_name.split(".")
        target = parameter.T if ".c_" in name and parameter.dim() == 2 else parameter
        if parameter.dim() == 1:
            kind, stored = Type.F32, generator.normal(ending == "weight", 0.15, len(target)).astype(np.float32)
        else:
            kind = Type[fixture.layers[module].split()[int(layer[1])] if layer else fixture.outer[module]]
            stored = random_rows(generator, target.shape[0], target.shape[1], kind)
        target.copy_(torch.from_numpy(gguf.dequantize(stored, kind)))
        values = (target if stored.dtype == np.uint8 and kind != Type.BF16 else parameter).double().flatten()
        sums[name] = float(values @ (torch.arange(len(values)) % 251 + 1).double())
        if config.model_type in ("llama", "granite") and module in ("attn_q", "attn_k"):
            stored = interleaved(
                stored, config.num_attention_heads if module == "attn_q" else config.num_key_value_heads
            )
        writer.add_tensor(stored_name, stored, raw_dtype=kind)
    return sums


def write_model(name: str, fixture: Fixture) -> None:
    config = fixture.config
    model = tf.AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval()
    is_split = fixture.files > 1
    tensors_per_file = -(-len(list(model.parameters())) // (fixture.files - 1)) if is_split else 0
    writer = gguf.GGUFWriter(
        FOLDER / f"{name}.gguf", config.model_type, split_max_tensors=tensors_per_file, small_first_shard=is_split
    )
    add_sizes(writer, config)
    for key, value in fixture.keys.items():
        add = {int: writer.add_uint32, float: writer.add_float32, str: writer.add_string}[type(value)]
        add(f"{config.model_type}.{key}", value)
    if name == "granite":
        add_sentencepiece(writer)
    elif name == "gpt2":
        add_byte_level(writer)
    else:
        writer.add_tokenizer_model("none")
    sums = add_weights(writer, fixture, model)
    if name == "llama":
        plain = config.rope_parameters["rope_theta"] ** -(torch.arange(0, config.head_dim, 2) / config.head_dim)
        writer.add_tensor("rope_freqs.weight", (plain / model.model.rotary_emb.inv_freq).numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()

    tokens = random.Random(1).choices(range(200), k=LENGTH)
    logprobs = [round(value, 6) for value in token_logprobs(model, tokens).tolist()]
    write_json(FOLDER / f"{name}.json", {"tokens": tokens, "logprobs": logprobs, "sums": sums})


CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
LEAD, BLANKS = r"[^\r\n\p{L}\p{N}]?", r"\s*[\r\n]+|\s+(?!\S)|\s+"
LLAMA_3 = [CONTRACTION, LEAD + r"\p{L}+", r"\p{N}{1,3}", r" ?[^\s\p{L}\p{N}]+[\r\n]*", BLANKS]
QWEN_2 = [CONTRACTION, LEAD + r"\p{L}+", r"\p{N}", r" ?[^\s\p{L}\p{N}]+[\r\n]*", BLANKS]
QWEN_35 = [CONTRACTION, LEAD + r"[\p{L}\p{M}]+", r"\p{N}", r" ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*", BLANKS]
CASED = [f"{LEAD}{UPPER}*{LOWER}+", f"{LEAD}{UPPER}+{LOWER}*"]
TEKKEN = [*CASED, r"\p{N}", r" ?[^\s\p{L}\p{N}]+[\r\n/]*", BLANKS]
GPT_4O = [*(f"{word}{CONTRACTION}?" for word in CASED), r"\p{N}{1,3}", r" ?[^\s\p{L}\p{N}]+[\r\n/]*", BLANKS]

# The alternatives of each family's pattern, where it is not GPT-2's.
WORDS = {
    "gpt-2": None,
    "smollm": None,
    "llama-bpe": LLAMA_3,
    "dbrx": LLAMA_3,
    "glm4": LLAMA_3,
    "qwen2": QWEN_2,
    "qwen35": QWEN_35,
    "tekken": TEKKEN,
    "gpt-4o": GPT_4O,
}
TEXTS = [
    "WE'RE at camelCaseName, it's 1234567 or  89;\n/usr/bin (x)\r\n\n  y",
    "cafe\u0301 नमस्ते दुनिया <|eot_id|> <think>whole</think>",
    *PROMPTS[4:8],
]


def write_tokenizers() -> None:
    """The merges are learnt across words, and one token has no merge, so that every difference in a pipeline shows."""
    learner = Tokenizer(models.BPE())
    learner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=600, initial_alphabet=alphabet, show_progress=False)
    learner.train_from_iterator([*CORPUS[1:], *TEXTS[:2] * 3], trainer)
    learnt = json.loads(learner.to_str())["model"]
    vocabulary = learnt["vocab"] | {"Ġsurvey": len(learnt["vocab"])}
    merges = [tuple(pair) for pair in learnt["merges"]]

    ids = {}
    for name, word in WORDS.items():
        whole_words = name in ("llama-bpe", "glm4", "tekken", "gpt-4o")
        tokenizer = Tokenizer(models.BPE(vocabulary, merges, ignore_merges=whole_words))
        steps = [pre_tokenizers.Split(Regex("|".join(word)), "isolated")] if word else []
        steps += [pre_tokenizers.Digits(individual_digits=True)] if name == "smollm" else []
        steps += [pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=not word)]
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
        if name.startswith("qwen"):
            tokenizer.normalizer = normalizers.NFC()
        tokenizer.add_special_tokens(["<|eot_id|>"])
        tokenizer.add_tokens(["<think>"])
        ids[name] = [tokenizer.encode(text).ids for text in TEXTS]
    tokens = [*sorted(vocabulary, key=vocabulary.get), "<|eot_id|>", "<think>"]
    write_json(
        FOLDER / "tokenizers.json",
        {"tokens": tokens, "merges": [" ".join(pair) for pair in merges], "texts": TEXTS, "ids": ids},
    )


def main() -> None:
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    for name, fixture in MODELS.items():
        write_model(name, fixture)
    write_tokenizers()


if __name__ == "__main__":
    main()
