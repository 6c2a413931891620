"""Many copies of an environment as arrays. The vector interfaces add their own rules for resetting."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.utils import seeding

from mtirl_envs.arrays import BoolArray, FloatArray, IntArray
from mtirl_envs.base import TaskEnv
from mtirl_envs.errors import InputError, check_count

MAX_COPIES = 1_000_000


class Streams:
    """One random stream per copy, read ahead so that a draw is one array look-up.

    Copy i draws exactly what a single environment with the same seed draws.
    """

    def __init__(self, n_copies: int) -> None:
        self._block = int(np.clip(2**19 // n_copies, 16, 512))
        self._generators: list[np.random.Generator | None] = [None] * n_copies
        self._buffer = np.empty(n_copies * self._block)
        self._end = np.arange(1, n_copies + 1) * self._block
        self._next = self._end.copy()

    def seed(self, row: int, seed: int) -> None:
        self._generators[row] = seeding.np_random(int(seed))[0]
        self._next[row] = self._end[row]

    def uniform(self, rows: IntArray | slice) -> FloatArray:
        if (self._next[rows] == self._end[rows]).any():
            for row in np.flatnonzero(self._next == self._end).tolist():
                generator = self._generators[row] = self._generators[row] or np.random.default_rng()
                generator.random(out=self._buffer[row * self._block : (row + 1) * self._block])
                self._next[row] = row * self._block
        draws = self._buffer.take(self._next[rows])
        self._next[rows] += 1
        return draws


class Batch(ABC):
    """Copies of `env`, each with its own state, task and random stream. Nothing here resets by itself."""

    def __init__(self, env: TaskEnv, n_copies: int, max_episode_steps: int | None) -> None:
        self.env = env
        self.n_copies = check_count("The number of environments", n_copies, 1, MAX_COPIES)
        self.max_episode_steps = max_episode_steps or math.inf
        self.streams = Streams(n_copies)
        self.steps = np.zeros(n_copies, dtype=np.int64)
        self.tasks = np.full(n_copies, env.task, dtype=object)

    @abstractmethod
    def observe(self) -> np.ndarray:
        """Return a new array of every copy's observation."""

    @abstractmethod
    def _load_task(self, rows: IntArray, task: Any) -> None: ...

    @abstractmethod
    def _start(self, rows: IntArray) -> None: ...

    @abstractmethod
    def _advance(self, actions: Any, rows: IntArray | slice) -> tuple[FloatArray, BoolArray, BoolArray | None]: ...

    @abstractmethod
    def _show(self, env: Any, row: int) -> None: ...

    def single(self, row: int) -> TaskEnv:
        """A single environment in the state of one copy, for rendering."""
        env = copy.copy(self.env)
        env.graphics, env.steps = self.env.graphics, int(self.steps[row])
        self._show(env, row)
        env.set_task(self.tasks[row])
        return env

    def set_tasks(self, tasks: Any, rows: Sequence[int] | IntArray | None = None) -> None:
        """Give `rows` (by default all copies) one task, or a list with a task for each."""
        index = np.arange(self.n_copies) if rows is None else np.asarray(rows, dtype=np.int64)
        if not isinstance(tasks, list | tuple | np.ndarray):
            groups = [(index, self.env.parse_task(tasks))]
        elif len(tasks) == len(index):
            groups = [(index[i : i + 1], self.env.parse_task(task)) for i, task in enumerate(tasks)]
        else:
            raise InputError(f"Got {len(tasks)} tasks for {len(index)} environments. Give one task, or one for each.")
        # Infos that were handed out keep the array that they saw.
        self.tasks = self.tasks.copy()
        for group, task in groups:
            self.tasks[group] = task
            self._load_task(group, task)

    def seed(self, seed: int | Sequence[int | None] | None, mask: BoolArray | None = None) -> None:
        """Seed copy i with ``seed + i``, or with ``seed[i]``. None, or being outside `mask`, leaves a stream as it is."""
        if seed is None:
            return
        seeds = range(seed, seed + self.n_copies) if isinstance(seed, int | np.integer) else seed
        if len(seeds) != self.n_copies:
            raise InputError(f"Got {len(seeds)} seeds for {self.n_copies} environments. Give one seed, or one for each.")
        for row, value in enumerate(seeds):
            if value is not None and (mask is None or mask[row]):
                self.streams.seed(row, value)

    def reset(self, rows: IntArray | None = None) -> None:
        rows = np.arange(self.n_copies) if rows is None else rows
        self.steps[rows] = 0
        self._start(rows)

    def step(
        self, actions: Any, rows: IntArray | slice = slice(None)
    ) -> tuple[FloatArray, BoolArray, BoolArray, BoolArray | None]:
        """Step `rows`, given an action for every copy.

        Returns:
            For those rows: reward, terminated, truncated, and success (None where it has no meaning).
        """
        reward, terminated, success = self._advance(actions, rows)
        self.steps[rows] += 1
        return reward, terminated, self.steps[rows] >= self.max_episode_steps, success
