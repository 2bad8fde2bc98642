"""Installs from conda-forge the part of a CUDA toolkit that the back end needs. add-cuda.sh runs it."""

import argparse
import asyncio
import sys
import tempfile
from pathlib import Path

import rattler  # type: ignore[import-not-found]

PACKAGES = ["cuda-nvcc-impl", "cuda-cudart-static", "cuda-driver-dev", "libcublas-dev", "nccl"]
# Only the header of cuBLAS is compiled with, and its library is larger than all the rest.
LEFT_OUT = {"libcublas", "cuda-nvrtc"}


async def install(version: str, prefix: Path) -> None:
    records = await rattler.solve(
        ["conda-forge"], [f"cuda-version={version}", *PACKAGES], virtual_packages=rattler.VirtualPackage.detect()
    )
    wanted = [record for record in records if record.name.normalized not in LEFT_OUT]
    megabytes = sum(record.size for record in wanted) // 10**6
    print(f"Fetching CUDA {version} and NCCL ({megabytes} MB, under NVIDIA's licences) into {prefix}", file=sys.stderr)
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=prefix.parent) as downloads:
        await rattler.install(wanted, prefix, cache_dir=Path(downloads), show_progress=sys.stderr.isatty())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("version", help="such as 12.8")
    parser.add_argument("prefix", type=Path, help="the folder to fill")
    arguments = parser.parse_args()
    try:
        asyncio.run(install(arguments.version, arguments.prefix.absolute()))
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:  # noqa: BLE001 - the library's errors have no common base.
        sys.exit(f"Cannot install CUDA {arguments.version} from conda-forge: {error}")


if __name__ == "__main__":
    main()
