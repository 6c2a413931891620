"""AIRL's discriminator loss, with an absorbing state and a gradient penalty."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch as th
from imitation.algorithms.adversarial.common import compute_train_stats
from scipy.special import expit

from mtirl_algos.trainers.airl.actors import Actor
from mtirl_algos.trainers.airl.experience import Draw, Steps
from mtirl_algos.trainers.airl.scorers import Scorer, StepLogits

# Demonstrated actions can be all but impossible under the generator, and would then teach the reward nothing.
_LOWEST_LOG_PROBABILITY = -5.0


class Verdicts(NamedTuple):
    """A discriminator's loss on a batch, and for each row its logit and whether it is the expert's."""

    loss: float
    logits: np.ndarray
    is_expert: np.ndarray


class Statistics(Mapping[str, float]):
    """imitation's statistics of an update. They take a tenth of its time, so they wait until they are read."""

    def __init__(self, verdicts: Verdicts) -> None:
        self._verdicts = verdicts

    @cached_property
    def _values(self) -> Mapping[str, float]:
        loss, logits, is_expert = map(th.as_tensor, self._verdicts)
        return compute_train_stats(logits, is_expert, loss)

    def __getitem__(self, name: str) -> float:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(self._values)


def judge(
    scorer: Scorer,
    step_logits: StepLogits,
    actor: Actor,
    expert: Sequence[Draw],
    generator: Sequence[Draw],
    gradient_penalty: float,
    share: float = 1.0,
) -> Verdicts:
    """Add `share` times the gradient of this loss to the weights' gradients:

    L = −E_expert[log σ(d)] − E_generator[log σ(−d)] + λ (E_expert + E_generator)[‖∇_s d‖²].

    On a real step d = f(s, a, s') − log π(a | s) (Fu, Luo and Levine 2018), and at rest d = h(s). The slope is taken
    along scaled observations, moving s and s' together.
    """
    draws = [*expert, *generator]
    steps, endings = Steps.join([draw.steps for draw in draws]), np.concatenate([draw.endings for draw in draws])
    log_policy = floored(actor.log_probability(steps))
    logits, slopes, backward = scorer.score(step_logits, steps, endings, log_policy, gradient_penalty > 0)

    counts = [len(draw.steps.age) for draw in draws] + [len(draw.endings) for draw in draws]
    masses = [draw.weight * (1 - draw.absorbed) for draw in draws] + [draw.weight * draw.absorbed for draw in draws]
    weights = (masses / np.maximum(counts, 1)).astype(np.float32).repeat(counts)
    is_expert = np.array(2 * ([True] * len(expert) + [False] * len(generator))).repeat(counts)
    losses, derivatives = np.logaddexp(0, logits) - is_expert * logits, [expit(logits) - is_expert]
    if gradient_penalty:
        scaled = slopes * scorer.radius
        losses += gradient_penalty * (scaled * scaled).sum(0)
        derivatives.append(2 * gradient_penalty * scorer.radius * scaled)
    backward(*((share * weights * derivative).astype(np.float32, copy=False) for derivative in derivatives))
    return Verdicts(float(weights @ losses), logits, is_expert)


def floored(log_probability: np.ndarray) -> np.ndarray:
    """The log π(a | s) in the discriminator's logit."""
    return np.maximum(log_probability, _LOWEST_LOG_PROBABILITY)


def mean_reward(scorer: Scorer, draw: Draw) -> float:
    """The reward of an average step of `draw`, resting ones included."""
    with th.no_grad():
        moving = float(scorer.net.step(*scorer.net.preprocess(*draw.steps[:4])).mean())
    resting = float(scorer.resting(draw.endings).mean()) if draw.absorbed else 0
    return (1 - draw.absorbed) * moving + draw.absorbed * resting
