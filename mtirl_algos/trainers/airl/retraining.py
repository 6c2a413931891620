"""Using a learned reward: an environment that pays it, and a new policy that is trained on it."""

from collections.abc import Callable
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
import torch as th
from imitation.rewards.reward_nets import RewardNet
from stable_baselines3.common.policies import BasePolicy

from mtirl_algos._runtime.progress import progress_bar
from mtirl_algos.data.observations import as_rows
from mtirl_algos.trainers.airl.buffers import Steps
from mtirl_algos.trainers.airl.checks import check_reward, check_spaces
from mtirl_algos.trainers.airl.environments import AnyEnv, vectorize
from mtirl_algos.trainers.airl.learner import FreshLearner, Updates
from mtirl_algos.trainers.airl.reward_nets import trusting_done
from mtirl_algos.trainers.airl.rollouts import Recorder
from mtirl_algos.trainers.airl.rounds import seeded, whole
from mtirl_algos.trainers.airl.scaling import action_scale
from mtirl_envs.errors import check_count, check_number

COPIES, _ROLLOUT, _UPDATES = 32, 4096, Updates(n_epochs=8, batch_size=512, learning_rate=1e-3)


class LearnedReward(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """An environment that pays a learned reward. Its own is in ``info["original_env_rew"]``, as in imitation.

    Args:
        env: any Gymnasium environment with the reward's spaces.
        reward: a trainer's `reward_test`, what `load_reward` returns, or any `RewardNet`. Its ``done`` is true at a
            termination, and never at a time limit.

    Raises:
        InputError: if the reward was learned on other spaces.

    Example:
        >>> make_env = partial(gym.make, "mtirl/TwoFlagCarFixed-v0", task="left")
        >>> airl = FastAIRL(demonstrations=demonstrate(make_env(), 10, seed=0), venv=make_env)
        >>> env = LearnedReward(make_env(), airl.reward_test)
    """

    def __init__(self, env: gym.Env, reward: RewardNet) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, reward=reward, _disable_deepcopy=True)
        super().__init__(env)
        check_reward(reward, env)
        self._reward = trusting_done(reward)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed, options=options)
        self._obs = as_rows([obs])
        return obs, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        obs, own, terminated, truncated, info = self.env.step(action)
        before, self._obs, space = self._obs, as_rows([obs]), self.action_space
        acts = np.reshape(action, (1, *space.shape))  # type: ignore[misc]
        acts = acts.clip(space.low, space.high) if isinstance(space, gym.spaces.Box) else acts
        paid = self._reward.predict_processed(before, acts, self._obs, np.array([terminated]))
        return obs, float(paid[0]), terminated, truncated, info | {"original_env_rew": own}


def retrain(
    reward: RewardNet,
    make_env: AnyEnv,
    total_timesteps: int,
    seed: int | None = None,
    *,
    discount: float = 0.99,
    device: str | th.device = "cpu",
    progress: bool = True,
) -> BasePolicy:
    """Train a new PPO from scratch on a learned reward. It sees neither demonstrations nor the environment's reward.

    Args:
        reward: a trainer's `reward_test`, what `load_reward` returns, or any `RewardNet`.
        make_env: a function that returns an environment, an environment, or a vector of them. Its dynamics may differ
            from those under which the reward was learned.
        total_timesteps: environment steps, of which whole rollouts of about 4,096 are taken.
        seed: decides the run. Global generators are left alone.
        discount: γ, which should be the one that the reward was learned with.
        device: where the policy runs.
        progress: show a bar, if standard error is a terminal.

    Returns:
        A Stable-Baselines3 policy, whose `predict` takes raw observations.

    Raises:
        InputError: if the reward was learned on other spaces, or a number is out of range.

    Example:
        >>> make_env = partial(gym.make, "mtirl/TwoFlagCarFixed-v0", task="left")
        >>> airl = FastAIRL(demonstrations=demonstrate(make_env(), 10, seed=0), venv=make_env)
        >>> _ = airl.train(8192)
        >>> policy = retrain(airl.reward_test, make_env, 8192, seed=0)
    """
    venv = vectorize(make_env, COPIES)
    check_spaces(venv)
    check_reward(reward, venv)
    net = trusting_done(reward)
    return train_policy(
        lambda steps: net.predict_processed(*steps[:4]),
        Recorder(venv),
        total_timesteps,
        seed,
        discount,
        device,
        progress,
    )


def train_policy(
    reward: Callable[[Steps], np.ndarray],
    recorder: Recorder,
    total_timesteps: int,
    seed: int | None,
    discount: float = 0.99,
    device: str | th.device = "cpu",
    progress: bool = False,
) -> BasePolicy:
    """`retrain`, for any function of a rollout's steps. The learning rate falls to zero over the second half."""
    rng = np.random.default_rng(seed)
    steps = check_count("total_timesteps", whole(total_timesteps), recorder.num_envs * 2)
    discount, rollout = check_number("discount", discount, 0, 1), min(_ROLLOUT, steps - steps % recorder.num_envs)
    with seeded(rng, 1):
        learner = FreshLearner(recorder, rollout, _UPDATES, discount, action_scale(recorder.action_space), device)
        n_rounds = max(steps // learner.rollout, 1)
        with progress_bar("retrain", n_rounds * learner.rollout, progress) as advance:
            for number in range(n_rounds):
                with recorder.recording(recorder.time_limit, rng):
                    learner.learn(reward, min(1, 2 * (1 - number / n_rounds)))
                advance(learner.rollout)
    return learner.algo.policy
