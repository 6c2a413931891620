"""Which actions were on offer, without a transitions file.

An action that is seen anywhere counts as available everywhere, because never taking it is evidence about the reward.
These functions find where the data show otherwise. `taken`, of shape (S, A), is how often each pair was.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.special import expit

from mtirl_algos.tabular import Features, Objective, Panel, fit_tasks, gather_evidence, soft_values
from mtirl_envs.arrays import BoolArray, FloatArray, IntArray
from mtirl_envs.mdp import TabularMDP

# In nats.
_CLEAR_GAIN = 2.5


def possible_pairs(taken: np.ndarray, moves: sparse.csr_array, terminal: BoolArray) -> BoolArray:
    """Every action in every state, except for actions that name places and are taken from few states."""
    n_states, n_actions = taken.shape
    everything = np.broadcast_to(~terminal[:, None], taken.shape)
    pairs = np.flatnonzero(np.diff(moves.indptr))
    state, action, usual = *np.divmod(pairs, n_actions), np.ravel(moves[pairs].argmax(axis=1))
    arrivals = sparse.csr_array((np.ones(len(pairs)), (action, usual)), shape=(n_actions, n_states))
    place = np.ravel(arrivals.argmax(axis=1))
    local = np.bincount(action, usual == place[action], n_actions) >= 0.7 * np.bincount(action, minlength=n_actions)
    # How many pairs would have been seen if the state made no difference to the choice.
    expected = -np.expm1(np.outer(taken.sum(axis=1), -taken.sum(axis=0)[local] / taken.sum())).sum()
    if (
        local[action].mean() < 0.5
        or np.count_nonzero(taken[:, local]) > expected / 2
        or (taken > 0).sum(axis=1).max() < 2
    ):
        return everything.copy()
    possible = everything & ((taken > 0) | ~local)
    # If moves can mostly be made in reverse, so can those that nobody reversed.
    action_to = np.full(n_states, -1)
    action_to[place[local]] = np.flatnonzero(local)
    origin, back = usual[local[action]], action_to[state[local[action]]]
    origin, back = (part[(back >= 0) & ~terminal[origin]] for part in (origin, back))
    if len(np.unique(place[local])) == local.sum() and len(back) and np.mean(taken[origin, back] > 0) > 0.5:
        possible[origin, back] = True
    return possible


def pair_classes(mdp: TabularMDP) -> IntArray:
    """Shape (S, A): 0 for most pairs, and for those that stay put, such as moves into walls, 1 + their action."""
    pairs = np.arange(mdp.available.size)
    state, action = np.divmod(pairs, mdp.n_actions)
    return ((mdp.transitions[pairs, state] > 0.5) * (1 + action)).reshape(mdp.available.shape)


def expected_uses(features: Features, everywhere: sparse.csr_array, episodes: Panel) -> FloatArray:
    """Shape (S, A): how often one reward for all tasks expects each pair, or would if it alone were made available."""
    mdp, statistics = features.mdp, gather_evidence(features, replace(episodes, task=0 * episodes.task))
    reward = features.reward(fit_tasks(Objective([statistics])).weights[0]).reshape(mdp.n_states, -1)
    values = soft_values(mdp, reward.squeeze(1) if reward.shape[1] == 1 else reward).reshape(-1, mdp.n_states)
    expected = np.zeros(mdp.available.shape)
    for step, visits in enumerate(statistics.decisions.toarray().reshape(-1, mdp.n_states)):
        ahead = np.where(mdp.terminal, reward[:, 0], values[min(step + 1, len(values) - 1)])
        advantage = reward + mdp.discount * (everywhere @ ahead).reshape(expected.shape) - values[step, :, None]
        expected += visits[:, None] * np.where(mdp.available, np.exp(np.minimum(advantage, 0)), expit(advantage))
    return expected


def chance_absent(expected: FloatArray, taken: np.ndarray, classes: IntArray) -> FloatArray:
    """For each pair, the chance that it is not available.

    A pair is untaken with probability ρ + (1 − ρ) exp(−expected uses), where ρ is the share of its class that is not
    available. It is fitted by EM, and counts as zero unless it raises the likelihood clearly.
    """
    by_chance, untaken, sizes = np.exp(-np.minimum(expected, 30)), taken == 0, np.maximum(np.bincount(classes), 1)
    share = np.full(len(sizes), 0.5)
    for _ in range(100):
        likelihood = share[classes] + (1 - share[classes]) * by_chance
        absent = untaken * share[classes] / likelihood
        share = np.bincount(classes, absent) / sizes
    gains = np.where(untaken, np.log(likelihood / by_chance), np.log1p(-np.minimum(share[classes], 1 - 1e-12)))
    return absent * (np.bincount(classes, gains) > _CLEAR_GAIN)[classes]
