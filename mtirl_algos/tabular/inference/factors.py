"""The low-rank part of a learned covariance: weights that vary together from task to task."""

from itertools import chain

import numpy as np
from scipy.sparse.linalg import svds

from mtirl_algos.tabular.inference.mode import Mode
from mtirl_algos.tabular.inference.prior import LowRankNormal
from mtirl_algos.tabular.inference.replicates import Scatter
from mtirl_envs.arrays import FloatArray

_MAX_RANK, _MIN_TASKS_PER_FACTOR = 8, 3
# A factor must exceed the strongest in this many samples from the prior, by this margin.
_DRAWS, _MARGIN = 8, 1.1


def turned_factors(prior: LowRankNormal, seen: FloatArray, expected: FloatArray) -> tuple[FloatArray, float]:
    """An EM step turns the factors and MacKay's step sets their lengths. Also returns roughly the evidence gained."""
    scores, expected_scores = seen @ prior.factors, expected @ prior.factors
    excess = seen.T @ scores - expected.T @ expected_scores
    moments = len(seen) * np.eye(prior.factors.shape[1]) + prior.factors.T @ excess
    turn = prior.variance[:, None] * excess @ np.linalg.inv(moments)
    ratio = np.square(scores).sum(axis=0) / (np.square(expected_scores).sum(axis=0) + 1e-9)
    return (prior.factors + turn) * np.sqrt(ratio), abs(float(np.vdot(turn, excess)))


def new_factors(mode: Mode, scatter: Scatter) -> FloatArray:
    """Directions along which the tasks differ clearly more than in any sample from the prior (parallel analysis)."""
    prior, z = mode.hierarchy.prior, mode.own
    n_tasks, size = z.shape
    room = min(_MAX_RANK, n_tasks // _MIN_TASKS_PER_FACTOR - 1, size - 1) - prior.factors.shape[1]
    if room <= 0:
        return np.empty((size, 0))
    # A factor may be spread thinly over all features, or lie in the few on which the tasks differ most.
    sizes = np.linalg.norm(z, axis=0)
    subsets = [np.argsort(-sizes)[:count] for count in sorted({min(count, size) for count in (4, 8, 16, size)})]
    rng, whitening = np.random.default_rng(0), mode.whitening
    draws = (whitening.from_axes(rng.standard_normal(z.shape) * np.sqrt(whitening.gain)) for _ in range(_DRAWS))
    chance = np.zeros(len(subsets))
    for sample in chain(prior.pull(scatter.replicates[:, -n_tasks:], -1), draws):
        # Samples are scaled to the same size per feature, so that only correlation counts.
        scaled = sample * sizes / (np.linalg.norm(sample, axis=0) + 1e-30)
        chance = np.maximum(chance, [_principal(scaled[:, kept], 1)[1][0] for kept in subsets])
    scores = np.empty((n_tasks, 0))
    for kept, level in zip(subsets, chance, strict=True):
        axes, lengths = _principal(z[:, kept], room)
        found = axes[:, lengths > _MARGIN * level]
        scores = found if found.size >= scores.size else scores
    return prior.color(z).T @ scores / np.sqrt(n_tasks)


def _principal(matrix: FloatArray, count: int) -> tuple[FloatArray, FloatArray]:
    """The first left singular vectors and values."""
    if min(matrix.shape) < 100 or not matrix.any():
        axes, lengths, _ = np.linalg.svd(matrix, full_matrices=False)
        return axes[:, :count], lengths[:count]
    axes, lengths, _ = svds(matrix, count, tol=1e-2, v0=np.ones(min(matrix.shape)))
    return axes[:, ::-1], lengths[::-1]
