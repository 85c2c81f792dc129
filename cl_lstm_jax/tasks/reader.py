"""Which of a record's fields are its words, its slots and its intent."""

import functools
import itertools
import logging
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from cl_lstm_jax.tasks import formats, spans
from cl_lstm_jax.tasks.shapes import SHAPES
from cl_lstm_jax.tasks.utterance import (
    MAX_LABELS,
    TEXT_FIELDS,
    Utterance,
    as_tag,
    as_words,
    make_utterance,
    slots_of,
)
from lifelong_jax.errors import UserError, unknown
from lifelong_jax.files import cells
from lifelong_jax.files.containers import TABLES, Opened
from lifelong_jax.files.reading import FileReader, counted
from lifelong_jax.files.tables import Wanted
from lifelong_jax.files.text import Numbered, Record, as_text, broken, column_key

SLOT_FIELDS = (
    "tags",
    "ner_tags",
    "slots",
    "slot_labels",
    "slot_tags",
    "tag",
    "ner",
    "ner_tag",
    "bio",
    "iob",
    "entities",
    "spans",
    "ents",
    "annotations",
)
INTENT_FIELDS = (
    "intent_name",
    "intent",
    "intents",
    "label_text",
    "label_name",
    "label",
    "labels",
    "category",
    "class",
)
EITHER = ("label", "labels")  # They may hold slots too, which their content tells.
_SENTENCE_FIELD = re.compile(
    r"(sent(ence)?|utt(erance)?)[ _-]?(id|idx|index|no|nr|num|number|#)?|(doc[ _]?)?id"
)
_WORD_FIELDS = ("word", "token")
OPTIONS = ("tokens_column", "tags_column", "intent_column", "sentence_column", "tag_names", "offsets")

_log = logging.getLogger(__name__)


class _Fields(NamedTuple):
    text: str
    slots: str | None
    intents: list[str]  # Best first.


class UtteranceReader(FileReader[Utterance]):
    shapes, column_option = SHAPES, "tags_column or intent_column"
    elsewhere = "For questions and free-text answers, use --config=adapters."

    def __init__(self, options: Mapping[str, str]) -> None:
        super().__init__(options)
        if options.get("offsets", spans.OFFSETS[0]) not in spans.OFFSETS:
            raise unknown("offsets", options["offsets"], spans.OFFSETS)
        self._tag_names, self._label_names = (
            cells.listed(options.get(name, "")) for name in ("tag_names", "label_names")
        )
        # For a record's keys: its fields, and the intents that have stood in them as they are.
        self._fields = functools.cache(lambda keys: (self._find_fields(keys), set[str]()))
        self._tags, self._intents = set[str](), set[str | None]()
        self._has_bare_labels = False
        self._spans = self._short_spans = 0
        self._has_offsets = False

    def _names(self, role: str, usual: Sequence[str]) -> Sequence[str]:
        chosen = self.options.get(f"{role}_column", "")
        return [column_key(chosen)] if chosen and not self.kind.startswith("a token a line") else usual

    @property
    def wanted(self) -> Wanted:
        labels = (
            *self._names("intent", INTENT_FIELDS[1:] + INTENT_FIELDS[:1]),
            *self._names("tags", SLOT_FIELDS),
        )
        return [self._names("tokens", (*TEXT_FIELDS, "annot_utt")), labels]

    def plain(self, path: Path) -> Opened | None:
        return formats.open_plain(path, self.options)

    def _find_fields(self, keys: tuple[str, ...]) -> _Fields:
        found = {}
        for role, usual in (("tokens", TEXT_FIELDS), ("tags", SLOT_FIELDS), ("intent", INTENT_FIELDS)):
            names = self._names(role, usual)
            found[role] = [name for name in names if name in keys]
            if not found[role] and (names is not usual or role == "tokens"):
                raise UserError(
                    f"no {'tokens or text' if names is usual else f'field {names[0]!r}'}; the fields are "
                    f"{', '.join(keys)}"
                )
        slots = next(iter(found["tags"]), None)
        return _Fields(found["tokens"][0], slots, [name for name in found["intent"] if name != slots])

    def regrouped(self, place: object, records: Numbered[Record]) -> Numbered[Record]:
        """A table may have a token a row. Its utterances end where an id changes, or else at a blank line."""
        first = list(itertools.islice(records, 1))
        records, keys = itertools.chain(first, records), first[0][1].keys() if first else {}.keys()
        word = next(
            (
                name
                for name in self._names("tokens", (*_WORD_FIELDS, "words", "tokens", "text"))
                if name in keys
            ),
            "",
        )
        tag = next((name for name in self._names("tags", SLOT_FIELDS + EITHER) if name in keys), "")
        if not (word and tag):
            return records
        first = list(itertools.islice(records, 50))
        records = itertools.chain(first, records)
        pairs = [(record.get(word), record.get(tag)) for _, record in first]
        singles = sum(all(isinstance(one, str) and len(one.split()) <= 1 for one in pair) for pair in pairs)
        if len(pairs) < 2 or singles < 0.7 * len(pairs):
            return records
        tags = [
            str(cells.named(one, self._tag_names) if self._tag_names else one).strip() for _, one in pairs
        ]
        usual = sorted(filter(_SENTENCE_FIELD.fullmatch, keys), key=lambda name: name[0] not in "su")
        ids = (name for name in self._names("sentence", usual) if name in keys and name != word)
        sentence = next(
            (name for name in ids if len({str(record.get(name)) for _, record in first}) < len(first)), ""
        )
        if "O" not in tags or not (sentence or word in _WORD_FIELDS or any(one[:2] == "I-" for one in tags)):
            return records
        if not sentence and first[-1][0] - first[0][0] < len(first):
            raise UserError(
                f"{place} has a token a row, and nothing ends an utterance. Name the ids' column by "
                "sentence_column."
            )
        self.roles[sentence or "blank lines"] = "the utterance's end"
        return self._sentences(place, records, word, tag, sentence)

    def _sentences(
        self, place: object, records: Numbered[Record], word: str, tag: str, sentence: str
    ) -> Numbered[Record]:
        current, last, count = "", 0, 0

        def key(item: tuple[int, Record]) -> int:
            nonlocal current, last, count
            given = (
                str(item[1].get(sentence) or "").strip() or current
            )  # An id may stand on its first row alone.
            count += given != current if sentence else item[0] > last + 1
            current, last = given, item[0]
            return count

        for _, group in itertools.groupby(records, key):
            numbers, rows = zip(*group, strict=True)
            rows = tuple(row for row in rows if str(row.get(word)).strip() or row.get(tag) != "O")
            if not rows or not all(str(row.get(word) or "").strip() for row in rows):
                raise broken(place, numbers[0], "a token of this utterance is blank")
            rest = {name: value for name, value in rows[0].items() if name != sentence}
            yield numbers[0], rest | {word: [row[word] for row in rows], tag: [row.get(tag) for row in rows]}

    def row(self, record: Record) -> Utterance:
        """Most rows have plain words, with tags and an intent that the file has had before."""
        fields, seen = self._fields(tuple(record))
        text, intent = record[fields.text], record[fields.intents[0]] if fields.intents else ""
        tags = record[fields.slots] if fields.slots else None
        if isinstance(intent, str) and intent in seen:
            if tags is None and isinstance(text, str) and "]" not in text:
                return make_utterance(as_text(text, "tokens").split(), None, intent)
            with_known_tags = isinstance(tags, (list, tuple)) and tags and self._are_known(tags)
            if with_known_tags and isinstance(text, (list, tuple)):
                words = text if self.kind == formats.INLINE else as_words(text, "tokens")
                return make_utterance(words, tags, intent)
        found = self._any_row(record, *fields)
        if intent == (found.intent or "") and (fields.slots or not found.tags) and len(fields.intents) < 2:
            seen.add(intent)
        return found

    def _are_known(self, tags: Sequence[Any]) -> bool:
        try:
            return self._tags.issuperset(tags) and not self._has_bare_labels
        except TypeError:  # Spans.
            return False

    def _any_row(
        self, record: Record, text_field: str, slot_field: str | None, intent_fields: list[str]
    ) -> Utterance:
        text, intent = record[text_field], ""
        tags: list[str] | None
        if slot_field is None and "intent_column" not in self.options:
            for name in intent_fields:
                if name in EITHER and self.holds_slots(text, record[name], len(intent_fields) > 1):
                    slot_field = name
        for name in intent_fields:
            if name != slot_field:
                if intent := self._intent(record[name]):
                    self.roles[name] = "intent"
                break
        slots = None if slot_field is None else cells.unpacked(record[slot_field])
        if isinstance(slots, list | tuple) and (
            spans.is_span(slots[0]) if slots else isinstance(record.get("text", text), str)
        ):
            text_field = "text" if "text" in record and "tokens_column" not in self.options else text_field
            tokens, tags = self._from_offsets(
                record[text_field], list(map(spans.read, slots)), self.options.get("offsets")
            )
            self.roles[slot_field or ""] = "spans"
        elif (
            slots is None
            and isinstance(text, str)
            and "]" in text
            and (marked := spans.unmarked(text, spans.RASA_MARKS))[1]
        ):
            tokens, tags = self._from_offsets(*marked, "characters")
            self.roles["marks in the text"] = "spans"
        else:
            is_list = slots is not None or text_field in ("tokens", "words")
            tokens, tags = (
                as_words(cells.unpacked(text) if is_list else text, "tokens"),
                self._from_tags(slots),
            )
            if slot_field:
                self.roles.setdefault(slot_field, "tags")
        self.roles[text_field] = "tokens"
        if not (intent or tags or slot_field or intent_fields):
            raise UserError(f"neither tags nor an intent; the fields are {', '.join(record)}")
        found = make_utterance(tokens, tags, intent)
        self._intents.add(found.intent)
        if len(self._tags) > MAX_LABELS or len(self._intents) > MAX_LABELS:
            raise UserError(
                f"the file is over the limit of {MAX_LABELS:,} different "
                f"{'tags' if len(self._tags) > MAX_LABELS else 'intents'}"
            )
        return found

    def holds_slots(self, text: Any, value: Any, has_other: bool) -> bool:
        """For a field of `EITHER` kind. `has_other` says that another field can be the intent."""
        if isinstance(value, str) and " " not in value and value[:1] != "[":
            is_tag = value[:2] in ("B-", "I-") or (value == "O" and (has_other or bool(self._tags)))
            return is_tag and isinstance(text, str) and len(text.split()) == 1
        if not isinstance(value := cells.unpacked(value), list | tuple | str):
            return False
        items = value.split() if isinstance(value, str) else value
        if not items or spans.is_span(items[0]):
            return not isinstance(value, str)
        if not isinstance(text, str | list | tuple) or len(items) != len(
            as_words(cells.unpacked(text), "tokens")
        ):
            return False
        if all(str(item).isdecimal() for item in items):
            return bool(self._tag_names) or (not self._label_names and not isinstance(text, str))
        return "O" in items or all(as_tag(str(item)) for item in items)

    def _intent(self, value: Any) -> str:
        """Several intents make one, their names joined by `+`."""
        if isinstance(value, str) and value[:1] not in "[{" and not self._label_names:
            return as_text(value, "the intent")
        value = cells.unpacked(value)
        value = value.get("name") if isinstance(value, dict) and "name" in value else value
        if isinstance(value, list | tuple):
            names = [as_text(item, "each intent") for item in value]
            if len(names) > len({*names}) and {*names} <= {"0", "1", "0.0", "1.0", "true", "false"}:
                raise UserError("the intent is a one-hot vector. Give each row its intents' names")
            return "+".join(
                sorted(
                    {cells.named(name, self._label_names) if self._label_names else name for name in names}
                )
            )
        return as_text(cells.named(value, self._label_names) if self._label_names else value, "the intent")

    def _from_tags(self, given: Any) -> list[str] | None:
        if given is None or (given == "" and self.kind in TABLES):
            return None
        if isinstance(given, dict):
            raise UserError(
                "the slots are values without places. Give a tag for each token, or spans with offsets"
            )
        tags = as_words(given, "tags")
        if self._are_known(tags):
            return tags
        tags = cells.named(tags, self._tag_names) if self._tag_names else tags
        if bare := [tag for tag in tags if not as_tag(tag)]:
            if bare[0].isdecimal():
                raise UserError(
                    'the tags are numbers. Name them in task.json, as in {"tag_names": ["O", "B-city"]}'
                )
            if (
                "O" not in {*tags, *self._tags}
                or any(map(as_tag, {*tags} - {"O"}))
                or (self._tags - {"O"} and not self._has_bare_labels)
            ):
                raise UserError(f"{bare[0][:40]!r} is not a tag: use O, B-label and I-label")
            self._has_bare_labels = True
            tags = [
                tag if tag == "O" else f"{'I' if tag == before else 'B'}-{tag}"
                for before, tag in itertools.pairwise(["O", *tags])
            ]
        tags = [as_tag(tag) or tag for tag in tags]
        self._tags.update(tags)
        return tags

    def _from_offsets(
        self, text: Any, given: list[spans.Span], offsets: str | None
    ) -> tuple[list[str], list[str]]:
        if not isinstance(text, str):
            raise UserError("spans count characters, so they need the utterance as text")
        found = spans.placed(text, given, offsets)
        self._has_offsets, self._spans = True, self._spans + len(found)
        self._short_spans += 0 if offsets else sum(spans.stops_short(text, span) for span in found)
        if any(span.text is None and spans.cuts_a_word(text, span) for span in found):
            self.notes["with a span that cuts a word"] += 1
        tokens, tags = spans.tagged(text, found)
        self._tags.update(tags)
        return tokens, tags

    def finished(self, place: object, rows: list[Utterance]) -> list[Utterance]:
        if 2 * self._short_spans > self._spans:
            raise UserError(
                f"{place}: most spans stop one letter short of a word's end. Set offsets=inclusive, or if "
                "they are right, offsets=characters."
            )
        if self._spans:  # Tools write nothing for a row that has no span.
            rows = [row if row.tags else row._replace(tags=("O",) * len(row.tokens)) for row in rows]
        elif self._has_offsets and all(row.intent for row in rows):
            rows = [row._replace(tags=None) for row in rows]
        for label in ("tags", "intent"):
            if 0 < (bare := sum(getattr(row, label) is None for row in rows)) < len(rows):
                _log.warning("%s: %d of %d rows have no %s.", place, bare, len(rows), label)
        return rows

    def labels(self, rows: Sequence[Utterance]) -> Iterable[str]:
        yield counted("intents", (row.intent for row in rows if row.intent))
        patterns = Counter(row.tags for row in rows if row.tags)
        slots = Counter[str]()
        for tags, count in patterns.items():
            for label, _, _ in slots_of(tags):
                slots[label] += count
        yield counted("slots", slots.elements())
