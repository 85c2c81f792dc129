import numpy as np
import pytest
from scipy import stats

from lifelong_jax import scores
from lifelong_jax.estimates import Estimate, margin, to_record


def test_summaries_of_a_case_worked_by_hand():
    matrix = [[80, 10, 0], [90, 70, 20], [50, 60, 100]]
    assert scores.summarise(matrix, untrained=[1, 4, 25]) == {
        "average": 70,
        "forgetting": ((90 - 50) + (70 - 60)) / 2,
        "backward_transfer": ((50 - 80) + (60 - 70)) / 2,
        "forward_transfer": ((10 - 4) + (20 - 25)) / 2,
    }


def test_a_score_that_was_not_measured_counts_nowhere():
    summary = scores.summarise([[80, None, None], [75, 70, None], [None, 60, 100]])
    assert summary == {"average": 80, "forgetting": 10, "backward_transfer": -10, "forward_transfer": None}


def test_a_joint_run_has_only_an_average():
    assert list(scores.summarise([[80, 60]]).values()) == [70, None, None, None]


@pytest.mark.parametrize("size", [1, 4])
def test_the_error_is_the_binomial_one_of_the_groups(size):
    hits = np.repeat([100.0] * 120 + [0.0] * 280, size).tolist()
    groups = [str(row // size) if size > 1 else "" for row in range(len(hits))]
    assert Estimate.of(hits, groups=groups) == pytest.approx((30, 100 * (0.3 * 0.7 / 400) ** 0.5, 400 * size))


def test_the_error_of_a_ratio_agrees_with_scipys_bootstrap():
    rng = np.random.default_rng(0)
    sizes = rng.integers(0, 7, 300)
    totals = 100 * rng.binomial(sizes, rng.beta(2, 1, 300))
    drawn = stats.bootstrap(
        (totals, sizes), lambda a, b: a.sum() / b.sum(), paired=True, method="basic", rng=rng
    )
    assert Estimate.of(totals.tolist(), sizes.tolist()).standard_error == pytest.approx(
        drawn.standard_error, 0.03
    )


@pytest.mark.parametrize(("right", "rows"), [(3, 3), (0, 3), (7, 10), (431, 500)])
def test_an_interval_of_hits_is_the_plus_four_interval(right, rows):
    share = (right + 2) / (rows + 4)
    expected = np.clip(stats.norm.interval(0.95, share, (share * (1 - share) / (rows + 4)) ** 0.5), 0, 1)
    assert Estimate.of([100.0] * right + [0.0] * (rows - right)).interval == pytest.approx(100 * expected)


@pytest.mark.parametrize(("source", "over_rows"), [("/mine", 100 * 83 / 103), ("sst", None)])
def test_three_rows_show_as_three_rows(source, over_rows):
    found = {"a": Estimate.of([100.0] * 80 + [0.0] * 20), "b": Estimate.of([100.0] * 3)}
    data = [{"name": name, "source": source, "sizes": {"test": one.rows}} for name, one in found.items()]
    stage = to_record({name: {"score": one} for name, one in found.items()}) | {"name": "a+b", "seconds": {}}
    content = scores.results(data, [stage], "test")
    assert content["summary"]["score"]["average"] == 90
    assert content["summary"]["score"].get("average_over_rows") == pytest.approx(over_rows)
    assert margin([*found.values()]) > 15 > 8 > margin([*found.values()], over_rows=True)
    *_, intervals, rows, _ = scores.table(content).splitlines()
    assert intervals.endswith("38.0 to 100.0") and rows.split() == ["rows", "100", "3"]
