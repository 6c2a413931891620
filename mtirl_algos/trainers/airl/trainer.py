"""A fast and sound subclass of imitation's AIRL."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch as th
from imitation.rewards.reward_nets import RewardNet
from imitation.util.logger import HierarchicalLogger
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from mtirl_algos._runtime.atomic import PathLike
from mtirl_algos.data.episodes import AnyEpisodes
from mtirl_algos.trainers.airl import generators, identity, migration, saving
from mtirl_algos.trainers.airl.buffers import Steps
from mtirl_algos.trainers.airl.checks import check_demonstrations, check_parts
from mtirl_algos.trainers.airl.environments import AnyEnv, vectorize, with_array_space
from mtirl_algos.trainers.airl.explorer import Explorer
from mtirl_algos.trainers.airl.policy_training import PolicyTraining
from mtirl_algos.trainers.airl.reward_nets import (
    AbsorbingRewardNet,
    Ending,
    ShapedMlpRewardNet,
)
from mtirl_algos.trainers.airl.rollouts import Recorder, RewardWrapper
from mtirl_algos.trainers.airl.samples import Samples
from mtirl_algos.trainers.airl.scaling import Scales
from mtirl_algos.trainers.airl.settings import AIRLSettings, check_settings
from mtirl_algos.trainers.quiet import quiet_logger
from mtirl_envs.errors import InputError, check_number

_OFF_POLICY_ROUND = 128


class FastAIRL(PolicyTraining):
    """Adversarial IRL (Fu, Luo and Levine 2018) that learns from few, short episodes of any length.

    It takes the arguments of imitation's `AIRL`, and needs only the first two. `policy` and `reward_test` work on the
    user's own environment, unwrapped. The environment's rewards go to the logs, and to nothing else.

    Args:
        demonstrations: one or several of `Episode`, imitation's `Trajectory` or (observations, actions); a Minari
            dataset; or imitation's `Transitions` in their order, or a `DataLoader` of them.
        venv: a `VecEnv`, a Gymnasium vector environment, a function that returns a new environment, or one to copy.
        gen_algo: a PPO, A2C or SAC, which is trained in place. By default, a PPO from `settings`.
        reward_net: any `RewardNet`, which is trained in place. By default, one made from `settings`.
        settings: by default ``AIRLSettings()``.
        rng: the source of all randomness. By default, `gen_algo`'s seed, or else torch's global generator.
        device: where the default generator runs, such as ``"cuda"``. The reward goes where the generator is.
        scales: the networks' input scales, which a meta-learner gives so that its tasks share them. By default they are
            measured on `demonstrations`.
        demo_batch_size: overrides the setting of this name.
        n_disc_updates_per_round: overrides the setting of this name.
        gen_replay_buffer_capacity: overrides the setting of this name.
        demo_minibatch_size: gradients are accumulated over parts of this size. It must divide the batch size.
        gen_train_timesteps: environment steps in a round. By default one rollout, or 128 steps of SAC.
        disc_opt_cls: the discriminator's optimiser. By default Adam, at ``settings.disc_learning_rate``.
        disc_opt_kwargs: that optimiser's arguments.
        custom_logger: gets imitation's keys. By default nothing is printed or written.
        init_tensorboard: write TensorBoard logs to `log_dir`.
        log_dir: the folder for those logs.
        init_tensorboard_graph: has no effect, as in imitation.
        allow_variable_horizon: has no effect, since the absorbing state gives all episodes one length.
        debug_use_ground_truth: must be false, since no learner may see the true reward.

    Attributes:
        policy: the generator's Stable-Baselines3 policy. Its ``predict`` takes the environment's own observations.
        gen_algo: the generator.
        episodes: the demonstrations, as checked `Episode`s.

    Raises:
        InputError: if the demonstrations, the generator or the reward net do not fit the environment, or the generator
            has an option that cannot be honoured.

    Example:
        >>> make_env = lambda: gym.make("mtirl/TwoFlagCarFixed-v0", task="left")
        >>> airl = FastAIRL(demonstrations=demonstrate(make_env(), 10, seed=0), venv=make_env)
        >>> check = airl.train(8192)
        >>> action, _ = airl.policy.predict(make_env().reset()[0], deterministic=True)
    """

    def __init__(
        self,
        *,
        demonstrations: AnyEpisodes,
        venv: AnyEnv,
        gen_algo: BaseAlgorithm | None = None,
        reward_net: RewardNet | None = None,
        settings: AIRLSettings | None = None,
        rng: np.random.Generator | None = None,
        device: str | th.device = "cpu",
        scales: Scales | None = None,
        demo_batch_size: int | None = None,
        n_disc_updates_per_round: int | None = None,
        gen_replay_buffer_capacity: int | None = None,
        demo_minibatch_size: int | None = None,
        gen_train_timesteps: int | None = None,
        disc_opt_cls: type[th.optim.Optimizer] | None = None,
        disc_opt_kwargs: Mapping[str, object] | None = None,
        custom_logger: HierarchicalLogger | None = None,
        init_tensorboard: bool = False,
        log_dir: PathLike = "output",
        init_tensorboard_graph: bool = False,
        allow_variable_horizon: bool = True,
        debug_use_ground_truth: bool = False,
    ) -> None:
        if debug_use_ground_truth:
            raise InputError("FastAIRL never trains on the true reward. For that, call the generator's own learn().")
        given: dict[str, Any] = {
            "demo_batch_size": demo_batch_size,
            "n_disc_updates_per_round": n_disc_updates_per_round,
            "gen_replay_buffer_capacity": gen_replay_buffer_capacity,
        }
        overrides = {name: value for name, value in given.items() if value is not None}
        self.settings = settings = dataclasses.replace(check_settings("settings", settings, AIRLSettings), **overrides)
        seed = getattr(gen_algo, "seed", None)
        self._seed(np.random.default_rng(seed) if rng is None and seed is not None else rng)
        self.venv = venv = vectorize(venv, getattr(gen_algo, "n_envs", settings.n_envs))
        self._environment, self._own_scales = identity.describe_environment(venv), scales is None
        self._recorder, self.samples, self._surplus, self._exploring = Recorder(venv), Samples(settings), 0, False
        self.set_demonstrations(demonstrations)
        scales = scales or Scales.of(venv.observation_space, venv.action_space, self.episodes)
        with self._seeded():
            algo: Any = gen_algo or generators.default_generator(venv, settings, scales, device)
            check_parts(venv, algo, reward_net)
            self._discount = check_number("The generator's gamma", algo.gamma, 0, 0.99999)
            reward_net = reward_net or ShapedMlpRewardNet(scales, settings, self._discount)
            self.discriminator = AbsorbingRewardNet(reward_net, Ending(scales, settings)).to(algo.device)
        self.explorer = Explorer(self._recorder, settings, self._discount, scales.acts, algo.device)
        self._on_policy = isinstance(algo, OnPolicyAlgorithm)
        adam = {} if disc_opt_cls else {"lr": settings.disc_learning_rate, "fused": True}
        super().__init__(
            demonstrations=None,  # type: ignore[arg-type]
            demo_batch_size=settings.demo_batch_size,
            demo_minibatch_size=demo_minibatch_size,
            n_disc_updates_per_round=settings.n_disc_updates_per_round,
            venv=with_array_space(venv),
            gen_algo=algo,
            reward_net=reward_net,
            gen_train_timesteps=gen_train_timesteps or (None if self._on_policy else _OFF_POLICY_ROUND),
            # The parent's replay has no ages, and stays empty.
            gen_replay_buffer_capacity=1,
            disc_opt_cls=disc_opt_cls or th.optim.Adam,
            disc_opt_kwargs={**adam, **(disc_opt_kwargs or {})},
            custom_logger=custom_logger or quiet_logger(log_dir if init_tensorboard else None),
            init_tensorboard=init_tensorboard,
            log_dir=log_dir,
        )
        self.venv, self.allow_variable_horizon = venv, True
        self.reset_discriminator_optimizer()
        self.venv_buffering = self._recorder  # type: ignore[assignment]
        self.venv_train = self.venv_wrapped = self._paying = RewardWrapper(self._recorder, self.reward_train)
        self.gen_callback = self._paying.make_log_callback()
        algo.set_env(self.venv_train)
        # Through a VecNormalize, SAC would store the environment's own rewards.
        algo._vec_normalize_env = None

    def set_demonstrations(self, demonstrations: AnyEpisodes) -> None:
        """Replace the demonstrations.

        Args:
            demonstrations: in any form that the constructor takes.

        Raises:
            InputError: if they do not fit the environment.
        """
        self.episodes = check_demonstrations(demonstrations, self.venv)
        self.samples.show(self.episodes, self._recorder.time_limit)

    def state_dict(self) -> dict[str, Any]:
        """Everything that training changes, as arrays and plain values. They are not copies."""
        return super().state_dict() | {
            "replay": self.samples.latest,
            "collector": self._recorder.state_dict(),
            "surplus": self._surplus,
            "explorer": self.explorer.state_dict(),
            "exploring": self._exploring,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take over a `state_dict`, which the caller must not use again."""
        state = migration.upgrade(state, self.gen_algo, self.discriminator)
        super().load_state_dict(state)
        self._recorder.load_state_dict(state["collector"])
        self.explorer.load_state_dict(state["explorer"])
        self._surplus, self._exploring = state["surplus"], state["exploring"]
        self.samples.latest = latest = state["replay"] and Steps(*state["replay"])
        self.samples.set_explored(self.explorer.history)
        self.samples.show(self.episodes, self._recorder.time_limit)
        if latest and not (self._on_policy or "generator_replay" in state):
            migration.refill_replay(self.gen_algo, latest)
            generators.relabel(self.gen_algo, self.reward_train, self.rng, len(latest.age))

    def _blueprint(self) -> dict[str, Any]:
        return saving.blueprint(self.policy, self.reward_test, self.settings)
