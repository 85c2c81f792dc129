"""What is kept of one task's rows: each label's count and mean, and the scatter around those means.

These add up over tasks, in any order, to exactly what one task of all the rows would have.

Axes: N rows, C labels, F features, R the scatter's rank.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import scipy  # Its parts load when first used, so predicting does not wait for them.

from lifelong_jax.state import record

type Label = str | None  # None for the rows of a task that have no label but the task.

_ROWS_AT_ONCE = 4096


@record("statistics")
@dataclass(frozen=True)
class Statistics:
    """It depends on no other task."""

    task_id: int
    task: str
    labels: Sequence[Label]
    counts_C: np.ndarray
    means_CF: np.ndarray
    names_CF: np.ndarray  # The features of each label's own name.
    # Of a few rows, its principal axes scaled by their lengths, [R, F]. Of many, its upper triangle, flat.
    scatter: np.ndarray

    @classmethod
    def of(
        cls,
        task_id: int,
        task: str,
        labels_N: Sequence[Label],
        features: Callable[[slice], np.ndarray],
        features_of: Callable[[Sequence[Sequence[str]]], np.ndarray],
    ) -> Statistics:
        """Sums a task's rows, a few thousand at a time.

        Args:
            task_id: The task's id.
            task: Its name.
            labels_N: Each row's label.
            features: Gives some of the rows' features.
            features_of: Gives the features of texts, each a list of words.
        """
        labels = sorted(set(labels_N), key=lambda label: label or "")
        class_N = np.array([*map({label: n for n, label in enumerate(labels)}.__getitem__, labels_N)])
        counts_C = np.bincount(class_N)
        shares_CN = scipy.sparse.csc_array((1 / counts_C[class_N], (class_N, np.arange(len(class_N)))))
        chunks = [slice(start, start + _ROWS_AT_ONCE) for start in range(0, len(class_N), _ROWS_AT_ONCE)]
        means_CF = np.asarray(sum(shares_CN[:, rows] @ features(rows) for rows in chunks), np.float32)
        deviations = (features(rows) - means_CF[class_N[rows]] for rows in chunks)
        size = means_CF.shape[1]
        if len(class_N) - len(labels) <= size // 2:
            scatter = _principal_axes(np.vstack(list(deviations)), len(class_N) - len(labels))
        else:
            total_FF = np.zeros((size, size), np.float32, order="F")
            for deviations_NF in deviations:
                add_products(total_FF, deviations_NF)
            scatter, _ = scipy.linalg.lapack.strttp(total_FF)
        names_CF = features_of([_words_of(label or "") for label in labels])
        return cls(task_id, task, labels, counts_C, means_CF, names_CF, scatter)

    @property
    def spread(self) -> float:
        """A row's mean squared distance from the mean of its own label's rows."""
        diagonal = np.arange(1, self.means_CF.shape[1] + 1).cumsum() - 1
        total = self.scatter[diagonal].sum() if self.scatter.ndim == 1 else np.square(self.scatter).sum()
        return float(total / max(self.counts_C.sum() - len(self.labels), 1))

    def add_scatter(self, total_FF: np.ndarray) -> None:
        """Adds to the upper triangle of a float32 matrix in Fortran's order."""
        if self.scatter.ndim == 1:
            total_FF += scipy.linalg.lapack.stpttr(len(total_FF), self.scatter)[0]
        else:
            add_products(total_FF, self.scatter)


def add_products(total_FF: np.ndarray, rows_NF: np.ndarray) -> None:
    """Adds each row's outer product to the upper triangle of a float32 matrix in Fortran's order."""
    if len(rows_NF):
        scipy.linalg.blas.ssyrk(1, rows_NF.T, 1, total_FF, overwrite_c=True)


def _principal_axes(deviations_NF: np.ndarray, rank: int) -> np.ndarray:
    """Rows with the same scatter. They are a function of that sum alone, and none is a row of the task."""
    axes_NN = np.linalg.eigh(deviations_NF @ deviations_NF.T).eigenvectors
    return axes_NN[:, len(axes_NN) - rank :].T @ deviations_NF


def _words_of(label: str) -> list[str]:
    """GetWeather and get_weather are both the words get and weather."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", label).lower())
