"""What many rewards' soft policies do: their choices' probabilities, sampled episodes, and expected outcomes."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mtirl_algos.tabular._solvers.planners import Planner
from mtirl_algos.tabular.episodes import Panel
from mtirl_algos.tabular.features import Features
from mtirl_algos.tabular.goals import Policies, infinite_values, plans_toward
from mtirl_algos.tabular.planning import run_episodes
from mtirl_envs.arrays import FloatArray, IntArray

_NEGLIGIBLE_MASS = 1e-12


class Starts(NamedTuple):
    """For each episode: whose it is, its first state and step, the most steps that it may take, and any goal."""

    task: IntArray
    state: IntArray
    step: IntArray
    length: IntArray
    goal: IntArray | None = None

    def take(self, rows: IntArray) -> Starts:
        return Starts._make(part if part is None else part[rows] for part in self)

    def unfolded(self, features: Features) -> IntArray:
        """The first states, in the MDP that is planned in."""
        return features.history.unfolded(self.state, self.step) if features.history else self.state


def action_probabilities(features: Features, weights: FloatArray, owner: IntArray, episodes: Panel) -> FloatArray:
    """Shape (n, A): the policy of ``weights[owner]`` at each decision. It is NaN where the values are infinite."""
    found, step, state = np.full((len(owner), features.mdp.n_actions), np.nan), episodes.step, episodes.state
    goal = None if episodes.goal is None else episodes.goal[episodes.episode]
    for rows, lane, planner in plans_toward(features, weights, owner, goal, state):
        found[rows] = _probabilities(planner, features.mdp.n_actions, lane, step[rows], state[rows])
    return found


def simulate(
    features: Features, weights: FloatArray, starts: Starts, rng: np.random.Generator
) -> Iterator[tuple[IntArray, Panel]]:
    """Yield some of the `starts`' places at a time, and their episodes, each under ``weights[task]``."""
    for rows, lane, planner in _plans(features, weights, starts):
        yield rows, run_from(features, starts.take(rows), _follower(features, planner, lane), rng)


def _follower(
    features: Features, planner: Planner | Policies, lane: IntArray
) -> Callable[[IntArray, IntArray, IntArray], FloatArray]:
    return lambda live, step, state: _probabilities(planner, features.mdp.n_actions, lane[live], step, state)


def run_from(
    features: Features,
    starts: Starts,
    choose: Callable[[IntArray, IntArray, IntArray], FloatArray],
    rng: np.random.Generator,
) -> Panel:
    """Episodes in the user's own states. `choose` gives the probabilities for some of them, their steps and states."""
    places, goal = features.places, starts.goal
    episodes = run_episodes(
        features.mdp,
        lambda step, live, states: choose(live, starts.step[live] + step, states),
        starts.unfolded(features),
        starts.length,
        rng,
        None if goal is None else lambda live, states: places[states] == goal[live],
    )
    step, state = episodes.step + starts.step[episodes.episode], places[episodes.state]
    return replace(episodes, step=step, state=state, task=starts.task, final=places[episodes.final], goal=goal)


def expected_outcomes(features: Features, weights: FloatArray, starts: Starts) -> FloatArray:
    """Shape (K, A + 1): over each task's `starts`, how often it takes each action, undiscounted, and its soft values.

    A task's episodes are followed together, so how long each lasts is taken to be independent of where it began.
    """
    mdp, dynamics = features.mdp, None
    found = np.zeros((len(weights), mdp.n_actions + 1))
    for rows, lane, planner in _plans(features, weights, starts):
        if planner.dynamics is not dynamics:
            dynamics, pairs = planner.dynamics, planner.dynamics.pairs.ravel()
            onward = mdp.transitions[pairs].T.tocsr()
            actions = sparse.csr_array(
                (mdp.available.ravel()[pairs] * 1.0, (pairs % mdp.n_actions, range(len(pairs)))),
                shape=(mdp.n_actions, len(pairs)),
            )
        own, width = starts.take(rows), planner.values.shape[1] // mdp.n_states
        first, state, (task, goal) = own.step * bool(mdp.horizon), own.unfolded(features), np.full((2, width), -1)
        task[lane], goal[lane] = own.task, -1 if own.goal is None else own.goal
        begun, ended = (np.zeros(((first + own.length).max() + 1, width)) for _ in range(2))
        np.add.at(begun, (first, lane), 1)
        np.add.at(ended, (first + own.length, lane), 1)
        lasting = 1 - ended.cumsum(axis=0) / np.maximum(begun.cumsum(axis=0), 1)
        mass, counts = np.zeros((mdp.n_states, width)), np.zeros((mdp.n_actions, width))
        arrived = np.nonzero(features.places[:, None] == goal)
        for step, share in enumerate(lasting[:-1]):
            if begun[step].any():
                np.add.at(mass, (state[first == step], lane[first == step]), 1)
            moves = (planner.policy[step % len(planner.policy)].reshape(-1, *mass.shape) * mass).reshape(-1, width)
            counts, mass = counts + actions @ moves * share, onward @ moves
            mass[arrived] = 0
            if step >= first.max() and mass.sum() < _NEGLIGIBLE_MASS:
                break
        values = np.bincount(lane, planner.values[first, state * width + lane], width)
        np.add.at(found, task, np.vstack([counts, values]).T)
    return found


def _plans(
    features: Features, weights: FloatArray, starts: Starts
) -> Iterator[tuple[IntArray, IntArray, Planner | Policies]]:
    left = len(starts.task)
    for rows, lane, planner in plans_toward(features, weights, starts.task, starts.goal, starts.state):
        left -= len(rows)
        yield rows, lane, planner
    if left:
        raise infinite_values()


def _probabilities(
    planner: Planner | Policies, n_actions: int, lane: IntArray, step: IntArray, state: IntArray
) -> FloatArray:
    dynamics, found = planner.dynamics, np.zeros((len(state), n_actions))
    policy = planner.policy.reshape(len(planner.policy), dynamics.n_slots, dynamics.n_states, -1)
    np.put_along_axis(found, dynamics.pairs[:, state].T % n_actions, policy[step % len(policy), :, state, lane], 1)
    return found
