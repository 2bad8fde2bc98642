"""A model that reasons and calls tools by a script: a Llama whose layers do nothing, so each token decides the next."""

import array
import contextlib
import itertools
import json
import struct
import tempfile
from pathlib import Path

from programs import serving

# The white space that ends a prompt chooses the script.
TEMPLATE = """
{%- if tools %}<|im_start|>tools{{ tools | tojson }}<|im_end|>{% endif %}
{%- if reasoning_effort %}<|im_start|>effort {{ reasoning_effort }}<|im_end|>{% endif %}
{%- for m in messages %}<|im_start|>{{ m.role }}{{ ' ' ~ m.tool_call_id if m.tool_call_id }}:
    {%- if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}
    {%- for call in m.tool_calls %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}<|im_end|>
{%- endfor %}<|im_start|>assistant
{%- if enable_thinking is false %}{{ '\\t' }}
{%- else %}<think>{{ '\\n' if tools and messages[-1].role == 'user' else ' ' }}{% endif %}"""

END = "<|im_end|>"
SPECIAL_TOKENS = [END, "<|im_start|>", "<tool_call>", "</tool_call>"]

# Each starts with a prompt's last token. The second call's tags are spelt in pieces, as a weak model might.
SCRIPTS = [
    ["\n", "Two ", "clocks.\n</th", "ink>\n\nLet", " me look.\n", "<tool_call>", '\n{"name": "clock", ']
    + ['"arguments": {"zone": "東', '京", "hours": 24}}\n', "</tool_call>", "\n<tool", '_call>{"name": "clock",']
    + [' "arguments": {"zone": "Lima"}}</tool_', "call>", END],
    [" ", "I know", " it.</think>", "\n\nIt is", " noon", " there.", END],
    ["\t", "At ", "once.", END],
    ['"', 'date", "arguments": {}}', "\n</tool_call>", END],
    [":", ' {"zone": "Oslo"}}', "\n</tool_call>", END],
    ["'", " quoted'", END],
]

QUESTION = "What time is it?"
REASONING, PREAMBLE = "Two clocks.", "Let me look."
ARGUMENTS = ['{"zone": "東京", "hours": 24}', '{"zone": "Lima"}']
LAST_REASONING, ANSWER = "I know it.", "It is noon there."
SCHEMA = {"type": "object", "properties": {"zone": {"type": "string"}, "hours": {"type": "integer"}}}
FUNCTIONS = [
    {"name": "clock", "description": "The time", "parameters": SCHEMA},
    {"name": "date", "description": "The day", "parameters": {"type": "object", "properties": {}}},
]
TOOLS = [{"type": "function", "function": function} for function in FUNCTIONS]

WIDTH = 64


def byte_level(data):
    """GPT-2's spelling of bytes."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printable]
    return "".join(chr(byte if byte in printable else 256 + others.index(byte)) for byte in data)


def write_tokenizer(folder):
    """Returns the id of each piece's bytes."""
    words = [piece.encode() for script in SCRIPTS for piece in script if piece not in SPECIAL_TOKENS]
    ordinary = dict.fromkeys([bytes([byte]) for byte in range(256)] + words)
    ids = {piece: number for number, piece in enumerate([*ordinary, *(text.encode() for text in SPECIAL_TOKENS)])}
    stage = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True}
    tokenizer = {
        "added_tokens": [{"id": ids[text.encode()], "content": text, "special": True} for text in SPECIAL_TOKENS],
        "pre_tokenizer": stage,
        "decoder": stage,
        "model": {"type": "BPE", "vocab": {byte_level(piece): ids[piece] for piece in ordinary}, "merges": []},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    return ids


def write_safetensors(file, tensors):
    header, data = {}, b""
    for name, (shape, values) in tensors.items():
        packed = array.array("f", values).tobytes()
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [len(data), len(data) + len(packed)]}
        data += packed
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    file.write_bytes(struct.pack("<Q", len(text)) + text + data)


def write_model(folder):
    ids = write_tokenizer(folder)
    following = {ids[a.encode()]: ids[b.encode()] for script in SCRIPTS for a, b in itertools.pairwise(script)}
    columns = {token: 1 + number for number, token in enumerate(following)}  # Column 0 is for all others.
    embedding, head = [0.0] * (len(ids) * WIDTH), [0.0] * (len(ids) * WIDTH)
    for token in ids.values():
        embedding[token * WIDTH + columns.get(token, 0)] = 1
        head[following.get(token, ids[END.encode()]) * WIDTH + columns.get(token, 0)] = 10
    tensors = {"model.embed_tokens.weight": ([len(ids), WIDTH], embedding), "lm_head.weight": ([len(ids), WIDTH], head)}
    for name in ("norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"):
        tensors[f"model.{name}.weight"] = ([WIDTH], [1] * WIDTH)
    for name in ("self_attn.q", "self_attn.k", "self_attn.v", "self_attn.o", "mlp.gate", "mlp.up", "mlp.down"):
        tensors[f"model.layers.0.{name}_proj.weight"] = ([WIDTH, WIDTH], [0] * WIDTH**2)
    write_safetensors(folder / "model.safetensors", tensors)
    config = {"model_type": "llama", "vocab_size": len(ids), "eos_token_id": ids[END.encode()], "dtype": "float32"}
    sizes = {"hidden_size": WIDTH, "intermediate_size": WIDTH, "num_hidden_layers": 1, "num_attention_heads": 2}
    (folder / "config.json").write_text(json.dumps(config | sizes | {"max_position_embeddings": 2048}))
    (folder / "chat_template.jinja").write_text(TEMPLATE)


@contextlib.contextmanager
def serving_script(*arguments, **options):
    with tempfile.TemporaryDirectory() as folder:
        write_model(Path(folder))
        with serving("--served-model-name", "script", *arguments, model=folder, **options) as server:
            yield server


def loop_prompt(call_ids, results):
    """What the template makes of a whole tool loop, by whichever API it came."""
    calls = "".join(f'<tool_call>{{"name": "clock", "arguments": {text}}}</tool_call>' for text in ARGUMENTS)
    turns = [f"tools{json.dumps(TOOLS)}", "system:Be brief.", f"user:{QUESTION}"]
    turns.append(f"assistant:<think>{REASONING}</think>{PREAMBLE}{calls}")
    turns += [f"tool {call_id}:{result}" for call_id, result in zip(call_ids, results, strict=True)]
    return "".join(f"<|im_start|>{turn}{END}" for turn in turns) + "<|im_start|>assistant<think> "
