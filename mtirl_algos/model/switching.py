"""Each task's log odds of switching between modes.

They are the weights of a one-step MDP, whose states are a place and the mode so far and whose actions are the next
mode. So they share a prior, take covariates and adapt as any weights do.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse, special

from mtirl_algos._runtime.threads import serial_blas, thread_map
from mtirl_algos.data.by_task import ByTask
from mtirl_algos.data.domain import Domain
from mtirl_algos.data.names import Names
from mtirl_algos.model.estimates import Estimates
from mtirl_algos.model.problem import Problem
from mtirl_algos.model.settings import Settings
from mtirl_algos.tabular import Features, Fit, Objective, SufficientStatistics, adapt_tasks, fit_tasks
from mtirl_algos.tabular.inference.dependence import Dependence
from mtirl_algos.tabular.inference.switching import Modes, Sequences
from mtirl_algos.tabular.quadratic import Expansion, Quadratic
from mtirl_envs.arrays import FloatArray, IntArray
from mtirl_envs.mdp import TabularMDP

_MOST_ROUNDS, _STEP = 12, 1e-5
# In log odds: the longest step of a round, and one that is short enough to stop at.
_LONGEST, _SETTLED = 1.0, 0.03
# This share of what known modes would tell is added to the curvature, which keeps a step finite.
_DAMPING = 0.02


def mode_names(count: int) -> Names:
    return Names([f"mode_{number + 1}" for number in range(count)])


@dataclass(frozen=True, eq=False)
class Switches:
    """A row of `weights` for each task, which `features` turn into probabilities."""

    features: Features
    weights: FloatArray

    @classmethod
    def of(cls, model: Estimates, tasks: Names) -> Switches:
        """A task that the model has not seen switches as the population's mean does."""
        assert model.switching is not None
        numbers, prior = model.switching.tasks.numbers(tasks), model.switching.fit.prior
        weights, new = model.switching.fit.weights[numbers], np.flatnonzero(numbers < 0)
        if len(new):
            weights[new] = prior.given(model.problem.covariates_of(tasks.take(new))).mean
        return cls(model.switching.features, weights)

    @classmethod
    def like(cls, modes: Modes, n_places: int, n_tasks: int) -> tuple[Problem, Switches]:
        """With every task as `modes` has all. Odds are against staying or, at the start, against the first mode."""
        size = modes.overall.shape[1]
        offset, names = np.zeros((n_places, size + 1, size)), mode_names(size)
        offset[: len(modes.by_place)] = np.log(modes.by_place / modes.overall)
        moves = [(old, new) for old in range(size + 1) for new in range(size) if new != old % size] or [(1, 0)]
        anywhere = np.ones(offset.size), (np.arange(offset.size), np.zeros(offset.size, dtype=np.int64))
        mdp = TabularMDP(sparse.csr_array(anywhere, (offset.size, offset.size // size)), horizon=1)
        own = sparse.eye_array(offset[0].size, format="csr")[:, [old * size + new for old, new in moves]]
        features = Features(mdp, sparse.kron(np.ones((n_places, 1)), own, "csr"), offset=offset.reshape(-1, size))
        labels = Names([f"{names[old] if old < size else 'start'} to {names[new]}" for old, new in moves])
        odds = [np.log(modes.overall[old, new] / modes.overall[old, old % size]) for old, new in moves]
        problem = Problem(ByTask("transitions", [Domain.numbered(mdp)]), ByTask("features", [features]), labels)
        return problem, cls(features, np.tile(odds, (n_tasks, 1)))

    @property
    def _design(self) -> FloatArray:
        """Shape ((K + 1) · K, D): the features of any one place."""
        size = self.features.mdp.n_actions
        return self.features.matrix[: (size + 1) * size].toarray()

    def at(self, task: IntArray, place: IntArray) -> FloatArray:
        """Shape (n, K + 1, K): from each mode, or from the start, to each mode."""
        shape = (-1, self.features.mdp.n_actions + 1, self.features.mdp.n_actions)
        assert self.features.offset is not None
        odds = (self.weights @ self._design.T).reshape(shape)
        return special.softmax(odds[task] + self.features.offset.reshape(shape)[place], axis=-1)

    def smoothed(self, sequences: Sequences, scores: FloatArray) -> tuple[Modes, FloatArray]:
        """The modes, and for each task the gradient of its likelihood with those summed out."""
        moves = self.at(sequences.task, sequences.place)
        modes, gradients = sequences.smoothed(scores, moves)[1], np.zeros_like(self.weights)
        surprise = modes.counts - modes.counts.sum(axis=2, keepdims=True) * moves
        np.add.at(gradients, sequences.task, surprise.reshape(len(moves), -1) @ self._design)
        return modes, gradients

    def expanded(self, sequences: Sequences, scores: FloatArray) -> Quadratic:
        """That likelihood, to second order. Taking the modes as known would overstate what the data tell."""
        modes, gradients = self.smoothed(sequences, scores)

        def fall(unit: FloatArray) -> FloatArray:
            return gradients - replace(self, weights=self.weights + _STEP * unit).smoothed(sequences, scores)[1]

        hessians, known = np.stack(thread_map(fall, list(np.eye(self.features.size))), axis=1), self._known(modes)
        strengths, axes = np.linalg.eigh((hessians + hessians.swapaxes(1, 2)) / (2 * _STEP))
        precision = axes * strengths.clip(0)[:, None] @ axes.swapaxes(1, 2) + _DAMPING * known.information(self.weights)
        return Quadratic(known, Expansion(self.weights, np.zeros(len(gradients)), gradients, precision))

    def _known(self, modes: Modes) -> Objective:
        sequences, mdp, n_tasks = modes.sequences, self.features.mdp, len(self.weights)
        site, old, new = np.indices(modes.counts.shape).reshape(3, -1)
        task, state = sequences.task[site], sequences.place[site] * modes.counts.shape[1] + old

        def tally(columns: IntArray, size: int) -> sparse.csr_array:
            return sparse.csr_array((modes.counts.ravel(), (task, columns)), shape=(n_tasks, size))

        counts, made = tally(new * mdp.n_states + state, mdp.available.size), tally(state, mdp.n_states)
        return Objective([SufficientStatistics(self.features, "likelihood", np.arange(n_tasks), counts, made, made)])


@serial_blas()
def fit_switching(
    problem: Problem, tasks: Names, start: Switches, sequences: Sequences, scores: FloatArray, method: str | Fit
) -> Estimates:
    """Newton's method, with the rewards' `scores` as they are. A fit in place of a `method` is one to adapt under."""
    switches, covariates = start, problem.covariates_of(tasks)
    for _ in range(_MOST_ROUNDS):
        objective = switches.expanded(sequences, scores)
        if isinstance(method, Fit):
            found = replace(adapt_tasks(objective, method.prior.given(covariates), "mode"), prior=method.prior)
        else:
            found = fit_tasks(objective, method, covariates=covariates)
        step = np.empty_like(start.weights)
        for group in [group for group in found.groups if not group.doubtful]:
            step[group.tasks] = (group.mode.weights - switches.weights[group.tasks]).clip(-_LONGEST, _LONGEST)
        switches = replace(switches, weights=switches.weights + step)
        if np.sqrt(np.square(step).mean()) < _SETTLED:
            break
    settings, found = Settings(method if isinstance(method, str) else "adapt"), replace(found, weights=switches.weights)
    return Estimates(problem, tasks, found, settings, saved_dependence=Dependence.unknown())
