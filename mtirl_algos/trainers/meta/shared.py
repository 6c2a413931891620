"""Shared reward features, a head for each task, and a prior over heads."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch as th
from imitation.util.logger import HierarchicalLogger
from torch import nn

from mtirl_algos._runtime.atomic import PathLike
from mtirl_algos.data.episodes import AnyEpisodes
from mtirl_algos.trainers.airl.buffers import Minibatch, ReplayBuffer, Steps
from mtirl_algos.trainers.airl.discriminator import DiscriminatorLoss
from mtirl_algos.trainers.airl.environments import AnyEnv
from mtirl_algos.trainers.airl.policies import clone
from mtirl_algos.trainers.airl.reward_nets import Mlp
from mtirl_algos.trainers.airl.settings import AIRLSettings, PriorSettings, check_settings
from mtirl_algos.trainers.airl.trainer import FastAIRL
from mtirl_algos.trainers.meta.base import MetaAIRL
from mtirl_envs.errors import InputError

_SCORING_BATCH = 2048
_CLONE_BELOW, _SAME_TASK = 0.15, 0.8


def _flat(net: nn.Module, part: str) -> th.Tensor:
    """The weights of every ``"head"``, or of every ``"trunk"``, as one vector."""
    named = [weight for name, weight in net.named_parameters() if f".{part}." in name and ".going_on." not in name]
    return th.cat([weight.flatten() for weight in named] or [th.zeros(0)])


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

    others: Sequence[ReplayBuffer] = ()
    prior: HeadPenalty | None = None
    source: ReplayBuffer | None = None
    familiarity = 0.0

    def share_features(self, owner: FastAIRL) -> None:
        for mine, theirs in zip(self.discriminator.modules(), owner.discriminator.modules(), strict=True):
            if isinstance(mine, Mlp) and isinstance(theirs, Mlp):
                mine.trunk = theirs.trunk
        self.reset_discriminator_optimizer()

    def _draw_negatives(self, size: int) -> list[Minibatch]:
        other = self.others[int(self.rng.integers(len(self.others)))] if self.others else None
        return self.samples.draw_negatives(size, self.discriminator.ending, self.rng, other)

    def _clone(self, n_updates: int, rate: float) -> None:
        # A few demonstrations leave most situations out, and cloning them would undo what the source knows there.
        # So would any number that show the source's own task. Others are cloned together with what its policy did.
        shown = self.samples.expert.steps
        if self.prior and self.source:
            if self.prior.trust >= _CLONE_BELOW or self.familiarity >= _SAME_TASK:
                return
            shown = Steps.join([shown, self.source.sample(round(self.prior.trust**0.5 * len(shown.age)), self.rng)])
        clone(self.policy, shown, n_updates, rate, self.rng)

    def _discriminator_loss(self, expert: Minibatch, generator: list[Minibatch], mixed: bool) -> DiscriminatorLoss:
        loss = super()._discriminator_loss(expert, generator, mixed)
        # The loss is the mean of its two sides, and the prior weighs against their sum.
        return loss._replace(total=loss.total + self.prior.penalty(self.discriminator) / 2) if self.prior else loss


class SharedAIRL(MetaAIRL):
    """Learns one set of reward features from all source tasks, with a linear head and a generator for each.

    `adapt` finds the source whose reward best explains the new demonstrations, and starts from its head and its
    policy. A Gaussian prior holds the head there. Its weight is `worth` × familiarity / n, where n is the number of
    demonstrations, and familiarity is their likelihood ratio against the source's own, at most 1.

    Args:
        demonstrations: each source task's, by name, in any form that `FastAIRL` takes.
        envs: for each name, its environment, in any form that `FastAIRL` takes. All have the same spaces.
        prior: how far a new task may be from the nearest source.
        rng: the source of all randomness.
        settings: how each task is learned, in `train` and in `adapt`.
        device: where the networks run.
        log_dir: write TensorBoard logs here, and each task's in a folder of its own.
        custom_logger: gets each round's means over the tasks, under imitation's keys.

    Raises:
        InputError: if the tasks' names or spaces differ, or their demonstrations do not fit the spaces.

    Example:
        >>> envs = {task: partial(gym.make, "mtirl/TwoFlagCarFixed-v0", task=task) for task in ("left", "right")}
        >>> sources = {task: demonstrate(make_env(), 10, seed=0) for task, make_env in envs.items()}
        >>> meta = SharedAIRL(demonstrations=sources, envs=envs, rng=np.random.default_rng(0))
        >>> checks = meta.train(8192)
        >>> policy = meta.adapt(sources["left"][:1], envs["left"], 4096).policy
    """

    kind = "shared"
    _task_trainer = _TaskAIRL

    def __init__(
        self,
        *,
        demonstrations: Mapping[str, AnyEpisodes],
        envs: Mapping[str, AnyEnv],
        prior: PriorSettings | None = None,
        rng: np.random.Generator | None = None,
        settings: AIRLSettings | None = None,
        device: str | th.device = "cpu",
        log_dir: PathLike | None = None,
        custom_logger: HierarchicalLogger | None = None,
    ) -> None:
        self.prior: PriorSettings = check_settings("prior", prior, PriorSettings)
        super().__init__(demonstrations, envs, rng, settings, device, log_dir, custom_logger)
        first, *rest = self._tasks.values()
        for trainer in self._tasks.values():
            # A source's policy must serve other tasks too, and so must be trained beyond its own demonstrations.
            trainer.samples.whole_task = False
        for trainer in rest:
            trainer.share_features(first)

    @property
    def round_timesteps(self) -> int:
        """The environment steps in one round of every task."""
        return sum(trainer.round_timesteps for trainer in self._tasks.values())

    def run_round(self, number: int, n_rounds: int) -> None:
        trainers = list(self._tasks.values())
        for trainer in trainers:
            trainer.collect(number, n_rounds)
        for trainer in trainers:
            trainer.others = [other.samples.generated for other in trainers if other is not trainer]
        # Taking turns at every update keeps the features from drifting toward whichever task came last.
        with self._seeded():
            for trainer in self.settings.n_disc_updates_per_round * trainers:
                trainer.train_disc()
        self._record([trainer.dump_logs() for trainer in trainers])

    def _prepare(self, trainer: _TaskAIRL) -> None:
        sources = list(self._tasks.values())
        if any(source.samples.generated is None for source in sources):
            raise InputError("SharedAIRL has learned nothing to adapt from. Call train() or load() first.")
        target = trainer.samples.expert.draw(_SCORING_BATCH, trainer.rng)
        # A reward is a log density ratio up to a constant, so this is a log likelihood against the source's own.
        fits = [
            source.discriminator.mean_reward(target)
            - source.discriminator.mean_reward(source.samples.expert.draw(_SCORING_BATCH, trainer.rng))
            for source in sources
        ]
        nearest = sources[fits.index(max(fits))]
        trainer.familiarity = math.exp(min(0, max(fits)))
        trust = self.prior.worth * trainer.familiarity / len(trainer.episodes)
        trainer.discriminator.load_state_dict(nearest.discriminator.state_dict())
        trainer.policy.load_state_dict(nearest.policy.state_dict())
        trainer.prior = HeadPenalty(
            nearest.discriminator, [source.discriminator for source in sources], trust, self.prior
        )
        trainer.others = [source.samples.generated for source in sources]
        trainer.source = nearest.samples.generated
        trainer.explorer.inherit(nearest.explorer)
        trainer.samples.set_explored(trainer.explorer.history)
