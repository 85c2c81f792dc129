"""The settings that both systems have, and reading presets and overrides."""

import math
import runpy
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from lifelong_jax.errors import UserError, unknown
from lifelong_jax.paths import CONFIGS

# These say where a run executes. Runs that differ in them alone are the same run.
EXECUTION_FIELDS = ("data_dir", "devices", "shard_weights", "checkpoint_minutes")
# A run may be resumed, loaded or taught with other values of these. A sweep may compare those added here.
CHANGEABLE_FIELDS = (
    *EXECUTION_FIELDS,
    "activation_gb",
    "precision",
    "allow_forgetting",
    "score_every",
    "keep_samples",
)


def shared_defaults(system: str) -> ConfigDict:
    """Each system adds `method`, `epochs`, `batch_size`, `learning_rate` and its own fields."""
    config = ConfigDict()
    config.system = system
    config.tasks = ()
    config.seed = 0
    config.data_dir = ""
    config.max_train_examples = 0  # 0 keeps all; the next field caps both validation and test rows.
    config.max_test_examples = 0
    config.score_split = "test"  # "valid" while tuning.
    config.score_every = 0  # Stages between scorings of every task; see stream/schedule.py.
    config.eval_every_epoch = False
    config.allow_forgetting = True  # The presets for a user's own data turn it off; see stream/forgetting.py.
    config.devices = 0  # 0 uses all.
    config.shard_weights = False
    config.checkpoint_minutes = 10.0
    return config


def check_shared(config: ConfigDict) -> None:
    if not config.tasks:
        raise UserError("No tasks. Name them in order, as in --config.tasks=first,second.")
    check_range(config, 0, "seed", "max_train_examples", "max_test_examples", "devices", "checkpoint_minutes")
    check_range(config, 0, "score_every")
    check_range(config, 1, "epochs")
    check_choice(config, "score_split", ("valid", "test"))
    if not 0 < config.learning_rate < math.inf:
        raise UserError(f"learning_rate must be above 0, not {config.learning_rate}.")


def check_range(config: ConfigDict, least: float, *fields: str, below: float = math.inf) -> None:
    """Raises UserError unless each of the `fields` is at least `least` and less than `below`."""
    for field in fields:
        if not least <= config[field] < below:
            upper = "" if below == math.inf else f" and below {below}"
            raise UserError(f"{field} must be at least {least}{upper}, not {config[field]}.")


def check_choice(config: ConfigDict, field: str, choices: Collection[str]) -> None:
    if config[field] not in choices:
        raise unknown(field, config[field], choices)


def _run_preset(preset: str) -> tuple[dict[str, Any], list[str]]:
    """The globals of `NAME` or `FILE.py`, and the variant after a colon as an argument list."""
    name, colon, variant = preset.rpartition(":")
    if not colon or variant.endswith(".py"):
        name, variant = preset, ""
    path = Path(name) if name.endswith(".py") else CONFIGS / f"{name}.py"
    if not path.is_file():
        if name.endswith(".py"):
            raise UserError(f"There is no config file {name}.")
        raise unknown("preset", name, (file.stem for file in CONFIGS.glob("*.py")))
    module = runpy.run_path(str(path))
    if "get_config" not in module:
        raise UserError(f"{path} defines no get_config().")
    if variant and variant not in module.get("VARIANTS", ()):
        raise unknown(f"variant of {name}", variant, module.get("VARIANTS", ("none",)))
    return module, [variant] if variant else []


def read_preset(preset: str) -> ConfigDict:
    """The config of `preset`: a name from `configs/` or a Python file, optionally with `:VARIANT`."""
    module, variant = _run_preset(preset)
    return module["get_config"](*variant)


def read_sweep(preset: str) -> list[dict[str, Any]]:
    """The cells of a preset's `get_sweep()`, each a mapping of overrides."""
    module, variant = _run_preset(preset)
    return module["get_sweep"](*variant) if "get_sweep" in module else [{}]


def override(config: ConfigDict, values: Mapping[str, Any]) -> ConfigDict:
    """A locked copy with these values, each given in the field's type or as command-line text."""
    result = ConfigDict(config.to_dict()).lock()
    for field, value in values.items():
        if field not in result:
            raise unknown("config field", field, result.keys())
        result[field] = _convert(field, value, type(result[field]))
    return result


def _convert(field: str, value: Any, kind: type) -> Any:
    if kind is tuple:
        items = value.split(",") if isinstance(value, str) else value
        return tuple(str(item).strip() for item in items if str(item).strip())
    try:
        if kind is bool:
            return {"true": True, "1": True, "false": False, "0": False}[str(value).lower()]
        return kind(str(value))
    except KeyError, ValueError:
        wanted = {bool: "true or false", int: "a whole number", float: "a number"}[kind]
        raise UserError(f"{field} must be {wanted}, not {value!r}.") from None
