"""Times `lifelong serve` on Banking77's test messages: python -m benchmarks.serving RUN.

The clients run in this process, on the same cores as the server. Each sends its next message when it has
the answer to its last.
"""

import argparse
import asyncio
import json
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator

from benchmarks.intents import streams


async def client(port: int, texts: Iterator[str], seconds: list[float]) -> None:
    """Plain HTTP on one connection, which leaves the processor to the server."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    for text in texts:
        body, start = json.dumps({"inputs": [text]}).encode(), time.perf_counter()
        writer.write(
            b"POST /predict HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)
        )
        head = await reader.readuntil(b"\r\n\r\n")
        await reader.readexactly(int(re.findall(rb"content-length: (\d+)", head)[0]))
        if not head.startswith(b"HTTP/1.1 200"):
            raise SystemExit(head.decode())
        seconds.append(time.perf_counter() - start)
    writer.close()


async def load(port: int, texts: list[str], clients: int) -> str:
    waiting, seconds, start = iter(texts), [], time.perf_counter()
    await asyncio.gather(*(client(port, waiting, seconds) for _ in range(clients)))
    rate, ranks = len(texts) / (time.perf_counter() - start), statistics.quantiles(seconds, n=100)
    waits = f"median {1000 * ranks[49]:.1f} ms, 99% {1000 * ranks[98]:.0f} ms"
    return f"{clients} client(s): {rate:.0f} requests/s, {waits}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.serving", description=__doc__)
    parser.add_argument("run")
    command = [sys.executable, "run.py", "serve", f"--workdir={parser.parse_args().run}", "--port=0"]
    texts = streams.shuffled([" ".join(row.tokens) for row in streams.read("banking77", "test").scored], 0)
    start = time.perf_counter()
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            port = next(
                int(found[1]) for line in server.stderr if (found := re.search(r"http://.*:(\d+)", line))
            )
            next(line for line in server.stderr if "ready" in line)
            print(f"ready after {time.perf_counter() - start:.1f} s")
            for clients, count in ((1, 500), (8, 1500), (32, len(texts)), (128, len(texts))):
                print(asyncio.run(load(port, texts[:count], clients)), flush=True)
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
