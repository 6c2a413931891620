"""What not knowing each decision's mode adds to the errors of the modes' weights (Louis 1982).

The information is that of known modes, less the variance of the gradient over the modes that the data leave possible.
"""

from collections.abc import Callable

import numpy as np
from scipy import linalg

from mtirl_algos._runtime.threads import serial_blas, thread_map
from mtirl_algos.tabular.inference.fit import Fit
from mtirl_algos.tabular.inference.hierarchy import WEAK_VARIANCE
from mtirl_algos.tabular.likelihood import Likelihoods
from mtirl_algos.tabular.objective import Objective
from mtirl_envs.arrays import FloatArray

_STEP = 1e-5
# Shares of a direction's information that are missing.
_NEGLIGIBLE, _MOST = 0.01, 0.98


@serial_blas()
def missing_errors(
    fit: Fit, rows: Likelihoods, respond: Callable[[FloatArray], tuple[FloatArray, FloatArray]], switching: FloatArray
) -> FloatArray:
    """Shape (n, K, D): independent errors, each of one standard deviation.

    Args:
        respond: from the rows' scores under each mode (rows, K) to their memberships, and to the gradient in the log
            odds of switching.
        switching: the information about those log odds, whose error adds to the weights' too.
    """
    (size, n_features), scores = fit.weights.shape, rows.cross(fit.weights)[0]
    gradients = [rows.gradients(fit.weights, np.full(rows.n_tasks, mode)) for mode in range(size)]
    (memberships, slope), hierarchy = respond(scores), fit.groups[0].mode.hierarchy

    def covariances(place: tuple[int, ...]) -> FloatArray:
        mode, feature = place
        step, nudged = _STEP / hierarchy.objective.scales[feature], scores.copy()
        nudged[:, mode] += step * gradients[mode][:, feature]
        changed, moved = respond(nudged)
        parts = (column @ own for column, own in zip((changed - memberships).T, gradients, strict=True))
        return np.concatenate([*parts, moved - slope]) / step

    variance, cross = np.hsplit(
        np.array(thread_map(covariances, list(np.ndindex(size, n_features)))), [fit.weights.size]
    )
    variance += cross @ np.linalg.solve(switching + np.eye(len(slope)) / WEAK_VARIANCE, cross.T)
    prior = hierarchy.prior
    spread = np.kron(
        np.eye(size), (np.diag(prior.variance) + prior.factors @ prior.factors.T) * (1e6 if prior.flat else 1)
    )
    if hierarchy.mean_variance is not None:
        spread += np.kron(np.ones((size, size)), np.diag(hierarchy.mean_variance))
    known = Objective(rows.mixed(memberships.T)).information(fit.weights, observed=True)
    root = np.linalg.cholesky(spread)
    strengths, axes = np.linalg.eigh(root.T @ linalg.block_diag(*known) @ root)
    root = root @ axes / np.sqrt(1 + np.maximum(strengths, 0))
    shares, axes = np.linalg.eigh(root.T @ (variance + variance.T) @ root / 2)
    kept = shares > _NEGLIGIBLE
    shares = np.minimum(shares[kept], _MOST)
    return (root @ axes[:, kept] * np.sqrt(shares / (1 - shares))).T.reshape(-1, size, n_features)
