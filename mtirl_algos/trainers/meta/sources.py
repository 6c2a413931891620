"""`ContextAIRL`'s demonstrations: grouped by task, and held to the sizes that it can train on."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_flattened_obs_dim
from stable_baselines3.common.vec_env import VecEnv

from mtirl_algos.data.episodes import Episode
from mtirl_algos.trainers.airl.checks import check_demonstrations, one_tasks_episodes
from mtirl_envs.errors import InputError, listing

MAX_EPISODES, MAX_LENGTH = 20_000, 1_000_000
MAX_BYTES = 2**29  # of all steps, each with its context
MAX_INPUTS = 50_000_000  # numbers that the encoder reads or sums up at once


class Sources(dict[str, list[Episode]]):
    """Episodes by task, which `read_sources` has checked."""

    @property
    def episodes(self) -> list[Episode]:
        return [episode for group in self.values() for episode in group]


def read_sources(demonstrations: Any, venv: VecEnv, context_size: int) -> Sources:
    """Check episodes against `venv` and the limits. Each one that has no label becomes a task of its own."""
    if isinstance(demonstrations, Sources):
        return demonstrations
    if isinstance(demonstrations, Mapping | list):
        _check_count(len(demonstrations))
    labelled = demonstrations.items() if isinstance(demonstrations, Mapping) else [(None, demonstrations)]
    places = {name: "Demonstrations" if name is None else f"Task {name!r}" for name, _ in labelled}
    given = {name: one_tasks_episodes(group, places[name]) for name, group in labelled}
    check_size([episode for group in given.values() for episode in group], venv, context_size)
    groups: list[tuple[str, list[Episode]]] = []
    for name, group in given.items():
        checked = check_demonstrations(group, venv, places[name])
        groups += (
            [(f"episode {number}", [one]) for number, one in enumerate(checked)]
            if name is None
            else [(str(name), checked)]
        )
    if len(tasks := Sources(groups)) < len(groups):
        raise InputError(f"Two of the tasks {listing(name for name, _ in groups)} have the same name. Rename one.")
    if len(tasks) < 2:
        raise InputError("ContextAIRL needs at least two tasks, or a list of two episodes. For one, use FastAIRL.")
    return tasks


def check_size(episodes: Sequence[Episode], venv: VecEnv, context_size: int) -> None:
    """Refuse what would not fit into memory. Only the episodes' lengths are read, so nothing is copied."""
    _check_count(len(episodes))
    observed = venv.observation_space
    parts: list[Any] = [*(observed.values() if isinstance(observed, spaces.Dict) else [observed]), venv.action_space]
    # A discrete value is stored as one number, and read as a one-hot row.
    n_inputs = sum(map(get_flattened_obs_dim, parts))
    step_bytes = sum(math.prod(part.shape) * part.dtype.itemsize for part in parts) + 4 * context_size
    lengths, most = [len(episode) for episode in episodes], MAX_INPUTS // n_inputs
    why = f"where a step's observation and action are {n_inputs:,} numbers"
    if (longest := max(lengths, default=0)) > min(MAX_LENGTH, most):
        raise InputError(
            f"A demonstration has {longest:,} steps, but ContextAIRL takes {min(MAX_LENGTH, most):,} at most {why}. "
            "Cut it into shorter episodes of one task."
        )
    if len(episodes) > most:
        raise InputError(f"There are {len(episodes):,} episodes, but ContextAIRL takes {most:,} at most {why}.")
    if sum(lengths) * step_bytes > MAX_BYTES:
        raise InputError(
            f"The demonstrations have {sum(lengths):,} steps, but ContextAIRL takes {MAX_BYTES // step_bytes:,} at "
            f"most where a step and its context are {step_bytes:,} bytes. Give fewer, or use a smaller context."
        )


def _check_count(n_episodes: int) -> None:
    if n_episodes > MAX_EPISODES:
        raise InputError(
            f"There are {n_episodes:,} episodes or more, but ContextAIRL takes {MAX_EPISODES:,} at most. Give a sample."
        )
