"""The baselines that have no reward: a table of counts, and choosing at random."""

import numpy as np

from mtirl_algos.data.demonstrations import Demonstrations
from mtirl_algos.model.problem import Problem
from mtirl_algos.tabular import Features, Panel, uniform_policy
from mtirl_algos.tabular.shrinkage import best_concentration, shrunk
from mtirl_envs.arrays import BoolArray, FloatArray, IntArray


def policy_scores(problem: Problem, train: Demonstrations, test: Demonstrations) -> FloatArray:
    """Each test episode's log-likelihood under ``counts`` and ``uniform``. Tasks pool counts in the same states."""
    seen: dict[tuple[int, ...], list[IntArray]] = {}
    for features, _, episodes in problem.shown(train):
        seen.setdefault(features.plain.available.shape, []).append(_keys(features, episodes))
    scores = np.tile(problem.log_novelty(test), (2, 1))
    for features, numbers, episodes in problem.shown(test):
        mdp, asked = features.plain, _keys(features, episodes)
        counted = _counted(np.hstack(seen.get(mdp.available.shape, [asked[:, :0]])), asked, mdp.available)
        for row, chances in zip(scores, (counted, uniform_policy(mdp)[episodes.state, episodes.action]), strict=True):
            row[numbers] += np.bincount(episodes.episode, np.log(chances), len(numbers))
    return scores


def _keys(features: Features, episodes: Panel) -> IntArray:
    """Rows for the decisions' actions and states, and then for ever finer contexts, where −1 is none."""
    contexts = features.history.contexts(episodes) if features.history else episodes.state[None]
    by_step = features.history is not None and features.history.steps > 0
    if episodes.goal is not None or by_step:
        goal = 0 if episodes.goal is None else episodes.goal[episodes.episode]
        contexts = np.vstack([contexts, features.lift(episodes).state * features.plain.n_states + goal])
    return np.vstack([episodes.action, contexts])


def _counted(seen: IntArray, asked: IntArray, available: BoolArray) -> FloatArray:
    """The chance of each `asked` action: its state's counts plus one, toward which each finer context's are shrunk."""
    (action, row, *contexts), n_seen = np.hstack([seen, asked]), seen.shape[1]
    table = np.ones(available.shape)
    np.add.at(table, (row[:n_seen], action[:n_seen]), 1)
    table *= available
    table /= np.maximum(table.sum(axis=1, keepdims=True), 1)
    for context in contexts:
        inside = np.flatnonzero(context >= 0)
        _, first, own = np.unique(context[inside], return_index=True, return_inverse=True)
        base, counts, trained = table[row[inside[first]]], np.zeros((len(first), table.shape[1])), inside < n_seen
        np.add.at(counts, (own[trained], action[inside[trained]]), 1)
        # Tasks may differ in their actions.
        counts *= base > 0
        row[inside] = own + len(table)
        table = np.vstack([table, shrunk(counts, base, best_concentration(counts, base))])
    return table[row[n_seen:], action[n_seen:]]
