"""CL-LSTM's tasks: utterances with slot tags, an intent, or both."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from pathlib import Path

from ml_collections import ConfigDict

from cl_lstm_jax.tasks.formats import COLUMNS, read_inline, read_utterances
from cl_lstm_jax.tasks.utterance import TEXT_FIELDS, Input, Utterance, as_input, identity
from lifelong_jax.errors import unknown
from lifelong_jax.files import text
from lifelong_jax.files.catalogue import Dataset, catalogue, find_data_dir, names_of
from lifelong_jax.files.sources import SHARED_OPTIONS, Source, find_folder
from lifelong_jax.files.splits import FIXED_SEED, Splits
from lifelong_jax.files.tables import TABLE_SUFFIXES, read_table
from lifelong_jax.task import SPLITS, Task

__all__ = ["BUILT_IN", "DEMO", "OPTIONS", "Input", "Utterance", "as_input", "dataset", "load", "read_inputs"]

DEMO = ("demo_trains", "demo_kitchen", "demo_bank")
BUILT_IN = (*names_of("cl_lstm"), *DEMO)
OPTIONS = ("intent", *(f"{part}_column" for part in COLUMNS))


def load(source: str, config: ConfigDict, splits: Collection[str] = SPLITS) -> Task[Utterance]:
    """The task that a name or a path stands for. `SOURCE?intent=A+B` keeps only those intents."""
    parsed = Source.parse(source)
    public = dataset(parsed.place, config.data_dir) if parsed.place in names_of("cl_lstm") else None
    if public:
        parsed.check([*SHARED_OPTIONS, "intent"])
        name, options, readers = parsed.place, parsed.options, public.readers()
    else:
        folder = find_folder(parsed, BUILT_IN, OPTIONS)
        parsed, name, options = folder.source, folder.name, folder.options
        readers = {split: partial(read_utterances, path, options) for split, path in folder.files.items()}
    if "intent" in options:
        intents = options["intent"].split("+")
        readers = {split: partial(_only, intents, split, reader) for split, reader in readers.items()}
        name = "-".join([name, *intents])
    name = options.get("name") or name
    seed = FIXED_SEED if parsed.place in BUILT_IN else config.seed
    rows = Splits(name, readers, identity, seed, options.get("hold_out")).capped(config, splits)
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


def read_inputs(path: Path | None) -> Iterator[Input]:
    """Streams one input for each table row, or for each line of JSONL or plain text, blank ones too."""
    if path and path.suffix.lower() in TABLE_SUFFIXES:
        return read_table(path, as_input, [TEXT_FIELDS])
    return text.read_inputs(path, as_input)
