"""Plots Banking77's accuracy by month: python -m benchmarks.intents.plot OUTPUT.png LABEL=RUN..."""

import argparse
import json
import statistics
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.intents import baselines, streams
from lifelong_cli import api


def by_month(run: str) -> list[float]:
    """After each month, the mean over the months so far."""
    matrix = json.loads(Path(run, "results.json").read_bytes())["scores"]["intent_accuracy"]
    return [statistics.fmean(row[: month + 1]) for month, row in enumerate(matrix)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.intents.plot", description=__doc__)
    parser.add_argument("output")
    parser.add_argument("runs", nargs="+", metavar="LABEL=RUN")
    options = parser.parse_args()
    api.speed_up_process()
    lines = {label: by_month(run) for label, _, run in (one.rpartition("=") for one in options.runs)}
    months = streams.STREAMS["banking77"]("test", 0)
    for name, _, score in baselines.tuned("banking77"):
        label = f"{name}, all rows kept" if name == "logistic regression" else name
        lines[label] = [score(months[: month + 1]) for month in range(len(months))]

    figure = Figure(figsize=(7, 3.8), layout="constrained")
    axes = figure.subplots()
    for number, (label, scores) in enumerate(lines.items()):
        style = {"linewidth": 1.2, "linestyle": "--"} if number else {"linewidth": 2.5}
        axes.plot(range(1, len(scores) + 1), scores, marker="o", markersize=4, label=label, **style)
    axes.set(
        title="Banking77, 11 new intents a month", xlabel="month", ylabel="accuracy on all intents so far"
    )
    axes.grid(alpha=0.3)
    axes.legend(frameon=False, fontsize=9)
    figure.savefig(options.output, dpi=110)


if __name__ == "__main__":
    main()
