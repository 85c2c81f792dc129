"""`metrics.jsonl`, and the same values as TensorBoard events."""

import json
import time
from collections.abc import Mapping
from typing import Any

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary

from lifelong_jax.run_folder import RunFolder, read_log


class MetricsLog:
    """Opens at the line count that a checkpoint recorded, so that a resumed run doubles no line.

    `stage` is the last one that those lines can be of.
    """

    def __init__(self, folder: RunFolder, lines: int, stage: int) -> None:
        self.lines = lines
        self._writes = folder.writes
        if not self._writes:
            return
        file, events = folder.path / "metrics.jsonl", folder.path / "tensorboard"
        rows = read_log(file)[:lines]
        while rows and rows[-1]["stage"] > stage:  # Lost lines have let in those of an abandoned stage.
            rows.pop()
        folder.write_rows(file.name, rows)
        self.lines = len(rows)
        self._file = file.open("a", encoding="utf-8", buffering=1)
        events.mkdir(exist_ok=True)
        for old in events.glob("events.out.tfevents.*"):
            old.unlink()
        self._events = EventsWriter(str(events / "events"))
        for row in rows:
            self._add_event(row)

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
        self._events.write_event(
            Event(wall_time=time.time(), step=row["step"], summary=Summary(value=values))
        )

    def close(self) -> None:
        if self._writes:
            self._file.close()
            self._events.close()
