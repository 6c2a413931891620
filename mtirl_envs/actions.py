"""Checking the actions of environments with several continuous controls."""

from typing import Any

import numpy as np

from mtirl_envs.arrays import FloatArray
from mtirl_envs.errors import InputError


def clipped_actions(actions: Any, shape: tuple[int, ...]) -> FloatArray:
    """`actions` clipped to [−1, 1]. They are one action, or a row for each copy of an environment."""
    found = np.asarray(actions)
    if found.shape != shape or found.dtype.kind not in "fiu" or not np.isfinite(found).all():
        raise InputError(f"Bad action {actions!r}. Expected finite numbers, in an array of shape {shape}.")
    return np.minimum(np.maximum(found, -1.0, dtype=float), 1.0)
