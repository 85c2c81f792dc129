"""Baselines on the streams of intents: python -m benchmarks.intents.baselines STREAM...

None depends on the order of the months, so each is fitted once, on all rows. Only logistic regression needs
them kept. Each one's setting is chosen on the validation rows.
"""

import argparse
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import NearestCentroid
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer

from benchmarks.intents import streams
from lifelong_cli import api
from lifelong_jax.backbones import sentence_model
from lifelong_jax.backbones.sentences import SentenceEncoder
from lifelong_jax.config import read_preset
from lifelong_jax.devices import Devices
from lifelong_jax.routing.features import unit

_embeddings: dict[str, np.ndarray] = {}


@functools.cache
def encoder() -> SentenceEncoder:
    model, _, params = sentence_model.read(read_preset("cl_lstm").encoder)
    return SentenceEncoder(model, params, Devices.first())


def embed(texts: Sequence[str]) -> np.ndarray:
    new = [text for text in dict.fromkeys(texts) if text not in _embeddings]
    found = encoder().encode([[text] for text in new])
    _embeddings.update(zip(new, (one.pooled_KD[-1] for one in found), strict=True))
    return unit(np.stack([_embeddings[text] for text in texts]))


def naive_bayes(smoothing: float) -> Any:
    """Counts of hashed n-grams, which `partial_fit` would add up month by month to the same model."""
    counts = functools.partial(
        HashingVectorizer, n_features=2**16, alternate_sign=False, norm=None, binary=True
    )
    both = make_union(counts(ngram_range=(1, 2)), counts(analyzer="char_wb", ngram_range=(3, 5)))
    return make_pipeline(both, MultinomialNB(alpha=smoothing, fit_prior=False))


def logistic_regression(strength: float) -> Any:
    fitted = LogisticRegression(alpha=1 / strength, class_weight="balanced", max_iter=1000)
    return make_pipeline(FunctionTransformer(embed), fitted)


BASELINES: dict[str, tuple[Callable[[float], Any], Sequence[float]]] = {
    "incremental naive Bayes": (naive_bayes, (0.001, 0.01, 0.03, 0.1, 0.3, 1)),
    "nearest class mean": (lambda _: make_pipeline(FunctionTransformer(embed), NearestCentroid()), (0,)),
    "logistic regression": (logistic_regression, (0.1, 1, 10, 30, 100, 1000)),
}


def accuracy(make: Callable[[float], Any], months: Sequence[streams.Month], setting: float) -> float:
    """The mean over the months, as in a run's results."""
    rows = list(itertools.chain.from_iterable(month.train for month in months))
    model = make(setting).fit([" ".join(row.tokens) for row in rows], [row.intent for row in rows])
    scored = ([(" ".join(row.tokens), row.intent) for row in month.scored] for month in months)
    return 100 * float(np.mean([model.score(*map(list, zip(*pairs, strict=True))) for pairs in scored]))


def tuned(name: str) -> Iterator[tuple[str, float, Callable[[Sequence[streams.Month]], float]]]:
    """Each baseline's name, its best setting for the stream, and its accuracy on some months with that."""
    for baseline, (make, settings) in BASELINES.items():
        best = max(settings, key=functools.partial(accuracy, make, streams.STREAMS[name]("valid", 0)))
        yield baseline, best, functools.partial(accuracy, make, setting=best)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.intents.baselines", description=__doc__)
    parser.add_argument("streams", nargs="+", choices=streams.STREAMS)
    api.speed_up_process()
    for name in parser.parse_args().streams:
        for baseline, setting, score in tuned(name):
            print(f"{name} {baseline} ({setting}): {score(streams.STREAMS[name]('test', 0)):.2f}", flush=True)


if __name__ == "__main__":
    main()
