"""A place to start a search where, without a discount, only some weights give finite values."""

import numpy as np
from scipy import optimize, sparse

from mtirl_algos.tabular.inference.hierarchy import Hierarchy
from mtirl_algos.tabular.objective import Objective
from mtirl_envs.arrays import FloatArray
from mtirl_envs.errors import InputError

_MULTIPLES = (1, 2, 4, 8, 16, 64, 0)


def inside(hierarchy: Hierarchy, point: FloatArray) -> FloatArray:
    """`point`, with costly moves for each task whose values are infinite there."""
    objective = hierarchy.objective
    if not objective.bounded:
        return point
    weights = hierarchy.weights(point)
    if not (outside := np.isinf(objective(weights)[0])).any():
        return point
    costly = _costly_weights(objective)
    for multiple in _MULTIPLES:
        weights = np.where(outside[:, None], multiple * costly, weights)
        if not (outside := np.isinf(objective(weights)[0])).any():
            return hierarchy.point(hierarchy.means(point), weights)
    raise InputError(
        "No weights were found under which going round a cycle costs more than reaching the goal, so the values are "
        "infinite. Add a feature that every move has, such as its length, or give a discount below 1."
    )


def _costly_weights(objective: Objective) -> FloatArray:
    """Small weights under which exp r sums to less than 1 over a typical state's moves."""
    features = list(dict.fromkeys(part.features.undirected for part in objective.statistics))
    moves = sparse.vstack([sparse.csr_array(one.by_move) for one in features], "csr") / objective.scales

    def loss(weights: FloatArray) -> tuple[float, FloatArray]:
        gains = np.exp(np.minimum(moves @ weights, 50)) / moves.shape[0]
        return gains.sum() + 0.005 * weights @ weights, gains @ moves + 0.01 * weights

    weights = optimize.minimize(loss, np.zeros(objective.n_features), jac=True, method="L-BFGS-B").x
    branching = moves.shape[0] / sum(np.count_nonzero(~one.mdp.terminal) for one in features)
    return weights / objective.scales * (np.log(branching) + 0.4) / max(-np.mean(moves @ weights), 0.1)
