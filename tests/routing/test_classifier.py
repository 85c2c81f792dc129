"""The classifier from sums, against scikit-learn and sums worked out directly."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from lifelong_jax.routing.classifier import Classifier
from lifelong_jax.routing.features import FeatureMap, unit
from lifelong_jax.routing.merging import merge
from lifelong_jax.routing.statistics import Statistics

PLAIN, WIDTH = FeatureMap.of(None), 24


def made_up(rows, classes=4, seed=0):
    """Rows of length 1 around each class's centre, with correlated noise."""
    rng = np.random.default_rng(seed)
    labels = rng.permutation(rows) % classes
    noise = rng.normal(size=(rows, WIDTH)) @ rng.normal(size=(WIDTH, WIDTH)) / 4
    return unit(rng.normal(size=(classes, WIDTH))[labels] + noise).astype(np.float32), labels.astype(str)


def statistics(number, features, labels):
    def names(texts):
        return np.zeros((len(texts), WIDTH), np.float32)

    return Statistics.of(number, f"task{number}", [*map(str, labels)], features.__getitem__, names)


@given(st.lists(st.integers(0, 5), min_size=1, max_size=90))
def test_any_division_into_tasks_adds_up_to_the_rows_own_sums(owners):
    (features, labels), owners = made_up(len(owners)), np.array(owners)
    totals = merge([statistics(n, features[owners == n], labels[owners == n]) for n in dict.fromkeys(owners)])
    groups = [features[labels == one.label] for one in totals.classes]
    assert totals.counts_C.tolist() == [len(group) for group in groups]
    np.testing.assert_allclose(totals.means_CF, [group.mean(0) for group in groups], atol=1e-6)
    scatter = sum(len(group) * np.cov(group.T, bias=True) for group in groups if len(group) > 1)
    np.testing.assert_allclose(totals.scatter_FF, np.triu(scatter + np.zeros((WIDTH, WIDTH))), atol=1e-5)


@settings(max_examples=15)
@given(st.permutations(range(5)), st.integers(1, 5))
def test_neither_order_nor_a_dropped_task_leaves_a_trace(order, kept):
    features, labels = made_up(100)
    owners = np.random.default_rng(1).choice(5, 100, p=[0.5, 0.3, 0.1, 0.06, 0.04])
    tasks = [statistics(n, features[owners == n], labels[owners == n]) for n in order]
    left = np.isin(owners, order[:kept])
    parted = Classifier.of(tasks[:kept], PLAIN)(PLAIN, features)
    whole = Classifier.of([statistics(9, features[left], labels[left])], PLAIN)(PLAIN, features)
    np.testing.assert_allclose(parted.probability_BC, whole.probability_BC, atol=1e-3)
    np.testing.assert_allclose(parted.scope_B, whole.scope_B, atol=1e-4)


def test_two_classes_are_divided_as_scikit_learn_divides_them():
    features, labels = made_up(4000, classes=2)
    ours = Classifier.of([statistics(1, features, labels)], PLAIN)
    spread = np.mean([features[labels == label].var(0) for label in "01"]) * len(features)
    theirs = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.124 / (spread + 0.124)).fit(
        features, labels
    )
    np.testing.assert_allclose(unit(np.diff(ours.weights_FC)[:, 0]), unit(theirs.coef_[0]), atol=1e-3)
    assert (ours(PLAIN, features).probability_BC.argmax(1).astype(str) == theirs.predict(features)).all()


@pytest.mark.parametrize(("rows", "numbers"), [(1, 0), (9, 5 * WIDTH), (16, 12 * WIDTH), (5000, 300)])
def test_a_task_takes_room_by_its_rows_up_to_half_a_square(rows, numbers):
    assert statistics(1, *made_up(rows)).scatter.size == numbers


def test_the_scatter_is_stored_in_a_form_that_no_row_shows_in():
    features, labels = made_up(14, classes=2)
    task = statistics(1, features, labels)
    deviations = features - task.means_CF[labels.astype(int)]
    assert abs(unit(task.scatter) @ unit(deviations).T).max() < 0.95
    np.testing.assert_allclose(
        abs(statistics(1, features[::-1], labels[::-1]).scatter), abs(task.scatter), atol=1e-4
    )


def test_features_keep_the_values_that_stored_statistics_rely_on():
    texts = [
        ["My", "card", "is", "LOST"],
        ["ｍｙ", "card", "is", "lost"],
        ["lost", "is", "card", "my"],
        ["rain"],
        [],
    ]
    features = PLAIN(texts, [])
    np.testing.assert_array_equal(features[0], features[1])
    np.testing.assert_array_equal(features[3], PLAIN([["rain"]], [])[0])  # Whatever stands beside it.
    # The word, its 5 + 4 + 3 runs of characters, and a pair with each end.
    length = np.sqrt(1 + 12 / np.sqrt(12) + 2 * 0.7**2)
    np.testing.assert_allclose(
        np.sort(abs(features[3]))[-16:] * length, [0, *[12**-0.25] * 12, 0.7, 0.7, 1], atol=1e-6
    )
    assert 0.7 < features[0] @ features[2] < 0.9
    assert round(float(features[0] @ np.arange(4096))) == -1301
