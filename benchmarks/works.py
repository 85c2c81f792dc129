"""The work that every side is timed on."""

import os
import shutil
import statistics
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

ON_GPU = shutil.which("nvidia-smi") is not None and os.environ.get("JAX_PLATFORMS") != "cpu"


@dataclass(frozen=True)
class Work:
    kind: str  # "train", "sample", "answer" or "tag".
    task: str
    batch: int = 0
    one_pass: bool = False
    modules: int = 0  # Of a CL-LSTM; one module is the BiLSTM. With none, the model is GPT-2.

    @property
    def name(self) -> str:
        modules = self.modules and f"lstm{self.modules}"
        parts = (self.kind, modules, self.task, self.batch, self.one_pass and "one_pass")
        return "-".join(str(part) for part in parts if part)


WORKS = {
    work.name: work
    for work in (
        *(Work("train", "sst", batch, one_pass) for batch in (4, 32, 256) for one_pass in (False, True)),
        *(Work("train", "woz", batch) for batch in (4, 32)),
        *(Work("train", "squad", batch, True) for batch in (4, 64)),
        Work("sample", ""),
        *(Work("answer", task) for task in ("srl", "woz", "sst")),
        *(Work("train", "snips", 32, modules=modules) for modules in (1, 3, 5)),
        Work("tag", "snips", modules=1),
    )
}


def median_rate(rounds: Iterable[Callable[[], int]]) -> float:
    """Each round does its work to the end, and says how many real examples that was."""
    rates = []
    for work in rounds:
        start = time.perf_counter()
        rates.append(work() / (time.perf_counter() - start))
    return statistics.median(rates)


def warmed(work: Callable[[], int], rounds: int) -> dict[str, float]:
    """The rate of work that was done once before, and the seconds that the first time took beyond it."""
    start = time.perf_counter()
    count = work()
    first = time.perf_counter() - start
    rate = median_rate([work] * rounds)
    return {"rate": rate, "compile": max(first - count / rate, 0)}
