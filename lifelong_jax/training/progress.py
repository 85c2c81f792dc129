"""Progress bars."""

import sys

from tqdm import tqdm

from lifelong_jax.devices import is_primary


def progress_bar(title: str | None, total: int, unit: str, done: int = 0) -> tqdm:
    """A bar on standard error, or none without a `title`. A log file gets a line only now and then."""
    return tqdm(
        desc=title,
        total=total,
        unit=unit,
        initial=done,
        disable=title is None or not is_primary(),
        mininterval=0.2 if sys.stderr.isatty() else 30,
        maxinterval=60,
    )
