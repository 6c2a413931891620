from functools import cache, partial

import gymnasium as gym
import numpy as np
import pytest
import torch as th

from mtirl_algos import AIRLSettings, ArrayVecEnv, ContextAIRL, ContextSettings, FastAIRL, demonstrate

th.set_num_threads(1)


class Cars:
    """The named cars, their demonstrations, and trainers whose rounds take milliseconds."""

    tiny = AIRLSettings(
        n_envs=4, n_steps=32, batch_size=64, n_epochs=1, hidden=(8,), cloning_updates=3, n_disc_updates_per_round=2
    )

    @staticmethod
    def env(task, **kwargs):
        case = "Variable" if task in ("red", "blue") else "Fixed"
        return partial(gym.make, f"mtirl/TwoFlagCar{case}-v0", task=task, **kwargs)

    @staticmethod
    @cache
    def demos(task, n=2, seed=0):
        return demonstrate(Cars.env(task)(), n, seed)

    def airl(self, seed=0, **kwargs):
        defaults = {"demonstrations": self.demos("left"), "venv": self.env("left"), "settings": self.tiny}
        return FastAIRL(rng=np.random.default_rng(seed), **(defaults | kwargs))

    def with_generator(self, generator, n_envs=4, limit=None, **kwargs):
        venv = ArrayVecEnv(self.env("left", max_episode_steps=limit)(), n_envs)
        return self.airl(venv=venv, gen_algo=generator("MlpPolicy", venv, seed=0), **kwargs)

    def on_gridworld(self, **kwargs):
        make_env = partial(gym.make, "mtirl/ObjectGridworld-v0")
        return self.airl(venv=make_env, demonstrations=demonstrate(make_env(), 2, 0), **kwargs)

    def meta(self, kind, seed=0, tasks=("left", "right"), n=2, **kwargs):
        defaults = {
            "demonstrations": {task: self.demos(task, n) for task in tasks},
            "envs": {task: self.env(task) for task in tasks},
            "settings": self.tiny,
        }
        return kind(rng=np.random.default_rng(seed), **(defaults | kwargs))

    def context(self, **kwargs):
        defaults = {
            "demonstrations": self.demos("left") + self.demos("right"),
            "env": self.env("left"),
            "settings": self.tiny,
            "context": ContextSettings(encoder_updates=8),
        }
        return ContextAIRL(rng=np.random.default_rng(0), **(defaults | kwargs))


@pytest.fixture(scope="session")
def cars():
    return Cars()


@pytest.fixture(scope="session")
def snapshot():
    """Turn a trainer's state into nested lists, which compare exactly and are a copy."""

    def plain(value):
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [plain(item) for item in value]
        if isinstance(value, np.ndarray) and value.dtype.names:
            return value.tobytes()
        return value.tolist() if hasattr(value, "tolist") else value

    return lambda trainer: plain(trainer.state_dict())
