"""Times what the host does before and between steps: python -m benchmarks.scale SYSTEM ROWS.

The rows are SST's or SNIPS's, repeated with a number added, and one very long row among them.
"""

import argparse
import itertools
import json
import resource
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from lifelong_cli.systems import find_system
from lifelong_jax.config import override, read_preset
from lifelong_jax.devices import Devices
from lifelong_jax.learner import Stage
from lifelong_jax.task import SPLITS

BATCH, MOST_BATCHES = 256, 200


def _rows(name: str, real: Any) -> Iterator[dict[str, Any]]:
    if name == "lamal":
        yield {"context": "word " * 180_000, "question": "Why?", "answer": "long"}
        for number, row in enumerate(itertools.cycle(real)):
            yield {"context": f"{row.context} {number}", "question": row.question, "answer": row.answers[0]}
    yield {"tokens": ["word"] * 1000, "tags": ["O"] * 1000, "intent": "long"}
    for number, row in enumerate(itertools.cycle(real)):
        words = [*row.tokens, str(number // len(real))]
        yield {"tokens": words, "tags": [*row.tags, "O"], "intent": row.intent}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("system", choices=("lamal", "cl_lstm"))
    parser.add_argument("rows", type=int)
    options = parser.parse_args()
    system, config = find_system(options.system), override(read_preset(options.system), {"batch_size": BATCH})
    real = system.load_task("sst" if options.system == "lamal" else "snips", config, ("train",)).train
    learner = system.learner(config, Devices.first(1))
    state = learner.initial()

    with tempfile.TemporaryDirectory() as folder:
        with Path(folder, "train.jsonl").open("w") as file:
            rows = itertools.islice(_rows(options.system, real), options.rows)
            file.writelines(json.dumps(row) + "\n" for row in rows)
        times = [time.perf_counter()]
        stage = Stage(0, [system.load_task(folder, config, SPLITS)], seed=0)
    times.append(time.perf_counter())
    state = system.methods[config.method].prepare(learner, learner.prepare(state, stage), stage)
    epoch = learner.lesson(state, stage).batches(0)
    times.append(time.perf_counter())
    batches = list(itertools.islice(epoch, MOST_BATCHES))
    times.append(time.perf_counter())

    reading, preparing, batching = np.diff(times)
    feed = f"{sum(batch.examples for batch in batches) / batching:,.0f} rows/s"
    if options.system == "lamal":
        tokens = sum(np.count_nonzero(batch.arrays.pieces.positions_RL) + batch.examples for batch in batches)
        feed += f", {tokens / batching:,.0f} tokens/s"
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"reading {reading:.1f} s, preparing {preparing:.1f} s, batches at {feed}, peak {peak:.1f} GB")


if __name__ == "__main__":
    main()
