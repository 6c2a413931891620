"""The policies' half of `FastAIRL`: who acts in each round, and how the generator and the explorer are trained."""

import math
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from mtirl_algos.trainers.airl import generators, policies
from mtirl_algos.trainers.airl.buffers import Steps
from mtirl_algos.trainers.airl.explorer import Explorer
from mtirl_algos.trainers.airl.on_policy import BatchedLearner
from mtirl_algos.trainers.airl.preconditioning import fold_scale, input_layers, preconditioned
from mtirl_algos.trainers.airl.ranking import RewardCheck, check_ranking
from mtirl_algos.trainers.airl.reward_nets import (
    Mlp,
    trusting_done,
)
from mtirl_algos.trainers.airl.reward_training import RewardTraining
from mtirl_algos.trainers.airl.rollouts import Recorder, RewardWrapper

_WARM_UP = 8192  # a new generator's steps before the explorer's first
_CLONING_RATE, _ANCHORING_RATE, _ANCHOR_EVERY = 3e-3, 1e-3, 4096
_SAFE_SHARE = 0.5


class PolicyTraining(RewardTraining):
    """Takes each round's environment steps, and hands them to the discriminator's `samples`."""

    explorer: Explorer
    _recorder: Recorder
    _paying: RewardWrapper
    _on_policy: bool
    _own_scales: bool  # whether the input scales may be widened, which those that tasks share may not
    _exploring: bool  # whether the episodes under way are the explorer's
    _surplus: int  # steps that an off-policy generator has taken ahead of its rounds
    _last_anchoring = 8  # a long `train` call ends with this many times the usual updates

    @property
    def num_timesteps(self) -> int:
        """The environment steps so far, the generator's and the explorer's together."""
        return self.gen_algo.num_timesteps + self.explorer.timesteps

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
