"""What a model keeps of its training data: how its episodes began, and how far their decisions hang together."""

import numpy as np

from mtirl_algos._runtime.threads import serial_blas
from mtirl_algos.data.demonstrations import Demonstrations
from mtirl_algos.model.problem import Problem, may_have_ended
from mtirl_algos.tabular import Fit
from mtirl_algos.tabular.behaviour import Starts
from mtirl_algos.tabular.inference.dependence import LEAST_DEGREES, Dependence
from mtirl_envs.arrays import IntArray

# Where all the longest episodes ended by themselves, a simulated one may be this many times as long.
_OVERRUN = 10
_LEAST_BLOCK, _UNITS_PER_TASK, _MOST_UNITS = 50, 20, 20_000


def find_starts(problem: Problem, data: Demonstrations, owner: IntArray) -> Starts:
    """`owner` has each episode's task or cluster. One that ended could have gone on, so it gets the most steps."""
    episodes = data.episodes
    first, ended, horizons = np.roll(episodes.last, 1), np.zeros(len(episodes), dtype=bool), np.empty(len(episodes))
    for features, numbers, own in problem.shown(data):
        ended[numbers[own.lengths > 0]] = may_have_ended(features.plain, own)
        horizons[numbers] = features.plain.horizon or np.inf
    step, length = episodes.step[first], episodes.step[episodes.last] - episodes.step[first] + 1
    tied = np.count_nonzero(length == length.max()) > 1 and episodes.goal is None
    cut = tied or not ended[length.argmax()]
    most = np.minimum(length.max() * (1 if cut else _OVERRUN), horizons - step).astype(np.int64)
    return Starts(owner, episodes.state[first], step, np.where(ended, most, length), episodes.goal)


@serial_blas()
def measure_dependence(problem: Problem, data: Demonstrations, fit: Fit, owner: IntArray, pooled: bool) -> Dependence:
    """Between whole tasks, if they share one reward and there are enough. Otherwise between episodes or blocks.

    Args:
        owner: for each episode, its row of the weights.
    """
    episodes, n_owners = data.episodes, len(fit.weights)
    if pooled and len(np.unique(episodes.task)) > LEAST_DEGREES:
        unit, owner = episodes.task, 0 * owner
    elif episodes.lengths.max() == 1:
        return Dependence.absent(fit.weights.shape)
    else:
        owner = 0 * owner if pooled else owner
        pieces = np.clip(episodes.lengths // _LEAST_BLOCK, 1, -(-_UNITS_PER_TASK // np.bincount(owner)[owner]))
        episodes, owner = episodes.cut(pieces), owner.repeat(pieces)
        # Very many episodes are merged, which loses nothing but degrees of freedom.
        most = max(_MOST_UNITS // n_owners, _UNITS_PER_TASK)
        many = np.bincount(episodes.task)[episodes.task] > most
        place = np.where(many, np.random.default_rng(0).integers(most, size=len(many)), episodes.places)
        unit = (episodes.task * n_owners + owner) * most + place
    if len(np.unique(unit)) - len(np.unique(owner)) < LEAST_DEGREES or fit.is_panel:
        return Dependence.unknown()
    _, first, unit = np.unique(unit, return_index=True, return_inverse=True)
    units, owners = problem.likelihoods(data.cut(episodes), unit), owner[first]
    gradients, sizes = units.gradients(fit.weights, owners), units.n_decisions
    return Dependence.measure(gradients[sizes > 0], sizes[sizes > 0], owners[sizes > 0], n_owners)
