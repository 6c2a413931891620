"""Checking a trainer's demonstrations, generator and reward net against its environment."""

import warnings
from collections.abc import Mapping
from os import PathLike
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from imitation.rewards.reward_nets import RewardNet
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.preprocessing import maybe_transpose
from stable_baselines3.common.utils import get_device
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack, is_vecenv_wrapped, unwrap_vec_normalize

from mtirl_algos.data.episodes import AnyEpisodes, Episode, as_episodes, check_numbers
from mtirl_algos.data.observations import as_rows
from mtirl_envs.errors import InputError, listing

_SUPPORTED = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
# Pairs of (widths, share): no more than this share of the steps may lie this many widths beyond a Box.
Slack = list[tuple[float, float]]
_OBSERVATION_SLACK: Slack = [(100, 0), (1, 0.01), (0.25, 0.5)]
_ACTION_SLACK: Slack = [(10, 0.5)]


def checked_device(device: str | th.device) -> th.device:
    """The device that Stable-Baselines3 will use. Where there is no GPU, it takes the CPU without saying so."""
    try:
        found = get_device(device)
    except (RuntimeError, TypeError) as error:
        raise InputError(f'device must be "cpu", "cuda", "auto" or a torch.device, not {device!r}.') from error
    if found.type == "cpu" and str(device).startswith("cuda"):
        warnings.warn(f"torch finds no GPU, so the networks run on the CPU and not on {device}.", stacklevel=2)
    return found


def check_spaces(venv: VecEnv) -> None:
    if getattr(unwrap_vec_normalize(venv), "norm_obs", False):
        raise InputError("VecNormalize would set the learner's observations apart from the demonstrations'. Drop it.")
    observations, actions = venv.observation_space, venv.action_space
    for space in [*(observations.values() if isinstance(observations, spaces.Dict) else [observations]), actions]:
        if not isinstance(space, _SUPPORTED):
            raise InputError(f"Cannot learn on the space {space}. Flatten it into a Box with a wrapper.")
    if isinstance(actions, spaces.Box) and not actions.is_bounded():
        raise InputError(
            f"Stable-Baselines3 needs finite bounds on actions, which {actions} lacks. Generous ones will do."
        )


def one_tasks_episodes(given: Any, place: str) -> list[Episode]:
    """`as_episodes`, with advice for what `read_episodes` takes and returns."""
    if isinstance(given, str | PathLike):
        raise InputError(f"{place}: expected a list of episodes, not a path. Read the file with read_episodes(path).")
    if isinstance(given, Mapping):
        raise InputError(
            f"{place}: expected a list of episodes, not a dictionary of {listing(map(repr, given))}. Give one task's."
        )
    return as_episodes(given, place)


def check_demonstrations(given: AnyEpisodes, venv: VecEnv, place: str = "Demonstrations") -> list[Episode]:
    """Read demonstrations in any form, and return episodes with the spaces' types and with clipped actions."""
    check_spaces(venv)
    episodes, space = one_tasks_episodes(given, place), venv.action_space
    for number, episode in enumerate(episodes):
        check_numbers(episode, f"{place}, episode {number}")
    stacked = is_vecenv_wrapped(venv, VecFrameStack)
    obs = _fit_observations([episode.obs for episode in episodes], venv.observation_space, place, stacked)
    acts = _fit([episode.acts for episode in episodes], space, place, "action", _ACTION_SLACK)
    if isinstance(space, spaces.Box):
        acts = [values.clip(space.low, space.high) for values in acts]
    return [Episode(seen, done, episode.terminal) for seen, done, episode in zip(obs, acts, episodes, strict=True)]


def check_part(name: str, part: Any, kind: Any, env: Any) -> None:
    if not isinstance(part, kind):
        raise InputError(f"{name} must be a {kind.__name__}, not {part!r}.")
    if (part.observation_space, part.action_space) != (env.observation_space, env.action_space):
        raise InputError(
            f"{name} has the spaces {part.observation_space} and {part.action_space}, but the environment has "
            f"{env.observation_space} and {env.action_space}."
        )


def check_reward(reward: Any, env: Any) -> None:
    """A reward may move to an environment with other bounds, so long as it can read its steps."""
    if not isinstance(reward, RewardNet):
        raise InputError(f"The reward must be a RewardNet, such as a trainer's reward_test, not {reward!r}.")
    learned, found = ([layout(one.observation_space), layout(one.action_space)] for one in (reward, env))
    if learned != found:
        raise InputError(
            f"The reward was learned on the spaces {reward.observation_space} and {reward.action_space}, but the "
            f"environment has {env.observation_space} and {env.action_space}."
        )


def layout(space: Any) -> object:
    """What a network must know of `space` to read it, which a Box's bounds are not."""
    if isinstance(space, spaces.Dict):
        return {name: layout(part) for name, part in space.items()}
    return space.shape if isinstance(space, spaces.Box) else space


def check_parts(venv: VecEnv, gen_algo: Any, reward_net: Any) -> None:
    # Stable-Baselines3 puts an image's channels first.
    check_part("gen_algo", gen_algo, BaseAlgorithm, BaseAlgorithm._wrap_env(venv))
    if reward_net is not None:
        check_part("reward_net", reward_net, RewardNet, venv)
    if gen_algo.n_envs != venv.num_envs:
        raise InputError(f"gen_algo was made for {gen_algo.n_envs} environments, but venv has {venv.num_envs}.")
    if (
        isinstance(gen_algo, OnPolicyAlgorithm)
        and type(gen_algo).collect_rollouts is not OnPolicyAlgorithm.collect_rollouts
    ):
        raise InputError(f"{type(gen_algo).__name__} collects rollouts in a way of its own. Use PPO, A2C or SAC.")
    buffer = getattr(gen_algo, "replay_buffer", None)
    if buffer and (buffer.optimize_memory_usage or not buffer.handle_timeout_termination):
        raise InputError(
            "The generator's replay is relabelled, so it needs next observations and time limits. Make it with "
            "optimize_memory_usage=False and handle_timeout_termination=True."
        )


def _fit_observations(groups: list[np.ndarray], space: Any, place: str, stacked: bool) -> list[np.ndarray]:
    names = tuple(sorted(space)) if isinstance(space, spaces.Dict) else None
    for number, rows in enumerate(groups):
        if (found := rows.dtype.names and tuple(sorted(rows.dtype.names))) != names:
            shown, needed = (f"dictionaries of {list(keys)}" if keys else "arrays" for keys in (found, names))
            raise InputError(
                f"{place}, episode {number}: the observations are {shown}, but the environment's are {needed}."
            )
    if not names:
        groups = [maybe_transpose(rows, space) if rows.ndim == 4 else rows for rows in groups]
        return _fit(groups, _envelope(space) if stacked else space, place, "observation", _OBSERVATION_SLACK)
    fields = [
        _fit([rows[name] for rows in groups], space[name], place, f"observation {name!r}", _OBSERVATION_SLACK)
        for name in names
    ]
    return [as_rows(dict(zip(names, episode, strict=True))) for episode in zip(*fields, strict=True)]


def _envelope(space: Any) -> spaces.Box:
    """`VecFrameStack` repeats the bounds in another order than the values, so only the widest mean anything."""
    return spaces.Box(space.low.min(), space.high.max(), space.shape, space.dtype)


def _fit(groups: list[np.ndarray], space: Any, place: str, name: str, slack: Slack) -> list[np.ndarray]:
    """Check one array of each episode against `space`, and give them its type."""
    for number, values in enumerate(groups):
        if values.shape[1:] != space.shape:
            shapes = f"shape {values.shape[1:]}, but the environment's is {space.shape}"
            raise InputError(f"{place}, episode {number}: each {name} has {shapes}.")
    if np.any(getattr(space, "start", 0)):
        raise InputError(f"Stable-Baselines3 needs {name}s that count from 0, which {space} does not.")
    steps = sum(map(len, groups))
    for widths, share in slack if space.dtype.kind == "f" else [(0.0, 0.0)]:
        outside = [np.flatnonzero(_outside(values, space, widths).reshape(len(values), -1).any(1)) for values in groups]
        if (count := sum(map(len, outside))) > share * steps:
            number, step = next((number, rows[0]) for number, rows in enumerate(outside) if len(rows))
            raise InputError(
                f"{place}, episode {number}, step {step}: the {name} {groups[number][step]} is outside {space}, as "
                f"{count:,} of all {steps:,} are. Check that they were recorded in this environment, in its units."
            )
    return [values.astype(space.dtype) for values in groups]


def _outside(values: np.ndarray, space: Any, widths: float) -> np.ndarray:
    """Which values lie beyond `space` by more than `widths` times its width."""
    if isinstance(space, spaces.Box):
        low, high = space.low.astype(float), space.high.astype(float)
    else:
        low, high = (
            np.zeros(()),
            np.asarray(space.n if isinstance(space, spaces.Discrete) else getattr(space, "nvec", 2)) - 1,
        )
    width = np.where(np.isfinite(high - low), high - low, 1)
    margin = widths * np.maximum(width, 1e-6)
    fractional = space.dtype.kind != "f" and values.dtype.kind == "f" and values % 1 != 0
    return (values < low - margin) | (values > high + margin) | fractional
