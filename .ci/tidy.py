"""Runs clang-tidy on the groups of sources that the build compiles as one file.

A group is checked as one text, not through the build's list of #include lines, since several checks look only at the
main file. One that passed is remembered by the content of all that the project gave it. The key holds no absolute
path: another clone or build folder finds the same results.
"""

import bisect
import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
KEEP_SECONDS = 30 * 24 * 3600

INCLUDE = re.compile(r'^\s*#\s*include\s+"([^"]+)"', re.MULTILINE)
FINDING = re.compile(r"^(?=\S.*: (?:error|warning): )", re.MULTILINE)
COUNT = re.compile(r"^(\d+ (warning|error).* generated\.|Error while processing .*)\n", re.MULTILINE)
GCC_ONLY = re.compile(r" (-Werror|-mno-direct-extern-access|-fpch-preprocess|-include \S*cmake_pch\S*)(?= )")
# After any #undef, readability-duplicate-include forgets which headers it has seen.
BETWEEN_SOURCES = "#undef LOCKSTEP_NEXT_SOURCE\n"


@dataclass(frozen=True)
class Unit:
    """Sources that the build compiles together, and how."""

    sources: tuple[Path, ...]
    directory: Path
    flags: tuple[str, ...]

    def __str__(self) -> str:
        more = f" and {len(self.sources) - 1} more" if len(self.sources) > 1 else ""
        return f"{self.sources[0].relative_to(ROOT)}{more}"


@functools.cache
def direct_includes(file: Path) -> list[Path]:
    candidates = (folder / name for name in INCLUDE.findall(file.read_text()) for folder in (file.parent, ROOT))
    return list(dict.fromkeys(candidate.resolve() for candidate in candidates if candidate.is_file()))


@functools.cache
def with_headers(unit: Unit) -> list[Path]:
    """The sources, and every header of the project that they reach."""
    reached = list(unit.sources)
    for file in reached:
        reached.extend(header for header in direct_includes(file) if header not in reached)
    return reached


def read_units(build: Path) -> list[Unit]:
    database = build / "compile_commands.json"
    if not database.is_file():
        sys.exit(f"{database} is missing. Configure and build first: cmake --workflow --preset test")
    units = {}
    for entry in json.loads(database.read_text()):
        file = Path(entry["file"]).resolve()
        members = direct_includes(file) if file.parent.name == "Unity" else [file]
        sources = tuple(source for source in members if source.suffix == ".cpp" and not source.is_relative_to(build))
        if sources:
            words = shlex.split(GCC_ONLY.sub("", entry["command"]))
            flags = (*words[1 : words.index("-o")], f"-iquote{sources[0].parent}", "-Wno-unknown-warning-option")
            units[sources] = Unit(sources, Path(entry["directory"]), flags)
    return list(units.values())


def units_for(files: list[Path], units: list[Unit]) -> list[Unit]:
    """The units that compile any of `files`, and one more for each header there that those do not include."""
    chosen = [unit for unit in units if not set(unit.sources).isdisjoint(files)]
    covered = {file for unit in chosen for file in with_headers(unit)}
    for unit in sorted(units, key=lambda unit: len(with_headers(unit))):
        if any(file in files and file not in covered for file in with_headers(unit)):
            chosen.append(unit)
            covered.update(with_headers(unit))
    return chosen


def unchecked_sources(files: list[Path], units: list[Unit], build: Path) -> list[Path]:
    """Those that no unit compiles. Without a toolkit, the build rightly lacks the CUDA back end."""
    compiled = {source for unit in units for source in unit.sources}
    missed = [file for file in files if file.suffix == ".cpp" and file not in compiled]
    if (build / "kernels/cuda/CMakeFiles/lockstep-cuda.dir").is_dir():
        return missed
    return [file for file in missed if not file.is_relative_to(ROOT / "kernels/cuda")]


def cache_key(unit: Unit, build: Path, version: str) -> str:
    flags = [flag.replace(str(build), "BUILD").replace(str(ROOT), "ROOT") for flag in unit.flags]
    files = [ROOT / ".clang-tidy", Path(__file__).resolve(), *with_headers(unit)]
    contents = {os.path.relpath(file, ROOT): file.read_text() for file in files}
    return hashlib.sha256(json.dumps([version, flags, contents]).encode()).hexdigest()


def tidy(program: str, unit: Unit) -> tuple[bool, str]:
    """Whether the unit is clean, and its findings, each at its line in its own source."""
    texts = [source.read_text() + "\n" + BETWEEN_SOURCES for source in unit.sources]
    lines_before = [sum(text.count("\n") for text in texts[:index]) for index in range(len(texts))]

    def own_place(match: re.Match[str]) -> str:
        index = bisect.bisect_left(lines_before, int(match[1])) - 1
        return f"{unit.sources[index]}:{int(match[1]) - lines_before[index]}"

    own_headers = "^" + re.sub(r"[^\w/-]", ".", str(ROOT)) + "/(app|engine|kernels|tests|ui)/"
    options = ["--quiet", f"--config-file={ROOT / '.clang-tidy'}", f"--header-filter={own_headers}"]
    with tempfile.NamedTemporaryFile("w", suffix=".cpp") as joined:
        print(*texts, sep="", file=joined, flush=True)
        main_file = joined.name if len(texts) > 1 else str(unit.sources[0])
        command = [program, *options, main_file, "--", *unit.flags]
        result = subprocess.run(
            command, cwd=unit.directory, check=False, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
    output = re.sub(re.escape(joined.name) + r":(\d+)", own_place, COUNT.sub("", result.stdout))
    return result.returncode == 0, output.replace(f"{ROOT}/", "")


def check_code(program: str, files: list[Path], build: Path, marks: Path, jobs: int) -> bool:
    """Checks these sources and headers. `marks` is the folder that remembers what has passed."""
    about = subprocess.run([program, "--version"], check=True, stdout=subprocess.PIPE, text=True).stdout
    version = "".join(line for line in about.splitlines() if "version" in line)
    marks.mkdir(parents=True, exist_ok=True)
    for mark in marks.iterdir():
        if mark.stat().st_mtime < time.time() - KEEP_SECONDS:
            mark.unlink(missing_ok=True)

    units = units_for(files, read_units(build))
    unchecked = unchecked_sources(files, units, build)
    for source in unchecked:
        print(f"{source.relative_to(ROOT)}: FAILED, since no target in {build} compiles it")
    failed = len(unchecked)

    mark_of = {unit: marks / cache_key(unit, build, version) for unit in units}
    due = sorted((unit for unit in units if not mark_of[unit].exists()), key=lambda unit: -len(unit.sources))
    shown: set[str] = set()  # A header's finding comes again with each unit that includes it.
    with ThreadPoolExecutor(jobs) as pool:
        running = {pool.submit(tidy, program, unit): unit for unit in due}
        for count, future in enumerate(as_completed(running), start=1):
            unit = running[future]
            passed, output = future.result()
            if passed:
                mark_of[unit].touch()
            failed += not passed
            findings = [finding for finding in FINDING.split(output) if finding not in shown]
            shown.update(findings)
            print(f"[{count}/{len(due)}] {unit}{'' if passed else ': FAILED'}\n{''.join(findings)}", end="", flush=True)
    sources = sum(len(unit.sources) for unit in units)
    outcome = f"{failed} FAILED" if failed else "clean"
    print(f"{Path(program).name}: {sources} files in {len(units)} units, {len(units) - len(due)} remembered, {outcome}")
    return failed == 0
