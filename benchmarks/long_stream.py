"""What the last stage of a long stream costs beside the tenth: python -m benchmarks.long_stream.

Each task is 100 training and 40 test rows of SNIPS, with slots and intents of its own. `train` learns all
but the last in one process. The tenth and the last task are also each added by `lifelong learn`, which
includes starting up, opening the run, scoring every task and writing the report.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from tabulate import tabulate

from benchmarks.cl_lstm.inputs import utterances

EARLY, TRAIN_ROWS, TEST_ROWS = 10, 100, 40


def write_tasks(folder: Path, count: int, shared_words: bool) -> list[str]:
    """Task n marks its labels with n, and unless they are to be `shared_words`, its words too."""
    rows, size = utterances("snips"), TRAIN_ROWS + TEST_ROWS
    for number in range(count):
        mark = "" if shared_words else f"x{number}"
        lines = [
            json.dumps(
                {
                    "tokens": [f"{token}{mark}" for token in row.tokens],
                    "tags": [tag if tag == "O" else f"{tag}{number}" for tag in row.tags or ()],
                    "intent": f"{row.intent}{number}",
                }
            )
            for row in (rows[(number * size + index) % len(rows)] for index in range(size))
        ]
        (folder / f"task{number + 1}").mkdir()
        for split, part in (("train", lines[:TRAIN_ROWS]), ("test", lines[TRAIN_ROWS:])):
            (folder / f"task{number + 1}" / f"{split}.jsonl").write_text("\n".join(part) + "\n")
    return [str(folder / f"task{number + 1}") for number in range(count)]


def train(run: Path, tasks: Sequence[str], flags: Sequence[str]) -> float:
    """The seconds from the end of the last stage but one to the end of the command."""
    command = ["train", "--config=cl_lstm", f"--config.tasks={','.join(tasks)}", *flags]
    lifelong(run, *command)
    (before, _) = sorted((run / "checkpoints/stages").iterdir(), key=lambda path: int(path.name))
    return time.time() - before.stat().st_mtime


def lifelong(run: Path, *arguments: str) -> float:
    """Runs a command from a cold compilation cache, and gives its seconds."""
    with tempfile.TemporaryDirectory() as cache:
        start = time.perf_counter()
        command = [sys.executable, "run.py", *arguments, f"--workdir={run}"]
        subprocess.run(
            command, check=True, capture_output=True, env=os.environ | {"LIFELONG_CACHE_DIR": cache}
        )
        return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.long_stream", description=__doc__)
    parser.add_argument("--tasks", type=int, default=100)
    parser.add_argument(
        "--shared_words", action="store_true", help="so that the router scatters each task's rows"
    )
    parser.add_argument("--workdir", type=Path, help="keeps the runs here")
    options, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.workdir or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        tasks, table = write_tasks(folder, options.tasks, options.shared_words), []
        for count in (EARLY, options.tasks):
            run = folder / f"run{count}"
            trained = train(run, tasks[: count - 1], flags)
            learned = lifelong(run, "learn", f"--task={tasks[count - 1]}", "--config.allow_forgetting")
            size = sum(file.stat().st_size for file in run.rglob("*") if file.is_file()) / 1e6
            table.append([count, trained, learned, size, size / count])
    headers = ["tasks", "train's last stage, s", "learn, s", "MB", "MB a task"]
    print(tabulate(table, headers, tablefmt="github", floatfmt=".2f"))


if __name__ == "__main__":
    main()
