"""A model whose rewards are modes: fitting it, and the modes of given decisions."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from mtirl_algos.data.demonstrations import Demonstrations
from mtirl_algos.model.estimates import Estimates
from mtirl_algos.model.problem import Problem
from mtirl_algos.model.settings import Settings
from mtirl_algos.model.switching import Switches, fit_switching
from mtirl_algos.tabular import Fit, Panel
from mtirl_algos.tabular.goals import gather_statistics
from mtirl_algos.tabular.inference.missing_information import missing_errors
from mtirl_algos.tabular.inference.mixture import fit_rewards
from mtirl_algos.tabular.inference.switching import MAX_MODES, Modes, Sequences
from mtirl_algos.tabular.inference.uncertainty import DEFAULT_MAX_FEATURES
from mtirl_algos.tabular.likelihood import Likelihoods
from mtirl_envs.arrays import FloatArray, IntArray
from mtirl_envs.errors import InputError

# The most visited states have their own switching, and the others share one.
_MOST_PLACES = 1000
MAX_MODE_ENTRIES = 20_000_000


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


class Fitted(NamedTuple):
    fit: Fit
    memberships: FloatArray
    switching: Estimates
    switch_places: IntArray
    missing: FloatArray | None


def fit_modes(problem: Problem, data: Demonstrations, settings: Settings, rng: np.random.Generator) -> Fitted:
    """Fit the rewards and how switching depends on the state, and then how it differs between tasks."""
    assert settings.modes is not None
    visits = np.bincount(data.episodes.state.clip(0), minlength=len(problem.domains.only().states))
    busiest = np.argsort(-visits, kind="stable")[: min(np.count_nonzero(visits), _MOST_PLACES)]
    places = np.full(len(visits), len(busiest))
    places[busiest] = range(len(busiest))
    decisions = Decisions.of(problem, data, places)
    most = _most_modes(decisions.sequences, len(data.tasks), 2 if isinstance(settings.modes, str) else settings.modes)
    together = Modes.guessed(decisions.sequences, np.ones((len(decisions.sequences.row), 1)))
    options = settings.method, settings.strength, settings.estimate
    fit, modes = fit_rewards(decisions.rows, together, settings.modes, most, rng, *options)
    own, start = Switches.like(modes, len(busiest) + 1, len(data.tasks))
    own, sequences, scores = (
        replace(own, covariates=problem.covariates),
        modes.sequences,
        decisions.rows.cross(fit.weights)[0],
    )
    switching = fit_switching(own, data.tasks, start, sequences, scores, settings.method)
    switches, missing = replace(start, weights=switching.fit.weights), None
    if decisions.rows.n_features <= DEFAULT_MAX_FEATURES:

        def respond(scores: FloatArray) -> tuple[FloatArray, FloatArray]:
            modes, gradients = switches.smoothed(sequences, scores)
            return modes.memberships, gradients.sum(axis=0)

        information = switches.expanded(sequences, scores).expansion.precision.sum(axis=0)
        missing = missing_errors(fit, decisions.rows, respond, information)
    return Fitted(fit, switches.smoothed(sequences, scores)[0].posterior, switching, places, missing)


def _most_modes(sequences: Sequences, n_tasks: int, needed: int) -> int:
    """How many the limits allow for these decisions, which must be at least `needed`."""
    n_decisions, n_sites, sizes = len(sequences.row), len(sequences.task), np.arange(1, MAX_MODES + 1)
    entries = np.max([n_decisions * sizes, n_sites * sizes**2, n_tasks * sizes**4], axis=0)
    if (most := int(np.count_nonzero(entries <= MAX_MODE_ENTRIES))) < needed:
        raise InputError(
            f"{n_decisions:,} decisions by {n_tasks:,} tasks, in {n_sites:,} pairs of task and state, allow at most "
            f"{most} modes, not {needed}. Decisions × modes, those pairs × modes² and tasks × modes⁴ are each limited "
            f"to {MAX_MODE_ENTRIES:,}."
        )
    return most


def adapt_modes(problem: Problem, data: Demonstrations, base: Estimates) -> Fitted:
    """Keep the rewards of `base`, and fit each new task's switching under its prior."""
    assert base.switching is not None and base.switch_places is not None
    _, rows, sequences = Decisions.of(problem, data, base.switch_places)
    _most_modes(sequences, len(data.tasks), len(base.tasks))
    own, scores = replace(base.switching.problem, covariates=problem.covariates), rows.cross(base.fit.weights)[0]
    means = base.switching.fit.prior.given(problem.covariates_of(data.tasks)).mean + np.zeros((len(data.tasks), 1))
    start = Switches(base.switching.features, means)
    switching = fit_switching(own, data.tasks, start, sequences, scores, base.switching.fit)
    modes = replace(start, weights=switching.fit.weights).smoothed(sequences, scores)[0]
    # The rewards' errors rest on the sources' data, which lie in the sources' dynamics.
    fit = base.fit if problem.features is base.problem.features else replace(base.fit, groups=[])
    return Fitted(fit, modes.posterior, switching, base.switch_places, base.missing)


def chain_of(model: Estimates, data: Demonstrations) -> tuple[Decisions, FloatArray, FloatArray]:
    """The decisions, and the scores and the moves that their `Sequences` take."""
    assert model.switch_places is not None
    decisions = Decisions.of(model.problem, data, model.switch_places)
    moves = Switches.of(model, data.tasks).at(decisions.sequences.task, decisions.sequences.place)
    return decisions, decisions.rows.cross(model.fit.weights)[0], moves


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
