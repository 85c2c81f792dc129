"""`metrics.jsonl`, and the same values as TensorBoard events."""

import json
import time
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import RecordWriter

from lifelong_jax.storage.run_folder import RunFolder, read_log

_EVENTS = "events.out.tfevents."


class MetricsLog:
    """The log of one stage. It opens where a checkpoint left it, so that a resumed run doubles no line.

    Args:
        folder: The run's folder.
        stage: The stage's number, as in `Saved.stage_numbers`.
        lines: How many lines the log had at that checkpoint.
        resumed: Whether the checkpoint was taken within this stage, and not at the end of the one before.
    """

    def __init__(self, folder: RunFolder, stage: int, lines: int, resumed: bool) -> None:
        self.lines = lines
        self._writes = folder.writes
        if not self._writes:
            return
        file, events = folder.path / "metrics.jsonl", folder.path / "tensorboard"
        rows = read_log(file)[:lines]
        while rows and rows[-1]["stage"] >= stage + resumed:  # Lost lines have let in abandoned ones.
            rows.pop()
        folder.write_rows(file.name, rows)
        self.lines = len(rows)
        self._file = file.open("a", encoding="utf-8", buffering=1)
        # Each stage has a file of events, so that only the last is written again.
        events.mkdir(exist_ok=True)
        names = [f"{_EVENTS}{number + 1:05d}.lifelong" for number in range(stage + 1)]
        for old in events.glob(f"{_EVENTS}*"):
            if old.name not in names[:-1]:
                old.unlink()
        for number, name in enumerate(names):
            if not (events / name).exists():
                self._events = RecordWriter(str(events / name))
                self._events.write(
                    Event(wall_time=time.time(), file_version="brain.Event:2").SerializeToString()
                )
                for row in rows:
                    if row["stage"] == number:
                        self._add_event(row)
                if number < stage:
                    self._events.close()

    def write(self, kind: str, stage: int, epoch: float, step: int, values: Mapping[str, float]) -> None:
        """`epoch` counts within the stage, `step` over the whole stream."""
        self.lines += 1
        if self._writes:
            row = {"kind": kind, "stage": stage, "epoch": round(epoch, 4), "step": step, "values": values}
            self._file.write(json.dumps(row, ensure_ascii=False) + "\n")
            self._add_event(row)
            self._events.flush()

    def _add_event(self, row: Mapping[str, Any]) -> None:
        values = [Summary.Value(tag=f"{row['kind']}/{k}", simple_value=v) for k, v in row["values"].items()]
        event = Event(wall_time=time.time(), step=row["step"], summary=Summary(value=values))
        self._events.write(event.SerializeToString())

    def close(self) -> None:
        if self._writes:
            self._file.close()
            self._events.close()


def keep_only(folder: RunFolder, stages: Sequence[int], tasks: Collection[str]) -> None:
    """Removes the lines of all other stages, and the scores of all other tasks."""
    rows, owners = [], tuple(f"{task}/" for task in tasks)
    for row in read_log(folder.path / "metrics.jsonl"):
        values = {k: v for k, v in row["values"].items() if row["kind"] != "scores" or k.startswith(owners)}
        rows += [row | {"values": values}] if row["stage"] in stages else []
    folder.write_rows("metrics.jsonl", rows)
    for file in list(folder.path.glob(f"tensorboard/{_EVENTS}*")):
        file.unlink()
    MetricsLog(folder, stages[-1], len(rows), resumed=True).close()
