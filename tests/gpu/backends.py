"""The back ends for CUDA 12 and 13: their machine code, and whether they give the same bits."""

import re
import shutil

import checkpoints
from programs import as_prompts

# A descriptor fills an even register and the next. See copy_unit_with() in kernels/cuda/primitives/async_copy.cuh.
ODD_DESCRIPTOR = re.compile(r"desc\[UR\d*[13579]\]")


def built_backends(programs):
    return {
        file.stem.removeprefix("liblockstep-cuda"): file for file in programs.build.glob("lib/liblockstep-cuda*.so")
    }


def check_machine_code(programs, _):
    """This also covers the code for cards that are not at hand."""
    if not shutil.which("cuobjdump"):
        raise RuntimeError("cuobjdump is not in PATH")
    for file in built_backends(programs).values():
        code = programs.run("cuobjdump", "-sass", file).stdout
        copies, illegal = code.count("LDGSTS"), len(ODD_DESCRIPTOR.findall(code))
        programs.expect(copies > 0 and illegal == 0, f"{file.name}: {illegal} illegal descriptors; {copies} copies")


def check_same_bits(programs, _):
    majors = sorted(built_backends(programs))
    if len(majors) < 2:
        print("       skipped: this build has one back end", flush=True)
        return
    prompts = as_prompts(checkpoints.prompts([300, 1, 7]))
    request = ("--max-new-tokens", 10, "--temperature", 1, "--seed", 7, "--ignore-eos", *prompts)
    for family, *dtype in (
        ("llama", "bfloat16"),
        ("gpt2", "float16"),
        ("llama", "float32"),
        ("llama", "float16", "--weights", "int8"),
    ):
        digests = {}
        for major in majors:
            job = (programs.scratch / family, "--dtype", *dtype)
            lines = programs.lines("generate", *job, *request, LOCKSTEP_CUDA_BACKEND=major)
            digests[major] = tuple(line["logits_digest"] for line in lines)
        programs.expect(len(set(digests.values())) == 1, f"{family} {dtype}: {digests}")
