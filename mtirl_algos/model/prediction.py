"""The likelihood of decisions under a model, and its probabilities for them, also for tasks that it has not seen."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from mtirl_algos._runtime.threads import serial_blas
from mtirl_algos.data.demonstrations import Demonstrations
from mtirl_algos.model.estimates import Estimates
from mtirl_algos.model.modes import chain_of
from mtirl_algos.tabular import Features, LowRankNormal, Panel
from mtirl_algos.tabular.behaviour import action_probabilities
from mtirl_algos.tabular.goals import infinite_values
from mtirl_algos.tabular.inference.marginal import log_marginals
from mtirl_algos.tabular.inference.shared_draws import cells, normal_draws
from mtirl_envs.arrays import BoolArray, FloatArray, IntArray

# A new task's probabilities average this many draws from the population, which may take this many policy entries.
_DRAWS, _ENTRIES, _LEAST_CELLS = 256, 100_000_000, 16
_LABELS = ("task", "episode", "step", "state", "action", "goal")


def unseen(model: Estimates, data: Demonstrations) -> BoolArray:
    """For each of the data's tasks, whether it is new to the model. Clusters of episodes know no tasks."""
    if model.shares is not None and not (model.members or model.switching):
        return np.zeros(len(data.tasks), dtype=bool)
    return (model.members.tasks if model.members else model.subjects).numbers(data.tasks) < 0


def scored_whole(model: Estimates, data: Demonstrations) -> BoolArray:
    """For each of the data's tasks, whether it has one likelihood, which its episodes then share by their lengths."""
    if model.shares is not None:
        return np.full(len(data.tasks), model.members is not None)
    return unseen(model, data) & (not (model.pooled or model.fit.prior.flat))


@serial_blas()
def log_likelihoods(model: Estimates, data: Demonstrations) -> FloatArray:
    """Each episode's log-likelihood, in nats."""
    problem, task = model.problem, data.episodes.task
    scores, whole, totals = np.zeros(len(task)), scored_whole(model, data), np.zeros(len(data.tasks))
    if model.switching:
        (episodes, _, sequences), *chain = chain_of(model, data)
        scores = np.bincount(episodes.episode, sequences.filtered(*chain)[1], len(task))
    elif model.shares is not None:
        units = problem.likelihoods(data, *((task, len(totals)) if model.members else (np.arange(len(task)),)))
        found = logsumexp(units.cross(model.fit.weights)[0] + _log_shares(model, data), axis=1)
        scores, totals = (scores, found) if model.members else (found, totals)
    else:
        if len(own := np.flatnonzero(~whole[task])):
            units = problem.likelihoods(data.select(~whole[task]), np.arange(len(own)))
            scores[own] = units.scores(*_distinct(_weights(model, data), task[own]))
        if whole[task].any():
            shown, new = np.unique(task[whole[task]]), data.select(whole[task]).among_active()
            totals[shown] = log_marginals(problem.objective(new, "likelihood"), _prior(model, new))
    lengths = data.episodes.lengths
    return scores + totals[task] * lengths / np.bincount(task, lengths)[task] + problem.log_novelty(data)


def per_decision(data: Demonstrations, **scores: FloatArray) -> pd.DataFrame:
    """A table of the tasks that have decisions: how many, and each of the episodes' `scores` per decision."""
    episodes, n_tasks = data.episodes, len(data.tasks)
    decisions = episodes.sum_by_task(episodes.lengths, n_tasks).astype(np.int64)
    sums = {name: episodes.sum_by_task(values, n_tasks) for name, values in scores.items()}
    table = pd.DataFrame(sums, pd.Index(list(data.tasks), name="task")).div(decisions, axis=0)
    table.insert(0, "decisions", decisions)
    return table[decisions > 0]


@serial_blas()
def predictions(model: Estimates, data: Demonstrations) -> pd.DataFrame:
    """The decisions, with a column of probabilities for each action. Those outside estimated dynamics get NaN."""
    problem, whole, tables = model.problem, scored_whole(model, data), []
    owner = (
        problem.features.numbers(data.tasks.take(data.episodes.task))
        if problem.features.tasks
        else 0 * data.episodes.task
    )
    for number in np.unique(owner):
        own, features = data.select(owner == number), problem.features.values[number]
        domain = problem.domains.of(own.tasks[own.episodes.task[0]])
        covered, mixed = domain.covers(own.episodes), whole[own.episodes.task[own.episodes.episode]]
        found = np.full((len(covered), len(domain.actions)), np.nan)
        for rows, predict in ((covered & ~mixed, _known), (covered & mixed, _new)):
            if rows.any():
                predict = _switched if model.switching else _clustered if model.shares is not None else predict
                found[rows] = predict(model, own, features, features.lift(own.episodes.decisions(rows)))
        if np.isnan(found[covered]).any():
            raise infinite_values()
        names = [f"p_{name}" if name in _LABELS else name for name in domain.actions]
        tables.append(pd.concat([own.table(domain), pd.DataFrame(found, columns=names)], axis=1))
    table = pd.concat(tables, ignore_index=True)
    return table.assign(step=table["step"] + (data.first_step or 0))


def _known(model: Estimates, data: Demonstrations, features: Features, episodes: Panel) -> FloatArray:
    weights, owner = _distinct(_weights(model, data), episodes.task)
    return action_probabilities(features, weights, owner[episodes.episode], episodes)


def _switched(model: Estimates, data: Demonstrations, features: Features, episodes: Panel) -> FloatArray:
    (_, _, sequences), *chain = chain_of(model, data)
    expected, owner = sequences.filtered(*chain)[0], np.zeros_like(episodes.step)
    modes = zip(model.fit.weights[:, None], expected.T[..., None], strict=True)
    return np.sum([chance * action_probabilities(features, one, owner, episodes) for one, chance in modes], axis=0)


def _clustered(model: Estimates, data: Demonstrations, features: Features, episodes: Panel) -> FloatArray:
    unit = episodes.task[episodes.episode] if model.members else episodes.episode
    log_shares = _log_shares(model, data)[unit].T if model.members else _log_shares(model, data)
    return _filtered(features, episodes, unit, 0 * unit, zip(model.fit.weights[:, None], log_shares, strict=True))


def _new(model: Estimates, data: Demonstrations, features: Features, episodes: Panel) -> FloatArray:
    shown, unit = np.unique(episodes.task[episodes.episode], return_inverse=True)
    prior, mdp = _prior(model, replace(data, tasks=data.tasks.take(shown))), features.mdp
    means = np.broadcast_to(prior.mean, (len(shown), features.size))
    groups = cells(
        prior.pull(means, -1), max(_ENTRIES // (_DRAWS * mdp.available.size * (mdp.horizon or 1)), _LEAST_CELLS)
    )
    owner = np.empty(len(shown), dtype=np.int64)
    for number, tasks in enumerate(groups):
        owner[tasks] = number
    centres = np.array([means[tasks].mean(axis=0) for tasks in groups])
    draws = ((centres + change, 0.0) for change in prior.color(normal_draws(_DRAWS, features.size, 0)))
    return _filtered(features, episodes, unit, owner[unit], draws)


def _filtered(
    features: Features,
    episodes: Panel,
    unit: IntArray,
    owner: IntArray,
    rewards: Iterable[tuple[FloatArray, FloatArray | float]],
) -> FloatArray:
    """Average over `rewards`, each weighed by its log prior and by the earlier decisions of the same `unit`.

    A reward with infinite values has no weight.
    """
    starts = np.diff(unit, prepend=-1) != 0
    first, total, mixed = (
        np.flatnonzero(starts)[starts.cumsum() - 1],
        np.full(len(unit), -np.inf),
        np.zeros((len(unit), 1)),
    )
    for weights, log_prior in rewards:
        found = action_probabilities(features, weights, owner, episodes)
        finite, found = ~np.isnan(found[:, 0]), np.nan_to_num(found)
        logs = np.log(np.maximum(found[np.arange(len(unit)), episodes.action], 1e-300))
        earlier = logs.cumsum() - logs
        weight = log_prior + earlier - earlier[first]
        total = np.where(finite, np.logaddexp(total, weight), total)
        mixed = mixed + np.exp(np.where(finite, weight - total, -np.inf))[:, None] * (found - mixed)
    return np.where(np.isinf(total)[:, None], np.nan, mixed)


def _weights(model: Estimates, data: Demonstrations) -> FloatArray:
    """For each of the data's tasks, its own, or else the prior's mean."""
    numbers = model.tasks.numbers(data.tasks)
    return np.where(numbers[:, None] < 0, model.fit.prior.mean, model.fit.weights[numbers])


def _distinct(weights: FloatArray, owner: IntArray) -> tuple[FloatArray, IntArray]:
    """So that tasks with equal weights share a plan."""
    return (weights[:1], 0 * owner) if (weights == weights[0]).all() else (weights, owner)


def _prior(model: Estimates, data: Demonstrations) -> LowRankNormal:
    prior = model.fit.prior
    return prior if prior.slopes is None else prior.given(model.problem.covariates_of(data.tasks))


def _log_shares(model: Estimates, data: Demonstrations) -> FloatArray:
    """Each cluster's log prior: shape (C,) or, if tasks were clustered whole, for each of the data's, (K, C)."""
    assert model.shares is not None
    if model.members is None:
        return np.log(model.shares)
    numbers = model.members.tasks.numbers(data.tasks)
    return np.log(np.where(numbers[:, None] < 0, model.shares, model.members.probabilities[numbers] + 1e-300))
