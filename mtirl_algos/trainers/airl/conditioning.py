"""Observations with a context beside them, and networks whose context is fixed for good."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from mtirl_algos.data.observations import as_given, as_rows
from mtirl_algos.trainers.airl.checks import check_spaces
from mtirl_algos.trainers.airl.vec_env import restart

# Networks read a dictionary in the order of its keys, and the context must come last.
CONTEXT, _OBSERVATION = "\U0010ffff context", "observation"


def joined_space(space: Any, size: int) -> spaces.Space:
    """The space of `with_context`: a longer vector for a vector of real numbers, and otherwise a `Dict`."""
    if len(space.shape or ()) == 1 and space.dtype.kind == "f":
        free = np.full(size, np.inf, space.dtype)
        return spaces.Box(np.append(space.low, -free), np.append(space.high, free), dtype=space.dtype.type)
    parts = space.spaces if isinstance(space, spaces.Dict) else {_OBSERVATION: space}
    return spaces.Dict({**parts, CONTEXT: spaces.Box(-np.inf, np.inf, (size,), np.float32)})


def with_context(rows: np.ndarray, contexts: np.ndarray) -> np.ndarray:
    """Join observations to one context, or to one each."""
    contexts = np.broadcast_to(contexts, (len(rows), contexts.shape[-1]))
    if rows.ndim == 2 and rows.dtype.kind == "f":
        return np.concatenate([rows, contexts], axis=1)
    return as_rows((as_given(rows) if rows.dtype.names else {_OBSERVATION: rows}) | {CONTEXT: contexts})


def without_context(rows: np.ndarray, space: Any) -> np.ndarray:
    """Undo `with_context`, for observations of `space`."""
    if not rows.dtype.names:
        return rows[:, : space.shape[0]]
    return as_rows({name: rows[name] for name in space}) if isinstance(space, spaces.Dict) else rows[_OBSERVATION]


def fix_context(weights: Mapping[str, th.Tensor], context: np.ndarray) -> dict[str, th.Tensor]:
    """Turn the state of a default policy or reward net of (s, z) into that of the same network of s, for one z.

    Each reads its inputs by a scale and a linear layer, so a constant z only shifts that layer's bias.
    """
    fixed, size = dict(weights), len(context)
    scales = [
        name.removesuffix("center") for name in weights if name.endswith(("_extractor.center", "state_scale.center"))
    ]
    for scale in scales:
        center, radius = weights[f"{scale}center"], weights[f"{scale}radius"]
        fixed |= {f"{scale}center": center[:-size], f"{scale}radius": radius[:-size]}
        scaled, end = (center.new_tensor(context) - center[-size:]) / radius[-size:], len(center)
        layer = {
            "pi_features_extractor.": "mlp_extractor.policy_net.0.",
            "vf_features_extractor.": "mlp_extractor.value_net.0.",
        }.get(scale, scale.replace("state_scale.", "trunk.0."))
        if (weight := weights.get(f"{layer}weight")) is not None:
            fixed[f"{layer}weight"] = th.cat([weight[:, : end - size], weight[:, end:]], dim=1)
            fixed[f"{layer}bias"] = weights[f"{layer}bias"] + weight[:, end - size : end] @ scaled
    return fixed


class ContextVecEnv(VecEnvWrapper):
    """Shows each episode one of `contexts`, at random, beside its observations.

    Attributes:
        contexts: shape (n, size).
        shown: each copy's context.
        rng: draws them. `seed` replaces it.
    """

    def __init__(self, venv: VecEnv, size: int) -> None:
        check_spaces(venv)
        super().__init__(venv, joined_space(venv.observation_space, size))
        self.contexts, self.rng = np.zeros((1, size), np.float32), np.random.default_rng(0)
        self.shown = np.zeros((self.num_envs, size), np.float32)

    def seed(self, seed: int | None = None) -> Any:
        self.rng = np.random.default_rng(seed)
        return self.venv.seed(seed)

    def _draw(self, rows: np.ndarray) -> None:
        self.shown[rows] = self.contexts[self.rng.integers(len(self.contexts), size=len(rows))]

    def _show(self, obs: Any, rows: Any = slice(None)) -> np.ndarray:
        return with_context(as_rows(obs), self.shown[rows])

    def reset(self) -> Any:
        self._draw(np.arange(self.num_envs))
        return as_given(self._show(self.venv.reset()))

    def restart(self, rows: np.ndarray) -> np.ndarray:
        """Reset the copies in `rows`, and return their observations."""
        self._draw(rows)
        return self._show(restart(self.venv, rows), rows)

    def step_wait(self) -> VecEnvStepReturn:
        obs, rewards, dones, infos = self.venv.step_wait()
        if len(rows := dones.nonzero()[0]):
            finals = self._show([infos[row]["terminal_observation"] for row in rows], rows)
            for row, final in zip(rows, finals, strict=True):
                infos[row]["terminal_observation"] = as_given(final)
            self._draw(rows)
        return as_given(self._show(obs)), rewards, dones, infos
