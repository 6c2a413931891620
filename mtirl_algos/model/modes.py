"""A model whose rewards are modes: fitting it, each task's switching, and the modes of given decisions.

Each task's log odds of switching are the weights of a one-step MDP, whose states are a place and the mode so far and
whose actions are the next mode. So they share a prior, take covariates and adapt as any weights do.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, special

from mtirl_algos.data.by_task import ByTask
from mtirl_algos.data.demonstrations import Demonstrations
from mtirl_algos.data.domain import Domain
from mtirl_algos.data.names import Names
from mtirl_algos.model.estimates import Estimates
from mtirl_algos.model.problem import Problem
from mtirl_algos.model.settings import Settings
from mtirl_algos.tabular import Features, Fit, Objective, Panel, SufficientStatistics, adapt_tasks, fit_tasks
from mtirl_algos.tabular.goals import gather_statistics
from mtirl_algos.tabular.inference.dependence import Dependence
from mtirl_algos.tabular.inference.missing_information import missing_errors
from mtirl_algos.tabular.inference.mixture import fit_rewards
from mtirl_algos.tabular.inference.switching import MAX_MODES, Modes, Sequences
from mtirl_algos.tabular.inference.uncertainty import DEFAULT_MAX_FEATURES
from mtirl_algos.tabular.likelihood import Likelihoods
from mtirl_envs.arrays import FloatArray, IntArray
from mtirl_envs.mdp import TabularMDP

# The most visited states have their own switching, and the others share one.
_MOST_PLACES, _MOST_ROUNDS, _SETTLED = 1000, 12, 1e-3


class Decisions(NamedTuple):
    """Those that the dynamics cover, the likelihoods of the distinct ones, and their order."""

    episodes: Panel
    rows: Likelihoods
    sequences: Sequences

    @classmethod
    def of(cls, problem: Problem, data: Demonstrations, places: IntArray) -> Decisions:
        ((features, _, episodes),) = problem.parts(data)
        goal = 0 if episodes.goal is None else episodes.goal[episodes.episode]
        key = (goal * (features.mdp.horizon or 1) + episodes.step * bool(features.mdp.horizon)) * features.mdp.n_states
        _, one, row = np.unique((key + episodes.state) * features.mdp.n_actions + episodes.action, True, True)
        distinct = episodes.decisions(one).split(np.ones(len(one), dtype=bool)).apart()
        first = np.roll(episodes.last, 1) & ~episodes.continues
        sequences = Sequences.of(row, episodes.task[episodes.episode], places[features.places[episodes.state]], first)
        return cls(episodes, Likelihoods(gather_statistics(features, distinct, "likelihood")), sequences)


@dataclass(frozen=True, eq=False)
class Switches:
    """Each task's log odds of switching, `weights`, which `features` turn into probabilities."""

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

    def at(self, task: IntArray, place: IntArray) -> FloatArray:
        """Shape (n, K + 1, K): from each mode, or from the start, to each mode."""
        size = self.features.mdp.n_actions
        assert self.features.offset is not None
        odds = (self.features.matrix[: (size + 1) * size] @ self.weights.T).T.reshape(-1, size + 1, size)
        return special.softmax(odds[task] + self.features.offset.reshape(-1, size + 1, size)[place], axis=-1)


class Fitted(NamedTuple):
    fit: Fit
    memberships: FloatArray
    switching: Estimates
    switch_places: IntArray
    missing: FloatArray | None


def mode_names(count: int) -> Names:
    return Names([f"mode_{number + 1}" for number in range(count)])


def fit_modes(problem: Problem, data: Demonstrations, settings: Settings, rng: np.random.Generator) -> Fitted:
    """Fit the rewards and how switching depends on the state, and then how it differs between tasks."""
    assert settings.modes is not None
    visits = np.bincount(data.episodes.state.clip(0), minlength=len(problem.domains.only().states))
    busiest = np.argsort(-visits, kind="stable")[: min(np.count_nonzero(visits), _MOST_PLACES)]
    places = np.full(len(visits), len(busiest))
    places[busiest] = range(len(busiest))
    decisions = Decisions.of(problem, data, places)
    together = Modes.guessed(decisions.sequences, np.ones((len(decisions.sequences.row), 1)))
    options = settings.method, settings.strength, settings.estimate
    fit, modes = fit_rewards(decisions.rows, together, settings.modes, MAX_MODES, rng, *options)
    offset = np.zeros((len(busiest) + 1, *modes.overall.shape))
    offset[: len(modes.by_place)] = np.log(modes.by_place / modes.overall)
    switching = replace(_switching_problem(offset), covariates=problem.covariates)
    posterior, found = _fit_switching(switching, data, decisions, fit, modes, settings.method, None)
    moves, missing = _inputs(decisions, fit, Switches(found.features, found.fit.weights))[1], None
    if decisions.rows.n_features <= DEFAULT_MAX_FEATURES:
        missing = missing_errors(
            fit, decisions.rows, lambda scores: decisions.sequences.smoothed(scores, moves)[1].memberships
        )
    return Fitted(fit, posterior, found, places, missing)


def adapt_modes(problem: Problem, data: Demonstrations, base: Estimates) -> Fitted:
    """Keep the rewards of `base`, and fit each new task's switching under its prior."""
    assert base.switching is not None and base.switch_places is not None
    decisions, prior = Decisions.of(problem, data, base.switch_places), base.switching.fit.prior
    means = prior.given(problem.covariates_of(data.tasks)).mean + np.zeros((len(data.tasks), 1))
    modes = _smoothed(decisions, base.fit, Switches(base.switching.features, means))
    switching = replace(base.switching.problem, covariates=problem.covariates)
    # The rewards' errors rest on the sources' data, which lie in the sources' dynamics.
    fit = base.fit if problem.features is base.problem.features else replace(base.fit, groups=[])
    found = _fit_switching(switching, data, decisions, fit, modes, "adapt", base.switching.fit)
    return Fitted(fit, *found, base.switch_places, base.missing)


def _switching_problem(offset: FloatArray) -> Problem:
    """`offset` has shape (places, K + 1, K). Odds are against staying or, at the start, against the first mode."""
    size, names = offset.shape[2], mode_names(offset.shape[2])
    moves = [(old, new) for old in range(size + 1) for new in range(size) if new != old % size] or [(1, 0)]
    mdp = TabularMDP(
        sparse.csr_array(
            (np.ones(offset.size), (range(offset.size), [0] * offset.size)), (offset.size, offset.size // size)
        ),
        horizon=1,
    )
    own = sparse.eye_array((size + 1) * size, format="csr")[:, [old * size + new for old, new in moves]]
    features = Features(mdp, sparse.kron(np.ones((len(offset), 1)), own, "csr"), offset=offset.reshape(-1, size))
    labels = Names([f"{names[old] if old < size else 'start'} to {names[new]}" for old, new in moves])
    return Problem(ByTask("transitions", [Domain.numbered(mdp)]), ByTask("features", [features]), labels)


def _fit_switching(
    problem: Problem, data: Demonstrations, decisions: Decisions, fit: Fit, modes: Modes, method: str, base: Fit | None
) -> tuple[FloatArray, Estimates]:
    """EM over the tasks' log odds, with the rewards as they are."""
    features, covariates = problem.features.only(), problem.covariates_of(data.tasks)
    for _ in range(_MOST_ROUNDS):
        objective = _switching_objective(features, modes, len(data.tasks))
        if base:
            found = replace(adapt_tasks(objective, base.prior.given(covariates), "mode"), prior=base.prior)
        else:
            found = fit_tasks(objective, method, covariates=covariates)
        before, modes = modes, _smoothed(decisions, fit, Switches(features, found.weights))
        if np.abs(modes.posterior - before.posterior).mean() < _SETTLED:
            break
    settings = Settings(method)
    return modes.posterior, Estimates(problem, data.tasks, found, settings, saved_dependence=Dependence.unknown())


def _switching_objective(features: Features, modes: Modes, n_tasks: int) -> Objective:
    sequences, n_states = modes.sequences, features.mdp.n_states
    site, old, new = np.indices(modes.counts.shape).reshape(3, -1)
    task, state = sequences.task[site], sequences.place[site] * modes.counts.shape[1] + old

    def tally(columns: IntArray, size: int) -> sparse.csr_array:
        return sparse.csr_array((modes.counts.ravel(), (task, columns)), shape=(n_tasks, size))

    counts, made = tally(new * n_states + state, features.mdp.available.size), tally(state, n_states)
    return Objective([SufficientStatistics(features, "likelihood", np.arange(n_tasks), counts, made, made)])


def _inputs(decisions: Decisions, fit: Fit, switches: Switches) -> tuple[FloatArray, FloatArray]:
    return decisions.rows.cross(fit.weights)[0], switches.at(decisions.sequences.task, decisions.sequences.place)


def _smoothed(decisions: Decisions, fit: Fit, switches: Switches) -> Modes:
    return decisions.sequences.smoothed(*_inputs(decisions, fit, switches))[1]


def chain_of(model: Estimates, data: Demonstrations) -> tuple[Decisions, FloatArray, FloatArray]:
    """The decisions, and the scores and the moves that their `Sequences` take."""
    assert model.switch_places is not None
    decisions = Decisions.of(model.problem, data, model.switch_places)
    return decisions, *_inputs(decisions, model.fit, Switches.of(model, data.tasks))


def modes_table(model: Estimates, data: Demonstrations) -> pd.DataFrame:
    (episodes, _, sequences), scores, moves = chain_of(model, data)
    posterior = sequences.smoothed(scores, moves)[1].posterior
    decision, mode = np.indices(posterior.shape).reshape(2, -1)
    episode = episodes.episode[decision]
    table = {
        "task": pd.Categorical.from_codes(episodes.task[episode], list(data.tasks)),
        "episode": data.episode_names[episode],
        "step": episodes.step[decision] + (data.first_step or 0),
        "mode": pd.Categorical.from_codes(mode, list(model.tasks)),
    }
    return pd.DataFrame(table | {"probability": posterior.ravel()})
