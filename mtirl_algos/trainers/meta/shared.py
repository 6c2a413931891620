"""Shared reward features, a head for each task, and a prior over heads."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch as th
from torch import nn

from mtirl_algos.trainers.airl.discriminator import Verdicts, mean_reward
from mtirl_algos.trainers.airl.experience import Draw, Occupancy
from mtirl_algos.trainers.airl.reward_nets import Mlp
from mtirl_algos.trainers.airl.settings import PriorSettings, check_settings
from mtirl_algos.trainers.airl.trainer import FastAIRL
from mtirl_algos.trainers.meta.base import MetaAIRL
from mtirl_envs.errors import InputError

_SCORING_BATCH = 2048
_CLONE_BELOW = 0.15


def _flat(net: nn.Module, part: str) -> th.Tensor:
    """The weights of every ``"head"``, or of every ``"trunk"``, as one vector."""
    return th.cat([weight.flatten() for name, weight in net.named_parameters() if f".{part}." in name] or [th.zeros(0)])


class HeadPenalty:
    """A Gaussian around one source task's weights: one component of a mixture that has one for each source.

    A head moves easily in the directions in which the sources' heads differ, and hardly in any other. The shared
    features are held most firmly, and are the last to be freed.

    Args:
        trust: the prior's weight against the discriminator's loss, which is a mean over the demonstrations.
    """

    def __init__(self, center: nn.Module, sources: Sequence[nn.Module], trust: float, settings: PriorSettings) -> None:
        self.head, self.trunk = _flat(center, "head").detach(), _flat(center, "trunk").detach()
        self.trust = trust
        offsets = th.stack([_flat(source, "head").detach() - self.head for source in sources])
        covariance = settings.task_spread**2 * offsets.T @ offsets / len(sources)
        covariance.diagonal().add_(settings.head_spread**2)
        self.head_precision = trust * covariance.inverse()
        self.trunk_precision = trust**2 / settings.feature_spread**2

    def penalty(self, net: nn.Module) -> th.Tensor:
        """The negative log density of `net`'s weights, up to a constant."""
        head, trunk = _flat(net, "head") - self.head, _flat(net, "trunk") - self.trunk
        return (head @ self.head_precision @ head + self.trunk_precision * trunk @ trunk) / 2


class _TaskAIRL(FastAIRL):
    """One task among others, whose generators supply half of its negatives.

    Against its own generator alone, a reward goes flat once that generator is good. The other tasks keep showing it
    what this demonstrator could have done and did not.
    """

    others: Sequence[Occupancy] = ()
    prior: HeadPenalty | None = None

    def share_features(self, owner: FastAIRL) -> None:
        for mine, theirs in zip(self.reward_train.modules(), owner.reward_train.modules(), strict=True):
            if isinstance(mine, Mlp) and isinstance(theirs, Mlp):
                mine.trunk = theirs.trunk
        self._disc_opt = self._disc_opt_cls(self.reward_train.parameters(), **self._disc_opt_kwargs)

    def _draw_negatives(self, size: int, weight: float = 1.0) -> list[Draw]:
        if not self.others:
            return super()._draw_negatives(size, weight)
        other = self.others[int(self.rng.integers(len(self.others)))]
        return [*super()._draw_negatives(size, weight / 2), other.draw(size, self.rng, weight / 2)]

    def _warm_start(self) -> None:
        # A few demonstrations leave most situations out, and cloning them would undo what the source knows there.
        if self.prior is None or self.prior.trust < _CLONE_BELOW:
            super()._warm_start()

    def judge(self, expert_samples: Mapping | None, gen_samples: Mapping | None, share: float) -> Verdicts:
        verdicts = super().judge(expert_samples, gen_samples, share)
        if self.prior is None:
            return verdicts
        penalty = self.prior.penalty(self.reward_train)
        (share * penalty).backward()
        return verdicts._replace(loss=verdicts.loss + penalty.item())


class SharedAIRL(MetaAIRL):
    """Learns one set of reward features from all source tasks, with a linear head and a generator for each.

    `adapt` finds the source whose reward best explains the new demonstrations, and starts from its head and its
    policy. A prior holds them there as firmly as the demonstrations are few and familiar.

    Args:
        prior: how far a new task may be from the nearest source.
        **kwargs: those of `MetaAIRL`.
    """

    kind = "shared"
    _task_trainer = _TaskAIRL

    def __init__(self, *, prior: PriorSettings | None = None, **kwargs: Any) -> None:
        self.prior: PriorSettings = check_settings("prior", prior, PriorSettings)
        super().__init__(**kwargs)
        first, *rest = self.trainers.values()
        for trainer in rest:
            trainer.share_features(first)

    @property
    def round_timesteps(self) -> int:
        return sum(trainer.round_timesteps for trainer in self.trainers.values())

    def run_round(self, progress: float) -> None:
        trainers = list(self.trainers.values())
        for trainer in trainers:
            trainer.run_generator(progress)
        for trainer in trainers:
            trainer.others = [other.negatives for other in trainers if other is not trainer]
        # Taking turns at every update keeps the features from drifting toward whichever task came last.
        with self._seeded():
            for trainer in self.settings.n_disc_updates_per_round * trainers:
                trainer.train_disc()
        for trainer in trainers:
            trainer.logger.dump(trainer.gen_algo.num_timesteps)

    def _prepare(self, trainer: _TaskAIRL) -> None:
        sources = list(self.trainers.values())
        if any(source.negatives is None for source in sources):
            raise InputError("SharedAIRL has learned nothing to adapt from. Call train() or load() first.")
        target = trainer.expert.draw(_SCORING_BATCH, trainer.rng)
        # A reward is a log density ratio up to a constant, so this is a log likelihood against the source's own.
        fits = [
            mean_reward(source.scorer, target)
            - mean_reward(source.scorer, source.expert.draw(_SCORING_BATCH, trainer.rng))
            for source in sources
        ]
        nearest = sources[fits.index(max(fits))]
        trust = self.prior.worth * math.exp(min(0, max(fits))) / len(trainer.episodes)
        trainer.reward_train.load_state_dict(nearest.reward_train.state_dict())
        trainer.policy.load_state_dict(nearest.policy.state_dict())
        trainer.prior = HeadPenalty(
            nearest.reward_train, [source.reward_train for source in sources], trust, self.prior
        )
        trainer.others = [source.negatives for source in sources]
