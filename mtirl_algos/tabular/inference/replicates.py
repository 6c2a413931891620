"""How far the modes would scatter if the prior were right: the yardstick of empirical Bayes.

Under the Laplace approximation, data drawn from the model give a mode whose covariance is the prior's less the
posterior's. Small problems compute that exactly. Large ones simulate it, with products by the Fisher information and
conjugate gradients, in time and memory that grow linearly.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import linalg

from mtirl_algos.tabular.inference.mode import Mode
from mtirl_algos.tabular.inference.whitening import Whitening
from mtirl_envs.arrays import FloatArray

# Replicates are drawn until they hold this many weights, which keeps their noise well below the data's own.
_SIMULATED_WEIGHTS, _MAX_REPLICATES = 8000, 16


@dataclass(frozen=True, eq=False)
class Scatter:
    """Expected squares of a mode.

    Args:
        tasks: rows X, of shape (n, D), with XᵀX = E[Σ_k z_k z_kᵀ].
        mean: shape (D,): E[(μ − prior.mean)²], in units of the mean's own variance.
        replicates: shape (M, P + K, D): the simulated modes, if any, as points multiplied by L.
    """

    tasks: FloatArray
    mean: FloatArray
    replicates: FloatArray


def expected_scatter(mode: Mode, earlier: Scatter | None) -> Scatter:
    """`earlier`, from a similar prior, is where a simulation starts."""
    return _exact(mode.whitening) if mode.whitening.information.exact else _simulated(mode, earlier)


def _exact(whitening: Whitening) -> Scatter:
    hierarchy, axes, gain = whitening.hierarchy, whitening.axes, whitening.gain
    assert axes is not None
    gains = axes * gain[:, None] @ axes.swapaxes(1, 2)
    square, mean = gains.sum(axis=0), np.zeros(gain.shape[1])
    if hierarchy.mean_variance is not None:
        # What the shared mean absorbs is not left over for the tasks.
        for column, root in zip(hierarchy.design.T, whitening.mean_root, strict=True):
            absorbed = gains @ root * column[:, None, None]
            square -= np.tensordot(absorbed, absorbed, ([0, 2], [0, 2]))
        left = np.square(hierarchy.prior.color(whitening.mean_root[0].T)) / hierarchy.mean_variance
        mean = np.maximum(1 - left.sum(axis=0), 0)
    values, vectors = np.linalg.eigh(square)
    return Scatter((vectors * np.sqrt(np.maximum(values, 0))).T, mean, np.empty((0, len(gain) + 1, len(mean))))


def _simulated(mode: Mode, earlier: Scatter | None) -> Scatter:
    whitening, hierarchy, prior = mode.whitening, mode.hierarchy, mode.hierarchy.prior
    n_tasks, size = hierarchy.objective.shape
    affordable = 2_000_000 // hierarchy.objective.cost
    copies = int(np.clip(min(round(_SIMULATED_WEIGHTS / n_tasks / size), affordable), 1, _MAX_REPLICATES))
    objective, weights = hierarchy.objective.repeated(copies), np.tile(mode.weights, (copies, 1))
    fisher, shape = objective.curvature(weights), (copies, *mode.point.shape)

    def information(changes: FloatArray) -> FloatArray:
        return hierarchy.gather(fisher(changes.reshape(-1, size)).reshape(changes.shape))

    def curvature(y: FloatArray) -> FloatArray:
        points = whitening.expand(y.reshape(shape))
        return whitening.contract(information(hierarchy.spread(points)) + hierarchy.precision(points)).ravel()

    # The same draws serve every round, so that the rounds can settle.
    signs = np.random.default_rng(0).integers(2, size=shape) * 2.0 - 1
    mean_deviation = np.zeros(size) if hierarchy.mean_variance is None else np.sqrt(hierarchy.mean_variance)
    truth = prior.color(signs[:, -n_tasks:]) + signs[:, :1] * mean_deviation
    noise = hierarchy.gather(objective.score_noise(weights, 0).reshape(truth.shape))
    points = np.zeros(shape) if earlier is None else prior.pull(earlier.replicates, -1)
    score = whitening.contract(information(truth - hierarchy.spread(points)) + noise - hierarchy.precision(points))
    operator = linalg.LinearOperator((score.size, score.size), curvature, dtype=float)
    tolerance = 0.05 * np.sqrt(copies) * (np.linalg.norm(mode.own) + 0.1)
    step, _ = linalg.cg(operator, score.ravel(), rtol=0, atol=tolerance, maxiter=100)
    points += whitening.expand(step.reshape(shape))
    replicates = prior.color(points)
    mean = np.square(replicates[:, 0] / np.where(mean_deviation > 0, mean_deviation, 1)).mean(axis=0)
    return Scatter(points[:, -n_tasks:].reshape(-1, size) / np.sqrt(copies), mean, replicates)
