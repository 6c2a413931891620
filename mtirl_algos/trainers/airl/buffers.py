"""Transitions as arrays, and the discriminator's batches of them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch as th

from mtirl_algos.data.episodes import Episode
from mtirl_algos.data.observations import as_rows

_MOST_BYTES = 2**30


class Steps(NamedTuple):
    """Transitions, a row each. The first four fields are a `RewardNet`'s arguments."""

    obs: np.ndarray
    acts: np.ndarray
    next_obs: np.ndarray
    terminated: np.ndarray  # a time limit is not a termination
    age: np.ndarray  # the number of steps in the episode so far, this one included

    def take(self, rows: np.ndarray | slice) -> Steps:
        return Steps(*(field[rows] if isinstance(rows, slice) else field.take(rows, axis=0) for field in self))

    def fitting(self, capacity: int) -> int:
        """As many rows as `capacity`, or as fit into the memory that a replay may take."""
        return min(capacity, _MOST_BYTES // sum(field[:1].nbytes for field in self))

    @staticmethod
    def join(parts: Sequence[Sequence[np.ndarray]]) -> Steps:
        return Steps(*(np.concatenate(fields) for fields in zip(*parts, strict=True)))

    @staticmethod
    def of(episodes: Sequence[Episode], time_limit: float = np.inf) -> Steps:
        """imitation's rollouts call every finished episode terminal, so those that reach `time_limit` are not."""
        parts = []
        for episode in episodes:
            age = np.arange(1, len(episode) + 1)
            terminated = (age == len(episode)) & (episode.terminal and len(episode) < time_limit)
            parts.append((episode.obs[:-1], episode.acts, episode.obs[1:], terminated, age))
        return Steps.join(parts)


class Minibatch(NamedTuple):
    """A part of a discriminator batch: real steps, and the final states in which ended episodes rest."""

    steps: Steps
    endings: np.ndarray
    absorbed: float  # the share of the time that is spent in those final states
    weight: float = 1.0  # its share of its side

    @staticmethod
    def given(samples: Mapping[str, Any], rows: slice) -> Minibatch:
        """Some `rows` of a batch in imitation's form."""
        fields = (samples[name] for name in ("obs", "acts", "next_obs", "dones"))
        obs, acts, next_obs, dones = (
            as_rows(field.numpy(force=True) if th.is_tensor(field) else field)[rows] for field in fields
        )
        return Minibatch(
            Steps(obs, acts, next_obs, dones.astype(bool), np.ones(len(obs), dtype=np.int64)), obs[:0], 0.0
        )

    def stopped(self, n: int, weight: float) -> Minibatch:
        """Episodes that end, and rest, where the first `n` of these steps led."""
        return Minibatch(self.steps.take(slice(0)), self.steps.next_obs[:n], 1.0, weight)


class ReplayBuffer:
    """The first `horizon` steps of some episodes, where one that terminates rests in its final state from then on.

    Every episode has the same mass, so that length tells the discriminator nothing. The resting steps are all
    alike, so they are a weight on the last transition and are never simulated.
    """

    def __init__(self, steps: Steps, horizon: int) -> None:
        early = steps.age <= horizon
        self.steps = steps.take(np.flatnonzero(early)) if early.any() and not early.all() else steps
        self._ends = ends = np.flatnonzero(self.steps.terminated)
        self.endings, self.lengths = self.steps.next_obs[ends], self.steps.age[ends]
        self._rest = np.cumsum(np.maximum(horizon - self.lengths, 0))
        resting = int(self._rest[-1]) if len(ends) else 0
        self.absorbed = resting / (resting + len(self.steps.age))

    def sample(self, n: int, rng: np.random.Generator) -> Steps:
        """Draw `n` real steps with replacement."""
        return self.steps.take(rng.integers(len(self.steps.age), size=n))

    def draw(self, n: int, rng: np.random.Generator, weight: float = 1.0) -> Minibatch:
        """Draw `weight` · `n` steps, and final states to go with them."""
        n = math.ceil(weight * n)
        steps = self.sample(n, rng)
        if not self.absorbed:
            return Minibatch(steps, self.endings[:0], 0.0, weight)
        # Final states are few and alike, so a small sample covers them.
        rows = self._rest.searchsorted(rng.integers(self._rest[-1], size=1 + n // 4), side="right")
        return Minibatch(steps, self.endings[rows], self.absorbed, weight)

    def arrivals(self, n: int, rng: np.random.Generator) -> Steps:
        """Draw `n` of the steps that end an episode."""
        return self.steps.take(rng.choice(self._ends, n))

    def stalled(self, n: int, rng: np.random.Generator, weight: float) -> Minibatch:
        """Steps of a policy that follows an episode to a random point and gets no further. They must stand in order."""
        stops = rng.integers(len(self.steps.age), size=n)
        return Minibatch(self.steps.take(stops - rng.integers(self.steps.age[stops])), self.endings[:0], 0.0, weight)
