"""A Gymnasium vector environment as a Stable-Baselines3 `VecEnv`."""

from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn

from mtirl_algos.data.observations import as_given, as_rows
from mtirl_envs.errors import InputError


class GymnasiumVecEnv(VecEnv):
    """A `VecEnv` resets a copy in the step that ends its episode. Where `envs` would wait a step, this resets it."""

    def __init__(self, envs: Any) -> None:
        self.vector, mode = envs, envs.metadata.get("autoreset_mode")
        self._resets_itself = mode is gym.vector.AutoresetMode.SAME_STEP
        takes_mask = mode and isinstance(envs.unwrapped, gym.vector.SyncVectorEnv | gym.vector.AsyncVectorEnv)
        if not (self._resets_itself or takes_mask):
            raise InputError(
                f'{envs} cannot reset one copy at a time. Make it with vectorization_mode="sync" or "async", '
                "or give a function that returns one environment."
            )
        super().__init__(envs.num_envs, envs.single_observation_space, envs.single_action_space)

    def reset(self) -> Any:
        obs, _ = self.vector.reset(seed=self._seeds[0])
        self._reset_seeds()
        self.reset_infos = [{} for _ in range(self.num_envs)]
        return obs

    def step_async(self, actions: np.ndarray) -> None:
        self.actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        obs, rewards, terminated, truncated, info = self.vector.step(self.actions)
        dones, reached = terminated | truncated, as_rows(obs).copy()
        if dones.any() and self._resets_itself:
            reached[dones] = as_rows(list(info["final_obs"][dones]))
        elif dones.any():
            obs, _ = self.vector.reset(options={"reset_mask": dones})
        infos: list[dict[str, Any]] = [{"TimeLimit.truncated": cut} for cut in (truncated & ~terminated).tolist()]
        for row in dones.nonzero()[0]:
            infos[row]["terminal_observation"] = as_given(reached[row])
        return obs, rewards.astype(np.float32), dones, infos

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return self.env_method(attr_name, indices=indices)

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        rows, values = self._get_indices(indices), self.get_attr(attr_name)
        self.vector.unwrapped.set_attr(attr_name, [value if row in rows else old for row, old in enumerate(values)])

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        """Gymnasium calls every copy, so `indices` only chooses among the results."""
        results = self.vector.unwrapped.call(method_name, *args, **kwargs)
        return [results[row] for row in self._get_indices(indices)]

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]

    def close(self) -> None:
        self.vector.close()
