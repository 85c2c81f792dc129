"""CL-LSTM's tasks: utterances with slot tags, an intent, or both."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from cl_lstm_jax.tasks import reader
from cl_lstm_jax.tasks.formats import read_inline
from cl_lstm_jax.tasks.reader import UtteranceReader
from cl_lstm_jax.tasks.utterance import Input, Utterance, identity, make_utterance, text_input
from lifelong_jax.errors import UserError, unknown
from lifelong_jax.files import inputs, intents
from lifelong_jax.files import reading as files
from lifelong_jax.files.catalogue import Dataset, catalogue, find_data_dir, names_of
from lifelong_jax.files.labels import Readers, labelled
from lifelong_jax.files.public import public_readers
from lifelong_jax.files.sources import SHARED_OPTIONS, Source, find_folder
from lifelong_jax.files.splits import FIXED_SEED, Splits
from lifelong_jax.files.text import Record, as_record, column_key
from lifelong_jax.task import SPLITS, Reading, Task

__all__ = ["BUILT_IN", "DEMO", "OPTIONS", "Input", "Utterance", "as_input", "dataset", "load", "read_inputs"]

DEMO = ("demo_trains", "demo_kitchen", "demo_bank")
BUILT_IN = (*names_of("cl_lstm"), *DEMO)
OPTIONS = ("intent", *intents.PART_OPTIONS, *reader.OPTIONS)
_LEAST_ROWS_TO_SCORE = 20  # Different rows, of which a tenth would be held out.


def load(
    source: str, config: ConfigDict, splits: Collection[str] = SPLITS, reading: Reading = Reading.TRAINING
) -> Task[Utterance]:
    """The task that a name or a path stands for. `SOURCE?intent=A+B` keeps only those intents."""
    parsed = Source.parse(source)
    public = dataset(parsed.place, config.data_dir) if parsed.place in names_of("cl_lstm") else None
    readers: Readers[Utterance]
    accounts: list[str] = []
    if public:
        parsed.check([*SHARED_OPTIONS, "intent", *intents.PART_OPTIONS])
        name, options, readers = parsed.place, parsed.options, public_readers(public)
    else:
        folder = find_folder(parsed, BUILT_IN, OPTIONS, UtteranceReader.elsewhere)
        parsed, name, options = folder.source, folder.name, folder.options
        readers = files.readers(folder, UtteranceReader, accounts)
        if reading != Reading.FIRST_RULES:
            readers = labelled(name, readers, lambda row: row.intent, splits)
    if "intent" in options:
        kept = options["intent"].split("+")
        readers = {split: partial(_only, kept, split, reader) for split, reader in readers.items()}
        name = "-".join([name, *kept])
    name, readers = intents.part_of(name, readers, lambda row: row.intent, options)
    name = options.get("name") or name
    seed = FIXED_SEED if parsed.place in BUILT_IN else config.seed
    learns_all = config.get("learn_held_out", False)
    used, least = ((config.score_split,), _LEAST_ROWS_TO_SCORE) if learns_all else (SPLITS, 0)
    data = Splits(
        name,
        readers,
        identity,
        seed,
        options.get("hold_out"),
        () if reading == Reading.AS_GIVEN else used,
        least,
    )
    whole_file = reading == Reading.SCORING and parsed.place not in BUILT_IN
    rows = data.every_row(config.score_split) if whole_file else data.capped(config, splits)
    complete = public is not None and public.is_published(rows)
    task = Task(
        name, str(parsed), rows["train"], rows["valid"], rows["test"], complete=complete, read_as=accounts
    )
    # Under a cap on its training rows, a task is not meant to be learned whole.
    if learns_all and task.train and "test" not in readers and len(task.train) == len(data.whole("train")):
        return replace(task, held_back=data.whole("test"))
    return task


def dataset(name: str, data_dir: str = "") -> Dataset[Utterance]:
    parse = partial(_intent_rows, name) if name in intents.PARSERS else read_inline
    return Dataset(catalogue()[name], parse, Utterance, find_data_dir(data_dir))


def _intent_rows(name: str, *where: Path | str) -> Iterator[Utterance]:
    return (make_utterance(text.split(), None, intent) for text, intent in intents.PARSERS[name](*where))


def _only(kept: Sequence[str], split: str, read: Callable[[], Sequence[Utterance]]) -> list[Utterance]:
    rows = read()
    known = {row.intent for row in rows if row.intent}
    if split == "train" and (absent := [intent for intent in kept if intent not in known]):
        raise unknown("intent", absent[0], known or ["none, as the task has no intents"])
    return [row for row in rows if row.intent in kept]


def as_input(value: str | Mapping[str, Any]) -> Input:
    """From a text, or a row in any shape that `train` reads."""
    if isinstance(value, str):
        return text_input(value)
    if not isinstance(value, Mapping):
        raise UserError(f"An input must be a string or a mapping, not {type(value).__name__}.")
    record = as_record(value)
    shape = files.shape_of(UtteranceReader.shapes, record)
    return text_input(files.converted(shape, record)[-1] if shape else record)


def read_inputs(path: Path | None, before_waiting: Callable[[], None] = lambda: None) -> Iterator[Input]:
    """Streams the inputs of `predict`, as `inputs.read` describes.

    The path may end in options, as in `messages.csv?tokens_column=body`.
    """
    source = Source.parse(str(path)) if path else Source("")
    source.check(("quoting", "sheet", *reader.OPTIONS))
    column = column_key(source.options.get("tokens_column", ""))

    def from_column(value: str | Record) -> Input:
        if not isinstance(value, str) and column not in value:
            raise UserError(f"no field {column!r} among {', '.join(value)}")
        return as_input(value if isinstance(value, str) else {**value, "tokens": value[column]})

    make = from_column if column and not column.isdecimal() else as_input
    return inputs.read(source, make, UtteranceReader(source.options), before_waiting)
