"""How annotation tools lay out an utterance's record. Others need only their fields' names, in `reader`."""

from collections.abc import Iterator

from cl_lstm_jax.tasks import spans
from lifelong_jax.files import label_studio
from lifelong_jax.files.reading import LEFT_OUT, Shape, without
from lifelong_jax.files.text import Record

_VERDICTS = {
    "accept": {},
    "reject": {LEFT_OUT: "rejected"},
    "ignore": {LEFT_OUT: "ignored"},
}


def _prodigy(record: Record) -> Iterator[Record]:
    if not isinstance(record["answer"], str) or record["answer"] not in _VERDICTS:
        yield record
        return
    chosen = {"intent": record["accept"]} if record.get("accept") else {}
    kept = [span for span in record.get("spans", ()) if span.get("answer", "accept") == "accept"]
    has_spans = "spans" in record or not (chosen or "label" in record or "intent" in record)
    rest = without(record, "answer", "accept", "options", "tokens", "spans")
    yield rest | chosen | ({"spans": kept} if has_spans else {}) | _VERDICTS[record["answer"]]


def _marked(record: Record) -> Iterator[Record]:
    text, found = spans.unmarked(record["annot_utt"].strip(), spans.ALL_MARKS)
    yield without(record, "annot_utt", "utt") | {"text": text, "spans": [span._asdict() for span in found]}


def _cats(record: Record) -> Iterator[Record]:
    cats = record["cats"]
    chosen = [name for name, value in cats.items() if float(value) >= 0.5] if isinstance(cats, dict) else cats
    yield without(record, "cats") | {"intent": chosen}


SHAPES = (
    label_studio.SHAPE,
    Shape(
        "Prodigy",
        {"text", "answer"},
        _prodigy,
        '{"text": "to York", "label": "go", "answer": "accept"}',
    ),
    Shape("inline marks", {"annot_utt"}, _marked, '{"annot_utt": "to [city : York]", "intent": "go"}'),
    Shape(
        "spaCy's categories",
        {"cats"},
        _cats,
        '["to York", {"cats": {"go": 1, "stay": 0}, "entities": [[3, 7, "city"]]}]',
    ),
)
