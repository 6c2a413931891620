"""A fast and sound subclass of imitation's AIRL."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from imitation.algorithms.adversarial.airl import AIRL
from imitation.algorithms.adversarial.common import compute_train_stats
from imitation.rewards.reward_nets import RewardNet
from imitation.util.logger import HierarchicalLogger
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from mtirl_algos._runtime.atomic import PathLike
from mtirl_algos.data.episodes import AnyEpisodes
from mtirl_algos.experts.runner import EnvFactory
from mtirl_algos.trainers.airl import generators, migration, policies, saving
from mtirl_algos.trainers.airl.adversarial import AdversarialRounds
from mtirl_algos.trainers.airl.buffers import Minibatch, ReplayBuffer, Steps
from mtirl_algos.trainers.airl.checks import check_demonstrations, check_parts
from mtirl_algos.trainers.airl.discriminator import DiscriminatorLoss, discriminator_loss
from mtirl_algos.trainers.airl.on_policy import BatchedLearner
from mtirl_algos.trainers.airl.reward_nets import AbsorbingRewardNet, Ending, ShapedMlpRewardNet, with_absorbing_state
from mtirl_algos.trainers.airl.rollouts import Recorder, RewardWrapper
from mtirl_algos.trainers.airl.scaling import Scales, fold_scale, input_layers, preconditioned
from mtirl_algos.trainers.airl.settings import AIRLSettings, check_settings
from mtirl_algos.trainers.airl.vec_env import vectorize
from mtirl_algos.trainers.quiet import quiet_logger
from mtirl_envs.errors import InputError, check_number

_PADDING = 3  # the default horizon, in lengths of a demonstration that terminates
_OFF_POLICY_ROUND = 128
# Demonstrated actions can be all but impossible under the generator, and would then teach the reward nothing.
_LOWEST_LOG_PROBABILITY = -5.0


class FastAIRL(AdversarialRounds, AIRL):
    """Adversarial IRL (Fu, Luo and Levine 2018) that learns from few, short episodes of any length.

    It takes the arguments of imitation's `AIRL`, and needs only the first two. `policy` and `reward_test` work on the
    user's own environment, unwrapped. The environment's rewards go to the logs, and to nothing else.

    Args:
        demonstrations: one or several of `Episode`, imitation's `Trajectory` or (observations, actions); a Minari
            dataset; or imitation's `Transitions` in their order, or a `DataLoader` of them.
        venv: a `VecEnv`, or a function that returns a new Gymnasium environment.
        gen_algo: a PPO, A2C or SAC, which is trained in place. By default, a PPO from `settings`.
        reward_net: any `RewardNet`, which is trained in place. By default, one made from `settings`.
        settings: by default ``AIRLSettings()``.
        rng: the source of all randomness. By default, `gen_algo`'s seed, or else torch's global generator.
        device: where the default generator runs. The reward goes where the generator is.
        scales: what fixes the networks' input scales, if not `demonstrations`.
        demo_batch_size: overrides the setting of this name.
        n_disc_updates_per_round: the same.
        gen_replay_buffer_capacity: the same.
        demo_minibatch_size: gradients are accumulated over parts of this size. It must divide the batch size.
        gen_train_timesteps: environment steps in a round. By default one rollout, or 128 steps of SAC.
        disc_opt_cls: the discriminator's optimiser. By default Adam, at ``settings.disc_learning_rate``.
        disc_opt_kwargs: that optimiser's arguments.
        custom_logger: gets imitation's keys. By default nothing is printed or written.
        init_tensorboard: write TensorBoard logs to `log_dir`.
        log_dir: see `init_tensorboard`.
        init_tensorboard_graph: has no effect, as in imitation.
        allow_variable_horizon: has no effect, since the absorbing state gives all episodes one length.
        debug_use_ground_truth: must be false.

    Raises:
        InputError: if the demonstrations, the generator or the reward net do not fit the environment, or the generator
            has an option that cannot be honoured.

    Example:
        >>> make_env = lambda: gym.make("mtirl/TwoFlagCarFixed-v0", task="left")
        >>> airl = FastAIRL(demonstrations=demonstrate(make_env(), 10, seed=0), venv=make_env)
        >>> airl.train(8192)
        >>> action, _ = airl.policy.predict(make_env().reset()[0], deterministic=True)
    """

    discriminator: AbsorbingRewardNet
    gen_algo: Any

    def __init__(
        self,
        *,
        demonstrations: AnyEpisodes,
        venv: VecEnv | EnvFactory,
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
        self._recorder, self._anneal, self._surplus = Recorder(venv), settings.anneal, 0
        self._replay: Steps | None = None
        self.set_demonstrations(demonstrations)
        scales = scales or Scales.of(venv.observation_space, venv.action_space, self.episodes)
        with self._seeded():
            algo: Any = gen_algo or generators.default_generator(venv, settings, scales, device)
            check_parts(venv, algo, reward_net)
            self._discount = check_number("The generator's gamma", algo.gamma, 0, 0.99999)
            reward_net = reward_net or ShapedMlpRewardNet(scales, settings, self._discount)
            self.discriminator = AbsorbingRewardNet(reward_net, Ending(scales, settings)).to(algo.device)
        self._on_policy = isinstance(algo, OnPolicyAlgorithm)
        adam = {} if disc_opt_cls else {"lr": settings.disc_learning_rate, "fused": True}
        super().__init__(
            demonstrations=None,  # type: ignore[arg-type]
            demo_batch_size=settings.demo_batch_size,
            demo_minibatch_size=demo_minibatch_size,
            n_disc_updates_per_round=settings.n_disc_updates_per_round,
            venv=venv,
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
        self.allow_variable_horizon = True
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
        self.episodes = check_demonstrations(demonstrations, self.venv.observation_space, self.venv.action_space)
        self._fit_horizon()

    def _fit_horizon(self) -> None:
        self._time_limit = self._recorder.time_limit
        longest = max(map(len, self.episodes))
        padded = max(len(episode) * (_PADDING if episode.terminal else 1) for episode in self.episodes)
        self.horizon = self.settings.horizon or int(min(padded, max(self._time_limit, longest)))
        self.expert = ReplayBuffer(Steps.of(self.episodes, self._time_limit), self.horizon)
        self._set_replay(self._replay)

    def _set_replay(self, steps: Steps | None) -> None:
        self._replay = steps
        self.negatives = None if steps is None else ReplayBuffer(steps, self.horizon)

    @property
    def reward_train(self) -> RewardNet:
        """The generator's reward: `reward_test` inside the reward net's wrappers, its shaping among them."""
        return with_absorbing_state(self._reward_net, self.discriminator.ending)

    @property
    def reward_test(self) -> AbsorbingRewardNet:
        """The learned reward without shaping. A step with `done` true also pays for the state that it ends in."""
        return AbsorbingRewardNet(super().reward_test, self.discriminator.ending)

    def _begin(self) -> None:
        self._recorder.stale = True

    def train_gen(self, total_timesteps: int | None = None, learn_kwargs: Mapping[str, Any] | None = None) -> None:
        """Run the generator's `learn` on the learned reward, and keep its steps for the discriminator.

        Args:
            total_timesteps: by default, one round's.
            learn_kwargs: more arguments for `learn`. A ``callback`` runs beside `gen_callback`.
        """
        algo, recorder, options = self.gen_algo, self._recorder, dict(learn_kwargs or {})
        callbacks = [algo._init_callback(one) for one in (self.gen_callback, options.pop("callback", None))]
        # SAC stops only where its train_freq lets it, and what it takes too much comes off the next round.
        target = algo.num_timesteps + self._whole_rollouts(total_timesteps or self.gen_train_timesteps) - self._surplus
        scaled = preconditioned(input_layers(self.policy), self.discriminator.ending.mlp.state_scale)
        with self._seeded(), scaled, recorder.recording(self.horizon, self.rng):
            if algo.num_timesteps == 0 and not self.generator_frozen:
                self._warm_start()
            if not self._on_policy:
                generators.relabel(algo, self.reward_train, self.rng)
            algo._last_obs = recorder.obs
            learner: Any = BatchedLearner(algo, recorder, self._label_rollout) if self._on_policy else algo
            with self.logger.accumulate_means("gen"), generators.scheduled(algo, 0), generators.fused(algo):
                learner.learn(target - algo.num_timesteps, callbacks, reset_num_timesteps=False, **options)
            algo._last_obs, algo._last_episode_starts = recorder.obs, np.zeros(algo.n_envs, dtype=bool)
            self._store_steps()
        self._surplus = max(algo.num_timesteps - target, 0)
        self._global_step += 1

    def _warm_start(self) -> None:
        # An actor-critic's biases start at zero, and any training moves them.
        if self._on_policy and not self.gen_algo.policy.action_net.bias.any():
            fold_scale(input_layers(self.policy), self.discriminator.ending.mlp.state_scale)
        policies.clone(self.policy, self.expert, self.settings.cloning_updates, self.rng)

    def _label_rollout(self) -> tuple[Steps, np.ndarray, np.ndarray]:
        """The logit f − log π. Its second term is centred, so that entropy is no reason to put off ending."""
        steps, last = self._store_steps()
        rewards, surprise = self.reward_train.predict_processed(*steps[:4]), -self._log_policy(steps).numpy(force=True)
        self._paying.count(rewards, last)
        return steps, last, self.settings.reward_scale * (rewards + surprise - surprise.mean())

    def _store_steps(self) -> Any:
        """Move the recorded steps, if there are any, into the replay, and return them as `Recorder.pop_steps` does."""
        if recorded := self._recorder.pop_steps():
            steps = recorded[0]
            kept = steps if self._replay is None else Steps.join([self._replay, steps])
            self._set_replay(kept.take(slice(-max(self.settings.gen_replay_buffer_capacity, len(steps.age)), None)))
            if self._recorder.time_limit != self._time_limit:
                self._fit_horizon()
            if steps.terminated.any():
                self.discriminator.ending.steps.fill_(self._discount / (1 - self._discount))
            self._set_baseline()
        return recorded

    def _set_baseline(self) -> None:
        """Make resting worth nothing where demonstrations end or, if they never do, where the generator has."""
        ending = self.discriminator.ending
        finals = self.expert.endings if self.expert.absorbed or not self.negatives else self.negatives.endings
        if ending.steps and len(finals):
            ending.baseline.fill_(self.discriminator.mean_resting(finals[-256:]))

    def _get_log_policy_act_prob(self, obs_th: th.Tensor, acts_th: th.Tensor) -> th.Tensor:
        return policies.log_probability(self.policy, obs_th, acts_th).clamp(min=_LOWEST_LOG_PROBABILITY)

    @th.no_grad()
    def _log_policy(self, steps: Steps) -> th.Tensor:
        return self._get_log_policy_act_prob(*(th.as_tensor(field, device=self.gen_algo.device) for field in steps[:2]))

    def train_disc(
        self, *, expert_samples: Mapping[str, Any] | None = None, gen_samples: Mapping[str, Any] | None = None
    ) -> Mapping[str, float]:
        """Make one discriminator update.

        Args:
            expert_samples: `demo_batch_size` rows of ``obs``, ``acts``, ``next_obs`` and ``dones``, to use in place of
                a draw from the demonstrations. They get no absorbing state.
            gen_samples: the same, in place of a draw from the generator's replay.

        Returns:
            imitation's statistics of the last minibatch. ``disc_loss`` is the cross-entropy, without any penalty.
        """
        if gen_samples is None and self.negatives is None:
            raise RuntimeError("No generator samples for training. Call train_gen() first.")
        size, batch = self.demo_minibatch_size, self.demo_batch_size
        n_expert, n_gen = (len(given["obs"]) if given else batch for given in (expert_samples, gen_samples))
        if (n_expert, n_gen) != (batch, batch):
            raise InputError(f"Each side needs demo_batch_size={batch} samples, not {n_expert=} and {n_gen=}.")
        self._disc_opt.zero_grad()
        for start in range(0, batch, size):
            rows = slice(start, start + size)
            expert = Minibatch.given(expert_samples, rows) if expert_samples else self.expert.draw(size, self.rng)
            generator = [Minibatch.given(gen_samples, rows)] if gen_samples else self._draw_generator(size)
            loss = self._discriminator_loss(expert, generator)
            (loss.total * (size / batch)).backward()
        self._disc_opt.step()
        self._disc_step += 1
        if self._disc_step % self.n_disc_updates_per_round == 0:
            self._set_baseline()
        stats = compute_train_stats(*loss[1:])
        with self.logger.accumulate_means("disc"):
            for name, value in {"global_step": self._global_step, **stats}.items():
                self.logger.record(name, value)
            self.logger.dump(self._disc_step)
        if self._init_tensorboard and self._global_step % 20 == 0:
            self._summary_writer.add_histogram("disc_logits", loss.logits)
        return stats

    def _discriminator_loss(self, expert: Minibatch, generator: list[Minibatch]) -> DiscriminatorLoss:
        # One-hot observations have no neighbours to be smooth across.
        penalty = self.settings.gradient_penalty if isinstance(self.venv.observation_space, spaces.Box) else 0
        net, logits = self.discriminator, self.logits_expert_is_high
        return discriminator_loss(net, logits, self._log_policy, expert, generator, penalty)

    def _draw_generator(self, size: int) -> list[Minibatch]:
        replays = self._negative_replays()
        parts = [replay.draw(size, self.rng, 1 / len(replays)) for replay in replays]
        if self.expert.absorbed and self.settings.stopping_weight:
            # A good generator never reaches a wrong ending, so nothing else would keep its reward low.
            parts.append(parts[0].stopped(1 + size // 4, self.settings.stopping_weight))
        return parts

    def _negative_replays(self) -> list[Any]:
        return [self.negatives]

    def state_dict(self) -> dict[str, Any]:
        """Everything that training changes, as arrays and plain values. They are not copies."""
        own = {"replay": self._replay, "collector": self._recorder.state_dict(), "surplus": self._surplus}
        return super().state_dict() | own

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take over a `state_dict`, which the caller must not use again."""
        migration.restore_extractor(self.gen_algo, state["generator"]["modules"]["policy"])
        super().load_state_dict(state)
        self._recorder.load_state_dict(state["collector"])
        self._replay, self._surplus = state["replay"] and Steps(*state["replay"]), state.get("surplus", 0)
        self._fit_horizon()
        if self._replay and not (self._on_policy or "generator_replay" in state):
            migration.refill_replay(self.gen_algo, self._replay)
            generators.relabel(self.gen_algo, self.reward_train, self.rng, len(self._replay.age))

    def _blueprint(self) -> dict[str, Any]:
        return saving.blueprint(self.policy, self.reward_test, self.settings)
