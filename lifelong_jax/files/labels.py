"""Telling labels from free text, and finding scored rows whose labels no model could give."""

import logging
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache

type Readers[Row] = Mapping[str, Callable[[], Sequence[Row]]]

_HIDDEN = "-1"  # What GLUE and many other data sets write in place of a test label.

_log = logging.getLogger(__name__)


def recur(answers: Sequence[str]) -> bool:
    """Whether at least half of the rows share their answer with another, as rows with labels do."""
    return 2 * sum(count for count in Counter(answers).values() if count > 1) >= len(answers) > 0


def labelled[Row](
    name: str, readers: Readers[Row], label: Callable[[Row], str | None], wanted: Collection[str]
) -> Readers[Row]:
    """The readers of task `name`, without any whose file has a placeholder for every label.

    A placeholder is the only label of its file, and one that no training row has. `label` gives a row's,
    and `wanted` has the splits that the caller will read.
    """
    kept = {split: cache(reader) for split, reader in readers.items()}

    @cache
    def labels(split: str) -> list[str]:
        return [found for found in map(label, kept[split]()) if found is not None]

    for split in [split for split in kept if split in wanted or "train" in wanted]:
        constant = len(set(labels(split))) == 1
        if split == "train" or "train" not in kept:
            if constant and labels(split)[0] == _HIDDEN:
                _log.warning("Every label in the %s rows of %s is -1, which may mean none.", split, name)
        elif constant or "train" in wanted:
            known, closed = set(labels("train")), recur(labels("train"))
            unknown = [found for found in labels(split) if found not in known]
            if unknown and constant and (closed or unknown[0] == _HIDDEN):
                message = "Every %s label of %s is %r, which no training row has: that file is left out."
                _log.warning(message, split, name, unknown[0])
                del kept[split]
            elif unknown and closed and len(known) <= len(labels("train")) / 2:
                message = "%d of the %d %s rows of %s have a label that no training row has, such as %r."
                _log.warning(message, len(unknown), len(labels(split)), split, name, unknown[0][:60])
    return kept
