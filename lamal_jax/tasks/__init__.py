"""LAMAL's tasks as question answering: built-in ones, a user's files, and `tfds:` data sets."""

import logging
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from lamal_jax.tasks import answers
from lamal_jax.tasks.example import FIELD_OPTIONS, Example, Fields, identity
from lamal_jax.tasks.public import CLASSES, PARSERS
from lamal_jax.tasks.reader import ExampleReader
from lamal_jax.tasks.squad import LAMOL_METRICS, read_lamol_test
from lifelong_jax.config import override
from lifelong_jax.errors import UserError, unknown
from lifelong_jax.files import inputs, intents, text
from lifelong_jax.files import reading as files
from lifelong_jax.files.catalogue import Dataset, catalogue, find_data_dir, names_of
from lifelong_jax.files.labels import Readers, labelled
from lifelong_jax.files.public import public_readers
from lifelong_jax.files.sources import SHARED_OPTIONS, Folder, Source, find_folder
from lifelong_jax.files.splits import FIXED_SEED, Splits, sample
from lifelong_jax.task import SPLITS, Reading, Task

__all__ = ["BUILT_IN", "DEMO", "METRICS", "OPTIONS", "Example", "as_input", "dataset", "load", "read_inputs"]

DEMO = ("demo_commands", "demo_places", "demo_reviews")
BUILT_IN = (*names_of("lamal"), *DEMO)
METRICS = ("em", "nf1", "dsem", "lfem")
OPTIONS = (*FIELD_OPTIONS, "metric")

# The paper draws this many rows from each of its five classification sets.
CLASSIFICATION_SIZES = {"train": 115_000, "test": 7_600}

_USUAL_FIELDS = Fields()
_log = logging.getLogger(__name__)


def load(
    source: str, config: ConfigDict, splits: Collection[str] = SPLITS, reading: Reading = Reading.TRAINING
) -> Task[Example]:
    """The task that a name, a path or `tfds:NAME` stands for; docs/data.md lists the options."""
    parsed = Source.parse(source)
    if parsed.place in PARSERS:
        return _load_public(parsed, config, splits, reading)
    readers: Readers[Example]
    accounts: list[str] = []
    if parsed.place.startswith("tfds:"):
        from lifelong_jax.files import builders  # Importing tensorflow-datasets takes over a second.

        parsed.check([*SHARED_OPTIONS, *OPTIONS, *(f"{split}_split" for split in SPLITS)])
        options, metric, own = parsed.options, "", False
        name = options.get("name") or re.sub(r"\W+", "_", parsed.place.removeprefix("tfds:"))
        readers = builders.tfds_readers(parsed.place, options, Fields.from_options(options).example)
    else:
        folder = find_folder(parsed, BUILT_IN, OPTIONS, ExampleReader.elsewhere)
        parsed, name, options, own = folder.source, folder.name, folder.options, parsed.place not in DEMO
        metric = LAMOL_METRICS.get(folder.prefix, "")
        readers = _folder_readers(folder, reading, accounts)
    if reading != Reading.FIRST_RULES:
        had_test, readers = "test" in readers, labelled(name, readers, lambda row: row.answers[0], splits)
        if had_test and "test" not in readers and "valid" in readers and config.score_split == "test":
            _log.warning("%s is scored on its validation file instead.", name)
            readers = {"train": readers["train"], "test": readers["valid"]}
    seed = FIXED_SEED if parsed.place in DEMO else config.seed
    used = _used_splits(config, options, readers, reading)
    data = Splits(name, readers, identity, seed, options.get("hold_out"), used)
    whole_file = own and reading == Reading.SCORING
    rows = data.every_row(config.score_split) if whole_file else data.capped(config, splits)

    metric = _chosen_metric(options) or metric
    if reading == Reading.FIRST_RULES:
        metric = metric or answers.first_default_metric(data.whole("test"))
    else:
        # Uncapped, so that a cap does not change the metric.
        read = rows[config.score_split] if whole_file else [r for split in splits for r in data.whole(split)]
        metric = metric or answers.default_metric(read)
        answers.check(name, metric, read)
    return Task(name, str(parsed), rows["train"], rows["valid"], rows["test"], metric, read_as=accounts)


def _used_splits(
    config: ConfigDict, options: Mapping[str, str], files: Collection[str], reading: Reading
) -> Collection[str]:
    """LAMAL trains for a fixed number of epochs, so it reads validation rows only to score them."""
    if reading == Reading.AS_GIVEN:
        return ()
    asked_for = "hold_out" in options and "test" in files  # The option can mean no other split.
    tuning = config.score_split == "valid"
    return SPLITS if asked_for or tuning or reading == Reading.FIRST_RULES else ("train", "test")


def dataset(name: str, data_dir: str = "") -> Dataset[Example]:
    return Dataset(catalogue()[name], PARSERS[name], Example, find_data_dir(data_dir))


def _load_public(
    source: Source, config: ConfigDict, splits: Collection[str], reading: Reading
) -> Task[Example]:
    in_parts = intents.PART_OPTIONS if source.place in intents.PARSERS else ()
    source.check([*SHARED_OPTIONS, "metric", "train_rows", *in_parts])
    if "train_rows" in source.options:
        config = override(config, {"max_train_examples": source.options["train_rows"]})
    public, options = dataset(source.place, config.data_dir), source.options
    metric = _chosen_metric(options) or public.entry.metric
    readers: Readers[Example] = {split: cache(reader) for split, reader in public_readers(public).items()}
    name, readers = intents.part_of(
        source.place, readers, lambda row: row.answers[0].replace(" ", "_"), options
    )
    name = options.get("name") or name
    wanted = set(splits)
    if source.place in CLASSES:
        readers = _drawn(readers, wanted)
    elif (
        source.place == "squad"
        and "hold_out" not in options
        and wanted - {"test"}
        and len(readers["train"]()) == public.entry.sizes["train"]
    ):
        # The paper trains on all of SQuAD, so nothing is held out of it unless the user asks.
        _log.info("%s has no valid split. Name it %s?hold_out=0.05 to hold one out.", name, source.place)
        readers, wanted = {**readers, "valid": list}, wanted - {"valid"}
    used = _used_splits(config, options, readers, reading)
    rows = Splits(name, readers, identity, FIXED_SEED, options.get("hold_out"), used).capped(config, wanted)
    if metric != public.entry.metric and reading != Reading.FIRST_RULES:
        answers.check(name, metric, rows[config.score_split])
    # Our draw from a classification set has the paper's sizes, but is not the paper's own.
    complete = source.place not in CLASSES and metric == public.entry.metric and public.is_published(rows)
    return Task(name, str(source), rows["train"], rows["valid"], rows["test"], metric, complete)


def _drawn(readers: Readers[Example], wanted: set[str]) -> dict[str, Callable[[], Sequence[Example]]]:
    """The paper's sampling. Validation rows come from what it leaves of the training file."""

    @cache
    def draw(split: str) -> tuple[Sequence[Example], Sequence[Example]]:
        return sample(readers[split](), CLASSIFICATION_SIZES[split], f"{FIXED_SEED} draw {split}")

    drawn = {"train": lambda: draw("train")[0], "test": lambda: draw("test")[0]}
    if wanted - {"test"} and (spare := draw("train")[1]):
        drawn["valid"] = lambda: sample(spare, CLASSIFICATION_SIZES["test"], f"{FIXED_SEED} draw valid")[0]
    return drawn


def _folder_readers(folder: Folder, reading: Reading, accounts: list[str]) -> Readers[Example]:
    readers = dict(files.readers(folder, ExampleReader, accounts))
    versioned = {
        split: path
        for split, (path, *_) in folder.files.items()
        if isinstance(path, Path) and re.search(r"-v\d\.\d\.json$", path.name)
    }
    if "test" in versioned and folder.prefix in ("woz.en", "wikisql"):
        readers["test"] = partial(read_lamol_test, versioned["test"], folder.prefix)
    # SQuAD's test rows are secret, so papers train on all of `train` and score `dev`.
    if "valid" in versioned and "test" not in readers and reading != Reading.FIRST_RULES:
        readers["test"] = readers.pop("valid")
    return readers


def _chosen_metric(options: Mapping[str, str]) -> str:
    metric = options.get("metric", "").lower()
    if metric and metric not in METRICS:
        raise unknown("metric", metric, METRICS)
    return metric


def as_input(value: str | Mapping[str, Any], fields: Fields = _USUAL_FIELDS) -> Example:
    """A string is a context with no question. A mapping has `context` (or `text`) and `question`."""
    if isinstance(value, str):
        return fields.input({**dict.fromkeys(fields.named), (fields.context or fields.question)[0]: value})
    if not isinstance(value, Mapping):
        raise UserError(f"An input must be a string or a mapping, not {type(value).__name__}.")
    record = text.as_record(value)
    shape = files.shape_of(ExampleReader.shapes, record)
    return fields.input(files.converted(shape, record)[-1] if shape else record)


def read_inputs(path: Path | None, before_waiting: Callable[[], None] = lambda: None) -> Iterator[Example]:
    """Streams the inputs of `predict`, as `inputs.read` describes.

    The path may end in options, as in `reviews.csv?context_column=body&question=Good or bad?`.
    """
    source = Source.parse(str(path)) if path else Source("")
    source.check(("question", "context_column", "question_column", "quoting", "sheet"))
    fields = Fields.from_options(source.options)
    make = partial(as_input, fields=fields)
    return inputs.read(source, make, ExampleReader(source.options), before_waiting)
