"""Planning a sweep, and running a small one for real."""

import json

import filelock
import pytest

from lifelong_cli import api, sweep
from lifelong_cli.main import main
from lifelong_jax.errors import UserError

PRESET = """
from cl_lstm_jax.config import defaults

def get_config():
    config = defaults()
    config.update(tasks=("a", "b"), epochs=1, min_epoch_examples=0, hidden_size=8, devices=1)
    return config

def get_sweep():
    return [{"method": method, "seed": seed} for seed in (0, 1) for method in ("cl_lstm", "finetune")]
"""


@pytest.fixture
def preset(tmp_path):
    (tmp_path / "preset.py").write_text(PRESET)
    return str(tmp_path / "preset.py")


def write_task(folder, city):
    folder.mkdir(exist_ok=True)
    rows = [{"tokens": [verb, city], "tags": ["O", "B-city"], "intent": verb} for verb in ("fly", "leave")]
    for split in ("train", "valid", "test"):
        (folder / f"{split}.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return str(folder)


def test_an_override_pins_a_field_of_the_presets_cells(preset):
    assert len(sweep.plan(preset, {}, [])) == 4
    cells = sweep.plan(preset, {"seed": "7", "epochs": "2", "devices": "2"}, [])
    assert list(cells) == ["cl_lstm,epochs=2,seed=7", "finetune,epochs=2,seed=7"]


def test_a_cell_keeps_its_name_when_the_grid_grows(preset):
    small = sweep.plan(preset, {}, ["dropout=0.10,0.1"])
    large = sweep.plan(preset, {}, ["dropout=0.1", "tasks=a,b", "tasks=b,a", "seed=0,1"])
    assert list(small) == ["cl_lstm,dropout=0.1,seed=0"]
    assert list(large)[:2] == [*small, "cl_lstm,dropout=0.1,tasks=b+a,seed=0"] and len(large) == 4


def test_paths_and_long_values_give_short_distinct_names(preset):
    grid = ["tasks=x/news", "tasks=y/news", "tasks=../..", f"tasks={'n' * 300}1", f"tasks={'n' * 300}2"]
    names = list(sweep.plan(preset, {}, grid))
    assert len(names) == 5 and all("/" not in name and len(name) < 150 for name in names)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--grid", "method=finetune,finetun"], "Did you mean 'finetune'"),
        (["--grid", "exemplars=5,-1"], "exemplars must be at least 0"),
        (["--grid", "exemplar=5"], "Did you mean 'exemplars'"),
        (["--grid", "seed"], "FIELD=A,B"),
        (["--grid", "seed=0,1", "--config.seed=2"], "both --grid and --config.seed"),
        (["--grid", "devices=1,2"], "--config.devices"),
    ],
)
def test_every_cell_is_checked_before_the_first_trains(preset, tmp_path, capsys, flags, message):
    assert main(["sweep", f"--config={preset}", f"--workdir={tmp_path / 'out'}", *flags]) == 1
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_a_sweep_skips_what_is_finished_busy_or_broken(preset, tmp_path, monkeypatch, capsys):
    out, overrides = tmp_path / "out", {"tasks": write_task(tmp_path / "trips", "oslo")}
    first, second = (out / name for name in sweep.plan(preset, overrides, ["seed=0,1"]))

    first.mkdir(parents=True)
    with filelock.FileLock(first / ".lock"):
        sweep.run(preset, out, overrides, ["seed=0,1"])
    assert (second / "results.json").exists() and not (first / "config.json").exists()

    trained, train = [], api.train
    monkeypatch.setattr(api, "train", lambda config, folder: trained.append(folder) or train(config, folder))
    table = sweep.run(preset, out, overrides, ["seed=0,1"])
    assert trained == [first]
    results = [json.loads((cell / "results.json").read_text()) for cell in (first, second)]
    a, b = (result["summary"]["slot_f1"]["average"] for result in results)
    assert f"{(a + b) / 2:.2f} ± {abs(a - b) / 2**0.5:.2f}" in table

    with pytest.raises(UserError, match=r"1 of 2 cells failed.*missing"):
        sweep.run(preset, out, {}, [f"tasks={tmp_path / 'missing'}", f"tasks={overrides['tasks']}"])
    assert f"{a:.2f}" in capsys.readouterr().out

    write_task(tmp_path / "trips", "rome")
    with pytest.raises(UserError, match=r"2 of 2 cells failed.*rows of trips changed"):
        sweep.run(preset, out, overrides, ["seed=0,1"])

    write_task(tmp_path / "trips", "oslo")
    (tmp_path / "preset.py").write_text(PRESET.replace("epochs=1", "epochs=2"))
    with pytest.raises(UserError, match="epochs was 1, now 2"):
        sweep.run(preset, out, overrides, ["seed=0,1"])
