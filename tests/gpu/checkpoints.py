"""Checkpoints that transformers writes for the GPU checks, and its own answers for them."""

import functools
import json
import math
import random

import torch
import transformers

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()

VOCABULARY = 5003

# Sizes that no tile divides. Llama's MLP is long enough to be cut into two segments.
CONFIGS = {
    "gpt2": transformers.GPT2Config(
        n_embd=320, n_head=5, n_layer=3, n_inner=1000, vocab_size=VOCABULARY, bos_token_id=1, eos_token_id=2
    ),
    "llama": transformers.LlamaConfig(
        hidden_size=520,
        num_attention_heads=8,
        num_key_value_heads=2,
        head_dim=128,
        num_hidden_layers=3,
        intermediate_size=8200,
        vocab_size=VOCABULARY,
        max_position_embeddings=1024,
        attention_bias=True,
        mlp_bias=True,
    ),
}

LLAMA_3 = {"num_key_value_heads": 8, "vocab_size": 128256, "max_position_embeddings": 131072, "dtype": "bfloat16"}

# The sizes of public models, for runs with random weights.
FULL_SIZE = {
    "llama-8b": transformers.LlamaConfig(hidden_size=4096, intermediate_size=14336, num_hidden_layers=32, **LLAMA_3),
    "llama-1b": transformers.LlamaConfig(
        hidden_size=2048, intermediate_size=8192, num_hidden_layers=16, tie_word_embeddings=True, **LLAMA_3
    ),
    "gpt-j-6b": transformers.GPTJConfig(dtype="float16"),
    "qwen-32b": transformers.Qwen2Config(
        hidden_size=5120,
        intermediate_size=27648,
        num_hidden_layers=64,
        num_attention_heads=40,
        num_key_value_heads=8,
        vocab_size=152064,
        dtype="bfloat16",
    ),
}


def prompts(lengths):
    generator = random.Random(1)
    return [[generator.randrange(VOCABULARY) for _ in range(length)] for length in lengths]


def write(family, folder):
    """Every value is a bfloat16, so all types start from the same weights. No bias is 0 and no norm weight is 1."""
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(CONFIGS[family])
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if parameter.dim() == 1:
                parameter.normal_(0 if name.endswith("bias") else 1, 0.1)
            else:
                parameter.normal_(0, parameter.shape[0 if ".c_" in name else 1] ** -0.5)
            parameter.copy_(parameter.bfloat16())
    model.save_pretrained(folder)


def awq_tensors(outputs, inputs):
    groups = inputs // 128
    return {
        "qweight": ("I32", inputs, outputs // 8),
        "qzeros": ("I32", groups, outputs // 8),
        "scales": ("F16", groups, outputs),
    }


def fp8_tensors(outputs, inputs):
    return {"weight": ("F8_E4M3", outputs, inputs), "weight_scale_inv": ("F32", outputs // 128, inputs // 128)}


def nvfp4_tensors(outputs, inputs):
    return {
        "weight": ("U8", outputs, inputs // 2),
        "weight_scale": ("F8_E4M3", outputs, inputs // 16),
        "weight_scale_2": ("F32", 1),
    }


# Each method's quantization_config, and the tensors of one of its matrices.
PACKINGS = {
    "AWQ": ({"quant_method": "awq", "bits": 4, "group_size": 128, "version": "gemm", "zero_point": True}, awq_tensors),
    "FP8": ({"quant_method": "fp8", "weight_block_size": [128, 128]}, fp8_tensors),
    "NVFP4": ({"quant_method": "modelopt", "quant_algo": "NVFP4"}, nvfp4_tensors),
}
ELEMENT_BYTES = {"U8": 1, "F8_E4M3": 1, "BF16": 2, "F16": 2, "I32": 4, "F32": 4}


@functools.cache
def noise(element):
    """Any bits are integer codes. Floats that may be scales are positive, and small enough to keep activations finite."""
    normal = torch.randn(2**24)
    values = {
        "BF16": lambda: (normal / 64).bfloat16(),
        "F8_E4M3": lambda: normal.abs().to(torch.float8_e4m3fn),
        "F16": lambda: (normal.abs() / 512).half(),
        "F32": lambda: normal.abs() / 128,
    }.get(element, lambda: torch.randint(256, (2**24,), dtype=torch.uint8))()
    return memoryview(values.view(torch.uint8).numpy())


def write_llama(config, folder, packing=None):
    """A full-size checkpoint, written tensor by tensor from blocks of noise, so that it is never held in memory."""
    with torch.device("meta"):
        weights = transformers.AutoModelForCausalLM.from_config(config).state_dict()
    settings, tensors_of = PACKINGS.get(packing, (None, None))
    header, end = {}, 0
    for name, weight in weights.items():
        is_packed = packing and name.endswith("_proj.weight")
        parts = tensors_of(*weight.shape) if is_packed else {"weight": ("BF16", *weight.shape)}
        for part, (element, *shape) in parts.items():
            start, end = end, end + ELEMENT_BYTES[element] * math.prod(shape)
            header[name.removesuffix("weight") + part] = {
                "dtype": element,
                "shape": shape,
                "data_offsets": [start, end],
            }
    text = json.dumps(header).encode()
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config.to_dict() | {"quantization_config": settings}))
    with (folder / "model.safetensors").open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for tensor in header.values():
            block, (start, end) = noise(tensor["dtype"]), tensor["data_offsets"]
            for done in range(start, end, len(block)):
                file.write(block[: end - done])


def logprobs(folder, dtype, sequences):
    """What transformers gives for the tokens of Lockstep's sequences."""
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=getattr(torch, dtype)).cuda()
    values = []
    with torch.inference_mode():
        for sequence in sequences:
            ids = torch.tensor([sequence["prompt_tokens"] + sequence["tokens"]], device="cuda")
            count = len(sequence["tokens"])
            rows = model(ids).logits[0, -count - 1 : -1].double().log_softmax(-1)
            values.append(rows.gather(1, ids[0, -count:, None]).flatten())
    return torch.cat(values).cpu()
