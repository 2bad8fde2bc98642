#!/usr/bin/env python3
"""How processor time and memory grow from the usual size of each input of `lockstep` to ten times that.

Usage: growth_service.py PATH_OF_LOCKSTEP
"""

import contextlib
import http.client
import json
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

FIXTURES = Path(__file__).resolve().parent.parent / "fixtures"
JOB = ["--model", FIXTURES / "llama", "--device", "cpu"]
NO_JOB = ["--model", "/no/model"]  # The input is read, and then the launch is refused.
Cost = tuple[float, int]  # user seconds, and peak resident KiB


def run(code: int, *arguments: object, typed: Path = Path(os.devnull)) -> Cost:
    line = [sys.argv[1], *map(str, arguments)]
    with typed.open() as stdin:
        process = subprocess.Popen(line, stdin=stdin, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode == code, (process.returncode, line[:4])
    return usage.ru_utime, usage.ru_maxrss


def cost_so_far(process_id: int) -> Cost:
    ticks = int(Path(f"/proc/{process_id}/stat").read_text().rpartition(")")[2].split()[11])
    peak = Path(f"/proc/{process_id}/status").read_text().partition("VmHWM:")[2].split()[0]
    return ticks / os.sysconf("SC_CLK_TCK"), int(peak)


def write(file: Path, *values: object) -> Path:
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("w") as stream:
        stream.writelines(json.dumps(value) + "\n" for value in values)
    return file


def record(number: int, words: int = 40) -> dict[str, object]:
    return {"id": number, "prompt": "word " * words}


def messages(count: int) -> list[dict[str, str]]:
    return [{"role": ("user", "assistant")[number % 2], "content": "word " * 40} for number in range(count)]


def batch_files(folder: Path, count: int) -> Cost:
    for number in range(count):
        write(folder / f"in/{number}.json", record(number))
    return run(2, "batch", *NO_JOB, "--input", folder / "in", "--output", folder / "out")


def batch_records(folder: Path, count: int) -> Cost:
    lines = write(folder / "in.jsonl", *map(record, range(count)))
    return run(2, "batch", *NO_JOB, "--input", lines, "--output", folder / "out")


def batch_record_bytes(folder: Path, size: int) -> Cost:
    file = write(folder / "in.json", record(0, size // 5))
    return run(2, "batch", *NO_JOB, "--input", file, "--output", folder / "out")


def batch_answered(folder: Path, count: int) -> Cost:
    lines = write(folder / "in.jsonl", *(record(number, 1) for number in range(count)))
    return run(0, "batch", *JOB, "--input", lines, "--output", folder / "out", "--max-new-tokens", 1)


def incident_ranks(folder: Path, count: int) -> Cost:
    incident = json.loads((FIXTURES / "formats/incident-1.json").read_text())
    plan, seen = incident["plan"], incident["observation"]["ranks"]
    plan["stages"] = [plan["stages"][0] | {"ranks": {"begin": 0, "end": count}}]
    plan["ranks"] = [plan["ranks"][0] | {"rank": rank} for rank in range(count)]
    seen[:] = [seen[rank == 1] | {"status": seen[rank == 1]["status"] | {"rank": rank}} for rank in range(count)]
    return run(0, "explain", write(folder / "incident.json", incident), "--trace", folder / "trace.json")


def saved_chat_messages(folder: Path, count: int) -> Cost:
    return run(2, "chat", *NO_JOB, "--messages", write(folder / "chat.json", messages(count)))


def chat_line_bytes(folder: Path, size: int) -> Cost:
    return run(2, "chat", *JOB, typed=write(folder / "line", "word " * (size // 5)))


def job_entries(folder: Path, count: int) -> Cost:
    entry = json.loads((FIXTURES / "formats/job-entry-1.json").read_text())
    for number in range(count):
        write(folder / f"lockstep/jobs/{number:08x}@{socket.gethostname()}/entry.json", entry)
    return run(0, "jobs")


@contextlib.contextmanager
def detached_job() -> Iterator[tuple[int, int]]:
    """Its controller's process, which alone is measured, and its port."""
    job = json.loads(subprocess.check_output([sys.argv[1], "start", *JOB, "--port", "0", "--json"]))["job"]
    try:
        yield job["process_id"], int(job["url"].rpartition(":")[2])
    finally:
        run(0, "stop", job["id"])


def post(port: int, path: str, body: dict[str, object]) -> int:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
        response = connection.getresponse()
        response.read()
        return response.status


def plan_hosts(folder: Path, count: int) -> Cost:
    (folder / "hosts").write_text(f"node-[1-{count}] slots=8\n")
    config = json.loads((FIXTURES / "llama/config.json").read_text()) | {"num_hidden_layers": 80}
    write(folder / "config.json", config)
    return run(0, "plan", "--model", folder, "--hostfile", folder / "hosts", "--gpu-memory", "24GiB")


def api_messages(_: Path, count: int) -> Cost:
    with detached_job() as (controller, port):
        assert post(port, "/v1/chat/completions", {"messages": messages(count)}) == 400  # The context is too short.
        return cost_so_far(controller)


def api_prompts(_: Path, count: int) -> Cost:
    stops = [f"stop {number}" for number in range(64)]
    with detached_job() as (controller, port):
        assert post(port, "/v1/completions", {"prompt": ["a"] * count, "max_tokens": 1, "stop": stops}) == 200
        return cost_so_far(controller)


def api_connections(_: Path, count: int) -> Cost:
    with detached_job() as (controller, port), contextlib.ExitStack() as idle:
        for _ in range(count):
            idle.enter_context(socket.create_connection(("127.0.0.1", port)))
        assert post(port, "/v1/completions", {"prompt": "a", "max_tokens": 1}) == 200
        return cost_so_far(controller)


def socket_requests(_: Path, count: int) -> Cost:
    with detached_job() as (controller, _port):
        run(0, "attach", "--max-new-tokens", 1, *["--prompt", "a"] * count)
        return cost_so_far(controller)


def measure(case: Callable[[Path, int], Cost], size: int) -> Cost:
    # A child's peak starts from its parent's, so no case shares a parent with another.
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1) as parent:
        os.environ["XDG_STATE_HOME"] = folder
        return parent.submit(case, Path(folder), size).result()


def main() -> None:
    os.environ.pop("LOCKSTEP_API_KEY", None)
    usual_sizes = {
        chat_line_bytes: 100_000,
        plan_hosts: 50,
        job_entries: 10,
        batch_files: 2000,
        batch_answered: 100,
        batch_records: 2000,
        batch_record_bytes: 200_000,
        incident_ranks: 16,
        saved_chat_messages: 1000,
        api_messages: 500,
        api_prompts: 50,
        api_connections: 50,
        socket_requests: 50,
    }
    for case, size in usual_sizes.items():
        (time, memory), (more_time, more_memory) = measure(case, size), measure(case, 10 * size)
        print(
            f"{case.__name__:20} {size:>8,}: {time:5.2f} s to {more_time:5.2f} s, "
            f"{memory / 1024:4.0f} MiB to {more_memory / 1024:4.0f} MiB",
            flush=True,
        )


if __name__ == "__main__":
    main()
