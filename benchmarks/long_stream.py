"""What the last stage of a long stream costs beside the tenth: python -m benchmarks.long_stream.

Each task is 100 training and 40 test rows of SNIPS, with slots and intents of its own. One `train` learns
ten of them and another learns all; `learn` then adds one more to each. Other flags go to `train`.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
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


def saved_at(run: Path, task: int) -> float:
    (part,) = run.glob(f"parts/task-{task}-statistics.*")
    return part.stat().st_mtime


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
        tasks, table = write_tasks(folder, options.tasks + 1, options.shared_words), []
        for count in (EARLY, options.tasks):
            run = folder / f"run{count}"
            lifelong(run, "train", "--config=cl_lstm", f"--config.tasks={','.join(tasks[:count])}", *flags)
            # From one stage's save to the next one's, or to the end of the command, after its report.
            tenth, last = (
                saved_at(run, EARLY) - saved_at(run, EARLY - 1),
                time.time() - saved_at(run, count - 1),
            )
            size = sum(file.stat().st_size for file in run.rglob("*") if file.is_file()) / 1e6
            learned = lifelong(run, "learn", f"--task={tasks[count]}", "--config.allow_forgetting")
            table.append([count, tenth, last, learned, size])
    headers = ["tasks", "tenth stage, s", "last stage and report, s", "one more by learn, s", "MB"]
    print(tabulate(table, headers, tablefmt="github", floatfmt=".2f"))


if __name__ == "__main__":
    main()
