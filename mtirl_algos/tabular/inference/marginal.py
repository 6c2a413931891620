"""The likelihood of a task whose weights are not known: its mean over the prior, by importance sampling."""

import numpy as np
from scipy import special

from mtirl_algos._runtime.threads import serial_blas
from mtirl_algos.tabular.inference.fit import modes_under
from mtirl_algos.tabular.inference.mode import Mode
from mtirl_algos.tabular.inference.prior import LowRankNormal
from mtirl_algos.tabular.inference.shared_draws import shared_posteriors
from mtirl_algos.tabular.objective import Objective
from mtirl_envs.arrays import FloatArray

# Draws are taken in lots, until they have taken this many policy entries.
_ENTRIES, _LEAST_LOTS, _MOST_LOTS = 30_000_000, 4, 256
# A lot's pairs of opposite draws: from the Laplace approximation, from a wider one, and from the prior.
_LOT = np.array([4, 3, 1])


@serial_blas()
def log_marginals(objective: Objective, prior: LowRankNormal) -> FloatArray:
    """Shape (K,): log ∫ exp(f_k(θ)) prior(θ) dθ."""
    if found := shared_posteriors(objective, prior):
        return found.log_marginals
    marginals, rng = np.empty(objective.n_tasks), np.random.default_rng(0)
    n_lots = int(np.clip(_ENTRIES // (2 * _LOT.sum() * objective.cost), _LEAST_LOTS, _MOST_LOTS))
    for group in modes_under(objective, prior, widen=False):
        ratios = np.concatenate([_log_ratios(group.mode, rng) for _ in range(n_lots)])
        marginals[group.tasks] = special.logsumexp(ratios, axis=0) - np.log(len(ratios))
    return marginals


def _log_ratios(mode: Mode, rng: np.random.Generator) -> FloatArray:
    """One lot's importance weights, (draws, K). The wider parts of the proposal keep them bounded."""
    whitening, prior, centre = mode.whitening, mode.hierarchy.prior, mode.own
    size, deviation = centre.shape[1], whitening.precision**-0.5
    widths, parts = (1, 1 + 1.5 / np.sqrt(size)), [rng.standard_normal((count, *centre.shape)) for count in _LOT]
    near, wide, anywhere = (np.concatenate([part, -part]) for part in parts)
    z = np.concatenate([centre + whitening.from_axes(np.concatenate([near, widths[1] * wide]) * deviation), anywhere])
    squares, log_prior = np.square(whitening.to_axes(z - centre) / deviation).sum(axis=-1), -np.vecdot(z, z) / 2
    densities = [-squares / width**2 / 2 - np.log(width * deviation).sum(axis=1) for width in widths]
    proposal = special.logsumexp([*densities, log_prior], axis=0, b=(_LOT / _LOT.sum())[:, None, None])
    return mode.hierarchy.objective.at_draws(prior.mean + prior.color(z))[0] + log_prior - proposal
