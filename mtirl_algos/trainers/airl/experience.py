"""Transitions as arrays: collecting them from the generator, and drawing the discriminator's batches from them."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from mtirl_algos.data.episodes import Episode
from mtirl_algos.trainers.airl.vec_env import ArrayVecEnv, as_arrays, time_limit
from mtirl_envs.errors import InputError


class Steps(NamedTuple):
    """Transitions, a row each. The first four fields are a `RewardNet`'s arguments."""

    obs: np.ndarray
    acts: np.ndarray
    next_obs: np.ndarray
    terminated: np.ndarray  # a time limit is not a termination
    age: np.ndarray  # the number of steps in the episode so far, this one included

    def take(self, rows: np.ndarray | slice) -> "Steps":
        return Steps(*(field[rows] if isinstance(rows, slice) else field.take(rows, axis=0) for field in self))

    @staticmethod
    def join(parts: Sequence[Sequence[np.ndarray]]) -> "Steps":
        return Steps(*(np.concatenate(fields) for fields in zip(*parts, strict=True)))

    @staticmethod
    def of(episodes: Sequence[Episode], time_limit: float = np.inf) -> "Steps":
        """imitation's rollouts call every finished episode terminal, so those that reach `time_limit` are not."""
        parts = []
        for episode in episodes:
            age = np.arange(1, len(episode) + 1)
            terminated = (age == len(episode)) & (episode.terminal and len(episode) < time_limit)
            parts.append((episode.obs[:-1], episode.acts, episode.obs[1:], terminated, age))
        return Steps.join(parts)


class Draw(NamedTuple):
    """A part of a discriminator batch: real steps, and the final states in which ended episodes rest."""

    steps: Steps
    endings: np.ndarray
    absorbed: float  # the share of the time that is spent in those final states
    weight: float = 1.0  # its share of its side

    def stopped(self, n: int, weight: float) -> "Draw":
        """Episodes that end, and rest, where the first `n` of these steps led."""
        return Draw(self.steps.take(slice(0)), self.steps.next_obs[:n], 1.0, weight)


class Occupancy:
    """Where episodes spend their first `horizon` steps, if one that terminates rests in its final state from then on.

    Every episode has the same mass, so that length tells the discriminator nothing. The resting steps are all
    alike, so they are a weight on the last transition and are never simulated.
    """

    def __init__(self, steps: Steps, horizon: int) -> None:
        early = steps.age <= horizon
        self.steps = steps.take(np.flatnonzero(early)) if early.any() and not early.all() else steps
        ends = np.flatnonzero(self.steps.terminated)
        self.endings = self.steps.next_obs[ends]
        self._rest = np.cumsum(np.maximum(horizon - self.steps.age[ends], 0))
        resting = int(self._rest[-1]) if len(ends) else 0
        self.absorbed = resting / (resting + len(self.steps.age))

    def sample(self, n: int, rng: np.random.Generator) -> Steps:
        """Draw `n` real steps with replacement."""
        return self.steps.take(rng.integers(len(self.steps.age), size=n))

    def draw(self, n: int, rng: np.random.Generator, weight: float = 1.0) -> Draw:
        """Draw `weight` · `n` steps, and final states to go with them."""
        n = math.ceil(weight * n)
        steps = self.sample(n, rng)
        if not self.absorbed:
            return Draw(steps, self.endings[:0], 0.0, weight)
        # Final states are few and alike, so a small sample covers them.
        rows = self._rest.searchsorted(rng.integers(self._rest[-1], size=1 + n // 4), side="right")
        return Draw(steps, self.endings[rows], self.absorbed, weight)


class Collector:
    """Steps a vector environment and records what happens. It drops rewards and infos, so no learner sees them."""

    def __init__(self, venv: VecEnv) -> None:
        self._given = venv
        self.venv: Any = as_arrays(venv)
        self.time_limit = time_limit(self.venv)
        self.obs: Any = None
        self.age = np.zeros(venv.num_envs, dtype=np.int64)
        self._head_start = self.age.copy()

    def restart(self) -> None:
        """Begin new episodes at the next `collect`, whatever was done to the environment since the last."""
        self.venv, self.obs = as_arrays(self._given), None

    def collect(
        self, act: Callable[[np.ndarray], np.ndarray], n_steps: int, horizon: int, rng: np.random.Generator
    ) -> tuple[Steps, np.ndarray]:
        """Take `n_steps` in every copy, cutting episodes at `horizon`.

        Returns:
            The transitions, ordered by time and then by copy, and whether each was its episode's last.
        """
        seed = int(rng.integers(2**31))
        if self.obs is None:
            self.venv.seed(seed)
            self.obs, self.age = self.venv.reset(), np.zeros_like(self.age)
            # First episodes are cut at staggered times, so that every round sees all stages of an episode.
            self._head_start = np.arange(len(self.age)) * horizon // len(self.age)
        elif isinstance(self.venv, ArrayVecEnv):
            # With fresh streams every round, a checkpoint need not hold them.
            self.venv.batch.streams.share(np.random.default_rng(seed))
        rows, lasts = [], []
        for _ in range(n_steps):
            acts, age = act(self.obs), self.age + 1
            obs, next_obs, terminated, last = self._step(acts, age, age + self._head_start >= horizon)
            rows.append((self.obs, acts, next_obs, terminated, age))
            lasts.append(last)
            self.obs, self.age, self._head_start = obs, age * ~last, self._head_start * ~last
        steps = Steps.join(rows)
        if not np.isfinite(steps.next_obs).all():
            raise InputError("The environment returned an observation that is not finite.")
        return steps, np.concatenate(lasts)

    def _step(self, acts: np.ndarray, age: np.ndarray, cut: np.ndarray) -> tuple[Any, Any, np.ndarray, np.ndarray]:
        """Returns the observation to act on next, the one that the step reached, terminated, and last."""
        venv = self.venv
        if isinstance(venv, ArrayVecEnv):
            _, terminated, truncated, _ = venv.batch.step(acts)
            reached, last = venv.batch.observe(), terminated | truncated | cut
            if not last.any():
                return reached, reached, terminated, last
            venv.batch.reset(np.flatnonzero(last))
            return venv.batch.observe(), reached, terminated, last
        obs, _, last, infos = venv.step(acts)
        obs, reached, terminated = np.array(obs), np.array(obs), last.copy()
        for row in np.flatnonzero(last):
            reached[row] = infos[row]["terminal_observation"]
            if infos[row].get("TimeLimit.truncated"):
                terminated[row] = False
                self.time_limit = int(age[row] if self.time_limit == np.inf else max(self.time_limit, age[row]))
        # Resetting one copy would go behind the back of a VecEnvWrapper, so there episodes run their course.
        if venv is venv.unwrapped and (rows := np.flatnonzero(cut & ~last).tolist()):
            obs[rows] = [first for first, _ in venv.env_method("reset", indices=rows)]
            last = last | cut
        return obs, reached, terminated, last

    def state_dict(self) -> dict[str, Any]:
        state: dict[str, Any] = {"time_limit": self.time_limit}
        if self.obs is None or not isinstance(self.venv, ArrayVecEnv):
            return state
        return state | {"obs": self.obs, "age": self.age, "head_start": self._head_start, "batch": self._arrays()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Only our own environments can be put back in mid-episode. Others begin new episodes."""
        self.restart()
        self.time_limit = state["time_limit"]
        if "batch" in state and isinstance(self.venv, ArrayVecEnv):
            self.obs, self.age, self._head_start = state["obs"], state["age"], state["head_start"]
            for name, array in self._arrays().items():
                array[...] = state["batch"][name]
            # Some of those arrays derive from the saved tasks, and this environment keeps its own.
            self.venv.batch.set_tasks(self.venv.batch.tasks)

    def _arrays(self) -> dict[str, np.ndarray]:
        fields = vars(self.venv.batch).items()
        return {name: field for name, field in fields if isinstance(field, np.ndarray) and field.dtype != object}
