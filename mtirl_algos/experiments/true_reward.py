"""A PPO on the environment's own reward, which is the baseline for a PPO on a learned one."""

from typing import Any

import numpy as np
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import VecEnvWrapper

from mtirl_algos.experts.runner import EnvFactory
from mtirl_algos.trainers.airl.environments import vectorize
from mtirl_algos.trainers.airl.retraining import COPIES, train_policy
from mtirl_algos.trainers.airl.rollouts import Recorder


class _KeepsRewards(VecEnvWrapper):
    def reset(self) -> Any:
        self._rewards: list[np.ndarray] = []
        return self.venv.reset()

    def step_wait(self) -> Any:
        step = self.venv.step_wait()
        self._rewards.append(step[1])
        return step

    def pop(self, _: object) -> np.ndarray:
        rewards, self._rewards = np.concatenate(self._rewards), []
        return rewards


def true_reward_policy(make_env: EnvFactory, steps: int, seed: int) -> BasePolicy:
    """What `retrain`'s PPO learns from the environment's own reward."""
    venv = _KeepsRewards(vectorize(make_env, COPIES))
    return train_policy(venv.pop, Recorder(venv), steps, seed)
