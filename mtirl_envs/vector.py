"""The Gymnasium vector forms. Like Gymnasium's own, they reset a copy in the step after its episode ends."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import batch_space
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from mtirl_envs.arrays import BoolArray
from mtirl_envs.batch import BatchableEnv
from mtirl_envs.car import TwoFlagCarFixed, TwoFlagCarVariable
from mtirl_envs.errors import InputError, check_choice
from mtirl_envs.gridworld import ObjectGridworld
from mtirl_envs.maze import PointMaze


def make_vec(env_id: str, num_envs: int, **kwargs: Any) -> ArrayVectorEnv:
    """``gym.make_vec`` in array form.

    Args:
        env_id: the id of the gridworld, a car or the maze.
        num_envs: the number of copies, up to a million.
        **kwargs: the environment's own keywords, as for ``gym.make``. `task` may list one for each copy.

    Returns:
        A Gymnasium vector environment, which also has ``set_task`` and ``tasks``.

    Raises:
        InputError: if the environment has no array form or refuses a keyword's value, or there is not a task for each
            copy.
    """
    if (spec := gym.registry.get(env_id)) and not spec.vector_entry_point:
        raise InputError(f'{env_id} has no array form. Use gym.make_vec with vectorization_mode="sync".')
    return gym.make_vec(env_id, num_envs, "vector_entry_point", **kwargs)  # type: ignore[return-value]


def array_obstacle(env: gym.Env, harmless: Callable[[gym.Env], bool] = lambda wrapper: False) -> str | None:
    """The name of a wrapper or class in `env` that a `Batch` would bypass, or None if one can stand in for `env`."""
    while isinstance(env, gym.Wrapper) and (
        type(env) in (OrderEnforcing, PassiveEnvChecker, TimeLimit) or harmless(env)
    ):
        env = env.env
    # Exact types, since a subclass may step differently from the arrays.
    return (
        None if type(env) in (ObjectGridworld, PointMaze, TwoFlagCarFixed, TwoFlagCarVariable) else type(env).__name__
    )


class ArrayVectorEnv(gym.vector.VectorEnv):
    """Copies of an environment, stepped as arrays. Copy i, seeded with s, runs as a single one seeded with s + i.

    It takes the single environment's keywords. A task, here and in `set_task` and ``reset(options={"task": ...})``,
    may be a list with one for each copy.
    """

    single_class: type[BatchableEnv]

    def __init__(self, num_envs: int = 1, **kwargs: Any) -> None:
        task, limit = kwargs.pop("task", None), kwargs.pop("max_episode_steps", None)
        check_choice("render mode for a vector environment", kwargs.get("render_mode"), [None, "rgb_array"])
        single = self.single_class(**kwargs)
        self.batch = single.batch(num_envs, limit)
        if task is not None:
            self.set_task(task)
        self.num_envs, self.render_mode = num_envs, single.render_mode
        self.single_observation_space, self.single_action_space = single.observation_space, single.action_space
        self.observation_space = batch_space(single.observation_space, num_envs)
        self.action_space = batch_space(single.action_space, num_envs)
        self.metadata = single.metadata | {
            "render_modes": ["rgb_array"],
            "autoreset_mode": gym.vector.AutoresetMode.NEXT_STEP,
        }
        self._everyone = np.ones(num_envs, dtype=bool)
        self._ended: BoolArray | None = None
        self._started = False

    @property
    def tasks(self) -> list[Any]:
        return list(self.batch.tasks)

    def set_task(self, task: Any) -> None:
        self.batch.set_tasks(task)

    def call(self, name: str, *args: Any, **kwargs: Any) -> Any:
        """Each copy's attribute, or the result of its method: `set_task`, or one that changes nothing."""
        return tuple(self.batch.call(name, range(self.num_envs), *args, **kwargs))

    def get_attr(self, name: str) -> Any:
        return self.call(name)

    def set_attr(self, name: str, values: Any) -> None:
        """Set ``"task"``, to one task or to a list of them. Any other attribute is refused."""
        self.batch.set_attr(name, values)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        options = options or {}
        mask = np.asarray(options.get("reset_mask", self._everyone), dtype=bool)
        rows = np.flatnonzero(mask)
        if "task" in options:
            task = options["task"]
            each = isinstance(task, list | tuple | np.ndarray) and len(task) == self.num_envs
            self.batch.set_tasks([task[row] for row in rows] if each else task, rows)
        self.batch.seed(seed, mask)
        self.batch.reset(rows)
        self._ended, self._started = None if self._ended is None else self._ended & ~mask, True
        return self.batch.observe(), self._info(
            ~self._everyone if "success" in self.batch.env.start_info else None, mask
        )

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        if not self._started:
            raise InputError("Call reset before step.")
        batch = self.batch
        restart = None if self._ended is None else self._ended.nonzero()[0]
        reward, terminated, truncated, success = batch.step(actions, restart)
        ended = terminated | truncated
        self._ended = ended if np.count_nonzero(ended) else None
        return batch.observe(), reward, terminated, truncated, self._info(success, self._everyone)

    def render(self) -> Any:
        """A frame for each copy, without trail or return."""
        if self.render_mode is None:
            raise InputError("To render, make the environment with render_mode='rgb_array'.")
        return self.call("render")

    def _info(self, success: BoolArray | None, mask: BoolArray) -> dict[str, Any]:
        info = {"task": self.batch.tasks, "_task": self._everyone.copy()}
        return info if success is None else {**info, "success": success, "_success": mask.copy()}


class VectorObjectGridworld(ArrayVectorEnv):
    single_class = ObjectGridworld


class VectorPointMaze(ArrayVectorEnv):
    single_class = PointMaze


class VectorTwoFlagCarFixed(ArrayVectorEnv):
    single_class = TwoFlagCarFixed


class VectorTwoFlagCarVariable(ArrayVectorEnv):
    single_class = TwoFlagCarVariable
