import numpy as np
import pytest

from lifelong_jax import scores


def test_summaries_of_a_case_worked_by_hand():
    matrix = [[80, 10, 0], [90, 70, 20], [50, 60, 100]]
    assert scores.summarise(matrix) == {
        "average": 70,
        "forgetting": ((90 - 50) + (70 - 60)) / 2,
        "backward_transfer": ((50 - 80) + (60 - 70)) / 2,
        "forward_transfer": (10 + 20) / 2,
    }


def test_a_score_that_was_not_measured_counts_nowhere():
    summary = scores.summarise([[80, None, None], [75, 70, None], [None, 60, 100]])
    assert summary == {"average": 80, "forgetting": 10, "backward_transfer": -10, "forward_transfer": None}


def test_a_joint_run_has_only_an_average():
    assert list(scores.summarise([[80, 60]]).values()) == [70, None, None, None]


@pytest.mark.parametrize("size", [1, 4])
def test_the_bootstrap_gives_the_binomial_error_of_its_groups(size):
    hits = np.repeat([100.0] * 120 + [0.0] * 280, size)
    groups = [str(row // size) if size > 1 else "" for row in range(len(hits))]
    assert scores.bootstrap_error(hits, groups) == pytest.approx(100 * (0.3 * 0.7 / 400) ** 0.5, rel=0.07)
