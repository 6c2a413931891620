"""How far the modes would scatter if the prior were right: the yardstick of empirical Bayes.

Under the Laplace approximation, data drawn from the model give a mode whose covariance is the prior's less the
posterior's. Small problems compute that exactly. Large ones simulate it, with products by the Fisher information and
conjugate gradients, in time and memory that grow linearly (as in Antorán and others, 2023).
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import linalg

from mtirl_algos.tabular.hierarchy import Whitening
from mtirl_algos.tabular.mode import Mode
from mtirl_envs.arrays import FloatArray


@dataclass(frozen=True, eq=False)
class Scatter:
    """Expected squares of a mode, and samples of one.

    Args:
        tasks: rows X, of shape (n, D), with XᵀX = E[Σ_k z_k z_kᵀ].
        mean: shape (D,): E[(μ − prior.mean)²], in units of the mean's own variance.
        samples: shape (M, K, D): draws of z.
    """

    tasks: FloatArray
    mean: FloatArray
    samples: FloatArray


def expected_scatter(mode: Mode) -> Scatter:
    return _exact(mode.whitening) if mode.whitening.information.exact else _simulated(mode)


def _exact(whitening: Whitening) -> Scatter:
    hierarchy, axes, gain = whitening.hierarchy, whitening.axes, whitening.gain
    assert axes is not None
    gains = axes * gain[:, None] @ axes.swapaxes(1, 2)
    square, mean = gains.sum(axis=0), np.zeros(gain.shape[1])
    if hierarchy.mean_variance is not None:
        # What the shared mean absorbs is not left over for the tasks.
        absorbed = gains @ whitening.mean_root
        square -= np.tensordot(absorbed, absorbed, ([0, 2], [0, 2]))
        left = np.square(hierarchy.prior.color(whitening.mean_root.T)) / hierarchy.mean_variance
        mean = np.maximum(1 - left.sum(axis=0), 0)
    values, vectors = np.linalg.eigh(square)
    draws = np.random.default_rng(0).standard_normal((8, *gain.shape))
    return Scatter((vectors * np.sqrt(np.maximum(values, 0))).T, mean, whitening.from_axes(draws * np.sqrt(gain)))


def _simulated(mode: Mode) -> Scatter:
    whitening, hierarchy = mode.whitening, mode.hierarchy
    n_tasks, size = hierarchy.objective.shape
    # Enough draws that they add little to the noise in the data themselves, as far as memory allows.
    copies = int(np.clip(min(64 // n_tasks, 4_000_000 // hierarchy.objective.cost), 1, 16))
    objective, weights = hierarchy.objective.repeated(copies), np.tile(mode.weights, (copies, 1))
    fisher, shape = objective.curvature(weights), (copies, n_tasks + 1, size)

    def information(changes: FloatArray) -> FloatArray:
        return hierarchy.gather(fisher(changes.reshape(-1, size)).reshape(changes.shape))

    def curvature(y: FloatArray) -> FloatArray:
        points = whitening.expand(y.reshape(shape))
        return whitening.contract(information(hierarchy.spread(points)) + hierarchy.precision(points)).ravel()

    # The same draws serve every iteration, so that the iterations can settle.
    signs = np.random.default_rng(0).integers(2, size=shape) * 2.0 - 1
    mean_deviation = np.zeros(size) if hierarchy.mean_variance is None else np.sqrt(hierarchy.mean_variance)
    truth = hierarchy.prior.color(signs[:, 1:]) + signs[:, :1] * mean_deviation
    noise = objective.score_noise(weights, 0).reshape(truth.shape)
    score = whitening.contract(information(truth) + hierarchy.gather(noise)).ravel()
    operator = linalg.LinearOperator((len(score), len(score)), curvature, dtype=float)
    tolerance = 0.05 * np.sqrt(copies) * (np.linalg.norm(mode.point[1:]) + 0.1)
    solution, _ = linalg.cg(operator, score, rtol=0, atol=tolerance, maxiter=300)
    points = whitening.expand(solution.reshape(shape))
    mean = np.zeros(size)
    if hierarchy.mean_variance is not None:
        mean = np.square(hierarchy.prior.color(points[:, 0]) / mean_deviation).mean(axis=0)
    return Scatter(points[:, 1:].reshape(-1, size) / np.sqrt(copies), mean, points[:, 1:])
