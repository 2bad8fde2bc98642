"""Writes a tiny checkpoint in each quantised safetensors format, and what transformers makes of its weights.

compressed-tensors and auto-round pack the matrices. compressed-tensors, transformers or, for GPTQ, llama.cpp's
converter dequantises each to float32. forced.json is as make_families.py writes it, for a model with those weights.
Schemes differ between the matrices of one checkpoint, so that a few fixtures hold them all.

Usage: PYTHONPATH=LLAMA_CPP_SOURCE python tests/reference/make_quantised.py [FIXTURE...]
"""

import json
import re
import shutil
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
import transformers as tf
from auto_round.export.export_to_awq.utils import WQLinear_GEMM
from auto_round_extension.torch import qlinear_torch, qlinear_torch_zp
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
from compressed_tensors.entrypoints.convert.converters import AutoAWQConverter, FP8BlockDequantizer, ModelOptConverter
from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme, dequantize
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from conversion.base import ModelBase
from fixture_files import FIXTURES, write_json
from make_families import COMMON, DELTA_NET, LLAMA_LIKE, write_checkpoint, write_reference
from safetensors.torch import load_file, save_file
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

# Tensors, by what follows the module's name.
Parts = dict[str, torch.Tensor]
# From a matrix to its parts, and the float32 weights that they stand for.
Packer = Callable[[torch.Tensor], tuple[Parts, torch.Tensor]]


def extremes(weight: torch.Tensor, height: int, width: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The least and the greatest weight of each block."""
    blocks = [band.split(width, 1) for band in weight.split(height)]
    least = torch.stack([torch.stack([block.min() for block in band]) for band in blocks])
    greatest = torch.stack([torch.stack([block.max() for block in band]) for band in blocks])
    return least, greatest


def dotted(parts: Parts, module: str = "") -> Parts:
    return {f"{module}.{name}": tensor for name, tensor in parts.items()}


def undotted(parts: Parts) -> Parts:
    return {name.rpartition(".")[2]: tensor for name, tensor in parts.items()}


class Compressed:
    """One of compressed-tensors' config groups."""

    def __init__(self, packing: str, **keys: Any) -> None:
        self.args = QuantizationArgs(**keys)
        self.scheme = QuantizationScheme(targets=[], weights=self.args, format=packing)
        self.compressor = BaseCompressor.get_value_from_registry(packing)

    def pack(self, weight: torch.Tensor) -> Parts:
        args = self.args
        block = args.block_structure or (1, args.group_size or weight.shape[1])
        least, greatest = weight.flatten().aminmax() if args.strategy == "tensor" else extremes(weight, *block)
        parts = {"weight": weight}
        if args.strategy == "tensor_group":
            parts["weight_global_scale"] = generate_gparam(weight.min(), weight.max())
        parts["weight_scale"], parts["weight_zero_point"] = calculate_qparams(
            least, greatest, args, parts.get("weight_global_scale")
        )
        return dict(self.compressor.compress(parts, self.scheme))

    def unpack(self, parts: Parts) -> torch.Tensor:
        weight: torch.Tensor
        if self.args.type == "float" and self.args.num_bits == 4:  # decompress() would round to bfloat16.
            rows, columns = parts["weight_packed"].shape
            codes = unpack_fp4_from_uint8(parts["weight_packed"], rows, 2 * columns, torch.float32)
            scales = self.compressor.decompress(parts, self.scheme)["weight_scale"].float()
            weight = dequantize(codes, scales, args=self.args, global_scale=parts.get("weight_global_scale"))
        else:
            widened = parts | {"weight_scale": parts["weight_scale"].float()}
            weight = self.compressor.decompress(widened, self.scheme)["weight"]
        return weight

    def __call__(self, weight: torch.Tensor) -> tuple[Parts, torch.Tensor]:
        parts = self.pack(weight)
        return dotted(parts), self.unpack(parts)


PACKED = partial(Compressed, "pack-quantized")
INT8 = partial(Compressed, "int-quantized")
FP8 = partial(Compressed, "float-quantized", type="float")
FP4 = {"type": "float", "num_bits": 4}
NVFP4 = Compressed(
    "nvfp4-pack-quantized", **FP4, strategy="tensor_group", group_size=16, scale_dtype=torch.float8_e4m3fn
)
MXFP4 = Compressed("mxfp4-pack-quantized", **FP4, strategy="group", group_size=32, scale_dtype=torch.uint8)


def fp8_by_block(weight: torch.Tensor) -> tuple[Parts, torch.Tensor]:
    packed = FP8(strategy="block", block_structure=[128, 128]).pack(weight.float())
    parts = {"weight": packed["weight"], "weight_scale_inv": packed["weight_scale"]}
    return dotted(parts), FP8BlockDequantizer(dtype=torch.float32).process(dotted(parts, "m"))["m.weight"]


def fp8_by_tensor(weight: torch.Tensor) -> tuple[Parts, torch.Tensor]:
    parts, restored = FP8(strategy="tensor")(weight.float())
    return parts | {".weight_scale": parts[".weight_scale"].squeeze(), ".input_scale": torch.tensor(0.03)}, restored


def modelopt_nvfp4(weight: torch.Tensor) -> tuple[Parts, torch.Tensor]:
    packed = NVFP4.pack(weight)
    parts = {
        "weight": packed["weight_packed"],
        "weight_scale": packed["weight_scale"],
        "weight_scale_2": 1 / packed["weight_global_scale"].squeeze(),
        "input_scale": torch.tensor(0.03),
    }
    converted = ModelOptConverter(quant_algo="NVFP4", targets=["m"]).process(dotted(parts, "m"))
    return dotted(parts), NVFP4.unpack(undotted(converted))


def mxfp4_blocks(weight: torch.Tensor) -> tuple[Parts, torch.Tensor]:
    packed = MXFP4.pack(weight)
    blocks, scales = packed["weight_packed"].unflatten(1, (-1, 16)), packed["weight_scale"]
    restored = convert_moe_packed_tensors(blocks[None], scales[None], dtype=torch.float32)[0].T
    return {"_blocks": blocks, "_scales": scales}, restored


def mxfp4_stack(stack: torch.Tensor) -> tuple[Parts, torch.Tensor]:
    """gpt-oss keeps its experts as [experts][inputs][outputs], and their blocks the other way round."""
    packed, restored = zip(*(mxfp4_blocks(expert.T) for expert in stack), strict=True)
    return {name: torch.stack([parts[name] for parts in packed]) for name in packed[0]}, torch.stack(restored).mT


def unsigned_grid(weight: torch.Tensor, bits: int, group: int, sym: bool) -> tuple[Any, torch.Tensor, torch.Tensor]:
    """A module, with its scales and unsigned zero points, as auto-round's packers take them."""
    linear = torch.nn.Linear(weight.shape[1], weight.shape[0], bias=False)
    linear.weight.copy_(weight)
    least, greatest = extremes(weight.float(), 1, group if group > 0 else weight.shape[1])
    scales, zeros = calculate_qparams(least, greatest, QuantizationArgs(num_bits=bits, symmetric=sym))
    return linear, scales.half().float(), zeros.int() + 2 ** (bits - 1)


def gptq(version: str, bits: int, group: int, sym: bool, g_idx: bool = True) -> Packer:
    def pack(weight: torch.Tensor) -> tuple[Parts, torch.Tensor]:
        outputs, inputs = weight.shape
        library = qlinear_torch_zp if version == "gptq" else qlinear_torch
        layer = library.QuantLinear(bits, group, inputs, outputs, bias=False, g_idx=True)
        layer.device = "cpu"  # One of the two asks for it.
        layer.pack(*unsigned_grid(weight, bits, group, sym), device="cpu")
        parts = layer.state_dict()
        # The converter's method needs no more of a model than this.
        model = SimpleNamespace(
            hparams={"quantization_config": {"quant_method": "gptq", "bits": bits, "checkpoint_format": version}},
            model_tensors={name: part.clone for name, part in dotted(parts, "m").items()},
            lazy=False,
            _is_nvfp4=False,
        )
        ModelBase.dequant_model(model)
        if not g_idx:
            del parts["g_idx"]
        return dotted(parts), model.model_tensors["m.weight"]()

    return pack


def awq(weight: torch.Tensor) -> tuple[Parts, torch.Tensor]:
    linear, scales, zeros = unsigned_grid(weight, 4, 32, False)
    parts = WQLinear_GEMM.from_linear(linear, 4, 32, scales=scales.T, zeros=zeros.T, device="cpu").state_dict()
    converted = AutoAWQConverter(group_size=32).process(dotted(parts, "m"))
    return dotted(parts), PACKED(num_bits=4, group_size=32, symmetric=False).unpack(undotted(converted))


@dataclass
class Fixture:
    config: Any
    # The first pattern that is found in a module's name chooses its packer. Other modules stay as they are.
    packers: dict[str, Packer]
    settings: dict[str, Any] = field(default_factory=dict)
    settings_file: str = "config.json"
    dtype: str = "bfloat16"


def compressed_tensors(config: Any, groups: dict[str, Compressed]) -> Fixture:
    packings = {group.scheme.format for group in groups.values()}
    settings = {
        "quant_method": "compressed-tensors",
        "quantization_status": "compressed",
        "format": packings.pop() if len(packings) == 1 else "mixed-precision",
        "config_groups": {
            f"group_{index}": group.scheme.model_dump(mode="json") | {"targets": [f"re:.*({pattern})"]}
            for index, (pattern, group) in enumerate(groups.items())
        },
        "sparsity_config": {},
        "transform_config": {},
    }
    return Fixture(config, dict(groups), settings)


def sized(family: Any, hidden: int, wide: int, heads: int, head_dim: int, tied: bool = True) -> Any:
    return family(
        **COMMON,
        hidden_size=hidden,
        intermediate_size=wide,
        num_hidden_layers=3,
        max_position_embeddings=512,
        num_attention_heads=heads,
        num_key_value_heads=2,
        head_dim=head_dim,
        tie_word_embeddings=tied,
    )


# Sizes are as awkward as each library allows, and some rows of each fixture are longer than 128.
QUANTISED = {
    "compressed-packed": compressed_tensors(
        sized(tf.LlamaConfig, 64, 99, 8, 24, tied=False),
        {
            r"0\.mlp.down": PACKED(num_bits=4, strategy="channel"),
            r"1\.mlp.down": PACKED(num_bits=4, strategy="channel", symmetric=False),
            r"2\.mlp.down": PACKED(num_bits=8, strategy="channel"),
            r"0\.self_attn.o_proj": PACKED(num_bits=4, group_size=96),
            r"1\.self_attn.o_proj": PACKED(num_bits=4, group_size=64, symmetric=False, actorder="weight"),
            r"2\.self_attn.v_proj": PACKED(num_bits=8, group_size=32),
            "lm_head": PACKED(num_bits=8, group_size=32, symmetric=False),
            r"1\..*_proj": PACKED(num_bits=4, group_size=32, symmetric=False),
            "_proj|embed_tokens": PACKED(num_bits=4, group_size=32),
        },
    ),
    "compressed-bytes": compressed_tensors(
        sized(tf.LlamaConfig, 40, 136, 4, 10),
        {
            r"0\.self_attn.*_proj": INT8(strategy="channel"),
            r"0\.mlp.*_proj": INT8(strategy="tensor"),
            # With heads of 10, a rank's k may start at any even column. The gate differs from its partner too.
            r"1\.(self_attn.k|mlp.gate)_proj": INT8(strategy="channel"),
            r"1\.self_attn.[qvo]_proj": FP8(strategy="tensor"),
            r"1\.mlp.(up|down)_proj": FP8(strategy="channel"),
            r"2\.self_attn.*_proj": INT8(strategy="channel", symmetric=False),
            r"2\.mlp.*_proj": FP8(strategy="block", block_structure=[24, 32]),
        },
    ),
    "compressed-nvfp4": compressed_tensors(sized(tf.LlamaConfig, 48, 144, 4, 12), {"_proj": NVFP4}),
    "compressed-mxfp4": compressed_tensors(sized(tf.Qwen3Config, 32, 160, 4, 24), {"_proj": MXFP4}),
    "awq": Fixture(
        sized(tf.Qwen2Config, 64, 160, 8, 12),
        {"_proj": awq},
        {"quant_method": "awq", "bits": 4, "group_size": 32, "version": "gemm", "zero_point": True},
        dtype="float16",
    ),
    "gptq": Fixture(
        sized(tf.LlamaConfig, 64, 160, 4, 16),
        {r"2\.mlp.down": gptq("gptq", 8, 32, True), "_proj": gptq("gptq", 4, 128, True)},
        {
            "bits": 4,
            "group_size": 128,
            "sym": True,
            "desc_act": False,
            "dynamic": {r"+:.*2\.mlp.down.*": {"bits": 8, "group_size": 32}},
        },
        "quantize_config.json",
        "float16",
    ),
    "gptq-v2": Fixture(
        sized(tf.MistralConfig, 32, 288, 6, 16),
        {
            r"1\.mlp.down": gptq("gptq_v2", 8, -1, False),
            r"2\.mlp.down": gptq("gptq_v2", 4, 256, False),
            "_proj": gptq("gptq_v2", 4, 64, False),
        },
        {
            "quant_method": "gptq",
            "checkpoint_format": "gptq_v2",
            "bits": 4,
            "group_size": 64,
            "sym": False,
            "dynamic": {r"+:.*1\.mlp.down.*": {"bits": 8, "group_size": -1}, r"+:.*2\.mlp.down.*": {"group_size": 256}},
        },
        dtype="float16",
    ),
    "auto-round": Fixture(
        sized(tf.Qwen3Config, 32, 160, 6, 16),
        {
            r"0\.mlp.down": gptq("gptq", 8, 64, False, g_idx=False),
            r"^(?!.*1\.self_attn.k).*_proj": gptq("gptq", 4, 64, False, g_idx=False),
        },
        {
            "quant_method": "auto-round",
            "packing_format": "auto_round:auto_gptq",
            "data_type": "int",
            "bits": 4,
            "group_size": 64,
            "sym": False,
            "extra_config": {
                "model.layers.0.mlp.down_proj": {"bits": 8},
                "model.layers.1.self_attn.k_proj": {"bits": 16, "data_type": "fp"},
            },
        },
    ),
    "fp8-block": Fixture(
        sized(tf.Qwen3Config, 136, 40, 4, 10),
        {"_proj": fp8_by_block},
        {"quant_method": "fp8", "fmt": "e4m3", "activation_scheme": "dynamic", "weight_block_size": [128, 128]},
    ),
    "fp8-tensor": Fixture(
        sized(tf.LlamaConfig, 24, 131, 4, 10),
        {"_proj": fp8_by_tensor},
        {"quant_method": "fp8", "activation_scheme": "static"},
    ),
    "modelopt": Fixture(
        sized(tf.LlamaConfig, 48, 144, 4, 10, tied=False),
        {"self_attn.*_proj": fp8_by_tensor, "_proj|lm_head": modelopt_nvfp4},
        {
            "producer": {"name": "modelopt"},
            "quantization": {
                "quant_algo": "MIXED_PRECISION",
                "quantized_layers": {
                    "model.layers.*.self_attn.*": {"quant_algo": "FP8"},
                    "model.layers.*.mlp.*": {"quant_algo": "NVFP4", "group_size": 16},
                    "lm_head": {"quant_algo": "NVFP4", "group_size": 16},
                },
            },
        },
        "hf_quant_config.json",
    ),
    "mxfp4": Fixture(
        sized(tf.LlamaConfig, 32, 160, 4, 10),
        {"mlp.*_proj": mxfp4_blocks},
        {"quant_method": "mxfp4", "modules_to_not_convert": ["model.layers.*.self_attn", "lm_head"]},
    ),
    "mxfp4-experts": Fixture(
        tf.GptOssConfig(
            **LLAMA_LIKE | {"hidden_size": 32, "intermediate_size": 160},
            head_dim=8,
            num_local_experts=3,
            num_experts_per_tok=2,
            sliding_window=21,
        ),
        {r"experts\..*_proj$": mxfp4_stack},
        {"quant_method": "mxfp4", "modules_to_not_convert": ["model.layers.*.self_attn", "model.layers.*.mlp.router"]},
    ),
    # The shared expert keeps 16 bits, and DeltaNet has pieces of both kinds.
    "compressed-experts": compressed_tensors(
        tf.Qwen3NextConfig(
            **DELTA_NET | {"hidden_size": 32},
            num_experts=3,
            num_experts_per_tok=2,
            moe_intermediate_size=64,
            shared_expert_intermediate_size=64,
        ),
        {
            r"0\.mlp\.experts": FP8(strategy="block", block_structure=[24, 32]),
            r"1\.mlp\.experts": NVFP4,
            r"mlp\.experts|in_proj_qkvz": PACKED(num_bits=4, group_size=32, symmetric=False),
        },
    ),
}


def write_fixture(fixture: Fixture, folder: Path, dense: Path) -> None:
    write_checkpoint(fixture.config, dense)
    stored: Parts = {}
    restored: Parts = {}
    for name, original in load_file(dense / "model.safetensors").items():
        tensor = original.to(getattr(torch, fixture.dtype))
        module = name.removesuffix(".weight")
        packer = next((packer for pattern, packer in fixture.packers.items() if re.search(pattern, module)), None)
        if packer is None or tensor.dim() == 1:
            stored[name], restored[name] = tensor, tensor.float()
            continue
        parts, restored[name] = packer(tensor)
        assert restored[name].dtype == torch.float32, name
        assert (restored[name] - tensor).norm() < 0.15 * tensor.norm(), f"{name} does not survive its packing"
        stored |= {module + ending: part for ending, part in parts.items()}

    folder.mkdir(parents=True, exist_ok=True)
    for tensors, place in ((stored, folder), (restored, dense)):
        save_file({name: each.contiguous() for name, each in tensors.items()}, place / "model.safetensors")
    write_reference(dense)
    shutil.copy(dense / "forced.json", folder)
    config = json.loads((dense / "config.json").read_text()) | {"dtype": fixture.dtype}
    if fixture.settings_file == "config.json":
        config["quantization_config"] = fixture.settings
    else:
        write_json(folder / fixture.settings_file, fixture.settings)
    write_json(folder / "config.json", config)


def main() -> None:
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    for name in sys.argv[1:] or QUANTISED:
        with tempfile.TemporaryDirectory() as dense:
            write_fixture(QUANTISED[name], FIXTURES / "quantised" / name, Path(dense))


if __name__ == "__main__":
    main()
