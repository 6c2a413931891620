"""A plain PPO that learns from nothing: the explorer that supplies negatives, and `retrain`'s learner."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np
import torch as th
from stable_baselines3 import PPO
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.running_mean_std import RunningMeanStd

from mtirl_algos.trainers.airl import generators
from mtirl_algos.trainers.airl.buffers import Steps
from mtirl_algos.trainers.airl.checks import checked_device
from mtirl_algos.trainers.airl.on_policy import BatchedLearner
from mtirl_algos.trainers.airl.policies import ScaledPolicy
from mtirl_algos.trainers.airl.rollouts import Recorder
from mtirl_algos.trainers.airl.scaling import FixedScale, Scale, features, scale_of

_ENTROPY_BONUS = 0.01


class Updates(NamedTuple):
    """PPO's settings of these names."""

    n_epochs: int
    batch_size: int
    learning_rate: float


class FreshLearner:
    """PPO on observations and rewards that are scaled by running statistics, as `VecNormalize` would scale them.

    The statistics of observations are kept in the policy, which therefore takes raw ones.

    Args:
        rollout: the environment steps between updates, which are rounded up to a whole number for each copy.
        actions: the units in which a Box's actions are learned. They start with a standard deviation of one unit.
    """

    def __init__(
        self,
        recorder: Recorder,
        rollout: int,
        updates: Updates,
        discount: float,
        actions: Scale | None,
        device: str | th.device,
    ) -> None:
        n_steps = max(math.ceil(rollout / recorder.num_envs), 2)
        self.recorder, self.rollout = recorder, n_steps * recorder.num_envs
        algo: Any = PPO(
            ScaledPolicy,
            recorder,
            learning_rate=updates.learning_rate,
            n_steps=n_steps,
            batch_size=self.rollout,
            n_epochs=updates.n_epochs,
            gamma=discount,
            # A Gaussian keeps exploring by itself, where a categorical policy settles too soon.
            ent_coef=0.0 if actions else _ENTROPY_BONUS,
            policy_kwargs={"features_extractor_class": FixedScale, "optimizer_kwargs": {"eps": 1e-5, "fused": True}},
            device=checked_device(device),
        )
        self.algo = algo
        # Equal minibatches, of which PPO warns unless they divide the rollout exactly.
        self.algo.batch_size = math.ceil(self.rollout / math.ceil(self.rollout / updates.batch_size))
        self.algo.policy.scale_actions(actions, 1.0)
        self.algo.set_logger(Logger(None, []))
        self._observed = RunningMeanStd(1e-30, (self.algo.policy.features_dim,))
        self._earned, self._returns = RunningMeanStd(1e-30), np.zeros(recorder.num_envs)

    def learn(self, reward: Callable[[Steps], np.ndarray], rate_factor: float = 1.0) -> Steps:
        """Take one rollout while the recorder is recording, update on it, and return its steps."""
        taken: list[Steps] = []

        def label() -> tuple[Steps, np.ndarray, np.ndarray]:
            steps, last = cast(tuple[Steps, np.ndarray], self.recorder.pop_steps())
            taken.append(steps)
            return steps, last, self._scaled(reward(steps), last)

        self.algo._last_obs = self.recorder.obs
        with generators.scheduled(self.algo, 0, rate_factor):
            BatchedLearner(self.algo, self.recorder, label).learn(self.rollout, reset_num_timesteps=False)
        self._observe(taken[0].obs)
        return taken[0]

    def _observe(self, obs: np.ndarray) -> None:
        space, seen = self.recorder.observation_space, self._observed
        seen.update(features(space, obs).numpy().astype(float))
        self.algo.policy.features_extractor.assign(scale_of(space, seen.mean, np.sqrt(seen.var)))

    def _scaled(self, rewards: np.ndarray, last: np.ndarray) -> np.ndarray:
        """Divide by the standard deviation of the discounted sum of rewards so far."""
        sums = rewards.reshape(-1, len(self._returns)).astype(float)
        for row, ended in zip(sums, last.reshape(sums.shape), strict=True):
            row += self.algo.gamma * self._returns
            self._returns = row * ~ended
        self._earned.update(sums.ravel())
        return (rewards / (np.sqrt(self._earned.var) or 1)).astype(np.float32)

    def state_dict(self) -> dict[str, Any]:
        moments = [dict(vars(running)) for running in (self._observed, self._earned)]
        return {"algo": generators.generator_state(self.algo), "moments": moments, "returns": self._returns}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        generators.load_generator_state(self.algo, state["algo"])
        for running, moments in zip((self._observed, self._earned), state["moments"], strict=True):
            vars(running).update(moments)
        self._returns = state["returns"]
