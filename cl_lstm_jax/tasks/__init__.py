"""CL-LSTM's tasks: utterances with slot tags, an intent, or both."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from pathlib import Path

from ml_collections import ConfigDict

from cl_lstm_jax.tasks.formats import COLUMNS, read_inline, read_utterances
from cl_lstm_jax.tasks.utterance import TEXT_FIELDS, Input, Utterance, as_input, identity
from lifelong_jax.errors import UserError, unknown
from lifelong_jax.files import inputs
from lifelong_jax.files.catalogue import Dataset, catalogue, find_data_dir, names_of
from lifelong_jax.files.labels import Readers, labelled
from lifelong_jax.files.public import public_readers
from lifelong_jax.files.sources import SHARED_OPTIONS, Source, find_folder
from lifelong_jax.files.splits import FIXED_SEED, Splits
from lifelong_jax.files.text import Record, column_key
from lifelong_jax.task import SPLITS, Reading, Task

__all__ = ["BUILT_IN", "DEMO", "OPTIONS", "Input", "Utterance", "as_input", "dataset", "load", "read_inputs"]

DEMO = ("demo_trains", "demo_kitchen", "demo_bank")
BUILT_IN = (*names_of("cl_lstm"), *DEMO)
OPTIONS = ("intent", *(f"{part}_column" for part in COLUMNS))


def load(
    source: str, config: ConfigDict, splits: Collection[str] = SPLITS, reading: Reading = Reading.TRAINING
) -> Task[Utterance]:
    """The task that a name or a path stands for. `SOURCE?intent=A+B` keeps only those intents."""
    parsed = Source.parse(source)
    public = dataset(parsed.place, config.data_dir) if parsed.place in names_of("cl_lstm") else None
    readers: Readers[Utterance]
    if public:
        parsed.check([*SHARED_OPTIONS, "intent"])
        name, options, readers = parsed.place, parsed.options, public_readers(public)
    else:
        folder = find_folder(parsed, BUILT_IN, OPTIONS)
        parsed, name, options = folder.source, folder.name, folder.options
        readers = {split: partial(read_utterances, path, options) for split, path in folder.files.items()}
        if reading != Reading.FIRST_RULES:
            readers = labelled(name, readers, lambda row: row.intent, splits)
    if "intent" in options:
        intents = options["intent"].split("+")
        readers = {split: partial(_only, intents, split, reader) for split, reader in readers.items()}
        name = "-".join([name, *intents])
    name = options.get("name") or name
    seed = FIXED_SEED if parsed.place in BUILT_IN else config.seed
    data = Splits(name, readers, identity, seed, options.get("hold_out"))
    whole_file = reading == Reading.SCORING and parsed.place not in BUILT_IN
    rows = data.every_row(config.score_split) if whole_file else data.capped(config, splits)
    complete = public is not None and public.is_published(rows)
    return Task(name, str(parsed), rows["train"], rows["valid"], rows["test"], complete=complete)


def dataset(name: str, data_dir: str = "") -> Dataset[Utterance]:
    return Dataset(catalogue()[name], read_inline, Utterance, find_data_dir(data_dir))


def _only(intents: Sequence[str], split: str, read: Callable[[], Sequence[Utterance]]) -> list[Utterance]:
    rows = read()
    known = {row.intent for row in rows if row.intent}
    if split == "train" and (absent := [intent for intent in intents if intent not in known]):
        raise unknown("intent", absent[0], known or ["none, as the task has no intents"])
    return [row for row in rows if row.intent in intents]


def read_inputs(path: Path | None, before_waiting: Callable[[], None] = lambda: None) -> Iterator[Input]:
    """Streams the inputs of `predict`, as `inputs.read` describes.

    The path may end in options, as in `messages.csv?tokens_column=body`.
    """
    source = Source.parse(str(path)) if path else Source("")
    source.check(("tokens_column", "quoting"))
    column = column_key(source.options.get("tokens_column", ""))

    def from_column(value: str | Record) -> Input:
        if not isinstance(value, str) and column not in value:
            raise UserError(f"no field {column!r} among {', '.join(value)}")
        return as_input(value if isinstance(value, str) else {**value, "tokens": value[column]})

    if column:
        return inputs.read(source, from_column, (column,), before_waiting)
    return inputs.read(source, as_input, TEXT_FIELDS, before_waiting)
