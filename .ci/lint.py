#!/usr/bin/env python3
"""Checks the format and the code of the tree, or of some paths in it.

clang-tidy is slow, so a file that passed is remembered by the content of all that the project gave it. The key holds
no absolute path: another clone or build folder finds the same results.
"""

import argparse
import functools
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lockstep-dev"
CLANG_FORMAT = "clang-format-19"
CLANG_TIDY = "clang-tidy-22"
KEEP_SECONDS = 30 * 24 * 3600

INCLUDE = re.compile(r'^\s*#\s*include\s+"([^"]+)"', re.MULTILINE)
FINDING = re.compile(r"^(?=\S.*: (?:error|warning): )", re.MULTILINE)
COUNT = re.compile(r"^(\d+ (warning|error).* generated\.|Error while processing .*)\n", re.MULTILINE)


@dataclass(frozen=True)
class Unit:
    """A source file, and how the build compiles it."""

    source: Path
    directory: Path
    flags: tuple[str, ...]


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


def read_units(build: Path) -> list[Unit]:
    database = build / "compile_commands.json"
    if not database.is_file():
        sys.exit(f"{database} is missing. Configure and build first: cmake --workflow --preset test")
    units = {}
    for entry in json.loads(database.read_text()):
        source = Path(entry["file"]).resolve()
        if source.suffix != ".cpp" or source.is_relative_to(build):
            continue
        words = shlex.split(entry["command"])
        flags = [word for word in words[1 : words.index("-o")] if word not in ("-Werror", "-mno-direct-extern-access")]
        units[source] = Unit(source, Path(entry["directory"]), (*flags, "-Wno-unknown-warning-option"))
    return list(units.values())


@functools.cache
def direct_includes(file: Path) -> list[Path]:
    candidates = (folder / name for name in INCLUDE.findall(file.read_text()) for folder in (file.parent, ROOT))
    return [candidate.resolve() for candidate in candidates if candidate.is_file()]


def with_headers(source: Path) -> list[Path]:
    """The file and every header of the project that it reaches."""
    reached = [source]
    for file in reached:
        reached.extend(header for header in direct_includes(file) if header not in reached)
    return reached


def units_for(files: list[Path], units: list[Unit]) -> list[Unit]:
    """The units among `files`, and one more for each header there that those do not include."""
    chosen = [unit for unit in units if unit.source in files]
    covered = {file for unit in chosen for file in with_headers(unit.source)}
    for unit in sorted(units, key=lambda unit: len(with_headers(unit.source))):
        reached = with_headers(unit.source)
        if any(file in files and file not in covered for file in reached):
            chosen.append(unit)
            covered.update(reached)
    return chosen


def tidy_command(unit: Unit) -> list[str]:
    own_headers = "^" + re.sub(r"[^\w/-]", ".", str(ROOT)) + "/(app|engine|kernels|tests|ui)/"
    return [CLANG_TIDY, "--quiet", f"--header-filter={own_headers}", str(unit.source), "--", *unit.flags]


def cache_key(unit: Unit, build: Path, version: str) -> str:
    flags = [flag.replace(str(build), "BUILD").replace(str(ROOT), "ROOT") for flag in unit.flags]
    files = [ROOT / ".clang-tidy", *with_headers(unit.source)]
    contents = {os.path.relpath(file, ROOT): file.read_text() for file in files}
    return hashlib.sha256(json.dumps([version, flags, contents]).encode()).hexdigest()


def tidy(unit: Unit, mark: Path) -> tuple[bool, str]:
    result = subprocess.run(
        tidy_command(unit), cwd=unit.directory, check=False, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    if result.returncode == 0:
        mark.touch()
    return result.returncode == 0, COUNT.sub("", result.stdout).replace(f"{ROOT}/", "")


def check_units(units: list[Unit], build: Path, jobs: int) -> bool:
    about = subprocess.run([tool(CLANG_TIDY), "--version"], check=True, stdout=subprocess.PIPE, text=True).stdout
    version = "".join(line for line in about.splitlines() if "version" in line)
    marks = CACHE / "tidy"
    marks.mkdir(parents=True, exist_ok=True)
    for mark in marks.iterdir():
        if mark.stat().st_mtime < time.time() - KEEP_SECONDS:
            mark.unlink(missing_ok=True)

    mark_of = {unit: marks / cache_key(unit, build, version) for unit in units}
    due = [unit for unit in units if not mark_of[unit].exists()]
    failed = 0
    shown: set[str] = set()  # A header's finding comes again with each file that includes it.
    with ThreadPoolExecutor(jobs) as pool:
        running = {pool.submit(tidy, unit, mark_of[unit]): unit for unit in due}
        for count, future in enumerate(as_completed(running), start=1):
            passed, output = future.result()
            failed += not passed
            name = running[future].source.relative_to(ROOT)
            findings = [finding for finding in FINDING.split(output) if finding not in shown]
            shown.update(findings)
            print(f"[{count}/{len(due)}] {name}{'' if passed else ': FAILED'}\n{''.join(findings)}", end="", flush=True)
    outcome = f"{failed} FAILED" if failed else "clean"
    print(f"{CLANG_TIDY}: {len(units)} files, {len(units) - len(due)} remembered, {outcome}")
    return failed == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build" / "test", help="a build folder (build/test)")
    parser.add_argument("-j", "--jobs", type=int, default=len(os.sched_getaffinity(0)), help="files at once")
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
        not cpp or check_units(units_for(cpp, read_units(build)), build, arguments.jobs),
    ]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
