"""LAMAL on three tasks of 11 Banking77 intents, beside naive Bayes: python -m benchmarks.close_labels.

It then learns 30 more rows of the first task's intents. Each seed draws its own intents and rows, and any
--config.FIELD=VALUE overrides the preset.
"""

import argparse
import functools
import itertools
import json
import statistics
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

from benchmarks.intents import baselines, streams
from benchmarks.intents.streams import Month
from lifelong_cli import api

TASKS, ROWS_AN_INTENT, MORE_ROWS, VALID_ROWS_AN_INTENT = 3, 15, 30, 40


def months(split: str, seed: int) -> list[Month]:
    """The tasks, and last the further rows. Validation rows are training rows that were not drawn."""
    found, spare = [], []
    for part in range(1, TASKS + 1):
        month, grouped = streams.read(f"banking77?part={part}/7&order={seed}", "test"), defaultdict(list)
        for row in streams.shuffled(month.train, seed):
            grouped[row.intent].append(row)
        train = [row for rows in grouped.values() for row in rows[:ROWS_AN_INTENT]]
        unused = [rows[ROWS_AN_INTENT:] for rows in grouped.values()]
        valid = [row for rows in unused for row in rows[3:][:VALID_ROWS_AN_INTENT]]
        found.append(Month(train, month.scored if split == "test" else valid))
        spare += [row for rows in unused for row in rows[:3]]
    return [*found, Month(spare[:MORE_ROWS], found[0].scored[::40])]


def naive_bayes(split: str, seed: int) -> float:
    make, settings = baselines.BASELINES["incremental naive Bayes"]
    best = max(settings, key=functools.partial(baselines.accuracy, make, months("valid", seed)[:TASKS]))
    return baselines.accuracy(make, months(split, seed)[:TASKS], best)


def write(stream: list[Month], folder: Path) -> list[str]:
    for (number, month), split in itertools.product(enumerate(stream), (0, 1)):
        rows = [
            {
                "text": " ".join(row.tokens),
                "question": "What is the intent?",
                "label": row.intent.replace("_", " "),
            }
            for row in month[split]
        ]
        (folder / str(number)).mkdir(exist_ok=True)
        (folder / str(number) / f"{('train', 'test')[split]}.jsonl").write_text(
            "\n".join(map(json.dumps, rows))
        )
    return [str(folder / str(number)) for number in range(len(stream))]


def scores(preset: str, split: str, seed: int, **overrides: Any) -> tuple[float, float]:
    """The three tasks' average, before and after the further rows."""
    with tempfile.TemporaryDirectory() as scratch:
        *tasks, more = write(months(split, seed), Path(scratch))
        api.train(preset, Path(scratch, "run"), tasks=tasks, seed=seed, score_every=TASKS, **overrides)
        matrix = api.learn(Path(scratch, "run"), more, allow_forgetting=True).results["scores"]["score"]
    return statistics.fmean(matrix[-2][:TASKS]), statistics.fmean(matrix[-1][:TASKS])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.close_labels", description=__doc__)
    parser.add_argument("--preset", default="lamal")
    parser.add_argument("--split", choices=("valid", "test"), default="test")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(3))
    options, flags = parser.parse_known_args()
    overrides = dict(flag.removeprefix("--config.").split("=", 1) for flag in flags)
    api.speed_up_process()
    for seed in options.seeds:
        before, after = scores(options.preset, options.split, seed, **overrides)
        bayes = naive_bayes(options.split, seed)
        print(f"seed {seed}: {before:.2f}, then {after:.2f}; naive Bayes {bayes:.2f}", flush=True)


if __name__ == "__main__":
    main()
