"""Checking demonstrations against an environment's spaces."""

from typing import Any

import numpy as np
from gymnasium import spaces

from mtirl_algos.data.episodes import AnyEpisodes, Episode, as_episodes, check_numbers
from mtirl_envs.errors import InputError

_SUPPORTED = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def check_demonstrations(
    given: AnyEpisodes, observation_space: spaces.Space, action_space: spaces.Space, place: str = "Demonstrations"
) -> list[Episode]:
    """Read demonstrations in any form, and return episodes with the spaces' types."""
    for space in (observation_space, action_space):
        if not isinstance(space, _SUPPORTED):
            raise InputError(f"Cannot learn on the space {space}. Flatten it into a Box with a wrapper.")
    episodes = []
    for number, episode in enumerate(as_episodes(given, place)):
        check_numbers(episode, here := f"{place}, episode {number}")
        obs = _fit(episode.obs, observation_space, here, "observation")
        episodes.append(Episode(obs, _fit(episode.acts, action_space, here, "action"), episode.terminal))
    return episodes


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
