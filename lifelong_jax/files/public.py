"""Reading a public data set: from `data_dir` if its files are there, and otherwise from a download."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from lifelong_jax.errors import UserError
from lifelong_jax.files.catalogue import Dataset


def public_readers[Row: tuple[Any, ...]](dataset: Dataset[Row]) -> dict[str, Callable[[], Sequence[Row]]]:
    """For each split that the data set has, a function that reads its rows."""
    return {split: partial(_read, dataset, split) for split in dataset.entry.splits}


def _read[Row: tuple[Any, ...]](dataset: Dataset[Row], split: str) -> Sequence[Row]:
    entry = dataset.entry
    if dataset.folder:
        return dataset.parse_split(dataset.folder, split)
    if not entry.downloads:
        directions = entry.directions(entry.files(entry.splits), dataset.data_dir)
        raise UserError(f"{entry.name} is not downloaded automatically. {directions}")
    from lifelong_jax.files import builders  # Importing tensorflow-datasets takes over a second.

    return builders.read_built(dataset, split)
