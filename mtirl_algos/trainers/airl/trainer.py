"""A fast and sound subclass of imitation's AIRL."""

import dataclasses
import hashlib
import math
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from imitation.algorithms.adversarial.airl import AIRL
from imitation.rewards.reward_nets import RewardNet
from imitation.util import logger, networks
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from mtirl_algos.trainers.airl import generators, saving
from mtirl_algos.trainers.airl.actors import Actor
from mtirl_algos.trainers.airl.array_actor import actor_for
from mtirl_algos.trainers.airl.array_scorer import scorer_for
from mtirl_algos.trainers.airl.demonstrations import check_demonstrations
from mtirl_algos.trainers.airl.discriminator import Statistics, Verdicts, floored, judge
from mtirl_algos.trainers.airl.experience import Collector, Draw, Occupancy, Steps
from mtirl_algos.trainers.airl.reward_nets import AbsorbingRewardNet, Ending, Scales, default_reward_net
from mtirl_algos.trainers.airl.rounds import RoundTrainer, digest
from mtirl_algos.trainers.airl.scorers import Scorer
from mtirl_algos.trainers.airl.settings import MAX_ROWS, AIRLSettings, check_settings
from mtirl_algos.trainers.airl.vec_env import EnvFactory, vectorize
from mtirl_algos.trainers.quiet import quiet_logger
from mtirl_envs.errors import InputError, check_count, check_number

_PADDING = 3  # the default horizon, in lengths of a demonstration that terminates
_OFF_POLICY_ROUND = 128


class FastAIRL(RoundTrainer, AIRL):
    """Adversarial IRL (Fu, Luo and Levine 2018) that learns from few, short episodes of any length.

    It takes the arguments of imitation's `AIRL`, and needs only the first two. `policy` and `reward_test` work on the
    user's own environment, unwrapped. The environment's rewards are never read.

    Args:
        demonstrations: imitation's `Trajectory` or our `Episode`, one or several, or `Transitions` in their order.
        venv: a `VecEnv`, or a function that returns a Gymnasium environment.
        gen_algo: a PPO, A2C or SAC. By default, a PPO made from `settings`.
        reward_net: any `RewardNet`. By default, one made from `settings`.
        rng: the source of all randomness. By default, `gen_algo`'s seed.
        device: where the default generator runs. The reward goes where the generator is.
        scales: what fixes the default networks' input scales, if not `demonstrations`.
        **kwargs: imitation's other arguments. Those that are also in `settings` override it.
    """

    kind = saving.KIND
    _reward_net: AbsorbingRewardNet
    gen_algo: Any

    def __init__(
        self,
        *,
        demonstrations: Any,
        venv: VecEnv | EnvFactory,
        gen_algo: BaseAlgorithm | None = None,
        reward_net: RewardNet | None = None,
        settings: AIRLSettings | None = None,
        rng: np.random.Generator | None = None,
        device: str | th.device = "cpu",
        scales: Scales | None = None,
        **kwargs: Any,
    ) -> None:
        shared = ("demo_batch_size", "n_disc_updates_per_round", "gen_replay_buffer_capacity")
        overrides = {name: value for name in shared if (value := kwargs.pop(name, None)) is not None}
        self.settings = settings = dataclasses.replace(check_settings("settings", settings, AIRLSettings), **overrides)
        seed = getattr(gen_algo, "seed", None)
        self._seed(np.random.default_rng(seed) if rng is None and seed is not None else rng)
        if not isinstance(venv, VecEnv):
            venv = vectorize(venv, getattr(gen_algo, "n_envs", settings.n_envs))
        self.venv, self._collector = venv, Collector(venv)
        self._replay: Steps | None = None
        self._origin = ""
        self.set_demonstrations(demonstrations)
        scales = scales or Scales(venv.observation_space, venv.action_space, self.episodes)
        with self._seeded():
            gen_algo = gen_algo or generators.default_generator(venv, settings, device)
            _check_parts(venv, gen_algo, reward_net)
            generators.scale_inputs(gen_algo, scales)
            self._discount = check_number("The generator's gamma", vars(gen_algo)["gamma"], 0, 0.99999)
            step = reward_net or default_reward_net(scales, settings, self._discount)
            super().__init__(
                demonstrations=None,  # type: ignore[arg-type]
                demo_batch_size=settings.demo_batch_size,
                n_disc_updates_per_round=settings.n_disc_updates_per_round,
                venv=venv,
                gen_algo=gen_algo,
                reward_net=AbsorbingRewardNet(step, Ending(scales, settings)),
                # The parent's replay stays empty.
                gen_replay_buffer_capacity=1,
                **_parent_arguments(kwargs, settings, gen_algo),
            )
        self._schedule = gen_algo.lr_schedule

    def set_demonstrations(self, demonstrations: Any) -> None:
        self.episodes = check_demonstrations(demonstrations, self.venv.observation_space, self.venv.action_space)
        self._fit_horizon()

    def _fit_horizon(self) -> None:
        self._time_limit = self._collector.time_limit
        longest = max(map(len, self.episodes))
        padded = max(len(episode) * (_PADDING if episode.terminal else 1) for episode in self.episodes)
        self.horizon = self.settings.horizon or int(min(padded, max(self._time_limit, longest)))
        self.expert = Occupancy(Steps.of(self.episodes, self._time_limit), self.horizon)
        self._set_replay(self._replay)

    def _set_replay(self, steps: Steps | None) -> None:
        self._replay = steps
        self.negatives = None if steps is None else Occupancy(steps, self.horizon)

    @property
    def reward_train(self) -> AbsorbingRewardNet:
        return self._reward_net

    @property
    def reward_test(self) -> AbsorbingRewardNet:
        """The learned reward without shaping. A step with `done` true also pays for the state that it ends in."""
        return self._reward_net.unshaped()

    def logits_expert_is_high(
        self,
        state: th.Tensor,
        action: th.Tensor,
        next_state: th.Tensor,
        done: th.Tensor,
        log_policy_act_prob: th.Tensor | None = None,
    ) -> th.Tensor:
        """f(s, a, s') − log π(a | s), for real steps. The rest that follows a termination is judged apart."""
        if log_policy_act_prob is None:
            raise TypeError("AIRL's discriminator needs log_policy_act_prob.")
        return self._reward_net.step(state, action, next_state, done) - log_policy_act_prob

    @cached_property
    def actor(self) -> Actor:
        return actor_for(self.gen_algo)

    @cached_property
    def scorer(self) -> Scorer:
        overridden = type(self).logits_expert_is_high is not FastAIRL.logits_expert_is_high
        return Scorer(self._reward_net) if overridden else scorer_for(self._reward_net)

    def _inspect_networks(self) -> None:
        """Choose `actor` and `scorer` anew, since a network's owner may have changed it since the last round."""
        vars(self).pop("actor", None)
        vars(self).pop("scorer", None)

    @property
    def round_timesteps(self) -> int:
        return self._whole_rollouts(self.gen_train_timesteps)

    def _whole_rollouts(self, timesteps: int) -> int:
        rollout = self.venv.num_envs * (self.gen_algo.n_steps if isinstance(self.gen_algo, OnPolicyAlgorithm) else 1)
        return rollout * math.ceil(check_count("The number of steps in a round", timesteps, 1, MAX_ROWS) / rollout)

    def _begin(self) -> None:
        self._collector.restart()

    def run_round(self, progress: float, train_generator: bool = True) -> None:
        if train_generator:
            self.run_generator(progress)
        else:
            self._inspect_networks()
            with self._seeded():
                self._collect(generators.OnPolicyRound(self.actor, self.rng).act, self.gen_algo.n_steps)
        with self._seeded(), networks.training(self._reward_net):
            for _ in range(self.n_disc_updates_per_round):
                self.train_disc()
        self.logger.dump(self.gen_algo.num_timesteps)

    def run_generator(self, progress: float) -> None:
        """`train_gen` at an annealed learning rate, so that the policy does not stop in mid-swing."""
        factor = min(1, (1 - progress) / self.settings.anneal) if self.settings.anneal else 1
        self.gen_algo._current_progress_remaining = 1 - progress
        self.gen_algo.lr_schedule = lambda remaining: factor * self._schedule(remaining)
        try:
            self.train_gen()
        finally:
            self.gen_algo.lr_schedule = self._schedule

    def train_gen(self, total_timesteps: int | None = None, learn_kwargs: Mapping | None = None) -> None:
        """Collect `total_timesteps` steps, by default one round's, and update the generator on the learned reward."""
        if learn_kwargs:
            raise InputError("FastAIRL does not call the generator's learn(). Pass a callback to train().")
        algo, n_envs = self.gen_algo, self.venv.num_envs
        n_steps = self._whole_rollouts(total_timesteps or self.gen_train_timesteps) // n_envs
        self._inspect_networks()
        with self._seeded():
            if self._global_step == 0:
                self._warm_start()
            if isinstance(algo, OnPolicyAlgorithm):
                for _ in range(n_steps // algo.n_steps):
                    on_policy = generators.OnPolicyRound(self.actor, self.rng)
                    steps, last = self._collect(on_policy.act, algo.n_steps)
                    on_policy.update(steps, last, self._on_policy_rewards)
            else:
                off_policy = generators.OffPolicyRound(algo)
                self._collect(off_policy.act, n_steps)
                replay: Any = self._replay
                off_policy.update(replay, self.scorer.rewards(replay))
        self._global_step += 1

    def _on_policy_rewards(self, steps: Steps, log_probability: np.ndarray) -> np.ndarray:
        """The logit f − log π. Its second term is centred, so that entropy is no reason to put off ending."""
        surprise = -floored(log_probability)
        return self.settings.reward_scale * (self.scorer.rewards(steps) + surprise - surprise.mean())

    def _warm_start(self) -> None:
        if self.gen_algo.num_timesteps == 0:
            self.actor.clone(self.expert, self.settings.cloning_updates, self.rng)

    def _collect(self, act: Callable[[np.ndarray], np.ndarray], n_steps: int) -> tuple[Steps, np.ndarray]:
        with th.no_grad():
            steps, last = self._collector.collect(act, n_steps, self.horizon, self.rng)
        self.gen_algo.num_timesteps += len(last)
        kept = steps if self._replay is None else Steps.join([self._replay, steps])
        self._set_replay(kept.take(slice(-max(self.settings.gen_replay_buffer_capacity, len(last)), None)))
        if self._collector.time_limit != self._time_limit:
            self._fit_horizon()
        if steps.terminated.any():
            self._reward_net.ending.steps.fill_(self._discount / (1 - self._discount))
        self.set_baseline()
        return steps, last

    def set_baseline(self) -> None:
        """Make resting worth nothing where demonstrations end or, if they never do, where the generator has."""
        ending = self._reward_net.ending
        finals = self.expert.endings if self.expert.absorbed or not self.negatives else self.negatives.endings
        if ending.steps and len(finals):
            ending.baseline.fill_(float(self.scorer.resting(finals[-256:]).mean()))

    def train_disc(
        self, *, expert_samples: Mapping | None = None, gen_samples: Mapping | None = None
    ) -> Mapping[str, float]:
        """Make one discriminator update, and return imitation's statistics. Given samples are not padded."""
        self._disc_opt.zero_grad()
        n_parts = self.demo_batch_size // self.demo_minibatch_size
        for _ in range(n_parts):
            verdicts = self.judge(expert_samples, gen_samples, 1 / n_parts)
        self._disc_opt.step()
        self._disc_step += 1
        self.set_baseline()
        stats = Statistics(verdicts)
        if self.logger.default_logger.output_formats:
            for name, value in stats.items():
                self.logger.record_mean(f"disc/{name}", value)
        return stats

    def judge(self, expert_samples: Mapping | None, gen_samples: Mapping | None, share: float) -> Verdicts:
        """The discriminator's loss on a fresh batch. `share` times its gradient is added to the weights'."""
        size = self.demo_minibatch_size
        expert = [self.expert.draw(size, self.rng) if expert_samples is None else _as_draw(expert_samples)]
        generator = self._draw_negatives(size) if gen_samples is None else [_as_draw(gen_samples)]
        if gen_samples is None and self.expert.absorbed and self.settings.stopping_weight:
            # A good generator never reaches a wrong ending, so nothing else would keep its reward low.
            generator.append(generator[0].stopped(1 + size // 4, self.settings.stopping_weight))
        # One-hot observations have no neighbours to be smooth across.
        penalty = self.settings.gradient_penalty if isinstance(self.venv.observation_space, spaces.Box) else 0
        return judge(self.scorer, self.logits_expert_is_high, self.actor, expert, generator, penalty, share)

    def _draw_negatives(self, size: int, weight: float = 1.0) -> list[Draw]:
        if self.negatives is None:
            raise RuntimeError("The generator has taken no steps yet. Call train_gen() first.")
        return [self.negatives.draw(size, self.rng, weight)]

    def reset_discriminator_optimizer(self) -> None:
        self._disc_opt.state.clear()

    def state_dict(self) -> dict[str, Any]:
        return {
            "generator": generators.generator_state(self.gen_algo),
            "reward": self._reward_net.state_dict(),
            "optimizer": self._disc_opt.state_dict(),
            "replay": self._replay,
            "collector": self._collector.state_dict(),
            "rng": self.rng.bit_generator.state,
            "counts": [self._global_step, self._disc_step],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        generators.load_generator_state(self.gen_algo, state["generator"])
        self._reward_net.load_state_dict(state["reward"])
        self._disc_opt.load_state_dict(state["optimizer"])
        self._collector.load_state_dict(state["collector"])
        self._replay = None if state["replay"] is None else Steps(*state["replay"])
        self.rng.bit_generator.state = state["rng"]
        self._global_step, self._disc_step = state["counts"]
        self._inspect_networks()
        self._fit_horizon()

    def _identity(self) -> list[Any]:
        return [self.settings, self.round_timesteps, type(self.gen_algo).__name__, digest(self.episodes), self._origin]

    def mark_origin(self) -> None:
        """Tie checkpoints to the present reward, so that an adaptation from another meta-learner is not resumed."""
        weights = (weight.numpy(force=True).tobytes() for weight in self._reward_net.parameters())
        self._origin = hashlib.sha256(b"".join(weights)).hexdigest()

    def _blueprint(self) -> dict[str, Any]:
        return saving.blueprint(self.policy, self._reward_net, self.settings)


def _check_parts(venv: VecEnv, gen_algo: Any, reward_net: Any) -> None:
    for name, part, kind in [("gen_algo", gen_algo, BaseAlgorithm), ("reward_net", reward_net, RewardNet)]:
        if part is None:
            continue
        if not isinstance(part, kind):
            raise InputError(f"{name} must be a {kind.__name__}, not {part!r}.")
        if (part.observation_space, part.action_space) != (venv.observation_space, venv.action_space):
            raise InputError(
                f"{name} has the spaces {part.observation_space} and {part.action_space}, but the environment has "
                f"{venv.observation_space} and {venv.action_space}. Images must have their channels first."
            )
    if getattr(unwrap_vec_normalize(venv), "norm_obs", False):
        raise InputError("VecNormalize would set the generator's observations apart from the demonstrations'. Drop it.")
    if gen_algo.n_envs != venv.num_envs:
        raise InputError(f"gen_algo was made for {gen_algo.n_envs} environments, but venv has {venv.num_envs}.")


def _parent_arguments(given: dict[str, Any], settings: AIRLSettings, gen_algo: BaseAlgorithm) -> dict[str, Any]:
    """imitation's arguments, with defaults that are quiet and write no folders."""
    if given.get("debug_use_ground_truth"):
        raise InputError("FastAIRL never reads the true reward. To train on that, call the generator's own learn().")
    # The absorbing state gives every episode one length, so there is nothing to allow or to warn about.
    arguments = {name: value for name, value in given.items() if value is not None and name != "allow_variable_horizon"}
    if "disc_opt_cls" not in arguments:
        defaults = {"lr": settings.disc_learning_rate, "fused": True}
        arguments["disc_opt_kwargs"] = defaults | dict(arguments.get("disc_opt_kwargs", {}))
    if not isinstance(gen_algo, OnPolicyAlgorithm):
        arguments.setdefault("gen_train_timesteps", _OFF_POLICY_ROUND)
    if arguments.pop("init_tensorboard", False) and "custom_logger" not in arguments:
        arguments["custom_logger"] = logger.configure(arguments.get("log_dir", "output"), ["tensorboard"])
    arguments.setdefault("custom_logger", quiet_logger())
    return arguments


def _as_draw(samples: Mapping) -> Draw:
    fields = (samples[name] for name in ("obs", "acts", "next_obs", "dones"))
    obs, acts, next_obs, dones = (th.as_tensor(field).numpy(force=True) for field in fields)
    return Draw(Steps(obs, acts, next_obs, dones.astype(bool), np.ones(len(obs), dtype=np.int64)), obs[:0], 0.0)
