"""Drawing tasks: train and test splits, and a new task at every reset."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from mtirl_envs.base import TaskEnv
from mtirl_envs.errors import InputError, check_count
from mtirl_envs.tasks import AnyTask

MAX_TASKS = 1_000_000


def task_env(env: gym.Env) -> Any:
    """One of our environments, from under its wrappers."""
    if not isinstance(core := getattr(env, "unwrapped", None), TaskEnv):
        raise InputError(
            f"Expected one of mtirl's environments, such as gym.make('mtirl/ObjectGridworld-v0'): {env!r}."
        )
    return core


def sample_tasks(env: gym.Env, n_train: int, n_test: int = 0, seed: int | None = None) -> tuple[list[Any], list[Any]]:
    """Draw train and test tasks from the environment's family. No task stands twice.

    The two come from separate streams, so asking for more of one kind leaves the other as it was.

    Args:
        env: one of ours, wrapped or not.
        n_train: the number of train tasks.
        n_test: the number of test tasks.
        seed: the same one gives the same tasks.

    Returns:
        The train tasks, and the test tasks.

    Raises:
        InputError: if `env` is not ours, or a number is above a million.
    """
    core = task_env(env)
    counts = check_count("n_train", n_train, 0, MAX_TASKS), check_count("n_test", n_test, 0, MAX_TASKS)
    # Tasks are continuous, so independent draws differ.
    streams = map(np.random.default_rng, np.random.SeedSequence(seed).spawn(2))
    train, test = ([core.sample_task(rng) for _ in range(count)] for count, rng in zip(counts, streams, strict=True))
    return train, test


class ResampleTask(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Draw a task at every reset, from `tasks` or else from the environment's whole family.

    A reset's seed also seeds the draws, and ``options={"task": ...}`` takes the place of one.

    Args:
        env: one of ours, wrapped or not.
        tasks: the names, tasks or mappings to draw from.

    Raises:
        InputError: if `env` is not ours, or `tasks` is empty or has one that it cannot run.
    """

    def __init__(self, env: gym.Env, tasks: Sequence[AnyTask] | None = None) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, tasks=tasks)
        gym.Wrapper.__init__(self, env)
        self._core = task_env(env)
        if tasks is not None and (isinstance(tasks, str) or not len(tasks)):
            raise InputError(f"tasks must be a list of at least one task, or None for the whole family, not {tasks!r}.")
        self._tasks = [self._core.parse_task(task) for task in ([] if tasks is None else tasks)]
        self._rng = np.random.default_rng()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            # The environment's own stream has the same seed, and a task must not be correlated with its start.
            self._rng = np.random.default_rng([seed, 1])
        task = self._tasks[self._rng.integers(len(self._tasks))] if self._tasks else self._core.sample_task(self._rng)
        return self.env.reset(seed=seed, options={"task": task, **(options or {})})
