"""What many rewards' soft policies do: their choices' probabilities, sampled episodes, and expected outcomes."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mtirl_algos.tabular._solvers.planners import Dynamics, Planner
from mtirl_algos.tabular.episodes import Panel
from mtirl_algos.tabular.features import Features
from mtirl_algos.tabular.planning import run_episodes
from mtirl_envs.arrays import FloatArray, IntArray

_NEGLIGIBLE_MASS = 1e-12


class Starts(NamedTuple):
    """For each episode: whose it is, its first state and step, and the most steps that it may take."""

    task: IntArray
    state: IntArray
    step: IntArray
    length: IntArray

    def take(self, rows: IntArray) -> Starts:
        return Starts(*(part[rows] for part in self))


def action_probabilities(
    features: Features, weights: FloatArray, owner: IntArray, step: IntArray, state: IntArray
) -> FloatArray:
    """Shape (n, A): the policy of ``weights[owner]`` at each step and state."""
    found = np.empty((len(owner), features.mdp.n_actions))
    for rows, lane, planner in features.plans_for(weights, owner, keep=True):
        found[rows] = _probabilities(planner, features.mdp.n_actions, lane, step[rows], state[rows])
    return found


def simulate(
    features: Features, weights: FloatArray, starts: Starts, rng: np.random.Generator
) -> Iterator[tuple[IntArray, Panel]]:
    """Yield some of the `starts`' places at a time, and their episodes, each under ``weights[task]``."""
    for rows, lane, planner in features.plans_for(weights, starts.task, keep=True):
        yield rows, _episodes(features, planner, lane, starts.take(rows), rng)


def _episodes(features: Features, planner: Planner, lane: IntArray, starts: Starts, rng: np.random.Generator) -> Panel:
    def choose(step: int, live: IntArray, states: IntArray) -> FloatArray:
        return _probabilities(planner, features.mdp.n_actions, lane[live], starts.step[live] + step, states)

    episodes = run_episodes(features.mdp, choose, starts.state, starts.length, rng)
    return replace(episodes, step=episodes.step + starts.step[episodes.episode], task=starts.task)


def expected_outcomes(features: Features, weights: FloatArray, starts: Starts) -> FloatArray:
    """Shape (K, A + 1): over each task's `starts`, how often it takes each action, undiscounted, and its soft values.

    A task's episodes are followed together, so how long each lasts is taken to be independent of where it began.
    """
    mdp, dynamics = features.mdp, Dynamics.of(features.mdp)
    found, pairs = np.zeros((len(weights), mdp.n_actions + 1)), dynamics.pairs.ravel()
    onward = mdp.transitions[pairs].T.tocsr()
    actions = sparse.csr_array(
        (mdp.available.ravel()[pairs] * 1.0, (pairs % mdp.n_actions, range(len(pairs)))),
        shape=(mdp.n_actions, len(pairs)),
    )
    for rows, lane, planner in features.plans_for(weights, starts.task, keep=True):
        own, width = starts.take(rows), lane.max() + 1
        first, tasks = own.step * bool(mdp.horizon), np.unique(own.task)
        begun, ended = (np.zeros(((first + own.length).max() + 1, width)) for _ in range(2))
        np.add.at(begun, (first, lane), 1)
        np.add.at(ended, (first + own.length, lane), 1)
        lasting = 1 - ended.cumsum(axis=0) / np.maximum(begun.cumsum(axis=0), 1)
        mass, counts = np.zeros((mdp.n_states, width)), np.zeros((mdp.n_actions, width))
        for step, share in enumerate(lasting[:-1]):
            if begun[step].any():
                np.add.at(mass, (own.state[first == step], lane[first == step]), 1)
            moves = (planner.policy[step % len(planner.policy)].reshape(-1, *mass.shape) * mass).reshape(-1, width)
            counts, mass = counts + actions @ moves * share, onward @ moves
            if step >= first.max() and mass.sum() < _NEGLIGIBLE_MASS:
                break
        found[tasks] = np.vstack([counts, np.bincount(lane, planner.values[first, own.state * width + lane])]).T
    return found


def _probabilities(planner: Planner, n_actions: int, lane: IntArray, step: IntArray, state: IntArray) -> FloatArray:
    dynamics, found = planner.dynamics, np.zeros((len(state), n_actions))
    policy = planner.policy.reshape(len(planner.policy), dynamics.n_slots, dynamics.n_states, -1)
    np.put_along_axis(found, dynamics.pairs[:, state].T % n_actions, policy[step % len(policy), :, state, lane], 1)
    return found
