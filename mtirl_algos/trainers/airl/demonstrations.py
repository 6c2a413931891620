"""Checking demonstrations, in any of imitation's forms or ours, against an environment's spaces."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from imitation.data.types import Transitions

from mtirl_algos.data.episodes import Episode, check_episode
from mtirl_envs.errors import InputError

_SUPPORTED = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
_FIELDS = ("obs", "acts", "next_obs", "dones")


def check_demonstrations(
    demonstrations: Any, observation_space: spaces.Space, action_space: spaces.Space, place: str = "Demonstrations"
) -> list[Episode]:
    """Return episodes with the spaces' types.

    Args:
        demonstrations: one or several `Episode` or `Trajectory`; or `Transitions`, or batches of them, in their order.
    """
    for space in (observation_space, action_space):
        if not isinstance(space, _SUPPORTED):
            raise InputError(f"Cannot learn on the space {space}. Flatten it into a Box with a wrapper.")
    episodes = []
    for number, given in enumerate(_episodes(demonstrations, place)):
        here = f"{place}, episode {number}"
        episode = check_episode(here, given)
        obs = _fit(episode.obs, observation_space, here, "observation")
        episodes.append(Episode(obs, _fit(episode.acts, action_space, here, "action"), episode.terminal))
    return episodes


def _episodes(demonstrations: Any, place: str) -> list[Any]:
    if isinstance(demonstrations, Transitions):
        demonstrations = [vars(demonstrations)]
    elif hasattr(demonstrations, "terminal"):
        demonstrations = [demonstrations]
    items = list(demonstrations) if isinstance(demonstrations, Iterable) else []
    if items and all(isinstance(item, Mapping) and item.keys() >= set(_FIELDS) for item in items):
        return _split(place, *(np.concatenate([item[field] for item in items]) for field in _FIELDS))
    if items and all(hasattr(item, field) for item in items for field in ("obs", "acts", "terminal")):
        return items
    raise InputError(f"{place} must be a list of at least one Trajectory or Episode, or imitation's Transitions.")


def _split(place: str, obs: np.ndarray, acts: np.ndarray, next_obs: np.ndarray, dones: np.ndarray) -> list[Episode]:
    """Cut transitions wherever one is done or the next does not follow from it."""
    jumps = (next_obs[:-1] != obs[1:]).any(axis=tuple(range(1, obs.ndim))) & (dones[:-1] == 0)
    if len(obs) == 0 or (2 * jumps.sum() > len(obs) and np.isfinite(obs).all()):
        raise InputError(f"{place}: the transitions do not follow one another. Give whole episodes, unshuffled.")
    ends = [*(np.flatnonzero(jumps | (dones[:-1] != 0)) + 1), len(obs)]
    return [
        Episode(np.concatenate([obs[start:end], next_obs[end - 1 : end]]), acts[start:end], dones[end - 1])
        for start, end in zip([0, *ends], ends, strict=False)
    ]


def _fit(values: np.ndarray, space: Any, place: str, name: str) -> np.ndarray:
    if values.shape[1:] != space.shape:
        raise InputError(f"{place}: each {name} has shape {values.shape[1:]}, but the environment's is {space.shape}.")
    if isinstance(space, spaces.Box):
        # Rounding to the space's type can leave a value just outside.
        slack = 1e-5 * (1 + np.abs(values))
        inside = (values + slack >= space.low) & (values - slack <= space.high)
    else:
        size = space.n if isinstance(space, spaces.Discrete) else getattr(space, "nvec", 2)
        if np.any(getattr(space, "start", 0)):
            raise InputError(f"Stable-Baselines3 needs {name}s that count from 0, which {space} does not.")
        inside = (values >= 0) & (values < size) & (values % 1 == 0)
    if not inside.all():
        step = np.argwhere(~inside)[0, 0]
        raise InputError(
            f"{place}, step {step}: the {name} {values[step]} is outside {space}. "
            "Check that it was recorded in this environment, with actions clipped to their bounds."
        )
    return values.astype(space.dtype)
