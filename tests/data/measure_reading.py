"""Times reading a large task, with both other splits held out: python tests/data/measure_reading.py ROWS"""

import json
import logging
import resource
import sys
import tempfile
import time
from collections import deque
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from cl_lstm_jax import tasks as cl_lstm
from lamal_jax import tasks as lamal
from lifelong_jax.config import shared_defaults

QA = json.dumps(
    {"context": "Anna takes train @ to Paris on Monday.", "question": "Where?", "answer": "Paris"}
)
TAGGED = "book:O seat:O @:B-seat from:O new:B-from york:I-from to:O boston:B-to today:B-day <=> book"
CASES = {
    "LAMAL JSONL": ("train.jsonl", QA, lambda path: lamal.load(str(path), shared_defaults("lamal"))),
    "CL-LSTM word:TAG": ("train", TAGGED, lambda path: cl_lstm.load(str(path), shared_defaults("cl_lstm"))),
    "CL-LSTM inputs": (
        "in.txt",
        "book seat @ from new york to boston today",
        lambda path: deque(cl_lstm.read_inputs(path), 0),
    ),
}


def measure(case, rows):
    logging.disable()
    name, line, read = CASES[case]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, name)
        with path.open("w") as file:
            file.writelines(line.replace("@", str(i)) + "\n" for i in range(rows))
            file.write(line.replace("@", "x" * 900_000))  # One very long row among the short ones.
        start = time.perf_counter()
        read(path)
        seconds = time.perf_counter() - start
    return f"{case}: {seconds:.2f} s, {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024} MiB"


if __name__ == "__main__":
    for case in CASES:
        with ProcessPoolExecutor(1) as fresh:
            print(fresh.submit(measure, case, int(sys.argv[1])).result())
