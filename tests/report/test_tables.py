"""The numbers in a report's tables, against cases worked out on paper and the papers' own averages."""

import csv
import itertools

import pytest

from lifelong_jax.config import override, read_preset, read_sweep
from lifelong_jax.report import papers, sweep_tables
from lifelong_jax.report.runs import Run
from lifelong_jax.report.settings import Comparison, Setting

THREE = ["sst", "srl", "woz"]
EXP1 = ["atis", "snips", "weather_reminder"]
EXP2 = [*EXP1, "restaurant", "movie"]


def compare(paths):
    return Comparison([Run.read(path) for path in paths])


def rows(table):
    return list(csv.DictReader(table.csv().splitlines()))


def labels(*paths):
    comparison = compare(paths)
    return [comparison.label(setting) for setting in comparison.settings]


def published(path, metric="score"):
    return papers.published(Setting({}, [Run.read(path)]), metric)


def test_seeds_give_a_mean_and_a_sample_standard_deviation(make_run):
    runs = [make_run(["a", "b"], score, seed=seed, devices=seed) for seed, score in enumerate((50, 54, 58))]
    runs.append(make_run(["a", "b"], {"score": [[80, 0], [20, 60]]}, method="finetune"))
    ours, baseline = rows(sweep_tables.summary(compare(runs)))
    assert (ours["setting"], ours["seeds"], ours["score"], ours["score std"]) == ("lamal", "3", "54.0", "4.0")
    assert (baseline["score"], baseline["score std"], baseline["forgetting"]) == ("40.0", "", "60.0")


def test_the_interval_adds_variances_over_tasks(make_run):
    many = make_run(["a", "b"], 50, errors=[3, 4], rows=10**7)
    assert Run.read(many).interval("score") == pytest.approx(4.9, abs=1e-3)
    assert Run.read(make_run(["a", "b"], 50, errors=[3])).interval("score") is None


def test_labels_name_what_a_method_varies_and_nothing_else(make_run):
    runs = [make_run(THREE, 1, gamma=gamma, task_tokens=t) for gamma in (0.2, 0.05) for t in (False, True)]
    runs += [make_run(THREE, 1, method="finetune"), make_run(THREE, 1, method="real_replay", epochs=3)]
    assert labels(*runs) == [
        "lamal, gamma=0.05, task_tokens=false",
        "lamal, gamma=0.05, task_tokens=true",
        "lamal, gamma=0.2, task_tokens=false",
        "lamal, gamma=0.2, task_tokens=true",
        "finetune",
        "real_replay, epochs=3, gamma=0.2",
    ]


def test_runs_that_are_not_seeds_of_one_setting_stay_apart(make_run):
    whole = make_run(["a", "b"], 1, complete=True)
    assert labels(whole, make_run(["a", "b"], 2, seed=1)) == ["lamal", "lamal, subset=a+b"]
    assert labels(whole, make_run(["a", "b"], 2, complete=True)) == ["lamal, folder=00", "lamal, folder=02"]
    gone = make_run(["a", "b"], {"score": [[9, 0], [None, 9]]}, complete=True, seed=1)
    assert labels(whole, gone) == ["lamal", "lamal, unscored=a"]


def test_held_out_splits_of_other_sizes_are_still_seeds(make_run):
    assert labels(make_run(["a"], 1, rows=100), make_run(["a"], 1, rows=101, seed=1)) == ["lamal"]


def test_methods_by_task_orders(make_run):
    orders = [list(order) for order in itertools.permutations(THREE)]
    runs = [make_run(o, s, complete=True) for o, s in zip(orders, (7, 7, 10, 10, 13, 13), strict=True)]
    runs += [make_run(order, 5, complete=True, method="ewc") for order in orders[:2]]
    runs.append(make_run(orders[3], 20, complete=True, method="multitask"))
    ours, paper, ewc, _, joint, joint_paper = rows(sweep_tables.by_axis(compare(runs), "tasks", "score"))
    assert (ours["srl → sst → woz"], ours["average"]) == ("10.0", "10.0")
    assert float(ours["std"]) == pytest.approx((36 / 5) ** 0.5)
    assert (paper["setting"], paper["sst → woz → srl"]) == ("↳ LAMAL Table 2", "80.7")
    assert (ewc["sst → srl → woz"], ewc["woz → srl → sst"], ewc["average"]) == ("5.0", "", "")
    assert (joint["average"], joint["std"], joint_paper["average"]) == ("20.0", "", "81.5")


def test_single_tasks_get_no_average(make_run):
    runs = [make_run([task], 1, complete=True, method="finetune") for task in ("sst", "woz")]
    _, paper = rows(sweep_tables.by_axis(compare(runs), "tasks", "score"))
    assert paper == {"setting": "↳ LAMAL Table 3", "sst": "90.9", "woz": "84.9"}


def test_methods_by_exemplars(make_run):
    runs = [make_run(EXP2, n / 10, "cl_lstm", True, exemplars=n) for n in (500, 50, 75)]
    runs.append(make_run(EXP2, 80, "cl_lstm", True, method="joint", exemplars=0))
    table = sweep_tables.by_axis(compare(runs), "exemplars", "slot_f1")
    assert list(csv.reader(table.csv().splitlines())) == [
        ["setting", "exemplars=50", "exemplars=75", "exemplars=500"],
        ["cl_lstm", "5.0", "7.5", "50.0"],
        ["↳ CL-LSTM Table 5", "48.26", "", "70.82"],
        ["joint", "80.0", "80.0", "80.0"],
        ["↳ CL-LSTM Table 5", "75.86", "75.86", "75.86"],
    ]


@pytest.mark.parametrize(
    "change",
    [
        {"complete": False},
        {"score_split": "valid"},
        {"model": "distilbert/distilgpt2"},
        {"epochs": 3},
        {"lm_weight": 0.5},
        {"top_k": 0},
        {"gamma": 0.3},
        {"one_pass": True},
        {"question_first": True},
        {"checked_replay": True},
    ],
)
def test_another_setting_gets_no_figure_from_the_paper(make_run, change):
    assert published(make_run(THREE, 1, complete=True)) == {"LAMAL Table 2": 80.0}
    assert published(make_run(THREE, 1, **{"complete": True} | change)) == {}


def test_cl_lstm_needs_the_experiments_order_and_labels(make_run):
    both = {"slot_f1": [[1] * 3] * 3, "intent_accuracy": [[1] * 3] * 3}
    assert published(make_run(EXP1, both, "cl_lstm", True), "intent_accuracy") == {"CL-LSTM Table 3": 79.10}
    assert published(make_run(EXP1[::-1], both, "cl_lstm", True), "slot_f1") == {}
    assert published(make_run(EXP1, 1, "cl_lstm", True), "slot_f1") == {}
    unfinished = {metric: matrix[:2] for metric, matrix in both.items()}
    assert published(make_run(EXP1, unfinished, "cl_lstm", True), "slot_f1") == {}


@pytest.mark.parametrize(
    ("number", "printed"),
    [(0, [39.3, 47.0, 41.6, 44.8, 42.9, 74.9, 76.0, 79.7, 79.5]), (4, [76.8]), (5, [75.8]), (6, [70.7])],
)
def test_the_copied_figures_have_the_averages_that_the_paper_prints(number, printed):
    copied = [row["values"] for row in papers._papers()["table"][number]["rows"]]
    assert [sum(values) / len(values) for values in copied] == pytest.approx(printed, abs=0.07)


@pytest.mark.parametrize(("preset", "table"), [("lamal_three_tasks", 2), ("lamal_five_tasks", 4)])
def test_every_cell_of_a_papers_preset_finds_its_figure(make_run, preset, table):
    for cell in read_sweep(preset):
        fields = override(read_preset(preset), cell).to_dict()
        run = make_run(list(fields.pop("tasks")), 1, complete=True, **fields)
        assert list(published(run)) == [f"LAMAL Table {table}"], cell
