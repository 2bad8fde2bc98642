"""Writes the tiny checkpoints in tests/fixtures, and transformers' greedy continuations for them and two real models.

Usage: python tests/reference/make_fixtures.py [tiny] [hub]
"""

import json
import sys
from pathlib import Path
from typing import Any

import torch
from fixture_files import FIXTURES, write_json
from huggingface_hub import hf_hub_download
from texts import CORPUS, PROMPTS, STORY
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers
from transformers import AutoModelForCausalLM, AutoTokenizer, GPT2Config, LlamaConfig

NEW_TOKENS = 32
HUB_MODELS = {"gpt2": "openai-community/gpt2", "smollm2-135m-instruct": "HuggingFaceTB/SmolLM2-135M-Instruct"}

CHAT_TEMPLATE = """\
{{- bos_token }}
{%- for message in messages %}
    {%- if message.role not in ['system', 'user', 'assistant'] %}
        {{- raise_exception('Unknown role: ' + message.role) }}
    {%- endif %}
    {{- '<|' + message.role + '|>\\n' + message.content | trim + eos_token }}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '<|assistant|>\\n' }}
{%- endif %}
"""


def byte_level_tokenizer() -> Tokenizer:
    """GPT-2's pipeline, with 503 tokens."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.post_processor = processors.ByteLevel(trim_offsets=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=502, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(CORPUS, trainer)
    tokenizer.add_special_tokens(["<|endoftext|>"])
    return tokenizer


def byte_fallback_tokenizer() -> Tokenizer:
    """Llama 2's pipeline, with 499 tokens."""
    learner = Tokenizer(models.BPE())
    learner.pre_tokenizer = pre_tokenizers.Metaspace()
    english = [text.replace("\n", " ") for text in CORPUS if text.isascii()]
    learner.train_from_iterator(english, trainers.BpeTrainer(vocab_size=237, show_progress=False))
    learnt = json.loads(learner.to_str())["model"]

    pieces = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *learnt["vocab"]]
    vocabulary = {piece: index for index, piece in enumerate(pieces)}
    merges = [tuple(pair) for pair in learnt["merges"]]
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.add_special_tokens(["<unk>", "<s>", "</s>", "<|system|>", "<|user|>", "<|assistant|>"])
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    )
    return tokenizer


def random_model(config: Any, seed: int) -> Any:
    """Every bias and norm weight matters, and the layers outweigh the embedding, so output depends on the context."""
    torch.manual_seed(seed)
    model = AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval()
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            parameter.normal_(0, 0.05)
        elif parameter.dim() == 1:
            parameter.normal_(1, 0.2)
        elif "wpe" in name:
            parameter.normal_(0, 1.5)  # With less, a tied head repeats one token.
        elif any(part in name for part in ("wte", "embed_tokens", "lm_head")):
            parameter.normal_(0, 0.35)
        else:
            parameter.normal_(0, 0.16)
    return model


def continue_greedily(model: Any, tokenizer: Tokenizer, prompt: str) -> dict[str, Any]:
    """Plain argmax, past any end token. `margin` is the smallest lead of a chosen token over the runner-up."""
    prompt_tokens = tokenizer.encode(prompt).ids
    tokens, logprobs, margins = [], [], []
    cache, fresh = None, prompt_tokens
    for _ in range(NEW_TOKENS):
        output = model(torch.tensor([fresh]), past_key_values=cache, use_cache=True, logits_to_keep=1)
        best = output.logits[0, -1].log_softmax(-1).topk(2)
        tokens.append(int(best.indices[0]))
        logprobs.append(round(float(best.values[0]), 6))
        margins.append(float(best.values[0] - best.values[1]))
        cache, fresh = output.past_key_values, tokens[-1:]
    case = {"prompt": prompt, "prompt_tokens": prompt_tokens, "tokens": tokens, "logprobs": logprobs}
    return case | {"margin": round(min(margins), 6)}


def prompt_of_length(tokenizer: Tokenizer, length: int) -> str:
    """The longest start of the story that has `length` tokens. With BOS, one token is the empty prompt."""
    return next(STORY[:end] for end in range(len(STORY), -1, -1) if len(tokenizer.encode(STORY[:end]).ids) == length)


def write_tiny(name: str, model: Any, tokenizer: Tokenizer, special_tokens: dict[str, str]) -> None:
    folder = FIXTURES / name
    model.save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    write_json(folder / "tokenizer_config.json", {"tokenizer_class": "PreTrainedTokenizerFast", **special_tokens})
    prompts = [prompt_of_length(tokenizer, length) for length in (1, 7, 41, 301)]
    write_json(folder / "reference.json", {"cases": [continue_greedily(model, tokenizer, text) for text in prompts]})


def write_tiny_gpt2() -> None:
    tokenizer = byte_level_tokenizer()
    end = tokenizer.token_to_id("<|endoftext|>")
    sizes = {"n_embd": 72, "n_head": 3, "n_inner": 136, "n_layer": 4, "n_positions": 512}
    config = GPT2Config(vocab_size=tokenizer.get_vocab_size(), bos_token_id=end, eos_token_id=end, **sizes)
    write_tiny("gpt2", random_model(config, 1), tokenizer, {"bos_token": "<|endoftext|>", "eos_token": "<|endoftext|>"})


def write_tiny_llama() -> None:
    tokenizer = byte_fallback_tokenizer()
    config = LlamaConfig(
        vocab_size=tokenizer.get_vocab_size(),
        hidden_size=72,
        intermediate_size=136,
        num_hidden_layers=4,
        num_attention_heads=6,
        num_key_value_heads=2,
        head_dim=24,
        max_position_embeddings=512,
        attention_bias=True,
        mlp_bias=True,
        rms_norm_eps=1e-5,
        tie_word_embeddings=False,
        # Of the 12 frequencies some are kept, some blended and some divided.
        rope_parameters={
            "rope_type": "llama3",
            "rope_theta": 5000.0,
            "factor": 8.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 128,
        },
    )
    special_tokens = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
    write_tiny("llama", random_model(config, 2), tokenizer, special_tokens)
    (FIXTURES / "llama/chat_template.jinja").write_text(CHAT_TEMPLATE, encoding="utf-8")


def write_hub_reference(name: str, repository: str) -> None:
    tokenizer_file = Path(hf_hub_download(repository, "tokenizer.json"))
    tokenizer = Tokenizer.from_file(str(tokenizer_file))
    # transformers rebuilds some pipelines from their class, so it may differ from the file. It must not on these.
    rebuilt = AutoTokenizer.from_pretrained(repository)
    for prompt in PROMPTS:
        if rebuilt.encode(prompt) != tokenizer.encode(prompt).ids:
            sys.exit(f"transformers and tokenizer.json of {repository} disagree on {prompt!r}")
    model = AutoModelForCausalLM.from_pretrained(repository, dtype=torch.float32).eval()
    cases = [continue_greedily(model, tokenizer, prompt) for prompt in PROMPTS]
    reference = {"model": repository, "revision": tokenizer_file.parent.name, "cases": cases}
    write_json(FIXTURES / "reference" / f"{name}.json", reference)


def main() -> None:
    parts = sys.argv[1:] or ["tiny", "hub"]
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    if "tiny" in parts:
        write_tiny_gpt2()
        write_tiny_llama()
    if "hub" in parts:
        for name, repository in HUB_MODELS.items():
            write_hub_reference(name, repository)


if __name__ == "__main__":
    main()
