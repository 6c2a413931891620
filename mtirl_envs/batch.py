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
from mtirl_envs.errors import InputError, check_choice, check_count
from mtirl_envs.tasks import Task

MAX_COPIES = 1_000_000
_READING_METHODS = ("caption", "parse_task", "render", "sample_task", "state_rewards")


class BatchableEnv[TaskT: Task](TaskEnv[TaskT]):
    """An environment whose copies can step together as arrays."""

    @abstractmethod
    def batch(self, n_copies: int, max_episode_steps: int | None = None) -> Batch:
        """Make `n_copies` copies, which truncate their episodes after `max_episode_steps`."""


class Streams:
    """One random stream per copy, read ahead so that a draw is one array look-up.

    Copy i draws exactly what a single environment with the same seed draws.
    """

    def __init__(self, n_copies: int) -> None:
        self._block = int(np.clip(2**19 // n_copies, 16, 512))
        self._generators: list[np.random.Generator | None] = [None] * n_copies
        # Copies that draw in step read one contiguous row. `_next` holds flat positions.
        self._buffer = np.empty((self._block, n_copies))
        self._next = np.arange(n_copies) + self._buffer.size
        self._n_copies, self._spare = n_copies, 0

    def seed(self, row: int, seed: int) -> None:
        self._generators[row] = seeding.np_random(int(seed))[0]
        self._next[row], self._spare = row + self._buffer.size, 0

    def share(self, rng: np.random.Generator) -> None:
        """Start every stream anew from `rng`, which is far quicker than seeding each."""
        self._generators = [rng] * self._n_copies
        self._next, self._spare = np.arange(self._n_copies) + self._buffer.size, 0

    def uniform(self, rows: IntArray | slice = slice(None)) -> FloatArray:
        if not self._spare:
            self._refill()
        self._spare -= 1
        draws = self._buffer.take(self._next[rows])
        self._next[rows] += self._n_copies
        return draws

    def put_back(self, rows: IntArray, count: int) -> None:
        """Undo the last draw of `rows`, if `count` is 1."""
        self._next[rows] -= count * self._n_copies

    def _refill(self) -> None:
        """Top up every stream that is more than half used, keeping the draws that it has left."""
        used = self._next // self._n_copies
        rows = np.flatnonzero(used > self._block // 2)
        fresh = np.empty((len(rows), self._block))
        for line, row, count in zip(fresh, rows.tolist(), used[rows].tolist(), strict=True):
            generator = self._generators[row] = self._generators[row] or np.random.default_rng()
            if count < self._block:
                line[:-count] = self._buffer[count:, row]
            generator.random(out=line[-count:])
        self._buffer[:, rows], self._next[rows], used[rows] = fresh.T, rows, 0
        self._spare = self._block - int(used.max())


class Batch(ABC):
    """Copies of `env`, each with its own state, task and random stream. Nothing here resets by itself."""

    draws_per_step = 0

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
    def _advance(self, actions: Any) -> tuple[FloatArray, BoolArray, BoolArray | None]: ...

    @abstractmethod
    def _show(self, env: Any, row: int) -> None: ...

    def single(self, row: int) -> TaskEnv:
        """A single environment in the state of one copy. Changing it does not change the copy."""
        env = copy.copy(self.env)
        env.graphics, env.steps = self.env.graphics, int(self.steps[row])
        self._show(env, row)
        env.set_task(self.tasks[row])
        return env

    def call(self, name: str, rows: Sequence[int], *args: Any, **kwargs: Any) -> list[Any]:
        """Read an attribute of each copy in `rows`, or call a method that changes nothing, or `set_task`."""
        if name == "set_task":
            self.set_tasks(self.env.parse_task(*args, **kwargs), rows)
            return [None] * len(rows)
        found = [getattr(self.single(row), name) for row in rows]
        if not callable(getattr(self.env, name)):
            return found
        check_choice("method for copies that step as arrays", name, ["set_task", *_READING_METHODS])
        return [method(*args, **kwargs) for method in found]

    def set_attr(self, name: str, value: Any, rows: Sequence[int] | None = None) -> None:
        """The task is the only attribute that the copies do not share."""
        check_choice("attribute to set on copies that step as arrays", name, ["task"])
        self.set_tasks(value, rows)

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
        """Seed copy i, if it is in `mask`, with ``seed + i`` or ``seed[i]``. None leaves a stream as it is."""
        if seed is None:
            return
        seeds = range(seed, seed + self.n_copies) if isinstance(seed, int | np.integer) else seed
        if len(seeds) != self.n_copies:
            raise InputError(
                f"Got {len(seeds)} seeds for {self.n_copies} environments. Give one seed, or one for each."
            )
        for row, value in enumerate(seeds):
            if value is not None and (mask is None or mask[row]):
                self.streams.seed(row, value)

    def reset(self, rows: IntArray | None = None) -> None:
        rows = np.arange(self.n_copies) if rows is None else rows
        self.steps[rows] = 0
        self._start(rows)

    def step(
        self, actions: Any, restart: IntArray | None = None
    ) -> tuple[FloatArray, BoolArray, BoolArray, BoolArray | None]:
        """Step every copy, except that those in `restart` are reset, and report zeros.

        Returns:
            Reward, terminated, truncated, and success (None where it has no meaning).
        """
        reward, terminated, success = self._advance(actions)
        self.steps += 1
        if restart is not None:
            # Stepping all and undoing a few is faster than picking out the rest.
            self.streams.put_back(restart, self.draws_per_step)
            self.reset(restart)
            for values in (reward, terminated) if success is None else (reward, terminated, success):
                values[restart] = 0
        return reward, terminated, self.steps >= self.max_episode_steps, success
