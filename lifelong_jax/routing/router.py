"""The router as a model holds it: the encoder, each task's statistics, and the classifier that they make."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from lifelong_jax.backbones import families, sentence_model
from lifelong_jax.backbones.huggingface import EncoderBase
from lifelong_jax.backbones.interface import Encoder
from lifelong_jax.backbones.sentence_model import SentenceModel
from lifelong_jax.backbones.sentences import SentenceEncoder, Vectors, Words
from lifelong_jax.devices import Devices, fetch
from lifelong_jax.routing.classifier import Classifier, Verdicts
from lifelong_jax.routing.features import FeatureMap
from lifelong_jax.routing.statistics import Label, Statistics
from lifelong_jax.runtime import one_blas_thread
from lifelong_jax.state import Part, State, Tree, record

NO_ENCODER = "none"
_TEXTS_AT_ONCE = 4096
_STEADY_ROWS = 5
_NOTHING = Vectors(np.zeros(0), None)  # What a text's vectors are without an encoder.


@record("encoding")
@dataclass(frozen=True)
class Encoding:
    """How texts become features. It is fixed when a run begins."""

    model: SentenceModel | None
    feature_map: FeatureMap
    weights: Tree | None = None  # An export holds the encoder's. A run names them by its `EncoderBase`.


@record("router")
@dataclass(frozen=True)
class Router:
    stored_text: ClassVar[str] = (
        "Each label's mean features and, except in an export, the scatter around the means. They hold no "
        "text, but let someone test whether a message was among a task's rows."
    )

    encoding: Part[Encoding]
    tasks: tuple[Part[Statistics], ...] = ()  # An export has none: it only predicts.
    classifier: Classifier | None = None

    def with_task(self, task: Statistics) -> Router:
        return self._of((*self.tasks, Part(f"task-{task.task_id}-statistics", task)))

    def without_task(self, task_id: int) -> Router:
        return self._of(tuple(part for part in self.tasks if part.value.task_id != task_id))

    def _of(self, tasks: tuple[Part[Statistics], ...]) -> Router:
        feature_map = self.encoding.value.feature_map
        return Router(
            self.encoding,
            tasks,
            Classifier.of([part.value for part in tasks], feature_map) if tasks else None,
        )

    def agreement(self, later: Router, task: Statistics) -> list[float]:
        """For each of the task's labels, 100 if a `later` router gives its mean the class that this does.

        It leaves out the labels of a few rows, which say too little.
        """
        steady_C = np.array([label is not None for label in task.labels]) & (task.counts_C >= _STEADY_ROWS)
        before, after = (
            [
                one.classes[best].key
                for best in one(
                    self.encoding.value.feature_map, task.means_CF[steady_C]
                ).probability_BC.argmax(1)
            ]
            for one in (self.classifier, later.classifier)
            if one
        )
        return [100.0 * (old == new or isinstance(new, int)) for old, new in zip(before, after, strict=True)]


class Reader:
    """Reads texts for one model's router, and keeps its encoder on the devices."""

    def __init__(self, encoding: Encoding, encoder: SentenceEncoder | None) -> None:
        self.encoding, self.encoder = encoding, encoder

    @classmethod
    def start(cls, name: str, prefix: str, devices: Devices) -> tuple[Reader, State]:
        """A reader for the encoder `name`, and a model that has a `Router` with no task yet."""
        model, encoder, state = None, None, State({"params": {}})
        if name.lower() != NO_ENCODER:
            model, base, params = sentence_model.read(name, prefix)
            encoder, state = SentenceEncoder(model, params, devices), state.with_records(base)
        encoding = Encoding(model, FeatureMap.of(encoder))
        return cls(encoding, encoder), state.with_records(Router(Part("encoding", encoding)))

    @classmethod
    def reopen(cls, state: State, devices: Devices) -> Reader:
        encoding = state[Router].encoding.value
        if encoding.model is None:
            return cls(encoding, None)
        params = encoding.weights or state[EncoderBase].params(families.build(encoding.model.config, Encoder))
        return cls(encoding, SentenceEncoder(encoding.model, params, devices))

    def vectors(self, texts: Sequence[Words], with_words: bool = False) -> list[Vectors]:
        return self.encoder.encode(texts, with_words) if self.encoder else [_NOTHING] * len(texts)

    def features(self, texts: Sequence[Words], vectors: Sequence[Vectors]) -> np.ndarray:
        return self.encoding.feature_map(texts, [one.pooled_KD for one in vectors])

    def statistics(
        self,
        task_id: int,
        task: str,
        texts: Sequence[Words],
        vectors: Sequence[Vectors],
        labels: Sequence[Label],
    ) -> Statistics:
        """Of one task's training rows, each given by its words, its `vectors` and its label."""

        @functools.lru_cache(maxsize=1)  # A small task is one chunk, which is then made once.
        def of_rows(rows: slice) -> np.ndarray:
            return self.features(texts[rows], vectors[rows])

        return Statistics.of(
            task_id, task, labels, of_rows, lambda new: self.features(new, self.vectors(new))
        )

    def verdicts(
        self, classifier: Classifier, texts: Sequence[Words], vectors: Sequence[Vectors]
    ) -> Iterator[Verdicts]:
        """For a few thousand of the texts at a time."""
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            rows = slice(start, start + _TEXTS_AT_ONCE)
            with one_blas_thread():
                found = classifier(self.encoding.feature_map, self.features(texts[rows], vectors[rows]))
            yield found

    def exported(self, router: Router) -> Router:
        """The router with the encoder's weights in it, and without the tasks' statistics."""
        weights = fetch(self.encoder.params) if self.encoder else None
        return Router(Part("encoding", replace(self.encoding, weights=weights)), (), router.classifier)
