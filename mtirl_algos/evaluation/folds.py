"""Which decisions are held out together."""

from typing import NamedTuple

import numpy as np

from mtirl_algos.tabular import Panel
from mtirl_envs.arrays import IntArray

# A standard error needs at least this many episodes or blocks.
ENOUGH_UNITS = 20


class Folds(NamedTuple):
    """`units` are episodes, or blocks of them. `fold` has each unit's, and `name` says what they are."""

    units: Panel
    fold: IntArray
    name: str


def deal(episodes: Panel, n_folds: int) -> Folds:
    """Spread every task over the folds, so that each is trained on and tested in all of them.

    An episode is cut into blocks if its task has fewer episodes than there are folds, or if it outweighs two folds.
    Each fold is a fair sample by itself.
    """
    lengths, task = episodes.lengths, episodes.task
    share, few = lengths * n_folds / np.bincount(task, lengths)[task], np.bincount(task)[task] < n_folds
    pieces = np.where(few | (share > 2), np.ceil(share - 1e-9), 1).astype(np.int64)
    units = episodes.cut(pieces)
    place = units.places
    # Each run of `n_folds` units gives one to every fold. Runs begin in different folds, so that no fold has everyone's
    # first episode, or every fifth.
    run = np.cumsum(place % n_folds == 0) - 1
    turn = np.random.default_rng(0).permutation(run[-1] + 1)[run]
    name = "episode" if len(units) == len(episodes) else "block of steps within episodes"
    if len(units) > len(episodes) and (pieces == 1).any():
        name = "episode, and block of steps within long ones"
    if (alone := np.count_nonzero(np.bincount(units.task) == 1)) > 0:
        name += f", holding out whole the {alone:,} tasks that have one decision"
    return Folds(units, (place + turn) % n_folds, name)


def in_enough_units(episodes: Panel) -> Panel:
    """Cut a few episodes into enough blocks for a standard error."""
    return episodes.cut(np.full(len(episodes), -(-ENOUGH_UNITS // len(episodes))))
