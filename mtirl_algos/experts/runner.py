"""Running whole episodes, one in each copy of an environment."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from mtirl_algos.data.episodes import Episode
from mtirl_algos.data.observations import as_given, as_rows
from mtirl_envs.batch import Batch
from mtirl_envs.convert import wrapped_limit
from mtirl_envs.errors import InputError
from mtirl_envs.sampling import task_env
from mtirl_envs.vector import array_obstacle

_LONGEST_EPISODE = 1_000_000
EnvFactory = Callable[[], gym.Env]
# From the observations of several copies to their actions.
Policy = Callable[[np.ndarray], np.ndarray]


class _Copies:
    """Any Gymnasium environments, stepped as a `Batch` is. One whose episode has ended stands still."""

    def __init__(self, envs: list[gym.Env]) -> None:
        self._envs, self._ended = envs, np.zeros((2, len(envs)), dtype=bool)

    def seed(self, seed: int) -> None:
        self._seed = seed

    def reset(self) -> None:
        self._obs = [env.reset(seed=self._seed + row)[0] for row, env in enumerate(self._envs)]

    def observe(self) -> np.ndarray:
        return as_rows(self._obs)

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, ...]:
        rewards = np.zeros(len(actions))
        for row in np.flatnonzero(~self._ended.any(axis=0)):
            self._obs[row], rewards[row], *self._ended[:, row], _ = self._envs[row].step(actions[row])
        return rewards, *self._ended


def make_copies(make_env: EnvFactory, n_copies: int) -> Batch | _Copies:
    """Copies for `run_episodes`, as arrays where the environment allows it."""
    if array_obstacle(env := make_env()):
        return _Copies([env, *(make_env() for _ in range(n_copies - 1))])
    return task_env(env).batch(n_copies, wrapped_limit(env))


def record(env: gym.Env, act: Callable[[Any], Any], rng: np.random.Generator) -> Episode:
    """One episode of `env` itself. `act` takes one observation."""

    def act_once(obs: Any) -> np.ndarray:
        action = act({name: part[0] for name, part in obs.items()} if isinstance(obs, dict) else obs[0])
        # Stable-Baselines3's `predict` also returns a recurrent state.
        action = np.asarray(action[0] if isinstance(action, tuple) and action[-1] is None else action)
        shape: Any = env.action_space.shape
        if action.dtype.kind not in "biuf" or action.size != np.prod(shape):
            raise InputError(
                f"The policy returned {action!r} for one observation, which is no action of {env.action_space}."
            )
        return action.reshape(1, *shape)

    return run_episodes(_Copies([env]), act_once, rng)[0]


def run_episodes(copies: Batch | _Copies, act: Policy, rng: np.random.Generator) -> list[Episode]:
    """One episode in each of the `copies`, with its true rewards."""
    # Neighbouring seeds would otherwise share all but one of their copies' streams.
    copies.seed(int(rng.integers(2**62)))
    copies.reset()
    actions: list[np.ndarray] = []
    observations, rewards = [copies.observe()], []
    lengths, terminal = np.zeros((2, len(observations[0])), dtype=int)
    while not lengths.all():
        if len(actions) == _LONGEST_EPISODE:
            raise InputError(
                f"An episode goes on past {_LONGEST_EPISODE:,} steps. Wrap the environment in a TimeLimit."
            )
        actions.append(act(as_given(observations[-1])))
        reward, terminated, truncated = copies.step(actions[-1])[:3]
        observations.append(copies.observe())
        rewards.append(reward)
        ended = (terminated | truncated) & (lengths == 0)
        lengths[ended], terminal[ended] = len(actions), terminated[ended]
    rows = zip(*(np.stack(steps, axis=1) for steps in (observations, actions, rewards)), lengths, terminal, strict=True)
    return [Episode(obs[: n + 1], acts[:n], bool(ends), rews[:n]) for obs, acts, rews, n, ends in rows]
