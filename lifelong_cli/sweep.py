"""`sweep`: one run folder for each cell of a grid of settings."""

import gc
import hashlib
import itertools
import json
import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import filelock
import jax
from ml_collections import ConfigDict

from lifelong_cli import api
from lifelong_cli.systems import find_system
from lifelong_jax import report
from lifelong_jax.config import EXECUTION_FIELDS, override, read_preset, read_sweep
from lifelong_jax.errors import UserError
from lifelong_jax.report.runs import Run
from lifelong_jax.storage.run_folder import RunFolder
from lifelong_jax.stream import loop

_LONGEST_NAME = 120

logger = logging.getLogger(__name__)


def run(preset: str, workdir: Path, overrides: Mapping[str, str], grid: Sequence[str]) -> str:
    """Trains the cells that are not finished, and returns the table of them all."""
    cells = plan(preset, overrides, grid)
    if (workdir / "config.json").exists():
        raise UserError(f"{workdir} is a single run. Give the sweep a --workdir of its own.")
    report.check_is_ours(workdir)
    failures = {}
    for number, (name, config) in enumerate(cells.items(), 1):
        logger.info("Cell %d of %d: %s", number, len(cells), name)
        try:
            _complete(config, workdir / name)
        except UserError as error:
            if isinstance(error.__context__, filelock.Timeout):
                logger.info("Another process is training it.")
            else:
                logger.error("It failed: %s", error)
                failures[name] = str(error)
    started = [name for name in cells if name not in failures and (workdir / name / "config.json").exists()]
    table = report.write([workdir / name for name in started], workdir) if started else ""
    if failures:
        print(table)
        name, cause = next(iter(failures.items()))
        raise UserError(f"{len(failures)} of {len(cells)} cells failed. The first was {name}: {cause}")
    return table


def plan(preset: str, overrides: Mapping[str, str], grid: Sequence[str]) -> dict[str, ConfigDict]:
    """Checked settings by folder name. An override wins over the preset's cells; equal cells are one."""
    base = read_preset(preset)
    cells: dict[str, ConfigDict] = {}
    for cell in _product(grid, base, overrides) if grid else read_sweep(preset):
        config = override(base, {**cell, **overrides})
        loop.checked_method(find_system(config.system), config)
        cells.setdefault(_name(config, base), config)
    return cells


def _product(grid: Sequence[str], base: ConfigDict, overrides: Mapping[str, str]) -> list[dict[str, str]]:
    """A field that holds a list, as `tasks` does, takes one value from each flag that names it."""
    axes: dict[str, list[str]] = {}
    for flag in grid:
        field, _, values = flag.partition("=")
        if not values.strip(", "):
            raise UserError(f"--grid takes FIELD=A,B, not {flag!r}.")
        if field in overrides:
            raise UserError(f"{field} is given to both --grid and --config.{field}. Keep one.")
        if field in EXECUTION_FIELDS:
            raise UserError(f"{field} does not change what a run computes. Set it with --config.{field}.")
        listed = [values] if isinstance(base.get(field), tuple) else values.split(",")
        axes.setdefault(field, []).extend(value.strip() for value in listed if value.strip())
    # Seeds vary slowest, so that a sweep cut short has run every setting.
    fields = sorted(axes, key=lambda field: field != "seed")
    cells = itertools.product(*(axes[field] for field in fields))
    return [dict(zip(fields, values, strict=True)) for values in cells]


def _name(config: ConfigDict, base: ConfigDict) -> str:
    """The method, what differs from the preset, and the seed: the same in whichever grid a cell stands."""
    unnamed = ("method", "seed", *EXECUTION_FIELDS)
    changed = {
        field: value for field, value in config.items() if field not in unnamed and value != base[field]
    }
    words, shortened = [_safe(config.method)], False
    for field, value in changed.items():
        items = [str(item) for item in (value if isinstance(value, tuple) else [value])]
        short = [_safe(Path(item).name) for item in items]
        shortened |= short != items
        words.append(f"{field}={'+'.join(short)}")
    name = ",".join(words)
    if shortened or len(name) > _LONGEST_NAME:
        digest = hashlib.sha256(json.dumps(changed).encode()).hexdigest()[:8]
        name = f"{name[:_LONGEST_NAME]}-{digest}"
    return f"{name},seed={config.seed}"


def _safe(text: str) -> str:
    return re.sub(r"[^\w.-]+", "-", text, flags=re.ASCII)


def _complete(config: ConfigDict, folder: Path) -> None:
    if _is_finished(config, RunFolder(folder)):
        logger.info("It is finished already.")
        return
    try:
        api.train(config, folder)
    finally:
        # JAX keeps every compiled program, and the arrays that it closes over.
        jax.clear_caches()
        gc.collect()


def _is_finished(config: ConfigDict, folder: RunFolder) -> bool:
    """Raises UserError if the folder was finished with other settings or other rows."""
    whole = all(map(folder.read_if_whole, ("config.json", "results.json")))
    if not whole or not Run.read(folder.path).finished:
        return False
    record = folder.read("config.json")
    tasks = loop.load_tasks(find_system(config.system), config, record["data"])
    folder.check_same_run(record, config.to_dict(), [task.describe() for task in tasks])
    return True
