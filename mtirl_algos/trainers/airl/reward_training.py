"""The reward's half of `FastAIRL`: its networks, and the discriminator's update."""

from collections.abc import Mapping
from typing import Any

import torch as th
from imitation.algorithms.adversarial.airl import AIRL
from imitation.algorithms.adversarial.common import compute_train_stats
from imitation.rewards.reward_nets import RewardNet

from mtirl_algos.trainers.airl import policies
from mtirl_algos.trainers.airl.adversarial import AdversarialRounds
from mtirl_algos.trainers.airl.buffers import Minibatch, Steps
from mtirl_algos.trainers.airl.discriminator import (
    DiscriminatorLoss,
    discriminator_loss,
    shaping_loss,
    termination_loss,
)
from mtirl_algos.trainers.airl.endings import price_endings
from mtirl_algos.trainers.airl.reward_nets import (
    AbsorbingRewardNet,
    with_absorbing_state,
)
from mtirl_algos.trainers.airl.samples import Samples
from mtirl_envs.errors import InputError

_FEW = 64  # rows of each part of a batch, for the small losses
# Demonstrated actions can be all but impossible under the generator, and would then teach the reward nothing.
_LOWEST_LOG_PROBABILITY = -5.0


class RewardTraining(AdversarialRounds, AIRL):
    """imitation's AIRL, with a discriminator that has an absorbing state and learns from `samples`."""

    discriminator: AbsorbingRewardNet
    gen_algo: Any
    samples: Samples
    _discount: float
    _slope_limit: float | None = None

    @property
    def horizon(self) -> int:
        """The length to which episodes are cut or padded."""
        return self.samples.horizon

    @property
    def reward_train(self) -> RewardNet:
        """The generator's reward: `reward_test` inside the reward net's wrappers, its shaping among them."""
        return with_absorbing_state(self._reward_net, self.discriminator.ending)

    @property
    def reward_test(self) -> AbsorbingRewardNet:
        """The learned reward without shaping, as an imitation `RewardNet`.

        ``predict(obs, acts, next_obs, dones)`` takes arrays with a row for each step, and gives a reward for each. A
        step whose `done` is true also pays for the state that it ends in.
        """
        return AbsorbingRewardNet(super().reward_test, self.discriminator.ending)

    @property
    def _explorer_share(self) -> float:
        return 0 if self.generator_frozen else self.samples.explorer_share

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
