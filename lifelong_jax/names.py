"""Intents that a user has renamed, merged or dropped. The model keeps its own names, and is not retrained."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from lifelong_jax.errors import UserError, unknown
from lifelong_jax.state import State, record
from lifelong_jax.task import Task


@record("names")
@dataclass(frozen=True)
class Names:
    """A former name goes on meaning its intent, in files that are scored or learned."""

    present: Mapping[str, str] = field(default_factory=dict)  # For each former name.
    dropped: Sequence[str] = ()  # Present names.

    @classmethod
    def of(cls, state: State) -> Names:
        return state.get(cls) or cls()

    def shown(self, intent: str | None) -> str | None:
        """The present name, or None for a dropped intent."""
        name = self.present.get(intent, intent) if intent else None
        return None if name in self.dropped else name

    def renamed(self, old: str, new: str, own: Collection[str]) -> Names:
        """`own` are the model's names for its intents."""
        self._check(old, own)
        if not new or new == old:
            raise UserError(f"Give {old!r} another name.")
        if self.present.get(new, old) != old or new in self.dropped:
            what = "was dropped" if new in self.dropped else f"is a former name of {self.present[new]!r}"
            raise UserError(f"{new!r} {what}, and files may still have it. Choose another name.")
        present = {was: new if now == old else now for was, now in self.present.items() if was != new}
        return replace(self, present=present | {old: new})

    def without(self, name: str, own: Collection[str]) -> Names:
        if self._check(name, own) == {name}:
            raise UserError(f"{name!r} is the model's last intent.")
        return replace(self, dropped=(*self.dropped, name))

    def _check(self, name: str, own: Collection[str]) -> set[str]:
        names = set(filter(None, map(self.shown, own)))
        if name not in names:
            raise unknown("intent", name, names or ["none, as the model has no intents"])
        return names

    def limited_to(self, own: Collection[str]) -> Names:
        """Without any name of an intent that the model no longer has. It always leaves one to predict."""
        live = {self.present.get(intent, intent) for intent in own}
        present = {was: now for was, now in self.present.items() if now in live}
        return Names(
            present, () if live <= {*self.dropped} else [name for name in self.dropped if name in live]
        )

    def admitting(self, task: Task[Any], own: Collection[str]) -> tuple[Names, Task[Any]]:
        """A new task's rows under the model's `own` names. A dropped intent that it teaches comes back."""
        known = {self.present.get(intent, intent): intent for intent in own}

        def translated(rows: Sequence[Any]) -> list[Any]:
            return [
                row
                if row.intent in own
                else row._replace(intent=known.get(self.present.get(row.intent, row.intent), row.intent))
                for row in rows
            ]

        taught = {self.present.get(row.intent, row.intent) for row in task.whole().train}
        names = replace(self, dropped=[name for name in self.dropped if name not in taught])
        splits: dict[str, Any] = {
            split: translated(getattr(task, split)) for split in ("train", "valid", "held_back")
        }
        return names, replace(task, **splits)
