"""Recognising a grid from its dynamics, so that a reward can be drawn as a map."""

import numpy as np

from mtirl_algos.data.coordinates import grid_numbering
from mtirl_algos.data.domain import Domain
from mtirl_envs.arrays import IntArray


def grid_cells(domain: Domain) -> IntArray | None:
    """Shape (height, width): each cell's state, or −1 for a wall. None unless the domain is a grid.

    It is one if its states are numbered row by row, from 0 or from 1, and every move goes to an adjacent cell or to a
    terminal state. A cell that nothing enters or leaves, or that has no number, is a wall.
    """
    mdp = domain.mdp
    moves = domain.known_moves.tocoo()
    origin, target = moves.row // mdp.n_actions, moves.col
    real = (origin != target) & ~mdp.terminal[target]
    if not real.any():
        return None
    numbers = np.array([int(name) if name.isdecimal() and len(name) < 10 else -1 for name in domain.states])
    if numbers.max() > 4 * mdp.n_states or not (grid := grid_numbering(numbers[origin[real]], numbers[target[real]])):
        return None
    (width, first), last = grid, numbers[~mdp.terminal].max()
    cells = np.full(((last - first) // width + 1) * width, -1)
    connected, leaving = np.zeros(mdp.n_states, dtype=bool), origin != target
    connected[origin[leaving]] = connected[target[leaving]] = True
    states = np.flatnonzero(connected & (numbers >= first) & (numbers - first < len(cells)))
    cells[numbers[states] - first] = states
    return cells.reshape(-1, width)
