#!/usr/bin/env python3
"""Checks the format and the code of the tree, or of some paths in it."""

import argparse
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from tidy import ROOT, check_code

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lockstep-dev"
CLANG_FORMAT = "clang-format-19"
CLANG_TIDY = "clang-tidy-22"


def tool(name: str) -> str:
    found = shutil.which(name) or shutil.which(name, path=CACHE / "venv" / "bin")
    if found is None:
        sys.exit(f"{name} is not installed. Run packaging/setup.sh lint.")
    return found


def project_files(paths: list[Path]) -> list[Path]:
    """The files that git tracks or would track."""
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.run(listing, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout.split("\0")
    files = sorted({ROOT / name for name in names if (ROOT / name).is_file()})
    return [file for file in files if any(file.is_relative_to(path) for path in paths)]


def is_shell_script(file: Path) -> bool:
    if file.suffix:
        return file.suffix == ".sh"
    with file.open("rb") as stream:
        return re.match(rb"#!.*\b(ba)?sh\b", stream.readline(80)) is not None


def check(command: list[str], files: list[Path]) -> bool:
    if not files:
        return True
    names = [str(file.relative_to(ROOT)) for file in files]
    passed = subprocess.run([tool(command[0]), *command[1:], *names], cwd=ROOT, check=False).returncode == 0
    print(f"{' '.join(command[:2])}: {len(files)} files, {'clean' if passed else 'FAILED'}", flush=True)
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build" / "test", help="a build folder (build/test)")
    parser.add_argument("-j", "--jobs", type=int, default=len(os.sched_getaffinity(0)), help="checks at once")
    parser.add_argument("paths", type=Path, nargs="*", default=[ROOT], help="files or folders (the whole tree)")
    arguments = parser.parse_args()
    if arguments.jobs < 1:
        parser.error("--jobs must be at least 1")
    for path in arguments.paths:
        if not path.exists() or not path.resolve().is_relative_to(ROOT):
            parser.error(f"{path} is no file or folder of the project")

    build = arguments.build.resolve()
    files = project_files([path.resolve() for path in arguments.paths])
    cpp = [file for file in files if file.suffix in (".cpp", ".h", ".cu", ".cuh")]
    python = [file for file in files if file.suffix == ".py"]
    typed_python = [file for file in python if not file.is_relative_to(ROOT / "tests")]
    ruff_options = ["--quiet", "--no-cache", "--line-length=120"]
    results = [
        check([CLANG_FORMAT, "--dry-run", "--Werror"], cpp),
        check(["ruff", "check", *ruff_options], python),
        check(["ruff", "format", "--diff", *ruff_options], python),
        check(["mypy", "--strict", "--no-error-summary", f"--cache-dir={CACHE / 'mypy'}"], typed_python),
        check(["shellcheck", "--external-sources"], [file for file in files if is_shell_script(file)]),
        not cpp or check_code(tool(CLANG_TIDY), cpp, build, CACHE / "tidy", arguments.jobs),
    ]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
