"""The files that a report writes, and users' text in them."""

import base64
import csv
import io
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from lifelong_jax import report
from lifelong_jax.errors import UserError
from lifelong_jax.report.canvas import Canvas, styled
from lifelong_jax.report.runs import Run
from lifelong_jax.report.tables import Table, shown
from lifelong_jax.storage.run_folder import RunFolder

pytestmark = pytest.mark.filterwarnings("error::UserWarning")  # A missing glyph, or a collapsed layout.


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.cells, self.text = [], [], [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]
        self._start = len(self.text)

    def handle_endtag(self, tag):
        if tag == "td":
            self.cells.append(self.text[self._start :])

    def handle_data(self, data):
        self.text += data


def write(*folders, output=None):
    output = output or folders[0]
    summary = report.write(folders, output)
    return summary, Page((output / "report.html").read_text(encoding="utf-8"))


def files(output, suffix):
    return {file.stem for file in (output / "report").glob(f"*.{suffix}")}


def line(kind, stage, epoch, **values):
    return {"kind": kind, "stage": stage, "epoch": epoch, "step": 0, "values": values}


def test_one_run_is_one_self_contained_page_with_users_text_as_text(make_run):
    tasks = ["_$\\frac$", "天气", "<b>|x"]
    run = make_run(tasks, {"score": [[90, 0, 0], [80, 70, 0], [60, 50, 40]], "score/em": [[1] * 3] * 3})
    folder = RunFolder(run)
    folder.write_rows("metrics.jsonl", [line("train", 0, 1, loss=2.0), line("validation", 0, 1, score=50)])
    sample = {"task": None, "prompt": "<script>alert(1)</script>", "answer": "=1+1"}
    folder.write_rows("replay/02-x.jsonl", [sample])
    counts = {"task": None, "asked": 2, "drawn": 12, "kept": 2, "rejected": {"empty": 9, "surplus": 1}}
    folder.write_rows("replay/counts/02-x.jsonl", [counts])

    summary, page = write(run)

    assert "50.00" in summary and "score/em" not in summary
    assert {*tasks, sample["prompt"], "25.00"} <= set(page.cells)
    assert not {"script", "b"} & set(page.tags)
    assert all(link.startswith("data:") for link in page.links)
    assert files(run, "png") == {"heat_map", "scores_through_training", "losses"}
    embedded = {base64.b64decode(link.partition(",")[2]) for link in page.links}
    assert {file.read_bytes() for file in (run / "report").glob("*.png")} <= embedded
    assert files(run, "md") == files(run, "csv") >= {"summary", "matrix_score", "matrix_score_em", "data"}
    samples = (run / "report" / "replay_samples.csv").read_text(encoding="utf-8-sig")
    assert list(csv.reader(samples.splitlines()))[1:] == [["02-x", "(any)", sample["prompt"], "'=1+1"]]


def test_curves_place_epochs_within_their_stage(make_run):
    run = make_run(["a", "b"], {"score": [[90, 5]]}, epochs=4)
    rows = [
        line("scores", s, e, **{"a/score": v}) for s, e, v in ((0, 1, 70), (0, 2, 90), (1, 1, 60), (2, 1, 0))
    ]
    RunFolder(run).write_rows("metrics.jsonl", rows)
    with (run / "metrics.jsonl").open("a") as log:
        log.write('{"kind": "sco')
    # The first stage stopped early, the second is under way, and the third is left by a failed `learn`.
    assert Run.read(run).score_curve("a", "score") == {0.5: 70, 1.0: 90, 1.25: 60}


def test_twenty_tasks_with_scores_missing(make_run):
    matrix = [[50.0 if stage - 3 < task <= stage else None for task in range(20)] for stage in range(20)]
    summary, _ = write(make_run([f"task{number}" for number in range(20)], {"score": matrix}))
    assert "50.00" in summary and "leaves out task0, task1," in summary


def test_a_hundred_tasks_get_a_page_that_does_not_name_them_all_in_every_figure(make_run):
    matrix = [[90.0 if task == stage else None for task in range(100)] for stage in range(99)]
    run = make_run([f"task{number}" for number in range(100)], {"score": [*matrix, [20.0, *[90.0] * 99]]})
    summary, page = write(run)
    assert "task0 " in summary and "task1" not in summary
    assert files(run, "png") == {"scores_by_task"} and len(page.cells) < 2000


def test_a_joint_run_is_finished_after_its_single_stage(make_run):
    summary, page = write(make_run(["a", "b"], {"score": [[70, 80]]}, method="multitask"))
    assert "75.00" in summary and "finished" not in page.text


@pytest.mark.parametrize("matrices", [{}, {"score": [[90, 0]]}])
def test_an_unfinished_run_says_so_and_counts_in_no_comparison(make_run, matrices):
    run = make_run(["a", "b"], matrices)
    assert "not finished" in write(run)[0]
    make_run(["a", "b"], 10, seed=1)
    summary, _ = write(run.parent)
    assert "10.00 |" in summary and "not finished: 1 of the 2 runs" in summary


def test_a_sweep_replaces_the_earlier_report_and_keeps_other_files(make_run, tmp_path):
    runs = [make_run(["a", "b"], 100 * gamma, gamma=gamma) for gamma in (0.1, 0.3)]
    make_run(["a", "b"], 5, method="finetune")
    write(runs[0], output=tmp_path)
    (tmp_path / "report" / "mine.png").touch()
    summary, _ = write(runs[0].parent, runs[0], output=tmp_path)
    assert "gamma=0.3" in summary and "folder=" not in summary
    drawn = {"score_against_gamma", "methods", "tasks_through_training", "settings_through_training"}
    assert files(tmp_path, "png") == {*drawn, "mine"}


def test_both_systems_in_one_report(make_run):
    runs = [make_run(["a"], n, "cl_lstm", method="finetune", exemplars=n) for n in (11, 22)]
    summary, _ = write(*runs, make_run(["a"], 33, method="finetune"))
    assert all(f"{score}.00" in summary for score in (11, 22, 33))


def test_folders_that_hold_no_run(tmp_path):
    with pytest.raises(UserError, match="no folder"):
        write(tmp_path / "missing")
    with pytest.raises(UserError, match="neither a run nor a sweep"):
        write(tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_report_imports_neither_jax_nor_pyplot():
    code = "import sys, lifelong_jax.report; print({'jax', 'matplotlib.pyplot'} & set(sys.modules))"
    found = subprocess.check_output([sys.executable, "-c", code], text=True, cwd=Path(__file__).parents[2])
    assert found == "set()\n"


def test_a_legend_shows_every_label():
    with styled():
        canvas = Canvas(1, 1, 2)
        canvas.legend({label: canvas.panels[0].plot([0])[0] for label in ("_a", "$5 $", "Ελλάδα", "x天气")})
        picture = canvas.finish("name", "title")
    assert [text.get_text() for text in canvas.figure.legends[0].texts] == ["_a", "$5 $", "Ελλάδα", "x… [1]"]
    assert picture.note == "[1] x天气"


TEXT = st.text(st.sampled_from("\\`*_[]()<>|&~$#!:;/=+-@'\", \t\r\n\x1b\ud800a1é天"), min_size=1, max_size=12)


@given(TEXT)
@example("_a_ b_c `d` **e** [f](g) <h> &amp; \\| ~~i~~")
def test_markdown_renders_a_cell_as_its_text(text):
    html = (
        MarkdownIt("commonmark")
        .enable(["table", "strikethrough"])
        .render(Table("", "t", "ab", [[text, 1]]).markdown())
    )
    assert Page(html).cells == [shown(text).strip(), "1"]


@given(TEXT)
def test_no_text_in_a_csv_file_starts_a_formula(text):
    content = Table("", "", [text, "b"], [[text, -1.5]]).csv().encode().decode()
    header, row = csv.reader(io.StringIO(content), quoting=csv.QUOTE_NONNUMERIC)
    assert row == [header[0], -1.5] and row[0] in (shown(text), f"'{shown(text)}")
    assert not row[0].lstrip().startswith(("=", "+", "-", "@"))


@pytest.mark.parametrize("name", ["report.html", "report/summary.md", "report/heat_map.png", "report"])
def test_a_users_file_is_never_overwritten(make_run, tmp_path, name):
    output = tmp_path / "out"
    (output / name).parent.mkdir(parents=True)
    (output / name).write_text("mine")
    with pytest.raises(UserError, match="would be overwritten"):
        write(make_run(["a"], 1), output=output)
    assert [file.read_text() for file in output.rglob("*") if file.is_file()] == ["mine"]


def test_a_page_that_took_the_reports_place_stays(make_run):
    write(run := make_run(["a"], 1))
    (run / "report.html").write_text("mine")
    with pytest.raises(UserError, match="would be overwritten"):
        write(run)


def test_each_task_has_its_rows_and_interval(make_run):
    runs = [make_run(["a", "b"], 100, errors=[0, 0], rows=15, seed=seed) for seed in (0, 1)]
    for folders in (runs[:1], runs):
        write(*folders)
        table = (runs[0] / "report/task_scores.csv").read_text(encoding="utf-8-sig")
        _, row = csv.DictReader(table.splitlines())
        assert (row["task"], row["rows"], float(row["95% from"])) == (
            "b",
            "3",
            pytest.approx(37.96, abs=0.01),
        )
