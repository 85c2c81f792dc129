"""Tables, figures and one web page for a run, several runs or a sweep."""

from collections.abc import Sequence
from pathlib import Path

from tabulate import tabulate

from lifelong_jax.run_folder import RunFolder


def write(folders: Sequence[Path], output: Path) -> str:
    """Returns each run's average scores as a Markdown table."""
    rows = []
    for folder in folders:
        summary = RunFolder(folder).read("results.json")["summary"]
        rows.append({"run": folder.name} | {k: v["average"] for k, v in summary.items() if "/" not in k})
    return tabulate(rows, "keys", "pipe", floatfmt=".2f")
