"""Recognising a grid from its dynamics, so that a reward can be drawn as a map."""

import numpy as np

from mtirl_algos.data.domain import Domain
from mtirl_envs.arrays import IntArray


def grid_cells(domain: Domain) -> IntArray | None:
    """Shape (height, width): each cell's state, or −1 for a wall. None unless the domain is a grid.

    It is one if its states are numbered row by row, from 0 or from 1, and every move goes to an adjacent cell or to a
    terminal state. A cell that nothing enters or leaves, or that has no number, is a wall.
    """
    mdp = domain.mdp
    moves = mdp.transitions.tocoo()
    origin, target = moves.row // mdp.n_actions, moves.col
    real = (origin != target) & ~mdp.terminal[target]
    if not real.any():
        return None
    numbers = np.array([int(name) if name.isdecimal() and len(name) < 10 else -1 for name in domain.states])
    origin, target = numbers[origin[real]], numbers[target[real]]
    width = np.bincount(
        np.minimum(np.abs(origin - target), mdp.n_states)[np.abs(origin - target) > 1], minlength=1
    ).argmax()
    if width < 2 or min(origin.min(), target.min()) < 0 or numbers.max() > 4 * mdp.n_states:
        return None
    for first in range(min(int(origin.min()), int(target.min()), 1) + 1):
        (row, column), (next_row, next_column) = np.divmod(origin - first, width), np.divmod(target - first, width)
        if (np.abs(row - next_row) + np.abs(column - next_column) == 1).all():
            last = numbers[~mdp.terminal].max()
            cells = np.full(((last - first) // width + 1) * width, -1)
            connected = np.zeros(mdp.n_states, dtype=bool)
            leaving = moves.row // mdp.n_actions != moves.col
            connected[moves.row[leaving] // mdp.n_actions] = connected[moves.col[leaving]] = True
            states = np.flatnonzero(connected & (numbers >= first) & (numbers - first < len(cells)))
            cells[numbers[states] - first] = states
            return cells.reshape(-1, width)
    return None
