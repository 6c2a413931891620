"""Checking a trainer's demonstrations, generator and reward net against its environment."""

from typing import Any

import numpy as np
from gymnasium import spaces
from imitation.rewards.reward_nets import RewardNet
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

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


def check_parts(venv: VecEnv, gen_algo: Any, reward_net: Any) -> None:
    for name, part, kind in [("gen_algo", gen_algo, BaseAlgorithm), ("reward_net", reward_net, RewardNet)]:
        if part is None:
            continue
        if not isinstance(part, kind):
            raise InputError(f"{name} must be a {kind.__name__}, not {part!r}.")
        if (part.observation_space, part.action_space) != (venv.observation_space, venv.action_space):
            raise InputError(
                f"{name} has the spaces {part.observation_space} and {part.action_space}, but the environment has "
                f"{venv.observation_space} and {venv.action_space}. Images must have their channels first."
            )
    if getattr(unwrap_vec_normalize(venv), "norm_obs", False):
        raise InputError("VecNormalize would set the generator's observations apart from the demonstrations'. Drop it.")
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
