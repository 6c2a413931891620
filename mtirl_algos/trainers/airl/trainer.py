"""A fast and sound subclass of imitation's AIRL."""

import dataclasses
import math
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch as th
from imitation.algorithms.adversarial.airl import AIRL
from imitation.algorithms.adversarial.common import compute_train_stats
from imitation.rewards.reward_nets import RewardNet
from imitation.util.logger import HierarchicalLogger
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from mtirl_algos._runtime.atomic import PathLike
from mtirl_algos.data.episodes import AnyEpisodes
from mtirl_algos.trainers.airl import generators, identity, migration, policies, saving
from mtirl_algos.trainers.airl.adversarial import AdversarialRounds
from mtirl_algos.trainers.airl.buffers import Minibatch, Steps
from mtirl_algos.trainers.airl.checks import check_demonstrations, check_parts
from mtirl_algos.trainers.airl.discriminator import (
    DiscriminatorLoss,
    discriminator_loss,
    shaping_loss,
    termination_loss,
)
from mtirl_algos.trainers.airl.endings import price_endings
from mtirl_algos.trainers.airl.environments import AnyEnv, vectorize, with_array_space
from mtirl_algos.trainers.airl.explorer import Explorer
from mtirl_algos.trainers.airl.on_policy import BatchedLearner
from mtirl_algos.trainers.airl.preconditioning import fold_scale, input_layers, preconditioned
from mtirl_algos.trainers.airl.ranking import RewardCheck, check_ranking
from mtirl_algos.trainers.airl.reward_nets import (
    AbsorbingRewardNet,
    Ending,
    Mlp,
    ShapedMlpRewardNet,
    trusting_done,
    with_absorbing_state,
)
from mtirl_algos.trainers.airl.rollouts import Recorder, RewardWrapper
from mtirl_algos.trainers.airl.samples import Samples
from mtirl_algos.trainers.airl.scaling import Scales
from mtirl_algos.trainers.airl.settings import AIRLSettings, check_settings
from mtirl_algos.trainers.quiet import quiet_logger
from mtirl_envs.errors import InputError, check_number

_WARM_UP = 8192  # a new generator's steps before the explorer's first
_CLONING_RATE, _ANCHORING_RATE, _ANCHOR_EVERY = 3e-3, 1e-3, 4096
_SAFE_SHARE = 0.5
_FEW = 64  # rows of each part of a batch, for the small losses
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
        venv: a `VecEnv`, a Gymnasium vector environment, a function that returns a new environment, or one to copy.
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
        >>> check = airl.train(8192)
        >>> action, _ = airl.policy.predict(make_env().reset()[0], deterministic=True)
    """

    discriminator: AbsorbingRewardNet
    gen_algo: Any
    _last_anchoring = 8  # a long `train` call ends with this many times the usual updates
    _slope_limit: float | None = None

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

    @property
    def horizon(self) -> int:
        """The length to which episodes are cut or padded."""
        return self.samples.horizon

    @property
    def num_timesteps(self) -> int:
        """The environment steps so far, the generator's and the explorer's together."""
        return self.gen_algo.num_timesteps + self.explorer.timesteps

    @property
    def reward_train(self) -> RewardNet:
        """The generator's reward: `reward_test` inside the reward net's wrappers, its shaping among them."""
        return with_absorbing_state(self._reward_net, self.discriminator.ending)

    @property
    def reward_test(self) -> AbsorbingRewardNet:
        """The learned reward without shaping. A step with `done` true also pays for the state that it ends in."""
        return AbsorbingRewardNet(super().reward_test, self.discriminator.ending)

    def check_reward(self) -> RewardCheck:
        """Rank the demonstrations under `reward_test` against the explorer: random, early and as last trained.

        It takes no environment steps, and never sees the true reward.

        Returns:
            The verdict in `trusted`, and the figures in `table`. It prints as both.
        """
        return check_ranking(self.reward_test, self.samples.expert.steps, self.explorer.rivals, self.horizon)

    def _begin(self) -> None:
        self._recorder.stale = True
        self.explorer.retire()

    @property
    def _explorer_share(self) -> float:
        return 0 if self.generator_frozen else self.samples.explorer_share

    @property
    def _is_safe(self) -> bool:
        """Toward a goal with no hazards on the way, training mends a clone, so it gets more rounds and no anchor."""
        return self.samples.has_goal(self.discriminator.ending) and not self.samples.has_hazards

    def collect(self, number: int, n_rounds: int) -> None:
        """The generator starts a `train` call if it is new, and ends it. The explorer has the rounds in between."""
        share, progress = min(self._explorer_share, _SAFE_SHARE if self._is_safe else 1), number / n_rounds
        if self.gen_algo.num_timesteps >= _WARM_UP and number < (turns := int(share * n_rounds)):
            self.explorer.begin_round(turns - number, turns, self.round_timesteps, self.check_reward)
            self._run_explorer()
        else:
            span = self.settings.anneal * (1 - share if self.explorer.timesteps else 1)
            # So that the policy does not stop in mid-swing.
            self.run_generator(progress, min(1, (1 - progress) / span) if span else 1)
            if number + 1 == n_rounds:
                self._anchor(min(self._last_anchoring, n_rounds * self.round_timesteps / _ANCHOR_EVERY))
        self._find_rivals()

    def _run_explorer(self) -> None:
        explorer = self.explorer
        with self._seeded():
            while explorer.is_due:
                first, anew, self._exploring = not explorer.timesteps, not self._exploring, True
                steps = explorer.learn(trusting_done(self.reward_test), self.horizon, anew, self.rng)
                self.samples.set_explored(explorer.history)
                self._take_note(steps, first)
                if explorer.is_due:
                    self.run_discriminator()
        for name, value in explorer.logs().items():
            self.logger.record(f"mean/explorer/rollout/{name}", value)
        self._global_step += 1

    def _find_rivals(self) -> None:
        """Policies that outrank the demonstrations get a share of their own of this round's negatives."""
        if rivals := self.explorer.rivals:
            table = self.check_reward().table
            self.samples.set_ahead([rivals[name] for name in table.index[table["outranks"]]])
            for name in table.index:
                self.logger.record(f"mean/check/{name.replace(' ', '_')}", table["lead"][name])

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
        before, anew, self._exploring = algo.num_timesteps, self._exploring, False
        if anew:
            self._paying._cumulative_rew[:] = 0
        with self._seeded(), self._preconditioned(), recorder.recording(self.horizon, self.rng, anew):
            if before == 0 and not self.generator_frozen:
                self._warm_start()
            if not self._on_policy:
                generators.relabel(algo, self.reward_train, self.rng)
            algo._last_obs = policies.as_stored(algo.policy, recorder.obs)
            learner: Any = BatchedLearner(algo, recorder, self._label_rollout) if self._on_policy else algo
            with self.logger.accumulate_means("gen"), generators.scheduled(algo, 0), generators.fused(algo):
                learner.learn(target - algo.num_timesteps, callbacks, reset_num_timesteps=False, **options)
            algo._last_obs = policies.as_stored(algo.policy, recorder.obs)
            algo._last_episode_starts = np.zeros(algo.n_envs, dtype=bool)
            self._store_steps()
        if algo.num_timesteps // _ANCHOR_EVERY > before // _ANCHOR_EVERY:
            self._anchor()
        self._surplus = max(algo.num_timesteps - target, 0)
        self._global_step += 1

    def _preconditioned(self) -> AbstractContextManager[None]:
        return preconditioned(input_layers(self.policy), self.discriminator.ending.mlp.state_scale)

    def _warm_start(self) -> None:
        # An actor-critic's biases start at zero, and any training moves them.
        if self._on_policy and not self.gen_algo.policy.action_net.bias.any():
            fold_scale(input_layers(self.policy), self.discriminator.ending.mlp.state_scale)
        self._clone(self.settings.cloning_updates, _CLONING_RATE)

    def _anchor(self, times: float = 1) -> None:
        """Pull the policy back to the demonstrations, so that training changes it only where they say nothing."""
        n_updates = math.ceil(times * self.samples.coverage * self.settings.anchoring * self.settings.cloning_updates)
        if n_updates and not (self._is_safe or self.generator_frozen):
            with self._seeded(), self._preconditioned():
                self._clone(n_updates, _ANCHORING_RATE)

    def _clone(self, n_updates: int, rate: float) -> None:
        policies.clone(self.policy, self.samples.expert.steps, n_updates, rate, self.rng)

    def _label_rollout(self) -> tuple[Steps, np.ndarray, np.ndarray]:
        """The logit f − log π. Its second term is centred, so that entropy is no reason to put off ending."""
        steps, last = self._store_steps()
        rewards, surprise = self.reward_train.predict_processed(*steps[:4]), -self._log_policy(steps).numpy(force=True)
        self._paying.count(rewards, last)
        return steps, last, self.settings.reward_scale * (rewards + surprise - surprise.mean())

    def _store_steps(self) -> Any:
        """Move the recorded steps, if there are any, into the replay, and return them as `Recorder.pop_steps` does."""
        if recorded := self._recorder.pop_steps():
            first = self.samples.generated is None
            self.samples.add_generated(recorded[0])
            self._take_note(recorded[0], first)
        return recorded

    def _take_note(self, steps: Steps, first: bool) -> None:
        """Learn what new `steps` tell about the environment. A learner's `first` show how far states can stray."""
        if self._recorder.time_limit != self.samples.time_limit:
            self.samples.show(self.episodes, self._recorder.time_limit)
        if first and self._own_scales:
            for module in self.discriminator.modules():
                if isinstance(module, Mlp):
                    module.state_scale.widen(steps.next_obs)
        self._price_endings()

    def _price_endings(self) -> None:
        price_endings(self.reward_test, self.samples, self._discount, self.rng)

    def _get_log_policy_act_prob(self, obs_th: th.Tensor, acts_th: th.Tensor) -> th.Tensor:
        return policies.log_probability(self.policy, obs_th, acts_th).clamp(min=_LOWEST_LOG_PROBABILITY)

    @th.no_grad()
    def _log_policy(self, steps: Steps) -> th.Tensor:
        return self._get_log_policy_act_prob(
            policies.observe(self.policy, steps.obs), th.as_tensor(steps.acts, device=self.gen_algo.device)
        )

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
        if gen_samples is None and self.samples.generated is None:
            raise RuntimeError("No generator samples for training. Call train_gen() first.")
        size, batch = self.demo_minibatch_size, self.demo_batch_size
        n_expert, n_gen = (len(given["obs"]) if given else batch for given in (expert_samples, gen_samples))
        if (n_expert, n_gen) != (batch, batch):
            raise InputError(f"Each side needs demo_batch_size={batch} samples, not {n_expert=} and {n_gen=}.")
        self._disc_opt.zero_grad()
        for start in range(0, batch, size):
            rows = slice(start, start + size)
            expert = (
                Minibatch.given(expert_samples, rows)
                if expert_samples
                else self.samples.draw_expert(size, self.discriminator, self.rng)
            )
            generator = [Minibatch.given(gen_samples, rows)] if gen_samples else self._draw_negatives(size)
            loss = self._discriminator_loss(expert, generator, mixed=bool(self._explorer_share) and not gen_samples)
            (loss.total * (size / batch)).backward()
        self._disc_opt.step()
        self._disc_step += 1
        if self._disc_step % self.n_disc_updates_per_round == 0:
            self._price_endings()
        stats = compute_train_stats(*loss[1:])
        with self.logger.accumulate_means("disc"):
            for name, value in {"global_step": self._global_step, **stats}.items():
                self.logger.record(name, value)
            self.logger.dump(self._disc_step)
        if self._init_tensorboard and self._global_step % 20 == 0:
            self._summary_writer.add_histogram("disc_logits", loss.logits)
        return stats

    def _draw_negatives(self, size: int) -> list[Minibatch]:
        return self.samples.draw_negatives(size, self.discriminator.ending, self.rng)

    def _discriminator_loss(self, expert: Minibatch, generator: list[Minibatch], mixed: bool) -> DiscriminatorLoss:
        """With negatives that are `mixed` from many policies there is no one π, and the logit is f alone."""
        net, settings = self.discriminator, self.settings
        log_policy = (lambda steps: th.zeros(len(steps.age), device=net.device)) if mixed else self._log_policy
        loss = discriminator_loss(
            net, self.logits_expert_is_high, log_policy, expert, generator, settings.gradient_penalty, self._slope_limit
        )
        total, seen = loss.total, Steps.join([part.steps.take(slice(_FEW)) for part in (expert, *generator)])
        if mixed and settings.shaping_penalty:
            total = total + settings.shaping_penalty * shaping_loss(net, seen.next_obs)
        if net.ending.steps and len(endings := self.samples.draw_endings(_FEW, self.rng)):
            total = total + termination_loss(net, seen.obs, endings)
        return loss._replace(total=total)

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
