"""The classifier that the tasks' statistics add up to: linear discriminant analysis, scored mainly by cosine.

It is a function of the set of statistics, so neither their order nor a removed task leaves a trace. Its
constants, and those of `scope`, were chosen on validation rows of Banking77, CLINC150, ATIS and SNIPS, with 2
to 150 labels, and from one row a label to all of them.

Axes: B texts, C classes, F features, H those of one block.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy

from lifelong_jax.routing.features import FeatureMap, unit
from lifelong_jax.routing.merging import Class, merge
from lifelong_jax.routing.scope import Scope
from lifelong_jax.routing.statistics import Statistics, add_products
from lifelong_jax.state import record

OUT_OF_SCOPE = ("out_of_scope", "oos")  # The labels of rows that a user marks as belonging to no intent.

_NAME_ROWS = 1.5  # A label's own name counts as this many rows, if names describe their rows at all.
_NOISE_ROWS = 4  # The mean of so many rows is half noise.
_PROBES = 32
_SHRINKAGE, _SHRINKAGE_OF_NGRAMS = 0.07, 0.12  # Added to the scatter's diagonal, with an encoder and without.


class Verdicts(NamedTuple):
    probability_BC: np.ndarray  # A text that is out of scope has little for any class.
    scope_B: np.ndarray  # A text's fit to its best class. It is out of scope below 0.
    familiar_BC: np.ndarray  # As in `scope.Fit`.


@record("classifier")
@dataclass(frozen=True)
class Classifier:
    """Its scores are scaled so that a usual row has about 1 for its own class."""

    classes: Sequence[Class]
    weights_FC: np.ndarray
    bias_C: np.ndarray
    typical_C: np.ndarray  # The score that a class's own rows can expect, if that is less than 1.
    sharpness: float  # Of the softmax.
    scope: Scope

    @classmethod
    def of(cls, tasks: Sequence[Statistics], feature_map: FeatureMap) -> Classifier:
        classes, counts_C, own_CF, names_CF, scatter_FF = merge(tasks)
        named_C = np.array([one.label not in (None, *OUT_OF_SCOPE) for one in classes])
        telling = _telling(feature_map.meaning(names_CF[named_C]), feature_map.meaning(own_CF[named_C]))
        extra_C, gaps_CF = named_C * _NAME_ROWS * telling, names_CF - own_CF
        rows_C = counts_C + extra_C
        means_CF = own_CF + (extra_C / rows_C)[:, None] * gaps_CF
        add_products(scatter_FF, np.sqrt(extra_C * counts_C / rows_C)[:, None] * gaps_CF)

        # The share of the rows keeps a million rows' scatter positive in float32.
        shrinkage = (_SHRINKAGE if feature_map.has_encoder else _SHRINKAGE_OF_NGRAMS) + 1e-6 * counts_C.sum()
        centre_F = means_CF.mean(0)
        offsets_FC = (means_CF - centre_F).T.astype(np.float32)
        directions_FC, fitted = _whitened(scatter_FF, shrinkage, offsets_FC)
        # What a row that was not learned has as its squared distance from its class's mean, once whitened.
        used = min(fitted / max((counts_C - 1 + np.minimum(extra_C, 1)).sum(), 1), 0.95)
        mix_CC, shift_C, typical_C = _scoring(offsets_FC.T @ directions_FC, rows_C, used / (1 - used))
        return cls(
            classes,
            (directions_FC @ mix_CC).astype(np.float32),
            ((shift_C - centre_F @ directions_FC) @ mix_CC + (len(classes) == 1)).astype(np.float32),
            np.minimum(typical_C, 1).astype(np.float32),
            float(np.average(_signal(rows_C), weights=counts_C) * (3 + 3.2 * math.log(len(classes)))),
            Scope.of(feature_map, counts_C, own_CF, means_CF),
        )

    def only(self, kept_C: np.ndarray) -> Classifier:
        """Without the other classes. Their texts get the nearest that is left, or are out of scope."""
        scope, wording_HC = self.scope, self.scope.wording_HC
        scope = replace(
            scope,
            meaning_HC=scope.meaning_HC[:, kept_C],
            wording_HC=None if wording_HC is None else wording_HC[:, kept_C],
        )
        classes = list(itertools.compress(self.classes, kept_C))
        return Classifier(
            classes,
            self.weights_FC[:, kept_C],
            self.bias_C[kept_C],
            self.typical_C[kept_C],
            self.sharpness,
            scope,
        )

    def __call__(self, feature_map: FeatureMap, features_BF: np.ndarray) -> Verdicts:
        scores_BC, scope = (features_BF @ self.weights_FC + self.bias_C).astype(float), self.scope
        fit_BC, familiar_BC = scope(feature_map, features_BF, scores_BC / self.typical_C)
        marked_C = np.array([one.label in OUT_OF_SCOPE for one in self.classes])
        scope_B = fit_BC[np.arange(len(fit_BC)), np.where(marked_C, -np.inf, scores_BC).argmax(1)]
        # The user's own examples of what is out of scope draw the line in where they are.
        scope_B -= scope.score_share / 2 * (scores_BC / self.typical_C).max(1, where=marked_C, initial=0)
        is_marked_B = marked_C[scores_BC.argmax(1)]
        scope_B = np.where(is_marked_B, np.minimum(scope_B, -scope.softness), scope_B)

        odds_BC = np.exp(self.sharpness * (scores_BC - scores_BC.max(1, keepdims=True)))
        within_B = np.where(is_marked_B, 1, 1 / (1 + np.exp(-scope_B / scope.softness - 1.5)))
        return Verdicts(odds_BC * (within_B / odds_BC.sum(1))[:, None], scope_B, familiar_BC)


def _whitened(scatter_FF: np.ndarray, shrinkage: float, offsets_FC: np.ndarray) -> tuple[np.ndarray, float]:
    """The offsets times the inverse of the shrunk scatter, and how many directions it has really fitted.

    The second is a trace, which fixed random probes estimate (Hutchinson 1989).
    """
    size = len(scatter_FF)
    scatter_FF[np.diag_indices(size)] += shrinkage
    probes_FP = np.random.default_rng(0).choice(np.float32([-1, 1]), (size, _PROBES))
    factor = scipy.linalg.cho_factor(scatter_FF, overwrite_a=True, check_finite=False)
    solved = scipy.linalg.cho_solve(factor, np.hstack([probes_FP, offsets_FC]), check_finite=False)
    inverse_trace = np.sum(probes_FP * solved[:, :_PROBES], dtype=float) / _PROBES
    return solved[:, _PROBES:].astype(float), max(size - shrinkage * float(inverse_trace), 0)


def _signal(rows_C: np.ndarray, noise_rows: float = _NOISE_ROWS) -> np.ndarray:
    """The share of a mean's squared length that is not noise."""
    return rows_C / (rows_C + noise_rows)


def _scoring(
    gram_CC: np.ndarray, rows_C: np.ndarray, distance: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """How a text's whitened products with the means become its scores.

    Args:
        gram_CC: The means' own such products.
        rows_C: How many rows each mean has.
        distance: A new row's squared distance from its mean.

    Returns:
        The matrix that they are multiplied by, what is added to them first, and each class's typical score.
    """
    count, squares_C = len(rows_C), np.maximum(np.diag(gram_CC), 1e-12)
    # A small class's noise is in the centre too, where it counts against the class's own new rows.
    noise_C = distance / rows_C
    centred_C = np.maximum(noise_C * (1 - 2 / count) + noise_C.sum() / count**2, 1e-12)
    noise_C *= np.minimum(
        1, squares_C * (1 - _signal(rows_C, 30)) / centred_C
    )  # An estimate that is too high.
    shift_C = noise_C / count - noise_C.sum() / count**2
    # The cosine to each mean, taking its length without the noise, treats every class alike.
    length_C = np.sqrt(squares_C * _signal(rows_C))
    usual = np.average(length_C, weights=rows_C)
    # Where a few classes have most rows, it loses theirs to a long tail. Least squares does not.
    fit_CC = np.linalg.inv(gram_CC + np.diag(1 / rows_C + 0.3 * squares_C.mean()))
    fit_CC /= np.maximum(np.diag(fit_CC @ gram_CC), 1e-12) * _signal(rows_C)
    tail = np.clip(np.average(rows_C, weights=rows_C) / rows_C.mean() / 4 - 0.5, 0, 0.5)
    mix_CC = (1 - tail) * np.diag(1 / (length_C * usual)) + tail * fit_CC
    return mix_CC, shift_C, (1 - tail) * length_C / usual + tail


def _telling(names_CH: np.ndarray, means_CH: np.ndarray) -> float:
    """How far above chance the labels' names are nearest to their own rows: 0 for "3" or "LABEL_7"."""
    if (count := len(names_CH)) < 2:
        return 0.0
    hits = np.mean((names_CH @ unit(means_CH).T).argmax(1) == np.arange(count))
    return max(0.0, float(hits * count - 1) / (count - 1))
