import pytest

from lifelong_cli.main import parse
from lifelong_cli.sweep import plan
from lifelong_jax.config import override, read_preset
from lifelong_jax.paths import CONFIGS


def test_flags_take_each_fields_type():
    flags = (
        "--config.tasks=a,b --config.gamma 1 --config.one_pass --config.top_k=5 --config.task_tokens=False"
    )
    overrides = parse(["train", "--config=lamal", "--workdir=w", *flags.split()]).overrides
    config = override(read_preset("lamal_three_tasks"), overrides)
    assert [config[field] for field in overrides] == [("a", "b"), 1.0, True, 5, False]


def test_a_file_of_ones_own_with_a_variant(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from lifelong_jax.config import read_preset\n"
        "VARIANTS = ('7',)\n"
        "def get_config(seed='0'):\n"
        "    config = read_preset('cl_lstm')\n"
        "    config.seed = int(seed)\n"
        "    return config\n"
    )
    assert read_preset(f"{tmp_path}/mine.py:7").seed == 7


@pytest.mark.parametrize(
    ("preset", "cells"),
    [
        ("lamal_single_task", 10),
        ("lamal_three_tasks", 6 * 9 + 1),
        ("lamal_five_tasks", 9),
        ("lamal_classification", 2 * 4),
        ("lamal_gamma", 5 * 2),
        ("cl_lstm_exp1", 24),
        ("cl_lstm_exp2", 7),
    ],
)
def test_the_papers_presets_have_their_tables_cells(preset, cells):
    assert len(plan(preset, {}, [])) == cells


@pytest.mark.parametrize("preset", sorted(file.stem for file in CONFIGS.glob("*.py")))
def test_every_preset_passes_its_checks(preset):
    assert all(config.tasks == ("a",) for config in plan(preset, {"tasks": "a"}, []).values())
