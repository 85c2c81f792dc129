"""The public data sets as tensorflow-datasets builders, and reading that library's own. Slow to import."""

import contextlib
import logging
import re
import shutil
import sys
import tarfile
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, get_type_hints
from unittest import mock

import numpy as np
import tensorflow_datasets as tfds
from filelock import FileLock
from tensorflow_datasets.core import file_adapters, registered, visibility
from tensorflow_datasets.core.download import downloader

from lifelong_jax.errors import UserError, first_line, unknown
from lifelong_jax.files.catalogue import Dataset, sha256_of
from lifelong_jax.files.text import Record, column_key, convert
from lifelong_jax.paths import cache_dir
from lifelong_jax.runtime import absl_quietened

# Raise it when a parser's output changes, so that cached builds are made again.
_VERSION = "1.0.0"
STALL_SECONDS = 30  # A download fails after this long without a byte.
_TFDS_SPLITS = {"train": ("train",), "valid": ("validation", "valid", "dev"), "test": ("test",)}

_log = logging.getLogger(__name__)


@contextlib.contextmanager
def _tfds_adjusted() -> Iterator[None]:
    """Changes tensorflow-datasets where it has no setting, for as long as one of our calls to it lasts."""
    with (
        # The index of community data sets is in cloud storage, which nothing here may depend on.
        visibility.set_availables_tmp([visibility.DatasetType.TFDS_PUBLIC]),
        # With the library's ten, a machine that is offline waits for minutes before it is told so.
        mock.patch.object(downloader, "MAX_RETRIES", 2),
        # Without a timeout, a stalled server is waited for without end.
        mock.patch.object(downloader, "_open_url", partial(downloader._open_url, timeout=STALL_SECONDS)),
        # In 4.9.10 the Parquet writer skips rows before every batch but the first, so a shard is one batch.
        mock.patch.object(file_adapters.ParquetFileAdapter, "_BATCH_SIZE", 2**30),
        # It warns about every data set that is not built yet.
        absl_quietened(lambda line: "has no dataset_info.json" in line.getMessage()),
    ):
        yield


@_tfds_adjusted()
def builder(dataset: Dataset[Any], directory: Path) -> tfds.core.DatasetBuilder:
    """Builds in `directory`, from the raw files in `data_dir` if they are there, else from a download."""
    entry, text = dataset.entry, tfds.features.Text
    features = {
        field: text() if kind in (str, str | None) else tfds.features.Sequence(text())
        for field, kind in get_type_hints(dataset.row_type).items()
    }
    suffix = f"_{dataset.row_type.__name__.lower()}" if entry.system == "both" else ""
    with registered.skip_registration():

        class Builder(tfds.core.GeneratorBasedBuilder):
            name = f"lifelong_{entry.name}{suffix}"
            VERSION = tfds.core.Version(_VERSION)

            def _info(self) -> tfds.core.DatasetInfo:
                return tfds.core.DatasetInfo(
                    builder=self,
                    description=entry.about,
                    citation=entry.credit,
                    features=tfds.features.FeaturesDict(features),
                    disable_shuffling=True,
                )

            def _split_generators(self, manager: tfds.download.DownloadManager) -> dict[str, Any]:
                folder = dataset.folder or _download(dataset, manager)
                return {split: self._generate_examples(folder, split) for split in entry.splits}

            def _generate_examples(self, folder: Path, split: str) -> Iterator[tuple[int, dict[str, Any]]]:
                for key, row in enumerate(dataset.parse_split(folder, split)):
                    yield (
                        key,
                        {field: "" if value is None else value for field, value in row._asdict().items()},
                    )

    return Builder(data_dir=directory, file_format="parquet")


def _download(dataset: Dataset[Any], manager: tfds.download.DownloadManager) -> Path:
    """A folder with the raw files under their own names."""
    entry, folder = dataset.entry, Path(manager.download_dir)
    files = entry.files(entry.splits)
    for name, address in entry.downloads.items():
        directions = entry.directions(files, dataset.data_dir)
        try:
            path = Path(manager.download(address))
        except (
            OSError,
            tfds.download.DownloadError,
            tfds.download.download_manager.NonMatchingChecksumError,
        ) as error:
            raise UserError(f"The download of {name} failed ({_cause(error)}). {directions}") from None
        if sha256_of(path) != entry.sha256[name]:
            raise UserError(f"The download of {name} has the wrong checksum. {directions}")
        path.replace(folder / name)
    if entry.archive:
        with tarfile.open(folder / entry.archive, "r|*") as archive:
            for member in archive:
                name = PurePosixPath(member.name).name
                if name in files and (packed := archive.extractfile(member)):
                    with (folder / name).open("wb") as unpacked:
                        shutil.copyfileobj(packed, unpacked)
    return folder


def _cause(error: BaseException) -> str:
    text = str(error)
    if "IncompleteRead" in text:
        return "it was cut off"
    if "timed out" in text:
        return f"the server sent nothing for {STALL_SECONDS} seconds"
    if "checksum" in text:
        return "it has the wrong checksum"
    found = re.search(r"HTTP code: \d+|(?<=\] )[A-Za-z ]+", text)
    return found[0] if found else type(error).__name__


@_tfds_adjusted()
def prepare(built: tfds.core.DatasetBuilder) -> None:
    """Builds unless that is done. The raw downloads are not kept."""
    if built.is_prepared():
        return
    Path(built.data_dir_root).mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(dir=built.data_dir_root) as downloads,
        contextlib.redirect_stdout(sys.stderr),
    ):
        config = tfds.download.DownloadConfig(try_download_gcs=False)
        built.download_and_prepare(download_dir=downloads, download_config=config)


@_tfds_adjusted()
def read_built[Row: tuple[Any, ...]](dataset: Dataset[Row], split: str) -> list[Row]:
    """One split from the cache, which is filled from the public address the first time."""
    directory = cache_dir() / "datasets"
    try:
        directory.mkdir(parents=True, exist_ok=True)
        with FileLock(directory / f"{dataset.entry.name}.lock"):
            built = builder(dataset, directory)
            if not built.is_prepared():
                _log.warning("Downloading %s from %s", dataset.entry.name, dataset.entry.address)
            prepare(built)
    except OSError as error:
        raise UserError(f"Cannot build {dataset.entry.name} in {directory}: {error}.") from None
    optional = {field for field, kind in get_type_hints(dataset.row_type).items() if kind == str | None}
    rows = []
    for record in _records(built, split):
        values = {field: _plain(value) for field, value in record.items()}
        rows.append(dataset.row_type(**values | {field: values[field] or None for field in optional}))
    return rows


def _records(built: tfds.core.DatasetBuilder, split: str) -> Sequence[Mapping[str, Any]]:
    advice = "Remove that folder, and it is built again."
    try:
        records = built.as_data_source(split)
    except (NotImplementedError, ValueError, OSError) as error:
        raise UserError(f"Cannot read {built.data_dir} ({first_line(error)}). {advice}") from None
    if len(records) != (written := built.info.splits[split].num_examples):
        raise UserError(f"{built.data_dir} holds {len(records)} of its {written} {split} rows. {advice}")
    return records


def _plain(value: Any) -> Any:
    """Text for bytes, Python numbers for NumPy's, and tuples for arrays."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return tuple(map(_plain, value))
    return value.decode(errors="replace") if isinstance(value, bytes) else value


@_tfds_adjusted()
def tfds_readers[Row](
    source: str, options: Mapping[str, str], make: Callable[[Record], Row]
) -> dict[str, Callable[[], Sequence[Row]]]:
    """A reader for each split of `tfds:NAME`, which stays in that library's own folder (TFDS_DATA_DIR)."""
    name = source.removeprefix("tfds:")
    if ":" in name.rstrip("0123456789.*").removesuffix(":"):
        raise UserError(f"{source} is a community data set, which cannot be read. Save it as JSONL.")
    try:
        built = tfds.builder(name)
        if not built.is_prepared():
            built = tfds.builder(name, file_format="parquet")
            prepare(built)
    except registered.DatasetNotFoundError:
        raise unknown(
            "tensorflow-datasets name", name, tfds.list_builders(with_community_datasets=False)
        ) from None
    except Exception as error:  # Each data set runs its own code, and may raise anything.
        raise UserError(f"tensorflow-datasets cannot prepare {name}: {first_line(error)}") from None
    chosen = {split: options[f"{split}_split"] for split in _TFDS_SPLITS if f"{split}_split" in options}
    for theirs in chosen.values():
        if theirs not in built.info.splits:
            raise unknown(f"split of {source}", theirs, map(str, built.info.splits))
    free = set(built.info.splits) - set(chosen.values())
    usual = {split: theirs for split, names in _TFDS_SPLITS.items() for theirs in names if theirs in free}
    return {split: partial(_read_tfds, built, theirs, make) for split, theirs in (usual | chosen).items()}


@_tfds_adjusted()
def _read_tfds[Row](built: tfds.core.DatasetBuilder, split: str, make: Callable[[Record], Row]) -> list[Row]:
    flat = (_flatten(record, built.info.features) for record in _records(built, split))
    return list(convert(Path(f"tfds:{built.name} {split}"), enumerate(flat, 1), make, "row"))


def _flatten(record: Mapping[str, Any], features: Any) -> dict[str, Any]:
    """Nested fields also go by a dotted name, as `answers.text`. A class is its name; -1 is no class."""
    flat: dict[str, Any] = {}
    for field, value in record.items():
        key, feature = column_key(field), features[field]
        if isinstance(value, Mapping):
            flat[key] = _flatten(value, feature)
            flat |= {f"{key}.{inner}": item for inner, item in flat[key].items()}
        elif isinstance(feature, tfds.features.ClassLabel) and np.ndim(value) == 0:
            flat[key] = feature.int2str(int(value)) if value >= 0 else None
        else:
            flat[key] = _plain(value)
    return flat
