"""Which actions can still lead to a goal."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from mtirl_algos.tabular.episodes import places_by_label
from mtirl_envs.arrays import BoolArray, IntArray
from mtirl_envs.mdp import TabularMDP


def safe_pairs(mdp: TabularMDP, arrived: BoolArray) -> BoolArray:
    """Shape (S, A): the actions after which one of the states `arrived` can be reached for certain. Those have none."""
    safe = mdp.available & ~arrived[:, None]
    while True:
        steps = csgraph.dijkstra(
            state_graph(mdp, safe).T, indices=np.flatnonzero(arrived), min_only=True, unweighted=True
        )
        fewer = safe & (mdp.transitions @ np.isinf(steps) == 0).reshape(safe.shape)
        if (fewer == safe).all() or mdp.deterministic:
            return fewer
        safe = fewer


def reaches(mdp: TabularMDP, state: IntArray, goal: IntArray) -> BoolArray:
    """Whether each `goal` can be reached for certain from its `state`."""
    found = state == goal
    if mdp.deterministic:
        component = csgraph.connected_components(state_graph(mdp, mdp.available), connection="strong")[1]
        found = component[state] == component[goal]
    doubtful = np.flatnonzero(~found)
    for one, rows in places_by_label(goal[doubtful]):
        found[doubtful[rows]] = safe_pairs(mdp, np.arange(mdp.n_states) == one).any(axis=1)[state[doubtful[rows]]]
    return found


def state_graph(mdp: TabularMDP, pairs: BoolArray) -> sparse.csr_array:
    """Shape (S, S): where these `pairs` (S, A) can lead."""
    moves = mdp.transitions.tocoo()
    kept = pairs.ravel()[moves.row]
    edges = moves.row[kept] // mdp.n_actions, moves.col[kept]
    return sparse.csr_array((moves.data[kept], edges), shape=2 * (mdp.n_states,))
