"""Our environments as a Stable-Baselines3 `VecEnv` that steps all copies as arrays."""

import copy
import inspect
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import TimeLimit
from imitation.data.wrappers import RolloutInfoWrapper
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn

from mtirl_algos.data.observations import as_rows
from mtirl_envs.convert import wrapped_limit
from mtirl_envs.errors import InputError
from mtirl_envs.sampling import task_env
from mtirl_envs.tasks import AnyTask
from mtirl_envs.vector import array_obstacle


class ArrayVecEnv(VecEnv):
    """`n_envs` copies of one of our environments. It behaves as a `DummyVecEnv` of them does, step for step.

    Args:
        env: an id, or an environment from ``gym.make`` with no further wrappers.
        n_envs: the number of copies.
        tasks: one task, or a list with a task for each copy. By default, `env`'s.

    Raises:
        InputError: if `env` is not ours, or has a wrapper that the arrays would bypass.
    """

    def __init__(self, env: str | gym.Env, n_envs: int, tasks: AnyTask | list[AnyTask] | None = None) -> None:
        env = gym.make(env) if isinstance(env, str) else env
        if obstacle := array_obstacle(env):
            raise InputError(
                f"ArrayVecEnv steps mtirl's own environments, and would bypass {obstacle}. Use DummyVecEnv."
            )
        base = task_env(env)
        self.batch = base.batch(n_envs, wrapped_limit(env))
        if tasks is not None:
            self.batch.set_tasks(tasks)
        super().__init__(n_envs, env.observation_space, env.action_space)
        self.metadata["render_fps"] = base.metadata["render_fps"]

    def reset(self) -> np.ndarray:
        self.batch.seed(self._seeds)
        for row, options in enumerate(self._options):
            if "task" in options:
                self.batch.set_tasks(options["task"], [row])
        self._reset_seeds()
        self._reset_options()
        return self.restart(np.arange(self.num_envs))

    def restart(self, rows: np.ndarray) -> np.ndarray:
        """Reset the copies in `rows`, and return their observations."""
        self.batch.reset(rows)
        for row in rows.tolist():
            self.reset_infos[row] = {"task": self.batch.tasks[row], **self.batch.env.start_info}
        return self.batch.observe()[rows]

    def step_async(self, actions: np.ndarray) -> None:
        self.actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        rewards, terminated, truncated, success = self.batch.step(self.actions)
        observations, dones = self.batch.observe(), terminated | truncated
        infos = [{"task": task, "TimeLimit.truncated": False} for task in self.batch.tasks]
        if success is not None:
            for info, value in zip(infos, success.tolist(), strict=True):
                info["success"] = value
        if len(rows := np.flatnonzero(dones)):
            for row in rows.tolist():
                infos[row]["TimeLimit.truncated"] = not terminated[row]
                infos[row]["terminal_observation"] = observations[row].copy()
            observations[rows] = self.restart(rows)
        return observations, rewards.astype(np.float32), dones, infos

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        rows = list(self._get_indices(indices))
        if attr_name == "task":
            return self.batch.tasks[rows].tolist()
        if attr_name == "render_mode":
            return ["rgb_array"] * len(rows)
        return [getattr(self.batch.single(row), attr_name) for row in rows]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        self.batch.set_attr(attr_name, value, list(self._get_indices(indices)))

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        return self.batch.call(method_name, list(self._get_indices(indices)), *args, **kwargs)

    def get_images(self) -> list[np.ndarray]:
        """A frame for each copy, whatever the environment's render mode. `render` tiles them."""
        return [self.batch.single(row).draw() for row in range(self.num_envs)]

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]

    def close(self) -> None:
        """There is nothing to release."""


def restart(venv: Any, rows: np.ndarray) -> np.ndarray:
    """Reset some copies of `venv`, and return their observations."""
    if hasattr(type(venv), "restart"):
        return venv.restart(rows)
    return as_rows([first for first, _ in venv.env_method("reset", indices=rows.tolist())])


def as_arrays(venv: VecEnv) -> VecEnv:
    """Return an `ArrayVecEnv` with the same episodes as `venv` if there is one, and otherwise `venv` itself."""
    if type(venv) is not DummyVecEnv:
        return venv
    recipes = [_recipe(env) for env in venv.envs]
    if recipes[0] is None or recipes.count(recipes[0]) != len(recipes):
        return venv
    base, limit = copy.copy(venv.envs[0].unwrapped), wrapped_limit(venv.envs[0])
    tasks = [task_env(env).task for env in venv.envs]
    return ArrayVecEnv(limited(base, limit), venv.num_envs, tasks)


def limited(env: gym.Env, time_limit: float | None) -> gym.Env:
    return env if time_limit in (None, np.inf) else TimeLimit(env, int(time_limit))


def _is_harmless(wrapper: Any) -> bool:
    return type(wrapper) is RolloutInfoWrapper or (type(wrapper) is Monitor and wrapper.results_writer is None)


def _recipe(env: gym.Env) -> list[Any] | None:
    """Everything but the task that decides `env`'s episodes, or None if arrays cannot stand in for it."""
    if array_obstacle(env, _is_harmless) or (base := env.unwrapped).render_mode == "human":
        return None
    names = [name for name in inspect.signature(type(base)).parameters if name != "task"]
    return [type(base), wrapped_limit(env), *(getattr(base, name) for name in names)]
