"""Label Studio's full JSON export, which both systems read."""

from collections.abc import Iterator

from lifelong_jax.errors import UserError
from lifelong_jax.files.reading import LEFT_OUT, Shape
from lifelong_jax.files.text import Record, as_record


def _convert(record: Record) -> Iterator[Record]:
    found = [
        [one["value"] for one in annotation["result"] if "value" in one]
        for annotation in record["annotations"]
        if not annotation.get("was_cancelled")
    ]
    data = as_record(record["data"])
    if not found:
        yield {**data, LEFT_OUT: "not annotated"}
        return
    if any(sorted(map(str, other)) != sorted(map(str, found[0])) for other in found):
        raise UserError("its annotations disagree. Export one for each task")
    choices = sorted(choice for value in found[0] for choice in value.get("choices", ()))
    spans = [value for value in found[0] if "start" in value]
    written = [text for value in found[0] if isinstance(value.get("text"), list) for text in value["text"]]
    yield {
        **data,
        **({"label": "+".join(choices)} if choices else {}),
        **({"spans": spans} if spans or not (choices or written) else {}),
        **({"answer": written} if written else {}),
    }


SHAPE = Shape(
    "Label Studio",
    {"data", "annotations"},
    _convert,
    '{"data": {"text": "to York"}, "annotations": [{"result": [{"value": {"choices": ["go"]}}]}]}',
)
