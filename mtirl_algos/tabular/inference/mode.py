"""Finding the posterior's mode."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize

from mtirl_algos.tabular.inference.hierarchy import Hierarchy
from mtirl_algos.tabular.inference.interior import inside
from mtirl_algos.tabular.inference.prior import LowRankNormal
from mtirl_algos.tabular.inference.whitening import Information, Whitening
from mtirl_envs.arrays import FloatArray

# Both are largest entries of the whitened gradient, that is, distances from the mode in posterior standard deviations.
_PRECISE, _CONVERGED = 1e-5, 2e-3
_SHORTEST_ROUND, _BOUNDED_ROUND, _SLOW_SEARCH = 15, 4, 30


@dataclass(frozen=True, eq=False)
class Mode:
    """Where the optimiser stopped. `whitening` is the last one that it used, which may come from an earlier point."""

    point: FloatArray
    converged: bool
    whitening: Whitening
    iterations: int

    @property
    def hierarchy(self) -> Hierarchy:
        return self.whitening.hierarchy

    @property
    def weights(self) -> FloatArray:
        return self.hierarchy.weights(self.point)

    @property
    def own(self) -> FloatArray:
        """Shape (K, D): each z_k."""
        return self.hierarchy.split(self.point)[1]

    @property
    def means(self) -> FloatArray:
        return self.hierarchy.means(self.point)

    @property
    def mean(self) -> FloatArray:
        return self.means.mean(axis=0)

    def with_mean(self, prior: LowRankNormal) -> LowRankNormal:
        """`prior` with the mean that was found, as a function of the covariates if there are any."""
        if self.hierarchy.covariates is None:
            return replace(prior, mean=self.mean)
        terms = self.hierarchy.regression @ self.means
        return replace(prior, mean=terms[0], slopes=terms[1:])

    def whitening_here(self) -> Whitening:
        return Whitening(self.hierarchy, Information.measure(self.hierarchy.objective, self.weights))


def find_mode(
    hierarchy: Hierarchy,
    start: FloatArray | None = None,
    information: Information | None = None,
    tolerance: float | None = None,
    max_iter: int = 5000,
    good_enough: Callable[[FloatArray, float, FloatArray], bool] | None = None,
) -> Mode:
    """Run L-BFGS in whitened coordinates, measuring the curvature again whenever a round has cost as much as that does.

    Args:
        information: an earlier measurement to begin with.
        good_enough: sees each point, its log density and its gradient, and may end the search there.
    """
    objective = hierarchy.objective
    point = inside(hierarchy, hierarchy.origin() if start is None else start)
    if tolerance is None:
        tolerance = _PRECISE if point.size < 2000 and not objective.is_costly else _CONVERGED
    price = Information.price(objective)
    if information is None:
        cheap = price <= _SHORTEST_ROUND
        information = (
            Information.measure(objective, hierarchy.weights(point)) if cheap else Information.blank(objective)
        )
    iterations, before, whitening = 0, -np.inf, Whitening(hierarchy, information)
    while True:
        whitening = whitening if whitening.information is information else Whitening(hierarchy, information)
        allowed = min(max(_SHORTEST_ROUND, min(price // 2, 60), iterations // 3), max_iter - iterations)
        if information.block or (iterations >= _SLOW_SEARCH and not (information.dense or objective.levels.any())):
            # A new diagonal would gain less than forgetting the earlier steps loses.
            allowed = max_iter - iterations
        elif objective.bounded and information.exact:
            # Curvature changes fast near weights whose values are infinite.
            allowed = min(allowed, max(price, _BOUNDED_ROUND))
        point, value, distance, taken = _run_lbfgs(whitening, point, tolerance, allowed, good_enough)
        iterations += taken
        # A round that gains nothing with fresh curvature has met the limit of floating point.
        stuck = taken < allowed and (distance <= _CONVERGED or value - before <= 1e-13 * abs(value))
        if distance <= tolerance or stuck or iterations >= max_iter:
            return Mode(point, distance <= max(tolerance, _CONVERGED), whitening, iterations)
        before = value
        if not information.block:
            information = Information.measure(objective, hierarchy.weights(point))
            if not information.dense and iterations >= _SLOW_SEARCH and objective.levels.any():
                information = information.with_block(hierarchy, hierarchy.weights(point))


def _run_lbfgs(
    whitening: Whitening,
    start: FloatArray,
    tolerance: float,
    max_iter: int,
    good_enough: Callable[[FloatArray, float, FloatArray], bool] | None,
) -> tuple[FloatArray, float, float, int]:
    """Return the point reached, its log density, its whitened gradient's size, and the iterations taken."""
    best: tuple[float, FloatArray, FloatArray] = (np.inf, start, start)
    hierarchy, unit = whitening.hierarchy, 1.0
    if hierarchy.objective.bounded or (whitening.information.exact and hierarchy.objective.is_costly):
        # The first step has length 1. An objective keeps its last gradient, so making that Newton's step costs nothing.
        unit = float(np.linalg.norm(whitening.contract(hierarchy.log_density(start)[1]))) or 1.0

    def loss(y: FloatArray) -> tuple[float, FloatArray]:
        nonlocal best
        point = start + whitening.expand(unit * y.reshape(start.shape))
        value, gradient = hierarchy.log_density(point)
        if value == -np.inf:
            # A line search cannot use infinity. It gets the parabola whose minimum is a third of the way from the best.
            step = y - best[1]
            fall = abs(float(best[2] @ step))
            return best[0] + fall / 2, 2 * fall * step / (step @ step)
        # A zero gradient is how L-BFGS-B is told that it has arrived.
        arrived = good_enough is not None and good_enough(point, value, gradient)
        slope = -unit * whitening.contract(gradient).ravel() * (not arrived)
        best = (-value, y.copy(), slope) if -value < best[0] else best
        return -value, slope

    options = {"maxiter": max_iter, "gtol": unit * tolerance, "ftol": 1e-15, "maxcor": _memory(hierarchy)}
    result = optimize.minimize(loss, np.zeros(start.size), jac=True, method="L-BFGS-B", options=options)
    point = start + whitening.expand(unit * result.x.reshape(start.shape))
    return point, -float(result.fun), float(np.abs(result.jac).max()) / unit, result.nit


def _memory(hierarchy: Hierarchy) -> int:
    """How many steps L-BFGS remembers. More save gradients, but each costs a few passes over the weights."""
    objective = hierarchy.objective
    size = objective.n_tasks * objective.n_features
    return int(np.clip(objective.cost // (8 * size + 4000), 10 if size < 20_000 else 4, 60))


def diverges(mode: Mode) -> bool:
    """Whether an unpenalised fit only stopped because its slope faded, with the optimum at infinity.

    That happens when the demonstrations are consistent with a deterministic choice. The sign is a direction about
    which they were informative at the start, and are not any more.
    """
    hierarchy, here = mode.hierarchy, mode.whitening_here()
    now = here.gain * here.precision / here.information.share[:, None]
    if now.min() >= 1e-4:
        return False
    start = Information.measure(hierarchy.objective, hierarchy.weights(inside(hierarchy, hierarchy.origin())))
    if here.axes is None:
        before = start.values * hierarchy.prior.variance
    else:
        before = (hierarchy.prior.pull_matrix(start.values) @ here.axes * here.axes).sum(axis=1)
    return bool(((now < 1e-4) & (before > 1e3 * now + 1e-4)).any())
