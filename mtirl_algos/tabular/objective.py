"""Many tasks' objectives as a function of their weights, with exact first and second derivatives."""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from mtirl_algos._runtime.threads import thread_map
from mtirl_algos.tabular._solvers.kernels import Entries
from mtirl_algos.tabular._solvers.planners import BLOCK_ENTRIES, NO_NOISE, NOWHERE, Dynamics, Planner
from mtirl_algos.tabular.likelihood import Likelihoods, SufficientStatistics
from mtirl_algos.tabular.routes import RouteBlock, RouteStatistics
from mtirl_envs.arrays import FloatArray, IntArray
from mtirl_envs.errors import InputError

MAX_WEIGHTS = 50_000_000
# The number of policy entries that are kept between calls, over all blocks.
_KEPT_ENTRIES = 40_000_000
# A block with fewer entries than this is done before a thread has woken.
_THREAD_ENTRIES = 50_000
# Past this many policy entries a pass takes long enough to be worth some precision.
_COSTLY = 10_000_000
_REMEMBERED_WEIGHTS, _ROUNDING = 1_000_000, 1e-14


def check_weights(n_rewards: int, n_features: int, kind: str = "tasks") -> None:
    if n_rewards * n_features > MAX_WEIGHTS:
        size = f"{n_rewards:,} {kind} × {n_features:,} features"
        raise InputError(f"{size} is more than the limit of {MAX_WEIGHTS:,} weights. Use fewer features.")


class Objective(Likelihoods):
    """K tasks' objectives. Called with weights of shape (K, D), it returns their values (K,) and gradients (K, D).

    Args:
        statistics: from `gather_evidence`. A task's may come from several MDPs.
        n_tasks: K, if there are tasks at the end that have none.

    Raises:
        InputError: past 50 million weights.
    """

    # Whether each task's matrix of `information` is at hand, however many tasks there are.
    has_hessians = False
    # Whether only some weights give finite values. The others have the objective −∞.
    bounded = False
    _rough = False

    def __init__(self, statistics: Sequence[SufficientStatistics], n_tasks: int | None = None) -> None:
        super().__init__(statistics, n_tasks)
        self.shape = (self.n_tasks, self.n_features)
        check_weights(*self.shape)
        self.cost = sum(part.cost for part in statistics)
        self.bounded = any(Dynamics.of(part.features.mdp).bounded for part in statistics)
        self.levels = statistics[0].features.levels
        self._repeated: dict[int, Objective] = {}
        self._last: tuple[FloatArray, FloatArray, FloatArray] | None = None

    @property
    def is_costly(self) -> bool:
        return self.cost > _COSTLY

    @property
    def exact(self) -> Objective:
        """What this stands in for, if it is a surrogate."""
        return self

    @cached_property
    def scales(self) -> FloatArray:
        """Shape (D,): each feature's range. Priors that are stated per unit of range ignore the features' units."""
        extremes = np.array([part.features.undirected.extremes for part in self.statistics])
        low, high = extremes[:, 0].min(axis=0), extremes[:, 1].max(axis=0)
        size = np.maximum(np.abs(low), np.abs(high))
        return np.where(high - low > 1e-12 * size, high - low, np.where(size > 0, size, 1))

    @property
    def pooled(self) -> Objective:
        """All the statistics as one task."""
        # An objective that cached itself would keep its plans in memory until the next garbage collection.
        return self if self.n_tasks == 1 else self._pooled

    @cached_property
    def _pooled(self) -> Objective:
        return Objective(self.mixed(np.ones((1, self.n_tasks))))

    def select(self, tasks: IntArray) -> Objective:
        """These tasks, in this order. A task may come several times."""
        if self.bounded and np.array_equal(tasks, np.arange(self.n_tasks)):
            return self  # whose blocks may have the Hessian already
        parts = []
        for part in self.statistics:
            row_of = np.full(self.n_tasks, -1)
            row_of[part.task] = np.arange(len(part.task))
            places = np.flatnonzero(row_of[tasks] >= 0)
            parts.append(part.rows(row_of[tasks[places]], places))
        return Objective(parts, len(tasks))

    def repeated(self, times: int) -> Objective:
        """All the tasks, `times` times over, for trying several weights in one pass."""
        if times == 1:
            return self
        if times not in self._repeated:
            self._repeated[times] = self.select(np.tile(np.arange(self.n_tasks), times))
        return self._repeated[times]

    def rough(self) -> Objective:
        """With gradients that are right to about three digits, which is enough for a sampler's proposals."""
        found = Objective(self.statistics, self.n_tasks)
        found._rough = True
        return found

    def __call__(self, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Each task's objective (K,) and its gradient (K, D)."""
        # One search often begins where another ended.
        if self._last and _same(self._last[0], weights):
            return self._last[1].copy(), self._last[2].copy()
        values = np.zeros(self.n_tasks)
        results = self._map(lambda block: block.gradient(weights[block.task]))
        for block, (value, _) in zip(self._blocks, results, strict=True):
            values[block.task] += value
        gradients = self._collect([gradient for _, gradient in results])
        if weights.size <= _REMEMBERED_WEIGHTS:
            self._last = weights.copy(), values.copy(), gradients.copy()
        return values, gradients

    def at_draws(self, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The values (n, K) and gradients (n, K, D) at `weights` of shape (n, K, D)."""
        parts = np.array_split(weights, min(-(-len(weights) * self.cost // BLOCK_ENTRIES), len(weights)))
        found = [self.repeated(len(part))(part.reshape(-1, self.n_features)) for part in parts]
        values, gradients = map(np.concatenate, zip(*found, strict=True))
        return values.reshape(weights.shape[:2]), gradients.reshape(weights.shape)

    def mixed_gradients(self, weights: FloatArray, shares: FloatArray) -> FloatArray:
        """Shape (M, D): at each of `weights`, the tasks' gradients, summed by its column of `shares` (K, M)."""
        return np.sum([part.mixed_gradients(weights, shares[part.task]) for part in self.statistics], axis=0)

    def curvature(self, weights: FloatArray, observed: bool = False) -> Callable[[FloatArray], FloatArray]:
        """Return the function that multiplies directions (K, D) by each task's Fisher information at `weights`.

        With `observed`, and always under feature matching, the matrix is minus the Hessian.
        """
        at = {block: weights[block.task] for block in self._blocks}
        return lambda change: self._collect(
            self._map(lambda block: block.hessian_vector_product(at[block], change[block.task], observed))
        )

    def score_noise(self, weights: FloatArray, seed: int) -> FloatArray:
        """Draw, for each task, a vector whose covariance is its Fisher information at `weights`."""
        return self._collect(self._map(lambda block: block.noise(weights[block.task], seed)))

    def dynamics_noise(
        self, weights: FloatArray, change: sparse.csr_array, absent: IntArray
    ) -> tuple[FloatArray, float]:
        """How far the expected gradients (K, D) fall if the transitions `change` and the `absent` pairs are removed.

        Also returns the Fisher information of that change.
        """
        parts = self._map(lambda block: block.shift(weights[block.task], change, absent))
        shifts, information = zip(*parts, strict=True)
        return self._collect(list(shifts)), sum(information)

    def information(self, weights: FloatArray, observed: bool = False, among: IntArray | None = None) -> FloatArray:
        """Shape (K, D, D): the matrices of `curvature`, or their rows and columns for the features `among`."""
        chosen = np.arange(self.n_features) if among is None else among
        n_tasks, size = self.n_tasks, len(chosen)
        routes = any(isinstance(part, RouteStatistics) for part in self.statistics)
        copies = 1 if routes else max(min(32 // n_tasks, size, BLOCK_ENTRIES // self.cost), 1)
        copies = -(-size // -(-size // copies))
        multiply = self.repeated(copies).curvature(np.tile(weights, (copies, 1)), observed)
        matrices = np.empty((n_tasks, size, size))
        for first in range(0, size, copies):
            units = np.zeros((copies, self.n_features))
            units[:, chosen] = np.eye(copies, size, first)
            rows = multiply(units.repeat(n_tasks, axis=0))[:, chosen].reshape(copies, n_tasks, size)[: size - first]
            matrices[:, first : first + copies] = rows.swapaxes(0, 1)
        return matrices

    @cached_property
    def _blocks(self) -> list[Any]:
        blocks: list[_Block | RouteBlock] = []
        keep = self.cost <= _KEPT_ENTRIES or self.n_tasks == 1
        for part in self.statistics:
            n_rows, routes = len(part.task), isinstance(part, RouteStatistics)
            count = n_rows if routes else -(-n_rows // Dynamics.of(part.features.mdp).task_batch(n_rows))
            for low, high in pairwise(n_rows * block // count for block in range(count + 1)):
                rows = part if count == 1 else part.rows(slice(low, high), part.task[low:high])
                blocks.append(
                    RouteBlock(rows, keep) if isinstance(rows, RouteStatistics) else _Block(rows, keep, self._rough)
                )
        return blocks

    def _map(self, function: Callable[[_Block], object]) -> list:
        return thread_map(function, self._blocks, self.cost > _THREAD_ENTRIES * len(self._blocks))

    def _collect(self, parts: list[FloatArray]) -> FloatArray:
        total = np.zeros(self.shape)
        for block, part in zip(self._blocks, parts, strict=True):
            total[block.task] += part
        return total


def _same(first: FloatArray, second: FloatArray) -> bool:
    """Whether they differ only by rounding."""
    if abs(first[0, 0] - second[0, 0]) > _ROUNDING * abs(first[0, 0]):
        return False
    return first is second or bool((np.abs(first - second) <= _ROUNDING * np.abs(first)).all())


def _by_task(matrix: sparse.csr_array) -> Entries:
    size = matrix.shape[0]
    positions = matrix.indices.astype(np.int64) * size + np.repeat(np.arange(size), np.diff(matrix.indptr))
    order = np.argsort(positions, kind="stable")
    return positions[order], matrix.data[order]


class _Block:
    """Tasks that go through the kernels together. With `keep`, their last plan stays in memory."""

    def __init__(self, statistics: SufficientStatistics, keep: bool, rough: bool) -> None:
        self.task, self._features, self._keep, self._rough = statistics.task, statistics.features, keep, rough
        self._dynamics = Dynamics.of(statistics.features.mdp)
        self._shape = (self._dynamics.n_slots, self._dynamics.n_states, len(self.task))
        self._matching = statistics.objective == "feature_matching"
        self._source, self._decisions = _by_task(statistics.source), _by_task(statistics.decisions)
        self._source_task = self._source[0] % len(self.task)
        self._shown = self._features.totals(statistics.counts.toarray().T.reshape(self._shape))
        self._planner: Planner | None = None
        self._weights: FloatArray | None = None
        self._visits: Entries | None = None

    def _plan(self, weights: FloatArray) -> Planner:
        if self._planner and self._weights is not None and _same(self._weights, weights):
            return self._planner
        planner = self._planner or self._dynamics.planner(len(self.task), rough=self._rough)
        planner.plan(self._features.table(weights))
        self._planner, self._weights, self._visits = planner if self._keep else None, weights, None
        return planner

    def _totals(self, moves: FloatArray) -> FloatArray:
        return self._features.totals(self._dynamics.paid(moves))

    def gradient(self, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
        planner, (positions, amounts) = self._plan(weights), self._source
        expected = np.bincount(self._source_task, amounts * planner.values.take(positions), len(weights))
        value = np.where(planner.infinite, -np.inf, (self._shown * weights).sum(axis=1) - expected)
        return value, self._shown - self._totals(planner.flow(self._source))

    def hessian_vector_product(self, weights: FloatArray, change: FloatArray, observed: bool) -> FloatArray:
        """Σ_t Σ_s w_t(s) Cov_π(∇Q, dQ). Decisions as w give Fisher's matrix, and the flow of `source` the Hessian."""
        planner, cells = self._plan(weights), self._decisions
        if observed or self._matching:
            if (visits := self._visits) is None:
                planner.flow(self._source, keep=True)
                reached = np.flatnonzero(planner.visits)
                visits = reached, planner.visits.take(reached)
            cells, self._visits = visits, visits if self._keep else None
        table = self._dynamics.table(self._features.rewards(change))
        return self._totals(planner.flow(NOWHERE, (table, planner.evaluate(table), cells, NO_NOISE)))

    def noise(self, weights: FloatArray, seed: int) -> FloatArray:
        planner, table = self._plan(weights), self._dynamics.table(np.zeros(self._shape))
        rng = np.random.default_rng([seed, self.task[0]])
        signs = rng.integers(2, size=(len(self._decisions[0]), len(table))) * 2.0 - 1
        return self._totals(planner.flow(NOWHERE, (table, planner.evaluate(table), self._decisions, signs)))

    def shift(self, weights: FloatArray, change: sparse.csr_array, absent: IntArray) -> tuple[FloatArray, float]:
        """To first order, a change dP of the dynamics acts as the reward γ dP V, and removing a pair as the reward −1.

        Under a horizon, V is taken from halfway.
        """
        planner, dynamics = self._plan(weights), self._dynamics
        ahead = planner.values[len(planner.values) // 2].reshape(self._shape[1:]).copy()
        ahead[dynamics.terminal] = self._features.rewards(weights)[0, dynamics.terminal]
        pairs = dynamics.pairs.ravel()
        table = dynamics.discount * (change @ ahead)[pairs] - np.isin(pairs, absent)[:, None]
        table = table.reshape(dynamics.n_slots, -1)
        moves = planner.flow(NOWHERE, (table, planner.evaluate(table), self._decisions, NO_NOISE))
        information = float(np.vdot(table, moves))
        return self._totals(moves), information
