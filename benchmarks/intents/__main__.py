"""Learns streams of intents and slots, and prints their scores: python -m benchmarks.intents STREAM...

Any --config.FIELD=VALUE overrides the preset. Each seed draws its own order of intents, and its own rows.
"""

import argparse
import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from benchmarks.intents import streams
from lifelong_cli import api


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.intents", description=__doc__)
    parser.add_argument("streams", nargs="+", choices=streams.STREAMS)
    parser.add_argument("--preset", default="cl_lstm")
    parser.add_argument("--split", choices=("valid", "test"), default="test")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--workdir", type=Path, help="keeps the tasks and runs here")
    options, flags = parser.parse_known_args()
    overrides = dict(flag.removeprefix("--config.").split("=", 1) for flag in flags)
    api.speed_up_process()
    for name in options.streams:
        found = defaultdict(list)
        for seed in range(options.seeds):
            with tempfile.TemporaryDirectory() as scratch:
                folder = (options.workdir or Path(scratch)) / f"{name}-{seed}"
                tasks = streams.write(streams.STREAMS[name](options.split, seed), folder)
                start = time.perf_counter()
                model = api.train(options.preset, folder / "run", tasks=tasks, seed=seed, **overrides)
                found["seconds"].append(time.perf_counter() - start)
            for metric, summary in model.results["summary"].items():
                found[metric].append(summary["average"])
        for metric, values in found.items():
            each = ", ".join(f"{value:.2f}" for value in values)
            print(f"{name} {metric}: {statistics.fmean(values):.2f} ({each})", flush=True)


if __name__ == "__main__":
    main()
