#!/usr/bin/env python3
"""Thousands of clients connect, and then each streams two answers over its connection, all at once. The exit code is 1
unless every one gets the same text.

Usage: connections.py [--clients N] [--tls FILE] PATH_OF_LOCKSTEP MODEL [JOB OPTIONS...]
FILE holds a certificate for 127.0.0.1 and its key.
"""

import argparse
import asyncio
import json
import re
import resource
import ssl
import subprocess
import sys
import time
from pathlib import Path

Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]

BODY = json.dumps({"prompt": "The", "max_tokens": 16, "temperature": 0, "ignore_eos": True, "stream": True})
CALL = (
    "POST /v1/completions HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
    f"Content-Length: {len(BODY)}\r\n\r\n{BODY}"
)


async def stream(connection: Connection) -> str:
    reader, writer = connection
    writer.write(CALL.encode())
    if b" 200 " not in (head := await reader.readuntil(b"\r\n\r\n")):
        sys.exit(f"A call was refused: {head!r}")
    events = b""
    while size := int(await reader.readline(), 16):
        events += (await reader.readexactly(size + 2))[:-2]
    await reader.readline()
    return "".join(json.loads(event[6:])["choices"][0]["text"] for event in events.split(b"\n\n")[:-2])


async def crowd(port: int, clients: int, tls: ssl.SSLContext | None) -> bool:
    start = time.monotonic()
    connections = await asyncio.gather(*(asyncio.open_connection("127.0.0.1", port, ssl=tls) for _ in range(clients)))
    print(f"{clients} connections in {time.monotonic() - start:.1f} s")
    texts: list[str] = []
    for _ in range(2):
        start = time.monotonic()
        texts += await asyncio.gather(*map(stream, connections))
        print(f"{clients} streams in {time.monotonic() - start:.1f} s")
    print(f"{len(set(texts))} distinct of {len(texts)} answers")
    return len(set(texts)) == 1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, default=5000)
    parser.add_argument("--tls", type=Path)
    parser.add_argument("lockstep")
    parser.add_argument("job", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    command = [options.lockstep, "serve", *options.job, "--json", "--port", "0", "--max-queue", str(options.clients)]
    command += ["--tls-cert", options.tls] if options.tls else []
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout is not None
            port = int(json.loads(server.stdout.readline())["url"].rpartition(":")[2])
            tls = ssl.create_default_context(cafile=options.tls) if options.tls else None
            agreed = asyncio.run(crowd(port, options.clients, tls))
            (peak,) = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())
            print(f"The server's memory peaked at {int(peak) // 1024} MiB")
        finally:
            server.terminate()
    return 0 if agreed else 1


if __name__ == "__main__":
    sys.exit(main())
