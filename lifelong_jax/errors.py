"""Mistakes that a user can put right."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """Its message names the cause; the command line prints it without a traceback."""


def unknown(kind: str, name: str, known: Iterable[str]) -> UserError:
    """The error for a name that is not among `known`, with the nearest one if any is near."""
    names = sorted(known)
    nearest = difflib.get_close_matches(name, names, n=1)
    hint = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(names)}."
    return UserError(f"Unknown {kind} {name!r}. {hint}")
