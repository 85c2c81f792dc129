"""The files of a run, and the guards on using a folder for one."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import filelock

from lifelong_jax.config import EXECUTION_FIELDS
from lifelong_jax.errors import UserError

FORMAT_VERSION = 1
_LIBRARIES = ("lifelong-jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "tokenizers", "numpy")


@dataclass(frozen=True)
class RunFolder:
    path: Path
    writes: bool = True  # False on all hosts but one.

    @property
    def finished(self) -> Path:
        """Checkpoints of finished stages."""
        return self.path / "checkpoints" / "stages"

    def unfinished(self, stage_id: str) -> Path:
        """Checkpoints taken within one stage."""
        return self.path / "checkpoints" / f"progress-{stage_id}"

    def read(self, name: str) -> dict[str, Any]:
        """`config.json` or `results.json`, if this release can understand it."""
        file = self.path / name
        if not file.is_file():
            raise UserError(f"{self.path} holds no trained run: it has no {name}.")
        try:
            content = json.loads(file.read_bytes())
            newer = content["format_version"] > FORMAT_VERSION
        except ValueError, KeyError, TypeError:
            raise UserError(
                f"{self.path} is not a run: its {name} is damaged or another program's."
            ) from None
        if newer:
            raise UserError(
                f"{self.path} has format version {content['format_version']}, and this release reads "
                f"up to {FORMAT_VERSION}. Upgrade lifelong-jax."
            )
        return content

    def write(self, name: str, content: Mapping[str, Any]) -> None:
        self._replace(name, json.dumps({"format_version": FORMAT_VERSION, **content}, indent=1) + "\n")

    def write_rows(self, name: str, rows: Iterable[Mapping[str, Any]]) -> None:
        self._replace(name, "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))

    def discard_other_replays(self, name: str) -> None:
        """What an abandoned `learn` of another task wrote under this stage's number."""
        for file in list(self.path.glob(f"replay/**/{name.partition('-')[0]}-*.jsonl")):
            if self.writes and file.name != name:
                file.unlink()

    def write_config(self, config: Mapping[str, Any], data: list[dict[str, Any]]) -> None:
        versions = {name: found.version for name in _LIBRARIES for found in metadata.distributions(name=name)}
        self.write("config.json", {"config": config, "data": data, "versions": versions})

    def _replace(self, name: str, text: str) -> None:
        """Readers see the old file or the new one, whenever the process dies."""
        if self.writes:
            file = self.path / name
            file.parent.mkdir(parents=True, exist_ok=True)
            with file.with_name(f".{file.name}.partial").open("w", encoding="utf-8") as partial:
                partial.write(text)
                partial.flush()
                os.fsync(partial.fileno())
            Path(partial.name).replace(file)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other runs out. The system drops the lock when the process ends, however it ends."""
        if not self.writes:
            yield
            return
        names = {entry.name for entry in self.path.iterdir()} if self.path.exists() else set()
        if "config.json" in names:
            self.read("config.json")
        elif names - {".lock", ".config.json.partial"}:
            raise UserError(f"{self.path} is not empty and is not a run. Choose another --workdir.")
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.path / ".lock").acquire(blocking=False)
        except filelock.Timeout:
            raise UserError(f"Another run is using {self.path}.") from None
        with lock:
            yield

    def check_same_run(self, config: Mapping[str, Any], data: list[dict[str, Any]]) -> None:
        """Refuses to go on with a run that was started with other settings or other data."""
        saved = self.read("config.json")
        # Tasks compare by name and content, so that their files may move.
        before, now = (
            json.loads(json.dumps({**settings, "tasks": [task["name"] for task in tasks]}))
            for settings, tasks in ((saved["config"], saved["data"]), (config, data))
        )
        changes = [
            f"{field} was {before[field]!r}, now {value!r}"
            for field, value in now.items()
            if field not in EXECUTION_FIELDS and before.get(field, value) != value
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
