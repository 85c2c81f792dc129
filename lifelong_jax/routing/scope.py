"""Whether a text belongs to any class, from how like the class's rows it is. It needs no text that does not.

Rows have length 1, so the length of a class's mean tells how alike two of its rows are. A text's product with
the mean, over that, is its likeness: about 1 for the class's own rows, whatever the encoder or the domain.

Axes: B texts, C classes, F features, H those of one block.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lifelong_jax.routing.features import FeatureMap
from lifelong_jax.state import record

_USUAL_MEANING, _USUAL_WORDING = 0.65, 0.25  # Two rows' product, where there are too few rows to measure it.
_FOREIGN_WORDING = 0.4  # Below this likeness in n-grams, a text loses fit: encoders find sense in gibberish.


class Fit(NamedTuple):
    fit_BC: np.ndarray  # How typical of a class a text is. About 3% of the class's own rows are below 0.
    familiar_BC: np.ndarray  # Whether its likeness alone says that it could be one of them.


@record("scope")
@dataclass(frozen=True)
class Scope:
    meaning_HC: np.ndarray
    wording_HC: np.ndarray | None  # Without an encoder, the two are the same.
    score_share: float  # How much the classifier's score counts in a fit, beside the likeness.
    threshold: float
    softness: float  # A fit of this much makes it e times as likely that a text is in scope.

    @classmethod
    def of(
        cls, feature_map: FeatureMap, counts_C: np.ndarray, rows_CF: np.ndarray, means_CF: np.ndarray
    ) -> Scope:
        """From each class's count, the mean of its rows, and that mean with its name in it."""
        rows_CH, means_CH = feature_map.wording(rows_CF), feature_map.wording(means_CF)
        wording_HC, _ = _likeness(counts_C, rows_CH, means_CH, _USUAL_WORDING)
        if not feature_map.has_encoder:
            return cls(wording_HC, None, 0.5, 0.48, 0.05)
        rows_CH, means_CH = feature_map.meaning(rows_CF), feature_map.meaning(means_CF)
        meaning_HC, alike = _likeness(counts_C, rows_CH, means_CH, _USUAL_MEANING)
        # Broad classes are nearer to everything.
        return cls(meaning_HC, wording_HC, 0.2, 0.73 + 0.2 * max(0, 0.6 - alike), 0.035)

    def __call__(self, feature_map: FeatureMap, features_BF: np.ndarray, scores_BC: np.ndarray) -> Fit:
        """`scores_BC` are the classifier's, scaled so that a class's own rows have about 1."""
        likeness_BC = feature_map.meaning(features_BF) @ self.meaning_HC
        if self.wording_HC is not None:
            likeness_BC -= 0.5 * np.maximum(
                _FOREIGN_WORDING - feature_map.wording(features_BF) @ self.wording_HC, 0
            )
        fit_BC = self.score_share * np.minimum(scores_BC, 1) + (1 - self.score_share) * likeness_BC
        return Fit(fit_BC - self.threshold, likeness_BC > self.threshold + 0.05)


def _likeness(
    counts_C: np.ndarray, rows_CH: np.ndarray, means_CH: np.ndarray, usual: float
) -> tuple[np.ndarray, float]:
    """The matrix that gives a text's likeness to each class, and the mean product of two of one's rows."""
    pairs_C = (counts_C * np.square(rows_CH).sum(1) - 1) / np.maximum(counts_C - 1, 1)
    weights_C = np.minimum(counts_C - 1, 20)
    overall = max(float((weights_C @ pairs_C + 3 * usual) / (weights_C.sum() + 3)), 0.01)
    # Small classes borrow from the others.
    pairs_C = np.maximum((pairs_C * (counts_C - 1) + 2 * overall) / (counts_C + 1), 0.01)
    return (means_CH.T / np.sqrt(pairs_C * overall)).astype(np.float32), overall
