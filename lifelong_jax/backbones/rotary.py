"""Rotary positions (Su et al. 2021), and the ways in which models stretch them over longer texts.

Axes: as in `layers`, and P the pairs of a head's numbers that turn together.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from lifelong_jax.errors import UserError


@dataclass(frozen=True)
class Rotary:
    frequencies_P: tuple[float, ...]  # Radians a position.
    gain: float = 1.0  # Multiplies queries and keys.

    @classmethod
    def of(cls, settings: Mapping[str, Any], head_width: int, positions: int) -> Rotary:
        """From a Hugging Face config's `rope_parameters`, for a model that reads so many `positions`."""
        kind, theta = settings.get("rope_type", "default"), settings["rope_theta"]
        if settings.get("partial_rotary_factor", 1) != 1:
            raise UserError("Models with a partial_rotary_factor are not supported.")
        pair_P = np.arange(head_width // 2)
        plain_P = theta ** (-2 * pair_P / head_width)
        if kind in ("default", "dynamic"):  # The second differs only past `positions`, which no text reaches.
            return cls(tuple(plain_P.tolist()))
        trained = settings.get("original_max_position_embeddings", positions)
        factor, gain = settings.get("factor") or positions / trained, 1.0
        # Each kind slows the slowest pairs down by `factor`. They differ in which, and in the ramp between.
        match kind:
            case "linear":
                slowed_P = np.ones(len(pair_P))
            case "llama3":
                few, many = settings["low_freq_factor"], settings["high_freq_factor"]
                slowed_P = np.interp(trained * plain_P / math.tau, (few, many), (1, 0))
            case "yarn":
                turns = np.array([settings.get("beta_fast") or 32, settings.get("beta_slow") or 1])
                first, last = head_width / 2 * np.log(trained / math.tau / turns) / math.log(theta)
                if settings.get("truncate", True):
                    first, last = math.floor(first), math.ceil(last)
                slowed_P = np.interp(pair_P, (max(first, 0), min(last, head_width - 1) + 1e-9), (0, 1))
                gain = settings.get("attention_factor") or _yarn_gain(settings, factor)
            case _:
                raise UserError(f"Models with rope_type={kind} are not supported.")
        return cls(tuple((plain_P * (1 - slowed_P + slowed_P / factor)).tolist()), gain)

    def turn(self, positions_RL: jax.Array, *arrays: jax.Array) -> list[jax.Array]:
        """Turns each array, [R, heads, L, K]. The pairs are across a head's two halves."""
        angles_R1LP = positions_RL[:, None, :, None] * np.float32(self.frequencies_P)
        cos, sin = self.gain * jnp.cos(angles_R1LP), self.gain * jnp.sin(angles_R1LP)
        return [
            jnp.concatenate([x * cos - y * sin, y * cos + x * sin], axis=-1).astype(x.dtype)
            for x, y in (jnp.split(array, 2, axis=-1) for array in arrays)
        ]


def _yarn_gain(settings: Mapping[str, Any], factor: float) -> float:
    growth = 0.1 * math.log(max(factor, 1))
    above, below = settings.get("mscale"), settings.get("mscale_all_dim")
    return (1 + growth * above) / (1 + growth * below) if above and below else 1 + growth
