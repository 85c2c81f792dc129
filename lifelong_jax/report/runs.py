"""Reading run folders, finished or not."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from lifelong_jax import scores
from lifelong_jax.errors import UserError
from lifelong_jax.estimates import Estimate, margin
from lifelong_jax.storage.run_folder import RunFolder, read_log, read_rows

type Curve = dict[float, float]  # By position in the stream: stage i runs from i to i + 1.

_COUNTS: dict[str, Any] = {"task": str | None, "asked": int, "drawn": int, "kept": int, "rejected": dict}


@dataclass(frozen=True)
class Run:
    path: Path
    config: dict[str, Any]
    data: list[dict[str, Any]]
    results: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> Run:
        folder = RunFolder(path)
        saved = folder.read("config.json")
        scored, split = (path / "results.json").exists(), saved["config"]["score_split"]
        results = folder.read("results.json") if scored else scores.results(saved["data"], [], split)
        if "rows" not in results:
            results = scores.with_rows(results, saved["data"], split)
        return cls(path, saved["config"], saved["data"], results)

    @property
    def tasks(self) -> list[str]:
        return self.results["tasks"]

    @property
    def long(self) -> bool:
        """Whether it has too many tasks for a table or a figure to name them all."""
        return len(self.tasks) > scores.SHORT_STREAM

    @property
    def joint(self) -> bool:
        return len(self.tasks) > 1 and self.results["stages"] == ["+".join(self.tasks)]

    @property
    def stages(self) -> list[str]:
        """Those still to come included."""
        return self.results["stages"] if self.joint else self.tasks

    @property
    def finished(self) -> bool:
        return len(self.results["stages"]) == len(self.stages)

    @property
    def metrics(self) -> list[str]:
        return [metric for metric in self.results["scores"] if "/" not in metric]

    @property
    def unscored(self) -> list[str]:
        """Tasks whose rows were gone, or learned, when the last stage was scored."""
        scored = {task for metric in self.metrics for task in self.final(metric)}
        return [task for task in self.tasks if task not in scored]

    def final(self, metric: str) -> dict[str, Estimate]:
        return scores.final(self.results, metric)

    def summary(self, metric: str, name: str = "average") -> float | None:
        return self.results["summary"].get(metric, {}).get(name)

    def interval(self, metric: str, over_rows: bool = False) -> float | None:
        """Half the width of the average's 95% interval."""
        return margin(list(self.final(metric).values()), over_rows)

    def rows(self, metric: str) -> int:
        return sum(estimate.rows for estimate in self.final(metric).values())

    def score_curve(self, task: str, metric: str) -> Curve:
        matrix, column = self.results["scores"].get(metric, ()), self.tasks.index(task)
        ends = {stage + 1.0: row[column] for stage, row in enumerate(matrix) if row[column] is not None}
        return dict(sorted((self.curve("scores", f"{task}/{metric}") | ends).items()))

    def curve(self, kind: str, name: str) -> Curve:
        return self._curves.get(kind, {}).get(name, {})

    def logged(self, kind: str) -> list[str]:
        return list(self._curves.get(kind, {}))

    @cached_property
    def _curves(self) -> dict[str, dict[str, Curve]]:
        # A `learn` that failed leaves lines of a stage that the run does not have.
        numbers = self.results.get("stage_numbers") or range(len(self.results["stages"]))
        places = {
            n: place for place, n in enumerate([*numbers, max(numbers, default=-1) + 1][: len(self.stages)])
        }
        logged = read_log(self.path / "metrics.jsonl")
        rows: list[dict[str, Any]] = [
            row | {"stage": places[row["stage"]]} for row in logged if row["stage"] in places
        ]
        epochs = {row["stage"]: row["epoch"] for row in rows}
        epochs[len(self.results["stages"])] = self.config["epochs"]
        curves: dict[str, dict[str, Curve]] = {}
        for row in rows:
            position = row["stage"] + row["epoch"] / (epochs[row["stage"]] or 1)
            for name, value in row["values"].items():
                curves.setdefault(row["kind"], {}).setdefault(name, {})[position] = value
        return curves

    @cached_property
    def replay_counts(self) -> list[dict[str, Any]]:
        files = self.replay_files("counts")
        return [{"stage": file.stem, **row} for file in files for row in read_rows(file, _COUNTS)]

    def replay_files(self, folder: str = "") -> list[Path]:
        files = (self.path / "replay" / folder).glob("[0-9]*-*.jsonl")
        return sorted(files, key=lambda file: (file.name.index("-"), file.name))


def usable_share(counts: Sequence[Mapping[str, Any]]) -> float | None:
    """The yield of pseudo samples, in percent. A surplus sample was sound, but not needed."""
    drawn = sum(row["drawn"] for row in counts)
    usable = sum(row["kept"] + row["rejected"].get("surplus", 0) for row in counts)
    return 100 * usable / drawn if drawn else None


def find_runs(folders: Sequence[Path]) -> list[Run]:
    """Each folder is a run, or holds runs as a sweep does."""
    paths: list[Path] = []
    for folder in folders:
        if not folder.is_dir():
            raise UserError(f"There is no folder {folder}.")
        # An exported model has a config.json too.
        inner = [
            path
            for path in sorted(folder.iterdir())
            if (path / "config.json").is_file() and not (path / "model.safetensors").exists()
        ]
        found = [folder] if (folder / "config.json").is_file() else inner
        if not found:
            raise UserError(f"{folder} is neither a run nor a sweep: it holds no config.json.")
        paths += (path.resolve() for path in found)
    return [Run.read(path) for path in dict.fromkeys(paths)]
