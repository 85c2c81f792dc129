"""The files of a run, and the guards on using a folder for one."""

import functools
import json
import logging
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from types import UnionType
from typing import Any

import filelock

from lifelong_jax.config import CHANGEABLE_FIELDS
from lifelong_jax.errors import UserError

FORMAT_VERSION = 2
_LIBRARIES = ("lifelong-jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "tokenizers", "numpy")


_REQUIRED = {"config.json": {"config", "data"}, "results.json": {"tasks", "stages", "scores"}}

logger = logging.getLogger(__name__)


class Damaged(UserError):
    """`config.json` or `results.json` is missing or cannot be understood."""


@dataclass(frozen=True)
class RunFolder:
    """Where a run's files are, and reading and writing the small ones."""

    path: Path
    writes: bool = True  # False on all hosts but one.

    @property
    def finished(self) -> Path:
        """The folder with the checkpoints of finished stages."""
        return self.path / "checkpoints" / "stages"

    @property
    def parts(self) -> Path:
        """Values that the checkpoints refer to, each written once."""
        return self.path / "parts"

    def unfinished(self, stage_id: str) -> Path:
        """The folder with the checkpoints taken within one stage."""
        return self.path / "checkpoints" / f"progress-{stage_id}"

    def read(self, name: str) -> dict[str, Any]:
        """`config.json` or `results.json`, if this release can understand it."""
        file = self.path / name
        if not file.is_file():
            raise Damaged(f"{self.path} holds no trained run: it has no {name}.")
        try:
            content = json.loads(file.read_bytes())
            newer = content["format_version"] > FORMAT_VERSION
            if not newer and _REQUIRED[name] - content.keys():
                raise KeyError(name)
        except ValueError, KeyError, TypeError:
            raise Damaged(f"{self.path} is not a run: its {name} is damaged or another program's.") from None
        if newer:
            raise UserError(
                f"{self.path} has format version {content['format_version']}, and this release reads "
                f"up to {FORMAT_VERSION}. Upgrade lifelong-jax."
            )
        return content

    def read_if_whole(self, name: str) -> dict[str, Any] | None:
        """Like `read`, but None for a missing or damaged file, which the checkpoints can replace."""
        try:
            return self.read(name)
        except Damaged:
            return None

    def check_is_run(self) -> None:
        """Refuses a newer format, and a folder with neither a run's settings nor its checkpoints."""
        if not self.read_if_whole("config.json") and not any(self.finished.glob("*/index")):
            self.read("config.json")

    def write(self, name: str, content: Mapping[str, Any]) -> None:
        self._replace(name, json.dumps({"format_version": FORMAT_VERSION, **content}, indent=1) + "\n")

    def write_rows(self, name: str, rows: Iterable[Mapping[str, Any]]) -> None:
        self._replace(name, "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))

    def unfinished_folders(self) -> list[Path]:
        return list(self.finished.parent.glob(self.unfinished("[0-9]*-*").name))

    def discard_unfinished(self) -> None:
        for path in self.unfinished_folders() if self.writes else ():
            shutil.rmtree(path)

    def discard_replays(self, stage: int) -> None:
        """Removes what earlier attempts at this stage wrote under `replay/`."""
        self._discard(f"replay/**/{stage + 1:02d}-*.jsonl")

    def discard_samples(self) -> None:
        """Removes every stage's generated text. The counts stay."""
        self._discard("replay/[0-9][0-9]*-*.jsonl")

    def _discard(self, pattern: str) -> None:
        for file in list(self.path.glob(pattern)) if self.writes else ():
            file.unlink()

    def write_config(self, config: Mapping[str, Any], data: list[dict[str, Any]], **more: Any) -> None:
        self.write("config.json", {"config": config, "data": data, **more, "versions": _versions()})

    def _replace(self, name: str, text: str) -> None:
        if self.writes:
            write_whole(self.path / name, text)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other runs out. The system drops the lock when the process ends, however it ends."""
        if not self.writes:
            yield
            return
        names = {entry.name for entry in self.path.iterdir()} if self.path.exists() else set()
        if "config.json" in names or self.finished.exists():
            self.check_is_run()
        elif names - {".lock", ".config.json.partial"}:
            raise UserError(f"{self.path} is not empty and is not a run. Choose another --workdir.")
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.path / ".lock").acquire(blocking=False)
        except filelock.Timeout:
            raise UserError(f"Another run is using {self.path}.") from None
        with lock:
            yield

    def check_same_run(
        self, saved: Mapping[str, Any], config: Mapping[str, Any], data: list[dict[str, Any]]
    ) -> None:
        """Refuses to go on with a run whose `saved` config and data are not these."""
        # Tasks compare by name and content, so that their files may move.
        before, now = (
            json.loads(json.dumps({**settings, "tasks": [task["name"] for task in tasks]}))
            for settings, tasks in ((saved["config"], saved["data"]), (config, data))
        )
        changes = [
            f"{field} was {before[field]!r}, now {value!r}"
            for field, value in now.items()
            if field not in CHANGEABLE_FIELDS and before.get(field, value) != value
        ]
        if not changes:
            for old, new in zip(saved["data"], data, strict=True):
                changes += [
                    f"the {split} rows of {new['name']} changed"
                    for split, fingerprint in new["fingerprints"].items()
                    if old["fingerprints"][split] != fingerprint
                ]
                if old["metric"] != new["metric"]:
                    changes.append(f"the metric of {new['name']} changed")
        if changes:
            raise UserError(f"{self.path} holds another run: {'; '.join(changes)}. Choose another --workdir.")


@functools.cache
def _versions() -> dict[str, str]:
    return {name: found.version for name in _LIBRARIES for found in metadata.distributions(name=name)}


def write_whole(file: Path, content: str | bytes) -> None:
    """Readers see the old file or the new one, whenever the process dies."""
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.with_name(f".{file.name}.partial").open("wb") as partial:
        partial.write(content.encode() if isinstance(content, str) else content)
        partial.flush()
        os.fsync(partial.fileno())
    Path(partial.name).replace(file)


def read_rows(file: Path, fields: Mapping[str, type | UnionType]) -> list[dict[str, Any]]:
    """The lines of one of a run's logs that have these `fields`. No model depends on a damaged one.

    A line without its newline is still being written, and is left out.
    """
    rows, lines = [], file.read_bytes().split(b"\n")[:-1] if file.exists() else []
    for line in lines:
        with suppress(ValueError, KeyError, TypeError):
            row = json.loads(line)
            if all(isinstance(row[field], kind) for field, kind in fields.items()):
                rows.append(row)
    if len(rows) < len(lines):
        logger.warning("Leaving out %d damaged line(s) of %s.", len(lines) - len(rows), file)
    return rows


def read_log(file: Path) -> list[dict[str, Any]]:
    """The lines of `metrics.jsonl`."""
    rows = read_rows(file, {"kind": str, "stage": int, "epoch": int | float, "step": int, "values": dict})
    return [row for row in rows if all(isinstance(value, int | float) for value in row["values"].values())]
