"""A task with its demonstrator, and the true return of any policy on it."""

import zlib
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mtirl_algos.data.episodes import Episode
from mtirl_algos.experts.demonstrate import Predictor
from mtirl_algos.experts.runner import EnvFactory, Policy, make_copies, run_episodes

SCORED_EPISODES = 100


class Problem(NamedTuple):
    """One task: its environment, and its demonstrator."""

    make_env: EnvFactory
    expert: Policy

    def demonstrate(self, n_episodes: int, rng: np.random.Generator) -> list[Episode]:
        return run_episodes(make_copies(self.make_env, n_episodes), self.expert, rng)


def stream(seed: int, *purpose: Any) -> np.random.Generator:
    """A generator for one purpose, so that no row depends on which other rows were asked for."""
    return np.random.default_rng([seed, zlib.crc32(repr(purpose).encode())])


def true_return(make_env: EnvFactory, act: Policy, seed: int, n_episodes: int = SCORED_EPISODES) -> float:
    """The mean over some episodes, whose starts are the same for every policy that is scored under `seed`."""
    episodes: list[Any] = Problem(make_env, act).demonstrate(n_episodes, stream(seed, "scoring"))
    return float(np.mean([episode.rews.sum() for episode in episodes]))


def acting(policy: Predictor) -> Policy:
    return lambda obs: policy.predict(obs, deterministic=True)[0]


def policy_return(make_env: EnvFactory, trainer: Any, seed: int) -> float:
    return true_return(make_env, acting(trainer.policy), seed)


def random_return(make_env: EnvFactory, seed: int, n_episodes: int = SCORED_EPISODES) -> float:
    space = make_env().action_space
    space.seed(seed)
    return true_return(make_env, lambda obs: np.array([space.sample() for _ in obs]), seed, n_episodes)


class Scorer:
    """Scores policies on one task, from a random one (0) to the demonstrator (1), all from the same starts."""

    def __init__(self, problem: Problem, seed: int, n_episodes: int = 10) -> None:
        self.problem, self._seed, self._n_episodes = problem, seed, n_episodes

    def _return(self, act: Policy) -> float:
        return true_return(self.problem.make_env, act, self._seed, self._n_episodes)

    @cached_property
    def _ends(self) -> tuple[float, float]:
        return random_return(self.problem.make_env, self._seed, self._n_episodes), self._return(self.problem.expert)

    def __call__(self, act: Policy) -> float:
        low, high = self._ends
        return (self._return(act) - low) / (high - low)
